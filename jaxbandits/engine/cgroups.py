"""Reading the memory and CPU limits that Docker, Kubernetes, Slurm and systemd set through Linux control groups."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_PROCESS_DIRECTORY = Path("/proc/self")
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
"""The files of a limit and of the usage, and the prefix of the keys in `memory.stat`. The last is for cgroup v1."""


def get_free_bytes() -> int | None:
    """Return the bytes that can be allocated before the tightest memory limit is reached, or None without a limit."""
    free_bytes = []
    for directory in _find_directories("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := _read_text(directory / limit_file)).isdigit():
                # The usage includes the page cache, which the kernel reclaims before it kills a process.
                cached = re.findall(rf"^{prefix}(?:in)?active_file (\d+)", _read_text(directory / "memory.stat"), re.M)
                used_bytes = int(_read_text(directory / usage_file) or 0) - sum(map(int, cached))
                free_bytes.append(max(0, int(limit) - used_bytes))
    return min(free_bytes, default=None)


def get_core_limit() -> int | None:
    """Return the tightest CPU quota in cores, rounded up, or None without a quota."""
    core_counts = []
    for directory in _find_directories("cpu"):
        quota, _, period = _read_text(directory / "cpu.max").partition(" ")
        if not quota:
            quota, period = (_read_text(directory / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        if quota.isdigit() and period.isdigit():
            core_counts.append(math.ceil(int(quota) / int(period)))
    return min(core_counts, default=None)


def _find_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of its ancestors, whose limits also apply."""
    memberships = re.findall(r"^\d+:([^:]*):(.*)", _read_text(_PROCESS_DIRECTORY / "cgroup"), re.M)
    # The line for cgroup v2 has no controller names.
    groups = {name: Path(path) for names, path in memberships for name in names.split(",")}
    mount_pattern = r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)"
    for root, mount_point, filesystem_type, options in re.findall(
        mount_pattern, _read_text(_PROCESS_DIRECTORY / "mountinfo"), re.M
    ):
        if filesystem_type == "cgroup" and controller not in options.split(","):
            continue
        group = groups.get(controller if filesystem_type == "cgroup" else "")
        if group is not None and group.is_relative_to(_unescape_path(root)):
            relative_path = group.relative_to(_unescape_path(root))
            yield from (_unescape_path(mount_point) / path for path in (relative_path, *relative_path.parents))


def _unescape_path(field: str) -> Path:
    """Decode the octal escapes of a path in `mountinfo`."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field))


def _read_text(path: Path) -> str:
    """Return a file's contents, or "" if this platform or cgroup version does not have it."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
