"""Conversion of a job's arguments to the JSON settings that a result stores, and back."""
