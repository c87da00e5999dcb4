"""The Bernoulli Kullback-Leibler divergence and its confidence bound."""

import jax.numpy as jnp
from jax import Array

_NEWTON_STEPS = 3


def bernoulli_kl(p: Array, q: Array) -> Array:
    """Return kl(p, q) for p and q in [0, 1], with 0 ln 0 = 0.

    Both terms are written in p - q, so the result keeps its precision when the two are close.
    """
    return _weighted_log_ratio(p, q, p - q) + _weighted_log_ratio(1 - p, 1 - q, q - p)


def _weighted_log_ratio(a: Array, b: Array, difference: Array) -> Array:
    """Return a ln(a / b), given a - b."""
    # Where the quotient would round to -1, the logarithm is multiplied by almost nothing.
    quotient = jnp.maximum(difference * (1 / b), jnp.finfo(difference.dtype).epsneg - 1)
    return a * jnp.log1p(jnp.where(a > 0, quotient, 0))


def bernoulli_kl_upper(mean: Array, level: Array) -> Array:
    """Return the largest q with kl(mean, q) <= level, to about 1e-6."""
    interior = (mean < 1) & (level > 0)
    p, level = jnp.where(interior, mean, 0.5), jnp.where(interior, level, 1.0)
    safe_p = jnp.maximum(p, 1e-30)
    # In y = ln((1 - p) / (1 - q)) the divergence is convex, and almost straight as q nears 1.
    # Newton's method therefore descends to the root from any upper bound. The start is the least of three.
    excess = jnp.minimum(
        level + jnp.sqrt(level * (level + 2 * p)),
        jnp.sqrt(2 * level * jnp.where(p < 0.5, 0.25, p * (1 - p))),
    )
    y = -jnp.log1p(-jnp.minimum(excess / (1 - p), 1))
    y = jnp.minimum(y, (level - p * jnp.log(safe_p)) / (1 - p))
    for _ in range(_NEWTON_STEPS):
        excess = (p - 1) * jnp.expm1(-y)
        surplus = (1 - p) * y - p * jnp.log1p(excess / safe_p) - level
        y = y - surplus * (p + excess) / excess
    return jnp.where(interior, p + (p - 1) * jnp.expm1(-y), mean)
