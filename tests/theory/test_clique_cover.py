import itertools

import networkx as nx

from jaxbandits.theory.clique_cover import compute_clique_cover_size


def find_min_cover_size(graph):
    """Try every assignment of the nodes to 1, 2, ... cliques. Node 0 is always in clique 0."""
    non_edges = list(nx.non_edges(graph))

    def has_cover(size):
        assignments = itertools.product([0], *[range(size)] * (len(graph) - 1))
        return any(all(cliques[u] != cliques[v] for u, v in non_edges) for cliques in assignments)

    return next(filter(has_cover, itertools.count(1)))


def test_exact_cover_matches_exhaustive_search():
    for seed in range(40):
        graph = nx.gnp_random_graph(8, 0.55, seed=seed)
        assert compute_clique_cover_size(graph) == (find_min_cover_size(graph), True)


def test_exact_cover_is_smaller_than_greedy_for_complement_of_crown_graph():
    """A crown graph is bipartite, but greedy colouring in node order uses one colour per pair of nodes."""
    crown = nx.Graph((2 * i, 2 * j + 1) for i in range(5) for j in range(5) if i != j)
    assert compute_clique_cover_size(nx.complement(crown)) == (2, True)
    assert compute_clique_cover_size(nx.complement(crown), greedy=True) == (5, False)
