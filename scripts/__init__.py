"""Commands for maintainers, run from the repository's root."""
