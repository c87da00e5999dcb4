"""The result of `tune`."""

import dataclasses
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from jaxbandits.results.frame import ResultFrame
from jaxbandits.results.identification import Identification
from jaxbandits.results.result import Result
from jaxbandits.results.status import is_identification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbandits.results.plotting.layout import AxesLike

TUNING = "tuning"
"""The name of the JSON attribute with the arguments of `tune`, the tuned values and the number of runs used."""
HISTORY = "history"
"""The name of the variable [step, quantity] with the metrics and the parameters at each optimization step."""

_LABELS = ("start", "tuned")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """The result of `tune`: the optimization history, and an evaluation on fresh runs.

    The fresh runs were not used by the optimization. They compare two algorithms: "start", with the initial
    parameters, and "tuned".
    """

    algorithm: Any = None
    """The tuned algorithm. It is None after `load`; use `arguments(result)["algorithms"]["tuned"]` instead."""

    @property
    def record(self) -> dict[str, Any]:
        """The objective, the gradient estimator of each parameter, `runs_used`, and the other arguments of `tune`."""
        return json.loads(self.data.attrs[TUNING])

    @property
    def parameters(self) -> dict[str, float]:
        """The tuned values, by parameter name."""
        return self.record["tuned"]

    @property
    def history(self) -> pd.DataFrame:
        """A row for each optimization step, with its parameters and each metric's mean over that step's runs."""
        return ResultFrame(self.data[HISTORY].reset_coords(drop=True).to_pandas())

    @property
    def fresh(self) -> Result:
        """The fresh runs as a plain `Result`, or as an `Identification` for a best-arm algorithm."""
        data = self.data.drop_dims(["step", "quantity"])
        data.attrs = {name: value for name, value in data.attrs.items() if name != TUNING}
        return (Identification if is_identification(data) else Result)(data, self.code)

    def summary(
        self, metric: str | None = None, *, confidence: float = 0.95, quantiles: Sequence[float] = (0.5, 0.95, 0.99)
    ) -> pd.DataFrame:
        """Summarize a metric over the fresh runs, as `Result.summary` does.

        The default `metric` is the `objective` of `tune`.
        """
        return self.fresh.summary(metric or self._primary_metric, confidence=confidence, quantiles=quantiles)

    def table(self, metrics: Sequence[str] | None = None) -> pd.DataFrame:
        """Format the parameters, the means, and the objective's confidence interval and upper quantiles as text.

        Args:
            metrics: The metrics to show. The default is the objective's metrics, followed by regret and the cost, or
                by those of `Identification.table`.
        """
        if metrics is None:
            defaults = ["regret", self.record["cost"]]
            if is_identification(self.data):
                defaults = [name for name in self.fresh.table().columns if name in self.data]
            metrics = list(dict.fromkeys([*self.record["metrics"], *defaults]))
        table, summary = self.fresh.table(metrics), self.summary()
        intervals = [f"[{row.ci_low:,.4g}, {row.ci_high:,.4g}]" for row in summary.itertuples()]
        table.insert(1, f"95% interval of {self._primary_metric}", intervals)
        for index, name in enumerate(summary.columns.intersection(["q95", "q99"]), start=2):
            table.insert(index, name, summary[name].map("{:,.4g}".format))
        for index, name in enumerate(self.parameters):
            values = [self.record[label][name] for label in table.index.get_level_values("algorithm")]
            table.insert(index, name, [f"{value:.4g}" for value in values], allow_duplicates=True)
        return table

    def plot(  # type: ignore[override]
        self, *, width: str | float | None = None, axes: "AxesLike | None" = None, math: bool = False
    ) -> "Figure":
        """Plot `history`, with a panel for each metric and each parameter. `fresh.plot()` plots the fresh runs.

        Args:
            width: The width of the figure, as for `Result.plot`.
            axes: Existing matplotlib axes, as for `Result.plot`.
            math: Accepted as by `Result.plot`. It has no effect, since this figure shows no label of the job.
        """
        from jaxbandits.results.plotting.tuning import draw_tuning_history

        history, record = self.history, self.record
        levels = {
            name: self.summary(name)["mean"].groupby("algorithm").mean().to_dict()
            if name in record["metrics"]
            else {label: record[label][name] for label in _LABELS}
            for name in history.columns
        }
        budgets = {} if record["budget"] is None else {record["cost"]: record["budget"]}
        return draw_tuning_history(history, levels, budgets, self.data.sizes["run"], width, axes)

    @property
    def _primary_metric(self) -> str:
        return self.record["metrics"][0]

    def _get_extra_columns(self) -> list[pd.DataFrame]:
        return self.fresh._get_extra_columns()

    def _get_final_values(self, metric: str | None) -> xr.DataArray:
        return self.fresh._get_final_values(metric)

    def _format_caption(self) -> str:
        run_count = self.data.sizes["run"]
        return f"Tuned for {self.record['objective']}. Mean ± standard error over {run_count:,} fresh runs:"
