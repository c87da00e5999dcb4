"""A stand-in for the CUDA driver, which compiles kernels with the host's C++ compiler and runs them in main memory."""

import contextlib
import ctypes
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from cuda.bindings import driver as bindings

from jaxbandits.core import cache
from jaxbandits.engine.backends.cuda import driver
from jaxbandits.engine.backends.cuda.codegen.distribution import Target
from jaxbandits.engine.backends.cuda.codegen.kernel import KernelSource
from jaxbandits.engine.backends.cuda.codegen.printer import KERNEL_NAME
from jaxbandits.engine.devices import get_free_host_bytes

T4 = Target("sm_75", 40, 65_536)
H100 = Target("sm_90", 132, 233_472)

_RUNTIME = Path(__file__).with_name("runtime.h").read_text(encoding="utf-8")
_FLAGS = "-std=c++17 -shared -fPIC -w -fno-strict-aliasing -ffp-contract=off -U_FORTIFY_SOURCE -pipe -xc++ -"
_POISON = 0xA5
_ERRORS = {1: "an index is out of bounds", 2: "threads wait at different barriers"}


def _return_status(function: Callable[..., Any]) -> Callable[..., tuple[Any, Any]]:
    return lambda *arguments: (bindings.CUresult.CUDA_SUCCESS, function(*arguments))


class EmulatedDriver:
    """The functions of `cuda.bindings.driver` that the backend calls. Transfers must stay inside one allocation."""

    def __init__(self, target: Target) -> None:
        self._target, self._allocations = target, dict[int, np.ndarray]()
        self.launch_count = 0
        self._functions: dict[str, Callable[..., Any]] = {
            "cuDeviceGetAttribute": self._get_attribute,
            "cuDriverGetVersion": lambda: 0,
            "cuLaunchKernel": self._launch,
            "cuMemAlloc": self._allocate,
            "cuMemFree": self._allocations.pop,
            "cuMemGetInfo": get_free_host_bytes,
            "cuMemcpy2DUnaligned": self._copy_rows,
            "cuMemcpyDtoH": lambda host, address, size: ctypes.memmove(
                host, self._view(address, size).ctypes.data, size
            ),
            "cuMemcpyHtoD": lambda address, host, size: ctypes.memmove(
                self._view(address, size).ctypes.data, host, size
            ),
            "cuMemsetD8": lambda address, byte, size: self._view(address, size).fill(byte),
            "cuModuleGetFunction": lambda library, _: library.launch,
            "cuModuleLoadData": _load_library,
        }

    def __getattr__(self, name: str) -> Any:
        real = getattr(bindings, name)
        return _return_status(self._functions.get(name, lambda *_: None)) if name.startswith("cu") else real

    def _get_attribute(self, attribute: Any, _: Any) -> int:
        major, minor = divmod(int(self._target.architecture.removeprefix("sm_")), 10)
        values = {"MAJOR": major, "MINOR": minor, "COUNT": self._target.multiprocessor_count}
        return values.get(attribute.name.rpartition("_")[2], self._target.shared_bytes)

    def _allocate(self, size: int) -> int:
        memory = np.full(size, _POISON, np.uint8)
        self._allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def _view(self, address: Any, size: int) -> np.ndarray:
        for start, memory in list(self._allocations.items()):
            if start <= int(address) <= start + len(memory) - size:
                return memory[int(address) - start :][:size]
        raise driver.CudaError(f"{size} bytes at {int(address):#x} are not inside an allocation")

    def _copy_rows(self, copy: Any) -> None:
        source, target = (
            self._view(address, pitch * copy.Height).reshape(-1, pitch)[:, : copy.WidthInBytes]
            for address, pitch in ((copy.srcDevice, copy.srcPitch), (copy.dstDevice, copy.dstPitch))
        )
        target[:] = source

    def _launch(self, launch: Any, *arguments: int) -> None:
        block_count, _, _, block_size, _, _, shared_bytes, _, parameters, _ = arguments
        if shared_bytes > self._target.shared_bytes:
            raise driver.CudaError(f"a block needs {shared_bytes} bytes of shared memory")
        self.launch_count += 1
        if status := launch(block_count, block_size, shared_bytes, ctypes.c_void_p(parameters)):
            raise driver.CudaError(_ERRORS[status])


class EmulatedDevice(driver.CudaDevice):
    """A device whose compiler is $CXX, at an optimisation level such as "-O1"."""

    def __init__(self, target: Target, optimization: str) -> None:
        super().__init__(EmulatedDriver(target), 0, f"host {optimization} {_RUNTIME}")
        self._command = [os.environ.get("CXX", "c++"), optimization, *_FLAGS.split()]

    def compile(self, source: KernelSource) -> driver.Kernel:
        code = f"{_RUNTIME}\n{source.code}\nDEFINE_LAUNCH({KERNEL_NAME})\n"
        image = cache.get_or_build("emulator", repr((self._command, code)), lambda: self._build_library(code))
        return driver.Kernel(self, source, image)

    def _build_library(self, code: str) -> bytes:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "kernel.so")
            process = subprocess.run(
                [*self._command, "-o", path], input=code, text=True, capture_output=True, check=False
            )
            if process.returncode:
                raise RuntimeError(f"the kernel does not compile:\n{process.stderr:.3000}")
            return path.read_bytes()


@contextlib.contextmanager
def emulate_gpu(target: Target = H100, optimization: str = "-O1") -> Iterator[EmulatedDevice]:
    """Let the CUDA backend take every JAX device for a GPU."""
    device = _get_device(target, optimization)
    with mock.patch.object(driver, "open_device", return_value=device):
        yield device


_get_device = functools.cache(EmulatedDevice)


def _load_library(image: bytes) -> ctypes.CDLL:
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(image)
        file.flush()
        return ctypes.CDLL(file.name)
