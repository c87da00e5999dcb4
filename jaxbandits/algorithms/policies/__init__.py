"""Decision rules for a single agent. A policy passed directly to `simulate` runs without communication."""
