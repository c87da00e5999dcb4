"""The proportions of pulls that identify the best mean fastest (Garivier and Kaufmann, COLT 2016).

Write b for the best arm and x_a = w_a / w_b. With z_a = (m_b + x_a m_a) / (1 + x_a), the optimal weights w satisfy

    kl(m_b, z_a) + x_a kl(m_a, z_a) = y for every arm a ≠ b, and the sum over a ≠ b of kl(m_b, z_a) / kl(m_a, z_a) = 1.

We solve all equations together, by Newton's method in 1 / x_a and 1 / y. For Gaussian arms the first ones are linear in
these variables, and the inverse square root of the sum is nearly so. One to three iterations are therefore typical.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.ops import count_true
from jaxbandits.ops.random import evaluate_polynomial

_MAX_ITERATIONS = 12
_MIN_INVERSE_RATIO = 0.5
"""A lower bound on 1 / x_a, which is at least 1 / (e - 1) at the solution."""
_LOG_REMAINDER_SERIES = [(-1) ** power / (power + 2) for power in range(5)]


def compute_shift_divergence(means: Array, shifts: Array, is_bernoulli: bool) -> Array:
    """Return kl(`means`, `means` + `shifts`) for Bernoulli arms, or for Gaussian arms of variance 1.

    Unlike `ops.bernoulli_kl`, it keeps its relative precision as a shift tends to 0, which a quotient of two needs.
    """
    if not is_bernoulli:
        return shifts * shifts / 2
    return _compute_log_remainder(means, shifts) + _compute_log_remainder(1 - means, -shifts)


def solve_optimal_weights(means: Array, is_bernoulli: bool) -> Array:
    """Return the optimal weights [K] for `means` [K]. If several arms have the best mean, they share all the weight.

    The error of a weight is about 1e-5 in float32, and 1e-9 in float64.
    """
    best_mean, precision = means.max(), float(jnp.finfo(means.dtype).eps)
    gaps = best_mean - means
    is_rival = gaps > 0
    gaps = jnp.maximum(gaps, precision / 16 * gaps.max())  # The square of 1 / x_a must not overflow.

    def sum_rivals(values: Array) -> Array:
        return jnp.where(is_rival, values, 0).sum()

    def compute_variances(shifts: Array, best_shifts: Array) -> Array | float:
        """Return the variance at the point that is `shifts` above each mean and `best_shifts` below the best one."""
        return (means + shifts) * (1 - best_mean + best_shifts) if is_bernoulli else 1.0

    # The start is one iteration for Gaussian arms of the same variance, which needs no logarithm.
    distances = gaps * gaps / compute_variances(gaps / 2, gaps / 2)
    scale = 1 / jnp.where(is_rival, distances, jnp.inf).min()
    distances = distances * scale
    ratios = 1 / (2 * distances - 1)
    total = sum_rivals(ratios * ratios)
    start = (2 + total * (jnp.sqrt(total) - 1) / sum_rivals(ratios**3 * distances)) * distances - 1

    def iterate(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        inverse_ratios, _, iteration = carry
        ratios, best_shifts = 1 / inverse_ratios, gaps / (1 + inverse_ratios)
        shifts = best_shifts * inverse_ratios
        best_divergences = scale * compute_shift_divergence(best_mean, -best_shifts, is_bernoulli)
        divergences = scale * compute_shift_divergence(means, shifts, is_bernoulli)
        inverse_divergences = 1 / divergences
        quotients = best_divergences * inverse_divergences
        relative_levels = quotients + ratios
        # To first order, the new 1 / x_a is `slopes` / y - `offsets`, and `quotients` falls at the rate `derivatives`.
        slopes, offsets = (inverse_ratios * relative_levels) ** 2 * divergences, inverse_ratios**2 * quotients
        variances = compute_variances(shifts, best_shifts)
        derivatives = scale * best_shifts**2 / (variances * (1 + ratios)) * inverse_divergences * relative_levels
        total = sum_rivals(quotients)
        excess = 2 * total * (jnp.sqrt(total) - 1) + sum_rivals(derivatives * (inverse_ratios + offsets))
        updated = jnp.maximum(slopes * (excess / sum_rivals(derivatives * slopes)) - offsets, _MIN_INVERSE_RATIO)
        return updated, sum_rivals(ratios * (updated * ratios - 1) ** 2), iteration + 1

    # Convergence is quadratic, so the weighted squares of the last relative changes bound the remaining error.
    inverse_ratios, _, _ = lax.while_loop(
        lambda carry: (carry[1] > precision**0.5) & (carry[2] < _MAX_ITERATIONS),
        iterate,
        (start, jnp.ones((), means.dtype), jnp.int32(0)),
    )
    weights = jnp.where(is_rival, jnp.where(count_true(~is_rival) == 1, 1 / inverse_ratios, 0), 1)
    return weights / weights.sum()


def _compute_log_remainder(values: Array, shifts: Array) -> Array:
    """Return shift - value · ln(1 + shift / value), which is the shift where the value is 0."""
    precision = jnp.finfo(values.dtype)
    quotients = jnp.maximum(shifts * (1 / jnp.where(values > 0, values, 1)), precision.epsneg - 1)
    series = shifts * quotients * evaluate_polynomial(_LOG_REMAINDER_SERIES, quotients)
    is_small = (abs(quotients) < float(precision.eps) ** (1 / 6)) & (values > 0)
    return jnp.where(is_small, series, shifts - values * jnp.log(1 + quotients))
