"""The timeline of one replayed run."""

import math

import matplotlib as mpl
import numpy as np
import xarray as xr
from matplotlib import colors, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from jaxbandits.results.plotting.layout import AxesLike, FigureLayout, Width, abbreviate_ticks, set_labels
from jaxbandits.results.plotting.text import escape_text

_MAX_COLUMNS = 2000
"""A run with more steps is binned or subsampled to at most this many columns."""
_MAX_TICKS = 16
_MAX_MARKERS = 3000
_MESSAGE_COLOR, _REGRET_COLOR = "#D55E00", "#0072B2"


def draw_timeline(data: xr.Dataset, width: Width | None, axes: AxesLike | None) -> Figure:
    """Draw the pulls, messages and regret of `Replay.data`, or only the pulls for a run of `identify`."""
    if not data.sizes.get("time", data.sizes.get("step")):
        raise ValueError("the replay has no steps, so there is nothing to draw")
    if "step" in data.dims:
        layout = FigureLayout(1, 1, [], width, axes)
        return layout.finalize_figure({}, _draw_best_arm_pulls(layout, data))

    layout = FigureLayout(3, 1, [], width, axes, row_heights=(1, 0.4, 0.4))
    pulls_ax, messages_ax, regret_ax = layout.axes
    # Step i covers the rounds from edges[i] to edges[i + 1]. Only steps of many rounds record their `end`.
    edges = np.append(data.time.values, data["end"][-1] if "end" in data else data.time[-1] + 1)
    if "end" in data:
        caption, y_name = _draw_epoch_pulls(layout, data, edges), "arm"
    elif "client" in data:
        caption, y_name = _draw_client_pulls(layout, data, edges), "client"
    else:
        caption, y_name = _draw_agent_pulls(layout, data, edges), "agent"
    set_labels(pulls_ax, "", y_name, data.attrs["title"])
    _draw_messages(messages_ax, data, edges)
    regret_ax.plot(edges[1:], data.total_regret, color=_REGRET_COLOR)
    set_labels(regret_ax, "time", "regret")
    for ax in layout.axes:
        ax.set_xlim(edges[0], edges[-1])
        ax.tick_params(labelbottom=ax is regret_ax)
    abbreviate_ticks(regret_ax.xaxis, edges[-1] - edges[0])
    return layout.finalize_figure({}, caption)


def _draw_messages(ax: Axes, data: xr.Dataset, edges: np.ndarray) -> None:
    bin_size = math.ceil(len(data.time) / _MAX_COLUMNS)
    bin_starts = np.arange(0, len(data.time), bin_size)
    bin_totals = np.add.reduceat(data.messages.values, bin_starts)
    if "end" in data:
        ax.vlines(edges[1:][data.messages > 0], 0, data.messages[data.messages > 0], color=_MESSAGE_COLOR)
    else:
        bin_edges = np.append(edges[bin_starts], edges[-1])
        ax.stairs(bin_totals, bin_edges, fill=True, color=_MESSAGE_COLOR, linewidth=0.6, edgecolor=_MESSAGE_COLOR)
    set_labels(ax, "", "messages" if bin_size == 1 else f"messages per\n{bin_size:,} rounds")
    ax.set_ylim(0, max(1, 1.05 * bin_totals.max()))
    ax.yaxis.set_major_locator(ticker.MaxNLocator(3, integer=True))


def _draw_agent_pulls(layout: FigureLayout, data: xr.Dataset, edges: np.ndarray) -> str:
    """Draw the arm that each agent pulls in each round, and return the caption."""
    ax, arm_labels = layout.axes[0], data.arm.values
    stride = math.ceil(len(data.time) / _MAX_COLUMNS)
    pulled_arms = np.ma.masked_less(data.arms.values[::stride].T, 0)
    image = ax.imshow(
        pulled_arms,
        aspect="auto",
        interpolation="nearest",
        extent=(edges[0], edges[-1], len(pulled_arms) - 0.5, -0.5),
        cmap=mpl.colormaps["viridis"].resampled(len(arm_labels)),
        vmin=-0.5,
        vmax=len(arm_labels) - 0.5,
    )
    colorbar = layout.figure.colorbar(image, ax=ax, label="arm pulled")
    _set_tick_labels(colorbar.ax.yaxis, arm_labels)
    _set_tick_labels(ax.yaxis, data.agent.values)
    caption = "White: inactive"
    steps, agents = np.nonzero(data.touched.values)
    if 0 < len(steps) <= min(_MAX_MARKERS, data.touched.size / 2):
        ax.plot(edges[steps] + 0.5, agents, ".", color=_MESSAGE_COLOR, markeredgecolor="white", markeredgewidth=0.4)
        caption += "; dots: sends or receives"
    if stride > 1:
        caption += f"; one round in {stride:,} is shown"
    return caption


def _draw_client_pulls(layout: FigureLayout, data: xr.Dataset, edges: np.ndarray) -> str:
    """Draw the active client and its regret in each round of a contextual run, and return the caption."""
    ax, is_sync = layout.axes[0], data.messages.values > 0
    dots = ax.scatter(edges[:-1] + 0.5, data.client, c=data.regret, s=8, linewidths=0, rasterized=True)
    layout.figure.colorbar(dots, ax=ax, label="regret of the pull")
    ax.yaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    ax.invert_yaxis()
    if not 0 < is_sync.sum() <= min(_MAX_MARKERS, len(is_sync) / 2):
        return "A dot for each round"
    ax.scatter(edges[:-1][is_sync] + 0.5, data.client[is_sync], s=36, facecolors="none", edgecolors=_MESSAGE_COLOR)
    return "A dot for each round; rings: syncs"


def _draw_epoch_pulls(layout: FigureLayout, data: xr.Dataset, edges: np.ndarray) -> str:
    """Draw each arm's fraction of the pulls in each step of many rounds, and return the caption."""
    # An agent with independent epochs can be ahead of the step's time, so its cumulative pulls are interpolated from
    # its clock onto the common edges.
    clocks = edges[0] + _accumulate_from_zero(data["rounds"].values)  # [step + 1, M]
    cumulative_pulls = _accumulate_from_zero(data.pulls.values)  # [step + 1, M, K]
    unique_edges = np.unique(edges)
    interpolated_pulls = [
        [np.interp(unique_edges, clock, arm_pulls) for arm_pulls in agent_pulls.T]
        for clock, agent_pulls in zip(clocks.T, cumulative_pulls.swapaxes(0, 1), strict=True)
    ]
    pulls = np.diff(np.sum(interpolated_pulls, axis=0))  # [K, step]
    fractions = pulls / np.maximum(pulls.sum(0), 1)
    _draw_arm_heat_map(layout, unique_edges, data.arm.values, fractions, "share of the pulls", None)
    return "Steps of many rounds are shown as totals"


def _accumulate_from_zero(increments: np.ndarray) -> np.ndarray:
    return np.cumsum(np.insert(increments, 0, 0, axis=0), axis=0)


def _draw_best_arm_pulls(layout: FigureLayout, data: xr.Dataset) -> str:
    """Draw the pulls of each arm in each step of a run of `identify`, and return the caption."""
    step_count = len(data.step)
    bin_starts = np.arange(0, step_count, math.ceil(step_count / _MAX_COLUMNS))
    pulls = np.ma.masked_equal(np.add.reduceat(data.pulls.values, bin_starts).T, 0)
    norm = colors.LogNorm() if pulls.count() else colors.LogNorm(1, 10)
    _draw_arm_heat_map(layout, np.append(bin_starts, step_count) - 0.5, data.arm.values, pulls, "pulls", norm)
    layout.axes[0].xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    set_labels(layout.axes[0], "step", "arm", data.attrs["title"])
    return f"White: not pulled. The run ends with arm {data.arm.values[data.leader[-1]]} in the lead"


def _draw_arm_heat_map(
    layout: FigureLayout,
    edges: np.ndarray,
    arm_labels: np.ndarray,
    values: np.ndarray,
    colorbar_label: str,
    norm: colors.Normalize | None,
) -> None:
    """Draw `values` [K, len(edges) - 1] in the first panel."""
    ax = layout.axes[0]
    mesh = ax.pcolormesh(edges, np.arange(len(arm_labels) + 1) - 0.5, values, norm=norm, rasterized=True)
    layout.figure.colorbar(mesh, ax=ax, label=colorbar_label)
    ax.invert_yaxis()
    _set_tick_labels(ax.yaxis, arm_labels)


def _set_tick_labels(axis: Axis, labels: np.ndarray) -> None:
    indices = range(0, len(labels), math.ceil(len(labels) / _MAX_TICKS))
    axis.set_ticks(list(indices), [str(labels[index]) for index in indices])
    for text in axis.get_ticklabels():
        escape_text(text)
