"""Console output. A failure to print never aborts a job."""

import contextlib
import io
import os
import sys
import warnings
from collections.abc import Iterator

import typer

from jaxbandits.core import distributed


def configure_streams() -> None:
    """Make stdout escape the characters that its encoding lacks, as stderr does by default."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_message(message: object, *, to_stderr: bool = False) -> None:
    """Print in process 0 only. A stream that fails, such as a closed pipe, is redirected to the null device."""
    if not distributed.is_primary_process():
        return
    try:
        typer.echo(message, err=to_stderr)
    except OSError:
        # Python flushes the stream at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if to_stderr else sys.stdout).fileno())


@contextlib.contextmanager
def report_errors_and_warnings() -> Iterator[None]:
    """Print each warning as one line. On an input or resource error, print one line and exit with status 1."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message(f"Warning: {message}", to_stderr=True)
            yield
    except (ValueError, TypeError, OSError, MemoryError) as error:
        typer.echo(f"Error: {str(error) or type(error).__name__}", err=True)
        raise typer.Exit(1) from error


@contextlib.contextmanager
def warn_on_failure(description: str) -> Iterator[None]:
    """Report an error in an optional output as a warning, since the other outputs must still be written."""
    try:
        yield
    except Exception as error:
        print_message(f"Warning: {description}: {error}", to_stderr=True)
