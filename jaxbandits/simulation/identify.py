"""The entry point for best-arm identification."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from jaxbandits.algorithms.quantile.identifier import BITS_PER_REWARD, Identifier, InstanceAnalysis
from jaxbandits.core.files import PathLike
from jaxbandits.core.user_warnings import warn_user
from jaxbandits.engine.backends.selection import BackendName
from jaxbandits.ops import NAN_CHOICE
from jaxbandits.processes.binding import BestArmBinder
from jaxbandits.results.identification import Identification
from jaxbandits.results.status import ERROR_RATE, Status
from jaxbandits.simulation.cases import BoundCases
from jaxbandits.simulation.grid import SweepGrid
from jaxbandits.simulation.grid_plan import GridPlan, create_grid_plan, validate_result_size
from jaxbandits.simulation.instances import Instances
from jaxbandits.simulation.job import ExecutionInterrupted, Interrupted, execute_plan
from jaxbandits.simulation.labelling import label_dataset
from jaxbandits.simulation.options import DEFAULT_RUNS, JobOptions
from jaxbandits.simulation.recording import BEST_ARM_RECORDING_TIMES, RESERVED_SWEEP_NAMES
from jaxbandits.simulation.types import Devices, Environments

_RESERVED_SWEEP_NAMES = {*RESERVED_SWEEP_NAMES, "correct", "pulls", "bits", "status", ERROR_RATE}
_MIN_ENTRIES_PER_RUN = 8


def identify(
    algorithms: Identifier | Mapping[Any, Identifier | Mapping[Any, Identifier]],
    environment: Environments,
    *,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    first_run: int = 0,
    budget: int | None = None,
    pull_by_pull: bool = False,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    tile: int | None = None,
    cores: int | None = None,
    devices: Devices = None,
    backend: BackendName = "auto",
) -> Identification:
    """Run algorithms that stop when they have identified the arm with the best mean or the best quantile.

    A `Sweep` in place of any number in the algorithms or the environment adds a dimension to the result.

    Args:
        algorithms: One best-arm algorithm, or a dict of them by label. An entry of the dict may itself be a dict from
            each instance's label to an algorithm.
        environment: An `Environment` that has only `arms`. For `CollaborativeElimination` and `SequentialHalving`, it
            may also have agents, arm sets, means per agent, a graph, and a channel that quantizes or adds noise. As
            for `simulate`, it may also be a function from a JAX key to one, or a list or a dict of either.
        runs: The number of independent runs.
        seed: An integer from 0 to 2^64 - 1. A run's draws depend only on the seed and the run's number.
        first_run: The number of the first run.
        budget: The maximum number of pulls in a run, by all agents together. A run that needs more ends with
            `Status.BUDGET`. The default and the limit depend on the algorithm, as the manual's page on limits lists.
        pull_by_pull: Whether to draw every reward, as is always done for `Sampled` arms. By default, a block of pulls
            is a single draw with the same distribution.
        checkpoint: A directory in which the job saves its progress. The same call resumes from there.
        progress: Whether to show a progress bar. By default, it shows in a terminal or a notebook.
        tile: The number of runs that are computed together. By default, it is chosen for the device.
        cores: The number of CPU cores to use. By default, all.
        devices: Some of `jax.local_devices()`, or their number. By default, all.
        backend: "auto", "xla" or "cuda", as for `simulate`.

    Returns:
        An `Identification` with `answer`, `correct`, `pulls`, `bits` and `status` over the dimensions
        (algorithm, [instance], [sweeps], run). The algorithms for the best mean add `agent_pulls`, `max_agent_pulls`,
        `communication_rounds`, `messages` and `scalars`.

    Raises:
        ValueError: For an invalid value, an environment that an algorithm does not support, or a known quantile
            outside an algorithm's range, before compiling.
        TypeError: For an argument of the wrong type, before compiling.
        MemoryError: For a job that does not fit in memory.
        Interrupted: On Ctrl-C, with the finished runs.

    Warns:
        UserWarning: Before the runs, if an instance is unsolvable or may need more than `budget` pulls.
    """
    options = JobOptions.from_arguments(
        runs=runs,
        seed=seed,
        first_run=first_run,
        progress=progress,
        tile=tile,
        cores=cores,
        devices=devices,
        checkpoint=checkpoint,
        backend=backend,
    )
    return run_identification(algorithms, environment, options, budget, bool(pull_by_pull))


def run_identification(
    algorithms: object, environment: object, options: JobOptions, budget: int | None, pull_by_pull: bool
) -> Identification:
    """Do the work of `identify`, with validated `options`."""
    plan, analyses = _plan_identification(algorithms, environment, options, budget, pull_by_pull)
    try:
        data = execute_plan(plan.run_plan, options)
    except ExecutionInterrupted as interruption:
        finished = interruption.data
        raise Interrupted(None if finished is None else _create_result(finished, plan, analyses)) from None
    return _create_result(data, plan, analyses)


def _plan_identification(
    algorithms: object, environment: object, options: JobOptions, budget: int | None, pull_by_pull: bool
) -> tuple[GridPlan, list[InstanceAnalysis]]:
    """Return the plan, and the analysis of the instance of each of its processes."""
    grid = SweepGrid(
        algorithms, environment, seed=options.seed, first_run=options.first_run, reserved_names=_RESERVED_SWEEP_NAMES
    )
    binder, times = BestArmBinder(budget, pull_by_pull), BEST_ARM_RECORDING_TIMES
    # A lower bound on the size, checked before an instance is drawn for each run.
    validate_result_size(grid, options.run_count, len(times), _MIN_ENTRIES_PER_RUN)
    instances = Instances.from_variants(grid.variants, options.seed, options.run_numbers)
    bound = BoundCases.from_cases(grid.cases, options.run_count, instances, binder)

    analyses = binder.analyses
    budgets: dict[Hashable, set[int]] = {label: set() for label in grid.algorithm_labels}
    for case, indices in zip(grid.cases, bound.process_indices, strict=True):
        budgets[case.label].update(binder.budgets[index] for index in indices)
        if warnings := [analyses[index].warning for index in indices if analyses[index].warning]:
            draws = f", in {len(warnings):,} of its {len(indices):,} draws" if len(indices) > 1 else ""
            warn_user(f"algorithm {case.label!r}{case.description}{draws}: {warnings[0]}")
    settings = {
        "budget": binder.budget,
        "budgets_used": [[label, sorted(values)] for label, values in budgets.items()],
        "pull_by_pull": pull_by_pull,
    }
    axes = {"arm_pulls": "arm", "agent_pulls": "agent"}
    plan = create_grid_plan(grid, instances, bound, times, options, axes=axes, settings=settings)
    return plan, analyses


def _create_result(data: xr.Dataset, plan: GridPlan, analyses: list[InstanceAnalysis]) -> Identification:
    data = add_outcomes(data, plan.run_plan.bound, analyses)
    data = label_dataset(data, plan).drop_vars("time" if "agent_pulls" in data else ["time", "agent", "num_agents"])
    if "at_edge" in data and (is_unverified := (data.at_edge == 1) & data.correct.isnull()).any():
        warn_user(
            f"in {int(is_unverified.sum()):,} runs the answer's quantile came out at 0 or at upper (see 'at_edge'); "
            "the answers are invalid if any quantile lies outside [0, upper]"
        )
    return Identification(data, plan.provenance.code)


def add_outcomes(data: xr.Dataset, bound: BoundCases, analyses: list[InstanceAnalysis]) -> xr.Dataset:
    """Derive `correct`, `pulls`, `bits` and `status` from the recorded answers and pull counts."""
    if (data.answer == NAN_CHOICE).any():
        raise ValueError("a mean reward was NaN in a run; the arms' sample method must return finite values")
    pulls, process_table = data.arm_pulls.sum("arm"), bound.get_process_table()[:, : data.sizes["run"]]
    acceptable = np.full((len(analyses), data.sizes["arm"]), np.nan)
    for row, analysis in zip(acceptable, analyses, strict=True):
        row[: len(analysis.acceptable)] = analysis.acceptable
    correct = pulls.dims, acceptable[process_table, data.answer.values]
    bits_per_pull = np.array([[BITS_PER_REWARD if case.algorithm.sees_rewards else 1] for case in bound.cases])
    status = xr.where(data.is_found == 1, int(Status.FOUND), int(Status.BUDGET))
    status.attrs = {"flag_values": np.array(list(Status)), "flag_meanings": " ".join(code.name for code in Status)}
    return data.drop_vars("is_found").assign(correct=correct, pulls=pulls, bits=pulls * bits_per_pull, status=status)
