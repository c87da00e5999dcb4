"""The result of `frontier`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxbandits.results import statistics
from jaxbandits.results.frame import ResultFrame
from jaxbandits.results.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbandits.results.plotting.layout import AxesLike

FRONTIER = "frontier"
"""The name of the JSON attribute with the `objective`, the `cost`, and the `settings` of each algorithm's points."""


class Frontier(Result):
    """The result of `frontier`: an objective and a cost for each combination of an algorithm's swept values.

    The combinations lie along the dimension `point` of `data`. An algorithm with fewer combinations than the others
    repeats its last one. The tables omit those repeats, and describe each point in the index level `setting`.
    """

    @property
    def objective(self) -> str:
        """The name of the metric on the vertical axis. A result that records none has "regret"."""
        return json.loads(self.data.attrs[FRONTIER]).get("objective", "regret")

    @property
    def cost(self) -> str:
        """The name of the metric that is traded against `objective`."""
        return json.loads(self.data.attrs[FRONTIER])["cost"]

    def points(self, cost: str | None = None, *, confidence: float = 0.95) -> pd.DataFrame:
        """Tabulate the mean objective and the mean cost of each point.

        One point dominates another of the same instance if neither of its two means is higher and one is lower.

        Args:
            cost: A metric of the result. The default is the property `cost`.
            confidence: The confidence level of the intervals, between 0 and 1.

        Returns:
            A table with both means, the limits of their Student's t intervals, such as `regret_low` and `regret_high`,
            and two flags: `efficient` if no point of the same algorithm dominates the row, and `best` if no point of
            any algorithm does.
        """
        cost = cost or self.cost
        columns: dict[str, pd.Series] = {}
        for metric in (self.objective, cost):
            summary = self._label_rows(statistics.summarize_metric(self.data, metric, confidence, ()))
            columns |= {metric: summary["mean"], f"{metric}_low": summary.ci_low, f"{metric}_high": summary.ci_high}
        table = ResultFrame(columns)
        labels, means = table.index.to_frame(index=False), table[[cost, self.objective]].to_numpy()
        instance_keys = list(labels.columns[1:-1])
        for flag_name, keys in (("efficient", ["algorithm", *instance_keys]), ("best", instance_keys)):
            groups = labels.assign(constant=0).groupby(["constant", *keys])  # `groupby` needs at least one key.
            flags = np.zeros(len(table), bool)
            for rows in groups.indices.values():
                flags[rows] = _find_nondominated(means[rows])
            table[flag_name] = flags
        return table

    def table(self, metrics: Sequence[str] | None = None) -> pd.DataFrame:
        """Format each point's means as text, with "yes" in the column `frontier` if no other point dominates it.

        Args:
            metrics: The metrics to show. The default is `objective` and `cost`.
        """
        estimates = statistics.format_estimates(self.data, (self.objective, self.cost) if metrics is None else metrics)
        return self._label_rows(estimates).assign(frontier=np.where(self.points().best, "yes", ""))

    def plot(  # type: ignore[override]
        self,
        cost: str | None = None,
        *,
        level: float = 0.95,
        width: str | float | None = None,
        axes: "AxesLike | None" = None,
        math: bool = False,
    ) -> "Figure":
        """Plot the objective against a cost, with a panel per instance.

        Args:
            cost: The metric on the horizontal axis. The default is the property `cost`.
            level: The confidence level of the error bars on both axes.
            width: The width of the figure, as for `Result.plot`.
            axes: Existing matplotlib axes, as for `Result.plot`.
            math: Whether to typeset mathematics in labels, as for `Result.plot`.
        """
        from jaxbandits.results.plotting.frontier import draw_frontier

        points = self.points(cost, confidence=level)
        return draw_frontier(
            points, self.objective, cost or self.cost, self.data.sizes["run"], level, width, axes, math
        )

    def _label_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        descriptions = dict(map(tuple, json.loads(self.data.attrs[FRONTIER])["settings"]))
        labels = table.index.to_frame(index=False)
        labels["setting"] = [
            descriptions[algorithm][min(point, len(descriptions[algorithm]) - 1)]
            for algorithm, point in zip(labels.algorithm, labels.pop("point"), strict=True)
        ]
        return ResultFrame(table.set_axis(pd.MultiIndex.from_frame(labels))[~labels.duplicated().to_numpy()])


def _find_nondominated(points: np.ndarray) -> np.ndarray:
    """Return a mask [n] of the `points` [n, 2] that no other point dominates."""
    sorted_points, inverse = np.unique(points, axis=0, return_inverse=True)
    previous_min = np.minimum.accumulate(np.concatenate([[np.inf], sorted_points[:-1, 1]]))
    return (sorted_points[:, 1] < previous_min)[inverse.ravel()]
