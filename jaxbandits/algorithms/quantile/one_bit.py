"""Best-quantile identification from one bit per pull (Lau and Scarlett, ALT 2025)."""

import numpy as np
from jax import Array

from jaxbandits.algorithms.quantile.grid import GridIdentifier
from jaxbandits.algorithms.quantile.grid_learner import GridLearner, GridSchedule
from jaxbandits.core.pytree import static
from jaxbandits.environments.feedback import OneBitFeedback
from jaxbandits.ops import get_row
from jaxbandits.ops import search as noisy_search


class OneBitQuantile(GridIdentifier):
    """Identifies the arm with the best quantile when a pull returns only whether the reward is at most a threshold.

    The algorithm chooses the thresholds, and obtains each confidence interval from two noisy binary searches. It is
    Algorithm 1 of Lau and Scarlett (ALT 2025). The paper allows any search that meets its guarantee and gives no
    constants, so the searches are ours. See `GridIdentifier` for `quantile`, `epsilon`, `delta`, `upper` and
    `resolution`.

    Args:
        search: The method of `ops.search`: "walk", "bisect", or "auto" for the one with fewer pulls in each round.

    Examples:
        >>> import jaxbandits as jb
        >>> algorithm = jb.OneBitQuantile(quantile=0.5, epsilon=0.1, delta=0.05, upper=1.0, search="walk")
        >>> data = jb.identify(algorithm, jb.Environment(jb.arms.Constant([0.32, 0.72])), runs=1).data
        >>> data.answer.item(), data.pulls.item()
        (1, 4488)
    """

    sees_rewards = False

    search: str = static("auto", choices=noisy_search.METHODS)

    def plan_searches(
        self, size: int, levels: np.ndarray, margins: np.ndarray, failure_probabilities: np.ndarray
    ) -> tuple[noisy_search.Plan, np.ndarray]:
        plans = noisy_search.plan(size, levels, margins, failure_probabilities, self.search)
        return plans, plans.cost.sum(axis=-1)

    def create_learner(self, schedule: GridSchedule) -> GridLearner:
        return _NoisySearchLearner(schedule)


class _NoisySearchLearner(GridLearner):
    """Locates each level by a noisy binary search over blocks of one-bit queries."""

    def search_levels(self, plan: noisy_search.Plan, feedback: OneBitFeedback, time: Array) -> Array:
        def is_high(points: Array, block_index: Array) -> Array:
            return feedback.has_min_ones(
                plan.needed, plan.queries, self.schedule.compute_thresholds(points), block_index
            )

        # These loop bounds cover any number of active arms, so all runs of a tile share them.
        step_counts = get_row(self.schedule.plans.steps, time)
        return noisy_search.run(plan, is_high, step_counts.max(), (step_counts == 0).any())
