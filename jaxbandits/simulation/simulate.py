"""The entry point for regret minimisation."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.contextual.algorithm import ContextualAlgorithm
from jaxbandits.core.files import PathLike
from jaxbandits.core.sweep import Sweep
from jaxbandits.core.user_warnings import warn_user
from jaxbandits.engine.backends.selection import BackendName
from jaxbandits.processes.binding import bind_algorithm, validate_horizon
from jaxbandits.processes.counters import BITS, LEDGER_METRICS, add_channel_metrics
from jaxbandits.processes.metrics import Metric, validate_recorded_metrics
from jaxbandits.results.result import COLLISIONS, METRICS, Result
from jaxbandits.simulation.cases import BoundCases
from jaxbandits.simulation.grid import SweepGrid
from jaxbandits.simulation.grid_plan import GridPlan, create_grid_plan, validate_result_size
from jaxbandits.simulation.instances import Instances
from jaxbandits.simulation.job import ExecutionInterrupted, Interrupted, execute_plan
from jaxbandits.simulation.labelling import label_dataset
from jaxbandits.simulation.options import DEFAULT_RUNS, JobOptions
from jaxbandits.simulation.recording import (
    DEFAULT_RECORDING_COUNT,
    RESERVED_SWEEP_NAMES,
    get_metric_axes,
    get_recording_times,
    validate_metrics,
)
from jaxbandits.simulation.types import Devices, Environments, RegretAlgorithm


def simulate(
    algorithms: RegretAlgorithm | Mapping[Any, RegretAlgorithm],
    environment: Environments,
    *,
    horizon: int | Sweep,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    first_run: int = 0,
    record: int | Sequence[int] | np.ndarray | Literal["log", "final"] = DEFAULT_RECORDING_COUNT,
    metrics: Metric | Sequence[Metric | Mapping[str, Metric]] | Mapping[str, Metric] = (),
    round_by_round: bool = False,
    running_statistics: bool = False,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    tile: int | None = None,
    cores: int | None = None,
    devices: Devices = None,
    backend: BackendName = "auto",
) -> Result:
    """Run algorithms on the same random draws, and record their regret and communication.

    The runs use all GPUs if JAX has any, and otherwise all CPU cores. A `Sweep` in place of any number in the
    algorithms, the environment or the horizon adds a dimension to the result.

    Args:
        algorithms: One policy or algorithm, or a dict of them by label.
        environment: An environment, or a function from a JAX key to an environment, which is called once per run.
            A list or a dict of either adds an `instance` dimension.
        horizon: The number of rounds, at most 2e9.
        runs: The number of independent runs.
        seed: An integer from 0 to 2^64 - 1. A run's draws depend only on the seed and the run's number.
        first_run: The number of the first run.
        record: The recording times: a count of evenly spaced times, a list of times, "log" for logarithmically spaced
            times, or "final". The horizon is always a recording time.
        metrics: Additional curves, as one entry, a list, or a dict by name. An entry is one of these:

            - "agent_regret", "agent_pulls" or "arm_pulls", which are otherwise recorded only at the horizon;
            - "max_agent_regret", the regret of the run's worst agent, whose final value every result can tabulate;
            - a JAX function from a `Snapshot` to an array, which is NaN for an algorithm that lacks the state it reads;
            - "busiest_link", the largest load on a link in the last round;
            - the two nodes of a link, under a name in a dict, for the load on that link;
            - "link_messages", the total of each link, which the previous two also record.
        round_by_round: Whether to simulate one round per step. By default, an algorithm with epochs takes steps of
            many rounds wherever that gives the same distribution.
        running_statistics: Whether to keep only each curve's mean and standard deviation over the runs, and each
            run's final values.
        checkpoint: A directory in which the job saves its progress. The same call resumes from there.
        progress: Whether to show a progress bar. By default, it shows in a terminal or a notebook.
        tile: The number of runs that are computed together. By default, it is chosen for the device.
        cores: The number of CPU cores to use. By default, all.
        devices: Some of `jax.local_devices()`, or their number. By default, all.
        backend: "cuda" compiles the step into one kernel for an NVIDIA GPU, and "xla" runs on any device. "auto"
            selects the faster one that supports the job. See the result's `backend` and `fallback_reason`.

    Returns:
        A `Result` whose curves have the dimensions (algorithm, [instance], [sweeps], run, time).

    Raises:
        ValueError: For an invalid value, or an algorithm that does not support the environment, before compiling.
        TypeError: For an argument of the wrong type, before compiling.
        MemoryError: For a job that does not fit in memory, before compiling.
        Interrupted: On Ctrl-C, with the finished runs.

    Examples:
        >>> import jaxbandits as jb
        >>> result = jb.simulate(jb.UCB(), jb.Environment(jb.arms.Bernoulli([0.4, 0.6])), horizon=1000, runs=16)
        >>> dict(result.data.regret.sizes)
        {'algorithm': 1, 'run': 16, 'time': 200}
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
    plan = _plan_simulation(
        algorithms, environment, horizon, options, record, metrics, bool(round_by_round), bool(running_statistics)
    )
    try:
        data = execute_plan(plan.run_plan, options)
    except ExecutionInterrupted as interruption:
        raise Interrupted(None if interruption.data is None else _create_result(interruption.data, plan)) from None
    return _create_result(data, plan)


def _plan_simulation(
    algorithms: object,
    environment: object,
    horizon: int | Sweep,
    options: JobOptions,
    record: object,
    metrics: object,
    round_by_round: bool,
    running_statistics: bool,
) -> GridPlan:
    horizon = horizon.map(validate_horizon) if isinstance(horizon, Sweep) else validate_horizon(horizon)
    horizons = horizon.values if isinstance(horizon, Sweep) else [horizon]
    named_metrics = validate_metrics(metrics)
    times = np.union1d(get_recording_times(record, max(horizons)), horizons)

    reserved_names = RESERVED_SWEEP_NAMES | dict(named_metrics).keys()
    create_grid = functools.partial(
        SweepGrid, algorithms, environment, horizon, seed=options.seed, first_run=options.first_run
    )
    grid, curves = create_grid(reserved_names=reserved_names), named_metrics
    # The curves of a setting take their names from sweeps and metrics only in a job that has the setting.
    if any(variant.has_setting("channel") for variant in grid.variants):
        curves = add_channel_metrics(named_metrics)  # All instances then record bits.
        reserved_names |= {BITS, *LEDGER_METRICS}
    if any(variant.has_setting("collisions") for variant in grid.variants):
        if COLLISIONS in dict(named_metrics):
            raise ValueError(f"metrics: the name {COLLISIONS!r} is already in use, because the environment sets it")
        reserved_names |= {COLLISIONS}
    if reserved_names.intersection(grid.sweep_names):
        grid = create_grid(reserved_names=reserved_names)
    # A lower bound on the size, checked before an instance is drawn for each run.
    validate_result_size(grid, options.run_count, len(times), len(METRICS) * (1 if running_statistics else len(times)))
    instances = Instances.from_variants(grid.variants, options.seed, options.run_numbers, named_metrics)
    binder = functools.partial(bind_algorithm, metrics=curves, round_by_round=round_by_round)
    bound = BoundCases.from_cases(grid.cases, options.run_count, instances, binder)

    settings = {
        "record": record,
        "metrics": dict(named_metrics),
        "round_by_round": round_by_round,
        "running_statistics": running_statistics,
    }
    axes = get_metric_axes(named_metrics)
    plan = create_grid_plan(grid, instances, bound, times, options, axes=axes, settings=settings)
    processes = {
        case.label: bound.processes[indices[0]]
        for case, indices in zip(bound.cases, bound.process_indices, strict=True)
    }
    validate_recorded_metrics(named_metrics, plan.run_plan.layout.variables, processes)
    return plan


def _create_result(data: xr.Dataset, plan: GridPlan) -> Result:
    data = label_dataset(data, plan)
    _emit_algorithm_warnings(data, plan.grid)
    return Result(data, plan.provenance.code)


def _emit_algorithm_warnings(data: xr.Dataset, grid: SweepGrid) -> None:
    """Pass each algorithm its final values, and emit the warning that it returns, if any."""
    finals = {
        str(name): array for name, array in data.items() if "algorithm" in array.dims and "time" not in array.dims
    }
    for index, (label, algorithm) in enumerate({case.label: case.algorithm for case in grid.cases}.items()):
        if isinstance(algorithm, Algorithm | ContextualAlgorithm):
            warning = algorithm.get_warning({name: array.values[index] for name, array in finals.items()})
            if warning:
                warn_user(f"algorithm {label!r}: {warning}")
