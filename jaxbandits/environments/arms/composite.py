"""Distributions that are composed of other distributions."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Domain, Validator, parameter
from jaxbandits.environments.arms.base import Distributions, get_array_namespace, is_below_level, validate_arms
from jaxbandits.environments.arms.families import Uniform
from jaxbandits.environments.arms.tables import Constant, validate_sum_to_one
from jaxbandits.ops import MAX_ARMS, RandomStream, WideCounter, take
from jaxbandits.ops.odds import draw_fixed_point, encode_thresholds, has_rare_outcome


class SideBySide(Distributions):
    """The concatenation of several distributions along the arm axis. A list as `Environment.arms` is shorthand for it.

    Args:
        components: A list of distributions, which may be of different families.
    """

    components: Sequence[Distributions]

    def validate(self) -> Distributions:
        return type(self)(_validate_components(self))

    @property
    def num_arms(self) -> int:
        return self._offsets[-1]

    @property
    def is_known(self) -> bool:
        return all(component.is_known for component in self.components)

    def chance_at_most(self, x: Leaf) -> Leaf:
        return self._map_components(x, lambda component, values: component.chance_at_most(values))

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        return self._map_components(probability, lambda component, values: component.inverse(values, upper))

    def expectations(self) -> np.ndarray:
        return np.concatenate([component.expectations() for component in self.components])

    def tail_scales(self) -> np.ndarray:
        return np.concatenate([component.tail_scales() for component in self.components])

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        rewards: Leaf = 0.0
        for component, offset in zip(self.components, self._offsets, strict=False):
            samples = component.sample(jnp.clip(arms - offset, 0, component.num_arms - 1), draws).astype(float)
            rewards = jnp.where(jnp.broadcast_to(arms >= offset, samples.shape), samples, rewards)
        return rewards

    @property
    def _offsets(self) -> list[int]:
        """The index of each component's first arm, followed by K."""
        return [0, *itertools.accumulate(component.num_arms for component in self.components)]

    def _map_components(self, values: Leaf, function: Callable[[Distributions, Leaf], Leaf]) -> Leaf:
        """Apply `function` to each component and its slice of `values` [..., K], and concatenate the results."""
        slices = zip(self.components, itertools.pairwise(self._offsets), strict=True)
        results = [function(component, values[..., start:stop]) for component, (start, stop) in slices]
        return get_array_namespace(values).concatenate(results, -1)


class Mixture(Distributions):
    """Arms that sample each reward from a randomly selected component.

    Args:
        components: A list of distributions. Each has K arms, or one arm that is broadcast to all K.
        weights: The probability of each component: [K, component], or [component] for all arms. Each row sums to 1.

    Examples:
        >>> Mixture([Constant(0), Uniform()], [[0.2, 0.8], [0.6, 0.4]]).quantile(0.6).round(9).tolist()
        [0.5, 0.0]
    """

    components: Sequence[Distributions]
    weights: Leaf

    def validate(self) -> Distributions:
        components, validator = _validate_components(self), Validator()
        if not all(component.is_known for component in components):
            raise ValueError("Mixture.components cannot contain Sampled arms; sample the mixture in Sampled.function")
        validator.register_size("Mixture.components", "component", len(components))
        is_shared = np.ndim(next(iter(np.atleast_1d(np.asarray(self.weights, object))), 0)) == 0
        domain = Domain(float, (("at least", 0),), ("row", "component"))
        weights = validator.validate_array("Mixture.weights", [self.weights] if is_shared else self.weights, domain)
        validate_sum_to_one("Mixture.weights", weights)
        arm_counts = {len(weights), *(component.num_arms for component in components)}
        if len(arm_counts - {1}) > 1:
            raise ValueError(
                "Mixture.components and Mixture.weights must have 1 arm or the same number of arms, "
                f"but have {arm_counts}"
            )
        num_arms = max(arm_counts)
        weights = np.broadcast_to(weights / weights.sum(axis=1, keepdims=True), (num_arms, len(components)))
        thresholds = tuple(map(encode_thresholds, weights.cumsum(axis=1).T)) if has_rare_outcome(weights) else None
        components = tuple(_broadcast_arms(component, num_arms) for component in components)
        return _ValidatedMixture(components, tuple(weights.T), thresholds)


class _ValidatedMixture(Distributions):
    """A `Mixture` whose components all have K arms."""

    components: tuple[Distributions, ...]
    weights: tuple[Leaf, ...]
    """One array [K] per component."""
    thresholds: tuple[WideCounter, ...] | None
    """The cumulative `weights` in fixed point, if a component is too rare for float32. Otherwise None."""

    def validate(self) -> Distributions:
        return self

    @property
    def num_arms(self) -> int:
        return len(self.weights[0])

    def chance_at_most(self, x: Leaf) -> Leaf:
        pairs = zip(self.components, self.weights, strict=True)
        return sum(weight * component.chance_at_most(x) for component, weight in pairs)

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        """Bisect over the representable float64 values, which locates an atom exactly."""
        quantiles = np.stack([component.inverse(probability, upper) for component in self.components])
        has_weight = np.stack([weight + 0 * probability > 0 for weight in self.weights])
        lowest = np.where(has_weight, quantiles, np.inf).min(axis=0)
        highest = np.where(has_weight, quantiles, -np.inf).max(axis=0)
        low, high = _convert_ordered_bits(lowest), _convert_ordered_bits(highest)
        while (is_searching := low < high).any():
            middle = (low >> 1) + (high >> 1) + (low & high & 1)
            is_below = is_below_level(
                self.chance_at_most(_convert_ordered_bits(middle).view(float)), probability, upper
            )
            low, high = np.where(is_searching & is_below, middle + 1, low), np.where(is_below, high, middle)
        interior = _convert_ordered_bits(high).view(float)
        return np.where(probability == 0, lowest, np.where(probability == 1, highest, interior))

    def expectations(self) -> np.ndarray:
        means = self._mask_unweighted([component.expectations() for component in self.components], 0)
        return (means * self.weights).sum(axis=0)

    def tail_scales(self) -> np.ndarray:
        means = self._mask_unweighted([component.expectations() for component in self.components], self.expectations())
        max_scales = self._mask_unweighted([component.tail_scales() for component in self.components], 0).max(axis=0)
        return np.fmin(np.hypot(max_scales, np.ptp(means, axis=0) / 2), super().tail_scales())

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        rewards = self.components[0].sample(arms, draws.fork()).astype(float)
        remaining = zip(self.components[1:], self.weights[1:], self._draw_crossings(arms, draws), strict=False)
        for component, weight, is_reached in remaining:
            is_selected = is_reached & jnp.broadcast_to(take(weight, arms) > 0, is_reached.shape)
            rewards = jnp.where(is_selected, component.sample(arms, draws.fork()).astype(float), rewards)
        return rewards

    def _draw_crossings(self, arms: Array, draws: RandomStream) -> Iterator[Array]:
        """Yield, for each component, whether the uniform draw that selects one exceeds its cumulative weight."""
        if self.thresholds is None:
            remainder = draws.uniform("component", arms)
            for weight in self.weights:
                remainder = remainder - jnp.broadcast_to(take(weight, arms), remainder.shape)
                yield remainder > 0
        else:
            uniform = draw_fixed_point(draws, "component", arms)
            arms = jnp.broadcast_to(arms, uniform.low.shape)
            for threshold in self.thresholds:
                yield ~jax.tree.map(lambda word: take(word, arms), threshold).exceeds(uniform)

    def _mask_unweighted(self, values: list[np.ndarray], fill_value: float | np.ndarray) -> np.ndarray:
        """Stack `values` to [component, K], with `fill_value` wherever the weight is 0."""
        return np.where(np.stack(self.weights) > 0, values, fill_value)


class LowerBoundInstance(Distributions):
    """The instance in the lower bound of Lau and Scarlett (ALT 2025, Theorem 16).

    Each arm is a mixture of an atom at 0 and the uniform distribution on [0, 1]. The atom has probability 1/3 - `gamma`
    for arm 0, and 1/3 for the other arms.

    Args:
        size: The number of arms, at least 2.
        gamma: The difference between the probabilities of the atoms, in (0, 1/6].
    """

    size: Leaf = parameter(at_least=2, at_most=MAX_ARMS, kind=int)
    gamma: Leaf = parameter(above=0, at_most=1 / 6)

    def validate(self) -> Distributions:
        validated = Validator().validate_component(self)
        atom_weights = 1 / 3 - validated.gamma * (np.arange(validated.size) == 0)
        return Mixture([Constant(0), Uniform()], np.column_stack([atom_weights, 1 - atom_weights])).validate()


def _validate_components(arms: SideBySide | Mixture) -> tuple[Distributions, ...]:
    name = f"{type(arms).__name__}.components"
    if not isinstance(arms.components, list | tuple) or not arms.components:
        raise TypeError(
            f"{name} must be a list of distributions such as jaxbandits.arms.Uniform(), but is {arms.components!r:.60}"
        )
    for index, component in enumerate(arms.components):
        if getattr(component, "describes_all_arms", False):
            raise ValueError(
                f"{type(component).__name__} describes all arms, so it must be the outermost distribution, "
                f"but is {name}[{index}]"
            )
    return tuple(validate_arms(f"{name}[{index}]", component) for index, component in enumerate(arms.components))


def _broadcast_arms(arms: Distributions, num_arms: int) -> Distributions:
    """Broadcast validated `arms`, which have 1 or `num_arms` arms, to `num_arms`."""
    while isinstance(arms, SideBySide) and arms.num_arms == 1:
        (arms,) = arms.components
    return arms if arms.num_arms == num_arms else jax.tree.map(lambda leaf: np.repeat(leaf, num_arms, axis=0), arms)


def _convert_ordered_bits(values: np.ndarray) -> np.ndarray:
    """Map float64 `values` to int64 values in the same order, or such integers back to the floats' bit patterns."""
    bits = values.view(np.int64)
    return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)
