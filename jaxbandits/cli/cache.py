"""JAX's persistent compilation cache. It is a global setting, so only the command enables it, and never the library."""

import hashlib
import os
import platform
from pathlib import Path

import jax

from jaxbandits.core.cache import evict_oldest, get_cache_directory

_CPU_INFO_PATH = Path("/proc/cpuinfo")


def enable_jax_cache() -> None:
    """Enable the cache in this package's cache directory, unless $JAX_COMPILATION_CACHE_DIR is set."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (directory := get_cache_directory(_hash_cpu_features())):
        # JAX's own limit, `jax_compilation_cache_max_size`, needs `filelock` and takes a file lock on every read.
        evict_oldest(directory)
        jax.config.update("jax_compilation_cache_dir", str(directory))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _hash_cpu_features() -> str:
    """Hash the instruction set, or else the host name, since hosts that share a home directory may differ in it."""
    lines = _CPU_INFO_PATH.read_text().splitlines() if _CPU_INFO_PATH.exists() else []
    features = next((line for line in lines if line.startswith(("flags", "Features"))), platform.node())
    return hashlib.sha256(features.encode()).hexdigest()[:12]
