"""Tail means: the mean of a metric over the fraction α of the runs in which it is largest.

With q the upper α-quantile of x, the tail mean is E[q + max(x - q, 0) / α], and q minimises that expression. So the
error of an estimated q has no first-order effect, and standard errors, paired differences and gradients can treat the
tail mean as the ordinary mean of these terms.
"""

import re
from collections.abc import Collection

import numpy as np

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import get_array_module

_NAME_PATTERN = re.compile(r"(\w+)_tail(\d+(?:\.\d+)?)")
_MIN_TAIL_RUNS = 2
"""With a single run in the tail, all terms are equal, so the standard error and the gradient would be 0."""


def parse_metric_name(name: str, variables: Collection[object] = ()) -> tuple[str, float | None]:
    """Return ("regret", 0.1) for "regret_tail10", and `(name, None)` for one of `variables` or any other name."""
    match = None if name in variables else _NAME_PATTERN.fullmatch(str(name))
    if match is None:
        return name, None
    if not 0 < float(match[2]) <= 100:
        raise ValueError(f"the percentage in the tail mean {name!r} must be above 0 and at most 100")
    return match[1], float(match[2]) / 100


def validate_tail_size(name: str, fraction: float, run_count: int, argument: str = "runs", divisor: int = 1) -> None:
    """Raise a ValueError that names `argument` unless a sample of `run_count // divisor` runs has a usable tail."""
    min_run_count = divisor * int(np.ceil(_MIN_TAIL_RUNS / fraction - 1e-9))
    if run_count < min_run_count:
        raise ValueError(f"the tail mean {name!r} requires {argument} of at least {min_run_count:,}, got {run_count:,}")


def compute_tail_threshold(values: Leaf, fraction: float) -> Leaf:
    """Return q [..., 1], the smallest value in the largest `fraction` of `values` [..., run]. NaN is skipped."""
    xp = get_array_module(values)
    counts = (~xp.isnan(values)).sum(-1, keepdims=True)
    ranks = counts - xp.ceil(fraction * counts.astype(float)).astype(counts.dtype)
    return xp.take_along_axis(xp.sort(values, axis=-1), ranks, -1)  # NaN is sorted last.


def compute_tail_terms(values: Leaf, threshold: Leaf, fraction: float) -> Leaf:
    """Return the terms whose mean over the runs is the tail mean of `values`."""
    return threshold + get_array_module(values, threshold).maximum(values - threshold, 0) / fraction
