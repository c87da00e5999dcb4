"""Exact kernel ridge regression, updated one sample at a time."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.contextual.algorithm import Prediction, Pull
from jaxbandits.core.pytree import Struct
from jaxbandits.ops import indices, kernels, matmul, nystrom


class ExactPosterior(Struct):
    """The posterior of up to C samples."""

    dictionary: nystrom.Dictionary
    """Every sampled arm, with the Cholesky factor of the kernel matrix plus ridge · I."""
    whitened_rewards: Array
    """[C]: the rewards, multiplied by the inverse of that factor."""
    rejected_count: Array
    """The number of samples that were dropped because the dictionary was full."""

    @classmethod
    def empty(cls, kernel: kernels.Kernel, dim: int, capacity: int) -> Self:
        """Return the posterior of no samples."""
        return cls(nystrom.Dictionary.empty(kernel, dim, capacity), jnp.zeros(capacity), jnp.int32(0))

    def predict(self, arms: Array, features: Array, ridge: float) -> Prediction:
        """Return the prediction for `arms` [K, d] with embeddings `features` [K, C], which it stores for `update`."""
        means = matmul(features, self.whitened_rewards)
        return Prediction(means, self.dictionary.unexplained(arms, features) / ridge, features)

    def update(self, pull: Pull, ridge: float) -> Self:
        """Add a sample, or count it as rejected if the dictionary is full. `pull.prediction` is from `predict`."""
        size, capacity = self.dictionary.size, len(self.whitened_rewards)
        pivot = jnp.sqrt(ridge * (1 + pull.prediction.variances))
        has_capacity, is_next_slot = size < capacity, indices(capacity) == size
        return type(self)(
            self.dictionary.extended(pull.arm, pull.prediction.features, pivot, has_capacity),
            jnp.where(is_next_slot, (pull.reward - pull.prediction.means) / pivot, self.whitened_rewards),
            self.rejected_count + (~has_capacity).astype(jnp.int32),
        )
