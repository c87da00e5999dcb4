"""The rewards that reach the agents in one round of an environment with a `reward_delay`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.core.pytree import Struct


class RewardArrivals(Struct):
    """The rewards that arrive by the end of one round, as passed to `Algorithm.learn_delayed`.

    Each of the R rows holds pulls of one earlier round. R is 1 under a fixed delay.
    """

    mask: Array
    """bool [R, M]: the pulls whose reward arrives. The other entries of `arms` and `rewards` must be ignored."""
    arms: Array
    """int32 [R, M]."""
    rewards: Array
    """[R, M], with the dtype of `Samples.rewards`."""
    ages: Array
    """int32 [R]: the number of rounds since the pulls of each row. No two are equal."""
    collided: Array | None = None
    """bool [R, M], as in `Samples`. An agent learns of a collision when the reward of that pull arrives."""
    sensed_rewards: Array | None = None
    """[R, M], as in `Samples`."""

    def fold[CarryT](
        self, function: Callable[[CarryT, RoundContext, Samples], CarryT], carry: CarryT, context: RoundContext
    ) -> CarryT:
        """Apply `carry = function(carry, context, samples)` until every reward has been passed, and return `carry`.

        Each call has at most one sample per agent, the oldest first, and a `context` with independent random streams.
        """

        def apply_to_rows(carry: CarryT, context: RoundContext, is_selected: Array) -> CarryT:
            arms, rewards, ages, sensed_rewards = jax.tree.map(
                lambda table: jnp.where(is_selected, table, 0).sum(0, dtype=table.dtype),
                (self.arms, self.rewards, self.ages[:, None], self.sensed_rewards),
            )
            collided = None if self.collided is None else (is_selected & self.collided).any(0)
            samples = Samples.from_environment(is_selected.any(0), arms, rewards, context.facts)
            return function(
                carry, context, samples.replace(ages=ages, collided=collided, sensed_rewards=sensed_rewards)
            )

        def apply_to_oldest(loop: tuple[CarryT, Array, Array]) -> tuple[CarryT, Array, Array]:
            carry, remaining, call_index = loop
            max_ages = jnp.where(remaining, self.ages[:, None], -1).max(0)
            is_oldest = self.ages[:, None] == max_ages[None, :]
            repeated = context.replace(
                draws=context.draws.select_repetition(call_index),
                channel=context.channel and context.channel.select_repetition(call_index),
            )
            return apply_to_rows(carry, repeated, is_oldest), remaining & ~is_oldest, call_index + 1

        if len(self.mask) == 1:
            return apply_to_rows(carry, context, self.mask)
        return lax.while_loop(lambda loop: loop[1].any(), apply_to_oldest, (carry, self.mask, jnp.int32(0)))[0]
