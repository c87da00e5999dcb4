"""An objective, such as regret, against a cost."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxbandits.results.plotting.layout import (
    LOG_SCALE_RATIO,
    MAX_ROWS,
    AxesLike,
    AxisName,
    FigureLayout,
    Width,
    abbreviate_ticks,
    set_labels,
    set_log_scale,
    set_symlog_scale,
)


def draw_frontier(
    points: pd.DataFrame,
    objective: str,
    cost: str,
    run_count: int,
    level: float,
    width: Width | None,
    axes: AxesLike | None,
    parses_math: bool,
) -> Figure:
    """Draw the table that `Frontier.points` returns, with a panel per instance."""
    panels = list(points.groupby("instance", sort=False)) if "instance" in points.index.names else [("", points)]
    if len(panels) > MAX_ROWS:
        raise ValueError(f"{len(panels)} instances exceed the limit of {MAX_ROWS} panels; select some with sel()")
    layout = FigureLayout(
        len(panels), min(len(panels), 3), points.index.unique("algorithm"), width, axes, parses_math=parses_math
    )
    handles = {}
    for ax, (title, instance_points) in zip(layout.axes, panels, strict=True):
        for label, rows in instance_points.groupby("algorithm", sort=False):
            handles[str(label)] = _draw_points(ax, rows, objective, cost, str(label), layout)
        _set_scale(ax, "x", instance_points[cost].to_numpy())
        _set_scale(ax, "y", instance_points[objective].to_numpy())
        ax.grid(alpha=0.25)
        set_labels(ax, cost, objective, str(title))
    caption = f"Mean of {run_count:,} runs; bars: {100 * level:g}% confidence intervals"
    if not points.efficient.all():
        caption += "; hollow points are beaten by another of their algorithm's"
    return layout.finalize_figure(handles, caption)


def _draw_points(ax: Axes, rows: pd.DataFrame, objective: str, cost: str, label: str, layout: FigureLayout) -> Line2D:
    """Draw one algorithm's efficient points joined by a line, and its dominated points as hollow markers."""
    style = layout.get_style(label)
    efficient, dominated = rows[rows.efficient].sort_values(cost), rows[~rows.efficient]
    ax.hlines(rows[objective], rows[f"{cost}_low"], rows[f"{cost}_high"], color=style["color"], linewidth=0.8)
    ax.vlines(rows[cost], rows[f"{objective}_low"], rows[f"{objective}_high"], color=style["color"], linewidth=0.8)
    (handle,) = ax.plot(efficient[cost], efficient[objective], **style)
    hollow_style = layout.get_style(label, linestyle="none", markerfacecolor="white")
    ax.plot(dominated[cost], dominated[objective], **hollow_style)
    return handle


def _set_scale(ax: Axes, axis_name: AxisName, values: np.ndarray) -> None:
    if values.min() < 0 or not (values[values > 0] * LOG_SCALE_RATIO < values.max()).any():
        abbreviate_ticks(getattr(ax, f"{axis_name}axis"), float(abs(values).max()))
    elif np.all(values > 0):
        set_log_scale(ax, axis_name)
    else:
        set_symlog_scale(ax, axis_name, values)
