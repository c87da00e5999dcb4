"""The objective that `tune` minimises."""

import dataclasses

import numpy as np

from jaxbandits.core.types import Leaf
from jaxbandits.results.result import METRICS
from jaxbandits.tuning.estimate import Estimate
from jaxbandits.tuning.estimation import GradientEstimate

COST_METRICS = METRICS[1:]
_PENALTY_COEFFICIENT, _MULTIPLIER_STEP_SIZE = 2.0, 0.5
_MARGIN_STANDARD_ERRORS = 2.0
"""The margin by which a candidate must beat the default candidate, and must stay below the budget."""


@dataclasses.dataclass
class Objective:
    """`main_metric + weight * cost_metric`, optionally subject to `cost_metric <= budget` in expectation.

    The descent follows the logarithm of the objective, so its steps do not depend on the units of the metrics.
    """

    main_metric: str
    cost_metric: str
    weight: float
    budget: float | None
    multiplier: float = 0.0
    """The budget's multiplier in an augmented Lagrangian."""

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that the objective depends on."""
        has_cost = self.weight > 0 or self.budget is not None
        return [self.main_metric, self.cost_metric] if has_cost else [self.main_metric]

    def combine_metrics(self, values: dict[str, Leaf]) -> Leaf:
        """Return the weighted sum of the metrics' values, or of their gradients."""
        main = values[self.main_metric]
        return main + self.weight * values[self.cost_metric] if self.weight else main

    def compute_log_gradient(self, estimate: GradientEstimate) -> tuple[float, np.ndarray]:
        """Return the logarithm of the objective and the gradient of its Lagrangian, and update `multiplier`."""
        value = max(self.combine_metrics(estimate.means), np.finfo(np.float32).tiny)
        gradient = self.combine_metrics({metric: entry.mean for metric, entry in estimate.gradients.items()}) / value
        if self.budget is not None:
            cost = estimate.means[self.cost_metric]
            violation = np.clip(np.log1p(cost) - np.log1p(self.budget), -1, 1)
            penalty_weight = max(0, self.multiplier + _PENALTY_COEFFICIENT * violation)
            gradient = gradient + penalty_weight * estimate.gradients[self.cost_metric].mean / (1 + cost)
            self.multiplier = max(0, self.multiplier + _MULTIPLIER_STEP_SIZE * violation)
        return np.log(value), gradient

    def rank_candidates(self, final_values: dict[str, np.ndarray]) -> np.ndarray:
        """Sort candidates by budget violation and then by mean objective, given their metrics [candidate, run]."""
        means = self.combine_metrics(final_values).mean(1)
        violations = 0 * means if self.budget is None else np.maximum(self._compute_violation(final_values), 0)
        return np.lexsort([means, violations])

    def select_candidate(self, final_values: dict[str, np.ndarray]) -> int:
        """Return the index of the best candidate: 0, unless that one is infeasible or significantly worse."""
        values = self.combine_metrics(final_values)
        is_feasible = ~np.isnan(values).any(1)
        if self.budget is not None:
            is_feasible &= self._compute_violation(final_values) <= 0
        if not is_feasible[0]:
            return int(self.rank_candidates(final_values)[0])
        differences, standard_errors = Estimate.from_samples((values - values[0]).T)
        return int(np.where(is_feasible, differences + _MARGIN_STANDARD_ERRORS * standard_errors, np.inf).argmin())

    def _compute_violation(self, final_values: dict[str, np.ndarray]) -> np.ndarray:
        """Return each candidate's upper confidence bound on the cost, minus the budget."""
        costs, standard_errors = Estimate.from_samples(final_values[self.cost_metric].T)
        return costs + _MARGIN_STANDARD_ERRORS * standard_errors - self.budget

    def __str__(self) -> str:
        cost_term = f" + {self.weight:g} × {self.cost_metric}" if self.weight else ""
        constraint = "" if self.budget is None else f", with at most {self.budget:,g} {self.cost_metric}"
        return self.main_metric + cost_term + constraint


def validate_cost(cost: str, choices: tuple[str, ...] = COST_METRICS) -> str:
    """Return `cost`, or raise a ValueError if it is not among `choices`."""
    if cost not in choices:
        raise ValueError(f"cost must be one of {', '.join(map(repr, choices))}, but is {cost!r}")
    return cost
