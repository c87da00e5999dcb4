"""Simulation of the links of a `graphs.EdgeMarkov` graph."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.ops import RandomStream, bitsets, gather


class LinkWindow(Struct):
    """The links that exist in a sliding window of consecutive rounds."""

    newest: Array
    """bool [E]: the links that exist in the last round of the window."""
    neighbours: Array
    """[round, M, word]: each agent's neighbours in each round, as a bitset."""


class EdgeMarkovChain(Struct):
    """An independent two-state Markov chain for each pair of agents. Its arrays may be padded with zeros."""

    initial_links: Leaf
    """bool [E]: the links that exist before round 0."""
    link_numbers: Leaf
    """int32 [M, M]: each pair's link index plus 1, and 0 on the diagonal and for padding."""
    birth: Leaf
    death: Leaf

    def init(self, window_length: int, ends: Array, draws: RandomStream) -> LinkWindow:
        """Return the window of the rounds -1 to `window_length` - 2. Round -1 is a placeholder without links."""
        empty = jnp.zeros_like(bitsets.pack(jnp.asarray(self.link_numbers) > 0))
        window = LinkWindow(jnp.asarray(self.initial_links), jnp.broadcast_to(empty, (window_length, *empty.shape)))
        return lax.fori_loop(
            0, window_length - 1, lambda time, window: self.advance(window, ends, draws.select_round(time)), window
        )

    def advance(self, window: LinkWindow, ends: Array, draws: RandomStream) -> LinkWindow:
        """Drop the oldest round of `window` and append the round of `draws`. `ends` is `Network.ends`, [E, 2]."""
        p_switch = jnp.where(window.newest, self.death, self.birth)
        newest = window.newest ^ (draws.select_agent(ends[:, 0]).uniform("link", ends[:, 1]) < p_switch)
        link_numbers = jnp.asarray(self.link_numbers)
        neighbours = bitsets.pack(gather(newest, jnp.maximum(link_numbers - 1, 0))) & bitsets.pack(link_numbers > 0)
        return LinkWindow(newest, jnp.concatenate([window.neighbours[1:], neighbours[None]]))
