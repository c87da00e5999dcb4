"""Replaying one run of a result, with a record of every step."""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxbandits.core.files import PathLike
from jaxbandits.core.user_warnings import warn_user
from jaxbandits.core.validation import MAX_INT32, validate_integer
from jaxbandits.engine import devices
from jaxbandits.engine.backends.selection import BackendName
from jaxbandits.engine.process import Process
from jaxbandits.processes.best_arm import BestArmProcess
from jaxbandits.processes.binding import BestArmBinder, bind_algorithm
from jaxbandits.processes.counters import BITS, LEDGER_METRICS
from jaxbandits.processes.epoch import EpochProcess
from jaxbandits.processes.k_armed import KArmedProcess
from jaxbandits.processes.phase import PhaseProcess
from jaxbandits.reproduction.stepwise import TOTAL_PREFIX, StepwiseProcess
from jaxbandits.results.dimensions import describe_label, find_label_index, get_algorithm_sweeps
from jaxbandits.results.loading import as_result
from jaxbandits.results.replay import Replay
from jaxbandits.results.result import Result
from jaxbandits.serialization.decode import UserCode, arguments
from jaxbandits.simulation.cases import BoundCases
from jaxbandits.simulation.grid import SweepGrid
from jaxbandits.simulation.instances import Instances
from jaxbandits.simulation.job import create_plan, execute_plan
from jaxbandits.simulation.options import JobOptions
from jaxbandits.simulation.output_layout import CASE_DIMENSION
from jaxbandits.simulation.recording import BEST_ARM_RECORDING_TIMES
from jaxbandits.simulation.swept_argument import GridPoint

_PER_STEP_METRICS = ("messages", "contacts", "scalars", "syncs", "pulls", "corruption", BITS, *LEDGER_METRICS)
"""The cumulative metrics that a replay shows as increments."""
_BOOLEAN_METRICS = ("active", "touched", "collided")
_MIN_BYTES_PER_STEP = 64


def replay(
    result: Result | PathLike,
    run: int,
    *,
    rounds: int | tuple[int, int | None] | None = None,
    code: UserCode = (),
    backend: BackendName = "auto",
    **labels: Hashable,
) -> Replay:
    """Simulate one run of a result again, and record every step of it.

    Args:
        result: A result, or the path of its file.
        run: The run's number.
        rounds: The rounds to keep: a number of initial rounds, or a half-open range `(start, stop)`. By default, all.
        code: The user-defined functions and classes of the job, as for `arguments`.
        backend: As for `simulate`. "auto" selects XLA if only XLA computed the result, so that rounding is the same.
        **labels: The `algorithm`, the `instance` and each swept value. Those that do not affect the run, or have only
            one value, may be omitted.

    Returns:
        The arms, rewards, messages and regret of each step.

    Raises:
        ValueError: If the result does not contain `run`, or `labels` do not select a single run.

    Warns:
        UserWarning: If the replay differs from the run in the result, which rounding on another device can cause.
    """
    result = as_result(result)
    find_label_index(result.data, "run", run)  # Raises if the result lacks this run.
    job_arguments = arguments(result, code)
    backend = "xla" if (backend, result.backend) == ("auto", "xla") else backend
    options = JobOptions.from_arguments(runs=1, seed=job_arguments["seed"], first_run=run, backend=backend)
    options = dataclasses.replace(options, devices=options.devices[:1])
    grid = SweepGrid(
        job_arguments["algorithms"],
        job_arguments["environment"],
        job_arguments.get("horizon"),
        seed=options.seed,
        first_run=options.first_run,
    )
    cell = _select_cell(grid, result.data, labels)
    case = grid.cases[grid.case_indices[tuple(cell.values())]]
    instances = Instances.from_variants([grid.variants[case.variant_index]], options.seed, options.run_numbers)
    process: Process
    if case.horizon is None:
        times, binder = BEST_ARM_RECORDING_TIMES, BestArmBinder(job_arguments["budget"], job_arguments["pull_by_pull"])
        (process,) = binder(case.algorithm, instances.padded)
    else:
        times = result.data.time.values[result.data.time.values <= case.horizon]
        (process,) = bind_algorithm(case.algorithm, instances.padded, round_by_round=job_arguments["round_by_round"])

    steps = _record_steps(process, times, options, rounds)

    axis_labels, is_k_armed = instances.get_axis_labels(), isinstance(process, KArmedProcess)
    steps = steps.assign_coords({dim: axis_labels[dim] for dim in axis_labels if dim in steps.dims or is_k_armed})
    cell_labels = {name: values[cell[name]] for name, values in grid.labelled_coordinates.items()}
    selection = {name: label for name, label in cell_labels.items() if name in result.data.dims}
    _warn_if_different(steps, result.data.sel({"run": run, **selection}))
    return Replay(steps.assign_attrs(title=_format_title(result.data, cell_labels, run)))


def _select_cell(grid: SweepGrid, data: xr.Dataset, labels: Mapping[str, Hashable]) -> GridPoint:
    """Return an index along each dimension of `grid`, from `labels` and from any selection that `data` has."""
    coordinates = xr.Dataset(coords=grid.labelled_coordinates)
    implied_labels = {str(name): data[name].item() for name in coordinates.coords if data[name].size == 1}
    indices = {name: find_label_index(coordinates, name, label) for name, label in {**implied_labels, **labels}.items()}
    case_indices = xr.Variable(list(grid.coordinates), grid.case_indices).isel(indices)
    for axis, name in enumerate(case_indices.dims):
        if np.diff(case_indices.values, axis=axis).any():
            raise ValueError(f"specify which {name} to replay, out of {grid.coordinates[str(name)]!r:.200}")
    return {name: indices.get(name, 0) for name in grid.coordinates}


def _format_title(data: xr.Dataset, cell_labels: Mapping[str, Hashable], run: int) -> str:
    """Name the algorithm, the instance, the swept values that affect the run or have been selected, and the run."""
    algorithm = cell_labels["algorithm"]
    varied_names = {"instance", *get_algorithm_sweeps(data, algorithm)}
    details = [
        describe_label(name, label)
        for name, label in cell_labels.items()
        if name != "algorithm" and (name in varied_names or name not in data.dims)
    ]
    return ", ".join([str(algorithm), *details, f"run {run}"])


def _record_steps(process: Process, recording_times: np.ndarray, options: JobOptions, rounds: Any) -> xr.Dataset:
    """Return the record of each step that overlaps `rounds`, given the recording times of the original job."""
    if isinstance(process, BestArmProcess) and rounds is not None:
        raise ValueError(f"rounds does not apply to a best-arm run, but is {rounds!r}")
    horizon = int(recording_times[-1])
    start, stop = (0, rounds) if np.ndim(rounds) == 0 else rounds
    stop = validate_integer("the end of rounds", horizon if stop is None else stop, 1, horizon)
    start = validate_integer("the start of rounds", start, 0, stop - 1)

    # Recording times affect only steps of many rounds. Omitting them saves a search in every other step.
    has_long_steps = isinstance(process, EpochProcess | PhaseProcess | BestArmProcess)
    stepwise = StepwiseProcess(process, (recording_times if has_long_steps else recording_times[-1:]).astype(np.int32))
    if has_long_steps:
        step_count = _run_stepwise(stepwise, options, MAX_INT32, MAX_INT32).steps.item()
        data = _run_stepwise(stepwise, options, 0, step_count)
    else:
        data = _run_stepwise(stepwise, options, start, stop)

    data = _convert_to_increments(data)
    if isinstance(process, BestArmProcess):
        return data.rename_dims(time="step").assign_coords(step=range(data.sizes["time"]))
    ends = data["end"].values
    data = data.assign_coords(time=np.concatenate([[0 if has_long_steps else start], ends[:-1]]))
    if has_long_steps:
        return data.isel(time=(ends > start) & (data.time.values < stop))
    data = data.drop_vars("end")
    return data if isinstance(process, KArmedProcess) else data.rename(agent="client", arm="features")


def _run_stepwise(process: StepwiseProcess, options: JobOptions, first_step: int, last_step: int) -> xr.Dataset:
    """Return the metrics after each number of steps from `first_step` to `last_step`, inclusive."""
    subject, remedy = f"a replay of {last_step - first_step:,} steps", "select fewer with rounds=(start, stop)"
    devices.validate_host_memory(_MIN_BYTES_PER_STEP * (last_step - first_step), subject, remedy)
    axes = dict.fromkeys(("active", "arms", "rewards", "touched", "collided", "rounds"), "agent")
    axes |= {"arm": "feature", f"{TOTAL_PREFIX}pulls": "arm"}
    if isinstance(process.process, EpochProcess | PhaseProcess):
        axes |= dict.fromkeys(("pulls", "rewards"), "agent arm")
    bound = BoundCases.from_process(process, options.first_run)
    plan = create_plan(bound, np.arange(first_step, last_step + 1), options, axes=axes)
    devices.validate_host_memory(2 * plan.layout.byte_count, subject, remedy)
    return execute_plan(plan, options).isel({CASE_DIMENSION: 0, "run": 0}).drop_attrs(deep=False)


def _convert_to_increments(data: xr.Dataset) -> xr.Dataset:
    """Turn the metrics before and after each step into one record per step. Only regret also keeps its total."""
    names = [str(name) for name in data.data_vars]
    totals = {name.removeprefix(TOTAL_PREFIX): data[name] for name in names if name.startswith(TOTAL_PREFIX)}
    increments = {name: totals[name].diff("time") for name in _PER_STEP_METRICS if name in totals}
    data = data.isel(time=slice(1, None)).assign(increments)
    data = data.assign({name: data[name].astype(bool) for name in _BOOLEAN_METRICS if name in data})
    return data.drop_vars(["steps", *(TOTAL_PREFIX + name for name in totals if name != "regret")])


def _warn_if_different(steps: xr.Dataset, original: xr.Dataset) -> None:
    """Compare the replay's total pulls, or its regret at the shared recording times, with the original run's."""
    if "step" in steps.dims:
        actual, expected = steps.pulls.sum().values, original.pulls.values
    else:
        regret = original.regret
        times = regret.time.values if regret.ndim else original.time.values[-1:]
        ends = steps["end"].values if "end" in steps else steps.time.values + 1
        _, step_indices, time_indices = np.intersect1d(ends, times, return_indices=True)
        actual = steps[f"{TOTAL_PREFIX}regret"].values[step_indices]
        expected = np.atleast_1d(regret.values)[time_indices]
    if not np.allclose(actual, expected, rtol=1e-4, atol=1e-4):
        warn_user(
            "this replay differs from the run in the result: either rounding broke a near-tie differently, as it can "
            "with another device, backend or tile size, or user-defined code has changed"
        )
