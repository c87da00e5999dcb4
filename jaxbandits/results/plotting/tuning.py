"""The optimization history of `tune`."""

from collections.abc import Mapping

import pandas as pd
from matplotlib import ticker
from matplotlib.figure import Figure

from jaxbandits.results.plotting.layout import (
    LOG_SCALE_RATIO,
    AxesLike,
    FigureLayout,
    Width,
    abbreviate_ticks,
    set_labels,
)

_HISTORY_LABEL = "the search"
_LEVEL_LINE_STYLES = {"start": ":", "tuned": "--"}


def draw_tuning_history(
    history: pd.DataFrame,
    levels: Mapping[str, Mapping[str, float]],
    budgets: Mapping[str, float],
    run_count: int,
    width: Width | None,
    axes: AxesLike | None,
) -> Figure:
    """Draw a panel for each column of `history`.

    Args:
        history: The table `Tuning.history`.
        levels: For each column, its values for the algorithms "start" and "tuned", drawn as horizontal lines.
        budgets: The budget of any column that has one, also drawn as a horizontal line.
        run_count: The number of fresh runs from which the metrics' `levels` were estimated.
        width: As for `Result.plot`.
        axes: As for `Result.plot`.
    """
    panel_count = len(history.columns)
    column_count = 2 if panel_count in (2, 4) else 3
    layout = FigureLayout(panel_count, column_count, [*_LEVEL_LINE_STYLES, _HISTORY_LABEL], width, axes)
    handles = {}
    for ax, (name, values) in zip(layout.axes, history.items(), strict=True):
        (handles[_HISTORY_LABEL],) = ax.plot(values, **layout.get_style(_HISTORY_LABEL, marker=None, linestyle="-"))
        for label, line_style in _LEVEL_LINE_STYLES.items():
            style = layout.get_style(label, marker=None, linestyle=line_style)
            handles[label] = ax.axhline(levels[name][label], **style)
        if name in budgets:
            handles["budget"] = ax.axhline(budgets[name], color="0.35", linewidth=1)
        if 0 < LOG_SCALE_RATIO * values.min() < values.max():
            ax.set_yscale("log")
        else:
            abbreviate_ticks(ax.yaxis, values.max())
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True))
        ax.grid(alpha=0.25)
        set_labels(ax, "step", name)
    caption = f"A step averages the runs around its point; levels are from {run_count:,} fresh runs"
    return layout.finalize_figure(handles, caption)
