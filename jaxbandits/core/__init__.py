"""Utilities that know nothing about bandits: pytrees, validation, padding, files and multi-process jobs."""
