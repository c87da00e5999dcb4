"""QPAC: quantile elimination with a tolerance in probability (Szörényi et al., ICML 2015)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.quantile.round_robin import RoundRobinIdentifier
from jaxbandits.algorithms.quantile.sequential import LOWER, UPPER
from jaxbandits.core.validation import parameter
from jaxbandits.ops import count_true, find_first_max, find_first_true, indices


class QPAC(RoundRobinIdentifier):
    """Identifies an arm with a near-optimal quantile from full rewards, by round-robin pulls and elimination.

    An arm is eliminated when the upper bound on its (q + ρ)-quantile is below the lower bound on the q-quantile of
    another arm. It is returned when the lower bound on its (q + ρ)-quantile reaches the upper bounds on the q-quantiles
    of all other active arms.

    This is the algorithm of Szörényi et al. (ICML 2015), with the two changes in the code of Howard and Ramdas: an arm
    is not compared with itself, and the last active arm is returned. See `SequentialIdentifier` for `quantile` and
    `delta`.

    Args:
        slack: The tolerance ρ, at least 0. It is in probability, not in units of reward: an answer is correct if its
            (q + ρ)-quantile is at least the best q-quantile.
    """

    _: KW_ONLY
    slack: float = parameter(0.0, at_least=0, tuned=False)

    @property
    def level_slack(self) -> float:
        return self.slack

    def list_bounds(self) -> list[tuple[float, int]]:
        return [(level, sign) for level in (self.quantile, self.quantile + self.slack) for sign in (LOWER, UPPER)]

    def eliminate_arms(self, bounds: Sequence[Array], active: Array) -> tuple[Array, Array, Array]:
        lower, upper, slack_lower, slack_upper = bounds
        leader, max_lower = find_first_max(lower, active)
        top_arm, max_upper = find_first_max(upper, active)
        is_top_arm = indices(len(lower)) == top_arm
        _, second_upper = find_first_max(upper, active & ~is_top_arm)
        is_accepted = active & (slack_lower >= jnp.where(is_top_arm, second_upper, max_upper))
        remaining = active & (slack_upper >= max_lower)
        answer = jnp.where(is_accepted.any(), find_first_true(is_accepted), leader)
        return remaining, answer, is_accepted.any() | (count_true(remaining) == 1)
