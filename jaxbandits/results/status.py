"""The termination status of best-arm identification runs."""

import enum

import xarray as xr

ERROR_RATE = "error_rate"
"""The name under which tables and plots show the fraction of the runs that stopped with a wrong answer."""


class Status(enum.IntEnum):
    """How a run of `identify` ended: the values of the result variable `status`."""

    FOUND = 1
    """The algorithm's stopping rule was met."""
    BUDGET = 2
    """The run exhausted its budget of pulls. Its `answer` has no guarantee, and its `pulls` is a lower bound."""


def is_identification(data: xr.Dataset) -> bool:
    """Return whether `data` was produced by `identify`."""
    return "time" not in data.dims and "status" in data


def find_unfinished_runs(data: xr.Dataset) -> xr.DataArray:
    """Return a mask that is true for the runs that exhausted their budget."""
    return data.status.reset_coords(drop=True) != Status.FOUND


def find_wrong_runs(data: xr.Dataset) -> xr.DataArray:
    """Return 1 for the runs that stopped with a wrong answer, 0 for the others, and NaN where that is unknown."""
    return ((1 - data.correct.reset_coords(drop=True)) * ~find_unfinished_runs(data)).rename(ERROR_RATE)
