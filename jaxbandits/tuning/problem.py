"""One algorithm on its environments, and the trials that vary their parameters."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Self

import numpy as np

from jaxbandits.core.fields import FieldPath, FieldRef, find_fields, replace_fields
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.engine.process import Process
from jaxbandits.processes.binding import BestArmBinder, bind_algorithm
from jaxbandits.results.result import METRICS
from jaxbandits.simulation.cases import Binder
from jaxbandits.simulation.grid import label_environments
from jaxbandits.simulation.instances import AnyInstance, EnvironmentVariant, Instances
from jaxbandits.simulation.recording import BEST_ARM_RECORDING_TIMES
from jaxbandits.simulation.swept_argument import is_sweep
from jaxbandits.tuning.probe import Probe

type Curves = dict[str, Leaf]
"""The output of a trial: arrays [variant, instance, run, time, ...], by metric."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """Variants of a problem, each with its parameter values and its range of runs."""

    values: dict[FieldPath, Leaf]
    """Arrays [variant, ...]."""
    first_runs: np.ndarray
    """[variant]."""
    run_count: int
    """The number of runs per variant and environment."""
    probe: Probe | None = None
    """How a gradient estimator changes the processes of a regret problem."""

    @property
    def variant_count(self) -> int:
        """The number of variants."""
        return len(self.first_runs)

    @property
    def probe_outputs(self) -> tuple[str, ...]:
        """The names of the curves that the trial returns in addition to the problem's metrics."""
        return () if self.probe is None else self.probe.output_names


type TrialRunner = Callable[[Trial], Curves]


@dataclasses.dataclass(frozen=True)
class Problem:
    """An algorithm and its environments. Field paths start with "algorithm", or with "environment" and a label."""

    algorithm: PyTree
    environments: dict[Hashable, PyTree]
    horizon: int | None
    """None for best-arm identification."""
    budget: int | None = None
    """The maximum number of pulls in a best-arm run."""
    _instance_cache: dict[tuple[int, int], Instances] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_arguments(
        cls, algorithm: object, environment: object, horizon: int | None, budget: int | None = None
    ) -> Self:
        """Label the environments, and raise a TypeError for several algorithms or a `Sweep`."""
        problem = cls(algorithm, label_environments(environment), horizon, budget)
        if isinstance(algorithm, dict | list | tuple):
            raise TypeError(f"algorithm must be a single algorithm, but is a {type(algorithm).__name__}")
        if sweeps := problem.find_fields(is_sweep):
            raise TypeError(
                f"{sweeps[0].full_name} is a Sweep, which only simulate, identify, gradient and the algorithms of "
                "frontier accept"
            )
        return problem

    @property
    def roots(self) -> dict[FieldPath, PyTree]:
        """The algorithm and each environment, by path."""
        environments = {("environment", label): environment for label, environment in self.environments.items()}
        return {("algorithm",): self.algorithm, **environments}

    @property
    def metrics(self) -> tuple[str, ...]:
        """The names of the metrics that a trial returns."""
        return ("pulls",) if self.horizon is None else METRICS

    def find_fields(self, predicate: Callable[[object], bool]) -> list[FieldRef]:
        """Return the fields of the algorithm and the environments whose values satisfy `predicate`."""
        return [ref for path, root in self.roots.items() for ref in find_fields(root, predicate, path)]

    def replace_values(self, values: dict[FieldPath, Leaf]) -> Self:
        """Return the problem with some fields changed. It shares the cached instances if no environment changes."""
        tree = replace_fields({"algorithm": self.algorithm, "environment": self.environments}, values)
        cache = self._instance_cache if tree["environment"] is self.environments else {}
        return type(self)(tree["algorithm"], tree["environment"], self.horizon, self.budget, cache)

    def select_variant(self, values: dict[FieldPath, np.ndarray], index: int) -> Self:
        """Return the problem with one row of `values`, which are host arrays [variant, ...]."""
        row = {path: array[index] if array.ndim > 1 else array[index].item() for path, array in values.items()}
        return self.replace_values(row)

    def get_recording_times(self, trial: Trial) -> np.ndarray:
        """Return the recording times of a trial."""
        if self.horizon is None:
            return BEST_ARM_RECORDING_TIMES
        return np.array([self.horizon]) if trial.probe is None else trial.probe.get_recording_times(self.horizon)

    def create_environment_variants(self, run_numbers: range | None = None) -> list[EnvironmentVariant]:
        """Return an `EnvironmentVariant` for each environment."""
        return [
            EnvironmentVariant("" if label is None else f"environment {label!r}", value, self.horizon, run_numbers)
            for label, value in self.environments.items()
        ]

    def get_instances(self, seed: int, run_count: int) -> Instances:
        """Return the instances of the first `run_count` runs. They are prepared once."""
        if (seed, run_count) not in self._instance_cache:
            variants = self.create_environment_variants()
            self._instance_cache[seed, run_count] = Instances.from_variants(variants, seed, range(run_count))
        return self._instance_cache[seed, run_count]

    def create_binder(self, probe: Probe | None = None, propagates_invalid: bool = True) -> Binder:
        """Return the binder of the processes. With `propagates_invalid`, an invalid traced value makes regret NaN."""
        if self.horizon is None:
            return BestArmBinder(self.budget, pull_by_pull=False)

        def bind_with_probe(algorithm: object, instances: list[AnyInstance]) -> Sequence[Process]:
            processes = bind_algorithm(algorithm, instances, propagates_invalid=propagates_invalid)
            return processes if probe is None else list(map(probe.attach, processes))

        return bind_with_probe

    def validate(self, seed: int, run_count: int) -> None:
        """Raise the error that `simulate` or `identify` would raise for the algorithm and the environments."""
        self.create_binder()(self.algorithm, self.get_instances(seed, run_count).select(self.algorithm, [0]))
