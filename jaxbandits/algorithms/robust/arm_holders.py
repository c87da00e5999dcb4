"""Counts of the agents that hold each arm."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import count_true


class ArmHolders(NamedTuple):
    """The arm sets and their sizes, excluding padded agents and arms. All counts are floats."""

    mask: Array
    """bool [M, K]: whether the agent holds the arm."""
    counts: Array
    """[K]: L_k, or 1 for an arm that no agent holds."""
    min_count: Array
    """L_min."""
    num_agents: Array
    num_arms: Array
    """The number of arms that at least one agent holds."""

    @classmethod
    def from_spec(cls, spec: ProblemSpec) -> Self:
        """Count the holders in `spec.arm_sets`."""
        mask = jnp.asarray(spec.arm_sets) & spec.present[:, None]
        counts = count_true(mask, 0).astype(float)
        min_count = jnp.where(counts > 0, counts, jnp.inf).min()
        return cls(
            mask=mask,
            counts=jnp.maximum(counts, 1),
            min_count=min_count,
            num_agents=spec.num_agents.astype(float),
            num_arms=count_true(counts > 0).astype(float),
        )

    def pool_values(self, values: Array) -> Array:
        """Return the sum [K] of `values` [M, K] over the holders of each arm."""
        return jnp.where(self.mask, values, 0).sum(0)
