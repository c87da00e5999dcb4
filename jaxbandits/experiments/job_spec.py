"""One job of an experiment file: a call to `simulate`, `identify`, `frontier` or `tune`."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

import xarray as xr

from jaxbandits.algorithms.quantile.identifier import Identifier
from jaxbandits.core.name_matching import match_name
from jaxbandits.core.sweep import Sweep
from jaxbandits.experiments.overrides import list_field_names, override_fields
from jaxbandits.experiments.toml_tables import Table
from jaxbandits.results.result import Result
from jaxbandits.results.tail_means import parse_metric_name
from jaxbandits.simulation.grid import label_environments
from jaxbandits.simulation.identify import identify
from jaxbandits.simulation.recording import validate_metrics
from jaxbandits.simulation.simulate import simulate
from jaxbandits.theory import quantile_lower_bound
from jaxbandits.tuning.frontier import frontier
from jaxbandits.tuning.tune import tune

TUNING_KEYS = (
    *("algorithm", "parameters", "objective", "weight", "budget", "cost"),
    *("steps", "runs", "fresh_runs", "smoothing"),
)
"""The keys of the table `[tune]`."""


@dataclasses.dataclass(frozen=True)
class JobSpec:
    """The arguments of `simulate` or `identify`, which validate them. None selects the function's default.

    The field names are the keys of a job in an experiment file.

    Attributes:
        frontier: If set, the job calls `frontier` with this value as `cost`.
        objective: The `objective` of `frontier` or `tune`.
        tune: If set, the job calls `tune` with these further arguments, and with `runs` as `fresh_runs`.
    """

    algorithms: Any
    environment: Any
    horizon: object = None
    runs: int | None = None
    seed: int | None = None
    first_run: int | None = None
    record: object = None
    metrics: object = None
    round_by_round: bool | None = None
    running_statistics: bool | None = None
    budget: int | None = None
    pull_by_pull: bool | None = None
    frontier: str | None = None
    objective: str | None = None
    tune: Table | None = None

    @property
    def is_identification(self) -> bool:
        """Whether the job is best-arm identification rather than regret minimisation."""
        return any(
            isinstance(algorithm, Identifier)
            for algorithms_by_instance in self.algorithms.values()
            for algorithm in label_environments(algorithms_by_instance).values()
        )

    def run(self, **overrides: object) -> Result:
        """Run the job. `overrides` replace or add arguments."""
        function, arguments = self.resolve_call(**overrides)
        return function(**arguments)

    def resolve_call(self, **overrides: object) -> tuple[Callable[..., Result], Table]:
        """Return the function that runs the job, and its keyword arguments with `overrides` applied.

        Raises:
            ValueError: If the function does not accept one of the arguments.
        """
        arguments: Table = {name: value for name, value in (vars(self) | overrides).items() if value is not None}
        tuning_options, cost = arguments.pop("tune", None), arguments.pop("frontier", None)
        objective = {"objective": arguments.pop("objective")} if "objective" in arguments else {}
        function: Callable[..., Result] = identify if self.is_identification else simulate
        problem = "best-arm identification" if self.is_identification else "regret minimisation"
        _validate_argument_names(arguments, function, problem)
        if cost is not None and self.is_identification:
            raise ValueError(f"frontier does not apply to {problem}")
        if tuning_options is not None:
            return tune, _build_tuning_arguments(arguments | objective, tuning_options)
        if cost is not None:
            return frontier, arguments | objective | {"cost": cost}
        if objective:
            raise ValueError("objective applies only together with frontier or tune")
        return function, arguments

    def add_objective_functions(self, code: Mapping[str, object]) -> Self:
        """Return a copy whose `metrics` include each function in `code` that an objective or a cost names."""
        names = self.objective, self.frontier, *map((self.tune or {}).get, ("objective", "cost"))
        variables = [parse_metric_name(name, code)[0] for name in names if isinstance(name, str)]
        if not (functions := {name: code[name] for name in variables if name in code}):
            return self
        return dataclasses.replace(self, metrics=functions | dict(validate_metrics(self.metrics or ())))

    def add_sweep(self, name: str, values: list[object]) -> Self:
        """Return a copy that sweeps `values` in the horizon, or in every field called `name`."""
        components = [self.algorithms, self.environment]
        name = match_name(name, ["horizon", *list_field_names(components)], "--sweep")
        sweep = Sweep(values, name)
        if name == "horizon":
            return dataclasses.replace(self, horizon=sweep)
        algorithms, environment = override_fields(components, {name: sweep})
        return dataclasses.replace(self, algorithms=algorithms, environment=environment)

    def compute_lower_bound(self) -> xr.DataArray:
        """Return the lower bound on pulls for each instance, at the parameters of the first algorithm."""
        first = next(iter(self.algorithms.values()))
        algorithms_by_instance = first if isinstance(first, dict) else dict.fromkeys(self.environment, first)
        bounds = [
            quantile_lower_bound(algorithms_by_instance[label], environment)
            for label, environment in self.environment.items()
        ]
        return xr.DataArray(bounds, {"instance": list(self.environment)})


def _validate_argument_names(names: Iterable[str], function: Callable[..., Result], problem: str) -> None:
    if unknown := [name for name in names if name not in inspect.signature(function).parameters]:
        raise ValueError(f"{unknown[0]} does not apply to {problem}")


def _build_tuning_arguments(job_arguments: Table, tuning_options: Table) -> Table:
    """Combine a job's arguments with its table `[tune]`, in which `algorithm` is a label."""
    arguments = dict(job_arguments)
    algorithms = arguments.pop("algorithms")
    arguments["fresh_runs"] = arguments.pop("runs", None)
    _validate_argument_names(arguments, tune, "tuning")
    if "algorithm" not in tuning_options and len(algorithms) > 1:
        raise ValueError(f"algorithm must name the algorithm to tune, one of {', '.join(map(repr, algorithms))}")
    label = tuning_options.get("algorithm", next(iter(algorithms)))
    algorithm = algorithms[label if label in algorithms else match_name(label, algorithms, "algorithm")]
    return arguments | tuning_options | {"algorithm": algorithm}
