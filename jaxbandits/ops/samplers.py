"""Samplers without rejection loops, in which a whole tile would wait for the run with the most rejections."""

import math

import jax.numpy as jnp
from jax import Array, lax, nn
from jax.typing import ArrayLike

from jaxbandits.ops.choice import indices
from jaxbandits.ops.random import RandomStream, evaluate_polynomial, normals_from_bits, uniform_from_bits

# From scripts/fit_gamma.py. Row j, entry i multiplies (z / sqrt(a))^i (1 / a)^j.
# fmt: off
_LOG_GAMMA_QUANTILE = (
    (0, 1, -0.16656039, 0.027763322, -0.0038589121, 0.00025215031, 0.00011045742, -3.4020737e-05,
     -1.7904279e-06, 1.3316546e-06, 3.3568539e-08, -2.6640796e-08, -1.5775417e-09, 3.8989373e-10),
    (-0.33332564, 0.13874054, -0.036714722, 0.0064860758, 6.4560908e-05, -0.00054417853, 0.00011576274,
     1.3968869e-05, -5.6076479e-06, -7.6213852e-08, 1.3363757e-07, -9.7621919e-09),
    (-0.036291808, 0.015378819, -0.0010534223, -0.0018337503, 0.0005748688, 2.9554953e-05, -3.9031645e-05,
     4.1242325e-06),
    (0.0030934915, -0.0031300772, 0.0011209933, -3.5441061e-05),
)
# fmt: on
_MAX_FITTED_NORMAL = 5.45


def _log_relative_gamma(normal: Array, inverse_shape: Array) -> Array:
    """Return ln(G / a) for the quantile G of Gamma(a), a >= 1, that matches a normal draw."""
    x = jnp.clip(normal, -_MAX_FITTED_NORMAL, _MAX_FITTED_NORMAL) * jnp.sqrt(inverse_shape)
    return evaluate_polynomial([evaluate_polynomial(row, x) for row in _LOG_GAMMA_QUANTILE], inverse_shape)


def beta_logit(bits: tuple[Array, Array], a: Array, b: Array) -> Array:
    """Turn two random words into ln(B / (1 - B)) for B ~ Beta(a, b), where a and b are at least 1.

    B is a ratio of two gamma variables, each from a fitted quantile function. Its distribution function
    is within 2e-5 of the true one, and tail probabilities down to 1e-7 are within 1%.
    """
    first, second = normals_from_bits(bits)
    return jnp.log(a * (1 / b)) + (_log_relative_gamma(first, 1 / a) - _log_relative_gamma(second, 1 / b))


def beta(key: Array, a: ArrayLike, b: ArrayLike, shape: tuple[int, ...] = ()) -> Array:
    """Sample the Beta distribution, to the accuracy of `beta_logit`.

    Args:
        key: A JAX key.
        a: The first shape parameter, above 0.
        b: The second shape parameter, above 0.
        shape: A shape to broadcast `a` and `b` to.

    Returns:
        Independent samples, in the broadcast shape.
    """
    shape = jnp.broadcast_shapes(shape, jnp.shape(a), jnp.shape(b))
    draws, entries = RandomStream.from_key(key, "beta"), indices(math.prod(shape)).reshape(shape)
    shapes = [jnp.broadcast_to(jnp.asarray(value, float), shape) for value in (a, b)]
    logit = beta_logit(draws.bits("gamma", entries), *(jnp.where(s < 1, s + 1, s) for s in shapes))
    # Gamma(s) is Gamma(s + 1) times U^(1 / s).
    for sign, s, bits in zip((1, -1), shapes, draws.bits("boost", entries), strict=True):
        logit += sign * jnp.where(s < 1, jnp.log(uniform_from_bits(bits)) / s, 0)
    return nn.sigmoid(logit)


def sample_distinct(draws: RandomStream, purpose: str, size: int, population: Array | int) -> Array:
    """Return `size` distinct integers below `population`, uniformly and in a uniform order, by a Lehmer code."""
    positions = lax.iota(jnp.int32, size)
    ranks = draws.randint(purpose, population - positions, positions)

    def skip_taken(numbers: Array, taken: tuple[Array, Array]) -> tuple[Array, None]:
        return numbers + ((positions > taken[0]) & (numbers >= taken[1])).astype(jnp.int32), None

    return lax.scan(skip_taken, ranks, (positions, ranks), reverse=True, unroll=min(size, 32))[0]
