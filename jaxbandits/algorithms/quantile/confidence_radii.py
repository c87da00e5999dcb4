"""Radii of confidence sequences for quantiles: distances in probability that hold for all sample sizes s at once.

`log_inverse_alpha` is ln(1 / α), where α is the failure probability for one arm.
"""

import math

import jax.numpy as jnp
from jax import Array


def compute_dkw_radius(pull_counts: Array, log_inverse_alpha: Array) -> Array:
    """Return sqrt(ln(π² s² / 3α) / 2s), the Dvoretzky-Kiefer-Wolfowitz radius of Szörényi et al. (ICML 2015)."""
    return jnp.sqrt((math.log(math.pi**2 / 3) + 2 * jnp.log(pull_counts) + log_inverse_alpha) / (2 * pull_counts))


def compute_stitched_radius(pull_counts: Array, level: float, log_inverse_alpha: Array) -> Array:
    """Return the stitched radius in the code of Howard and Ramdas, whose constants are tuned for 1,000 samples."""
    clipped_counts = jnp.maximum(pull_counts, 1000)
    log_term = 1.4 * jnp.log(jnp.log(2.04 * clipped_counts / 1000)) + 1.6069 + log_inverse_alpha
    skew = 1.2142 * log_term * (1 - 2 * level) / 3
    return (jnp.sqrt(1.4367**2 * level * (1 - level) * clipped_counts * log_term + skew * skew) + skew) / pull_counts
