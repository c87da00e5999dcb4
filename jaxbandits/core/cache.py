"""The on-disk cache of compiled code. It is private, since any user who can write to it can run code as its owner."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

from jaxbandits.core.files import write_atomically
from jaxbandits.core.user_warnings import warn_user

_MAX_BYTES = 500 * 10**6
"""The size limit of each subdirectory."""
_SUFFIX = "-cache"
"""The suffix of every entry, including those that JAX writes."""
_DIGEST_BYTES = 32


def get_cache_directory(name: str) -> Path | None:
    """Return a subdirectory of $JAXBANDITS_CACHE, or else of the user's cache directory.

    Return None if that variable is empty, or if the directory cannot be created or is not private.
    """
    configured = os.environ.get("JAXBANDITS_CACHE")
    if configured == "":
        return None
    try:
        root = Path(configured or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxbandits")
        for directory in (root, root / name):
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_private(directory):
                warn_user(f"others can write to {directory}, so compiled code is not cached there")
                return None
    except (OSError, RuntimeError):
        return None
    return root / name


def get_or_build(directory_name: str, key: str, build: Callable[[], bytes]) -> bytes:
    """Return the cached bytes for a key. If they are missing or corrupt, call `build` and cache its result."""
    directory = get_cache_directory(directory_name)
    if directory is None:
        return build()
    path = directory / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == hashlib.sha256(entry[_DIGEST_BYTES:]).digest():
            return entry[_DIGEST_BYTES:]
    contents = build()
    with contextlib.suppress(OSError), write_atomically(path) as temporary:
        temporary.write_bytes(hashlib.sha256(contents).digest() + contents)
    evict_oldest(directory)
    return contents


def evict_oldest(directory: Path) -> None:
    """Delete the oldest entries that exceed the size limit."""
    with contextlib.suppress(OSError):  # Another process may be deleting them too.
        entries, total_bytes = [(path.stat(), path) for path in directory.glob(f"*{_SUFFIX}")], 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total_bytes += status.st_size
            if total_bytes > _MAX_BYTES:
                path.unlink()


def _is_private(directory: Path) -> bool:
    status = directory.stat()
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
