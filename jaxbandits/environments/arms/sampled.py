"""Arms that are defined only by a sampling function."""

from collections.abc import Callable
from typing import NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.pytree import static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import trace_output_shape, validate_integer
from jaxbandits.environments.arms.base import Distributions
from jaxbandits.ops import MAX_ARMS, RandomStream

_VALIDATION_SAMPLES = 8192


class Sampled(Distributions):
    """Arms that can only be sampled. `identify` samples every pull, and cannot report whether an answer is correct.

    Args:
        function: Maps a JAX key and an arm index to one reward, using `jax.numpy` and `jax.random`. Validation calls it
            8,192 times and raises ValueError if it returns NaN. A NaN during a run counts as above every threshold.
        size: The number of arms.

    Examples:
        >>> gammas = Sampled(lambda key, arm: jax.random.gamma(key, 1.0 + arm), size=3)
    """

    function: Callable[[Array, ArrayLike], Leaf] = static()
    size: int = static()

    def validate(self) -> Distributions:
        if not callable(self.function):
            raise TypeError(f"Sampled.function must be a function of a key and an arm, but is {self.function!r:.60}")
        message = "Sampled.function receives a traced arm index, so it must use jax.numpy and no Python `if`"
        shape = trace_output_shape(self.function, jax.random.key(0), np.int32(0), error_message=message)
        if shape != ():
            raise ValueError(f"Sampled.function must return a scalar reward, but returns shape {shape}")
        size = validate_integer("Sampled.size", self.size, 1, MAX_ARMS)
        arms = np.arange(max(_VALIDATION_SAMPLES, size), dtype=np.int32) % size
        rewards = jax.jit(jax.vmap(self.function))(jax.random.split(jax.random.key(0), len(arms)), arms)
        if np.isnan(rewards).any():
            raise ValueError(f"Sampled.function returns NaN for arm {arms[np.isnan(rewards).argmax()]}")
        return self.replace(size=size)

    @property
    def num_arms(self) -> int:
        return self.size

    @property
    def is_known(self) -> bool:
        return False

    def chance_at_most(self, x: Leaf) -> NoReturn:
        _raise_unknown_distribution()

    def inverse(self, probability: Leaf, upper: bool) -> NoReturn:
        _raise_unknown_distribution()

    def expectations(self) -> NoReturn:
        _raise_unknown_distribution()

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        words = jnp.stack(draws.bits("reward", arms), -1)
        keys = jax.random.wrap_key_data(words.reshape(-1, 2), impl="threefry2x32")
        rewards = jax.vmap(self.function)(keys, jnp.broadcast_to(arms, words.shape[:-1]).ravel())
        rewards = rewards.astype(float).reshape(words.shape[:-1])
        return jnp.where(jnp.isnan(rewards), jnp.inf, rewards)


def _raise_unknown_distribution() -> NoReturn:
    raise ValueError("Sampled arms have no known cdf, quantiles or means; use Empirical arms if you need them")
