"""Merging results that hold disjoint runs of the same job."""

import dataclasses
import json
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from jaxbandits.core.files import PathLike
from jaxbandits.core.json_diff import describe_differences
from jaxbandits.results.compatibility import (
    IDENTITY,
    Identity,
    find_code_change,
    get_comparable_settings,
    get_identity,
    get_package_versions,
    upgrade_result,
    validate_versions,
)
from jaxbandits.results.dimensions import PADDED_DIMENSIONS, get_varied_dimensions
from jaxbandits.results.loading import as_result
from jaxbandits.results.result import Result
from jaxbandits.results.statistics import MEAN_SUFFIX, STD_SUFFIX, find_running_metrics

_IGNORED_SETTINGS = ("runs", "first_run", "record", "budgets_used")
"""The settings that may differ between merged results. The recording times are compared instead of `record`."""
_PADDING_VALUES: dict[str, Any] = {"link_ends": -1, "agent_label": "", "arm_label": ""}
"""Other variables are padded with NaN."""


def merge(results: Iterable[Result | PathLike]) -> Result:
    """Merge results of the same job into the result that a single call with all their runs would have returned.

    Args:
        results: One or more results or result files, with disjoint runs.

    Returns:
        A result of the same class, sorted by run.

    Raises:
        ValueError: If two results have a run in common, or differ in anything but their runs. That includes the
            programs traced from user code, and package versions that compute different values.
    """
    if not isinstance(results, Iterable) or isinstance(results, str) or not (sources := list(results)):
        raise ValueError("merge takes a list of one or more results or files")
    names = [
        f"result {number}" if isinstance(source, Result) else str(source) for number, source in enumerate(sources, 1)
    ]
    shards = [upgrade_result(as_result(source)) for source in sources]
    identity = _validate_same_job(shards, names)
    runs = _validate_disjoint_runs(shards, names)

    datasets = _pad_to_common_sizes([shard.data for shard in sorted(shards, key=lambda shard: int(shard.data.run[0]))])
    data = xr.concat(datasets, "run", data_vars="minimal", coords="minimal", compat="override", join="exact")
    if not data.indexes["run"].is_monotonic_increasing:
        data = data.sortby("run")
    for metric in find_running_metrics(data):
        data[metric + MEAN_SUFFIX], data[metric + STD_SUFFIX] = _pool_running_statistics(datasets, metric)

    attributes = _merge_attributes(shards, runs)
    if identity is not None:
        if runs[0] == 0:  # A single job that starts at run 0 records at most one instance digest per run.
            identity["instances"] = identity["instances"][: len(runs)]
        attributes[IDENTITY] = json.dumps(identity)
    code = {name: definition for shard in shards for name, definition in shard.code.items()}
    return dataclasses.replace(shards[0], data=data.assign_attrs(attributes), code=code)


def _validate_same_job(shards: Sequence[Result], names: Sequence[str]) -> Identity | None:
    """Raise a ValueError unless `shards` come from the same job. Return the identity with the most instance digests."""
    versions = set().union(*map(get_package_versions, shards))
    validate_versions(shards[0], versions)
    identity = get_identity(shards[0])
    for name, shard in zip(names[1:], shards[1:], strict=True):
        expected, actual = (_describe_job(result, len(versions) > 1) for result in (shards[0], shard))
        if differences := describe_differences(expected, actual) or find_code_change(identity, get_identity(shard)):
            raise ValueError(f"{names[0]} and {name} come from different jobs: {differences}")
        if identity is not None:  # A job with few runs has fewer digests, which must not weaken later comparisons.
            identity = max(identity, get_identity(shard) or identity, key=lambda digests: len(digests["instances"]))
    return identity


def _validate_disjoint_runs(shards: Sequence[Result], names: Sequence[str]) -> np.ndarray:
    """Raise a ValueError if two of `shards` have a run in common. Return all run numbers, sorted."""
    runs, counts = np.unique(np.concatenate([shard.data.run.values for shard in shards]), return_counts=True)
    if (duplicates := runs[counts > 1]).size:
        run = duplicates[0]
        first, second, *_ = (name for name, shard in zip(names, shards, strict=True) if run in shard.data.run)
        raise ValueError(f"{first} and {second} both hold run {run:,}; set first_run so that their runs do not overlap")
    return runs


def _describe_job(result: Result, has_mixed_versions: bool) -> dict[str, object]:
    """Return everything that must be equal in merged results. The keys appear in error messages."""
    data = result.data
    description = {name: value for name, value in result.settings.items() if name not in _IGNORED_SETTINGS}
    if IDENTITY in data.attrs:
        description = get_comparable_settings(description)
    labelled_dims = ["algorithm", *get_varied_dimensions(data)]
    if has_mixed_versions:  # The choice of precision and the matching of labels have changed since 0.1.0.
        labelled_dims += [dim for dim in ("agent", "arm") if dim in data.coords]
        description["the precision"] = data.attrs["precision"]
    description |= {f"the {dim} labels": data[dim].values.tolist() for dim in labelled_dims}
    description["the recording times"] = data.time.values.tolist() if "time" in data.coords else None
    description["the variables"] = sorted(map(str, data.data_vars))
    return description


def _pad_to_common_sizes(datasets: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Pad `datasets` to equal sizes. They can differ, because each job pads sampled instances to its largest one."""
    sizes = {
        dim: max(data.sizes[dim] for data in datasets)
        for dim in datasets[0].dims
        if dim in PADDED_DIMENSIONS or dim not in datasets[0].coords  # The axes of custom metrics have no labels.
    }
    padded_datasets = []
    for data in datasets:
        for dim, size in sizes.items():
            if data.sizes[dim] < size:
                data = _pad_dimension(data, dim, size)
        padded_datasets.append(data)
    return padded_datasets


def _pad_dimension(data: xr.Dataset, dim: Hashable, size: int) -> xr.Dataset:
    variables = {
        name: variable.pad({dim: (0, size - data.sizes[dim])}, constant_values=_PADDING_VALUES.get(str(name)))
        for name, variable in data.variables.items()
        if dim in variable.dims and name != dim
    }
    padded = data.drop_dims([dim]).assign(variables).set_coords([name for name in variables if name in data.coords])
    return padded.assign_coords({dim: range(size)}) if dim in data.coords else padded


def _pool_running_statistics(datasets: Sequence[xr.Dataset], metric: str) -> tuple[xr.Variable, xr.Variable]:
    """Return the mean and the sample standard deviation of `metric` over the runs of all `datasets`."""
    groups: list[tuple[int, Any, Any]] = [
        (data.sizes["run"], data[metric + MEAN_SUFFIX].variable, data[metric + STD_SUFFIX].variable)
        for data in datasets
    ]
    run_count = sum(count for count, _, _ in groups)
    pooled_mean: Any = sum(count / run_count * mean for count, mean, _ in groups)
    sum_of_squares = sum(
        count * (mean - pooled_mean) ** 2 + ((count - 1) * std**2 if count > 1 else 0) for count, mean, std in groups
    )
    return pooled_mean, np.sqrt(sum_of_squares / (run_count - 1)) if run_count > 1 else groups[0][2]


def _merge_attributes(shards: Sequence[Result], runs: np.ndarray) -> dict[str, str]:
    settings: dict[str, Any] = shards[0].settings | {"runs": len(runs), "first_run": int(runs[0])}
    for label, budgets in settings.get("budgets_used", []):
        budgets[:] = sorted({budget for shard in shards for budget in dict(shard.settings["budgets_used"])[label]})
    versions = {name: _join_distinct(shard.versions[name] for shard in shards) for name in shards[0].versions}
    reasons = {line for shard in shards for line in shard.fallback_reason.splitlines()}
    return {
        "settings": json.dumps(settings),
        "versions": json.dumps(versions),
        "device": _join_distinct(shard.data.attrs["device"] for shard in shards),
        "precision": _join_distinct(shard.data.attrs["precision"] for shard in shards),
        "backend": _join_distinct(shard.backend for shard in shards),
        "fallback_reason": "\n".join(sorted(reasons)),
    }


def _join_distinct(texts: Iterable[str]) -> str:
    """Join the distinct values with " and ". A text from an earlier merge may already hold several."""
    return " and ".join(sorted({value for text in texts for value in text.split(" and ")}))
