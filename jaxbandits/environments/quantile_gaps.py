"""The gaps of Lau and Scarlett (ALT 2025, Definition 10 with the clipping of Definition 38), in float64 on the host."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxbandits.environments.arms import Distributions

_MIN_GAP = 1e-9
"""A smaller gap is reported as 0."""
_MAX_ARMS_FOR_ARM_GAPS = 2000


@dataclasses.dataclass(frozen=True)
class GapCalculator:
    """Computes the quantile gaps of validated `arms`. A gap is a difference of probability levels."""

    arms: Distributions
    quantile: float
    """The probability level of the quantile that defines the best arm."""
    epsilon: float
    """ε, the tolerance in reward units."""
    upper: float
    """The upper end of the interval [0, upper] to which quantiles are clipped."""
    spacing: float
    """g, the spacing of the threshold grid."""
    slack: float
    """c · g, the amount by which the quantile of an acceptable arm may be below that of another arm."""

    @property
    def acceptable(self) -> np.ndarray:
        """bool [K]: the arms whose quantile is within `epsilon` of the largest."""
        quantiles = self.arms.compute_quantiles(self.quantile, upper=False)
        return quantiles >= quantiles.max() - self.epsilon - 4 * np.spacing(np.abs(quantiles).max())

    def compute_instance_gap(self, relative_tolerance: float = 0.0) -> float:
        """Return Δ*, the largest gap of an acceptable arm, or a value up to `relative_tolerance` above it."""
        acceptable = self.acceptable

        def is_attained(gaps: np.ndarray) -> np.ndarray:
            return (self._has_gap(gaps, acceptable) & acceptable).any(-1)

        return float(self._find_supremum(is_attained, (), 15, relative_tolerance))

    def compute_arm_gaps(self) -> np.ndarray:
        """Return the gap of each arm, [K]."""
        acceptable = self.acceptable
        if len(acceptable) > _MAX_ARMS_FOR_ARM_GAPS:
            raise ValueError(
                f"per-arm gaps take quadratic time and are limited to {_MAX_ARMS_FOR_ARM_GAPS:,} arms, "
                f"but there are {len(acceptable):,}"
            )
        return self._find_supremum(
            lambda gaps: self._has_gap(gaps, acceptable).diagonal(0, -2, -1), acceptable.shape, 1
        )

    def _has_gap(self, gaps: np.ndarray, acceptable: np.ndarray) -> np.ndarray:
        """Return whether each arm's gap is at least each of the candidate `gaps` [...], as bool [..., K]."""
        low = np.maximum(0, self.arms.compute_quantiles(self.quantile - gaps[..., None], upper=True))
        high = np.minimum(self.upper, self.arms.compute_quantiles(self.quantile + gaps[..., None], upper=False))
        is_eliminated = ~acceptable & (high <= low.max(-1, keepdims=True) - self.spacing)
        # The optimal set of competing arms consists of those that are not eliminated at this gap.
        competitors = np.concatenate([np.where(is_eliminated, -np.inf, high), np.full((*gaps.shape, 1), -np.inf)], -1)
        second_largest, largest = np.split(np.partition(competitors, -2)[..., -2:], 2, -1)
        best_competitor = np.where(high == largest, second_largest, largest)
        return np.where(acceptable, low >= best_competitor - self.slack, is_eliminated)

    def _find_supremum(
        self,
        predicate: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        num_probes: int,
        relative_tolerance: float = 0.0,
    ) -> np.ndarray:
        """Return the largest gaps of `shape` that satisfy a monotone `predicate`, testing `num_probes` per pass."""
        lower_bound, step = np.zeros(shape), float(min(self.quantile, 1 - self.quantile))
        probe_offsets = np.arange(1, num_probes + 1).reshape(-1, *[1] * len(shape))
        while step > max(1e-14, relative_tolerance * lower_bound.min()):
            step /= num_probes + 1
            lower_bound += step * predicate(lower_bound + step * probe_offsets).sum(0)
        return np.where(lower_bound < _MIN_GAP, 0, lower_bound + step)
