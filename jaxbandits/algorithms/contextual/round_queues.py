"""Per-client queues of round indices, in O(T + N) memory."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Struct
from jaxbandits.ops import get_row, indices, set_row


class RoundQueues(Struct):
    """A linked list of round indices for each client. A round is in at most one list, so all lists share one array."""

    tails: Array
    """int32 [N, 2]: the length of each list, and the index in `links` that its next round is written to."""
    links: Array
    """int32 [T + N]: the successor of each round, followed by the first round of each list."""

    @classmethod
    def empty(cls, client_count: int, round_count: int) -> Self:
        """Return empty queues for rounds 0 to `round_count - 1`."""
        tails = jnp.stack([jnp.zeros(client_count, jnp.int32), round_count + indices(client_count)], 1)
        return cls(tails, jnp.zeros(round_count + client_count, jnp.int32))

    def append_round(self, client: Array, time: Array, condition: bool | Array = True) -> tuple[Self, Array]:
        """Append round `time` to the queue of `client` if `condition` is true. Also return the queue's new length."""
        old_tail = get_row(self.tails, client)
        new_tail = jnp.where(condition, jnp.stack([old_tail[0] + 1, time]), old_tail)
        return type(self)(set_row(self.tails, client, new_tail), set_row(self.links, old_tail[1], time)), new_tail[0]

    def get_length(self, client: Array) -> Array:
        """Return the number of rounds in the queue of `client`."""
        return get_row(self.tails, client)[0]

    def get_first_round(self, client: Array) -> Array:
        """Return the oldest round in the queue of `client`. The value is meaningless if the queue is empty."""
        return self.get_next_round(self._get_head_index(client))

    def get_next_round(self, time: Array) -> Array:
        """Return the successor of round `time`. The value is meaningless for the last round of a queue."""
        return get_row(self.links, time)

    def clear_queue(self, client: Array) -> Self:
        """Remove all rounds from the queue of `client`."""
        return self.replace(tails=set_row(self.tails, client, jnp.stack([jnp.int32(0), self._get_head_index(client)])))

    def _get_head_index(self, client: Array) -> Array:
        return len(self.links) - len(self.tails) + client
