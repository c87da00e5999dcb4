"""Kernel regression on a dictionary of points that only grows, with fixed shapes.

A point is embedded as z(x) = L⁻¹ k_S(x), where L is the Cholesky factor of K_SS. A new point then adds a coordinate and
leaves the others as they were, so a model of earlier embeddings needs no change of basis.

Every function is compiled, and works under `vmap` and `grad`.

Examples:
    >>> from jaxbandits.ops import kernels, nystrom
    >>> points, rewards = jnp.array([[0.0], [1.0], [0.0]]), jnp.array([1.0, 0.0, 1.0])
    >>> dictionary, _ = nystrom.append(nystrom.Dictionary.empty(kernels.Gaussian(), dim=1, capacity=8), points)
    >>> statistics = nystrom.update(nystrom.Statistics.empty(capacity=8), dictionary, points, rewards)
    >>> mean, variance = nystrom.posterior(dictionary, statistics.model, points[0])
    >>> int(dictionary.size), round(float(mean), 3), round(float(variance), 3)
    (2, 0.651, 0.325)
"""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.ops.blocks import count_segments, get_segment
from jaxbandits.ops.choice import count_true, indices
from jaxbandits.ops.cholesky import CholeskyFactor
from jaxbandits.ops.kernels import Kernel
from jaxbandits.ops.ridge import RidgeModel
from jaxbandits.ops.versioned_ridge import MAX_UPDATE_SIZE, Statistics, VersionedRidgeModel

__all__ = ["Dictionary", "Statistics", "append", "leverage_sample", "posterior", "update"]

TOLERANCE = 1e-3
"""The default relative residual below which a point is not added. With a much smaller one, float32 cannot tell a
near-duplicate from a new point."""

type Model = RidgeModel | VersionedRidgeModel


class Dictionary(Struct):
    """Up to M points, with the Cholesky factor of their kernel matrix."""

    kernel: Kernel
    columns: Array
    """[d, factor.padded_capacity]: a point in each column, so that loops vectorise over the points."""
    factor: CholeskyFactor

    @classmethod
    def empty(cls, kernel: Kernel, dim: int, capacity: int) -> Self:
        """Return an empty dictionary for up to `capacity` points of dimension `dim`."""
        factor = CholeskyFactor.empty(capacity)
        return cls(kernel, jnp.zeros((dim, factor.padded_capacity)), factor)

    @property
    def points(self) -> Array:
        """The points, [M, d]. Rows from `size` on are zero."""
        return self.columns[:, : self.factor.capacity].T

    @property
    def size(self) -> Array:
        """The number of points held."""
        return self.factor.size

    def embed(self, points: Array) -> Array:
        """Return z [..., M] for points [..., d]. It is zero from `size` on."""

        def compute_kernel_values(index: Array) -> Array:
            columns = get_segment(self.columns, index, self.factor.block_size)
            return self.kernel.matrix(points.reshape(-1, points.shape[-1]), columns.T).reshape(*points.shape[:-1], -1)

        return self.factor.solve_segments(compute_kernel_values, points.shape[:-1])

    def unexplained(self, points: Array, features: Array) -> Array:
        """Return k(x, x) - ‖z‖², the squared residual of `points` after projection onto the dictionary."""
        return jnp.maximum(self.kernel.diagonal(points) - jnp.square(features).sum(-1), 0)

    def extended(self, point: Array, features: Array, pivot: Array, when: Array) -> Self:
        """Add a point with embedding z [M] and the next diagonal entry of the Cholesky factor, if `when` is true."""
        is_next = (indices(self.factor.padded_capacity) == self.size) & when
        columns = jnp.where(is_next[None], point[:, None], self.columns)
        return type(self)(self.kernel, columns, self.factor.append_row(features, pivot, when))

    def offered(self, point: Array, features: Array, tolerance: Leaf, when: Leaf = True) -> tuple[Self, Array]:
        """Add `point`, whose embedding is `features`, if its relative residual exceeds `tolerance`.

        Also return whether it was rejected because the dictionary is full.
        """
        residual = self.unexplained(point, features)
        is_new, has_capacity = when & (residual > tolerance * self.kernel.diagonal(point)), self.size < len(features)
        pivot = jnp.sqrt(jnp.where(is_new, residual, 1))
        return self.extended(point, features, pivot, is_new & has_capacity), is_new & ~has_capacity

    def predict(self, model: Model, points: Array, features: Array, ridge: Leaf) -> tuple[Array, Array]:
        """Return the `posterior` at `points`, whose embeddings are `features`."""
        mean, variance = model.predict(features)
        return mean, variance + self.unexplained(points, features) / ridge


@jax.jit
def append(
    dictionary: Dictionary, points: Array, keep: Array | None = None, tolerance: Leaf = TOLERANCE
) -> tuple[Dictionary, Array]:
    """Add points to a dictionary in order, skipping those that it already spans.

    Args:
        dictionary: The dictionary to extend.
        points: The candidates, [n, d].
        keep: Which candidates to consider, bool [n]. The default is all.
        tolerance: A point is added if its squared residual exceeds this fraction of k(x, x).

    Returns:
        The new dictionary, and the number of points that were rejected because it was full.
    """

    def offer(dictionary: Dictionary, entry: tuple[Array, Array]) -> tuple[Dictionary, Array]:
        return dictionary.offered(entry[0], dictionary.embed(entry[0]), tolerance, entry[1])

    dictionary, rejected = lax.scan(offer, dictionary, (points, jnp.ones(len(points), bool) if keep is None else keep))
    return dictionary, count_true(rejected)


@jax.jit
def posterior(dictionary: Dictionary, model: Model, points: Array, ridge: Leaf = 1.0) -> tuple[Array, Array]:
    """Return the mean and the variance (k(x, x) - ‖z‖²) / ridge + zᵀ (A + ridge · I)⁻¹ z at points [..., d].

    Args:
        dictionary: The dictionary that embeds each point x as z.
        model: The `model` of some `Statistics`. It may predate the latest points of the dictionary.
        points: The query points, [..., d].
        ridge: The regulariser with which the model was fitted.

    Returns:
        The means [...] and the variances [...].
    """
    return dictionary.predict(model, points, dictionary.embed(points), ridge)


@jax.jit
def leverage_sample(variances: Array, uniforms: Array, oversampling: Leaf) -> Array:
    """Select each point with probability min(1, oversampling · variance), by its ridge leverage score.

    Args:
        variances: The posterior variance of each point, [n].
        uniforms: Independent uniform numbers in (0, 1), [n].
        oversampling: The factor on each variance.

    Returns:
        Whether each point is selected, bool [n].
    """
    return uniforms < oversampling * variances


@jax.jit
def update(
    statistics: Statistics, dictionary: Dictionary, points: Array, rewards: Array, present: Array | None = None
) -> Statistics:
    """Add samples to the statistics.

    Args:
        statistics: The statistics of the earlier samples.
        dictionary: The dictionary that embeds the new samples.
        points: The samples' points, [n, d].
        rewards: Their rewards, [n].
        present: Which samples to add, bool [n]. The default is all.

    Returns:
        The new statistics, with an updated `model`.
    """
    present = jnp.ones(len(points), bool) if present is None else present
    batch_count = count_segments(len(points), MAX_UPDATE_SIZE)

    def split_batches(array: Array) -> Array:
        padding = [(0, batch_count * MAX_UPDATE_SIZE - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, padding).reshape(batch_count, MAX_UPDATE_SIZE, *array.shape[1:])

    def add_batch(statistics: Statistics, batch: tuple[Array, Array, Array]) -> tuple[Statistics, None]:
        return statistics.add_samples(*batch, dictionary.size), None

    batches = jax.tree.map(split_batches, (dictionary.embed(points), rewards, present))
    return lax.scan(add_batch, statistics, batches)[0]
