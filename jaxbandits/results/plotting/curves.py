"""Panels of mean curves with bands, and of distributions of stopping times."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jaxbandits.results.curves import compute_curves, find_member_dimension
from jaxbandits.results.plotting.layout import (
    COLOR_COUNT,
    AxesLike,
    FigureLayout,
    Style,
    Width,
    abbreviate_ticks,
    set_labels,
    set_log_scale,
    set_symlog_scale,
)
from jaxbandits.results.plotting.text import escape_text

type Bound = ArrayLike | Callable[..., ArrayLike]
"""A reference line: a number, an array along the horizontal axis, or a function of the horizontal coordinate."""

_BAND_CAPTIONS = {"confidence": "{:g}% confidence interval of the mean", "quantiles": "central {:g}% of the runs"}
_CURVE_LOG_SCALE_RATIO = 50
_MAX_MARKERS = 16
"""Up to this many final values are drawn as markers with error bars, and more as a line with a band."""
_BOUND_LINE_STYLES = ((0, (1, 1)), (0, (6, 2)), (0, (4, 1, 1, 1)))


class Panel(NamedTuple):
    """One subplot: `metric` of `data` against the dimension `against`."""

    data: xr.Dataset
    metric: str
    against: str
    title: str = ""
    xlabel: str = ""
    """Replaces the default label of the horizontal axis, unless it is empty."""
    bounds: Mapping[str, Bound] = {}
    """Reference lines by legend label."""
    scale: str = "auto"
    """The scale of the vertical axis: "auto" or "linear"."""


def draw_panels(
    panels: Sequence[Panel],
    columns: int,
    band: str | None = "confidence",
    level: float = 0.95,
    baseline: Hashable | None = None,
    width: Width | None = None,
    axes: AxesLike | None = None,
    parses_math: bool = False,
) -> Figure:
    """Draw `panels` in rows of `columns`, with a shared legend. `Result.plot` documents the other arguments."""
    if band is not None and band not in _BAND_CAPTIONS:
        raise ValueError(f'band must be "confidence", "quantiles" or None, but is {band!r}')
    run_counts = sorted({panel.data.sizes["run"] for panel in panels})
    band = band if run_counts[0] > 1 else None
    panel_curves = [
        compute_curves(panel.data, panel.metric, (panel.against,), band, level, baseline) for panel in panels
    ]
    labels = [label for panel in panels for label in panel.data.algorithm.values]
    member_labels = [_label_members(curves, panel.against) for panel, curves in zip(panels, panel_curves, strict=True)]
    if all(member_labels):  # No line has an algorithm's style.
        labels = []
    labels += [label for labels_of_panel in member_labels for label in labels_of_panel]
    labels += [label for panel in panels for label in panel.bounds]
    layout = FigureLayout(len(panels), columns, labels, width, axes, parses_math=parses_math)

    algorithm_handles: dict[str, Line2D] = {}
    bound_handles: dict[str, Line2D] = {}
    for ax, panel, curves in zip(layout.axes, panels, panel_curves, strict=True):
        ax.grid(alpha=0.25)
        if "stopping_times" in curves:
            algorithm_handles |= _draw_stopping_times(ax, curves.stopping_times, layout)
            set_labels(ax, panel.metric, "share of runs stopped", panel.title)
        else:
            curves = _select_points(curves, panel)
            algorithm_handles |= _draw_means(ax, curves, panel.against, layout)
            _set_x_scale(ax, curves[panel.against].values, panel.against)
            _set_y_scale(ax, curves, panel, is_difference=baseline is not None)
            bound_handles |= _draw_bounds(ax, panel, curves[panel.against])
            y_name = panel.metric if baseline is None else f"{panel.metric} minus that of {baseline}"
            is_single_point = panel.against == "time" and not _is_numeric(curves.time.values)
            set_labels(ax, "algorithm" if is_single_point else panel.against, y_name, panel.title)
        if panel.xlabel:
            escape_text(ax.set_xlabel(panel.xlabel))

    caption = _format_caption(panel_curves, run_counts, band, level, is_paired=baseline is not None)
    caption += "".join(dict.fromkeys(map(_describe_members, panel_curves, (panel.against for panel in panels))))
    return layout.finalize_figure(algorithm_handles | bound_handles, caption)


def _format_caption(
    panel_curves: Sequence[xr.Dataset], run_counts: Sequence[int], band: str | None, level: float, is_paired: bool
) -> str:
    prefix = "Mean of " if any("mean" in curves for curves in panel_curves) else ""
    caption = f"{prefix}{' or '.join(f'{count:,}' for count in run_counts)} runs" if run_counts[-1] > 1 else "One run"
    if is_paired:
        caption += ", paired"
    if band is not None and any("low" in curves for curves in panel_curves):
        caption += f"; bands: {_BAND_CAPTIONS[band].format(100 * level)}"
    if any("unfinished" in curves and curves.unfinished.any() for curves in panel_curves):
        caption += "; hollow points are lower bounds, since some runs ran out of budget"
    return caption


def _get_member_dimension(curves: xr.Dataset, against: str) -> str | None:
    return find_member_dimension(curves["mean"], (against,)) if "mean" in curves else None


def _label_members(curves: xr.Dataset, against: str) -> list[str]:
    """Return a legend label for each agent or arm, or none if their lines have the style of their algorithm."""
    dim = _get_member_dimension(curves, against)
    if dim is None or curves.sizes["algorithm"] > 1 or curves.sizes[dim] > COLOR_COUNT:
        return []
    return [label if isinstance(label, str) else f"{dim} {label}" for label in curves[dim].values.tolist()]


def _describe_members(curves: xr.Dataset, against: str) -> str:
    """Return the part of the caption that explains lines which the legend does not list."""
    dim = _get_member_dimension(curves, against)
    return "" if dim is None or _label_members(curves, against) else f"; one line per {dim}"


def _draw_stopping_times(ax: Axes, stopping_times: xr.DataArray, layout: FigureLayout) -> dict[str, Line2D]:
    """Draw each algorithm's empirical distribution function, which stays below 1 if some runs are unfinished."""
    handles = {}
    right_limit = 1.5 * np.nanmax(stopping_times.values, initial=1)
    for label, run_times in zip(map(str, stopping_times.algorithm.values), stopping_times.values, strict=True):
        times, counts = np.unique(np.maximum(run_times[~np.isnan(run_times)], 1), return_counts=True)
        x = [times[0] if len(times) else right_limit, *times, right_limit]
        fractions = np.cumsum([0, *counts, 0]) / len(run_times)
        (handles[label],) = ax.step(x, fractions, where="post", **layout.get_style(label, marker=None))
    set_log_scale(ax, "x")
    ax.set_ylim(-0.02, 1.02)
    return handles


def _is_numeric(labels: np.ndarray) -> bool:
    return labels.dtype.kind in "iuf" and bool(np.isfinite(labels).all())


def _get_x_positions(labels: np.ndarray) -> np.ndarray:
    return labels if _is_numeric(labels) else np.arange(len(labels))


def _select_points(curves: xr.Dataset, panel: Panel) -> xr.Dataset:
    """Truncate curves over time at the panel's swept horizon, and sort other numeric axes."""
    if panel.against == "time" and "horizon" in panel.data.coords and _is_numeric(panel.data["horizon"].values):
        return curves.sel(time=slice(panel.data["horizon"].item()))
    return curves.sortby(panel.against) if _is_numeric(curves[panel.against].values) else curves


def _draw_means(ax: Axes, curves: xr.Dataset, against: str, layout: FigureLayout) -> dict[str, Line2D]:
    """Draw the mean of each algorithm, or of each of its agents or arms, and return the legend handles."""
    positions = _get_x_positions(curves[against].values)
    is_categorical = against in ("arm", "agent") or not _is_numeric(curves[against].values)
    has_line = not is_categorical and len(positions) != 1
    has_markers = not has_line or (against != "time" and len(positions) <= _MAX_MARKERS)
    overrides: Style = ({} if has_line else {"linestyle": "none"}) | ({} if has_markers else {"marker": None})
    member_dim, member_labels = _get_member_dimension(curves, against), _label_members(curves, against)
    handles = {}
    for index, algorithm in enumerate(map(str, curves.algorithm.values)):
        lines = [curves.isel(algorithm=index)]
        if member_dim is not None:
            lines = [lines[0].isel({member_dim: member}) for member in range(curves.sizes[member_dim])]
        # Within a category, each algorithm is offset so that the markers do not overlap.
        x = positions + 0.5 * ((index + 0.5) / curves.sizes["algorithm"] - 0.5) if is_categorical else positions
        style_sharing_count = 1 if member_labels else len(lines)
        for label, curve in zip(member_labels or [algorithm] * len(lines), lines, strict=True):
            handles[label] = _draw_mean(ax, x, curve, layout.get_style(label, **overrides), style_sharing_count)
    return handles


def _draw_mean(ax: Axes, x: np.ndarray, curve: xr.Dataset, style: Style, style_sharing_count: int) -> Line2D:
    """Draw one mean with its band or error bars. Curves that share a style are thinner, and their bands fainter."""
    if style_sharing_count > 1:
        style = style | {"linewidth": 0.6 * style["linewidth"]}
    (line,) = ax.plot(x, curve["mean"], **style)
    if "unfinished" in curve:
        hollow_style: Style = style | {"linestyle": "none", "markerfacecolor": "white", "markersize": 6}
        ax.plot(x, curve["mean"].where(curve.unfinished), **hollow_style)
    if "low" in curve and style["marker"] is not None:
        ax.vlines(x, curve["low"], curve["high"], color=style["color"])
    elif "low" in curve:
        opacity = 0.2 / np.sqrt(style_sharing_count)
        ax.fill_between(x, curve["low"], curve["high"], color=style["color"], alpha=opacity, linewidth=0)
    return line


def _draw_bounds(ax: Axes, panel: Panel, x_labels: xr.DataArray) -> dict[str, Line2D]:
    """Draw the panel's reference lines at `x_labels`, and return the legend handles."""
    handles = {}
    for index, (name, bound) in enumerate(panel.bounds.items()):
        values = _evaluate_bound(bound, panel, x_labels)
        if values.shape not in ((), x_labels.shape):
            raise ValueError(
                f"bounds[{name!r}] must be a number, a function of {panel.against}, or an array with one number per "
                f"{panel.against}, but has shape {values.shape}"
            )
        line_style = _BOUND_LINE_STYLES[index % len(_BOUND_LINE_STYLES)]
        style: Style = {"color": "0.35", "linewidth": 1, "linestyle": line_style}
        x, y = _get_x_positions(x_labels.values), np.broadcast_to(values, x_labels.shape)
        (handles[str(name)],) = ax.plot(x, y, **style)
    return handles


def _evaluate_bound(bound: Bound, panel: Panel, x_labels: xr.DataArray) -> np.ndarray:
    """Return `bound` at `x_labels`. An unlabelled array is in the order of `panel.data`, which may be unsorted."""
    if callable(bound):
        return np.asarray([bound(label) for label in x_labels.values.tolist()])
    if isinstance(bound, xr.DataArray) and panel.against in bound.coords:
        return bound.sel({panel.against: x_labels}).values
    if np.shape(bound) == panel.data[panel.against].shape:
        labelled = xr.DataArray(bound, {panel.against: panel.data[panel.against].values})
        return labelled.sel({panel.against: x_labels}).values
    return np.asarray(bound)


def _set_x_scale(ax: Axes, x: np.ndarray, against: str) -> None:
    """Choose categorical, log or linear ticks from the spacing of the labels `x`, which are sorted if numeric."""
    if not _is_numeric(x):
        ax.set_xticks(_get_x_positions(x), [str(label) for label in x], parse_math=False, usetex=False)
    elif against == "time":
        if len(x) > 2 and np.median(x) * _CURVE_LOG_SCALE_RATIO / 5 < x[-1]:
            ax.set_xscale("log")
        ax.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    elif _is_log_spaced(x):
        set_log_scale(ax, "x")
        if x[-1] < 100 * x[0] and len(x) <= 6:
            ax.set_xticks(x, [f"{value:.3g}" if value < 1000 else f"{value:,.0f}" for value in x])
            ax.xaxis.set_minor_formatter(ticker.NullFormatter())
    else:
        ax.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=x.dtype.kind != "f"))
        abbreviate_ticks(ax.xaxis, x[-1])


def _is_log_spaced(x: np.ndarray) -> bool:
    """Return whether `x` spans a factor of 8, with a median nearer to its ends' geometric than arithmetic mean."""
    return len(x) > 2 and 0 < 8 * x[0] <= x[-1] and np.median(x) < (x[0] * x[-1]) ** 0.25 * ((x[0] + x[-1]) / 2) ** 0.5


def _set_y_scale(ax: Axes, curves: xr.Dataset, panel: Panel, is_difference: bool) -> None:
    """Use a log scale for pulls or communication whose values span a wide range, and a linear scale otherwise."""
    means, maxima = curves["mean"].values, curves["mean"].max(panel.against).fillna(0).values
    allows_log = panel.scale == "auto" and not is_difference
    # Cumulative curves all start near 0, so their maxima are compared instead.
    values = maxima if panel.against == "time" else means
    if is_difference:
        ax.axhline(0, color="0.35", linewidth=0.8)
    if allows_log and "unfinished" in curves and (means > 0).all() and means.max() > 10 * means.min():
        ax.set_yscale("log")
    elif (
        allows_log
        and not panel.metric.endswith("regret")
        and (values[values > 0] * _CURVE_LOG_SCALE_RATIO < maxima.max()).any()
    ):
        set_symlog_scale(ax, "y", values)
    else:
        abbreviate_ticks(ax.yaxis, np.nanmax(np.abs(means), initial=0))
