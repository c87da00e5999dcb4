import contextlib
import dataclasses
from unittest import mock

import jax
import numpy as np

from jaxbandits.engine.backends import selection
from jaxbandits.engine.backends.cuda.backend import DeviceArrays
from jaxbandits.engine.backends.cuda.codegen.kernel import Scope, generate_kernel
from jaxbandits.engine.ir.program import Program

LANE_COUNTS = (1, 3, 32, 64)
"""One thread per run, several runs per warp, one warp and several warps."""


def run_kernel(gpu, function, arrays, lane_count, shared=()):
    """Apply a function to each row of `arrays`, followed by the `shared` arrays. Return the stacked leaves."""
    run_count, (program, _) = len(arrays[0]), Program.trace(function, *(array[0] for array in arrays), *shared)
    source = generate_kernel(program, [Scope.RUN] * len(arrays) + [Scope.JOB] * len(shared), gpu.target, lane_count)
    outputs = [np.empty((run_count, *value.shape), value.dtype) for value in program.outputs]
    scratch = np.empty(run_count * source.scratch_bytes, np.uint8)
    arguments = [np.zeros(run_count, np.int32), scratch, *arrays, *shared, *outputs, *source.tables]
    memory = DeviceArrays.from_host(gpu, arguments)
    gpu.compile(source).launch(run_count, memory.addresses)
    addresses = memory.addresses[2 + len(arrays) + len(shared) :]
    return [gpu.download(address, array.shape, array.dtype) for address, array in zip(addresses, outputs, strict=False)]


@contextlib.contextmanager
def force_lane_count(lane_count):
    """Override the cost model, so that small jobs exercise the code of large ones."""

    def create_backend(target, original=selection.CudaBackend):
        return dataclasses.replace(original(target), lane_count=lane_count)

    with mock.patch.object(selection, "CudaBackend", create_backend):
        yield


def run_on_cpu(function, *arguments, **options):
    """Return the reference result of a job. A GPU's XLA would take longer to compile."""
    return function(*arguments, backend="xla", devices=jax.devices("cpu")[:1], **options)
