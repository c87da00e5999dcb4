"""A metric and its derivative along a sweep."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxbandits.results.plotting.layout import (
    LOG_SCALE_RATIO,
    AxesLike,
    FigureLayout,
    Width,
    abbreviate_ticks,
    set_labels,
    set_log_scale,
)

_TANGENT_REACH = 0.35
"""Half the width of a tangent, as a fraction of the distance to the nearest other point."""


def draw_gradient(
    curves: Mapping[str, pd.DataFrame],
    axis_names: tuple[str, str, str],
    has_tangents: bool,
    run_count: int,
    level: float,
    width: Width | None,
    axes: AxesLike | None,
    parses_math: bool,
) -> Figure:
    """Draw the means in one panel and the derivatives in another.

    Args:
        curves: By legend label, a table of `Gradient.compute_intervals` with the further columns `x`, `mean`, and the
            `radius` of the mean's interval. A single curve has the label "".
        axis_names: The names of `x`, of the mean and of the derivative.
        has_tangents: Whether the derivatives are with respect to `x`.
        run_count: The number of runs at each point.
        level: The confidence level of the intervals.
        width: As for `Result.plot`.
        axes: As for `Result.plot`.
        parses_math: Whether to typeset mathematics in labels.
    """
    layout, points = FigureLayout(2, 2, curves, width, axes, parses_math=parses_math), pd.concat(curves.values())
    (mean_ax, derivative_ax), is_numeric = layout.axes, points.x.dtype.kind in "iuf"
    is_log = is_numeric and 0 < LOG_SCALE_RATIO * points.x.min() <= points.x.max()
    curves = {label: rows.sort_values("x") if is_numeric else rows for label, rows in curves.items()}
    handles = {}
    for label, rows in curves.items():
        style = layout.get_style(label, linestyle=":" if has_tangents else "-", linewidth=0.8)
        mean_ax.vlines(rows.x, rows["mean"] - rows.radius, rows["mean"] + rows.radius, style["color"], linewidth=0.8)
        (handles[label],) = mean_ax.plot(rows.x, rows["mean"], **style)
        derivative_ax.vlines(rows.x, rows.low, rows.high, style["color"], linewidth=0.8)
        derivative_ax.plot(rows.x, rows.derivative, **style)
        uncertain = rows[~rows.is_nonzero]
        hollow_style = layout.get_style(label, linestyle="none", markerfacecolor="white")
        derivative_ax.plot(uncertain.x, uncertain.derivative, **hollow_style)
    derivative_ax.axhline(0, color="0.35", linewidth=0.8, zorder=1)
    if has_tangents:
        # The limits follow the means, so that one noisy tangent cannot flatten the curve.
        mean_ax.margins(y=0.15)
        mean_ax.set_ylim(mean_ax.get_ylim())
        for label, rows in curves.items():
            _draw_tangents(mean_ax, rows, is_log, layout.get_style(label)["color"])
    if is_log:
        mean_ax.set_xscale("log")
    for ax, y_name, column in zip(layout.axes, axis_names[1:], ("mean", "derivative"), strict=True):
        ax.set_xlim(mean_ax.get_xlim())
        if is_log:
            set_log_scale(ax, "x")
        abbreviate_ticks(ax.yaxis, points[column].abs().max())
        ax.grid(alpha=0.25)
        set_labels(ax, axis_names[0], y_name)
    caption = f"{run_count:,} runs per point; bars{' and wedges' * has_tangents}: {100 * level:g}% confidence intervals"
    if not points.is_nonzero.all():
        caption += "; hollow derivatives cannot be told from 0"
    return layout.finalize_figure({label: handle for label, handle in handles.items() if label}, caption)


def _draw_tangents(ax: Axes, rows: pd.DataFrame, is_log: bool, color: str) -> None:
    """Draw each point's tangent, which is straight on the axis's scale, inside the wedge of its confidence interval."""
    x = rows.x.to_numpy(float)
    positions = np.log(x) if is_log else x
    distances = np.diff(positions) if len(x) > 1 else np.maximum(abs(positions), 1)
    reaches = _TANGENT_REACH * np.minimum(np.r_[distances[0], distances], np.r_[distances, distances[-1]])[: len(x)]
    for row, position, reach in zip(rows.itertuples(), positions, reaches, strict=True):
        offsets = reach * np.array([-1, 0, 1])
        ends, steps = (np.exp(position + offsets), row.x * offsets) if is_log else (position + offsets, offsets)
        ax.fill_between(ends, row.mean + row.low * steps, row.mean + row.high * steps, color=color, alpha=0.25, lw=0)
        ax.plot(ends, row.mean + row.derivative * steps, color=color, linewidth=1.5)
