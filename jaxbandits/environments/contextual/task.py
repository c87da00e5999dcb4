"""The base class of contextual tasks, and the types that its hooks return."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import Validator, validate_integer
from jaxbandits.ops import RandomStream, sample_distinct

MAX_DIM = 4096
MAX_OFFERED_ARMS = 4096


class Offer(NamedTuple):
    """The K arms of one round, which `Task.offer` returns.

    They must be in uniformly random order, because algorithms break ties in favour of the first arm.
    """

    arms: Array
    """[K, d]: the feature vector of each arm."""
    means: Array
    """[K]: the mean reward of each arm. Algorithms never see it."""
    members: Array | None = None
    """int32 [K]: each arm's row in `TaskSpec.pool`, or None if the task has no pool."""


class TaskSpec(Struct):
    """What algorithms know about a task. `Task.prepare` returns it, and algorithms see it as `spec.task`."""

    noise_scale: Leaf
    """A sub-Gaussian constant of the reward noise, a scalar."""
    largest_norm: Leaf
    """An upper bound on the Euclidean norm of every arm, a scalar."""
    pool: Leaf
    """[n, d]: all arms that can be offered, or None if there are too many to list."""
    dim: int = static()
    """The number of features, d."""
    num_arms: int = static()
    """The number of arms per round, K."""


class Task(Struct):
    """Base class of tasks. A task is a distribution of arm sets and a reward function, shared by all clients.

    A subclass implements `prepare`. The task that `prepare` returns, which may be the same object, implements `offer`
    and `reward`, and optionally `init`. To change only the mean reward of random arms, use `Function` or subclass
    `Synthetic`.

    Examples:
        >>> class Parabola(Task):
        ...     def prepare(self, validator):
        ...         return self, TaskSpec(noise_scale=0.1, largest_norm=1.0, pool=None, dim=1, num_arms=5)
        ...
        ...     def offer(self, hidden, draws):
        ...         x = draws.uniform("arms", jnp.arange(5))
        ...         return Offer(arms=x[:, None], means=x * (1 - x))
        ...
        ...     def reward(self, mean, draws):
        ...         return mean + 0.1 * draws.normal("noise")
    """

    def prepare(self, validator: Validator) -> "tuple[Task, TaskSpec]":
        """Preprocess the task on the host, after the individual fields have been validated.

        Args:
            validator: Its `validate_condition(condition, message)` also accepts a traced condition.

        Returns:
            The task to simulate, and its spec.

        Raises:
            ValueError: If the task is invalid.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement prepare")

    def init(self, draws: RandomStream) -> PyTree:
        """Return the hidden parameters of a run, such as θ, which algorithms never see. The default is None.

        Args:
            draws: The environment's random stream for the run.
        """
        return None

    def offer(self, hidden: PyTree, draws: RandomStream) -> Offer:
        """Return the arms of one round and their means.

        Args:
            hidden: The value that `init` returned.
            draws: The random stream of this round.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement offer")

    def reward(self, mean: Array, draws: RandomStream) -> Array:
        """Sample the reward of the pulled arm, a float scalar.

        Args:
            mean: The arm's entry of `Offer.means`.
            draws: The random stream of this round.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement reward")

    def validate_sizes(self, **limits: int) -> Self:
        """Return the task with each field named in `limits` validated as an integer from 1 to its limit."""
        sizes = {
            field: validate_integer(f"{type(self).__name__}.{field}", getattr(self, field), 1, limit)
            for field, limit in limits.items()
        }
        return self.replace(**sizes)


def sample_pool_rows(pool: Leaf, num_arms: int, draws: RandomStream) -> tuple[Array, Array]:
    """Sample `num_arms` distinct rows of `pool`, and return their indices [K] and the rows [K, d]."""
    row_indices = sample_distinct(draws, "members", num_arms, len(pool))
    return row_indices, gather_rows(pool, row_indices)


def gather_rows(table: Leaf, row_indices: Array) -> Array:
    """Return `table[row_indices]`. The indices must be in bounds and non-negative."""
    return jnp.asarray(table).at[row_indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
