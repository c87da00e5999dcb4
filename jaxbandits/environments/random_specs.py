"""Random components of an environment, which are sampled on the host: once from a seed, or separately for each run."""

import abc
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY

import numpy as np

from jaxbandits.core.pytree import Struct, iter_fields, map_fields, static
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import Validator, parameter, validate_integer
from jaxbandits.environments import covering_masks
from jaxbandits.environments.limits import MAX_AGENTS, MAX_PAIRS, validate_problem_size
from jaxbandits.ops import MAX_ARMS

_MAX_ATTEMPTS = 10_000
_MAX_TOTAL_DRAWS = 10**8
_MAX_BATCH_DRAWS = 2**17
_MAX_TRANSITIONS = 10**7
"""The limit on num_agents * num_arms * size, which is the cost of sampling fixed-size arm sets without rejection."""


class RandomSpec(Struct):
    """Base class of distributions that can be passed instead of an array or a graph.

    Args:
        seed: Fixes one sample for all runs. By default each run has a separate sample, derived from the job's seed.
    """

    _: KW_ONLY
    seed: int | None = static(None)

    def draw(self, seed: int | None = None) -> Leaf:
        """Sample the array or networkx graph.

        Args:
            seed: Overrides the `seed` field.

        Raises:
            ValueError: If both seeds are None, or if a field is invalid.
        """
        name, seed = type(self).__name__, self.seed if seed is None else seed
        if seed is None:
            raise ValueError(f"{name} requires a seed here; only simulate samples a new value for each run")
        return Validator().validate_component(self).sample_value(validate_integer(f"{name}.seed", seed, 0, 2**64 - 1))

    @abc.abstractmethod
    def sample_value(self, seed: int) -> Leaf:
        """Return the sample for `seed`. `draw` calls this after it has validated the fields."""


class RandomMeans(RandomSpec):
    """Arm means [K] that are independent and uniformly distributed.

    Args:
        num_arms: K.
        low: The lower end of the interval.
        high: The upper end of the interval.
        seed: Fixes one sample for all runs. By default each run has a separate sample.
    """

    num_arms: Leaf = parameter(at_least=1, at_most=MAX_ARMS, kind=int)
    low: Leaf = parameter(0.0)
    high: Leaf = parameter(1.0)

    def sample_value(self, seed: int) -> np.ndarray:
        if self.high < self.low:
            raise ValueError(f"RandomMeans.high must be at least low={self.low:g}, but is {self.high:g}")
        return np.random.default_rng(seed).uniform(self.low, self.high, int(self.num_arms))


class RandomLocalMeans(RandomSpec):
    """Means per agent [M, K]: each is the arm's global mean plus an independent normal deviation.

    Args:
        means: The global means [K], or `RandomMeans`, which without a seed of its own is drawn with the deviations.
        num_agents: M.
        scale: The standard deviation of the deviations, at least 0.
        centered: Whether to subtract each arm's average deviation, so that the agents' average is exactly `means`. This
            multiplies the variance of a deviation by (M - 1) / M.
        low: A lower limit to which the means are clipped last, such as 0 for Bernoulli arms. The default is no limit.
        high: The corresponding upper limit.
        seed: Fixes one sample for all runs. By default each run has a separate sample.
    """

    means: Leaf = parameter(axes=("arm",))
    num_agents: Leaf = parameter(at_least=1, at_most=MAX_AGENTS, kind=int)
    scale: Leaf = parameter(at_least=0)
    _: KW_ONLY
    centered: bool = static(False, choices=(False, True))
    low: Leaf = parameter(None)
    high: Leaf = parameter(None)

    def sample_value(self, seed: int) -> np.ndarray:
        rng, means = np.random.default_rng(seed), self.means
        if isinstance(means, RandomMeans):
            means = means.draw(int(rng.integers(2**63)) if means.seed is None else None)
        if np.ndim(means) != 1:
            raise ValueError(
                f"RandomLocalMeans.means must hold one mean per arm or be RandomMeans, but is {means!r:.60}"
            )
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        if high < low:
            raise ValueError(f"RandomLocalMeans.high must be at least low={low:g}, but is {high:g}")
        validate_problem_size(int(self.num_agents), len(means))
        deviations = rng.normal(0, self.scale, (int(self.num_agents), len(means)))
        return np.clip(means + deviations - (deviations.mean(0) if self.centered else 0), low, high)


class RandomArmSets(RandomSpec):
    """Random arm sets [M, K], conditional on every agent having an arm and every arm having an agent.

    Exactly one of `size` and `probability` is required.

    Args:
        num_agents: M.
        num_arms: K.
        size: The number of arms of each agent, which are chosen uniformly.
        probability: The probability that an arm is in an agent's set, independently for each pair.
        seed: Fixes one sample for all runs. By default each run has a separate sample.
    """

    num_agents: Leaf = parameter(at_least=1, at_most=MAX_AGENTS, kind=int)
    num_arms: Leaf = parameter(at_least=1, at_most=MAX_ARMS, kind=int)
    size: Leaf = parameter(None, at_least=1, kind=int)
    probability: Leaf = parameter(None, above=0, at_most=1)

    def sample_value(self, seed: int) -> np.ndarray:
        num_agents, num_arms = shape = int(self.num_agents), int(self.num_arms)
        if (self.size is None) == (self.probability is None):
            raise ValueError("RandomArmSets requires exactly one of size and probability")
        if num_agents * num_arms > MAX_PAIRS:
            raise ValueError(
                f"RandomArmSets has {num_agents * num_arms:,} (agent, arm) pairs, but the limit is {MAX_PAIRS:,}"
            )
        if self.size is not None and not num_arms / num_agents <= self.size <= num_arms:
            raise ValueError(
                f"RandomArmSets.size must be from {-(-num_arms // num_agents)} to {num_arms} "
                f"for {num_agents} agents to cover all {num_arms} arms, but is {self.size}"
            )
        rng = np.random.default_rng(seed)
        # Both methods have the same distribution. Rejection comes first, because saved results depend on its draws.
        mask = self._sample_by_rejection(rng, shape)
        return self._sample_conditionally(rng, shape) if mask is None else mask

    def _sample_by_rejection(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray | None:
        """Return the first unconstrained mask that has no empty row or column, or None if no attempt gives one."""
        pair_count, batch_size = math.prod(shape), 1
        remaining_attempts = _compute_max_attempts(pair_count)
        while remaining_attempts:
            batch_shape = (batch_size, *shape)
            if self.size is None:
                masks = rng.random(batch_shape, np.float32) < self.probability
            else:
                masks = rng.permuted(np.broadcast_to(np.arange(shape[1]) < self.size, batch_shape), axis=2)
            if (is_accepted := _has_no_empty_row_or_column(masks)).any():
                return masks[is_accepted.argmax()].copy()
            remaining_attempts -= batch_size
            batch_size = min(2 * batch_size, remaining_attempts, max(_MAX_BATCH_DRAWS // pair_count, 1))
        return None

    def _sample_conditionally(self, rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        """Sample a mask whose shorter lines, rows or columns, are non-empty by construction."""
        if self.size is not None:
            if math.prod(shape) * int(self.size) > _MAX_TRANSITIONS:
                raise ValueError(
                    f"RandomArmSets with size={self.size} always had an arm without agents; increase size or num_agents"
                )
            return covering_masks.sample_fixed_size_rows(rng, shape, int(self.size))
        short_length, long_length = sorted(shape)
        mask = rejection_sample(
            lambda: covering_masks.sample_independent_entries(rng, (short_length, long_length), self.probability),
            _has_no_empty_row_or_column,
            math.prod(shape),
            "RandomArmSets always had an agent without arms or an arm without agents; increase probability",
        )
        return mask if mask.shape == shape else mask.T


def _has_no_empty_row_or_column(masks: np.ndarray) -> np.ndarray:
    return masks.any(-1).all(-1) & masks.any(-2).all(-1)


def _compute_max_attempts(draws_per_attempt: int) -> int:
    return int(np.clip(_MAX_TOTAL_DRAWS // draws_per_attempt, 3, _MAX_ATTEMPTS))


def rejection_sample[T](
    propose: Callable[[], T], accept: Callable[[T], object], draws_per_attempt: int, error_message: str
) -> T:
    """Return the first result of `propose` that satisfies `accept`, or raise ValueError with `error_message`.

    The number of attempts decreases with `draws_per_attempt`, so that a failure takes only seconds.
    """
    max_attempts = _compute_max_attempts(draws_per_attempt)
    for _ in range(max_attempts):
        if accept(candidate := propose()):
            return candidate
    raise ValueError(f"in {max_attempts:,} attempts, {error_message}")


def has_unseeded_random_spec(component: object) -> bool:
    """Return whether `component` contains a `RandomSpec` without a seed, which each run samples separately."""
    if isinstance(component, RandomSpec):
        return component.seed is None
    return any(has_unseeded_random_spec(value) for _, value in iter_fields(component))


def sample_random_specs(component: PyTree, entropy: Sequence[int] = (), path: str = "") -> PyTree:
    """Return `component` with each `RandomSpec` in it replaced by a sample.

    A spec without a seed derives one from `entropy` and from its field `path`, such as ".arms.means". Changing the
    format of the path or the name of a field in it therefore changes results.
    """
    if not isinstance(component, RandomSpec):
        return map_fields(component, lambda field, value: sample_random_specs(value, entropy, f"{path}.{field.name}"))
    if component.seed is not None or not entropy:
        return component.draw()
    return component.draw(np.random.SeedSequence([*entropy, zlib.crc32(path.encode())]).generate_state(1, np.uint64)[0])
