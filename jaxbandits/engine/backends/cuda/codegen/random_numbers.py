"""Decompositions of the primitives behind `jax.random`, for Threefry keys. They give the draws that XLA gives."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry_prng_impl

from jaxbandits.engine.backends.base import UnsupportedError
from jaxbandits.engine.ir.program import Node
from jaxbandits.ops.random import threefry


def _map_over_keys(function: Callable[..., Array], keys: Array, *arguments: Array) -> Array:
    """Apply a function of one key's words to each key."""
    for _ in range(keys.ndim):
        function = jax.vmap(function)
    return function(jax.random.key_data(keys), *arguments)


def _wrap_keys(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _seed(node: Node, seeds: Array) -> Array:
    return _wrap_keys(jnp.vectorize(threefry_prng_impl.seed, signature="()->(2)")(seeds))


def _split(node: Node, keys: Array) -> Array:
    return _wrap_keys(_map_over_keys(lambda words: threefry_prng_impl.split(words, node.params["shape"]), keys))


def _fold_in(node: Node, keys: Array, data: Array) -> Array:
    keys, data = (jnp.broadcast_to(array, node.outputs[0].shape) for array in (keys, data))
    return _wrap_keys(_map_over_keys(threefry_prng_impl.fold_in, keys, data))


def _draw_bits(node: Node, keys: Array) -> Array:
    params = node.params
    if params.get("num_streams", 1) != 1 or params.get("order") is not None:
        raise UnsupportedError("it has no translation for random bits in several streams or in another order")
    return _map_over_keys(
        lambda words: threefry_prng_impl.random_bits(words, params["bit_width"], params["shape"]), keys
    )


def _count_elements(node: Node) -> tuple[Array, Array]:
    """Return the high and low words of each element's row-major index."""
    shape = node.params["shape"]
    return jnp.zeros(shape, np.uint32), lax.iota(np.uint32, math.prod(shape)).reshape(shape)


def _draw_gamma(node: Node, keys: Array, shapes: Array) -> Array:
    """Sample by Marsaglia and Tsang (2000), splitting keys in the order that `jax.random.gamma` does."""
    dtype = shapes.dtype

    def draw(key: Array, shape: Array) -> Array:
        scale = jnp.where(shape >= 1, shape, shape + 1) - 1 / 3
        spread = (1 / 3) / jnp.sqrt(scale)

        def draw_normal(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            key, normal_key = jax.random.split(carry[0])
            return key, jax.random.normal(normal_key, dtype=dtype)

        def propose(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            key, normal_key, uniform_key = jax.random.split(carry[0], 3)
            first = normal_key, jnp.array(-np.inf, dtype)
            _, normal = lax.while_loop(lambda carry: 1 + carry[1] * spread <= 0, draw_normal, first)
            root, square, uniform = 1 + normal * spread, normal * normal, jax.random.uniform(uniform_key, dtype=dtype)
            cube = root * root * root
            fails_squeeze = uniform >= 1 - 0.0331 * (square * square)
            return key, cube, fails_squeeze & (jnp.log(uniform) >= square / 2 + scale * (1 - cube + jnp.log(cube)))

        key, boost_key = jax.random.split(key)
        _, cube, _ = lax.while_loop(lambda carry: carry[2], propose, (key, jnp.ones((), dtype), jnp.bool_(True)))
        # Gamma(a) is Gamma(a + 1) times U^(1 / a).
        if node.params["log_space"]:
            log_uniform = -jax.random.exponential(boost_key, dtype=dtype)
            log_boost = jnp.where((shape >= 1) | (log_uniform == 0), 0, log_uniform * (1 / shape))
            return jnp.log(scale) + jnp.log(cube) + log_boost
        return scale * cube * jnp.where(shape >= 1, 1, (1 - jax.random.uniform(boost_key, dtype=dtype)) ** (1 / shape))

    keys = jax.vmap(lambda key: jax.random.split(key, shapes.size // keys.size))(keys.ravel())
    return jax.vmap(draw)(keys.ravel(), shapes.ravel()).reshape(shapes.shape)


RULES: dict[str, Callable[..., Any]] = {
    "iota_2x32_shape": _count_elements,
    "random_bits": _draw_bits,
    "random_clone": lambda _, keys: keys,
    "random_fold_in": _fold_in,
    "random_gamma": _draw_gamma,
    "random_seed": _seed,
    "random_split": _split,
    "threefry2x32": lambda _, *words: threefry(words[:2], words[2:]),
}
