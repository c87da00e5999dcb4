"""Successive elimination for quantiles."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.quantile.round_robin import RoundRobinIdentifier
from jaxbandits.algorithms.quantile.sequential import LOWER, UPPER
from jaxbandits.ops import count_true, find_first_max, indices


class QuantileElimination(RoundRobinIdentifier):
    """Identifies the arm with the best quantile from full rewards, by round-robin pulls and successive elimination.

    An arm is eliminated when its upper bound is at most the largest lower bound, which is the leader's. There is no
    tolerance, so a run cannot resolve a tie between the best arms.

    The rule and its radius after s pulls, sqrt(ln(4 K s² / δ) / 2s), are recalled from Nikolakakis et al. (2021). The
    rounding of ranks and the treatment of the leader are ours. See `SequentialIdentifier` for `quantile` and `delta`.
    """

    def list_bounds(self) -> list[tuple[float, int]]:
        return [(self.quantile, LOWER), (self.quantile, UPPER)]

    def compute_radius(self, pull_counts: Array, level: float, log_inverse_alpha: Array) -> Array:
        return jnp.sqrt((math.log(4) + 2 * jnp.log(pull_counts) + log_inverse_alpha) / (2 * pull_counts))

    def eliminate_arms(self, bounds: Sequence[Array], active: Array) -> tuple[Array, Array, Array]:
        lower, upper = bounds
        leader, max_lower = find_first_max(lower, active)
        remaining = active & ((upper > max_lower) | (indices(len(lower)) == leader))
        return remaining, leader, count_true(remaining) == 1
