"""The gradient of expected regret and communication as a table with standard errors, at one point or along sweeps."""

import collections
import numbers
from collections.abc import Mapping

import numpy as np
import pandas as pd

from jaxbandits.core.fields import FieldPath, FieldRef, get_field
from jaxbandits.core.sweep import Sweep
from jaxbandits.engine.backends.selection import BackendName
from jaxbandits.processes.binding import validate_horizon
from jaxbandits.results.gradient import PARAMETER, TANGENT_SWEEPS, Gradient
from jaxbandits.results.statistics import MEAN_SUFFIX
from jaxbandits.simulation.grid import SweepGrid, label_environments
from jaxbandits.simulation.instances import is_environment_function
from jaxbandits.simulation.options import JobOptions
from jaxbandits.simulation.swept_argument import GridPoint, is_sweep, iter_sweeps
from jaxbandits.simulation.types import Environments, RegretAlgorithm
from jaxbandits.tuning.differentiation import (
    DEFAULT_RUNS,
    DEFAULT_SMOOTHING,
    differentiate_problem,
    select_trial_runner,
)
from jaxbandits.tuning.estimate import Estimate
from jaxbandits.tuning.estimation import describe_estimator, get_final_values
from jaxbandits.tuning.parameter_selection import ParameterNames, select_parameters
from jaxbandits.tuning.parameters import (
    Parameter,
    ParameterSpace,
    get_untraceable_reason,
    is_integer,
    validate_differentiable,
)
from jaxbandits.tuning.problem import Problem, Trial
from jaxbandits.tuning.smoothing import validate_smoothing


def gradient(
    algorithm: RegretAlgorithm,
    environment: Environments,
    *,
    horizon: int | Sweep,
    parameters: ParameterNames = None,
    runs: int = DEFAULT_RUNS,
    seed: int = 0,
    smoothing: float = DEFAULT_SMOOTHING,
    backend: BackendName = "auto",
) -> Gradient:
    """Return the gradient that `jax.grad` of `expected` gives, with its standard errors.

    If the algorithm, the environment or the horizon contains a `Sweep`, the result has the means and their gradient at
    each point of the sweeps. All points use the same random draws.

    Args:
        algorithm: A policy or an algorithm that minimises regret.
        environment: As for `simulate`. Several environments have equal weights.
        horizon: The number of rounds.
        parameters: Names of real-valued fields of the algorithm or the environment. The default is the swept
            real-valued fields, or if there are none, the default of `tune`.
        runs: The number of runs on each environment, at each point.
        seed: As for `simulate`.
        smoothing: The standard deviation of the noise, as for `expected`.
        backend: "auto", "xla" or "cuda", as for `simulate`.

    Returns:
        A table of the derivatives, whose `plot` draws a swept metric with its tangents.

    Raises:
        TypeError: For a parameter that is an integer, fixes a shape or is used on the host.
        ValueError: For an unknown name, or a value on the boundary of its range.
    """
    options = JobOptions.from_arguments(runs=runs, seed=seed, backend=backend)
    smoothing = validate_smoothing(smoothing)
    if isinstance(algorithm, Mapping | list | tuple | Sweep):
        raise TypeError(f"algorithm must be a single algorithm, but is a {type(algorithm).__name__}")
    horizon = horizon.map(validate_horizon) if isinstance(horizon, Sweep) else validate_horizon(horizon)
    reserved_names = "algorithm", "instance", PARAMETER
    grid = SweepGrid(algorithm, environment, horizon, seed=options.seed, reserved_names=reserved_names)
    sweep_refs = _find_sweep_refs(grid)
    default_refs = [ref for ref in sweep_refs if _is_real_sweep(ref)]

    jobs = []
    for point in grid.iter_points(grid.sweep_names):
        problem = Problem.from_arguments(*_get_arguments(grid, point))
        if parameters is None and default_refs:
            space = _select_swept_parameters(problem, default_refs)
        else:
            space = select_parameters(problem.roots, parameters, allows_integers=False)
        for parameter in space.parameters:
            validate_differentiable(parameter.field_ref)
        jobs.append(([grid.coordinates[name][index] for name, index in point.items()], problem, space))

    is_swept = bool(grid.sweep_names)
    table = Gradient(pd.concat([_tabulate(problem, space, options, smoothing, is_swept) for _, problem, space in jobs]))
    rows = [(*labels, name) for labels, _, space in jobs for name in space.coordinate_names]
    index = pd.MultiIndex.from_tuples(rows, names=[*grid.sweep_names, PARAMETER])
    table.index = index if is_swept else index.get_level_values(PARAMETER)
    if is_swept:
        table.attrs[TANGENT_SWEEPS] = _match_sweeps(grid, sweep_refs, jobs[0][2])
    return table


def _tabulate(
    problem: Problem, space: ParameterSpace, options: JobOptions, smoothing: float, is_swept: bool
) -> pd.DataFrame:
    """Return the rows of a `Gradient` for one point."""
    # A sweep may well contain a flat point, which the printed table marks.
    estimate = differentiate_problem(problem, space, options.seed, options, smoothing, warns_if_zero=not is_swept)
    estimators = (describe_estimator(problem, parameter, smoothing) for parameter in space.parameters)
    columns = {
        "value": np.concatenate([parameter.initial_value.ravel() for parameter in space.parameters]),
        "estimator": space.repeat_per_coordinate(estimators),
    }
    for metric, derivative in estimate.gradients.items():
        columns[metric], columns[f"{metric}_se"] = derivative
    columns["sample_count"] = estimate.sample_counts
    if not is_swept:
        return pd.DataFrame(columns)
    run_trial = select_trial_runner(problem, options.seed, options)
    curves = estimate.center_curves or run_trial(Trial({}, np.zeros(1, int), options.run_count))
    for metric in problem.metrics:
        name = metric + MEAN_SUFFIX
        columns[name], columns[f"{name}_se"] = Estimate.from_samples(get_final_values(curves, metric)[0])
    return pd.DataFrame(columns).assign(run_count=options.run_count)


def _get_arguments(grid: SweepGrid, point: GridPoint) -> tuple[object, object, int | None]:
    """Return the algorithm, the environments and the horizon at one point of the sweeps."""
    cases = [grid.cases[index] for index in np.moveaxis(grid.case_indices[0], 0, -1)[tuple(point.values())]]
    labelled_cases = zip(grid.coordinates["instance"], cases, strict=True)
    environments = {label: grid.variants[case.variant_index].environment for label, case in labelled_cases}
    return cases[0].algorithm, environments.get(None, environments), cases[0].horizon


def _find_sweep_refs(grid: SweepGrid) -> list[FieldRef]:
    """Return the fields that hold a sweep, with the paths of a `Problem` and a name on each sweep."""
    (algorithm,) = grid.arguments["algorithms"].values()
    return Problem(algorithm, label_environments(grid.arguments["environment"]), None).find_fields(is_sweep)


def _is_real_sweep(ref: FieldRef) -> bool:
    """Return whether a swept field has a derivative at each value of its sweep."""
    values = ref.value.values
    if get_untraceable_reason(ref) or is_integer(ref) or not all(isinstance(value, numbers.Real) for value in values):
        return False
    is_declared_real = "domain" in ref.field.metadata or "float" in str(ref.field.type)
    return is_declared_real or not all(isinstance(value, numbers.Integral) for value in values)


def _select_swept_parameters(problem: Problem, refs: list[FieldRef]) -> ParameterSpace:
    """Return the swept fields `refs` as parameters, with the values that they have in `problem`."""
    tree = {"algorithm": problem.algorithm, "environment": problem.environments}
    name_counts = collections.Counter(ref.name for ref in refs)
    names = [ref.name if name_counts[ref.name] == 1 else ".".join(map(str, ref.path)) for ref in refs]
    refs = [ref._replace(value=get_field(tree, ref.path)) for ref in refs]
    return ParameterSpace(list(map(Parameter.from_field, refs, names)))


def _match_sweeps(grid: SweepGrid, sweep_refs: list[FieldRef], space: ParameterSpace) -> dict[str, str]:
    """Return, by coordinate name, each sweep that changes only that coordinate, whose derivative is then its slope."""
    horizon = grid.arguments["horizon"]
    use_counts = collections.Counter(sweep.name for sweep in filter(is_sweep, [*iter_sweeps(sweep_refs), horizon]))
    if any(is_environment_function(variant.environment) for variant in grid.variants):
        use_counts.update(map(str, grid.get_variant_indices().dims))  # The function may contain any of these sweeps.
    sweeps: dict[FieldPath, str] = {ref.path: ref.value.name for ref in sweep_refs if use_counts[ref.value.name] == 1}
    paths = [
        (*parameter.field_ref.path, *index)
        for parameter in space.parameters
        for index in np.ndindex(parameter.initial_value.shape)
    ]
    return {name: sweeps[path] for name, path in zip(space.coordinate_names, paths, strict=True) if path in sweeps}
