"""The metrics whose means a problem estimates, and their conversion to the curves that the estimators read."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Self

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxbandits.core.name_matching import suggest_name
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import get_array_module
from jaxbandits.engine.process import Process
from jaxbandits.ops import run_key
from jaxbandits.processes.contextual import ContextualProcess
from jaxbandits.processes.counters import BITS
from jaxbandits.processes.link_metrics import BUSIEST_LINK
from jaxbandits.processes.metrics import Metric, NamedMetrics, validate_recorded_metrics
from jaxbandits.results.result import METRICS, WAITING_TIME
from jaxbandits.results.statistics import MAX_AGENT_REGRET
from jaxbandits.results.tail_means import (
    compute_tail_terms,
    compute_tail_threshold,
    parse_metric_name,
    validate_tail_size,
)
from jaxbandits.simulation.recording import validate_metrics

type Metrics = Metric | Sequence[Metric | Mapping[str, Metric]] | Mapping[str, Metric]
"""The forms of the argument `metrics`."""
type MetricFunction = Callable[[PyTree], ArrayLike]
"""A function from a `Snapshot` or a `ContextualSnapshot` to a scalar."""

PULLS = "pulls"
_CURVES_ON_REQUEST = (MAX_AGENT_REGRET, BITS, BUSIEST_LINK)
"""The built-in scalars that a regret job records only if its `metrics` names them."""
_INTERNAL_VARIABLES = ("is_found", "answer")


@dataclasses.dataclass(frozen=True)
class MetricSelection:
    """Names of recorded variables with one number per run, or of their tail means, such as "regret_tail10"."""

    arguments: Mapping[str, str]
    """For each name, the user's argument that selected it, for error messages."""
    curves: NamedMetrics = ()
    """The `metrics` with which a job records these variables."""

    @classmethod
    def from_names(cls, arguments: Mapping[str, str], curves: NamedMetrics, is_best_arm: bool = False) -> Self:
        """Select the keys of `arguments`, and keep those of the user's `curves` that they refer to."""
        available = ({} if is_best_arm else {name: name for name in _CURVES_ON_REQUEST}) | dict(curves)
        variables = dict.fromkeys(parse_metric_name(name, available)[0] for name in arguments)
        return cls(arguments, tuple((name, available[name]) for name in variables if name in available))

    @classmethod
    def from_metrics(cls, metrics: object = ()) -> Self:
        """Select the standard curves and each entry of the `metrics` argument of `expected` or `gradient`."""
        is_single = isinstance(metrics, str | Mapping) or not isinstance(metrics, Iterable)
        entries = [metrics] if is_single else list(metrics)  # type: ignore[call-overload]
        curves = validate_metrics([entry for entry in entries if not isinstance(entry, str)])
        names = *METRICS, *dict(curves), *(entry for entry in entries if isinstance(entry, str))
        return cls.from_names(dict.fromkeys(names, "metrics"), curves)

    @property
    def names(self) -> tuple[str, ...]:
        """The selected names."""
        return tuple(self.arguments)

    @property
    def variables(self) -> tuple[str, ...]:
        """The distinct recorded variables from which the selected metrics are computed."""
        return tuple(dict.fromkeys(self._parse_name(name)[0] for name in self.names))

    @property
    def is_standard(self) -> bool:
        """Whether every regret job records the selected variables."""
        return set(self.variables) <= set(METRICS)

    def validate_run_count(self, run_count: int, argument: str = "runs", divisor: int = 1) -> None:
        """Call `validate_tail_size` for each tail mean."""
        for name in self.names:
            if fraction := self._parse_name(name)[1]:
                validate_tail_size(name, fraction, run_count, argument, divisor)

    def validate_process(self, process: Process, label: str, location: str) -> None:
        """Raise a ValueError unless `process` records one number for each selected metric. It compiles nothing.

        Args:
            process: A process that is bound with `curves`.
            label: The algorithm's label.
            location: The name of the environment, or an empty string if there is only one.
        """

        def get_all_metrics(process: Process) -> PyTree:
            state = process.init(run_key(0, 0))
            return process.get_metrics(state) | process.get_final_metrics(state)

        shapes = {name: jax.tree.leaves(x)[0].shape for name, x in jax.eval_shape(get_all_metrics, process).items()}
        validate_recorded_metrics(self.curves, shapes, {label: process})
        derived = (MAX_AGENT_REGRET,) if isinstance(process, ContextualProcess) else _CURVES_ON_REQUEST
        scalars = [name for name, shape in shapes.items() if not shape and name not in _INTERNAL_VARIABLES]
        choices = list(dict.fromkeys([*scalars, *(derived if "regret" in shapes else (PULLS, BITS))]))
        location = location or "the environment"
        for name, argument in self.arguments.items():
            variable = self._parse_name(name)[0]
            if shapes.get(variable):
                raise ValueError(
                    f"{argument} must be one number per run, but {variable!r} has the shape {shapes[variable]}; "
                    "pass a function that reduces it"
                )
            if variable == WAITING_TIME and variable not in choices:
                raise ValueError(
                    f"{argument}={name!r} requires a ContextualEnvironment with response_times, but {location} has none"
                )
            if variable not in choices:
                raise ValueError(
                    f"{argument} must be a metric that {label} records in {location}, but is {name!r}; "
                    f"{suggest_name(variable, {choice: choice for choice in choices})}"
                )

    def compute_curves(self, outputs: Mapping[str, Leaf], time_count: int, is_mixture: bool) -> dict[str, Leaf]:
        """Return, for each name, a curve [variant, instance, run, time] whose final values have the metric's mean.

        Args:
            outputs: The `variables`, as curves of that shape or as final values [variant, instance, run].
            time_count: The number of recording times.
            is_mixture: Whether a tail is taken over the runs of all variants together. Each instance has its own tail.
        """
        curves = {}
        for name in self.names:
            variable, fraction = self._parse_name(name)
            curve = outputs[variable]
            xp = get_array_module(curve)
            if curve.ndim == 3:
                curve = xp.pad(curve[..., None], [(0, 0)] * 3 + [(time_count - 1, 0)])
            elif variable not in METRICS:
                # Earlier values serve only as a baseline, and a ratio may be undefined there.
                is_final = np.arange(time_count).reshape(1, 1, 1, -1) == time_count - 1
                curve = xp.where(xp.isfinite(curve) | is_final, curve, 0)
            if fraction is not None:
                finals = curve[..., -1]
                samples = finals.swapaxes(0, 1).reshape(1, finals.shape[1], -1) if is_mixture else finals
                curve = compute_tail_terms(curve, compute_tail_threshold(samples, fraction)[..., None], fraction)
            curves[name] = curve
        return curves

    def _parse_name(self, name: str) -> tuple[str, float | None]:
        return parse_metric_name(name, dict(self.curves))


def name_objectives(objectives: Mapping[str, object], metrics: object) -> tuple[list[str], NamedMetrics]:
    """Return the metric's name for each of the arguments `objectives`, and `metrics` with the functions among them.

    A function without a valid name, such as a lambda, gets the name of its argument.
    """
    curves, names = dict(validate_metrics(metrics)), []
    for argument, value in objectives.items():
        if callable(value):
            name = getattr(value, "__name__", "")
            names.append(name if name.isidentifier() else argument)
            if curves.get(names[-1]) is not value:
                curves = dict(validate_metrics([curves, {names[-1]: value}]))
        elif isinstance(value, str):
            names.append(value)
        else:
            raise TypeError(f"{argument} must be the name of a metric or a metric function, but is {value!r:.60}")
    return names, tuple(curves.items())
