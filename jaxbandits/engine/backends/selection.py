"""Choosing the backend for a batch of runs."""

from typing import Any, Literal, NamedTuple, cast, get_args

import jax

from jaxbandits.core.user_warnings import warn_user
from jaxbandits.engine.backends.base import Backend, UnsupportedError
from jaxbandits.engine.backends.cuda import driver
from jaxbandits.engine.backends.cuda.backend import CudaBackend
from jaxbandits.engine.backends.cuda.self_check import verify_device
from jaxbandits.engine.backends.xla.backend import XlaBackend
from jaxbandits.engine.tracing import CompilationKey

BackendName = Literal["auto", "xla", "cuda"]

_MAX_IDLE_RATIO = 4
_LONG_STEP_INSTRUCTIONS = 100_000
"""A step of this many instructions per thread takes longer than XLA's launches for it."""


class BackendChoice(NamedTuple):
    """A backend, and why "auto" did not choose CUDA."""

    backend: Backend
    fallback_reason: str | None = None


def validate_backend_name(name: Any, device: jax.Device) -> BackendName:
    """Return the name in lower case, or raise a ValueError if it is unknown or cannot be used on the device."""
    if not isinstance(name, str) or (name := name.casefold()) not in get_args(BackendName):
        raise ValueError(f'backend must be "auto", "xla" or "cuda", but is {name!r:.60}')
    if name == "cuda":
        try:
            driver.open_device(device)
        except UnsupportedError as error:
            raise ValueError(f'backend="cuda" is not available: {error}') from error
    return cast(BackendName, name)


def select_backend(name: BackendName, device: jax.Device, key: CompilationKey, run_count: int) -> BackendChoice:
    """Return the named backend. For "auto" that is CUDA, unless it is unavailable, slower or faulty.

    Raises:
        ValueError: If the name is "cuda", and it cannot compile the process.
    """
    xla = XlaBackend(device.platform == "cpu")
    if name == "xla":
        return BackendChoice(xla)
    try:
        cuda = CudaBackend(driver.open_device(device).target)
    except UnsupportedError as error:
        return _fall_back(xla, str(error), is_unexpected=driver.is_nvidia_gpu(device))
    try:
        if key.process.needs_blas:
            raise UnsupportedError("kernel methods multiply large matrices, which XLA leaves to cuBLAS")
        kernel = cuda.generate_sources(cuda.trace(key)).advance
    except UnsupportedError as error:
        if name == "cuda":
            raise ValueError(f'backend="cuda" cannot compile this job: {error}; use "auto" or "xla"') from error
        return _fall_back(xla, str(error))
    if name == "cuda":
        return BackendChoice(cuda)
    uses_few_multiprocessors = run_count * _MAX_IDLE_RATIO < cuda.target.multiprocessor_count
    if uses_few_multiprocessors and kernel.step_instruction_count > _LONG_STEP_INSTRUCTIONS:
        return _fall_back(xla, "there are few runs with large steps, and only XLA spreads one run over the whole GPU")
    if (difference := verify_device(device, xla)) is not None:
        return _fall_back(xla, f"its self-check failed on this GPU: {difference}", is_unexpected=True)
    return BackendChoice(cuda)


def _fall_back(xla: Backend, reason: str, is_unexpected: bool = False) -> BackendChoice:
    if is_unexpected:
        warn_user(f"using the slower XLA backend instead of CUDA, because {reason}")
    return BackendChoice(xla, reason)
