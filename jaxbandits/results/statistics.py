"""Statistics over the `run` dimension of a result dataset. SciPy is imported lazily, because its import is slow."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandits.results.dimensions import PADDED_DIMENSIONS, find_label_index

STATISTIC_SUFFIXES = MEAN_SUFFIX, STD_SUFFIX = "_mean", "_std"
"""With `running_statistics=True`, the suffixes of the variables that hold a curve's mean and standard deviation."""

MAX_AGENT_REGRET = "max_agent_regret"
"""The name of the worst agent's regret in each run. Unless a job records it, it is derived from "agent_regret"."""

type Interval = tuple[xr.DataArray, xr.DataArray]
"""The lower and the upper limit."""


def get_metric(data: xr.Dataset, metric: str) -> xr.DataArray:
    """Return the per-run variable `metric`, or raise a ValueError that lists the available ones."""
    names = [str(name) for name, variable in data.data_vars.items() if {"algorithm", "run"} <= set(variable.dims)]
    if MAX_AGENT_REGRET not in names and "agent_regret" in names and "agent" in data.dims:
        if metric == MAX_AGENT_REGRET:
            return get_metric(data, "agent_regret").max("agent", skipna=True).rename(metric)
        names.append(MAX_AGENT_REGRET)
    if metric not in names:
        raise ValueError(f"metric must be one of {', '.join(names)}, but is {metric!r}")
    return data[metric].reset_coords(drop=True)


def find_running_metrics(data: xr.Dataset) -> list[str]:
    """Return the names of the metrics whose curves are stored only as a running mean and standard deviation."""
    return [
        str(name)
        for name in data.data_vars
        if all(f"{name}{suffix}" in data and "run" not in data[f"{name}{suffix}"].dims for suffix in STATISTIC_SUFFIXES)
    ]


def get_final_values(values: xr.DataArray) -> xr.DataArray:
    """Return the values at the last recording time, or all of `values` if it has no `time` dimension."""
    return values.isel(time=-1, drop=True, missing_dims="ignore")


def count_runs(values: xr.DataArray) -> int | xr.DataArray:
    """Return the number of runs. With padding, count for each agent, arm or link the runs whose instance has it."""
    return values.count("run") if _has_padding(values) else values.sizes["run"]


def compute_mean(values: xr.DataArray) -> xr.DataArray:
    """Return the mean over runs. Padding is skipped, and any other NaN propagates."""
    return values.mean("run", skipna=_has_padding(values))


def compute_standard_error(values: xr.DataArray) -> xr.DataArray:
    """Return the standard error of the mean over runs, which is NaN for a single run."""
    return _reduce_runs(values, np.std, np.nanstd, ddof=1) / np.sqrt(count_runs(values))


def compute_quantile(values: xr.DataArray, probability: float) -> xr.DataArray:
    """Return a quantile over runs."""
    # `DataArray.quantile` adds a coordinate "quantile", which would collide with a swept parameter of that name.
    return _reduce_runs(values, np.quantile, np.nanquantile, q=probability)


def compute_t_quantile(run_count: Any, level: float) -> Any:
    """Return the half-width of Student's t interval in standard errors, for a number or an array `run_count`."""
    from scipy.special import stdtrit

    _validate_level(level)
    return stdtrit(run_count - 1, (1 + level) / 2)


def compute_confidence_interval(values: xr.DataArray, level: float) -> Interval:
    """Return Student's t interval for the mean. With heavy tails, its coverage reaches `level` only after many runs."""
    mean = compute_mean(values)
    half_width = compute_t_quantile(count_runs(values), level) * compute_standard_error(values)
    return mean - half_width, mean + half_width


def compute_binomial_interval(successes: xr.DataArray, trials: int, level: float) -> Interval:
    """Return the exact Clopper-Pearson interval for a success probability."""
    from scipy.special import betaincinv

    _validate_level(level)
    low = betaincinv(successes, trials - successes + 1, (1 - level) / 2).where(successes != 0, 0)
    high = betaincinv(successes + 1, trials - successes, (1 + level) / 2).where(successes != trials, 1)
    return low, high


def compute_central_interval(values: xr.DataArray, level: float) -> Interval:
    """Return the two quantiles that enclose the central fraction `level` of the runs."""
    _validate_level(level)
    return compute_quantile(values, (1 - level) / 2), compute_quantile(values, (1 + level) / 2)


def subtract_baseline(values: xr.DataArray, baseline: Hashable) -> xr.DataArray:
    """Return the other algorithms' values minus those of the algorithm labelled `baseline`, paired by run."""
    index = find_label_index(values, "algorithm", baseline)
    if values.sizes["algorithm"] == 1:
        raise ValueError(f"a comparison needs at least two algorithms, but the result has only {baseline!r}")
    return values.drop_isel(algorithm=index) - values.isel(algorithm=index, drop=True)


def summarize_metric(data: xr.Dataset, metric: str, confidence: float, quantiles: Sequence[float]) -> pd.DataFrame:
    """Return the table of `Result.summary`."""
    values = get_final_values(get_metric(data, metric))
    low, high = compute_confidence_interval(values, confidence)
    columns = {"mean": compute_mean(values), "se": compute_standard_error(values), "ci_low": low, "ci_high": high}
    columns |= {f"q{100 * probability:g}": compute_quantile(values, probability) for probability in quantiles}
    return _drop_padded_rows(_build_table(columns, metric), values)


def summarize_differences(
    values: xr.DataArray, baseline: Hashable, confidence: float, simultaneous: bool
) -> pd.DataFrame:
    """Return the table of `Result.compare`."""
    from scipy.special import stdtr

    _validate_level(confidence)
    differences = subtract_baseline(values, baseline)
    mean, standard_error = compute_mean(differences), compute_standard_error(differences)
    row_count = int(mean.notnull().sum()) if _has_padding(differences) else mean.size
    test_count = row_count if simultaneous else 1
    low, high = compute_confidence_interval(differences, 1 - (1 - confidence) / test_count)
    t_statistic = xr.where(mean == 0, 0, abs(mean) / standard_error)
    columns = {"difference": mean, "se": standard_error, "ci_low": low, "ci_high": high}
    columns["p"] = (2 * test_count * stdtr(count_runs(differences) - 1, -t_statistic)).clip(max=1)
    columns["lower"] = compute_mean((differences < 0).where(differences.notnull()))
    return _drop_padded_rows(_build_table(columns, f"{values.name} minus {baseline}"), differences)


def summarize_tails(values: xr.DataArray, quantiles: Sequence[float], confidence: float) -> pd.DataFrame:
    """Return the table of `Result.tails`. The limits of each interval are order statistics."""
    from scipy.stats import binom

    _validate_level(confidence)
    run_counts = count_runs(values) + xr.zeros_like(values.isel(run=0, drop=True), int)
    sorted_values = values.copy(data=np.sort(values.values, values.get_axis_num("run"))).astype(float).drop_vars("run")
    columns = {}
    for probability in quantiles:
        name = f"q{100 * probability:g}"
        columns[name] = compute_quantile(values, probability)
        low_rank, high_rank = (
            run_counts.copy(data=rank).astype(int) for rank in binom.interval(confidence, run_counts, probability)
        )
        for side, rank, infinity in (("low", low_rank - 1, -np.inf), ("high", high_rank, np.inf)):
            limit = sorted_values.isel(run=rank.clip(0, values.sizes["run"] - 1))
            limit = limit.where((rank >= 0) & (rank < run_counts), infinity)
            columns[f"{name}_{side}"] = limit.where(columns[name].notnull())
    columns["max"] = sorted_values.isel(run=run_counts - 1)
    return _drop_padded_rows(_build_table(columns, str(values.name)), values)


def format_estimates(data: xr.Dataset, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the final value of each of `metrics` as a column of text: mean ± standard error."""
    columns = {}
    for metric in [metrics] if isinstance(metrics, str) else metrics:
        values = get_final_values(get_metric(data, metric))
        means, standard_errors = compute_mean(values).to_series(), compute_standard_error(values).to_series()
        columns[metric] = _drop_padded_rows(means.astype(object).combine(standard_errors, format_estimate), values)
    return pd.DataFrame(columns)


def format_estimate(mean: float, standard_error: float) -> str:
    """Round `standard_error` to two significant digits, keeping all integer digits, and `mean` to the same decimal."""
    if math.isnan(mean):
        return "-"
    if not standard_error > 1e-9 * abs(mean):  # It is NaN, or only rounding error.
        return f"{mean:,.0f}" if float(mean).is_integer() else f"{mean:,.6g}"
    decimals = max(0, 1 - math.floor(math.log10(standard_error)))
    return f"{mean:,.{decimals}f} ± {standard_error:,.{decimals}f}"


def _has_padding(values: xr.DataArray) -> bool:
    return not set(values.dims).isdisjoint(PADDED_DIMENSIONS) and bool(values.isnull().any())


def _reduce_runs(values: xr.DataArray, reduce: Callable, reduce_skipping_nan: Callable, **options: Any) -> xr.DataArray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Too few runs give NaN, as intended.
        return values.reduce(reduce_skipping_nan if _has_padding(values) else reduce, "run", **options)


def _drop_padded_rows[TableT: (pd.DataFrame, pd.Series)](table: TableT, values: xr.DataArray) -> TableT:
    """Remove the rows of agents, arms and links that no run of `values` has."""
    return table[(values.count("run") > 0).to_series()] if _has_padding(values) else table


def _build_table(columns: dict[str, xr.DataArray], title: str) -> pd.DataFrame:
    return pd.DataFrame({name: column.to_series() for name, column in columns.items()}).rename_axis(columns=title)


def _validate_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"the confidence level must lie between 0 and 1, such as 0.95, but is {level!r}")
