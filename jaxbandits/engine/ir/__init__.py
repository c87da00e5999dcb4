"""The intermediate representation that both backends compile."""
