"""Matrix products at full precision, and the sizes that matrices grow to."""

import itertools

import jax.numpy as jnp
from jax import Array, lax

MAX_UNROLLED_LENGTH = 32
"""Up to this length, an unrolled sum is faster than a BLAS call."""
INITIAL_CAPACITY = 128


def matmul(left: Array, right: Array) -> Array:
    """Return `left @ right` for vectors and matrices, without a GPU's default reduced precision."""
    # At the highest precision, JAX 0.12 compiles a `dot` with a vector to a slow scalar loop on a CPU. So
    # a product with a column is a reduction, and a single row is duplicated to make it a matrix.
    if right.ndim == 1:
        return (left * jnp.broadcast_to(right, left.shape)).sum(-1)
    if len(right) > MAX_UNROLLED_LENGTH:
        if left.size == len(right):
            return matmul(jnp.tile(left.reshape(1, -1), (2, 1)), right)[0].reshape(*left.shape[:-1], -1)
        return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)
    if left.ndim == 1:
        return (left[:, None] * right).sum(0)
    shape = (*left.shape[:-1], right.shape[1])
    # Iterating over `right` would trace to `unstack`, which becomes a separate kernel for each row.
    terms = [left[..., index, None] * jnp.broadcast_to(right[index], shape) for index in range(len(right))]
    return sum(terms[1:], terms[0])


def round_up_size(size: int) -> int:
    """Round up to one of 128, 192, 256, 384, 512 and so on, so that few shapes are ever compiled."""
    steps = (INITIAL_CAPACITY * 2**power * halves // 2 for power in itertools.count() for halves in (2, 3))
    return next(step for step in steps if step >= size)
