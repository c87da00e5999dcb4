"""The minimum number of cliques that cover a graph. The problem is NP-hard, so large graphs get an upper bound."""

import networkx as nx

MAX_EXACT_NODES = 20
MAX_NODES = 2000


def compute_clique_cover_size(graph: nx.Graph, *, greedy: bool = False) -> tuple[int, bool]:
    """Return the size of a clique cover of `graph`, and whether that size is known to be minimal.

    A clique cover is a colouring of the complement graph. Each connected component is coloured greedily, and then
    exactly if it has at most `MAX_EXACT_NODES` nodes and `greedy` is false.

    Examples:
        >>> compute_clique_cover_size(nx.cycle_graph(5))
        (3, True)
    """
    cover_size, is_exact = 0, True
    for nodes in nx.connected_components(graph):
        if len(nodes) > MAX_NODES:
            raise ValueError(f"a clique cover of {len(nodes):,} connected agents exceeds the limit of {MAX_NODES:,}")
        complement = nx.empty_graph(sorted(nodes))
        complement.add_edges_from(nx.non_edges(graph.subgraph(nodes).copy()))
        color_count = 1 + max(nx.greedy_color(complement, "largest_first").values())
        if not greedy and len(nodes) <= MAX_EXACT_NODES:
            smaller_counts = range(max(map(len, nx.find_cliques(complement))), color_count)
            color_count = next((count for count in smaller_counts if _is_colorable(complement, count, {})), color_count)
        else:
            is_exact &= color_count <= 2  # A greedy colouring uses a second colour only if there is an edge.
        cover_size += color_count
    return cover_size, is_exact


def _is_colorable(graph: nx.Graph, color_count: int, coloring: dict[int, int]) -> bool:
    """Return whether the partial `coloring` extends to `graph`, by backtracking from the most constrained node."""
    forbidden_colors = {
        node: {coloring[neighbor] for neighbor in graph[node] if neighbor in coloring}
        for node in graph
        if node not in coloring
    }
    if not forbidden_colors:
        return True
    node = max(forbidden_colors, key=lambda node: (len(forbidden_colors[node]), len(graph[node])))
    colors = range(min(color_count, len(set(coloring.values())) + 1))  # Unused colours are interchangeable.
    return any(
        _is_colorable(graph, color_count, coloring | {node: color})
        for color in colors
        if color not in forbidden_colors[node]
    )
