"""Matplotlib figures of result datasets and tables. This package does not import the result classes."""
