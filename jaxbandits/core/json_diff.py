"""Describing the differences between the JSON settings of two jobs."""

import itertools
from collections.abc import Iterator
from typing import Any

_MAX_DIFFERENCES = 4


def describe_differences(old: Any, new: Any) -> str:
    """Describe the first few differences between two JSON values. The text is empty if there are none."""
    return "; ".join(itertools.islice(_iter_differences(old, new, ""), _MAX_DIFFERENCES))


def _iter_differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        if old.get("type") != new.get("type") and isinstance(old.get("type"), str):
            yield from _iter_differences(old["type"], new.get("type"), path)
        elif list(old) != list(new):
            yield from _iter_differences(", ".join(old), ", ".join(new), path or "the settings")
        else:
            for key in old:
                yield from _iter_differences(old[key], new[key], f"{path}.{key}" if path else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _iter_differences(pair[0], pair[1], f"{path}[{index}]")
    elif old != new and not (old != old and new != new):
        is_opaque = path.endswith(("digest", "source"))
        yield f"{path} has changed" if is_opaque else f"{path} was {old!r:.60} and is now {new!r:.60}"
