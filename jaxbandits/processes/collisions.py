"""Detection of collisions, and the totals of a run in which agents can collide."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Struct
from jaxbandits.environments.environment import Instance
from jaxbandits.ops import CompensatedSum, WideCounter, count_true, gather, scatter_add
from jaxbandits.ops.choice import MAX_ARMS_FOR_ONE_HOT


class RoundCollisions(Struct):
    """The collisions of one round, and its regret against the best assignment."""

    collided: Array
    """bool [M]: the active agents whose arm another active agent pulls too."""
    regret: Array
    agent_regret: Array
    """[M]: the division of `regret` among the agents."""

    @classmethod
    def from_pulls(cls, instance: Instance, time: Array, active: Array, choices: Array) -> Self:
        """Return the outcome of round `time`, in which the `active` agents [M] pull `choices` [M]."""
        assert instance.best_assignment is not None
        collided = _find_collisions(active, choices, instance.spec.shape[1])
        row = None if instance.mean_schedule is None else instance.mean_schedule.find_row(time)
        regrets = instance.best_assignment.compute_regret(row, active, jnp.where(active & ~collided, choices, -1))
        # Adding `0 * gaps` preserves the NaN from `Instance.propagate_invalid`.
        return cls(collided, *(regret + 0 * instance.gaps[0, 0] for regret in regrets))


class CollisionTotals(Struct):
    """The running totals of `RoundCollisions`."""

    pull_count: WideCounter
    """The number of pulls that collided."""
    regret: CompensatedSum
    """Kept apart from `agent_regret`, whose entries can be large and of opposite signs."""
    agent_regret: CompensatedSum

    @classmethod
    def zeros(cls, num_agents: int) -> Self:
        """Return the totals before the first round."""
        return cls(WideCounter.zeros(), CompensatedSum.zeros((), float), CompensatedSum.zeros((num_agents,), float))

    def add_rounds(self, outcome: RoundCollisions, round_count: Array | int) -> Self:
        """Return the totals after `round_count` rounds with the same `outcome`."""
        pull_count, weight = count_true(outcome.collided), jnp.asarray(round_count).astype(float)
        return type(self)(
            self.pull_count.add_counter(WideCounter.from_product(pull_count, round_count)),
            self.regret.add(weight * outcome.regret),
            self.agent_regret.add(weight * outcome.agent_regret),
        )


def _find_collisions(active: Array, choices: Array, num_arms: int) -> Array:
    """Return the mask [M] of the `active` agents whose entry of `choices` equals that of another active agent."""
    pulled_arms = jnp.where(active, choices, -1)
    if len(choices) <= MAX_ARMS_FOR_ONE_HOT:
        return active & (count_true(pulled_arms[:, None] == pulled_arms[None, :], 1) > 1)
    agent_counts = scatter_add(jnp.zeros(num_arms, jnp.int32), pulled_arms, jnp.int32(1))
    return active & (gather(agent_counts, jnp.clip(choices, 0, num_arms - 1)) > 1)
