"""The rewards that an environment with a `reward_delay` has drawn but not yet delivered."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.reward_arrivals import RewardArrivals
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.core.pytree import Struct
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream, get_row, indices, set_row


class PendingRewards(Struct):
    """The pulls of the last R rounds, in ring buffers [R, M] whose row for round t is t % R."""

    due_times: Array
    """int32: the round at whose end the reward arrives, or -1 if the agent did not pull."""
    arms: Array
    rewards: Array
    collided: Array | None
    sensed_rewards: Array | None

    @classmethod
    def from_spec(cls, spec: ProblemSpec) -> Self | None:
        """Return empty buffers, or None if rewards are not delayed."""
        if spec.reward_delay is None:
            return None
        shape = spec.reward_delay.max_delay + 1, spec.shape[0]
        return cls(
            due_times=jnp.full(shape, -1, jnp.int32),
            arms=jnp.zeros(shape, jnp.int32),
            rewards=jnp.zeros(shape, spec.rewards.dtype),
            collided=jnp.zeros(shape, bool) if spec.collisions else None,
            sensed_rewards=jnp.zeros(shape, spec.rewards.dtype) if spec.sensing else None,
        )

    def advance(self, context: RoundContext, samples: Samples, key: Array) -> tuple[Self, RewardArrivals]:
        """Store the `samples` of this round, and return the rewards that arrive by its end. `key` is the run's."""
        time, model, (row_count, num_agents) = context.time, context.facts.reward_delay, self.arms.shape
        assert model is not None
        agents, draws = indices(num_agents), RandomStream.from_key(key, "reward delay").select_round(time)
        due_times = jnp.where(samples.taken, time + model.draw_delays(draws, agents, agents), -1)
        new_row = type(self)(due_times, samples.arms, samples.rewards, samples.collided, samples.sensed_rewards)
        pending = set_row(self, time % row_count, new_row)
        if model.is_uniform:
            row = get_row(pending, (time - model.fixed) % row_count)
            rows, ages = jax.tree.map(lambda values: values[None], row), jnp.reshape(model.fixed, 1)
        else:
            rows, ages = pending, (time - indices(row_count)) % row_count
        is_due = rows.due_times == time
        return pending, RewardArrivals(is_due, rows.arms, rows.rewards, ages, rows.collided, rows.sensed_rewards)
