"""What all figures share: the size, the grid of panels, the style of each label, the legend and the axis scales."""

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import pyplot, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

from jaxbandits.results.plotting.legend import add_axes_legend, add_figure_legend
from jaxbandits.results.plotting.text import PrintFigure, escape_text
from jaxbandits.results.tail_means import parse_metric_name

type AxesLike = Axes | Sequence[Axes] | np.ndarray
"""One matplotlib `Axes`, or a sequence or an array of them."""
type Width = str | float
"""A key of `WIDTHS`, or a number of inches."""
type AxisName = Literal["x", "y"]
type Style = dict[str, Any]
"""Keyword arguments of a matplotlib function."""

WIDTHS = {"column": 3.25, "page": 6.75}
"""The named figure widths in inches, for a two-column paper."""
MAX_ROWS = 12
LOG_SCALE_RATIO = 20
"""An axis gets a log scale if its largest value exceeds its smallest by this factor."""

# The Okabe-Ito palette, with a dark red for its yellow, which is too pale for a line. Each colour has a different line
# style, so curves stay distinct in greyscale.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
_LINE_STYLES = ("-", "--", "-.", ":", (0, (7, 2)), (0, (4, 1.2, 1, 1.2, 1, 1.2)), (0, (2, 1)), (0, (5, 1, 2, 1)))
_MARKERS = "osD^v<>X"
COLOR_COUNT = len(_COLORS)
_AXIS_LABELS = {
    "regret": "group regret",
    "max_agent_regret": "worst agent's regret",
    "agent_regret": "agent's regret",
    "num_agents": "number of agents",
    "max_agent_pulls": "pulls of the busiest agent",
    "communication_rounds": "rounds of communication",
    "error_rate": "error rate",
    "busiest_link": "messages a round, busiest link",
    "dictionary": "points in the dictionary",
    "time": "rounds",
    "waiting_time": "waiting time",
}
_PRINT_FONT_SIZE, _SCREEN_FONT_SIZE = 8, 10
_MIN_PANEL_INCHES = 1.6
_labels_by_figure: weakref.WeakKeyDictionary[Figure, list[str]] = weakref.WeakKeyDictionary()
"""The labels drawn in each figure so far, so that a later call on the same figure reuses their styles."""


class FigureLayout:
    """A grid of panels, on a new figure or on existing axes.

    Args:
        panel_count: The number of panels.
        column_count: The number of panels in a row. A new figure has one column instead if `width` is too small.
        labels: The legend entries.
        width: The width of a figure for print. If None, the figure is as wide as its panels need.
        axes: Existing axes to draw on, one per panel. If None, a new figure is created.
        row_heights: For a timeline, the height of each row as a fraction of the default height.
        parses_math: Whether text between dollar signs is typeset as mathematics.
    """

    def __init__(
        self,
        panel_count: int,
        column_count: int,
        labels: Iterable[object],
        width: Width | None = None,
        axes: AxesLike | None = None,
        row_heights: Sequence[float] | None = None,
        parses_math: bool = False,
    ) -> None:
        unique_labels = list(dict.fromkeys(map(str, labels)))
        self._is_new_figure, self._parses_math = axes is None, parses_math
        self._font_size = _SCREEN_FONT_SIZE if width is None else _PRINT_FONT_SIZE
        if axes is None:
            inches = None if width is None else get_width_inches(width)
            self._create_figure(panel_count, column_count, inches, row_heights)
        elif width is not None:
            raise ValueError(f"width={width!r} cannot be combined with axes")
        else:
            self.axes: list[Axes] = _validate_axes(axes, panel_count)
            root_figure = self.axes[0].get_figure(root=True)
            assert root_figure is not None
            self.figure: Figure = root_figure
        self._labels = _labels_by_figure.setdefault(self.figure, [])
        self._labels += [label for label in unique_labels if label not in self._labels]
        for ax in self.axes:
            ax.spines[["top", "right"]].set_visible(False)

    def get_style(self, label: object, **overrides: object) -> Style:
        """Return the keyword arguments of `Axes.plot` for the legend entry `label`."""
        cycle, color_index = divmod(self._labels.index(str(label)), COLOR_COUNT)
        line_index = (color_index + cycle) % len(_LINE_STYLES)
        return {
            "color": _COLORS[color_index],
            "linestyle": _LINE_STYLES[line_index],
            "marker": _MARKERS[line_index],
            "markersize": 0.4 * self._font_size,
            "linewidth": 0.15 * self._font_size,
            **overrides,
        }

    def finalize_figure(self, handles: Mapping[str, Artist], caption: str) -> Figure:
        """Set the font sizes, add a legend of `handles` with `caption` as its title, and return the figure."""
        if self._parses_math:
            for text in (text for ax in self.axes for text in ax.findobj(Text)):
                text.set_parse_math(True)
        if self._is_new_figure:
            self._set_font_sizes()
            add_figure_legend(self.figure, handles, caption, self._font_size, self._parses_math)
        elif handles:
            add_axes_legend(self.axes[0], handles, caption, self._parses_math)
        return self.figure

    def _set_font_sizes(self) -> None:
        for ax in self.figure.axes:
            ax.tick_params(which="both", labelsize=self._font_size)
            for text in (ax.title, ax.xaxis.label, ax.xaxis.offsetText, ax.yaxis.label, ax.yaxis.offsetText):
                text.set_fontsize(self._font_size)

    def _create_figure(
        self,
        panel_count: int,
        column_count: int,
        width: float | None,
        row_heights: Sequence[float] | None,
    ) -> None:
        """Set `figure`, still without space for the legend, and `axes`. All lengths are in inches."""
        if width is not None and width / column_count < _MIN_PANEL_INCHES:
            column_count = 1
        row_count = math.ceil(panel_count / column_count)
        figure_width = width or max(3.7 * column_count, 8 if row_heights else 5.5)
        panel_height = 2.8 if width is None else float(np.clip(0.62 * width / column_count, 1.6, 2.6))
        figure_height = panel_height * (sum(row_heights) if row_heights else row_count)
        self.figure = pyplot.figure(
            FigureClass=PrintFigure, figsize=(figure_width, figure_height), layout="constrained"
        )
        grid = self.figure.add_gridspec(row_count, column_count, height_ratios=row_heights)
        self.axes = [self.figure.add_subplot(grid[index]) for index in range(panel_count)]


def _validate_axes(axes: AxesLike, panel_count: int) -> list[Axes]:
    entries = list(np.array(axes, object).flat)
    if len(entries) != panel_count or not all(isinstance(entry, Axes) for entry in entries):
        raise ValueError(f"axes must contain {panel_count} matplotlib Axes, one per panel, but is {axes!r:.80}")
    return entries


def get_width_inches(width: object) -> float:
    """Convert "column", "page" or a number to inches, or raise a ValueError."""
    inches = WIDTHS.get(width) if isinstance(width, str) else width
    if not isinstance(inches, int | float) or not 1 <= inches <= 100:
        raise ValueError(f'width must be "column", "page" or from 1 to 100 inches, but is {width!r}')
    return inches


def set_labels(ax: Axes, x_name: str, y_name: str, title: str = "") -> None:
    """Set the axis labels and the title of a panel. Some built-in names get a more descriptive label."""
    escape_text(ax.set_xlabel(_get_axis_label(x_name)))
    escape_text(ax.set_ylabel(_get_axis_label(y_name)))
    if title:
        escape_text(ax.set_title(title))


def _get_axis_label(name: str) -> str:
    variable, fraction = parse_metric_name(name)
    label = _AXIS_LABELS.get(variable, variable)
    return label if fraction is None else f"{label}\nin the worst {100 * fraction:g}% of runs"


def abbreviate_ticks(axis: Axis, max_value: float) -> None:
    """Use SI prefixes in tick labels, such as "20k", if `max_value` is at least 10,000."""
    if max_value >= 10**4:
        axis.set_major_formatter(ticker.EngFormatter(sep=""))


def set_log_scale(ax: Axes, axis_name: AxisName) -> None:
    """Give an axis a log scale. Below two decades, replace matplotlib's tick labels, which would overlap."""
    ax.set(**{f"{axis_name}scale": "log"})
    axis, (low, high) = getattr(ax, f"{axis_name}axis"), getattr(ax, f"get_{axis_name}lim")()
    if high < 100 * low:
        axis.set_major_locator(ticker.MaxNLocator(4) if high < 10 * low else ticker.LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(ticker.EngFormatter(sep="") if low >= 1 else "{x:g}")
        axis.set_minor_formatter(ticker.NullFormatter())


def set_symlog_scale(ax: Axes, axis_name: AxisName, values: np.ndarray) -> None:
    """Give an axis a log scale that is linear near 0, so that it can show an algorithm that sends no messages."""
    smallest, largest = values[values > 0].min(), np.nanmax(values)
    # A count below 1 needs no decades of its own, but a waiting time may be below 1 throughout.
    linear_threshold = 10 ** np.floor(np.log10(max(smallest, min(10, largest))) - 1)
    upper_limit = 2 * largest
    getattr(ax, f"set_{axis_name}scale")("symlog", linthresh=linear_threshold, linscale=0.5)
    ax.set(**{f"{axis_name}lim": (min(-0.2 * linear_threshold, np.nanmin(values)), upper_limit)})
    axis = getattr(ax, f"{axis_name}axis")
    axis.set_ticks([tick for tick in axis.get_ticklocs() if tick == 0 or linear_threshold <= tick <= upper_limit])
