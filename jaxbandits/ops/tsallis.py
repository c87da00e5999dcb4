"""The sampling weights of Tsallis-INF."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_MASKED_EXCESS = 1e12
"""An excess loss whose weight is lost in any sum, but whose cube is still a normal float32."""


def compute_tsallis_weights(losses: Array, learning_rate: Array, allowed: Array) -> Array:
    """Return p [K] with p_k = 4 / (learning_rate (losses_k - x))^2, where x makes them sum to 1.

    Newton's method acts on the sum to the power -1/2, which is nearly linear in x.

    Args:
        losses: The estimated cumulative losses, [K].
        learning_rate: A positive scalar.
        allowed: Which arms may be chosen, bool [K]. The others get probability 0.

    Examples:
        >>> compute_tsallis_weights(jnp.array([0.0, 1.0]), jnp.array(2.0), jnp.array([True, True])).round(4)
        Array([0.78, 0.22], dtype=float32)
    """
    min_loss = jnp.where(allowed, losses, jnp.inf).min()
    excess = jnp.where(allowed, jnp.where(allowed, losses - min_loss, 0) * (learning_rate / 2), _MASKED_EXCESS)
    shift, zero = jnp.ones_like(min_loss), np.zeros((), min_loss.dtype)
    for _ in range(4 if len(losses) <= 64 else 6):  # Enough for float32.
        root = 1 / (excess + shift)
        total, slope = lax.reduce((root**2, root**3), (zero, zero), lambda a, b: (a[0] + b[0], a[1] + b[1]), (0,))
        shift = shift + total * (jnp.sqrt(total) - 1) / slope
    weights = jnp.where(allowed, 1 / lax.square(excess + shift), 0)
    return weights / weights.sum()
