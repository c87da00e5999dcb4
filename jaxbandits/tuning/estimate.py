"""A Monte Carlo estimate."""

from typing import NamedTuple, Self

import numpy as np

from jaxbandits.core.types import Leaf


class Estimate(NamedTuple):
    """A sample mean and its standard error."""

    mean: Leaf
    standard_error: Leaf

    @classmethod
    def from_samples(cls, samples: Leaf) -> Self:
        """Average independent samples along the first axis. The standard error of a single sample is NaN."""
        count = len(samples)
        return cls(samples.mean(0), samples.std(0, ddof=1) / count**0.5 if count > 1 else samples[0] * np.nan)
