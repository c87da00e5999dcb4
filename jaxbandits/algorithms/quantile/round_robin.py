"""The base class of the full-reward baselines that pull all active arms in round-robin order."""

import abc
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.quantile.bound_buffers import BLOCK_SIZE, BoundBuffers
from jaxbandits.algorithms.quantile.sequential import Decisions, SequentialIdentifier
from jaxbandits.ops import count_true, find_first_true, indices

_MAX_ARMS_FOR_WHOLE_BLOCK, _LOOKAHEAD = 8, 64
"""With more arms, only this many rounds are tested at once, since each elimination discards the later tests."""


class RoundRobinIdentifier(SequentialIdentifier):
    """Pulls each active arm once per round, and calls `eliminate_arms` after each round."""

    @abc.abstractmethod
    def eliminate_arms(self, bounds: Sequence[Array], active: Array) -> tuple[Array, Array, Array]:
        """Return the remaining arms, the answer and whether it is accepted, given each bound [K] after a round."""

    def schedule_first_arms(self, num_arms: int) -> Array:
        return jnp.ones(num_arms, bool)

    def count_pulls_per_test(self, decisions: Decisions) -> Array:
        return count_true(decisions.active)

    def count_next_pulls(self, decisions: Decisions, buffers: BoundBuffers, max_test_count: Array) -> Array:
        def changes_decision(bounds: Sequence[Array]) -> Array:
            active, _, is_found = self.eliminate_arms(bounds, decisions.active)
            return is_found | (active != decisions.active).any()

        # All active arms have the same number of pulls, so their buffers are aligned.
        round_count = decisions.arm_pulls.max()
        length = BLOCK_SIZE if len(decisions.active) <= _MAX_ARMS_FOR_WHOLE_BLOCK else _LOOKAHEAD
        offset = round_count % length
        changes = jax.vmap(changes_decision, 1)(buffers.get_bound_ranges(round_count - offset + 1, length))
        last_round = find_first_true((changes & (indices(length) >= offset))[:-1])
        return jnp.where(decisions.active, jnp.minimum(last_round + 1 - offset, max_test_count), 0)

    def update_decisions(self, decisions: Decisions) -> Decisions:
        active, answer, is_found = self.eliminate_arms(list(decisions.bounds.T), decisions.active)
        stopping = decisions.stopping.replace(is_found=is_found, answer=answer)
        return decisions.replace(active=active, scheduled=active, stopping=stopping)
