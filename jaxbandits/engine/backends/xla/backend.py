"""Compiling and calling batched programs with XLA."""

import dataclasses
import math
import threading
from typing import Any, Self

import jax
import numpy as np

from jaxbandits.engine import devices
from jaxbandits.engine.backends.base import (
    Backend,
    ChunkOutput,
    Executable,
    Metrics,
    TileInputs,
    merge_counter_words,
    pad_recording_times,
)
from jaxbandits.engine.backends.xla.cpu_fusion import get_cpu_compiler_options
from jaxbandits.engine.backends.xla.tile_program import TileProgram
from jaxbandits.engine.loops import LoopConfig
from jaxbandits.engine.process import Process, Workload
from jaxbandits.engine.tracing import TracedProcess
from jaxbandits.ops.random import is_key, unwrap_keys

_GPU_STRIDE = 16
_GRANULES = (32, 8, 1)
"""A tile size is a multiple of the first of these that fits: a vector register holds 32 flags or 8 numbers."""
_CPU_TILE_SIZE_RANGE = (64, 512)
_CPU_TILE_BYTES = 320_000
"""A tile with this much state stays in a core's level-2 cache, temporaries included."""
_CPU_MAX_TILE_BYTES = 3_000_000
"""Above this, memory latency costs more than a tile of a single vector does."""
_CPU_MAX_DENSE_TILE_BYTES, _MAX_DENSE_SCATTER_COUNT = 12_000_000, 64
"""A step that streams through its arrays gains from full vectors of flags up to this tile size."""
_CPU_FEW_STEPS_TILE_SIZE = 8192
"""Enough to amortise the milliseconds that it takes to start a tile and to fetch its outputs."""
_CPU_MATRIX_TILE_SIZE = 32
"""Enough to amortise a kernel call, which is all that batching gains for matrices and lookups."""

_LOWERING_LOCK = threading.Lock()
"""Lowering holds the interpreter lock, so lowering sequentially lets the first compilation start sooner."""


@dataclasses.dataclass
class XlaTile:
    """The device arrays of a tile."""

    job: tuple[Any, ...]
    """The process leaves, the seed and the run numbers."""
    state: list[Any]
    run_count: int
    """The runs that are not padding."""
    final_metrics: Any = None


class XlaExecutable(Executable[XlaTile]):
    """The two compiled functions for one tile size. They must be called in the precision of the process."""

    def __init__(self, program: TileProgram, tile_size: int, device: jax.Device) -> None:
        self._program, self._traced, self._tile_size, self._device = program, program.traced, tile_size, device
        with _LOWERING_LOCK, self._traced.key.use_precision():
            lowered = program.lower(tile_size, device)
        options = get_cpu_compiler_options(program.workload.has_matrices) if program.is_cpu else None
        self.init_function, self.advance_function = (function.compile(options) for function in lowered)

    def init(self, inputs: TileInputs) -> XlaTile:
        run_count, varies = len(inputs.run_numbers), self._traced.key.varies
        rows = np.minimum(np.arange(self._tile_size), run_count - 1)  # Padding repeats the last run.
        leaves = inputs.parameters.get_device_copy(
            self._device,
            lambda: [
                leaf if is_varying else jax.device_put(leaf, self._device)
                for leaf, is_varying in zip(inputs.parameters.leaves, varies, strict=True)
            ],
        )
        process_indices, move_run_axis = inputs.process_indices[rows], self._program.move_run_axis
        leaves = [
            jax.device_put(move_run_axis(leaf[process_indices]), self._device) if is_varying else leaf
            for leaf, is_varying in zip(leaves, varies, strict=True)
        ]
        job = leaves, inputs.seed, move_run_axis(inputs.run_numbers[rows])
        state = self.init_function(*job)
        for index, array in self._program.create_constant_leaves(self._tile_size).items():
            state[index] = jax.device_put(array, self._device, may_alias=False)
        return XlaTile(job, state, run_count)

    def advance(self, tile: XlaTile, recording_times: np.ndarray, step_budget: int) -> ChunkOutput:
        schedule = *pad_recording_times(self._traced, recording_times), np.int32(step_budget)
        outputs = self.advance_function(*tile.job, tile.state, *schedule)
        chunk = jax.tree.unflatten(self._traced.chunk_tree, outputs)
        tile.state, tile.final_metrics = outputs[: len(tile.state)], chunk.final_metrics
        filled_count, rows = int(chunk.records.filled_count), {}
        if filled_count:
            rows = self._fetch(tile, chunk.records.rows, self._program.chunk_varies.records.rows, slice(filled_count))
        return ChunkOutput(
            filled_count, rows, int(np.asarray(chunk.required_capacity).max()), int(np.asarray(chunk.time).mean())
        )

    def get_final_metrics(self, tile: XlaTile) -> Metrics:
        return self._fetch(tile, tile.final_metrics, self._program.chunk_varies.final_metrics, ...)

    def grow(self, inputs: TileInputs, smaller: Self, tile: XlaTile) -> XlaTile:
        grown = self.init(inputs)
        grown.state = self._traced.embed_state(grown.state, smaller._traced, tile.state)
        return grown

    def export_state(self, tile: XlaTile) -> list[np.ndarray]:
        return [np.array(unwrap_keys(leaf)) for leaf in tile.state]

    def import_state(self, inputs: TileInputs, arrays: list[np.ndarray]) -> XlaTile:
        def restore(saved: np.ndarray, leaf: jax.Array) -> jax.Array:
            array = jax.device_put(np.array(saved), leaf.sharding, may_alias=False)
            return jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf)) if is_key(leaf) else array

        tile = self.init(inputs)
        tile.state = list(map(restore, arrays, tile.state))
        return tile

    def _fetch(self, tile: XlaTile, metrics: Any, varies: Any, slots: Any) -> Metrics:
        def fetch_leaf(leaf: jax.Array, is_varying: bool) -> np.ndarray:
            array, run_axis = np.asarray(leaf), self._program.interpreter_class.axis
            return (np.moveaxis(array, run_axis, 0)[: tile.run_count] if is_varying else array[None])[:, slots]

        return merge_counter_words(jax.tree.map(fetch_leaf, metrics, varies))


@dataclasses.dataclass(frozen=True)
class XlaBackend(Backend):
    """Supports every process on every device."""

    name = "xla"

    is_cpu: bool

    def get_loop_config(self, process: Process) -> LoopConfig:
        if not self.is_cpu:
            return LoopConfig(1 if process.has_long_steps else _GPU_STRIDE, process.phase_period)
        is_single_run = process.workload is Workload.LARGE_MATRICES
        return LoopConfig(1, None if process.lockstep else 1 if is_single_run else process.phase_period)

    def get_tile_program(self, traced: TracedProcess) -> TileProgram:
        """Return the batched form of a process."""
        return traced.get_artifact(self, lambda: TileProgram(traced, self.is_cpu))

    def get_free_bytes(self, device: jax.Device) -> int:
        return devices.get_free_device_bytes(device)

    def estimate_memory(self, traced: TracedProcess) -> int:
        return self.get_tile_program(traced).peak_bytes

    def limit_tile_size(self, traced: TracedProcess, tile_size: int) -> int:
        return 1 if self.get_tile_program(traced).is_single_run else tile_size

    def choose_tile_size(self, traced: TracedProcess, run_count: int, worker_count: int, free_bytes: int) -> int:
        program = self.get_tile_program(traced)
        if run_count == 1 or program.is_single_run:
            return 1
        max_size = max(1, free_bytes // program.peak_bytes)
        if self.is_cpu:
            max_size = min(max_size, _get_cached_tile_size(program))
        runs_per_worker = max(math.ceil(run_count / worker_count), _GRANULES[1])
        granule = next(size for size in _GRANULES if size <= min(max_size, runs_per_worker))
        granule_count = math.ceil(run_count / granule)
        tile_count = worker_count * math.ceil(granule_count / (max_size // granule) / worker_count)
        return granule * math.ceil(granule_count / tile_count)

    def compile(self, traced: TracedProcess, tile_size: int, device: jax.Device) -> XlaExecutable:
        program = self.get_tile_program(traced)
        return traced.get_artifact((self, tile_size, device), lambda: XlaExecutable(program, tile_size, device))


def _get_cached_tile_size(program: TileProgram) -> int:
    """Return the largest tile size that suits a CPU core's cache."""
    if program.workload is Workload.FEW_STEPS:
        return int(np.clip(_CPU_MAX_DENSE_TILE_BYTES // program.hot_bytes, 1, _CPU_FEW_STEPS_TILE_SIZE))
    if program.workload is not Workload.VECTORS:
        return _CPU_MATRIX_TILE_SIZE
    size = int(np.clip(_CPU_TILE_BYTES // program.hot_bytes, *_CPU_TILE_SIZE_RANGE))
    if size * program.hot_bytes <= _CPU_MAX_TILE_BYTES:
        return size
    is_dense = program.scattered_entry_count <= _MAX_DENSE_SCATTER_COUNT
    return _GRANULES[0 if is_dense and _GRANULES[0] * program.hot_bytes <= _CPU_MAX_DENSE_TILE_BYTES else 1]
