"""Collecting the outputs of tiles into the arrays of a dataset."""

import numpy as np
import xarray as xr

from jaxbandits.engine.runtime.outputs import TileOutput
from jaxbandits.processes.faults import FAULT_METRIC, raise_first_fault
from jaxbandits.results.result import CORRUPTION
from jaxbandits.simulation.output_layout import CASE_DIMENSION
from jaxbandits.simulation.plan import RunPlan
from jaxbandits.simulation.running_statistics import RunningStatistics


class Collector:
    """The `OutputSink` of a job: one array [case * run, ...] for each variable of the plan's layout.

    A run with a shorter horizon repeats its final values. Entries that an instance does not have are NaN.
    """

    def __init__(self, plan: RunPlan) -> None:
        self._assignments, self._layout = plan.assignments, plan.layout
        self._statistics = RunningStatistics(plan) if plan.layout.running_statistics else None
        self._arrays: dict[str, np.ndarray] = {}

    def allocate(self) -> None:
        """Allocate the arrays, which take `layout.byte_count` bytes."""
        for name, variable in self._layout.variables.items():
            shape = self._layout.case_count * self._layout.run_count, *self._layout.get_row_shape(name)
            is_zero = self._is_zero_initialized(name)
            self._arrays[name] = np.zeros(shape, variable.dtype) if is_zero else np.full(shape, np.nan)

    def condense(self, output: TileOutput) -> TileOutput:
        if FAULT_METRIC in output.arrays:
            batch, _, case = self._assignments[output.tile.batch_index]
            raise_first_fault(
                output.arrays[FAULT_METRIC], batch.run_numbers[output.tile.runs], case.label, case.algorithm
            )
        # All-zero arrays are dropped, since pages that are never written take no memory.
        arrays = {
            name: _pad_with_nan(array, self._layout.variables[name].shape)
            for name, array in output.arrays.items()
            if name != FAULT_METRIC and (not self._is_zero_initialized(name) or array.any())
        }
        if self._statistics is None or output.slots is None:
            return output._replace(arrays=arrays)
        finals = {name: array[:, -1].copy() for name, array in arrays.items()} if self._has_last_slot(output) else {}
        return output._replace(arrays=finals | self._statistics.compute_moments(output.tile, arrays))

    def store(self, output: TileOutput) -> None:
        indices = self._assignments[output.tile.batch_index].rows[output.tile.runs]
        rows = slice(indices[0], indices[-1] + 1) if (np.diff(indices) == 1).all() else indices  # A slice is faster.
        if self._statistics is not None:
            self._statistics.store(output)
        for name in self._arrays.keys() & output.arrays.keys():
            if output.slots is None or self._statistics is not None:
                self._arrays[name][rows] = output.arrays[name]
                continue
            self._arrays[name][rows, slice(*output.slots)] = output.arrays[name]
            if self._has_last_slot(output):
                self._arrays[name][rows, output.slots[1] :] = output.arrays[name][:, -1:]

    def to_dataset(self, run_count: int) -> xr.Dataset:
        """Return the first `run_count` runs of each case, without coordinates."""
        layout, variables, curves = self._layout, {}, {}
        for name, spec in layout.variables.items():
            time = ["time"] if layout.has_time_axis(name) else []
            values = self._arrays[name].reshape(layout.case_count, layout.run_count, *layout.get_row_shape(name))
            variables[name] = xr.Variable((CASE_DIMENSION, "run", *time, *spec.dims), values[:, :run_count])
            if spec.is_curve:
                curves[name] = variables[name]
        if self._statistics is not None:
            variables |= self._statistics.to_variables(curves, run_count)
        return xr.Dataset(variables)

    def _has_last_slot(self, output: TileOutput) -> bool:
        batch = self._assignments[output.tile.batch_index].batch
        return output.slots is not None and output.slots[1] == len(batch.recording_times)

    def _is_zero_initialized(self, name: str) -> bool:
        return self._layout.variables[name].dtype is np.int64 or name == CORRUPTION


def _pad_with_nan(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Extend the trailing axes of `array` to `shape`."""
    shape = (*array.shape[: array.ndim - len(shape)], *shape)
    if array.shape == shape:
        return array
    padded = np.full(shape, np.nan)
    padded[tuple(map(slice, array.shape))] = array
    return padded
