"""Memory and kernel launches on one GPU, through the CUDA driver API."""

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxbandits.engine.backends.base import UnsupportedError
from jaxbandits.engine.backends.cuda import nvrtc
from jaxbandits.engine.backends.cuda.codegen.distribution import Target
from jaxbandits.engine.backends.cuda.codegen.kernel import KernelSource
from jaxbandits.engine.backends.cuda.codegen.printer import KERNEL_NAME

MIN_COMPUTE_CAPABILITY = (7, 5)


class CudaError(RuntimeError):
    """A call to the CUDA driver failed."""


class Allocation:
    """Device memory, which is freed with this object."""

    def __init__(self, device: "CudaDevice", byte_count: int) -> None:
        self.address = int(device.call("cuMemAlloc", max(byte_count, 1)))
        weakref.finalize(self, device.call, "cuMemFree", self.address).atexit = False


class Kernel:
    """Machine code on a device, which is unloaded with this object."""

    def __init__(self, device: "CudaDevice", source: KernelSource, image: bytes) -> None:
        self.source, self._device, module = source, device, device.call("cuModuleLoadData", image)
        weakref.finalize(self, device.call, "cuModuleUnload", module).atexit = False
        self._function = device.call("cuModuleGetFunction", module, KERNEL_NAME.encode())
        attribute = device.api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        device.call("cuFuncSetAttribute", self._function, attribute, source.shared_bytes)

    def launch(self, run_count: int, addresses: Sequence[int]) -> None:
        """Execute `run_count` runs, and wait for them. `addresses` are the remaining parameters."""
        values, geometry = np.array([run_count, *addresses], np.uint64), self.source.geometry
        pointers = values.ctypes.data + values.itemsize * np.arange(len(values), dtype=np.uint64)
        grid, block = (-(-run_count // geometry.runs_per_block), 1, 1), (geometry.block_size, 1, 1)
        self._device.call(
            "cuLaunchKernel", self._function, *grid, *block, self.source.shared_bytes, 0, pointers.ctypes.data, 0
        )
        self._device.call("cuStreamSynchronize", 0)


class CudaDevice:
    """A GPU's primary context, which JAX uses too. Any thread may call it.

    Args:
        api: The module `cuda.bindings.driver`.
        ordinal: The device's index among the visible ones.
        compiler_version: Identifies the compiler.
    """

    def __init__(self, api: Any, ordinal: int, compiler_version: str) -> None:
        self.api = api
        self._invoke("cuInit", 0)
        handle = self._invoke("cuDeviceGet", ordinal)
        self._context = self._invoke("cuDevicePrimaryCtxRetain", handle)
        names = "COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR"
        major, minor, multiprocessor_count, shared_bytes = (
            self._invoke("cuDeviceGetAttribute", getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
            for name in (*names, "MULTIPROCESSOR_COUNT", "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR")
        )
        if (major, minor) < MIN_COMPUTE_CAPABILITY:
            raise UnsupportedError(f"it needs compute capability 7.5 or higher, but the GPU has {major}.{minor}")
        self.target = Target(f"sm_{major}{minor}", multiprocessor_count, shared_bytes)
        self.versions = f"driver {self._invoke('cuDriverGetVersion')}, {compiler_version}"

    def call(self, name: str, *arguments: Any) -> Any:
        """Call a driver function in this device's context, and return its first result."""
        self._invoke("cuCtxPushCurrent", self._context)
        try:
            return self._invoke(name, *arguments)
        finally:
            self.api.cuCtxPopCurrent()

    def compile(self, source: KernelSource) -> Kernel:
        """Compile and load a kernel."""
        return Kernel(self, source, nvrtc.compile_cubin(source.code, self.target.architecture))

    def get_free_bytes(self) -> int:
        """Return the memory that neither JAX nor another process has taken."""
        return self.call("cuMemGetInfo")

    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy an array to the device."""
        array = np.ascontiguousarray(array)
        if array.nbytes:
            self.call("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)

    def download(self, address: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Copy an array to the host."""
        array = np.empty(shape, dtype)
        if array.nbytes:
            self.call("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)
        return array

    def clear(self, address: int, byte_count: int) -> None:
        """Set device memory to zero."""
        self.call("cuMemsetD8", address, 0, byte_count)

    def copy_row_prefixes(self, target: int, source: int, row_count: int, row_bytes: int, prefix_bytes: int) -> None:
        """Copy the first `prefix_bytes` of each row to contiguous device memory."""
        copy = self.api.CUDA_MEMCPY2D()
        copy.srcMemoryType = copy.dstMemoryType = self.api.CUmemorytype.CU_MEMORYTYPE_DEVICE
        copy.srcDevice, copy.srcPitch, copy.dstDevice, copy.dstPitch = source, row_bytes, target, prefix_bytes
        copy.WidthInBytes, copy.Height = prefix_bytes, row_count
        self.call("cuMemcpy2DUnaligned", copy)

    def _invoke(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self.api, name)(*arguments)
        if status == self.api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError(f"{name}: the GPU is out of memory")
        if status != self.api.CUresult.CUDA_SUCCESS:
            raise CudaError(f"{name} failed with {status.name}")
        return results[0] if results else None


@functools.cache
def open_device(device: jax.Device) -> CudaDevice:
    """Return the driver's view of a JAX device.

    Raises:
        UnsupportedError: If it is not an NVIDIA GPU, or a library is missing.
    """
    if not is_nvidia_gpu(device):
        raise UnsupportedError(f"it needs an NVIDIA GPU, but JAX's device is {device.device_kind!r}")
    try:
        from cuda.bindings import driver  # It is an optional dependency.
    except ImportError as error:
        raise UnsupportedError("it needs cuda-bindings; install jaxbandits with its `cuda` extra") from error
    try:
        return CudaDevice(driver, device.local_hardware_id, f"NVRTC {nvrtc.get_version()}")
    except RuntimeError as error:
        raise UnsupportedError(f"the CUDA driver cannot be used: {error}") from error


def is_nvidia_gpu(device: jax.Device) -> bool:
    """Return whether a JAX device is driven by CUDA."""
    return device.platform == "gpu" and "cuda" in device.client.platform_version.casefold()
