"""QLUCB: the LUCB rule for quantiles (Howard and Ramdas)."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.quantile.bound_buffers import BoundBuffers
from jaxbandits.algorithms.quantile.confidence_radii import compute_dkw_radius, compute_stitched_radius
from jaxbandits.algorithms.quantile.sequential import LOWER, UPPER, Decisions, SequentialIdentifier
from jaxbandits.core.pytree import static
from jaxbandits.core.validation import MAX_INT32, parameter
from jaxbandits.ops import find_first_true, gather, indices, select

_LOOKAHEAD = 128
"""The pulls that are tested at once. The challenger often changes sooner."""

type _Candidate = tuple[Array, Array]
"""An arm and the value of one of its bounds."""


class QLUCB(SequentialIdentifier):
    """Identifies the arm with the best quantile from full rewards, by alternating between a leader and a challenger.

    The leader has the largest lower bound, and the challenger has the largest upper bound among the other arms. After
    one pull of every arm, the two are pulled alternately until the leader's lower bound reaches the challenger's upper
    bound.

    This follows the code of Howard and Ramdas. See `SequentialIdentifier` for `quantile` and `delta`.

    Args:
        slack: The tolerance ρ in probability, at least 0. An answer is correct if its (q + ρ)-quantile is at least the
            best q-quantile.
        radius: "stitched" for the confidence sequence of Howard and Ramdas, or "dkw" for the wider one of `QPAC`.
    """

    _: KW_ONLY
    slack: float = parameter(0.0, at_least=0, tuned=False)
    radius: str = static("stitched", choices=("stitched", "dkw"))

    @property
    def level_slack(self) -> float:
        return self.slack

    def list_bounds(self) -> list[tuple[float, int]]:
        return [(self.quantile + self.slack, LOWER), (self.quantile, UPPER)]

    def compute_radius(self, pull_counts: Array, level: float, log_inverse_alpha: Array) -> Array:
        if self.radius == "dkw":
            return compute_dkw_radius(pull_counts, log_inverse_alpha)
        return compute_stitched_radius(pull_counts, level, log_inverse_alpha)

    def schedule_first_arms(self, num_arms: int) -> Array:
        return indices(num_arms) == 0

    def count_pulls_per_test(self, decisions: Decisions) -> Array:
        return jnp.int32(1)

    def count_next_pulls(self, decisions: Decisions, buffers: BoundBuffers, max_test_count: Array) -> Array:
        arms, scheduled, leader = indices(len(decisions.active)), decisions.scheduled, decisions.stopping.answer
        pulls_since_first_round = decisions.total_pulls - len(arms)
        is_next = (arms == leader).astype(jnp.int32) ^ (~pulls_since_first_round & 1)

        # While the leader and the challenger alternate, the bounds of all other arms are constant.
        challenger = find_first_true(scheduled & (arms != leader))
        pair = jnp.where(indices(2) == 0, leader, jnp.minimum(challenger, len(arms) - 1))
        pull_counts = (gather(2 * decisions.arm_pulls + is_next, pair)[:, None] + indices(_LOOKAHEAD)[None] + 1) >> 1
        bounds = buffers.get_bounds(pair, pull_counts)
        leader_lower, challenger_lower, challenger_upper = bounds[0, 0], bounds[1, 0], bounds[1, 1]
        other_arms, other_bounds = _find_best(decisions.bounds, ~scheduled[:, None])
        is_unchanged = (
            _precedes((leader, leader_lower), (challenger, challenger_lower))
            & _precedes((leader, leader_lower), (other_arms[0], other_bounds[0]))
            & _precedes((challenger, challenger_upper), (other_arms[1], other_bounds[1]))
            & (leader_lower < challenger_upper)
        )
        buffered_count = jnp.where(scheduled, 2 * (buffers.ends - decisions.arm_pulls) - is_next, _LOOKAHEAD).min()
        pull_count = jnp.minimum(find_first_true(~is_unchanged[:-1]) + 1, jnp.minimum(buffered_count, max_test_count))
        return jnp.where(scheduled, jnp.where(pulls_since_first_round < 0, 1, (pull_count + is_next) >> 1), 0)

    def update_decisions(self, decisions: Decisions) -> Decisions:
        (lower, upper), arms = decisions.bounds.T, indices(len(decisions.active))
        leader, leader_lower = _find_best(lower, decisions.active)
        challenger, challenger_upper = _find_best(upper, arms != leader)
        has_pulled_all = decisions.total_pulls >= len(arms)
        scheduled = jnp.where(has_pulled_all, (arms == leader) | (arms == challenger), arms == decisions.total_pulls)
        stopping = decisions.stopping.replace(
            is_found=has_pulled_all & (leader_lower >= challenger_upper), answer=leader
        )
        return decisions.replace(scheduled=scheduled, stopping=stopping)


def _precedes(first: _Candidate, second: _Candidate) -> Array:
    """Return whether `first` has the larger value, or an equal value and the lower arm index."""
    return (first[1] > second[1]) | ((first[1] == second[1]) & (first[0] < second[0]))


def _find_best(values: Array, mask: Array) -> _Candidate:
    """Return the candidate of `values` [K, ...] that precedes all others under `mask`, in a single reduction."""
    worst = jnp.int32(MAX_INT32), jnp.array(-jnp.inf, values.dtype)
    candidates = select(mask, (lax.broadcasted_iota(jnp.int32, values.shape, 0), values), worst)
    return lax.reduce(candidates, worst, lambda left, right: select(_precedes(left, right), left, right), (0,))
