"""A compact layout of per-arm tables, whose width is that of the largest arm set instead of the number of arms."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.padding import Ragged
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import is_traced
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import gather, indices


class CompactArmSets(Ragged):
    """The mapping between full tables [M, K] and compact tables [M, S], where S is the size of the largest arm set."""

    arms: Leaf
    """int32 [M, S]: the arms of each agent in ascending order, followed by padding."""
    mask: Leaf
    """bool [M, S]: false for the padding of an arm set with fewer than S arms."""
    columns: Leaf
    """int32 [M, K]: the column of each arm in a compact table, or -1 if the arm is not in the agent's set."""

    @classmethod
    def from_spec(cls, spec: ProblemSpec) -> Self:
        """Build the mapping on the host. If `spec.arm_sets` is traced, S equals K."""
        arm_sets = spec.arm_sets
        if is_traced(arm_sets):
            all_arms = jnp.broadcast_to(indices(spec.shape[1]), spec.shape)
            return cls(all_arms, arm_sets, jnp.where(arm_sets, all_arms, -1))
        arms = np.argsort(~arm_sets, axis=1, stable=True)[:, : arm_sets.sum(1).max()].astype(np.int32)
        columns = np.where(arm_sets, arm_sets.cumsum(1) - 1, -1).astype(np.int32)
        return cls(arms, np.take_along_axis(arm_sets, arms, 1), columns)

    def get_flat_indices(self, agents: Array, arms: Array) -> Array:
        """Return the index of each (agent, arm) in a flattened compact table, or -1 if the agent lacks the arm."""
        row_offsets = indices(len(self.columns))[:, None] * self.arms.shape[1]
        return gather(jnp.where(self.columns >= 0, row_offsets + self.columns, -1), agents, arms)

    def compress_table(self, table: Array) -> Array:
        """Convert a full table [M, K] to a compact table [M, S]."""
        return gather(table, indices(len(table))[:, None], self.arms)

    def expand_table(self, table: Array) -> Array:
        """Convert a compact table [M, S] to a full table [M, K], with zeros outside the arm sets."""
        entries = gather(table, indices(len(table))[:, None], jnp.maximum(self.columns, 0))
        return jnp.where(self.columns >= 0, entries, 0)
