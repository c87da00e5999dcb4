"""Binomial and multinomial draws from one uniform each, for any int32 count in float32.

`jax.random.binomial` rejects in a loop, and in float32 its variance is wrong past a million trials.
"""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.ops.choice import indices
from jaxbandits.ops.random import RandomStream

_SMALL_MEAN = 12
_SMALL_STEPS = 36
"""At a mean of 12, a larger count has a probability of 4e-7."""
_ROUNDING_MARGIN = 3e-7


def binomial(uniform: Array, trials: Array, weight: Array, other_weight: Array) -> Array:
    """Sample a binomial distribution by inverting one uniform number.

    The success probability is given as odds, which keep their precision where a probability near 1 would not. The
    distribution function is within 5e-5 of the true one, and within 1e-6 for a mean below 12. Beyond 2^24 trials, the
    mean has a relative error of up to 2e-7. All arguments broadcast.

    Args:
        uniform: A uniform number in (0, 1).
        trials: The number of trials, as int32.
        weight: The weight of a success.
        other_weight: The weight of a failure.

    Returns:
        The number of successes, as int32.

    Examples:
        >>> binomial(jnp.array([0.999, 0.5, 0.001]), jnp.int32(100), jnp.array(3.0), jnp.array(7.0))
        Array([17, 30, 45], dtype=int32)
    """
    is_rarer = weight <= other_weight
    probability = jnp.minimum(weight, other_weight) / jnp.maximum(weight + other_weight, jnp.finfo(uniform.dtype).tiny)
    size = trials.astype(float)
    is_small = size * probability < _SMALL_MEAN
    rare_count = jnp.where(
        is_small, _sample_by_inversion(uniform, size, probability), _sample_by_expansion(uniform, size, probability)
    )
    rare_count = jnp.clip(rare_count, 0, trials)
    return jnp.where(is_rarer, rare_count, trials - rare_count)


def multinomial(draws: RandomStream, trials: Array, weights: Array) -> Array:
    """Sample a multinomial distribution for each agent.

    Args:
        draws: A stream after `select_agent` of all M agents.
        trials: The number of trials of each agent, int32 [M].
        weights: The unnormalised probabilities, [M, K].

    Returns:
        The counts, int32 [M, K].
    """
    remaining_weights = lax.scan(
        lambda total, weight: (total + weight, total), jnp.zeros_like(weights[:, 0]), weights.T, reverse=True
    )[1]

    def split_trials(remaining_trials: Array, column: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        arm, weight, remaining_weight = column
        successes = binomial(draws.uniform("split", arm), remaining_trials, weight, remaining_weight)
        return remaining_trials - successes, successes

    return lax.scan(split_trials, trials, (indices(weights.shape[1]), weights.T, remaining_weights))[1].T


def _sample_by_inversion(uniform: Array, size: Array, probability: Array) -> Array:
    """Count the tail probabilities above the uniform. Upper tails keep their precision for a tiny mean."""
    log_zero_probability, odds = size * jnp.log1p(-probability), probability / (1 - probability)
    term, tail = jnp.exp(log_zero_probability), -jnp.expm1(log_zero_probability)
    # The margin keeps a tail that has stalled on its rounding error from counting.
    excess, successes = tail * (1 - _ROUNDING_MARGIN) - uniform, jnp.zeros_like(uniform, jnp.int32)
    for step in range(_SMALL_STEPS):
        successes = successes + (excess > 0).astype(jnp.int32)
        term = term * ((size - step) * odds * (1 / (step + 1)))
        excess = excess - term
    return successes


def _sample_by_expansion(uniform: Array, size: Array, probability: Array) -> Array:
    """Round down the continuous quantile, by its Cornish-Fisher series to the order of 1 / variance."""
    z = math.sqrt(2) * lax.erf_inv(jnp.minimum(1 - 2 * uniform, 1 - 2.0**-24))
    mean, skew, unit_variance, square = size * probability, 1 - 2 * probability, probability * (1 - probability), z * z
    deviation = jnp.sqrt(jnp.maximum(size * unit_variance, 1))
    second = z * (14 * unit_variance - 2 - (1 + 2 * unit_variance) * square) * (1 / 72)
    third = skew * (2 + unit_variance) * ((3 * square + 7) * square - 16) * (1 / 1620)
    shift = deviation * z + (2 + 2 * probability + skew * square) * (1 / 6) + (second + third / deviation) / deviation
    # The integer part is added separately, so that every count can occur even where floats are further apart than 1.
    integer_part = jnp.floor(mean)
    return integer_part.astype(jnp.int32) + jnp.floor(mean - integer_part + shift).astype(jnp.int32)
