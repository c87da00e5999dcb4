"""Tasks whose mean reward is a closed-form function of the arm, with Gaussian noise."""

import abc
import inspect
import math
from collections.abc import Callable
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.pytree import static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, get_array_module, is_traced, parameter, trace_output_shape
from jaxbandits.environments.contextual.task import MAX_DIM, MAX_OFFERED_ARMS, Offer, Task, TaskSpec, sample_pool_rows
from jaxbandits.environments.resolution import is_resolved, validate_resolution
from jaxbandits.ops import RandomStream, fuse_loops, indices, matmul
from jaxbandits.ops.random import normals_from_bits, uniform_from_bits

_NUM_PROBE_ARMS = 64


class Synthetic(Task):
    """Base class of tasks that sample new arms in each round, with a mean reward that depends on the arm and on θ.

    A subclass implements `means`.

    Args:
        dim: The number of features, d. It can be omitted if `theta` or `pool` determines it.
        num_arms: The number of arms per round, K.
        noise: The standard deviation of the Gaussian reward noise.
        theta: The parameter vector θ, [d]. By default each run samples it uniformly from the unit sphere.
        region: The set from which arms are sampled uniformly: the unit "ball" (the default), the unit "sphere", or the
            "cube" whose corners lie on the unit sphere.
        pool: A finite set of arms [n, d], as an alternative to `region`. Each round offers K distinct rows of it.
    """

    dim: Leaf = static(None)
    num_arms: int = static(20)
    noise: Leaf = parameter(0.1, at_least=0)
    _: KW_ONLY
    theta: Leaf = parameter(None, axes=("dimension",))
    region: str | None = static(None, choices=(None, "ball", "sphere", "cube"))
    pool: Leaf = parameter(None, axes=("pool arm", "dimension"))

    @abc.abstractmethod
    def means(self, arms: Array, theta: Array) -> Array:
        """Return the mean rewards [K] of `arms` [K, d] under the parameter vector `theta` [d]."""

    def prepare(self, validator: Validator) -> tuple[Task, TaskSpec]:
        name, dim = type(self).__name__, validator.sizes.get("dimension") if self.dim is None else self.dim
        task = self.replace(dim=dim).validate_sizes(dim=MAX_DIM, num_arms=MAX_OFFERED_ARMS)
        validator.register_size(f"{name}.dim", "dimension", task.dim)
        if self.theta is not None:
            validate_resolution(f"the entries of {name}.theta", self.theta, 0.0, validator)
        if self.pool is None:
            return task, TaskSpec(self.noise, np.asarray(1.0), None, task.dim, task.num_arms)
        if self.region is not None:
            raise ValueError(f"{name}.region={self.region!r} cannot be combined with {name}.pool")
        if len(self.pool) < task.num_arms:
            raise ValueError(f"{name}.pool has {len(self.pool)} arms, fewer than num_arms={task.num_arms}")
        validate_resolution(f"the entries of {name}.pool", abs(self.pool).max(), self.pool.std(axis=0).max(), validator)
        largest_norm = get_array_module(self.pool).linalg.norm(self.pool, axis=1).max()
        return task, TaskSpec(self.noise, largest_norm, self.pool, task.dim, task.num_arms)

    def init(self, draws: RandomStream) -> Array:
        if self.theta is not None:
            return jnp.broadcast_to(self.theta, (self.dim,))
        direction = draws.normal("theta", indices(self.dim))
        return direction / jnp.linalg.norm(direction)

    def offer(self, hidden: Array, draws: RandomStream) -> Offer:
        if self.pool is None:
            members, arms = None, self._sample_region(draws)
        else:
            members, arms = sample_pool_rows(self.pool, self.num_arms, draws)
        return Offer(arms, self.means(arms, hidden), members)

    def reward(self, mean: Array, draws: RandomStream) -> Array:
        return mean + self.noise * draws.normal("noise")

    def _sample_region(self, draws: RandomStream) -> Array:
        """Sample arms [K, d] uniformly from `region`."""
        # Each draw has two words, which give one coordinate in each half of the flattened array.
        size = self.num_arms * self.dim
        words = draws.bits("arms", indices(size - size // 2))
        if self.region == "cube":
            first, second = fuse_loops([(2 * uniform_from_bits(word) - 1) / math.sqrt(self.dim) for word in words])
        else:
            first, second = fuse_loops(normals_from_bits(words))
        arms = jnp.concatenate([first, second[: size // 2]]).reshape(self.num_arms, self.dim)
        if self.region == "cube":
            return arms
        scales = jax.lax.rsqrt(jnp.maximum(jnp.square(arms).sum(1), 1e-30))
        if self.region != "sphere":
            scales *= jnp.exp(jnp.log(draws.uniform("radius", indices(self.num_arms))) * (1 / self.dim))
        return arms * scales[:, None]


class Linear(Synthetic):
    """The mean reward of arm x is x · θ. See `Synthetic` for the arguments."""

    def means(self, arms: Array, theta: Array) -> Array:
        return matmul(arms, theta)


class Cosine(Synthetic):
    """The mean reward of arm x is cos(3 x · θ). See `Synthetic` for the arguments.

    The formula is recalled from Li et al. (ICLR 2023).
    """

    def means(self, arms: Array, theta: Array) -> Array:
        return jnp.cos(3 * matmul(arms, theta))


class Cubic(Synthetic):
    """The mean reward of arm x is u³ - 3u² - u + 3, where u = x · θ. See `Synthetic` for the arguments.

    The formula is recalled from Li et al. (ICLR 2023).
    """

    def means(self, arms: Array, theta: Array) -> Array:
        u = matmul(arms, theta)
        return ((u - 3) * u - 1) * u + 3


class Function(Synthetic):
    """The mean reward is a user-defined function of the arm. See `Synthetic` for the other arguments.

    Args:
        function: Maps one arm [d] to its mean reward, using `jax.numpy`. If it has a second required positional
            parameter, that parameter receives θ.

    Examples:
        >>> bump = Function(dim=2, function=lambda x: jnp.exp(-4 * jnp.sum((x - 0.3) ** 2)))
    """

    _: KW_ONLY
    function: Callable[..., ArrayLike] = static()

    def prepare(self, validator: Validator) -> tuple[Task, TaskSpec]:
        if not callable(self.function):
            raise TypeError(f"Function.function must be a function of an arm, but is {self.function!r:.60}")
        task, spec = super().prepare(validator)
        vector = jax.ShapeDtypeStruct((spec.dim,), jnp.result_type(float))
        message = "Function.function receives a traced arm, so it must use jax.numpy and no Python `if`"
        shape = trace_output_shape(self._compute_mean, vector, vector, error_message=message)
        if shape != ():
            raise ValueError(f"Function.function must return a scalar for an arm, but returns shape {shape}")
        validator.needs_float64 = validator.needs_float64 or not self._has_resolved_means(spec.dim)
        return task, spec

    def means(self, arms: Array, theta: Array) -> Array:
        return jax.vmap(self._compute_mean, (0, None))(arms, theta)

    def _has_resolved_means(self, dim: int) -> bool:
        """Return whether float32 resolves the mean rewards of a sample of arms, or True if the means are traced."""
        points = np.random.default_rng(0).uniform(-1, 1, (_NUM_PROBE_ARMS, dim)) / math.sqrt(dim)
        arms = points if self.pool is None else self.pool[:: -(-len(self.pool) // _NUM_PROBE_ARMS)]
        theta = points[0] if self.theta is None else self.theta
        with jax.ensure_compile_time_eval():
            means = self.means(jnp.asarray(arms), jnp.broadcast_to(theta, (dim,)))
        if is_traced(means, self.noise):
            return True
        values = np.asarray(means, float)[np.isfinite(np.asarray(means))]
        return not values.size or bool(is_resolved(abs(values).max(), max(values.std(), self.noise), np.float32))

    def _compute_mean(self, arm: Array, theta: Array) -> Array:
        parameters = inspect.signature(self.function).parameters.values()
        num_required = sum(
            p.default is p.empty and p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters
        )
        return jnp.asarray(self.function(arm, theta) if num_required > 1 else self.function(arm)).astype(float)
