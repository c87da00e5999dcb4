"""Confidence intervals and candidate sets for algorithms that eliminate arms."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.algorithms.traffic import Traffic
from jaxbandits.core.pytree import Struct
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import Tally, count_true, find_first_true, one_hot


def compute_intervals(known: Tally, level: Array) -> tuple[Array, Array]:
    """Return the bounds mean ± sqrt(`level` / n) of each arm, which are infinite if its sample count n is 0."""
    inverse_counts = 1 / known.counts.astype(float)
    # `minimum` and `maximum` prevent 0 * inf in the mean and in the radius.
    means = known.sums.value.astype(float) * jnp.minimum(inverse_counts, 1)
    radii = jnp.sqrt(jnp.maximum(level, jnp.finfo(inverse_counts.dtype).tiny) * inverse_counts)
    return means - radii, means + radii


def find_dominated_arms(lower: Array, upper: Array, candidates: Array) -> Array:
    """Return the mask [..., K] of the `candidates` whose upper bound is below another candidate's lower bound."""
    return candidates & (upper < jnp.where(candidates, lower, -jnp.inf).max(-1, keepdims=True))


def has_dominated_arm(lower: Array, upper: Array, candidates: Array) -> Array:
    """Return `find_dominated_arms(lower, upper, candidates).any(-1)`, computed in a single reduction."""
    bounds = jnp.where(candidates, lower, -jnp.inf), jnp.where(candidates, upper, jnp.inf)
    initial = np.array(-np.inf, lower.dtype), np.array(np.inf, lower.dtype)
    max_lower, min_upper = lax.reduce(
        bounds, initial, lambda a, b: (lax.max(a[0], b[0]), lax.min(a[1], b[1])), (lower.ndim - 1,)
    )
    return min_upper < max_lower


class Candidates(Struct):
    """The arms that have not been eliminated: either one set that all agents share, or one set per agent."""

    mask: Array
    """bool [K] if shared, and otherwise [M, K]."""
    is_singleton: Array
    """bool scalar if shared, and otherwise [M]: whether exactly one arm remains."""

    @classmethod
    def from_mask(cls, mask: Array) -> Self:
        """Return the candidates for a `mask` of shape [K] or [M, K]."""
        return cls(jnp.asarray(mask), count_true(mask, -1) == 1)

    def remove_arms(self, is_dominated: Array, spec: ProblemSpec) -> tuple["Candidates", Traffic]:
        """Remove the arms flagged in `is_dominated` [M, K]. Each removal from a shared set costs one notice."""
        if self.mask.ndim == 2:
            return Candidates.from_mask(self.mask & ~is_dominated), Traffic.none(spec)
        removed = is_dominated.any(0)
        # If the agents together flag every candidate, only the flags of the first agent that has any are applied.
        is_first_agent = one_hot(find_first_true(is_dominated.any(1)), len(is_dominated))
        removed_by_first_agent = (is_dominated & is_first_agent[:, None]).any(0)
        removed = jnp.where((self.mask & ~removed).any(), removed, removed_by_first_agent)
        return Candidates.from_mask(self.mask & ~removed), Traffic.notices(count_true(removed), spec)

    def get_fixed_arms(self, spec: ProblemSpec) -> tuple[Array, Array]:
        """Return whether every agent has exactly one candidate, and each agent's first candidate [M]."""
        return (self.is_singleton | ~spec.present).all(), jnp.broadcast_to(find_first_true(self.mask), spec.shape[:1])
