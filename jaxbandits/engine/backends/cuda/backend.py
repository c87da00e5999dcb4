"""Executing tiles with generated kernels: their buffers, launches and transfers."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxbandits.core.pytree import count_bytes
from jaxbandits.engine.backends.base import (
    Backend,
    ChunkOutput,
    Executable,
    Metrics,
    TileInputs,
    merge_counter_words,
    pad_recording_times,
)
from jaxbandits.engine.backends.cuda import driver
from jaxbandits.engine.backends.cuda.codegen.blocks import convert_value
from jaxbandits.engine.backends.cuda.codegen.distribution import Target
from jaxbandits.engine.backends.cuda.codegen.kernel import KernelSource, Scope, generate_kernel
from jaxbandits.engine.backends.cuda.driver import Allocation, CudaDevice
from jaxbandits.engine.ir.program import Program, Value
from jaxbandits.engine.loops import Chunk, LoopConfig
from jaxbandits.engine.process import Process
from jaxbandits.engine.tracing import TracedProcess

_ALIGNMENT = 256
_MAX_TILE_SIZE = 2**17
"""Enough runs to fill a GPU several times. Smaller tiles finish sooner, and need less memory on the host."""


class DeviceArrays:
    """Arrays in one allocation."""

    def __init__(self, device: CudaDevice, byte_counts: Sequence[int]) -> None:
        offsets = list(itertools.accumulate((-(-n // _ALIGNMENT) * _ALIGNMENT for n in byte_counts), initial=0))
        self._allocation = Allocation(device, offsets[-1])
        self.addresses = [self._allocation.address + offset for offset in offsets[:-1]]

    @classmethod
    def from_host(cls, device: CudaDevice, arrays: Sequence[np.ndarray]) -> Self:
        """Allocate and upload arrays."""
        uploaded = cls(device, [array.nbytes for array in arrays])
        for address, array in zip(uploaded.addresses, arrays, strict=True):
            device.upload(address, array)
        return uploaded


class KernelSources(NamedTuple):
    """The kernels of a process."""

    init: KernelSource
    advance: KernelSource


class CudaTile(NamedTuple):
    """The device memory of a tile.

    Attributes:
        process_indices: The address of an int32 array [run].
        job: The addresses of the process leaves, the seed and the run numbers.
        outputs: The address of each leaf of a `Chunk`, as an array [run, ...].
        schedule: The address of the recording times, which their count and the step budget follow.
        scratch: The address of memory for a kernel's temporaries, and for packing rows between launches.
        owners: What keeps all of these allocated.
    """

    run_count: int
    process_indices: int
    job: list[int]
    outputs: list[int]
    schedule: int
    scratch: int
    owners: tuple[DeviceArrays, ...]


class CudaExecutable(Executable[CudaTile]):
    """The kernels of a process, for tiles of any size.

    Runs do not wait for each other, so they reach a recording time in different launches. A tile therefore keeps its
    `Records` on the device until every run has filled the whole window.
    """

    def __init__(self, backend: "CudaBackend", traced: TracedProcess, device: CudaDevice) -> None:
        self._backend, self._traced, self._device = backend, traced, device
        self._kernels = init, advance = [device.compile(source) for source in backend.generate_sources(traced)]
        self._tables = [DeviceArrays.from_host(device, kernel.source.tables) for kernel in (init, advance)]
        self._values = [convert_value(value) for value in traced.advance_program.outputs]
        self._leaf_numbers: Chunk = jax.tree.unflatten(traced.chunk_tree, range(len(self._values)))
        self._carry_count = len(jax.tree.leaves(self._leaf_numbers[:2]))
        self._varies = traced.find_varying_outputs([*traced.key.varies, False, True])

    def init(self, inputs: TileInputs) -> CudaTile:
        tile = self._allocate(inputs)
        self._launch(self._kernels[0], self._tables[0], tile, tile.job + tile.outputs[: len(self._traced.state_paths)])
        return tile

    def advance(self, tile: CudaTile, recording_times: np.ndarray, step_budget: int) -> ChunkOutput:
        times, time_count = pad_recording_times(self._traced, recording_times)
        self._device.upload(tile.schedule, np.array([*times, time_count, step_budget], np.int32))
        schedule = [tile.schedule, tile.schedule + times.nbytes, tile.schedule + times.nbytes + time_count.nbytes]
        carry, others = tile.outputs[: self._carry_count], tile.outputs[self._carry_count :]
        self._launch(self._kernels[1], self._tables[1], tile, tile.job + carry + schedule + others)
        numbers: Any = self._leaf_numbers
        filled_counts, capacities, run_times = (
            self._download(tile, number)
            for number in (numbers.records.filled_count, numbers.required_capacity, numbers.time)
        )
        if filled_counts.min() < time_count:
            return ChunkOutput(0, {}, int(capacities.max()), int(run_times.mean()))
        rows = jax.tree.map(lambda number: self._download_rows(tile, number, int(time_count)), numbers.records.rows)
        self._clear_records(tile)
        return ChunkOutput(int(time_count), merge_counter_words(rows), int(capacities.max()), int(run_times.mean()))

    def get_final_metrics(self, tile: CudaTile) -> Metrics:
        numbers = self._leaf_numbers.final_metrics
        return merge_counter_words(jax.tree.map(lambda number: self._download(tile, number), numbers))

    def grow(self, inputs: TileInputs, smaller: Self, tile: CudaTile) -> CudaTile:
        def generate_and_compile() -> driver.Kernel:
            return self._device.compile(self._backend.generate_growth_source(self._traced, smaller._traced))

        kernel = self._traced.get_artifact((self._backend, self._device, smaller._traced.key), generate_and_compile)
        grown, state_count = self.init(inputs), len(self._traced.state_paths)
        old_carry, tables = (
            tile.outputs[: smaller._carry_count],
            DeviceArrays.from_host(self._device, kernel.source.tables),
        )
        self._launch(
            kernel,
            tables,
            grown,
            grown.outputs[:state_count] + old_carry + grown.outputs[state_count : self._carry_count],
        )
        return grown

    def export_state(self, tile: CudaTile) -> list[np.ndarray]:
        carry = zip(tile.outputs, self._values[: self._carry_count], strict=False)
        return [self._device.download(address, (tile.run_count, *v.shape), v.dtype) for address, v in carry]

    def import_state(self, inputs: TileInputs, arrays: list[np.ndarray]) -> CudaTile:
        tile = self._allocate(inputs)
        for address, value, array in zip(tile.outputs, self._values, arrays, strict=False):
            if array.shape != (tile.run_count, *value.shape) or array.dtype != value.dtype:
                raise ValueError(f"a saved tile has an array of shape {array.shape} that does not fit this job")
            self._device.upload(address, array)
        return tile

    def _allocate(self, inputs: TileInputs) -> CudaTile:
        device, run_count = self._device, len(inputs.run_numbers)
        leaves = inputs.parameters.get_device_copy(
            device, lambda: DeviceArrays.from_host(device, inputs.parameters.leaves)
        )
        runs = DeviceArrays.from_host(
            device, [inputs.process_indices.astype(np.int32), inputs.seed, inputs.run_numbers]
        )
        byte_counts = [run_count * count_bytes(value) for value in self._values]
        byte_counts += [
            count_bytes(self._traced.schedule_shapes),
            run_count * self._backend.get_scratch_bytes(self._traced),
        ]
        arrays = DeviceArrays(device, byte_counts)
        *outputs, schedule, scratch = arrays.addresses
        job = leaves.addresses + runs.addresses[1:]
        tile = CudaTile(run_count, runs.addresses[0], job, outputs, schedule, scratch, (leaves, runs, arrays))
        self._clear_records(tile)
        return tile

    def _launch(self, kernel: driver.Kernel, tables: DeviceArrays, tile: CudaTile, addresses: list[int]) -> None:
        scratch_bytes = kernel.source.scratch_bytes
        is_too_small = scratch_bytes > self._backend.get_scratch_bytes(self._traced)
        extra = Allocation(self._device, tile.run_count * scratch_bytes) if is_too_small else None
        scratch = tile.scratch if extra is None else extra.address
        kernel.launch(tile.run_count, [tile.process_indices, scratch, *addresses, *tables.addresses])

    def _clear_records(self, tile: CudaTile) -> None:
        number: Any = self._leaf_numbers.records.filled_count
        self._device.clear(tile.outputs[number], tile.run_count * count_bytes(self._values[number]))

    def _download(self, tile: CudaTile, number: int) -> np.ndarray:
        """Copy an output to the host, of the first run only if all runs agree."""
        value, run_count = self._values[number], tile.run_count if self._varies[number] else 1
        return self._device.download(tile.outputs[number], (run_count, *value.shape), value.dtype)

    def _download_rows(self, tile: CudaTile, number: int, slot_count: int) -> np.ndarray:
        value = self._values[number]
        if slot_count == value.shape[0] or not self._varies[number] or not value.size:
            return self._download(tile, number)[:, :slot_count]
        filled = Value((slot_count, *value.shape[1:]), value.dtype)
        self._device.copy_row_prefixes(
            tile.scratch, tile.outputs[number], tile.run_count, count_bytes(value), count_bytes(filled)
        )
        return self._device.download(tile.scratch, (tile.run_count, *filled.shape), value.dtype)


@dataclasses.dataclass(frozen=True)
class CudaBackend(Backend):
    """Runs many rounds in one launch, with each run's state on the chip."""

    name = "cuda"

    target: Target
    lane_count: int | None = None
    """The threads per run. By default a cost model chooses."""

    def get_loop_config(self, process: Process) -> LoopConfig:
        has_own_clock = process.phase_period is not None and not process.lockstep
        return LoopConfig(1, 1 if has_own_clock else None, has_independent_runs=True)

    def generate_sources(self, traced: TracedProcess) -> KernelSources:
        """Return the kernels of a process.

        Raises:
            UnsupportedError: If it contains something that has no translation.
        """

        def generate() -> KernelSources:
            job = [Scope.PROCESS if varies else Scope.JOB for varies in traced.key.varies] + [Scope.JOB, Scope.RUN]
            schedule = [Scope.JOB] * len(traced.schedule_shapes)
            carry = [Scope.CARRY] * (len(traced.advance_program.inputs) - len(job) - len(schedule))
            with traced.key.use_precision():
                return KernelSources(
                    generate_kernel(traced.init_program, job, self.target, self.lane_count),
                    generate_kernel(traced.advance_program, job + carry + schedule, self.target, self.lane_count),
                )

        return traced.get_artifact(self, generate)

    def generate_growth_source(self, traced: TracedProcess, smaller: TracedProcess) -> KernelSource:
        """Return a kernel that updates an initial state from a smaller process's state, and copies its records."""
        old_count = len(smaller.state_paths)
        record_count = len(jax.tree.leaves(smaller.row_shapes)) + 1
        state, old_carry = (
            [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in values]
            for values in (traced.init_program.outputs, smaller.advance_program.outputs[: old_count + record_count])
        )
        with traced.key.use_precision():
            program, _ = Program.trace(
                lambda state, old: traced.embed_state(state, smaller, old[:old_count]) + old[old_count:],
                state,
                old_carry,
            )
            return generate_kernel(program, [Scope.CARRY] * len(state) + [Scope.RUN] * len(old_carry), self.target)

    def get_scratch_bytes(self, traced: TracedProcess) -> int:
        """Return the scratch memory of one run."""
        row_bytes = [traced.slot_count * count_bytes(row) for row in jax.tree.leaves(traced.row_shapes)]
        return max(*(source.scratch_bytes for source in self.generate_sources(traced)), *row_bytes)

    def get_free_bytes(self, device: jax.Device) -> int:
        return driver.open_device(device).get_free_bytes()

    def estimate_memory(self, traced: TracedProcess) -> int:
        # While a tile grows, the smaller state exists too.
        return count_bytes(traced.advance_program.outputs) + traced.state_bytes + self.get_scratch_bytes(traced)

    def choose_tile_size(self, traced: TracedProcess, run_count: int, worker_count: int, free_bytes: int) -> int:
        max_size = int(np.clip(free_bytes // self.estimate_memory(traced), 1, _MAX_TILE_SIZE))
        return math.ceil(run_count / (worker_count * math.ceil(run_count / max_size / worker_count)))

    def compile(self, traced: TracedProcess, tile_size: int, device: jax.Device) -> CudaExecutable:
        opened = driver.open_device(device)
        return traced.get_artifact((self, opened), lambda: CudaExecutable(self, traced, opened))
