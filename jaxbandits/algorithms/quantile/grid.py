"""The host side of quantile elimination on a grid (Lau and Scarlett, ALT 2025, Algorithm 1).

Each round estimates two levels per arm, one below and one above the quantile q. They form the axis `side`.
"""

import abc
import math
from dataclasses import KW_ONLY

import numpy as np

from jaxbandits.algorithms.quantile.grid_learner import GridLearner, GridSchedule
from jaxbandits.algorithms.quantile.identifier import InstanceAnalysis, QuantileIdentifier, exceeds_float32_resolution
from jaxbandits.core.validation import MAX_INT32, parameter
from jaxbandits.environments.arms import Distributions
from jaxbandits.environments.quantile_gaps import GapCalculator
from jaxbandits.ops import WideCounter, search

MAX_ROUNDS = 30
"""Round t costs more than 4^t pulls, so no budget covers the last round."""

_SATURATED_COST = 2**62
"""Costs are clipped to this value, which exceeds every budget."""


class GridIdentifier(QuantileIdentifier[GridLearner]):
    """Base class of algorithms that eliminate arms by confidence intervals for their quantiles on a grid.

    Round t narrows the interval of each active arm to within D = 2^(1 - t) · min(q, 1 - q) in probability. An arm is
    eliminated when its interval lies below that of another arm, and is returned when the intervals show that it is
    within `epsilon` of the best. The paper's rule can eliminate every arm; here the leader is never eliminated.

    Args:
        quantile: The level q, between 0 and 1.
        epsilon: The tolerance ε, in units of reward. An answer is correct if its quantile is within ε of the best.
        delta: The maximum probability of a wrong answer.
        upper: λ. Every arm's quantile must lie in [0, λ], but its rewards need not. The number of pulls grows only
            logarithmically with λ.
        resolution: The integer c. The grid spacing is about ε / (c + 1), and a larger c makes more borderline
            instances solvable.
    """

    quantile: float = parameter(0.5, above=0, below=1, tuned=False)
    epsilon: float = parameter(0.01, above=0, tuned=False)
    delta: float = parameter(0.05, at_least=1e-250, below=1, tuned=False)
    upper: float = parameter(1.0, above=0, tuned=False)
    _: KW_ONLY
    resolution: int = parameter(1, at_least=1, kind=int)

    @abc.abstractmethod
    def plan_searches(
        self, size: int, levels: np.ndarray, margins: np.ndarray, failure_probabilities: np.ndarray
    ) -> tuple[search.Plan, np.ndarray]:
        """Return the search plans [round, active arms - 1, side] and the pulls per arm [round, active arms - 1].

        The arguments are those of `ops.search.plan`, and broadcast to the shape of the plans.
        """

    @abc.abstractmethod
    def create_learner(self, schedule: GridSchedule) -> GridLearner:
        """Return the learner that executes `plan_rounds`."""

    @property
    def interval_count(self) -> int:
        """The number n of grid intervals in [0, upper]."""
        name = type(self).__name__
        if self.epsilon >= self.upper:
            raise ValueError(
                f"{name}.epsilon must be below upper={self.upper:g}, since otherwise every arm is a correct answer, "
                f"but is {self.epsilon:g}"
            )
        count = (int(self.resolution) + 1) * float(self.upper) / float(self.epsilon) * (1 - 1e-12)
        if count > search.MAX_SIZE - 2:
            raise ValueError(f"{name} requires (resolution + 1) · upper / epsilon below 2^30, but it is {count:.3g}")
        return math.ceil(count)

    def create_gap_calculator(self, arms: Distributions) -> GapCalculator:
        """Return the gap calculator for validated `arms`. Raise ValueError if a quantile is outside [0, upper]."""
        spacing, quantiles = self.upper / self.interval_count, arms.compute_quantiles(self.quantile, upper=False)
        outside = np.flatnonzero((quantiles < -1e-12 * self.upper) | (quantiles > self.upper * (1 + 1e-12)))
        if outside.size:
            remedy = "shift the rewards" if quantiles.min() < 0 else "increase upper"
            raise ValueError(
                f"the {self.quantile:g}-quantile of arm {outside[0]} is {quantiles[outside[0]]:g}, outside "
                f"[0, upper={self.upper:g}], where {type(self).__name__} cannot distinguish arms; {remedy}"
            )
        return GapCalculator(arms, self.quantile, self.epsilon, self.upper, spacing, self.resolution * spacing)

    def get_last_round(self, gap: float) -> float:
        """Return the round by which `gap` is resolved if no search fails. It is infinite for a gap of 0."""
        return math.floor(math.log2(min(self.quantile, 1 - self.quantile) / gap)) + 2 if gap > 0 else math.inf

    def plan_rounds(self, num_arms: int) -> tuple[np.ndarray, search.Plan, np.ndarray]:
        """Return the levels [round, side], followed by the two results of `plan_searches`."""
        first_width = min(self.quantile, 1 - self.quantile)
        if first_width < 1e-9:
            raise ValueError(
                f"{type(self).__name__}.quantile must be at least 1e-9 from 0 and 1, but is {self.quantile}"
            )
        widths = first_width * 0.5 ** np.arange(MAX_ROUNDS)[:, None, None]
        levels = self.quantile + widths * [-0.5, 0.5]
        failure_probabilities = self.delta * widths / (2 * np.arange(1, num_arms + 1)[:, None])
        return levels[:, 0], *self.plan_searches(self.interval_count + 2, levels, widths / 2, failure_probabilities)

    def get_default_budget(self, pull_by_pull: bool) -> int:
        return 10**8 if pull_by_pull else 10**15

    def prepare(self, num_arms: int, budget: int, pull_by_pull: bool) -> GridLearner:
        levels, plans, pulls_per_arm = self.plan_rounds(num_arms)
        if pull_by_pull:
            if budget > MAX_INT32 // 2:
                raise ValueError(
                    f"budget must be at most {MAX_INT32 // 2:,} when every pull is drawn, but is {budget:,}"
                )
            queries, needed = (np.minimum(counts, budget).astype(np.int32) for counts in (plans.queries, plans.needed))
            plans = plans.replace(queries=queries, needed=needed)
        active_counts = np.arange(1, num_arms + 1)
        is_representable = pulls_per_arm * active_counts < float(_SATURATED_COST)
        is_representable[-1] = False  # Every run stops before the last round.
        arm_costs = np.minimum(pulls_per_arm, float(_SATURATED_COST)).astype(np.int64)
        round_costs = np.where(is_representable, arm_costs * active_counts, _SATURATED_COST)
        counters = (
            WideCounter.from_integers(np.asarray(counts, np.int64)) for counts in (arm_costs, round_costs, budget)
        )
        return self.create_learner(GridSchedule(self.upper, self.resolution, levels, plans, *counters))

    def analyze_instance(self, arms: Distributions, learner: GridLearner) -> InstanceAnalysis:
        calculator, schedule, budget = self.create_gap_calculator(arms), learner.schedule, learner.max_pulls
        gap = calculator.compute_instance_gap(relative_tolerance=1e-3)  # It only estimates the number of rounds.
        last_round = self.get_last_round(gap)
        cumulative_costs = np.cumsum(schedule.round_costs.exact().astype(float), axis=0)
        warning = None
        if gap == 0:
            warning = (
                "this instance is unsolvable, because its gap is 0, so runs will exhaust their budget. "
                "The usual cause is a CDF that is flat at the quantile; otherwise increase epsilon or resolution"
            )
        elif arms.num_arms > 1 and cumulative_costs[int(min(last_round, MAX_ROUNDS)) - 1, -1] > budget:
            warning = f"the instance gap of {gap:.3g} may require {last_round} rounds, which exceed budget={budget:,}"
        # A run that has not stopped has at least two active arms.
        affordable_round_count = int((cumulative_costs[:, min(1, arms.num_arms - 1)] <= budget).sum())
        round_count = int(min(last_round, affordable_round_count))
        has_large_blocks = schedule.plans.queries[:round_count].max(initial=0) > search.MAX_FLOAT32_QUERIES
        needs_float64 = has_large_blocks or exceeds_float32_resolution(arms, self.quantile, calculator.spacing)
        return InstanceAnalysis(calculator.acceptable, warning, needs_float64)

    def analyze_unknown_instance(self) -> InstanceAnalysis:
        return super().analyze_unknown_instance()._replace(needs_float64=self.interval_count > 2**22)
