"""Breadth-first flooding of many messages at once over a fixed graph, on the host."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy import sparse


class WorkLimitError(Exception):
    """The flood would transmit more message copies than the caller allows."""


def iter_first_arrivals(
    adjacency: "sparse.csr_array",
    origins: np.ndarray,
    ttl: int,
    *,
    arms: np.ndarray | None = None,
    absorbers: np.ndarray | None = None,
    echo: bool = False,
    max_copies: float = np.inf,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Flood one message from each of `origins`, and yield the first arrivals of each hop.

    Args:
        adjacency: The adjacency matrix, [M, M].
        origins: The agent that creates each message, [message].
        ttl: The maximum number of hops.
        arms: The arm of each message, [message]. It is required with `absorbers`.
        absorbers: Whether an agent absorbs a message about an arm instead of relaying it, bool [M, K].
        echo: Whether an origin accepts its message once if it comes back.
        max_copies: The maximum total number of transmitted copies.

    Yields:
        Three arrays with one entry per first arrival: the message index, the receiver, and whether it relays.

    Raises:
        WorkLimitError: If the number of copies exceeds `max_copies`.
    """
    from scipy import sparse  # SciPy is slow to import.

    def build_mask(messages: np.ndarray, agents: np.ndarray) -> "sparse.csr_array":
        return sparse.csr_array((np.ones(len(agents), bool), (messages, agents)), (len(origins), adjacency.shape[0]))

    links, degrees = adjacency.astype(bool), np.diff(adjacency.indptr)
    frontier = build_mask(np.arange(len(origins)), origins)
    visited = sparse.csr_array(frontier.shape, dtype=bool) if echo else frontier
    for _ in range(ttl):
        max_copies -= degrees[frontier.indices].sum()
        if max_copies < 0:
            raise WorkLimitError
        arrivals = frontier @ links > visited
        messages, agents = arrivals.nonzero()
        relays = np.ones(len(agents), bool) if absorbers is None or arms is None else ~absorbers[agents, arms[messages]]
        yield messages, agents, relays
        if not relays.any():
            return
        frontier, visited = build_mask(messages[relays], agents[relays]), visited + arrivals
