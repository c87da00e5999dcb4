"""Small array functions that the epoch algorithms share."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.environments.spec import ProblemSpec


def power_of_half(exponents: Array) -> Array:
    """Return 2^-exponents exactly, for integer `exponents`."""
    return jnp.ldexp(jnp.ones(jnp.shape(exponents)), -exponents)


def masked_max(values: Array, mask: Array) -> Array:
    """Return the maximum of `values` under `mask` along the last axis, which is kept with length 1."""
    return jnp.where(mask, values, -jnp.inf).max(-1, keepdims=True)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return `numerator / denominator` where `denominator` is positive, and 0 elsewhere."""
    return jnp.where(denominator > 0, numerator / jnp.where(denominator > 0, denominator, 1), 0)


def compute_log_horizon(spec: ProblemSpec, base: float = np.e) -> Array:
    """Return the logarithm of the horizon to `base`, clipped to at least 1."""
    return jnp.maximum(jnp.log(jnp.asarray(spec.horizon).astype(float)) / float(np.log(base)), 1)
