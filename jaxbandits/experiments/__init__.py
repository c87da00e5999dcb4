"""TOML experiment files: their reader, and the bundled experiments."""
