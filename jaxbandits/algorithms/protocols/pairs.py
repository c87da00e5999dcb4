"""The (origin, receiver) pairs that flooding can reach, and the breadth-first search for their first arrivals."""

import abc
import contextlib
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.core.padding import Ragged
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.environments.network import Network, get_arc_indices
from jaxbandits.environments.reachability import WorkLimitError
from jaxbandits.ops import bitsets, gather, indices

MAX_TRANSMISSIONS = 2**26
"""The maximum number of transmissions of one round's messages that a router enumerates on the host."""
_MAX_DENSE_AGENTS = 1024
_SPARSE_COST_RATIO = 8
"""The sparse representation is used if it has at most M^3 / this many transmissions."""
_MAX_HOP_LISTS = 6
"""The limit on the number of transmission lists, because the code for each list is compiled separately."""
_UNREACHED = 2**30
_LENGTH_MULTIPLE = 64
"""Lists are padded to a multiple of this, because a CPU sums an array fastest if its length has small factors."""

type DrawLosses = Callable[[Array, Array | int, Array, Array], Array]
"""Maps (origins, hop, senders, receivers) to the mask of the transmissions that are lost."""

type Arrivals = tuple[Array, Array | None]
"""For each pair, the hop of the first arrival and, if requested, a code for its sender."""


class FloodQuery(NamedTuple):
    """The inputs of the search for one round's messages."""

    max_hops: int
    block_mask: Array
    """-1 for each pair whose receiver would not forward the message, and 0 otherwise."""
    draw_losses: DrawLosses | None
    """None unless the graph is lossy."""
    neighbours: Array | None
    """`RoundContext.neighbours`."""
    needs_senders: bool


class ReachablePairs(Ragged):
    """A set of (origin, receiver) pairs. `origins` and `receivers` broadcast to the shape of `can_receive`."""

    origins: Leaf
    receivers: Leaf
    can_receive: Leaf
    """False for padding and, without echo, for the pair of an origin with itself."""

    @abc.abstractmethod
    def find_first_arrivals(self, query: FloodQuery) -> Arrivals:
        """Return each pair's first arrival hop, or 0 if unreached, and a code for the lowest sender at that hop.

        The sender codes are None unless `query.needs_senders`.
        """

    def get_arcs(self, senders: Array) -> Array:
        """Convert the sender codes of `find_first_arrivals` to arcs (see `get_arc_indices`)."""
        return senders


def create_reachable_pairs(graph: Network, max_hops: int, echo: bool, protocol_name: str) -> ReachablePairs:
    """Return the cheaper of the sparse and the dense representation, or raise ValueError if both are too large."""
    num_agents = len(graph.degrees)
    fits_dense = num_agents <= _MAX_DENSE_AGENTS
    if graph.markov_chain is None:
        max_transmissions = num_agents**3 // _SPARSE_COST_RATIO if fits_dense else MAX_TRANSMISSIONS
        with contextlib.suppress(WorkLimitError):
            return _SparsePairs.from_graph(graph, max_hops, echo, min(max_transmissions, MAX_TRANSMISSIONS))
    if not fits_dense:
        raise ValueError(
            f"{protocol_name} with more than {_MAX_DENSE_AGENTS:,} agents needs a fixed graph on which the messages of "
            f"one round cause at most {MAX_TRANSMISSIONS:,} transmissions; lower ttl, or use a sparser graph"
        )
    return _DensePairs.from_graph(graph, echo)


class _Transmissions(NamedTuple):
    """The transmissions that can be a first arrival at one hop. All arrays are int32 [transmission]."""

    sources: Leaf
    """The pair (origin, sender)."""
    targets: Leaf
    """The pair (origin, receiver)."""
    arcs: Leaf


class _SparsePairs(ReachablePairs):
    """A list of the pairs within the TTL, so that the cost scales with the size of the graph instead of with M^2.

    Pair 0 is a sentinel that cannot receive, and all padding refers to it. The sender codes are arcs.
    """

    hop_lists: tuple[_Transmissions, ...]
    """The transmissions of each hop. The last list also applies to all later hops."""

    @classmethod
    def from_graph(cls, graph: Network, max_hops: int, echo: bool, max_transmissions: int) -> Self:
        """Enumerate the transmissions on the host, or raise `WorkLimitError` if they exceed `max_transmissions`."""
        adjacency, num_agents = graph.build_adjacency(), len(graph.degrees)
        # Until all pairs are known, a pair is encoded as origin * M + receiver.
        frontier = np.arange(num_agents, dtype=np.int64) * (num_agents + 1)
        incoming_links = np.full(num_agents, -1)  # The only link on which a frontier pair can be reached, or -1.
        hop_lists: list[_Transmissions] = []
        for hop in range(1, max_hops + 1):
            stored_count = sum(len(hop_list.arcs) for hop_list in hop_lists[: _MAX_HOP_LISTS - 1])
            if stored_count + graph.degrees[frontier % num_agents].sum() > max_transmissions:
                raise WorkLimitError
            outgoing = adjacency[frontier % num_agents].tocoo()
            sources, links = frontier[outgoing.row], outgoing.data - 1
            targets = sources - sources % num_agents + outgoing.col
            arcs = get_arc_indices(links, sources % num_agents, outgoing.col)
            # A copy sent back to the only possible sender is never a first arrival, unless it is an echo to the origin.
            can_be_first = np.where(sources // num_agents == outgoing.col, echo, links != incoming_links[outgoing.row])
            hop_list = _Transmissions(sources[can_be_first], targets[can_be_first], arcs[can_be_first])
            hop_lists[min(hop, _MAX_HOP_LISTS) - 1 :] = [hop_list]
            reached, first_indices, path_counts = np.unique(hop_list.targets, return_index=True, return_counts=True)
            if hop + 1 < _MAX_HOP_LISTS:
                frontier, incoming_links = reached, np.where(path_counts == 1, hop_list.arcs[first_indices] // 2, -1)
            elif len(union := np.union1d(frontier, reached)) > len(frontier) or hop < _MAX_HOP_LISTS:
                # The last list applies to several hops, so its frontier accumulates until it stops growing.
                frontier, incoming_links = union, np.full(len(union), -1)
            else:
                break

        codes = np.unique(np.concatenate([[-1], *(column for hop_list in hop_lists for column in hop_list[:2])]))
        origins, receivers = np.divmod(np.maximum(codes, 0), num_agents)
        indexed_lists = tuple(
            _Transmissions(*map(_pad_length, (*np.searchsorted(codes, hop_list[:2]), hop_list.arcs)))
            for hop_list in hop_lists
        )
        can_receive = _pad_length((codes >= 0) & (echo | (origins != receivers))) > 0
        return cls(_pad_length(origins), _pad_length(receivers), can_receive, indexed_lists)

    def find_first_arrivals(self, query: FloodQuery) -> Arrivals:
        def apply_hop(arrivals: Arrivals, hop: Array | int, hop_list: _Transmissions) -> Arrivals:
            (hops, arcs), (sources, targets, _) = arrivals, hop_list
            is_sent = jnp.ones(targets.shape, bool)
            if hop_list is not self.hop_lists[0]:
                is_sent = gather(hops | query.block_mask, sources) == hop - 1
            if query.draw_losses is not None:
                senders, receivers = gather(self.receivers, sources), gather(self.receivers, targets)
                is_sent &= ~query.draw_losses(gather(self.origins, sources), hop, senders, receivers)
            hops = hops.at[targets].min(jnp.where(is_sent, jnp.int32(hop), _UNREACHED), mode="promise_in_bounds")
            if arcs is not None:
                penalties = jnp.where(is_sent & (gather(hops, targets) == hop), 0, jnp.int32(_UNREACHED))
                arcs = arcs.at[targets].min(hop_list.arcs | penalties, mode="promise_in_bounds")
            return hops, arcs

        def apply_last_list(arrivals: Arrivals, hop: Array) -> tuple[Arrivals, None]:
            return apply_hop(arrivals, hop, self.hop_lists[-1]), None

        initial = jnp.where(self.can_receive, jnp.int32(_UNREACHED), 0)
        arrivals: Arrivals = initial, initial if query.needs_senders else None
        for hop, hop_list in enumerate(self.hop_lists, 1):
            arrivals = apply_hop(arrivals, hop, hop_list)
        if query.max_hops > len(self.hop_lists):
            arrivals, _ = lax.scan(apply_last_list, arrivals, indices(query.max_hops + 1)[len(self.hop_lists) + 1 :])
        return jax.tree.map(lambda leaf: leaf & (_UNREACHED - 1), arrivals)


class _DensePairs(ReachablePairs):
    """All pairs [M, M], with sets of agents as bitsets, for dense or changing graphs. The sender codes are agents."""

    link_ids: Leaf
    """int32 [M, M]: 1 + the index of the link between two agents, or 0 if there is none."""

    @classmethod
    def from_graph(cls, graph: Network, echo: bool) -> Self:
        agents = np.arange(len(graph.degrees), dtype=np.int32)
        origins, receivers = agents[:, None], agents[None, :]
        return cls(origins, receivers, echo | (origins != receivers), graph.build_adjacency().toarray())

    def find_first_arrivals(self, query: FloodQuery) -> Arrivals:
        # The state of a pair is one word: the first arrival hop in the high bits, and the sender in the low bits.
        num_agents, sender_bits = len(self.link_ids), _MAX_DENSE_AGENTS.bit_length()
        fixed_neighbours = bitsets.pack(jnp.asarray(self.link_ids) > 0)
        forwarders = bitsets.pack(jnp.broadcast_to(query.block_mask == 0, (num_agents, num_agents)))

        def apply_hop(words: Array, frontier: Array, hop: Array) -> Array:
            senders = frontier[:, None, :]
            senders &= (fixed_neighbours if query.neighbours is None else query.neighbours[hop - 1])[None]
            if query.draw_losses is not None:
                senders = self._remove_lost_senders(senders, query.draw_losses, hop)
            if query.needs_senders:
                first_senders = bitsets.find_lowest(senders)
            else:
                first_senders = jnp.where(senders == 0, MAX_INT32, 0).min(-1)
            return jnp.minimum(words, hop << sender_bits | first_senders.astype(jnp.int32))

        def forward_messages(words: Array, hop: Array) -> tuple[Array, None]:
            return apply_hop(words, bitsets.pack(words >> sender_bits == hop - 1) & forwarders, hop), None

        words = jnp.where(self.can_receive, jnp.int32(_UNREACHED), 0)
        origins = bitsets.create_singleton(indices(num_agents), fixed_neighbours.shape[1])
        words = apply_hop(words, origins, jnp.int32(1))
        if query.max_hops > 1:
            words, _ = lax.scan(forward_messages, words, indices(query.max_hops + 1)[2:])
        words &= _UNREACHED - 1
        return words >> sender_bits, words & (2**sender_bits - 1) if query.needs_senders else None

    def get_arcs(self, senders: Array) -> Array:
        return get_arc_indices(gather(self.link_ids, self.receivers, senders) - 1, senders, self.receivers)

    def _remove_lost_senders(self, senders: Array, draw_losses: DrawLosses, hop: Array) -> Array:
        """Remove the lowest sender of each set while its transmission is lost. Drawing all losses would cost M^3."""

        def remove_lowest(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            senders, _ = carry
            lowest = bitsets.find_lowest(senders)
            is_lost = (lowest < MAX_INT32) & draw_losses(self.origins, hop, lowest, self.receivers)
            return senders & ~bitsets.create_singleton(jnp.where(is_lost, lowest, -1), senders.shape[-1]), is_lost.any()

        return lax.while_loop(lambda carry: carry[1], remove_lowest, (senders, jnp.bool_(True)))[0]


def _pad_length(values: np.ndarray) -> np.ndarray:
    """Convert `values` to int32, and append at least one zero to reach a multiple of `_LENGTH_MULTIPLE`."""
    return np.pad(values.astype(np.int32), (0, _LENGTH_MULTIPLE - len(values) % _LENGTH_MULTIPLE))
