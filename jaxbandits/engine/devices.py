"""Selecting devices, and querying their memory and cores."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
import psutil

from jaxbandits.core.eager import suspend_tracing
from jaxbandits.core.validation import validate_integer
from jaxbandits.engine import cgroups

_OUT_OF_MEMORY_TEXTS = ("resource_exhausted", "out of memory", "unable to allocate", "bad_alloc")


@contextlib.contextmanager
def isolate_jax_config() -> Iterator[None]:
    """Suspend the caller's mesh, `jax_disable_jit` and transfer guard in this thread.

    The engine compiles ahead of time, copies arrays from and to the host, and assigns each tile to one device.
    """
    with contextlib.ExitStack() as stack:
        if not jax.sharding.get_abstract_mesh().empty:
            with suspend_tracing():  # JAX refuses to set a mesh during a trace.
                stack.enter_context(jax.set_mesh(jax.sharding.Mesh(np.empty((), object), ())))
        stack.enter_context(jax.disable_jit(False))
        stack.enter_context(jax.transfer_guard("allow"))
        yield


def get_default_device() -> Any:
    """Return the device that JAX would use: the GPU, if it has one."""
    with isolate_jax_config(), jax.ensure_compile_time_eval():
        (device,) = jax.device_put(0).devices()
    return device


def select_devices(requested: Any) -> list[Any]:
    """Return the `requested` devices, or that many local ones. None selects all, or `jax.default_device` if set."""
    local = jax.local_devices() if jax.default_device.value is None else [get_default_device()]
    if not isinstance(requested, Iterable):
        return local[: len(local) if requested is None else validate_integer("devices", requested, 1, len(local))]
    devices = list(dict.fromkeys(requested))
    is_local = all(
        isinstance(device, jax.Device) and device.process_index == local[0].process_index for device in devices
    )
    if not is_local or len({device.device_kind for device in devices}) != 1:
        raise ValueError(
            f"devices must be a number, or some of jax.local_devices() of one kind, but is {requested!r:.60}"
        )
    return devices


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error reports a failed allocation by XLA, CUDA, NumPy or Python.

    The type does not tell: jaxlib raises `JaxRuntimeError` in a function's first call, and `ValueError` in later ones.
    """
    is_from_python = isinstance(error, MemoryError) and not error.args
    return is_from_python or any(text in str(error).casefold() for text in _OUT_OF_MEMORY_TEXTS)


def count_usable_cores() -> int:
    """Return the number of cores that this process may use, given its affinity mask and its cgroup's CPU quota."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, cgroups.get_core_limit() or core_count)


def get_free_host_bytes() -> int:
    """Return the main memory that is available without swapping and within the cgroup's limit."""
    machine_bytes, cgroup_bytes = psutil.virtual_memory().available, cgroups.get_free_bytes()
    return machine_bytes if cgroup_bytes is None else min(machine_bytes, cgroup_bytes)


def validate_host_memory(byte_count: int, subject: str, remedy: str) -> None:
    """Raise a MemoryError if allocating `byte_count` bytes would leave too little working memory."""
    free_bytes = get_free_host_bytes()
    if byte_count > 0.9 * free_bytes:
        raise MemoryError(
            f"{subject} needs at least {format_bytes(byte_count)}, but {format_bytes(free_bytes)} is free; {remedy}"
        )


def get_free_device_bytes(device: jax.Device) -> int:
    """Return the memory that JAX can still allocate on a device."""
    stats = device.memory_stats() or {}
    return stats["bytes_limit"] - stats["bytes_in_use"] if "bytes_limit" in stats else get_free_host_bytes()


def format_bytes(byte_count: float) -> str:
    """Format a size for a message."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{max(0, byte_count) / 1e6:,.1f} MB"
