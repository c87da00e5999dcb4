"""The result of `identify`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

from jaxbandits.results import statistics
from jaxbandits.results.frame import ResultFrame
from jaxbandits.results.result import Result
from jaxbandits.results.status import ERROR_RATE, find_unfinished_runs, find_wrong_runs
from jaxbandits.results.tail_means import parse_metric_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_GROUP_METRICS = ("pulls", "max_agent_pulls", "communication_rounds", "messages", "scalars", "message_bits")


class Identification(Result):
    """The result of `identify`.

    For each run, `data` holds the `answer`, whether it is `correct`, the numbers of `pulls` and `bits`, and the
    `status`. A run is unfinished if its status is `Status.BUDGET`. The algorithms for the best mean add each
    agent's `agent_pulls`, their maximum `max_agent_pulls`, `communication_rounds`, `messages` and `scalars`.
    """

    def errors(self, confidence: float = 0.95) -> pd.DataFrame:
        """Count the unfinished runs and the runs that stopped with a wrong answer.

        Args:
            confidence: The confidence level of the interval, between 0 and 1.

        Returns:
            A table with the counts `unfinished` and `wrong`, the `error_rate` (wrong runs over all runs), and its
            exact Clopper-Pearson interval from `error_low` to `error_high`. All but `unfinished` are NaN for arms that
            can only be sampled, whose correct answers are unknown.
        """
        data = self.data.reset_coords(drop=True)
        run_count, is_unfinished = data.sizes["run"], find_unfinished_runs(data)
        wrong_count = find_wrong_runs(data).sum("run", skipna=False)
        low, high = statistics.compute_binomial_interval(wrong_count, run_count, confidence)
        columns = {
            "unfinished": is_unfinished.sum("run"),
            "wrong": wrong_count,
            ERROR_RATE: wrong_count / run_count,
            "error_low": low,
            "error_high": high,
        }
        return ResultFrame({name: column.to_series() for name, column in columns.items()})

    def summary(
        self, metric: str = "pulls", *, confidence: float = 0.95, quantiles: Sequence[float] = (0.05, 0.5, 0.95)
    ) -> pd.DataFrame:
        """Summarize a metric over the runs, with the arguments of `Result.summary`.

        Returns:
            The columns of `Result.summary`, then `mean_found`, then the columns of `errors`. The value of an unfinished
            run is unknown, so such a run makes the columns of `Result.summary` NaN. `mean_found` is the mean over the
            finished runs only, and is biased low if any run is unfinished.
        """
        is_finished = ~find_unfinished_runs(self.data)
        variable, _ = parse_metric_name(metric, self.data.data_vars)
        finished_values = statistics.get_metric(self.data, variable).where(is_finished)
        finished_mean = finished_values.sum("run") / is_finished.sum("run")
        table = statistics.summarize_metric(finished_values.to_dataset(name=variable), metric, confidence, quantiles)
        table = table.assign(mean_found=finished_mean.to_series())
        return ResultFrame(table.join(self.errors(confidence)).rename_axis(columns=metric))

    def table(self, metrics: Sequence[str] | None = None) -> pd.DataFrame:
        """Format means and the error rate as text. A mean over unfinished runs is a lower bound, and is marked "≥".

        Args:
            metrics: The metrics to show. The default is "pulls" and "bits". If a message was sent, it is "pulls",
                "max_agent_pulls" and the measures of communication.
        """
        if metrics is None:
            metrics = (
                [name for name in _GROUP_METRICS if name in self.data] if self._has_messages else ["pulls", "bits"]
            )
        errors = self.errors()
        table = statistics.format_estimates(self.data, metrics)
        table = table.join(errors.unfinished)
        for metric in table.columns[:-1]:
            table[metric] = table[metric].where(table.unfinished == 0, "≥ " + table[metric])
        texts = [f"{row.error_rate:.2g} [{row.error_low:.2g}, {row.error_high:.2g}]" for row in errors.itertuples()]
        error_rates = pd.Series(texts, errors.index, name="error rate [95%]").where(errors.wrong.notna(), "unknown")
        return self._label_rows(table.join(error_rates))

    def plot(self, metrics: str | Sequence[str] | None = None, **options: Any) -> "Figure":
        """Plot the cost of identification, or its error rate.

        Against "time", a panel shows the fraction of runs that have stopped, and has no band. The band of
        "error_rate" is the Clopper-Pearson interval of `errors`.

        Args:
            metrics: Variables of `data`, or "error_rate". The default is "pulls". For the best mean, it is
                "pulls" and "error_rate", or, if a message was sent, "max_agent_pulls", "communication_rounds" and
                "error_rate". With `axes`, it is the first of these.
            **options: The keyword arguments of `Result.plot`.
        """
        if not metrics:
            metrics = ["max_agent_pulls", "communication_rounds"] if self._has_messages else ["pulls"]
            if "agent_pulls" in self.data:
                metrics = [*metrics, ERROR_RATE] if options.get("axes") is None else metrics[0]
        return super().plot(metrics, **options)

    @property
    def _has_messages(self) -> bool:
        return "messages" in self.data and bool((self.data.messages > 0).any())

    def _format_caption(self) -> str:
        return f"Mean ± standard error over {self.data.sizes['run']:,} runs:"

    def _get_extra_columns(self) -> list[pd.DataFrame]:
        return [self.errors()]

    def _get_final_values(self, metric: str | None) -> xr.DataArray:
        return super()._get_final_values(metric or "pulls").where(~find_unfinished_runs(self.data))
