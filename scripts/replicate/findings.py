"""Estimates, and the rules that decide whether a published value or claim is reproduced, and whether it counts."""

import enum
import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from jaxbandits.results.statistics import compute_binomial_interval, compute_t_quantile

STANDARD_ERRORS = 3
"""The report has about 200 comparisons. With 2, about ten correct values would fail by chance."""
MAX_RELATIVE_TOLERANCE = 0.5
UNDECIDED = "The confidence interval lies partly in the range, so these runs neither confirm nor refute the claim."


class Exclusion(enum.StrEnum):
    """The reason why a comparison is not counted in the report's summary."""

    FITTED = "fitted"
    UNKNOWN_INSTANCE = "unknown instance"
    RECALLED = "recalled"
    THEOREM_CHECK = "theorem check"
    NOT_TESTABLE = "not testable"


class Estimate(NamedTuple):
    """A value from some runs, with its standard error."""

    value: float
    error: float
    runs: int

    @classmethod
    def from_samples(cls, *samples: ArrayLike, statistic: Callable[..., Any] = lambda mean: mean) -> Self:
        """Apply a function to the means of samples that are paired by run. The error is the jackknife's."""
        columns = [np.asarray(column, float) for column in samples]
        runs = len(columns[0])
        leave_one_out = statistic(*((column.sum() - column) / (runs - 1) for column in columns))
        return cls(
            float(statistic(*(column.mean() for column in columns))), math.sqrt((runs - 1) * leave_one_out.var()), runs
        )

    @classmethod
    def from_ratio(cls, numerator: ArrayLike, denominator: ArrayLike) -> Self:
        """Divide one mean by another."""
        return cls.from_samples(numerator, denominator, statistic=np.divide)

    @property
    def deviation(self) -> float:
        """The standard deviation of a single run."""
        return self.error * math.sqrt(self.runs)

    @property
    def interval(self) -> tuple[float, float]:
        """Student's 95% confidence interval."""
        half = compute_t_quantile(self.runs, 0.95) * self.error
        return self.value - half, self.value + half

    def __str__(self) -> str:
        if self.error <= 1e-9 * abs(self.value):
            return format_number(round(self.value) if abs(self.value) >= 100 else float(f"{self.value:.5g}"))
        decimals = max(0, -math.floor(math.log10(self.error)))
        return "{:,.{d}f} [{:,.{d}f}, {:,.{d}f}]".format(self.value, *self.interval, d=decimals)


class Finding(NamedTuple):
    """A published value or claim, and the measured value."""

    published: str
    """A value with its tolerance, or the range of a claim."""
    measured: str
    matches: bool
    cause: str = ""
    """Shown only if it does not match."""
    exclusion: Exclusion | None = None
    is_claim: bool = False


def compare_value(
    published: float,
    measured: Estimate,
    *,
    error: float = 0,
    rounding: float = 0,
    tolerance: float | None = None,
    peers: Iterable[float] = (),
    cause: str = "",
    exclusion: Exclusion | None = None,
) -> Finding:
    """Compare a measured value with a published one. A match is not testable if the tolerance is too wide.

    Args:
        published: The published value.
        measured: The measured value.
        error: The standard error of `published`.
        rounding: The largest error from reading `published` off a plot, or from its printed digits.
        tolerance: Replaces the tolerance that follows from the standard errors and `rounding`.
        peers: The published values of all algorithms in the same setting, including `published`.
        cause: The explanation of a mismatch.
        exclusion: The reason not to count the comparison, whatever its outcome.
    """
    if tolerance is None:
        tolerance = STANDARD_ERRORS * math.hypot(measured.error, error) + rounding

    def is_accepted(value: float) -> bool:
        return abs(measured.value - value) <= tolerance + 1e-9 * abs(value)

    matches, relative_tolerance = is_accepted(published), tolerance / abs(published)
    is_too_wide = relative_tolerance > MAX_RELATIVE_TOLERANCE or sum(map(is_accepted, peers)) > 1
    if matches and is_too_wide and exclusion is None:
        exclusion = Exclusion.NOT_TESTABLE
    percentage = "<0.1" if relative_tolerance < 0.001 else _format_two_digits(100 * relative_tolerance)
    text = f"{format_number(published)} ± {_format_two_digits(tolerance)} ({percentage}%)"
    return Finding(text, str(measured), matches, cause, exclusion)


def evaluate_claim(
    measured: Estimate,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    cause: str = "",
    exclusion: Exclusion | None = None,
) -> Finding:
    """Test a claim that a value lies from `low` to `high`. It matches if the whole confidence interval does."""
    if math.isinf(low) or math.isinf(high):
        text = f"at most {format_number(high)}" if math.isinf(low) else f"at least {format_number(low)}"
    else:
        text = f"{format_number(low)} to {format_number(high)}"
    interval_low, interval_high = measured.interval
    cause = UNDECIDED if interval_low <= high and low <= interval_high else cause
    return Finding(text, str(measured), low <= interval_low and interval_high <= high, cause, exclusion, is_claim=True)


def format_rate(count: int, run_count: int) -> str:
    """Format a fraction of runs with its 95% Clopper-Pearson interval."""
    low, high = compute_binomial_interval(xr.DataArray(count), run_count, 0.95)
    return f"{count:,} of {run_count:,} runs [{100 * low.item():.2g}%, {100 * high.item():.2g}%]"


def _format_two_digits(number: float) -> str:
    return np.format_float_positional(number, 2, fractional=False, trim="-") if number < 100 else f"{number:,.0f}"


def format_number(number: float) -> str:
    """Format a number without trailing zeros."""
    return f"{number:,.8g}" if abs(number) < 1e8 else f"{number:,.0f}"
