"""The values that a plot shows: a metric's mean over runs, and the limits of a band around it."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from jaxbandits.results import statistics
from jaxbandits.results.status import ERROR_RATE, find_unfinished_runs, find_wrong_runs, is_identification

_MEMBER_DIMENSIONS = ("agent", "arm")


def compute_curves(
    data: xr.Dataset,
    metric: str,
    against: tuple[str, ...],
    band: str | None = None,
    level: float = 0.95,
    baseline: Hashable | None = None,
) -> xr.Dataset:
    """Reduce `metric` over the runs, keeping `algorithm`, the dimensions `against` and any member dimension.

    `Result.plot` documents `band`, `level` and `baseline`.

    Returns:
        A dataset with `mean`, with `low` and `high` unless `band` is None, and with the mask `unfinished` for a result
        of `identify`. For a result of `identify` against "time", it has only `stopping_times` [algorithm, run], which
        is NaN for an unfinished run. The error rate has a single point instead, whose label is empty.
    """
    is_error_rate = metric == ERROR_RATE and is_identification(data)
    values = find_wrong_runs(data) if is_error_rate else statistics.get_metric(data, metric)
    is_against_time = against == ("time",)
    if is_error_rate and is_against_time:
        values = values.expand_dims(time=[""])
    if is_against_time and metric + statistics.MEAN_SUFFIX in data:
        return _compute_running_curves(data, metric, band, level, baseline)
    if baseline is not None:
        values = statistics.subtract_baseline(values, baseline)
    if is_against_time and is_identification(data) and values.ndim == 2:
        if baseline is not None:
            raise ValueError("baseline does not apply to stopping times; use compare(), or plot against a swept value")
        return values.where(~find_unfinished_runs(data)).to_dataset(name="stopping_times")
    if not is_against_time:
        values = statistics.get_final_values(values)
    _validate_dimensions(values, against)

    curves = {"mean": statistics.compute_mean(values)}
    if is_error_rate and band == "quantiles":
        raise ValueError(f'band="quantiles" does not apply to {ERROR_RATE}; select other metrics, or another band')
    if is_error_rate and band == "confidence" and baseline is None:
        wrong_count, run_count = values.sum("run", skipna=False), values.sizes["run"]
        curves["low"], curves["high"] = statistics.compute_binomial_interval(wrong_count, run_count, level)
    elif band == "confidence":
        curves["low"], curves["high"] = statistics.compute_confidence_interval(values, level)
    elif band == "quantiles":
        curves["low"], curves["high"] = statistics.compute_central_interval(values, level)
    if is_identification(data):
        curves["unfinished"] = find_unfinished_runs(data).any("run")
    return xr.Dataset(curves).sel(algorithm=values.algorithm)


def find_member_dimension(values: xr.DataArray, against: tuple[str, ...]) -> str | None:
    """Return "agent" or "arm" if a plot of `values` against one dimension has a curve for each of them."""
    member_dims = [dim for dim in _MEMBER_DIMENSIONS if dim in values.dims and dim not in against]
    return member_dims[0] if member_dims and len(against) == 1 else None


def _validate_dimensions(values: xr.DataArray, against: tuple[str, ...]) -> None:
    """Raise a ValueError unless `values` has one number for each run and each point of each curve."""
    if set(values.dims) - {"run", find_member_dimension(values, against)} == {"algorithm", *against}:
        return
    message = f"{values.name} has dimensions {values.dims}, but a plot needs one number per run and {against[0]}"
    if "time" in against and "time" not in values.dims:
        message += "; a built-in total has a curve only if the argument metrics of simulate names it"
    raise ValueError(message)


def _compute_running_curves(
    data: xr.Dataset, metric: str, band: str | None, level: float, baseline: Hashable | None
) -> xr.Dataset:
    """Compute the curves over time from the running mean and standard deviation of `metric`."""
    if band == "quantiles" or baseline is not None:
        raise ValueError('band="quantiles" and baseline need the curve of every run, not running statistics')
    run_count = data.sizes["run"]
    mean = data[metric + statistics.MEAN_SUFFIX].reset_coords(drop=True)
    _validate_dimensions(mean, ("time",))
    if band is None:
        return xr.Dataset({"mean": mean})
    standard_error = data[metric + statistics.STD_SUFFIX].reset_coords(drop=True) / np.sqrt(run_count)
    half_width = statistics.compute_t_quantile(run_count, level) * standard_error
    return xr.Dataset({"mean": mean, "low": mean - half_width, "high": mean + half_width})
