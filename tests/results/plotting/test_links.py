"""The node labels of `plot_links`."""

import itertools

import networkx as nx
import numpy as np
import pytest
import xarray as xr

from jaxbandits.results.plotting.links import draw_link_loads

CLUSTERS = nx.connected_caveman_graph(3, 10)


def draw_graph(graph, name_format):
    """Draw synthetic loads of two algorithms on `graph`, whose nodes are labelled by `name_format`."""
    link_ends = np.array(graph.edges)
    loads = np.random.default_rng(0).integers(1, 100, (2, 1, len(link_ends)))
    data = xr.Dataset(
        {"link_messages": (("algorithm", "run", "link"), loads), "link_ends": (("link", "end"), link_ends)},
        {
            "algorithm": ["a", "b"],
            "time": [10],
            "agent": list(map(name_format.format, graph)),
            "num_agents": len(graph),
        },
    )
    return draw_link_loads(data, None, parses_math=False)


@pytest.mark.parametrize(
    ("graph", "name_format"),
    [
        (CLUSTERS, "{}"),
        (CLUSTERS, "weather station {}"),
        (nx.disjoint_union(nx.complete_graph(25), nx.empty_graph(5)), "{}"),
    ],
    ids=["clusters", "long names", "isolated nodes"],
)
def test_node_labels_do_not_overlap(graph, name_format):
    figure = draw_graph(graph, name_format)
    figure.draw_without_rendering()
    frames = [text.get_bbox_patch().get_window_extent() for ax in figure.axes for text in ax.texts]
    assert len(frames) == 2 * len(graph)
    assert not any(first.overlaps(second) for first, second in itertools.combinations(frames, 2))


@pytest.mark.parametrize(
    ("graph", "name_format"), [(nx.path_graph(31), "{}"), (CLUSTERS, "{:0>200}")], ids=["many nodes", "very long names"]
)
def test_nodes_are_points_if_their_labels_do_not_fit(graph, name_format):
    ax = draw_graph(graph, name_format).axes[0]
    assert not ax.texts
    assert len(ax.collections[-1].get_offsets()) == len(graph)
