"""Atomic file writes."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

PathLike = str | os.PathLike[str]


def resolve_output_path(path: PathLike) -> Path:
    """Return the absolute form of `path`, or raise an OSError if it exists and is not a regular file."""
    path = Path(path).expanduser()
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory; pass the name of a file")
    if path.exists() and not path.is_file():
        raise OSError(f"{path} is a device or a pipe; pass the name of a regular file")
    return path.resolve()


@contextlib.contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a hidden temporary path to write to, and rename it to `path` when the block ends without an error."""
    path = resolve_output_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # Name `path`, not the temporary file.
    finally:
        temporary_path.unlink(missing_ok=True)
