"""Compiling CUDA C with NVRTC, which needs neither a GPU nor a driver, and caching the machine code on disk."""

import functools
from typing import Any

from jaxbandits.core import cache
from jaxbandits.engine.backends.base import UnsupportedError

OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=true")
"""The code generator chooses the fused multiply-adds. Subnormal floats are flushed to zero, as XLA does on a CPU."""


@functools.cache
def get_version() -> tuple[int, int]:
    """Return NVRTC's major and minor version.

    Raises:
        UnsupportedError: If NVRTC cannot be loaded.
    """
    try:
        _, major, minor = _import_nvrtc().nvrtcVersion()
    except Exception as error:  # The type depends on the version of cuda-bindings.
        raise UnsupportedError(
            "the NVRTC library cannot be loaded; install jaxbandits with its `cuda` extra, and with the major version "
            f"of cuda-bindings that JAX's CUDA has ({type(error).__name__}: {error!s:.200})"
        ) from error
    return major, minor


def compile_cubin(code: str, architecture: str) -> bytes:
    """Return the machine code for an architecture such as "sm_90", from the cache if possible."""
    options = [*OPTIONS, f"--gpu-architecture={architecture}"]
    return cache.get_or_build("cuda", repr((get_version(), options, code)), lambda: _compile(code, options))


def _compile(code: str, options: list[str]) -> bytes:
    nvrtc = _import_nvrtc()
    _, program = nvrtc.nvrtcCreateProgram(code.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
            nvrtc.nvrtcGetProgramLog(program, log)
            errors = [line for line in log.decode(errors="replace").splitlines() if "error" in line]
            raise UnsupportedError(f"NVRTC gave {status.name}: {'; '.join(errors[:3])}; backend='xla' needs no NVRTC")
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _import_nvrtc() -> Any:
    from cuda.bindings import nvrtc  # It is an optional dependency.

    return nvrtc
