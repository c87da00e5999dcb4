"""The result of `simulate`, which is also the base class of the other results."""

import dataclasses
import html
import json
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandits.core.files import PathLike
from jaxbandits.results import dimensions, latex, links, statistics, storage, tables
from jaxbandits.results.frame import ResultFrame, escape_for_stdout

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbandits.results.plotting.curves import Bound
    from jaxbandits.results.plotting.layout import AxesLike

METRICS = ("regret", "messages", "contacts", "scalars")
"""The cumulative curves that every result of `simulate` has."""
CORRUPTION = "corruption"
"""The name of the curve of the adversary's total corruption, which exists only if there is an adversary."""
COLLISIONS = "collisions"
"""The name of the curve of the number of pulls that collided, which exists only if the environment has collisions."""
WAITING_TIME = "waiting_time"
"""The name of the curve of the time that syncs have waited, which exists only if there are response times."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The values of every run of a job, with the settings that produced them.

    The tables that the methods return have a row for each combination of algorithm, instance and swept values, and
    also for each agent, arm or link if the metric has that dimension.
    """

    data: xr.Dataset
    """Curves over (algorithm, [instance], [swept dimensions], run, time), and totals at the end of each run."""
    code: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The user-defined functions and classes that `settings` refers to, by name. `save` does not store them."""

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments of the job as JSON values, including every parameter of every component."""
        return json.loads(self.data.attrs["settings"])

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python and of the libraries that ran the job."""
        return json.loads(self.data.attrs["versions"])

    @property
    def backend(self) -> str:
        """The backend that ran the job: "cuda", "xla", or "cuda and xla" if its algorithms needed both."""
        return self.data.attrs.get("backend", "xla")

    @property
    def fallback_reason(self) -> str:
        """Why `backend="auto"` did not select CUDA, one reason per line. Empty if it did, or with another `backend`."""
        return self.data.attrs.get("fallback_reason", "")

    def sel(self, **labels: object) -> Self:
        """Select algorithms, instances, swept values or runs by label.

        Args:
            **labels: A label or a list of labels for each dimension to select along. A single label drops the
                dimension, except for `algorithm` and `run`. Selecting runs drops any running statistics.

        Returns:
            A result of the same class.

        Raises:
            ValueError: If a dimension or a label does not exist.
        """
        data = self.data
        for dim, requested in labels.items():
            label_array = np.array(requested, object)
            indices = [dimensions.find_label_index(data, dim, label) for label in label_array.ravel()]
            keeps_dimension = label_array.ndim > 0 or dim in ("algorithm", "run")
            data = data.isel({dim: indices if keeps_dimension else indices[0]})
        if "run" in labels:
            metrics = statistics.find_running_metrics(data)
            data = data.drop_vars([metric + suffix for metric in metrics for suffix in statistics.STATISTIC_SUFFIXES])
        return dataclasses.replace(self, data=data)

    def summary(
        self, metric: str = "regret", *, confidence: float = 0.95, quantiles: Sequence[float] = (0.05, 0.5, 0.95)
    ) -> pd.DataFrame:
        """Summarize the final value of a metric over the runs.

        Args:
            metric: The name of a per-run variable of `data`, or "max_agent_regret" for the worst agent of each run.
            confidence: The confidence level of the interval, between 0 and 1.
            quantiles: The probabilities of the quantiles to report.

        Returns:
            A table with the `mean`, its standard error `se`, its Student's t interval from `ci_low` to `ci_high`, and
            a column for each quantile, such as `q95`.
        """
        return ResultFrame(statistics.summarize_metric(self.data, metric, confidence, quantiles))

    def compare(
        self,
        baseline: Hashable | None = None,
        metric: str | None = None,
        *,
        confidence: float = 0.95,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Compare the final value of each algorithm with that of a baseline, by a t-test that is paired by run.

        Args:
            baseline: The label of an algorithm. The default is the first algorithm.
            metric: The default is "regret", or "pulls" for a result of `identify`.
            confidence: The confidence level of the intervals, between 0 and 1.
            simultaneous: Whether to apply the Bonferroni correction for the number of rows, so that all intervals
                cover together with probability at least `confidence`.

        Returns:
            A table with the mean `difference` (algorithm minus baseline), its standard error `se`, its Student's t
            interval from `ci_low` to `ci_high`, the two-sided p-value `p`, and the fraction of runs in which the
            algorithm's value is strictly `lower`.

        Raises:
            ValueError: If `baseline` is not a label of the result, or is its only algorithm.
        """
        if baseline is None:
            baseline = self.data.algorithm.values[0].item()
        values = self._get_final_values(metric)
        return ResultFrame(statistics.summarize_differences(values, baseline, confidence, simultaneous))

    def tails(
        self, metric: str | None = None, *, quantiles: Sequence[float] = (0.9, 0.95, 0.99), confidence: float = 0.95
    ) -> pd.DataFrame:
        """Estimate quantiles of the final value of a metric, with distribution-free confidence intervals.

        Args:
            metric: The default is "regret", or "pulls" for a result of `identify`.
            quantiles: The probabilities of the quantiles.
            confidence: The confidence level of the intervals, between 0 and 1.

        Returns:
            A table with three columns for each quantile, such as `q90`, `q90_low` and `q90_high`, and the `max` over
            the runs. A limit is infinite if there are too few runs to bound the quantile.
        """
        return ResultFrame(statistics.summarize_tails(self._get_final_values(metric), quantiles, confidence))

    def table(self, metrics: Sequence[str] | None = None) -> pd.DataFrame:
        """Format the final values of several metrics as text: mean ± standard error. `print(result)` shows this table.

        Args:
            metrics: The columns. The default is regret, the measures of communication, and any corruption or
                collisions. A contextual result adds "syncs", "waiting_time" and "dictionary" if it has them. The job's
                custom metrics with one number per run follow, as does "max_agent_regret" if the job recorded it.
        """
        if metrics is None:
            contextual_metrics = () if "arm" in self.data.dims else ("syncs", WAITING_TIME, "dictionary")
            metrics = [name for name in (*METRICS, CORRUPTION, COLLISIONS, *contextual_metrics) if name in self.data]
            metrics += [name for name in self._find_requested_scalars() if name not in metrics]
        return self._label_rows(statistics.format_estimates(self.data, metrics))

    def to_markdown(
        self, path: PathLike | None = None, metrics: Sequence[str] | None = None, *, math: bool = False
    ) -> str:
        """Return `table` as Markdown. `jaxbandits.tables` converts the other tables.

        Args:
            path: A file to which the text is also written.
            metrics: The columns, as for `table`.
            math: Whether to keep text between dollar signs in labels as mathematics, instead of escaping it.
        """
        return tables.to_markdown(self.table(metrics), path, math=math)

    def to_latex(
        self,
        path: PathLike | None = None,
        metrics: Sequence[str] | None = None,
        *,
        max_width: float | None = latex.ARTICLE_WIDTH,
        math: bool = False,
    ) -> str:
        """Return `table` as a LaTeX `tabular` that needs the booktabs package.

        Args:
            path: A file to which the text is also written.
            metrics: The columns, as for `table`.
            max_width: The maximum width in points, as for `jaxbandits.tables.to_latex`.
            math: Whether to keep text between dollar signs in labels as mathematics, instead of escaping it.
        """
        return tables.to_latex(self.table(metrics), path, max_width=max_width, math=math)

    def to_csv(self, path: PathLike | None = None, metrics: Sequence[str] | None = None) -> str:
        """Return `table` as CSV at full precision, with separate columns such as `regret` and `regret_se`.

        Args:
            path: A file to which the text is also written.
            metrics: The metrics, as for `table`.
        """
        estimates = [
            self.summary(metric, quantiles=())[["mean", "se"]].set_axis([metric, f"{metric}_se"], axis=1)
            for metric in self.table(metrics).columns
            if metric in self.data.data_vars or metric == statistics.MAX_AGENT_REGRET
        ]
        return tables.to_csv(self._label_rows(pd.concat([*estimates, *self._get_extra_columns()], axis=1)), path)

    def plot(
        self,
        metrics: str | Sequence[str] | None = None,
        *,
        against: str | Sequence[str] | None = None,
        band: str | None = "confidence",
        level: float = 0.95,
        baseline: Hashable | None = None,
        bounds: "Mapping[str, Bound] | None" = None,
        width: str | float | None = None,
        axes: "AxesLike | None" = None,
        math: bool = False,
    ) -> "Figure":
        """Plot means over the runs, with a column of panels per metric and a row per instance or swept value.

        Args:
            metrics: The default is regret and, if any message was sent, two measures of communication and any
                waiting time.
            against: The horizontal axis: "time" for curves, or "instance", "arm", "agent" or a swept dimension for
                final values. Two dimensions other than "time" give heat maps. The default is "arm" or "agent" if the
                metrics have that dimension, otherwise the swept dimensions, and otherwise "time". Against any other
                dimension, a metric by agent or by arm has one line for each.
            band: "confidence" for the confidence interval of the mean, "quantiles" for the central interval of the
                individual runs, or None.
            level: The probability that the band covers, between 0 and 1.
            baseline: The label of an algorithm whose values are subtracted from the others', run by run.
            bounds: Reference lines for the first metric, by legend label. Each is a number, an array along the
                horizontal axis, or a function of the horizontal coordinate.
            width: The width of a figure for print, with 8-point text: "column", "page" or a number of inches.
            axes: Existing matplotlib axes, one per panel, to draw on. A label has the same style in all axes of their
                figure, also across calls. It cannot be combined with `width`.
            math: Whether to typeset text between dollar signs in labels as mathematics, with matplotlib's mathtext.

        Raises:
            ValueError: If an argument does not apply to this result, or the figure would have more than 12 rows.
        """
        from jaxbandits.results.plotting.metrics import draw_metrics

        return draw_metrics(self.data, metrics, against, band, level, baseline, bounds or {}, width, axes, math)

    def links(self, run: int | None = None) -> pd.DataFrame:
        """Tabulate the total number of messages on each link, averaged over the runs.

        Args:
            run: The only run to use. It is required if the graph differs between runs.

        Returns:
            A table with a row for each link, labelled by its two nodes, and a column for each algorithm.

        Raises:
            ValueError: If the job did not record the metric "link_messages", or the result has a swept dimension.
        """
        return ResultFrame(links.summarize_link_loads(self.data, run))

    def plot_links(self, run: int | None = None, *, math: bool = False) -> "Figure":
        """Plot the graph with links coloured by messages per round, for each instance and communicating algorithm.

        Args:
            run: The only run to use, as for `links`.
            math: Whether to typeset mathematics in titles, as for `plot`.
        """
        from jaxbandits.results.plotting.links import draw_link_loads

        return draw_link_loads(self.data, run, math)

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the result atomically to a netCDF file for `load`. In a multi-process job, only process 0 writes.

        Args:
            path: The output file.
            overwrite: Whether to replace an existing file that has different contents.

        Raises:
            FileExistsError: If such a file exists and `overwrite` is false.
        """
        storage.write_dataset(self.data, path, overwrite)

    def __repr__(self) -> str:
        return f"{self._format_caption()}\n{self.table().to_string()}"

    def __str__(self) -> str:
        return escape_for_stdout(repr(self))

    def _repr_html_(self) -> str:
        # These CSS classes stop MathJax from interpreting dollar signs in labels.
        table = self.table().to_html(classes="tex2jax_ignore mathjax_ignore", border=0)
        return f"<p>{html.escape(self._format_caption())}</p>\n{table}"

    def _format_caption(self) -> str:
        """Return the line that is printed above `table`."""
        is_horizon_swept = isinstance(self.settings.get("horizon"), dict)
        prefix = "At each horizon" if is_horizon_swept else f"After {int(self.data.time[-1]):,} rounds"
        return f"{prefix}, mean ± standard error over {self.data.sizes['run']:,} runs:"

    def _find_requested_scalars(self) -> list[str]:
        """Return the names of the job's metric functions and "max_agent_regret", if they have one number per run."""
        requested = self.settings.get("metrics", {})
        if "items" in requested:  # The encoding of a dict that has a reserved key.
            requested = dict(requested["items"])
        scalar_dims = {"algorithm", *dimensions.get_varied_dimensions(self.data), "run", "time"}
        return [
            name
            for name, metric in requested.items()
            if isinstance(metric, dict) or metric == statistics.MAX_AGENT_REGRET
            if name in self.data and set(self.data[name].dims) <= scalar_dims
        ]

    def _get_final_values(self, metric: str | None) -> xr.DataArray:
        """Return the per-run values that `compare` and `tails` use."""
        return statistics.get_final_values(statistics.get_metric(self.data, metric or "regret"))

    def _get_extra_columns(self) -> list[pd.DataFrame]:
        """Return the numeric columns that `to_csv` writes after the means and standard errors."""
        return []

    def _label_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        """Convert a table with a row for every combination of labels to the rows that `table` shows."""
        return ResultFrame(dimensions.collapse_unswept_rows(table, self.data))
