"""The sums that determine a linear ridge regression model."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.contextual.algorithm import Pull
from jaxbandits.core.pytree import Struct
from jaxbandits.ops import CompensatedSum, RidgeModel, compute_moments, get_row, set_row


class SufficientStatistics(Struct):
    """The summary of a set of samples (x, y). With a leading axis [N], it has a row for each client."""

    sums: CompensatedSum
    """[d, 1 + d]: the column b = Σ y x, followed by Σ x xᵀ."""
    count: Array
    log_det_gain: Array
    """The increase in log det V from these samples: relative to the client's base if unsent, else to ridge · I."""

    @classmethod
    def empty(cls, dim: int) -> Self:
        """Return the statistics of no samples."""
        return cls(CompensatedSum.zeros((dim, 1 + dim), float), jnp.int32(0), jnp.zeros(()))

    def __add__(self, other: "SufficientStatistics") -> Self:
        sums = self.sums.add(other.sums.value + other._compensation)
        return type(self)(sums, self.count + other.count, self.log_det_gain + other.log_det_gain)

    def add_sample(self, pull: Pull, log_det_gain: Array, can_arms_repeat: bool) -> Self:
        """Add the sample of `pull`, which increases log det V by `log_det_gain`."""
        moments = compute_moments(pull.arm, pull.reward)
        if can_arms_repeat:
            sums = self.sums.add(moments)
        else:
            # The rounding errors of distinct arms cancel, so a plain sum is accurate enough until the next refit.
            sums = CompensatedSum(self.sums.value, self._compensation + moments)
        return type(self)(sums, self.count + 1, self.log_det_gain + log_det_gain)

    def fit_model(self, ridge: float) -> tuple[RidgeModel, Self]:
        """Return the model of these samples, and the statistics with `log_det_gain` recomputed from the sums."""
        model, log_det_gain = RidgeModel.fit(self.sums.value, ridge)
        return model, self.replace(log_det_gain=log_det_gain)

    def clear_row(self, client: Array) -> Self:
        """Set the row of `client` to zero."""
        return set_row(self, client, jax.tree.map(jnp.zeros_like, get_row(self, client)))

    @property
    def _compensation(self) -> Array:
        assert self.sums.compensation is not None  # Only integer sums lack it.
        return self.sums.compensation
