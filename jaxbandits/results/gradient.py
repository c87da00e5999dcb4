"""The result of `gradient`."""

import html
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import pandas as pd

from jaxbandits.results.frame import ResultFrame
from jaxbandits.results.statistics import MEAN_SUFFIX, compute_t_quantile, format_estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from jaxbandits.results.plotting.layout import AxesLike

PARAMETER = "parameter"
"""The name of the last level of the index."""
TANGENT_SWEEPS = "tangent_sweeps"
"""The key in `attrs` of a dict from parameters to sweeps, for each sweep that varies one parameter and nothing else."""
_REQUIRED_COLUMNS = {"value", "estimator", "sample_count"}
_LEVEL, _MARK = 0.95, " (?)"


class Gradient(ResultFrame):
    """The result of `gradient`: a `pandas.DataFrame` with a row for each parameter, or for each entry of an array.

    It prints each derivative with its standard error, and marks those that cannot be told from 0. Each sweep adds a
    level to the index, in front of the level `parameter`. These are the columns, with regret as an example of a metric.

    | Column | Meaning |
    | --- | --- |
    | `value`, `estimator` | The parameter's value, and how its derivatives were estimated |
    | `regret`, `regret_se` | The derivative of expected regret, and its standard error |
    | `regret_mean`, `regret_mean_se` | With sweeps only: the mean regret at the point, and its standard error |
    | `sample_count` | The number of samples behind a derivative's standard error, for Student's t interval |
    | `run_count` | With sweeps only: the number of runs behind a mean |
    """

    @property
    def _constructor(self) -> Callable[..., ResultFrame]:  # type: ignore[override]
        return _create_frame

    def compute_intervals(self, metric: str = "regret", *, confidence: float = _LEVEL) -> pd.DataFrame:
        """Return the confidence interval of each derivative of one metric.

        Args:
            metric: The name of the metric.
            confidence: The confidence level of each interval alone, between 0 and 1.

        Returns:
            A table with the `derivative`, the limits `low` and `high` of its Student's t interval, and the flag
            `is_nonzero` if that interval excludes 0.
        """
        if metric not in self._metrics:
            raise ValueError(f"metric must be one of {', '.join(map(repr, self._metrics))}, but is {metric!r}")
        derivative = self[metric]
        radius = self[f"{metric}_se"] * compute_t_quantile(self["sample_count"].to_numpy(float), confidence)
        columns = {"derivative": derivative, "low": derivative - radius, "high": derivative + radius}
        return ResultFrame(columns | {"is_nonzero": abs(derivative) > radius})

    def plot(
        self,
        metric: str = "regret",
        *,
        parameter: str | None = None,
        level: float = _LEVEL,
        width: str | float | None = None,
        axes: "AxesLike | None" = None,
        math: bool = False,
    ) -> "Figure":
        """Plot a metric's mean along a sweep with its tangents, and its derivative in a second panel.

        The horizontal axis is the sweep of `parameter`, and any other sweeps give one curve per combination. If no
        sweep varies only that parameter, the axis is the first sweep, and there are no tangents.

        Args:
            metric: The name of the metric.
            parameter: The parameter whose derivative is drawn. The default is the first swept one.
            level: The confidence level of the intervals of the means and of the derivatives.
            width: The width of the figure, as for `Result.plot`.
            axes: Two existing matplotlib axes.
            math: Whether to typeset mathematics in labels, as for `Result.plot`.
        """
        from jaxbandits.results.plotting.gradient import draw_gradient

        sweep_names = [name for name in self.index.names if name != PARAMETER]
        if not sweep_names or PARAMETER not in self.index.names:
            raise ValueError(f"plot needs a Sweep in the arguments of gradient, and the index level {PARAMETER!r}")
        names = list(self.index.unique(PARAMETER))
        tangent_sweeps = {
            name: sweep for name, sweep in self.attrs.get(TANGENT_SWEEPS, {}).items() if sweep in sweep_names
        }
        parameter = parameter or next((name for name in names if name in tangent_sweeps), names[0])
        if parameter not in names:
            raise ValueError(f"parameter must be one of {', '.join(map(repr, names)):.200}, but is {parameter!r}")
        has_tangents = parameter in tangent_sweeps
        sweep_name: Hashable = tangent_sweeps.get(parameter, sweep_names[0])
        points = self.compute_intervals(metric, confidence=level).assign(
            x=self["value"] if has_tangents else self.index.get_level_values(sweep_name),
            mean=self[metric + MEAN_SUFFIX],
            radius=self[f"{metric}{MEAN_SUFFIX}_se"] * compute_t_quantile(self["run_count"].to_numpy(float), level),
        )
        points = points.xs(parameter, level=PARAMETER)
        other_names = [name for name in sweep_names if name != sweep_name]
        curves = {
            ", ".join(f"{name}={label}" for name, label in zip(other_names, labels, strict=True)): rows
            for labels, rows in (points.groupby(other_names, sort=False) if other_names else [((), points)])
        }
        axis_names = parameter if has_tangents else str(sweep_name), metric, f"d {metric} / d {parameter}"
        return draw_gradient(curves, axis_names, has_tangents, self["run_count"].min(), level, width, axes, math)

    @property
    def _metrics(self) -> list[str]:
        names = [name for name in self.columns if f"{name}_se" in self.columns]
        return [name for name in names if not any(name == other + MEAN_SUFFIX for other in names)]

    def _format_table(self) -> tuple[ResultFrame, list[str]]:
        """Return the table with its estimates as text, and the sentences that follow it."""
        table, constant_metrics, has_marks = ResultFrame(self), [], False
        for index, metric in enumerate(self._metrics):
            names = [name for name in (metric + MEAN_SUFFIX, metric) if {name, f"{name}_se"} <= set(self.columns)]
            columns = [*names, *(f"{name}_se" for name in names)]
            table = table.drop(columns=columns)
            if index and not self[columns].to_numpy().any():
                constant_metrics.append(metric)
                continue
            for name in names[:-1]:
                table[f"mean {metric}"] = list(map(format_estimate, self[name], self[f"{name}_se"]))
            is_marked = ~self.compute_intervals(metric)["is_nonzero"] & self[metric].notna()
            texts = map(_format_derivative, self[metric], self[f"{metric}_se"], is_marked)
            table[f"derivative of {metric}"], has_marks = list(texts), has_marks or is_marked.any()
        estimators = table["estimator"].unique()
        notes = [
            f"± one standard error. Estimator: {estimators[0]}." if len(estimators) == 1 else "± one standard error."
        ]
        if has_marks:
            notes.append(f"{_MARK.strip()} cannot be told from 0: the {_LEVEL:.0%} confidence interval contains 0.")
        if constant_metrics:
            notes.append(f"All estimates are 0 for {', '.join(constant_metrics)}.")
        hidden = ["sample_count", "run_count", *(["estimator"] if len(estimators) == 1 else [])]
        return table.drop(columns=hidden, errors="ignore"), notes

    def __repr__(self) -> str:
        table, notes = self._format_table()
        return "\n".join([repr(table), *notes])

    def _repr_html_(self) -> str | None:
        table, notes = self._format_table()
        markup = table._repr_html_()
        return markup and f"{markup}<p>{'<br>'.join(map(html.escape, notes))}</p>"


def _create_frame(*arguments: object, **options: object) -> ResultFrame:
    """Return what pandas derives from a `Gradient`: another one if it still has the columns that printing needs."""
    frame = ResultFrame(*arguments, **options)
    has_columns = set(frame.columns) >= _REQUIRED_COLUMNS and frame["sample_count"].dtype.kind == "i"
    return Gradient(frame) if has_columns else frame


def _format_derivative(derivative: float, standard_error: float, is_marked: bool) -> str:
    text = format_estimate(derivative, standard_error)
    return text + " ± 0" * ("±" not in text and text != "-") + _MARK * is_marked
