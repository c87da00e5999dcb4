"""The interface between the runtime and a backend."""

import abc
import dataclasses
import threading
from collections.abc import Callable, Hashable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jaxbandits.engine.loops import LoopConfig
from jaxbandits.engine.process import Process
from jaxbandits.engine.tracing import CompilationKey, TracedProcess, trace_process
from jaxbandits.ops.counting import WideCounter

Metrics = dict[str, np.ndarray]
"""Arrays [run, ...] by name. The run axis has length 1 if all runs of the tile agree."""

_TRACING_LOCK = threading.Lock()


class UnsupportedError(ValueError):
    """A backend cannot run on this device, or cannot compile this process. The message gives the reason."""


@dataclasses.dataclass(frozen=True, eq=False)
class ProcessParameters:
    """The leaves of the processes in a batch."""

    leaves: list[np.ndarray]
    """A leaf that `CompilationKey.varies` marks has a leading axis over the processes."""
    _device_copies: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    def get_device_copy(self, device: Hashable, upload: Callable[[], Any]) -> Any:
        """Return the result of `upload`, which is called once for all tiles on a device."""
        if device not in self._device_copies:
            self._device_copies.setdefault(device, upload())
        return self._device_copies[device]


class TileInputs(NamedTuple):
    """What defines the runs of one tile."""

    parameters: ProcessParameters
    seed: np.ndarray
    """uint32 [2]."""
    process_indices: np.ndarray
    """[run]: positions along the leading axis of the varying leaves."""
    run_numbers: np.ndarray
    """uint32 [run]."""


class ChunkOutput(NamedTuple):
    """The result of `Executable.advance`, on the host."""

    filled_count: int
    """The number of the given recording times that all runs have reached."""
    rows: Metrics
    """The metrics at those times, [run, time, ...]."""
    required_capacity: int
    """The largest capacity that a run requires before it can continue, or 0."""
    mean_time: int


class Executable[TileT](abc.ABC):
    """The machine code of a process on one device. It owns the memory layout of a tile, `TileT`, which it mutates."""

    @abc.abstractmethod
    def init(self, inputs: TileInputs) -> TileT:
        """Return a tile before its first step."""

    @abc.abstractmethod
    def advance(self, tile: TileT, recording_times: np.ndarray, step_budget: int) -> ChunkOutput:
        """Take up to about `step_budget` steps towards the next unreported times, of which `slot_count` fit."""

    @abc.abstractmethod
    def get_final_metrics(self, tile: TileT) -> Metrics:
        """Return the final metrics of a tile that has reached its last recording time."""

    @abc.abstractmethod
    def grow(self, inputs: TileInputs, smaller: Self, tile: TileT) -> TileT:
        """Convert a tile of the same process with a smaller capacity."""

    @abc.abstractmethod
    def export_state(self, tile: TileT) -> list[np.ndarray]:
        """Copy all that `import_state` needs to the host."""

    @abc.abstractmethod
    def import_state(self, inputs: TileInputs, arrays: list[np.ndarray]) -> TileT:
        """Restore a tile that an equal executable exported."""


class Backend(abc.ABC):
    """A compiler for one kind of device."""

    name: ClassVar[str]

    def trace(self, key: CompilationKey) -> TracedProcess:
        """Return the programs of a process, with this backend's loop structure."""
        with _TRACING_LOCK:  # Tiles that grow at the same time must get the same object.
            return trace_process(key, self.get_loop_config(key.process))

    def limit_tile_size(self, traced: TracedProcess, tile_size: int) -> int:
        """Return the supported tile size that is nearest to a requested one."""
        return tile_size

    @abc.abstractmethod
    def get_loop_config(self, process: Process) -> LoopConfig:
        """Return the loop structure to trace a process with."""

    @abc.abstractmethod
    def get_free_bytes(self, device: jax.Device) -> int:
        """Return the memory that tiles can use on a device."""

    @abc.abstractmethod
    def estimate_memory(self, traced: TracedProcess) -> int:
        """Return an upper estimate of the bytes that one run of a tile occupies."""

    @abc.abstractmethod
    def choose_tile_size(self, traced: TracedProcess, run_count: int, worker_count: int, free_bytes: int) -> int:
        """Return a number of runs per tile that fits in `free_bytes` and divides the runs evenly among the workers."""

    @abc.abstractmethod
    def compile(self, traced: TracedProcess, tile_size: int, device: jax.Device) -> Executable[Any]:
        """Return the machine code, from a cache if possible. Threads may call this concurrently."""


def merge_counter_words(metrics: dict[str, Any]) -> Metrics:
    """Replace each two-word `WideCounter` by one integer array. A count that fits the low word needs no copy."""
    return {
        name: (value.exact() if value.high.any() else np.asarray(value.low))
        if isinstance(value, WideCounter)
        else value
        for name, value in metrics.items()
    }


def pad_recording_times(traced: TracedProcess, recording_times: np.ndarray) -> tuple[np.ndarray, np.int32]:
    """Return the recording times and their count, as `advance_program` takes them."""
    window = np.zeros(traced.slot_count, np.int32)
    window[: len(recording_times)] = recording_times
    return window, np.int32(len(recording_times))
