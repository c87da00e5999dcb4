"""Parametric families of distributions."""

import math
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import is_traced, parameter
from jaxbandits.environments.arms.base import Arms, Distributions, get_array_namespace, is_below_level
from jaxbandits.ops import RandomStream, take
from jaxbandits.ops.odds import RARE_UPPER_TAIL, draw_tail_uniforms, has_rare_outcome


class _BinaryArms(Arms):
    """The Bernoulli distribution, without a sampler."""

    family = "bernoulli"
    binary = True

    means: Leaf = parameter(at_least=0, at_most=1, axes=("arm",))

    def noise_scale(self) -> np.ndarray:
        return np.asarray(0.5)

    def chance_at_most(self, x: Leaf) -> Leaf:
        xp = get_array_namespace(x)
        return xp.where(x >= 1, 1, xp.where(x >= 0, 1 - self.means, 0))

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        is_maximum = (probability == 1) & (self.means > 0)
        return (is_below_level(1 - self.means, probability, upper) | is_maximum).astype(float)


class Bernoulli(_BinaryArms):
    """Arms whose rewards are 0 or 1.

    Args:
        means: Each arm's probability of the reward 1, [K].
    """

    def validate(self) -> Distributions:
        return preserve_rare_outcomes(super().validate())

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        return (draws.uniform("reward", arms) < take(self.means, arms)).astype(jnp.int32)


class _RareBernoulli(_BinaryArms):
    """Bernoulli arms of which at least one has a mean too close to 0 or 1 for float32."""

    failure_probabilities: Leaf = parameter(axes=("arm",))

    def validate(self) -> Distributions:
        return self

    def get_failure_probabilities(self) -> Leaf:
        return self.failure_probabilities

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        uniform, complement = draw_tail_uniforms(draws, "reward", arms)
        means = jnp.broadcast_to(take(self.means, arms), uniform.shape)
        failure_probabilities = jnp.broadcast_to(take(self.failure_probabilities, arms), uniform.shape)
        return jnp.where(means < 0.5, uniform < means, complement > failure_probabilities).astype(jnp.int32)


def needs_rare_sampler(arms: Distributions) -> bool:
    """Return whether the validated `arms` are untraced `Bernoulli` arms with an outcome too rare for float32."""
    if type(arms) is not Bernoulli or is_traced(arms):
        return False
    return has_rare_outcome(np.stack([arms.means, 1 - arms.means], -1))


def build_rare_bernoulli(means: Leaf, failure_probabilities: Leaf) -> Arms:
    """Return Bernoulli arms that sample from 64 bits. `failure_probabilities` is 1 - `means`, computed in float64."""
    return _RareBernoulli(means, failure_probabilities)


def preserve_rare_outcomes(arms: PyTree) -> Arms:
    """Return the validated `arms`, converted by `build_rare_bernoulli` if `needs_rare_sampler`."""
    return build_rare_bernoulli(arms.means, 1 - arms.means) if needs_rare_sampler(arms) else arms


class Gaussian(Arms):
    """Arms with normally distributed rewards.

    Args:
        means: The mean of each arm, [K].
        scale: The standard deviation of each arm, [K]. Algorithms see only the largest.
    """

    family = "gaussian"

    scale: Leaf = parameter(1.0, above=0, axes=("arm",))

    def noise_scale(self) -> Leaf:
        return self.scale.max()

    def tail_scales(self) -> np.ndarray:
        return self.scale

    def chance_at_most(self, x: Leaf) -> Leaf:
        return _import_special_functions(x).ndtr((x - self.means) / self.scale)

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        return self.means + self.scale * _import_special_functions(probability).ndtri(probability)

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        return take(self.means, arms) + take(self.scale, arms) * draws.normal("reward", arms)


class Cauchy(Distributions):
    """Arms with Cauchy distributed rewards, which have no mean.

    Args:
        loc: The median of each arm, [K].
        scale: The distance from the median to each quartile, [K].
    """

    loc: Leaf = parameter(axes=("arm",))
    scale: Leaf = parameter(1.0, above=0, axes=("arm",))

    def chance_at_most(self, x: Leaf) -> Leaf:
        return 0.5 + get_array_namespace(x).arctan((x - self.loc) / self.scale) / math.pi

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        xp = get_array_namespace(probability)
        # Using the smaller tail probability preserves the precision and the sign of extreme quantiles.
        distance = 1 / xp.tan(math.pi * xp.minimum(probability, 1 - probability))
        return self.loc + self.scale * xp.where(probability == 0.5, 0, xp.sign(probability - 0.5) * distance)

    def expectations(self) -> np.ndarray:
        return np.full(self.num_arms, np.nan)


class Pareto(Distributions):
    """Arms whose reward exceeds x ≥ `scale` with probability (scale / x)^shape.

    Args:
        shape: The tail index of each arm, [K]. An arm has a mean only if it is above 1.
        scale: The minimum reward of each arm, [K].
    """

    shape: Leaf = parameter(above=0, axes=("arm",))
    scale: Leaf = parameter(1.0, above=0, axes=("arm",))

    def chance_at_most(self, x: Leaf) -> Leaf:
        xp = get_array_namespace(x)
        return -xp.expm1(-self.shape * xp.log(xp.maximum(x / self.scale, 1)))

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        xp = get_array_namespace(probability)
        return self.scale * xp.exp(-xp.log1p(-probability) / self.shape)

    def expectations(self) -> np.ndarray:
        return self.scale * self.shape / np.where(self.shape > 1, self.shape - 1, np.nan)

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        tail_probability = draw_tail_uniforms(draws, "reward", arms)[1]
        tail_rewards = take(self.scale, arms) * tail_probability ** (-1 / take(self.shape, arms))
        return jnp.where(tail_probability < RARE_UPPER_TAIL, tail_rewards, super().sample(arms, draws))


class LogNormal(Distributions):
    """Arms with log-normally distributed rewards.

    Args:
        log_mean: The mean of the logarithm of each arm's reward, [K].
        log_scale: The standard deviation of the logarithm of each arm's reward, [K].
    """

    log_mean: Leaf = parameter(at_least=-80, at_most=80, axes=("arm",))
    log_scale: Leaf = parameter(1.0, above=0, at_most=30, axes=("arm",))

    def chance_at_most(self, x: Leaf) -> Leaf:
        xp, special = get_array_namespace(x), _import_special_functions(x)
        return special.ndtr((xp.log(xp.maximum(x, 0)) - self.log_mean) / self.log_scale)

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        xp, special = get_array_namespace(probability), _import_special_functions(probability)
        return xp.exp(self.log_mean + self.log_scale * special.ndtri(probability))

    def expectations(self) -> np.ndarray:
        return np.exp(self.log_mean + self.log_scale**2 / 2)

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        tail_probability = draw_tail_uniforms(draws, "reward", arms)[1]
        special = _import_special_functions(tail_probability)
        tail_rewards = jnp.exp(take(self.log_mean, arms) - take(self.log_scale, arms) * special.ndtri(tail_probability))
        return jnp.where(tail_probability < RARE_UPPER_TAIL, tail_rewards, super().sample(arms, draws))


class Uniform(Distributions):
    """Arms with uniformly distributed rewards.

    Args:
        low: The minimum reward of each arm, [K].
        high: The maximum reward of each arm, [K]. It must be above `low`.
    """

    low: Leaf = parameter(0.0, axes=("arm",))
    high: Leaf = parameter(1.0, axes=("arm",))

    def validate(self) -> Distributions:
        arms = super().validate()
        assert isinstance(arms, Uniform)
        if (arms.high <= arms.low).any():
            raise ValueError("Uniform.high must be above Uniform.low; for a single value, use Constant")
        return arms

    def chance_at_most(self, x: Leaf) -> Leaf:
        return get_array_namespace(x).clip((x - self.low) / (self.high - self.low), 0, 1)

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        return get_array_namespace(probability).minimum(self.low + probability * (self.high - self.low), self.high)

    def expectations(self) -> np.ndarray:
        return (self.low + self.high) / 2


def _import_special_functions(x: object) -> ModuleType:
    """Return `jax.scipy.special` if `x` is a JAX array, and otherwise `scipy.special`. Both are slow to import."""
    if isinstance(x, Array):
        import jax.scipy.special

        return jax.scipy.special
    import scipy.special

    return scipy.special
