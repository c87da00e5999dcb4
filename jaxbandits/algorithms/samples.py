"""The observations of one round, and their conversion to per-arm counts and sums."""

from typing import Self

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jaxbandits.core.pytree import Struct
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import CompensatedSum, Tally, count_routed, one_hot, scatter_add
from jaxbandits.ops.choice import MAX_ARMS_FOR_ONE_HOT


class Samples(Struct):
    """The arm and the reward of each agent in one round, as passed to `Algorithm.learn` and `Protocol.share`.

    The methods `own`, `pooled` and `delivered` convert the samples to an `ops.Tally` (counts and reward sums per arm),
    which can be added to a running `Tally` with `+`.
    """

    taken: Array
    """bool [M]: the agents that have a sample. The other agents' entries of `arms` and `rewards` must be ignored."""
    arms: Array
    """int32 [M]: the arm that each agent pulled."""
    rewards: Array
    """[M]: the reward that each agent observed. It is int32 if rewards are 0 or 1, and float otherwise."""
    needed_arms: Array | None = None
    """bool [M, K]: under an eliminating policy, the arms of which each agent still needs samples.

    None means all arms in the agent's arm set.
    """
    binary_rewards: Array | None = None
    """The same array object as `rewards` if that contains only 0 and 1, which enables a faster summation.

    The two are compared by identity, so `replace(rewards=...)` disables the fast path.
    """
    ages: Array | None = None
    """int32 [M]: the number of rounds since each pull if the environment has a `reward_delay`, and otherwise None."""
    collided: Array | None = None
    """bool [M]: the agents whose arm another agent pulled too, and whose reward is therefore 0.

    None unless the environment has `collisions`.
    """
    sensed_rewards: Array | None = None
    """[M]: the reward that each agent would have earned without a collision. None unless `collisions` is "sensing"."""

    @classmethod
    def from_environment(cls, taken: Array, arms: Array, rewards: Array, spec: ProblemSpec) -> Self:
        """Return the samples of one round, with `rewards` converted to `spec.rewards.dtype`."""
        rewards = rewards.astype(spec.rewards.dtype)
        return cls(taken, arms, rewards, binary_rewards=rewards if rewards.dtype == jnp.int32 else None)

    @classmethod
    def from_draws(cls, taken: Array, arms: Array, draws: Array, collided: Array | None, spec: ProblemSpec) -> Self:
        """Return what the agents observe of the arms' `draws` [M]. `collided` is None unless `spec.collisions`."""
        if collided is None:
            return cls.from_environment(taken, arms, draws, spec)
        samples = cls.from_environment(taken, arms, jnp.where(collided, 0, draws), spec)
        sensed_rewards = draws.astype(spec.rewards.dtype) if spec.sensing else None
        return samples.replace(collided=collided, sensed_rewards=sensed_rewards)

    def cast_rewards(self, dtype: DTypeLike) -> Self:
        """Return the samples with rewards of `dtype`, such as `spec.received_dtype`."""
        return self.replace(rewards=self.rewards.astype(dtype))

    def own(self, num_arms: int) -> Tally:
        """Return a tally [M, K] whose row m contains only the sample of agent m. K is `num_arms`."""
        is_pulled = one_hot(self._pulled_arms, num_arms)
        if self._successful_arms is None:
            return Tally.of(is_pulled, self._summable_rewards[:, None])
        return Tally(
            is_pulled.astype(jnp.int32), CompensatedSum(one_hot(self._successful_arms, num_arms).astype(jnp.int32))
        )

    def pooled(self, num_arms: int) -> Tally:
        """Return a tally [K] of the samples of all agents. K is `num_arms`."""
        if num_arms <= MAX_ARMS_FOR_ONE_HOT:
            return self.own(num_arms).pooled()
        empty = Tally.zeros((num_arms,), self._summable_rewards.dtype)
        counts = scatter_add(empty.counts, self._pulled_arms, jnp.int32(1))
        sums = scatter_add(empty.sums.value, self._pulled_arms, self._summable_rewards)
        return Tally(counts, CompensatedSum.from_value(sums))

    def delivered(self, routes: Array, num_arms: int) -> Tally:
        """Return the samples that each agent receives.

        Args:
            routes: bool [M, M]. Agent y receives the sample of agent x if `routes[x, y]`. Set the diagonal to include
                each agent's sample in its row of the result.
            num_arms: K.

        Returns:
            A tally [M, K] with one row per receiver.
        """
        if self._successful_arms is None:
            sent_sums = self.own(num_arms).sums.value
            sums = jnp.where(routes[:, :, None], sent_sums[:, None, :], 0).sum(0, dtype=sent_sums.dtype)
        else:
            sums = count_routed(routes, self._successful_arms, num_arms)
        return Tally(count_routed(routes, self._pulled_arms, num_arms), CompensatedSum.from_value(sums))

    @property
    def _pulled_arms(self) -> Array:
        """`arms`, with -1 for agents without a sample."""
        return jnp.where(self.taken, self.arms, -1)

    @property
    def _summable_rewards(self) -> Array:
        """`rewards`, with booleans and narrow integers widened to int32 so that sums do not overflow."""
        return self.rewards if jnp.issubdtype(self.rewards.dtype, jnp.floating) else self.rewards.astype(jnp.int32)

    @property
    def _successful_arms(self) -> Array | None:
        """For binary rewards, the pulled arms with reward 1 and otherwise -1. Counting these is faster than summing."""
        return jnp.where(self.rewards > 0, self._pulled_arms, -1) if self.rewards is self.binary_rewards else None
