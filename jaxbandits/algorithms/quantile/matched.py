"""The full-reward baseline that differs from `OneBitQuantile` only in its feedback."""

import numpy as np
from jax import Array

from jaxbandits.algorithms.quantile.grid import GridIdentifier
from jaxbandits.algorithms.quantile.grid_learner import GridLearner, GridSchedule
from jaxbandits.environments.feedback import FullFeedback, OneBitFeedback
from jaxbandits.ops import search


class MatchedQuantile(GridIdentifier):
    """`OneBitQuantile` with full rewards: two order statistics of one fresh sample replace an arm's two searches.

    This baseline is ours. Its estimates have the same guarantee as the searches, so the difference in pulls is the cost
    of one-bit feedback alone. See `GridIdentifier` for `quantile`, `epsilon`, `delta`, `upper` and `resolution`.
    """

    def plan_searches(
        self, size: int, levels: np.ndarray, margins: np.ndarray, failure_probabilities: np.ndarray
    ) -> tuple[search.Plan, np.ndarray]:
        from scipy.special import ndtri  # SciPy is slow to import.

        block_sizes, _ = search.block(levels, margins, -ndtri(failure_probabilities / 2))
        sample_sizes = block_sizes.max(axis=-1, keepdims=True) + np.zeros(2)  # Both sides share one sample.
        plans = search.plan(size, levels, margins, failure_probabilities, "bisect")
        return plans.replace(queries=sample_sizes, needed=search.round_up(sample_sizes * levels)), sample_sizes[..., 0]

    def create_learner(self, schedule: GridSchedule) -> GridLearner:
        return _OrderStatisticLearner(schedule)


class _OrderStatisticLearner(GridLearner):
    """Locates two order statistics on the grid by noiseless bisection."""

    def search_levels(self, plan: search.Plan, feedback: OneBitFeedback, time: Array) -> Array:
        assert isinstance(feedback, FullFeedback)
        is_at_most = feedback.sample_order_statistics(plan.needed, plan.queries[0])
        return search.run(plan, lambda points, _: is_at_most(self.schedule.compute_thresholds(points)))
