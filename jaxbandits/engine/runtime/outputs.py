"""Dispatching the outputs of tiles, and tracking which runs are finished."""

import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from jaxbandits.engine.runtime.batch import Batch


class TileRange(NamedTuple):
    """The runs of one tile."""

    batch_index: int
    start: int
    stop: int
    tile_size: int
    """The size that is compiled for, at least `run_count`."""

    @property
    def runs(self) -> slice:
        """The tile's range of its batch."""
        return slice(self.start, self.stop)

    @property
    def run_count(self) -> int:
        """The number of runs."""
        return self.stop - self.start

    def split(self, tile_size: int) -> list["TileRange"]:
        """Split into tiles of at most `tile_size` runs."""
        starts = range(self.start, self.stop, tile_size)
        return [TileRange(self.batch_index, start, min(start + tile_size, self.stop), tile_size) for start in starts]


class TileOutput(NamedTuple):
    """The metrics that a tile recorded in one call. An array's run axis has length 1 if all runs agree."""

    tile: TileRange
    slots: Sequence[int] | None
    """The (start, stop) indices of the recording times, for arrays [run, time, ...]. None for final metrics."""
    arrays: dict[str, np.ndarray]


class OutputSink(Protocol):
    """The destination of outputs."""

    def condense(self, output: TileOutput) -> TileOutput:
        """Return the part of an output that must be stored."""

    def store(self, output: TileOutput) -> None:
        """Store a condensed output. The same one may be passed again."""


class OutputDispatcher:
    """Passes outputs to a sink, whether they are new, from a checkpoint or from another host."""

    def __init__(self, batches: Sequence[Batch], sink: OutputSink) -> None:
        self.batches, self.sink = batches, sink
        self.is_finished = [np.zeros(len(batch.run_numbers), bool) for batch in batches]
        self.recorded_counts: dict[TileRange, int] = {}
        """The number of recording times stored for each unfinished tile."""
        self._subscriptions: list[list[TileOutput]] = []
        self._lock = threading.Lock()

    def subscribe(self) -> list[TileOutput]:
        """Return a list to which all further outputs are appended."""
        self._subscriptions.append([])
        return self._subscriptions[-1]

    def dispatch(self, output: TileOutput) -> None:
        """Store a condensed output, unless its runs are finished or the tile's earlier outputs are missing."""
        tile, recorded_count = output.tile, self.recorded_counts.get(output.tile, 0)
        time_count = len(self.batches[tile.batch_index].recording_times)
        first_slot = time_count if output.slots is None else output.slots[0]
        if recorded_count < first_slot or self.is_finished[tile.batch_index][tile.runs].any():
            return
        self.sink.store(output)
        with self._lock:
            for subscription in self._subscriptions:
                subscription.append(output)
            if output.slots is None:
                self.is_finished[tile.batch_index][tile.runs] = True
                del self.recorded_counts[tile]
            else:
                self.recorded_counts[tile] = max(recorded_count, output.slots[1])

    def find_first_unfinished_run(self) -> int | None:
        """Return the lowest run number that some batch has not finished."""
        unfinished = (batch.run_numbers[~flags] for batch, flags in zip(self.batches, self.is_finished, strict=True))
        return min((int(numbers.min()) for numbers in unfinished if numbers.size), default=None)


def find_true_ranges(flags: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) of each maximal range of true flags."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    yield from zip(edges[::2], edges[1::2], strict=True)
