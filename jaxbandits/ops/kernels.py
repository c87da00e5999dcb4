"""Kernels. Calling one on points [n, d] and [m, d] gives the matrix [n, m]."""

import abc
import math

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.ops.matrices import MAX_UNROLLED_LENGTH, matmul

__all__ = ["Gaussian", "Kernel", "Linear", "Matern"]


class Kernel(Struct):
    """A positive semi-definite function k of two points.

    A subclass implements `matrix`, and also `diagonal` unless k(x, x) = 1 for every x.
    """

    @jax.jit
    def __call__(self, left: Array, right: Array) -> Array:
        """Return k(left[i], right[j]). Leading axes are batch axes."""
        return jnp.vectorize(self.matrix, signature="(n,d),(m,d)->(n,m)")(left.astype(float), right.astype(float))

    @abc.abstractmethod
    def matrix(self, left: Array, right: Array) -> Array:
        """Return the matrix [n, m] of k(left[i], right[j]), for points `left` [n, d] and `right` [m, d]."""

    def diagonal(self, points: Array) -> Array:
        """Return k(x, x) for points [..., d]."""
        return jnp.ones(points.shape[:-1], points.dtype)

    def get_length_scale(self) -> Leaf:
        """Return the distance over which k decays, which rounding of the points must stay far below."""
        return math.inf


class Gaussian(Kernel):
    """The Gaussian (RBF) kernel, exp(-gamma · ‖x - x'‖²).

    Args:
        gamma: The inverse squared length scale, above 0.

    Examples:
        >>> Gaussian(gamma=math.log(2))(jnp.array([[0.0]]), jnp.array([[0.0], [1.0]]))
        Array([[1. , 0.5]], dtype=float32)
    """

    gamma: Leaf = parameter(1.0, above=0)

    def matrix(self, left: Array, right: Array) -> Array:
        return jnp.exp(-self.gamma * _compute_squared_distances(left, right))

    def get_length_scale(self) -> Leaf:
        return self.gamma**-0.5


class Matern(Kernel):
    """The Matérn kernel, p(s) · exp(-s), where s = sqrt(2 · smoothness) · ‖x - x'‖ / length_scale.

    Args:
        length_scale: The distance over which the kernel decays, above 0.
        smoothness: 0.5, 1.5 or 2.5, for which p(s) is 1, 1 + s or 1 + s + s² / 3.
    """

    length_scale: Leaf = parameter(1.0, above=0)
    smoothness: float = static(2.5, choices=(0.5, 1.5, 2.5))

    def matrix(self, left: Array, right: Array) -> Array:
        squares = _compute_squared_distances(left, right)
        distances = jnp.where(squares > 0, jnp.sqrt(jnp.where(squares > 0, squares, 1)), 0)  # No NaN in the gradient.
        s = math.sqrt(2 * self.smoothness) / self.length_scale * distances
        return {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s * s / 3}[self.smoothness] * jnp.exp(-s)

    def get_length_scale(self) -> Leaf:
        return self.length_scale


class Linear(Kernel):
    """The inner product x · x'."""

    def matrix(self, left: Array, right: Array) -> Array:
        return matmul(left, right.T)

    def diagonal(self, points: Array) -> Array:
        return jnp.square(points).sum(-1)


def _compute_squared_distances(left: Array, right: Array) -> Array:
    """Return ‖left[i] - right[j]‖² from differences, since the expanded square cancels for nearby points."""
    if left.shape[1] > MAX_UNROLLED_LENGTH:
        return jnp.square(left[:, None] - right[None]).sum(-1)
    terms = [jnp.square(left[:, index, None] - right.T[None, index]) for index in range(left.shape[1])]
    return sum(terms[1:], terms[0])
