"""Ridge regression on features, in a form whose variances cannot turn negative."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.ops.choice import indices
from jaxbandits.ops.matrices import matmul
from jaxbandits.ops.random import RandomStream

REFIT_INTERVAL = 1024
"""The number of samples after which to refit a model. In float32, `update` alone stalls near 50,000 samples."""


def compute_moments(features: Array, rewards: Array) -> Array:
    """Return b = Σ y z and then A = Σ z zᵀ as the columns of [M, 1 + M], for samples [n, M] and [n] or for one."""
    augmented = jnp.concatenate([rewards[..., None], features], -1)
    return features[:, None] * augmented[None] if features.ndim == 1 else matmul(features.T, augmented)


class RidgeModel(Struct):
    """The model with mean z · weights and variance zᵀ (A + ridge · I)⁻¹ z = ‖z · root‖²."""

    columns: Array
    """[M, 1 + M]: the weights and then the root, side by side so that one product serves both."""

    @classmethod
    def prior(cls, size: int, ridge: Leaf) -> Self:
        """Return the model of no samples."""
        return cls(jnp.eye(size, 1 + size, 1) * lax.rsqrt(jnp.asarray(ridge, float)))

    @classmethod
    def fit(cls, sums: Array, ridge: Leaf) -> tuple[Self, Array]:
        """Return the model for `sums` from `compute_moments`, and log det(I + A / ridge)."""
        identity = jnp.eye(len(sums))
        factor = lax.linalg.cholesky(identity + sums[:, 1:] / ridge, symmetrize_input=False)
        root = _solve(factor, identity, transposed=True) * lax.rsqrt(jnp.asarray(ridge, float))
        weights = matmul(root, matmul(sums[:, 0], root))
        return cls(jnp.concatenate([weights[:, None], root], 1)), 2 * jnp.log((factor * identity).sum(0)).sum()

    def project(self, features: Array) -> Array:
        """Return the mean and then z · root [..., 1 + M], for features [..., M]."""
        return matmul(features, self.columns)

    def predict(self, features: Array) -> tuple[Array, Array]:
        """Return the means and the variances at features [..., M]."""
        projection = self.project(features)
        return projection[..., 0], jnp.square(_zero_mean_column(projection)).sum(-1)

    def sample_weights(self, draws: RandomStream, scale: Leaf) -> Array:
        """Return a draw [M] from Normal(weights, scale² (A + ridge · I)⁻¹)."""
        # A draw for the mean's column too keeps the SIMD vectors aligned.
        normals = draws.normal("posterior", indices(self.columns.shape[1]))
        return matmul(self.columns, jnp.where(_get_mean_column_mask(normals), 1, scale * normals))

    def update(self, features: Array, rewards: Array) -> Self:
        """Add one sample, or a few [n, M], by Potter's and Andrews's square-root updates. Zero features add nothing."""
        projection = self.project(features)
        whitened, errors = _zero_mean_column(projection), projection[..., 0] - rewards
        gains = matmul(self.columns, whitened.T)
        if features.ndim == 1:
            innovation_variance = 1 + jnp.square(whitened).sum()
            step = jnp.where(
                _get_mean_column_mask(projection),
                errors / innovation_variance,
                whitened * (1 / (innovation_variance + jnp.sqrt(innovation_variance))),
            )
            return type(self)(self.columns - gains[:, None] * step[None])
        identity = jnp.eye(len(features))
        factor = lax.linalg.cholesky(identity + (whitened[:, None] * whitened[None]).sum(-1), symmetrize_input=False)
        inverse = _solve(factor, identity, transposed=True)
        shrink = matmul(matmul(inverse, _solve(factor + identity, identity)), whitened)
        steps = jnp.where(_get_mean_column_mask(projection), matmul(inverse, matmul(errors, inverse))[:, None], shrink)
        return type(self)(self.columns - matmul(gains, steps))


def invert_cholesky_factor(matrix: Array) -> Array:
    """Return the upper triangular U with U Uᵀ = `matrix`⁻¹."""
    return _solve(lax.linalg.cholesky(matrix, symmetrize_input=False), jnp.eye(len(matrix)), transposed=True)


def _get_mean_column_mask(projection: Array) -> Array:
    return lax.broadcasted_iota(jnp.int32, projection.shape, projection.ndim - 1) == 0


def _zero_mean_column(projection: Array) -> Array:
    """Set column 0 to zero. Slicing it off would misalign the SIMD vectors."""
    return projection * jnp.broadcast_to(
        np.sign(np.arange(projection.shape[-1], dtype=projection.dtype)), projection.shape
    )


def _solve(lower: Array, right: Array, transposed: bool = False) -> Array:
    return lax.linalg.triangular_solve(lower, right, left_side=True, lower=True, transpose_a=transposed)
