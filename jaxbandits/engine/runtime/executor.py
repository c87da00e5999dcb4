"""Running one tile on one device, in calls that are short enough to stop between."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxbandits.engine.backends.base import Executable
from jaxbandits.engine.runtime.batch import Batch
from jaxbandits.engine.runtime.checkpoint import SavedTileState
from jaxbandits.engine.runtime.outputs import TileOutput, TileRange

CHUNK_SECONDS = 0.2
"""Long enough to amortise a call, and short enough for Ctrl-C and the progress bar."""
_FIRST_CHUNK_BYTES = 10**8
"""The first step budget is this, divided by the size of the tile's state. Later budgets follow from timings."""
_MAX_STEP_BUDGET = 2**30


class TileExecutor:
    """A tile in progress. It must be used in the precision of its process.

    Attributes:
        traced: The process of the next call. It grows when a call ends with a `required_capacity`.
    """

    def __init__(self, batch: Batch, tile: TileRange, seed: np.ndarray, saved: SavedTileState | None = None) -> None:
        self.batch, self.tile, self.traced = batch, tile, batch.traced
        self.recorded_count, self.mean_time, self.required_capacity = 0, 0, 0
        self._inputs, self._saved = batch.get_tile_inputs(tile.runs, seed), saved
        self._capacities: list[int] = []
        self._executable: Executable[Any] | None = None
        self._state: Any = None
        self._step_budget = max(1, _FIRST_CHUNK_BYTES // max(self.traced.state_bytes * tile.tile_size, 10**4))
        if saved is None:
            self._step_budget = batch.first_step_budget or self._step_budget
        else:
            self.recorded_count, self._capacities = saved.recorded_count, list(saved.capacities)
        for capacity in self._capacities:
            self.traced = batch.backend.trace(self.traced.key.grow(capacity))

    @property
    def is_finished(self) -> bool:
        """Whether the last recording time has been reached."""
        return self.recorded_count == len(self.batch.recording_times)

    def advance(self, executable: Executable[Any]) -> Iterator[TileOutput]:
        """Make one call to the `executable` of `traced`, and yield its outputs."""
        if self._saved is not None:
            self._state, self._saved = executable.import_state(self._inputs, list(self._saved.arrays)), None
        elif self._executable is None:
            self._state = executable.init(self._inputs)
        elif self.required_capacity:
            self._state = executable.grow(self._inputs, self._executable, self._state)
            self._capacities.append(self.required_capacity)
        self._executable, start = executable, self.recorded_count
        times, start_time = self.batch.recording_times[start:][: self.traced.slot_count], time.perf_counter()
        filled_count, rows, self.required_capacity, self.mean_time = executable.advance(
            self._state, times, self._step_budget
        )
        if filled_count < len(times) and not self.required_capacity:
            growth = min(16, CHUNK_SECONDS / max(time.perf_counter() - start_time, 1e-6))
            self._step_budget = int(np.clip(self._step_budget * growth, 1, _MAX_STEP_BUDGET))
            self.batch.first_step_budget = self.batch.first_step_budget or self._step_budget
        if filled_count:
            self.recorded_count += filled_count
            yield TileOutput(self.tile, (start, self.recorded_count), rows)
        if self.is_finished:
            yield TileOutput(self.tile, None, executable.get_final_metrics(self._state))
        elif self.required_capacity:
            self.traced = self.batch.backend.trace(self.traced.key.grow(self.required_capacity))

    def export_state(self) -> SavedTileState | None:
        """Copy the tile to the host. Return None before its first call and after its last."""
        if self._executable is None or self.is_finished:
            return None
        return SavedTileState(self.recorded_count, self._capacities, self._executable.export_state(self._state))
