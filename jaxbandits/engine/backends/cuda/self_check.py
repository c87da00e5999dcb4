"""Comparing generated kernels with XLA on a device, before "auto" uses them there.

The runs are those of a synthetic process. It uses what real steps use, but never branches on a rounded float, so any
difference beyond rounding is a fault.
"""

import functools
from concurrent import futures
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.core import cache
from jaxbandits.core.pytree import Struct
from jaxbandits.engine.backends.base import Backend, Metrics, ProcessParameters, TileInputs, UnsupportedError
from jaxbandits.engine.backends.cuda import driver
from jaxbandits.engine.backends.cuda.backend import CudaBackend
from jaxbandits.engine.process import Process
from jaxbandits.engine.tracing import CompilationKey
from jaxbandits.ops import RandomStream, get_row, indices, masked_argmax, set_row
from jaxbandits.ops.random import normals_from_bits

_LANE_COUNTS = (1, 10, 64)
"""One thread per run, several runs per warp, and several warps per run."""
_RUN_COUNT, _RECORDING_TIMES, _STEP_BUDGET = 35, np.array([3, 12]), 5
_AGENT_COUNT, _ARM_COUNT = 9, 8
_TOLERANCE = 1e-4


class _ProbeState(Struct):
    time: Array
    done: Array
    counts: Array
    """int32 [agent, arm]."""
    totals: Array
    """[arm]."""
    weights: Array
    """[agent]."""


class _ProbeProcess(Process):
    lockstep = True

    scales: Any

    def init(self, key: Array) -> _ProbeState:
        counts = jnp.zeros((_AGENT_COUNT, _ARM_COUNT), jnp.int32)
        return _ProbeState(jnp.int32(0), jnp.bool_(False), counts, jnp.ones(_ARM_COUNT), jnp.ones(_AGENT_COUNT))

    def advance(self, state: _ProbeState, key: Array, until: Array) -> tuple[_ProbeState, None]:
        bits = (
            RandomStream.from_key(key, "probe")
            .select_round(state.time)
            .select_agent(indices(_AGENT_COUNT))
            .bits("probe")
        )
        pooled = state.counts.sum(0, dtype=jnp.int32)[None, :]
        scores = ((bits[0] >> 8).astype(jnp.int32)[:, None] % (2 + state.counts + pooled)).astype(float)
        arms = masked_argmax(scores, scores < 8, indices(_ARM_COUNT)[None, :]) % _ARM_COUNT
        rewards = jnp.exp(normals_from_bits(bits)[0] / 2) * self.scales[arms] / jnp.sqrt(state.weights)

        def boost(weights: Array) -> Array:
            return set_row(weights, arms[0], get_row(weights, arms[1]) + jnp.cumsum(rewards).mean())

        return state.replace(
            time=state.time + 1,
            counts=state.counts.at[indices(_AGENT_COUNT), arms].add(1),
            totals=state.totals.at[arms].add(rewards),
            weights=lax.cond((arms == 0).any(), boost, lambda weights: weights, state.weights),
        ), None

    def get_metrics(self, state: _ProbeState) -> dict[str, Any]:
        return {"counts": state.counts, "totals": state.totals, "weights": state.weights}


@functools.cache
def verify_device(device: jax.Device, reference: Backend) -> str | None:
    """Return how generated kernels differ from the `reference` backend, or None. A success is cached on disk."""
    opened = driver.open_device(device)
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*")) if path.suffix in (".py", ".cuh")]
    configuration = device.device_kind, opened.target, opened.versions, jax.__version__

    def compare() -> bytes:
        backends = [reference, *(CudaBackend(opened.target, lane_count) for lane_count in _LANE_COUNTS)]
        with futures.ThreadPoolExecutor(len(backends)) as pool:
            expected, *results = pool.map(functools.partial(_run_probe, device=device), backends)
        for lane_count, actual in zip(_LANE_COUNTS, results, strict=True):
            for name, values in expected.items():
                if not np.allclose(actual[name], values, rtol=_TOLERANCE, atol=0):
                    raise UnsupportedError(f"{name} differ from XLA's with {lane_count} threads per run")
        return b"passed"

    try:
        cache.get_or_build("cuda", repr((configuration, sources)), compare)
    except (UnsupportedError, driver.CudaError) as error:
        return str(error)
    return None


def _run_probe(backend: Backend, device: jax.Device) -> Metrics:
    scales = np.linspace(0.5, 2, _ARM_COUNT, dtype=np.float32)
    shape, tree = jax.ShapeDtypeStruct(scales.shape, scales.dtype), jax.tree.structure(_ProbeProcess(scales))
    traced = backend.trace(CompilationKey.from_leaves(tree, [shape], [False], x64=False))
    runs = np.arange(_RUN_COUNT, dtype=np.uint32)
    inputs = TileInputs(ProcessParameters([scales]), np.zeros(2, np.uint32), np.zeros(_RUN_COUNT, int), runs)
    with traced.key.use_precision():
        executable = backend.compile(traced, _RUN_COUNT, device)
        tile, filled_count = executable.init(inputs), 0
        for _ in range(_RECORDING_TIMES[-1]):
            output = executable.advance(tile, _RECORDING_TIMES[filled_count:], _STEP_BUDGET)
            if (filled_count := filled_count + output.filled_count) == len(_RECORDING_TIMES):
                return {name: rows[:, -1] for name, rows in output.rows.items()}
    raise UnsupportedError(f"the runs on {backend.name} did not finish")
