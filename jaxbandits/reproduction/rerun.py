"""Rerunning the job of a result, and extending it by more runs."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxbandits.core.files import PathLike
from jaxbandits.core.json_diff import describe_differences
from jaxbandits.results.compatibility import (
    find_code_change,
    get_comparable_settings,
    get_identity,
    get_package_versions,
    upgrade_result,
    validate_versions,
)
from jaxbandits.results.dimensions import get_varied_dimensions
from jaxbandits.results.frontier import FRONTIER
from jaxbandits.results.loading import as_result
from jaxbandits.results.merging import merge
from jaxbandits.results.result import Result
from jaxbandits.results.tuning import HISTORY, TUNING
from jaxbandits.serialization.decode import UserCode, arguments
from jaxbandits.serialization.encode import Provenance, get_versions
from jaxbandits.simulation.grid import SweepGrid
from jaxbandits.simulation.identify import identify
from jaxbandits.simulation.identity import compute_identity
from jaxbandits.simulation.job import Interrupted
from jaxbandits.simulation.simulate import simulate

_EXECUTION_OPTIONS = ("checkpoint", "progress", "tile", "cores", "devices", "backend")
"""The arguments of `simulate` and `identify` that are not among a result's settings."""


def rerun(result: Result | PathLike, *, code: UserCode = (), **changes: Any) -> Result:
    """Run the job of a result again, from the settings that the result stores.

    For a `Tuning`, this repeats the evaluation on fresh runs, and not the search.

    Args:
        result: A result, or the path of a result file.
        code: The user-defined functions and classes of the job, as for `arguments`.
        **changes: Arguments of `simulate` or `identify` to override or add, such as `seed` or `checkpoint`.

    Returns:
        A result of the same class. It has the same run indices, unless `changes` has `runs` or `first_run`.

    Raises:
        ValueError: If `arguments` cannot rebuild the job.
    """
    result = as_result(result)
    job_arguments, run_indices = arguments(result, code), result.data.run.values
    # The run indices of a merged result may have gaps. Each contiguous range is one job.
    run_ranges = np.split(run_indices, np.flatnonzero(np.diff(run_indices) != 1) + 1)
    if len(run_ranges) == 1 or {"runs", "first_run"} & changes.keys():
        return _run_job(result, job_arguments | {"first_run": int(run_indices[0]), "runs": len(run_indices)} | changes)
    checkpoint_directory, range_results = changes.pop("checkpoint", None), []
    for run_range in run_ranges:
        range_arguments = {
            "first_run": int(run_range[0]),
            "runs": len(run_range),
            "checkpoint": checkpoint_directory and Path(checkpoint_directory) / f"from-{run_range[0]}",
        }
        range_results.append(_run_job(result, job_arguments | changes | range_arguments))
    return merge(range_results)


def extend(result: Result | PathLike, runs: int, *, code: UserCode = (), **options: Any) -> Result:
    """Add runs to a result.

    Args:
        result: A result, or the path of a result file. It is not modified.
        runs: The number of runs to add. Their indices follow the largest run index of `result`.
        code: The user-defined functions and classes of the job, as for `arguments`.
        **options: `checkpoint`, `progress`, `tile`, `cores`, `devices` or `backend`, as for `simulate`.

    Returns:
        A new result, equal to that of a single job with all the runs.

    Raises:
        TypeError: If `options` has any other argument.
        ValueError: If `result` is a selection from a result, if the user-defined code has changed, or if this version
            of the package may compute different values than the version that produced `result`.
    """
    if unknown := options.keys() - _EXECUTION_OPTIONS:
        raise TypeError(
            f"extend keeps the result's settings, so it does not accept {unknown.pop()}; "
            f"its options are {', '.join(_EXECUTION_OPTIONS)}"
        )
    result = upgrade_result(as_result(result))
    # Validate before the runs what `merge` would reject after them.
    versions = get_package_versions(result) | {get_versions()["jaxbandits"]}
    validate_versions(result, versions)
    job_arguments = arguments(result, code)
    _validate_job_unchanged(result, job_arguments)
    job_arguments |= options | {"first_run": int(result.data.run.max()) + 1, "runs": runs}
    if len(versions) > 1:  # Merge one trial run, since only a run shows this version's precision and labels.
        merge([result, _run_job(result, job_arguments | {"runs": 1, "checkpoint": None, "progress": False})])
    try:
        extension = _run_job(result, job_arguments)
    except Interrupted as interruption:
        finished = interruption.result
        # With running statistics, an interrupted job may lack its curves, and then cannot be merged.
        if finished is None or (finished.data.sizes["run"] < runs and finished.data.keys() != result.data.keys()):
            raise Interrupted(None) from None
        raise Interrupted(merge([result, finished])) from None
    return merge([result, extension])


def _validate_job_unchanged(result: Result, job_arguments: dict[str, Any]) -> None:
    """Raise a ValueError unless `job_arguments` give the settings, dimensions and user code of `result`."""
    stored_settings = {name: result.settings[name] for name in job_arguments}
    provenance = Provenance.from_arguments(job_arguments)
    if differences := describe_differences(*map(get_comparable_settings, (stored_settings, provenance.settings))):
        raise ValueError(f"the job differs from the one that produced this result: {differences}")
    seed = job_arguments["seed"]
    grid = SweepGrid(job_arguments["algorithms"], job_arguments["environment"], job_arguments.get("horizon"), seed=seed)
    cell_count = np.prod([result.data.sizes[name] for name in ("algorithm", *get_varied_dimensions(result.data))])
    if cell_count != grid.cell_count:
        raise ValueError(
            f"cannot extend a selection: the result has {cell_count} of the job's {grid.cell_count} combinations "
            "of algorithm, instance and swept values"
        )
    if provenance.code and (
        differences := find_code_change(get_identity(result), compute_identity(grid, job_arguments, seed))
    ):
        raise ValueError(f"the job differs from the one that produced this result: {differences}")


def _run_job(original: Result, job_arguments: dict[str, Any]) -> Result:
    """Run a job, and give its result the class of `original` and any frontier or tuning metadata of `original`."""
    try:
        result = simulate(**job_arguments) if "horizon" in job_arguments else identify(**job_arguments)
    except Interrupted as interruption:
        raise Interrupted(interruption.result and _copy_metadata(original, interruption.result)) from None
    return _copy_metadata(original, result)


def _copy_metadata(original: Result, result: Result) -> Result:
    data = result.data.assign(original.data[[HISTORY]]) if HISTORY in original.data else result.data
    attributes = {name: value for name, value in original.data.attrs.items() if name in (FRONTIER, TUNING)}
    return dataclasses.replace(original, data=data.assign_attrs(attributes), code=result.code)
