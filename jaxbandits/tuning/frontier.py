"""The entry point for comparing an objective with a cost over the sweeps of several algorithms."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

from jaxbandits.core.fields import replace_fields
from jaxbandits.core.sweep import Sweep
from jaxbandits.core.types import PyTree
from jaxbandits.core.validation import validate_integer
from jaxbandits.processes.binding import bind_algorithm, validate_horizon
from jaxbandits.results.dimensions import describe_label
from jaxbandits.results.frontier import FRONTIER, Frontier
from jaxbandits.results.result import Result
from jaxbandits.simulation.grid import SweepGrid, label_algorithms
from jaxbandits.simulation.instances import Instances
from jaxbandits.simulation.job import Interrupted
from jaxbandits.simulation.options import DEFAULT_RUNS, MAX_RUNS
from jaxbandits.simulation.simulate import simulate
from jaxbandits.simulation.swept_argument import GridPoint
from jaxbandits.simulation.types import Environments, RegretAlgorithm
from jaxbandits.tuning.metric_selection import MetricFunction, MetricSelection, name_objectives
from jaxbandits.tuning.problem import Problem

_POINT_DIMENSION = "point"


def frontier(
    algorithms: RegretAlgorithm | Mapping[Any, RegretAlgorithm],
    environment: Environments,
    *,
    horizon: int,
    objective: str | MetricFunction = "regret",
    cost: str | MetricFunction = "messages",
    **options: Any,
) -> Frontier:
    """Run each algorithm at every combination of its swept values, to show its trade-off between two metrics.

    Unlike `simulate`, it does not cross the sweeps of different algorithms.

    Args:
        algorithms: As for `simulate`. An algorithm without a `Sweep` is a single point.
        environment: As for `simulate`, but without sweeps. Each instance has a separate frontier.
        horizon: The number of rounds.
        objective: The metric on the vertical axis, as for `tune`.
        cost: The metric on the horizontal axis, as for `tune`. The result can also show any other that it records.
        **options: Other arguments of `simulate`, such as `runs` and `metrics`. `record` defaults to "final".

    Returns:
        A `Frontier`, whose `point` dimension enumerates each algorithm's combinations.

    Raises:
        ValueError: If no algorithm has a `Sweep`, or if a job would not record `objective` or `cost`.
        TypeError: If the environment has a `Sweep`.
        Interrupted: On Ctrl-C, with the finished runs.

    Examples:
        >>> import jaxbandits as jb
        >>> environment = jb.Environment(jb.arms.Bernoulli([0.2, 0.8]), activity=jb.activity.Random([0.9, 0.3]))
        >>> algorithms = {"wide": jb.SEAACODC(jb.Sweep([2, 4]), 2.0), "tight": jb.SEAACODC(jb.Sweep([1.5, 3]), 0.5)}
        >>> len(jb.frontier(algorithms, environment, horizon=500, runs=8).points())
        4
    """
    (objective, cost), curves = name_objectives({"objective": objective, "cost": cost}, options.get("metrics", ()))
    if objective == cost:
        raise ValueError(f"objective and cost must be different metrics, but both are {cost!r}")
    selection = MetricSelection.from_names({objective: "objective", cost: "cost"}, curves)
    selection.validate_run_count(validate_integer("runs", options.get("runs", DEFAULT_RUNS), 1, MAX_RUNS))
    Problem.from_arguments(None, environment, None)  # Rejects a Sweep in the environment.
    grids = {label: SweepGrid(algorithm, None) for label, algorithm in label_algorithms(algorithms).items()}
    if not any(grid.sweep_names for grid in grids.values()):
        raise ValueError("a frontier needs a Sweep in at least one algorithm, as in SEAACODC(alpha=Sweep([2, 4, 8]))")
    point_count = max(grid.cell_count for grid in grids.values())
    merged_algorithms: dict[Hashable, PyTree] = {}
    descriptions = []
    for label, grid in grids.items():
        points = list(grid.iter_points(grid.sweep_names))
        merged_algorithms[label] = _merge_sweeps(grid, points + points[-1:] * (point_count - len(points)))
        descriptions.append([label, [_describe_point(grid, point) for point in points]])
    record = json.dumps({"objective": objective, "cost": cost, "settings": descriptions})
    if not selection.is_standard:
        _validate_metrics(SweepGrid(merged_algorithms, environment, validate_horizon(horizon)), selection)

    options["metrics"] = dict(curves) | dict(selection.curves)
    options.setdefault("record", "final")
    try:
        result = simulate(merged_algorithms, environment, horizon=horizon, **options)
    except Interrupted as interruption:
        raise Interrupted(interruption.result and _create_frontier(interruption.result, record)) from None
    return _create_frontier(result, record)


def _validate_metrics(grid: SweepGrid, selection: MetricSelection) -> None:
    """Raise a ValueError unless each algorithm's first point records `selection` on each environment."""
    instances = Instances.from_variants(grid.variants, 0, range(1), selection.curves)
    for case in {(case.label, case.variant_index): case for case in reversed(grid.cases)}.values():
        instance = instances.select(case.algorithm, instances.indices[case.variant_index])
        (process,) = bind_algorithm(case.algorithm, instance, selection.curves)
        selection.validate_process(process, str(case.label), grid.variants[case.variant_index].name)


def _merge_sweeps(grid: SweepGrid, points: list[GridPoint]) -> PyTree:
    """Return the grid's algorithm with all sweeps along one dimension that enumerates `points`.

    All algorithms share that dimension, since crossing the sweeps of different algorithms would only repeat their runs.
    """
    ((label, algorithm),) = grid.arguments["algorithms"].items()
    rows = [grid.get_swept_values(label, point) for point in points]
    changes = {path: Sweep(dict(enumerate(row[path] for row in rows)), _POINT_DIMENSION) for path in rows[0]}
    return replace_fields(algorithm, changes)


def _describe_point(grid: SweepGrid, point: GridPoint) -> str:
    return ", ".join(describe_label(name, grid.coordinates[name][index]) for name, index in point.items()) or "-"


def _create_frontier(result: Result, record: str) -> Frontier:
    return Frontier(result.data.assign_attrs({FRONTIER: record}), result.code)
