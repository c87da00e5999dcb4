"""The communication cost of one exchange, in which every agent's report reaches every other agent.

Reports are flooded for as many rounds as the graph's diameter. In the first round, each agent sends its own report to
its neighbours. In each later one, it forwards the reports that it has just received for the first time, in one message.
"""

from typing import Self

import numpy as np

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.environments.network import Network
from jaxbandits.environments.spec import ProblemSpec

_MAX_GRAPH_AGENTS = 4096
"""The distances between all pairs of agents are held in memory."""
_MAX_COPIES = 2**32 - 1
"""The number of agents times the number of directed links must fit in uint32."""


class ExchangeCosts(Struct):
    """The costs of one exchange, which depend only on the graph."""

    rounds: Leaf
    """int32: the rounds of communication."""
    messages: Leaf
    """uint32."""
    report_copies: Leaf
    """uint32 [G]: how often the reports of the agents of each group are transmitted, in total."""

    @classmethod
    def from_spec(cls, spec: ProblemSpec, group_count: int) -> Self:
        """Compute the costs on the host, or raise ValueError if a report cannot reach every agent."""
        num_agents = spec.shape[0]
        if spec.graph is None:
            rounds, messages = int(num_agents > 1), num_agents * (num_agents - 1)
            copies = np.full(num_agents, num_agents - 1)
        else:
            distances, degrees = _compute_distances(spec.graph), spec.graph.degrees.astype(np.int64)
            rounds = int(distances.max())
            messages = int(degrees @ np.minimum(distances.max(0) + 1, rounds))
            copies = (distances < rounds) @ degrees
        return cls(np.int32(rounds), np.uint32(messages), copies.reshape(group_count, -1).sum(1).astype(np.uint32))


def _compute_distances(graph: Network) -> np.ndarray:
    """Return the lengths [origin, receiver] of the shortest paths."""
    from scipy.sparse import csgraph  # SciPy is slow to import.

    requirement = "identify needs every report to reach every agent, so that all eliminate the same arms"
    if not graph.is_reliable:
        raise ValueError(f"{requirement}, but graph is Lossy or EdgeMarkov")
    num_agents, link_count = len(graph.degrees), int(graph.degrees.sum())
    if num_agents > _MAX_GRAPH_AGENTS or num_agents * link_count > _MAX_COPIES:
        raise ValueError(
            f"identify supports a graph of up to {_MAX_GRAPH_AGENTS:,} agents, and up to {_MAX_COPIES:,} agents times "
            f"directed links, but graph has {num_agents:,} agents and {link_count:,} directed links"
        )
    distances = csgraph.shortest_path(graph.build_adjacency(), "D", unweighted=True)
    if np.isinf(distances).any():
        origin, receiver = np.unravel_index(distances.argmax(), distances.shape)
        raise ValueError(f"{requirement}, but graph has no path from agent {origin} to agent {receiver}")
    return distances
