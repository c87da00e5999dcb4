"""Warnings that point at the user's call."""

import contextlib
import os
import warnings
from pathlib import Path

_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"
_CONTEXTLIB_PREFIX = contextlib.__file__.removesuffix(".py")
"""Context managers that decorate our functions add frames of contextlib."""


def warn_user(message: str) -> None:
    """Emit a UserWarning, attributed to the nearest frame outside of this package."""
    warnings.warn(message, skip_file_prefixes=(_PACKAGE_PREFIX, _CONTEXTLIB_PREFIX))
