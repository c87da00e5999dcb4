"""A replacement for XLA's arctangent, which jaxlib 0.10.2 miscompiles on some CPUs (jax-ml/jax#39352)."""

import math

import jax.numpy as jnp
from jax import Array

from jaxbandits.ops.random import evaluate_polynomial


def arctan(x: Array) -> Array:
    """Return the arctangent, from its series around whichever of 0, π/4 and π/2 is nearest."""
    magnitude = jnp.abs(x)
    is_near, is_far = magnitude < math.sqrt(2) - 1, magnitude > math.sqrt(2) + 1
    reduced = jnp.where(is_near, magnitude, jnp.where(is_far, -1, magnitude - 1)) / jnp.where(
        is_near, 1, jnp.where(is_far, magnitude, magnitude + 1)
    )
    series = [(-1) ** n / (2 * n + 1) for n in range(20 if x.dtype == jnp.float64 else 9)]
    angle = reduced * evaluate_polynomial(series, reduced * reduced) + jnp.where(
        is_near, 0, jnp.where(is_far, math.pi / 2, math.pi / 4)
    )
    return jnp.where(x < 0, -angle, angle)
