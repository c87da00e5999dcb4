"""The communication graph, with each link coloured by its load: the mean number of messages per round."""

from typing import NamedTuple

import networkx as nx
import numpy as np
import xarray as xr
from matplotlib import colors, pyplot
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from jaxbandits.results import statistics
from jaxbandits.results.links import extract_graphs
from jaxbandits.results.plotting.layout import MAX_ROWS
from jaxbandits.results.plotting.text import PrintFigure, escape_text

_MAX_LINKS = 100_000
_MAX_LABELLED_NODES = 30
_LABEL_FONT_SIZE = "x-small"
_SEPARATION_STEPS = 200
# Lengths are in inches.
_PANEL_SIZE = 2.2
_MAX_PANEL_SIZE = 8.0
_PANEL_MARGIN = 0.3
_LABEL_MARGIN = 0.12
"""The minimum distance between the texts of two labels, which holds their frames and part of a link."""


class _NodeLayout(NamedTuple):
    positions: np.ndarray
    """[M, 2], in inches."""
    label_sizes: np.ndarray | None
    """[M, 2]: the width and height of each label with its margin, or None if the nodes have no labels."""

    def get_corners(self) -> np.ndarray:
        """Return the lower left and the upper right corner [2, 2] of the box that contains all nodes."""
        radii = (_LABEL_MARGIN if self.label_sizes is None else self.label_sizes) / 2
        return np.array([(self.positions - radii).min(0), (self.positions + radii).max(0)])


def draw_link_loads(data: xr.Dataset, run: int | None, parses_math: bool) -> Figure:
    """Draw a row of graphs for each instance, with a column for each algorithm that sends messages."""
    graphs, horizon = extract_graphs(data, run), int(data.coords.get("horizon", data.time[-1]))
    if len(graphs) > MAX_ROWS or max(graph.sizes["link"] for graph in graphs.values()) > _MAX_LINKS:
        raise ValueError(f"plot_links() draws at most {MAX_ROWS} instances of {_MAX_LINKS:,} links each; use links()")
    loads = {label: statistics.compute_mean(graph.messages).values / horizon for label, graph in graphs.items()}
    all_loads = np.concatenate(list(loads.values()), axis=1)  # [algorithm, links of all instances]
    if not all_loads.any():
        raise ValueError("no message was sent, so there is no load to draw")
    algorithm_indices = np.flatnonzero(all_loads.any(axis=1))
    min_load = all_loads[all_loads > 0].min()
    norm = colors.LogNorm(min_load, max(all_loads.max(), 2 * min_load))

    figure = pyplot.figure(FigureClass=PrintFigure, layout="constrained")
    layouts = {label: _compute_node_layout(figure, graph, loads[label].sum(0)) for label, graph in graphs.items()}
    extents = np.max([np.ptp(layout.get_corners(), axis=0) for layout in layouts.values()], axis=0)
    width, height = np.maximum(extents, _PANEL_SIZE) + _PANEL_MARGIN
    figure.set_size_inches(width * len(algorithm_indices) + 1.2, height * len(graphs) + 0.2)
    grid = figure.subplots(len(graphs), len(algorithm_indices), squeeze=False)
    for (label, graph), row_axes in zip(graphs.items(), grid, strict=True):
        for index, ax in zip(algorithm_indices, row_axes, strict=True):
            lines = _draw_graph(ax, graph, layouts[label], loads[label][index], norm)
            algorithm = data.algorithm.values[index]
            title = f"{algorithm}" if label is None else f"{algorithm}, {label}"
            escape_text(ax.set_title(title, fontsize="medium"), parses_math)
    figure.colorbar(lines, ax=grid, shrink=0.8, aspect=25 * len(graphs) ** 0.5, label="mean messages per round")
    return figure


def _compute_node_layout(figure: Figure, graph: xr.Dataset, loads: np.ndarray) -> _NodeLayout:
    """Return the spring layout of the links whose `loads` [E] are positive, with labels if they fit in a panel."""
    loaded_graph = nx.empty_graph(len(graph.names))
    loaded_graph.add_edges_from(graph.ends.values[loads > 0].tolist())
    positions = np.array(list(nx.spring_layout(loaded_graph, scale=_PANEL_SIZE / 2, seed=0).values()))
    if len(positions) <= _MAX_LABELLED_NODES:
        sizes = np.array([_measure_label(figure, str(name)) for name in graph.names.values]) + _LABEL_MARGIN
        layout = _NodeLayout(_separate_boxes(positions, sizes), sizes)
        if np.ptp(layout.get_corners(), axis=0).max() <= _MAX_PANEL_SIZE:
            return layout
    return _NodeLayout(positions, None)


def _measure_label(figure: Figure, name: str) -> np.ndarray:
    """Return the width and the height of a node's label, in inches."""
    text = figure.text(0, 0, name, fontsize=_LABEL_FONT_SIZE)
    escape_text(text)
    size = np.array(text.get_window_extent().size) / figure.dpi
    text.remove()
    return size


def _separate_boxes(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return new `centers` [M, 2] at which no two boxes of `sizes` [M, 2] overlap."""
    clearances = (sizes[:, None] + sizes) / 2

    def compute_distances(centers: np.ndarray) -> np.ndarray:
        """Return [M, M] distances that are below 1 exactly where two different boxes overlap."""
        return (np.abs(centers[:, None] - centers) / clearances).max(-1) + np.eye(len(centers))

    for _ in range(_SEPARATION_STEPS):
        repulsions = np.maximum(1 / compute_distances(centers) - 1, 0) / 2
        centers = centers + (repulsions[..., None] * (centers[:, None] - centers)).sum(1)
    return centers / compute_distances(centers).min()  # Scaling removes any remaining overlap.


def _draw_graph(
    ax: Axes, graph: xr.Dataset, layout: _NodeLayout, loads: np.ndarray, norm: colors.Normalize
) -> LineCollection:
    positions = layout.positions
    order = np.argsort(loads)[(loads == 0).sum() :]  # Unused links are omitted, and the busiest are drawn on top.
    widths = 0.4 + 2 * np.asarray(norm(loads[order])) ** 2
    lines = LineCollection(list(positions[graph.ends.values[order]]), linewidths=widths, norm=norm, cmap="viridis_r")
    lines.set_array(loads[order])
    ax.add_collection(lines)
    if layout.label_sizes is None:
        ax.scatter(positions[:, 0], positions[:, 1], s=3, color="black", linewidths=0, zorder=3)
    else:
        frame = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "0.3", "linewidth": 0.5}
        for name, (x, y) in zip(graph.names.values, positions, strict=True):
            text = ax.text(x, y, str(name), fontsize=_LABEL_FONT_SIZE, color="black", ha="center", va="center")
            text.set_bbox(frame)
            escape_text(text)
    (left, bottom), (right, top) = layout.get_corners()
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.set_axis_off()
    return lines
