"""The entry point for tuning an algorithm's parameters."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from jaxbandits.algorithms.quantile.identifier import Identifier
from jaxbandits.core.fields import FieldPath
from jaxbandits.core.files import PathLike
from jaxbandits.core.user_warnings import warn_user
from jaxbandits.core.validation import Domain, Validator, validate_integer
from jaxbandits.engine.backends.selection import BackendName
from jaxbandits.engine.runtime.progress import ProgressBar
from jaxbandits.processes.binding import validate_horizon
from jaxbandits.processes.metrics import NamedMetrics
from jaxbandits.results.result import METRICS, Result
from jaxbandits.results.tuning import HISTORY, TUNING, Tuning
from jaxbandits.simulation.identify import run_identification
from jaxbandits.simulation.options import MAX_RUNS, JobOptions
from jaxbandits.simulation.simulate import simulate
from jaxbandits.simulation.types import Devices, Environments, RegretAlgorithm
from jaxbandits.tuning.estimation import describe_estimator
from jaxbandits.tuning.gradient_descent import GradientDescent
from jaxbandits.tuning.metric_selection import PULLS, MetricFunction, Metrics, MetricSelection, name_objectives
from jaxbandits.tuning.objective import Objective
from jaxbandits.tuning.parameter_selection import ParameterNames, select_parameters
from jaxbandits.tuning.parameters import get_untraceable_reason
from jaxbandits.tuning.problem import Problem
from jaxbandits.tuning.smoothing import validate_smoothing

if TYPE_CHECKING:
    import optax

_NONNEGATIVE = Domain(float, (("at least", 0),))
_FIXED_CPU_TILE_SIZE, _BEST_ARM_CPU_TILE_SIZE = 32, 64
"""Best-arm runs can be so short that starting a tile costs more than its steps."""
_REPORT_RECORDING_COUNT = 50


def tune(
    algorithm: RegretAlgorithm | Identifier,
    environment: Environments,
    *,
    horizon: int | None = None,
    parameters: ParameterNames = None,
    objective: str | MetricFunction | None = None,
    weight: float = 0.0,
    budget: float | None = None,
    cost: str | MetricFunction = "messages",
    metrics: Metrics = (),
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 40,
    runs: int = 256,
    fresh_runs: int | None = None,
    smoothing: float | Sequence[float] = (0.5, 0.1),
    seed: int = 0,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    cores: int | None = None,
    devices: Devices = None,
    backend: BackendName = "auto",
) -> Tuning:
    """Minimise the expectation of a metric, such as regret, by stochastic gradient descent.

    The initial and the tuned algorithm are then evaluated on fresh runs, which the search has not used.

    Args:
        algorithm: The algorithm, with the initial values of its parameters.
        environment: As for `simulate`. With several environments or drawn instances, the objective is their mean.
        horizon: The number of rounds. None for a best-arm algorithm.
        parameters: Names of the algorithm's fields, or a dict from names to bounds `(low, high)` or None. They may be
            integers, and may fix shapes. The default is the algorithm's real-valued fields, except those that define
            the problem, such as δ and ε.
        objective: The metric to minimise: "regret" by default, or "pulls" for a best-arm algorithm. It may be the name
            of any variable of the result with one number per run, such as "max_agent_regret", "bits" or
            "waiting_time", or a function as in `metrics`. A name with a suffix such as "_tail10" is the mean over the
            10% of the runs with the largest values.
        weight: The search minimises `objective` + `weight` × `cost`.
        budget: An upper limit on the expected `cost`. For a best-arm algorithm, the `budget` of `identify`.
        cost: A second metric, in any form that `objective` takes.
        metrics: As for `simulate`. The fresh runs record them, and `objective` and `cost` may name them.
        optimizer: An optax optimizer. It receives the gradient of the objective's logarithm, on the parameters' log or
            logit scales. The default is Adam with a cosine decay of the learning rate.
        steps: The number of gradient steps.
        runs: The number of runs for each gradient, as for `expected`.
        fresh_runs: The number of runs for the evaluation. The default is 8 × `runs`.
        smoothing: As for `expected`: one value, or the values of the first and the last step.
        seed: The seed of the whole search.
        checkpoint: A directory in which the search saves its progress. The same call resumes from there.
        progress: Whether to show a progress bar. By default, it shows in a terminal or a notebook.
        cores: The number of CPU cores to use. By default, all.
        devices: Some of `jax.local_devices()`, or their number. By default, all.
        backend: "auto", "xla" or "cuda", as for `simulate`.

    Returns:
        The fresh runs of the algorithms "start" and "tuned", with the tuned `algorithm` and the search's `history`.

    Raises:
        ValueError: For an invalid argument, an unknown parameter or metric, or an initial value on the boundary of its
            range.
        TypeError: For several algorithms, or a `Sweep`.

    Warns:
        UserWarning: If the tuned algorithm significantly exceeds `budget` on the fresh runs.

    Examples:
        >>> import jaxbandits as jb
        >>> environments = [jb.Environment(jb.arms.Bernoulli(means)) for means in ([0.6, 0.4], [0.4, 0.6])]
        >>> tuning = jb.tune(jb.SoftElim(1.0), environments, horizon=200)
        >>> tuning.algorithm.temperature < 0.5
        True
    """
    runs = validate_integer("runs", runs, 2, MAX_RUNS // 4)
    # The search shows one progress bar, instead of one per trial.
    options = JobOptions.from_arguments(
        runs=runs, seed=seed, progress=False, cores=cores, devices=devices, checkpoint=checkpoint, backend=backend
    )
    steps = validate_integer("steps", steps, 1, 10**6)
    fresh_runs = 8 * runs if fresh_runs is None else validate_integer("fresh_runs", fresh_runs, 2, MAX_RUNS // 2)
    sigmas = [validate_smoothing(sigma) for sigma in np.ravel(smoothing)]
    if len(sigmas) not in (1, 2):
        raise ValueError(f"smoothing must be one number or two, but has {len(sigmas)}")
    if not (optimizer is None or hasattr(optimizer, "update")):
        raise ValueError(f"optimizer must be an optax optimizer, such as optax.adam(0.1), but is {optimizer!r:.60}")
    is_best_arm = isinstance(algorithm, Identifier)
    objective = (PULLS if is_best_arm else "regret") if objective is None else objective
    (main_metric, cost_metric), curves = name_objectives({"objective": objective, "cost": cost}, metrics)
    search_objective = _create_objective(main_metric, cost_metric, weight, None if is_best_arm else budget)
    problem = _create_problem(algorithm, environment, horizon, budget, search_objective, curves)
    problem.selection.validate_run_count(runs, divisor=2)  # The ranking of candidates has half as many runs.
    problem.selection.validate_run_count(fresh_runs, "fresh_runs")
    space = select_parameters({("algorithm",): algorithm}, parameters, allows_integers=True)
    problem.validate(options.seed, runs)
    problem.validate_metrics(options.seed, curves)
    for parameter in space.parameters:
        parameter.validate_interior()
    if is_best_arm or any(get_untraceable_reason(parameter.field_ref) for parameter in space.parameters):
        # Compilation dominates here. A fixed tile size avoids compiling again for each number of runs.
        cpu_tile_size = _BEST_ARM_CPU_TILE_SIZE if is_best_arm else _FIXED_CPU_TILE_SIZE
        tile_size = cpu_tile_size if options.devices[0].platform == "cpu" else 2 * runs
        options = dataclasses.replace(options, tile_size=tile_size)

    search = GradientDescent(problem, space, search_objective, options)
    with ProgressBar(total=steps, desc="tuning", disable=None if progress is None else not progress) as bar:
        search.run_steps(optimizer, np.geomspace(sigmas[0], sigmas[-1], steps), bar.update)
        offsets = search.select_offsets()
    values = space.compute_values(np.array([offsets, *search.offset_history]))
    tuned_algorithm = problem.select_variant(values, 0).algorithm

    # No trial used this seed for its rewards, or the instances of these runs.
    first_run = max(2 * runs, 2 * len(offsets))
    fresh_options = dataclasses.replace(
        options,
        run_numbers=range(first_run, first_run + fresh_runs),
        progress=progress,
        checkpoint=checkpoint and Path(checkpoint) / "fresh",
    )
    algorithms = {"start": algorithm, "tuned": tuned_algorithm}
    fresh_result = _run_fresh(problem, algorithms, environment, curves, fresh_options)
    tuning = Tuning(_add_search(fresh_result.data, search, values, sigmas, steps), fresh_result.code, tuned_algorithm)
    _warn_if_over_budget(tuning, search_objective)
    return tuning


def _create_objective(main_metric: str, cost_metric: str, weight: object, budget: object) -> Objective:
    """Validate `weight` and the limit `budget` on the cost. Only the standard curves are known to be nonnegative."""
    validator, budget_domain = Validator(), _NONNEGATIVE if cost_metric in METRICS else Domain(float)
    cost_weight = float(validator.validate_array("weight", weight, _NONNEGATIVE))
    cost_budget = None if budget is None else float(validator.validate_array("budget", budget, budget_domain))
    return Objective(main_metric, cost_metric, cost_weight, cost_budget)


def _create_problem(
    algorithm: object, environment: object, horizon: object, budget: Any, objective: Objective, curves: NamedMetrics
) -> Problem:
    """Return the problem whose trials record the metrics of `objective`."""
    arguments = {objective.cost_metric: "cost", objective.main_metric: "objective"}
    if not isinstance(algorithm, Identifier):
        selection = MetricSelection.from_names(arguments, curves)
        return Problem.from_arguments(algorithm, environment, validate_horizon(horizon), selection=selection)
    if horizon is not None:
        raise ValueError(f"horizon does not apply to a best-arm algorithm, but is {horizon!r}")
    if curves:
        raise ValueError(f"metrics and metric functions do not apply to a best-arm algorithm, got {curves[0][0]!r}")
    if objective.cost_metric not in (*objective.metrics, "messages"):
        raise ValueError(
            f"cost={objective.cost_metric!r} has no effect without a weight, because the budget of a best-arm "
            "algorithm limits its pulls"
        )
    selection = MetricSelection({name: arguments[name] for name in objective.metrics})
    return Problem.from_arguments(algorithm, environment, None, budget, selection)


def _run_fresh(
    problem: Problem, algorithms: dict[str, Any], environment: Environments, curves: NamedMetrics, options: JobOptions
) -> Result:
    if problem.horizon is None:  # As a trial, the job reuses the program of the search.
        trial_options = dataclasses.replace(options, is_trial=True)
        return run_identification(algorithms, environment, trial_options, problem.budget, pull_by_pull=False)
    return simulate(
        algorithms,
        environment,
        horizon=problem.horizon,
        runs=options.run_count,
        seed=options.seed,
        first_run=options.first_run,
        record=_REPORT_RECORDING_COUNT,
        metrics=dict(curves) | dict(problem.selection.curves),
        checkpoint=options.checkpoint,
        progress=options.progress,
        cores=options.core_count,
        devices=options.devices,
        backend=options.backend,
    )


def _add_search(
    data: xr.Dataset, search: GradientDescent, values: dict[FieldPath, np.ndarray], sigmas: list[float], step_count: int
) -> xr.Dataset:
    """Add the `HISTORY` variable and the `TUNING` attribute to the dataset of the fresh runs.

    Row 0 of each array of `values` is the tuned value, and the other rows are the values of the steps.
    """
    space, objective, names = search.space, search.objective, search.space.coordinate_names
    # With dtype=object, integer parameters stay integers in the JSON.
    table = np.concatenate([array.reshape(len(array), -1) for array in values.values()], axis=1, dtype=object)
    initial_values = np.concatenate([np.ravel(entry.field_ref.value) for entry in space.parameters], dtype=object)
    smoothing = " to ".join(map(str, sigmas))
    record = {
        "objective": str(objective),
        "metrics": objective.metrics,
        "cost": objective.cost_metric,
        "weight": objective.weight,
        "budget": objective.budget,
        "estimators": {entry.name: describe_estimator(search.problem, entry, smoothing) for entry in space.parameters},
        "steps": step_count,
        "runs": search.options.run_count,
        "start": dict(zip(names, initial_values, strict=True)),
        "tuned": dict(zip(names, table[0], strict=True)),
        "runs_used": search.total_run_count,
    }
    metric_history = [list(means.values()) for means in search.metric_history]
    history = np.concatenate([metric_history, table[1:]], axis=1).astype(float)
    data = data.assign({HISTORY: (("step", "quantity"), history)})
    data = data.assign_coords(step=range(len(history)), quantity=[*objective.metrics, *names])
    return data.assign_attrs({TUNING: json.dumps(record)})


def _warn_if_over_budget(tuning: Tuning, objective: Objective) -> None:
    if objective.budget is not None:
        summary = tuning.summary(objective.cost_metric).loc[["tuned"]].mean()
        if summary.ci_low > objective.budget:
            warn_user(
                f"the tuned algorithm uses {summary['mean']:,.4g} {objective.cost_metric} on fresh runs, over "
                f"budget={objective.budget:,g}; the budget may be infeasible for these parameters"
            )
