"""The mean and standard deviation of curves over runs, computed without storing the curves."""

import numpy as np
import xarray as xr

from jaxbandits.engine.runtime.outputs import TileOutput, TileRange
from jaxbandits.results.statistics import MEAN_SUFFIX, STD_SUFFIX
from jaxbandits.simulation.output_layout import CASE_DIMENSION
from jaxbandits.simulation.plan import RunPlan

_MOMENTS_SUFFIX = ":moments"


class RunningStatistics:
    """Stores two moments per segment: the mean, and the sum of squared deviations from it.

    A segment is a maximal range of a tile's runs that belong to one case. Segments are merged in the order of their
    runs, so the order in which tiles finish cannot change the rounding.
    """

    def __init__(self, plan: RunPlan) -> None:
        self._assignments, self._layout = plan.assignments, plan.layout
        self._moments: dict[TileRange, dict[str, np.ndarray]] = {}
        self._finished_tiles: set[TileRange] = set()

    def compute_moments(self, tile: TileRange, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Reduce arrays [run, time, ...] to moments [2, segment, time, ...], with a suffix on each name."""
        _, starts, sizes = self._find_segments(tile)
        moments = {}
        for name, array in arrays.items():
            means, squares = moments[name + _MOMENTS_SUFFIX] = np.zeros((2, len(starts), *array.shape[1:]))
            for segment, (start, size) in enumerate(zip(starts, sizes, strict=True)):
                # With a contiguous last run axis, NumPy's summation order does not depend on the number of times.
                values = np.moveaxis(array if len(array) == 1 else array[start : start + size], 0, -1)
                values = values.astype(np.float64, order="C")
                means[segment] = values.mean(-1)
                values -= means[segment][..., None]
                squares[segment] = np.square(values, out=values).sum(-1)
        return moments

    def store(self, output: TileOutput) -> None:
        """Store the arrays of `output` that `compute_moments` returned."""
        if output.slots is None:
            self._finished_tiles.add(output.tile)
            return
        stored = self._moments.setdefault(output.tile, {})
        slot_count = len(self._assignments[output.tile.batch_index].batch.recording_times)
        for name, moments in output.arrays.items():
            if name.endswith(_MOMENTS_SUFFIX):
                if name not in stored:
                    stored[name] = np.zeros((*moments.shape[:2], self._layout.time_count, *moments.shape[3:]))
                stored[name][:, :, slice(*output.slots)] = moments
                if output.slots[1] == slot_count:
                    stored[name][:, :, slot_count:] = moments[:, :, -1:]

    def to_variables(self, final_values: dict[str, xr.Variable], run_count: int) -> dict[str, xr.Variable]:
        """Return each curve's mean and standard deviation over the first `run_count` runs of each case.

        The dict is empty if some tile holds both those runs and later ones, as it may after Ctrl-C.

        Args:
            final_values: The final values [case, run, ...] of each curve.
            run_count: The number of finished runs.
        """
        layout = self._layout
        finished = sorted(self._finished_tiles)
        tiles = [tile for tile in finished if (self._get_rows(tile) % layout.run_count).max() < run_count]
        if sum(tile.run_count for tile in tiles) < run_count * layout.case_count:
            return {}
        segments, variables = [self._find_segments(tile) for tile in tiles], {}
        for name, final in final_values.items():
            shape = layout.case_count, layout.time_count, *final.shape[2:]
            counts, mean, squares = np.zeros(layout.case_count), np.zeros(shape), np.zeros(shape)
            for tile, (cases, _, sizes) in zip(tiles, segments, strict=True):
                # The collector drops arrays that are all zero.
                moments = self._moments[tile].get(name + _MOMENTS_SUFFIX, np.zeros((2, len(cases))))
                for case, size, segment_mean, segment_squares in zip(cases, sizes, *moments, strict=True):
                    delta = segment_mean - mean[case]
                    counts[case] += size
                    mean[case] += delta * (size / counts[case])
                    squares[case] += segment_squares + delta**2 * (size * (1 - size / counts[case]))
            is_missing = np.isnan(final.values).all(axis=1)[:, None]
            std = np.sqrt(squares / (run_count - 1)) if run_count > 1 else squares * np.nan
            dims = CASE_DIMENSION, "time", *final.dims[2:]
            for suffix, values in ((MEAN_SUFFIX, mean), (STD_SUFFIX, std)):
                variables[name + suffix] = xr.Variable(dims, np.where(is_missing, np.nan, values))
        return variables

    def _get_rows(self, tile: TileRange) -> np.ndarray:
        return self._assignments[tile.batch_index].rows[tile.runs]

    def _find_segments(self, tile: TileRange) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the case index, the start and the size of each segment of a tile."""
        cases = self._get_rows(tile) // self._layout.run_count
        starts = np.flatnonzero(np.diff(cases, prepend=-1))
        return cases[starts], starts, np.diff(starts, append=len(cases))
