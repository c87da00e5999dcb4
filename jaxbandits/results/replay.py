"""The result of `replay`."""

import dataclasses
from typing import TYPE_CHECKING

import xarray as xr

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbandits.results.plotting.layout import AxesLike


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """The result of `replay`: the record of every step of one run."""

    data: xr.Dataset
    """Variables over `time`, the round in which each step starts, or over `step` for a run of `identify`."""

    def plot(self, *, width: str | float | None = None, axes: "AxesLike | None" = None) -> "Figure":
        """Plot a timeline with three panels: pulls, messages and regret. A run of `identify` has only the first.

        Args:
            width: The width of the figure, as for `Result.plot`.
            axes: Existing matplotlib axes, as for `Result.plot`.
        """
        from jaxbandits.results.plotting.timeline import draw_timeline

        return draw_timeline(self.data, width, axes)

    def __repr__(self) -> str:
        return f"Replay of {self.data.attrs['title']}\n{self.data.data_vars}"
