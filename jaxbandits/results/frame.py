"""Printing tables in full, in any output encoding."""

import sys

import pandas as pd


class ResultFrame(pd.DataFrame):
    """A `pandas.DataFrame` that prints every column and whole labels, in several blocks if it is wide."""

    @property
    def _constructor(self) -> type["ResultFrame"]:
        return ResultFrame

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None, "display.max_colwidth", None):
            return super().__repr__()

    def __str__(self) -> str:
        return escape_for_stdout(repr(self))


def escape_for_stdout(text: str) -> str:
    """Escape the characters that `sys.stdout` cannot encode, so that `print` cannot raise UnicodeEncodeError."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
