"""The base classes of reward distributions, and helpers that their subclasses share."""

import abc
from types import ModuleType
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxbandits.core.padding import resize_component
from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Domain, Validator, parameter, validate_type
from jaxbandits.ops import RandomStream, indices, take

_PROBABILITY_DOMAIN = Domain(float, (("at least", 0), ("at most", 1)), ("entry",))
LEVEL_TOLERANCE = 2e-15
"""A computed CDF value within this distance of a probability level counts as equal to it."""


class Distributions(Struct):
    """Base class of the reward distributions of K arms.

    `cdf`, `quantile` and `upper_quantile` are the user-facing methods. They run on the host in float64, and their
    argument broadcasts against a last axis of length K. All other methods require the object that `validate` returns.

    A subclass implements `chance_at_most`, `inverse` and `expectations`, and declares each field with
    `jaxbandits.parameter(axes=("arm",))`. If only a sampler and the means are known, subclass `Arms` instead.

    Examples:
        >>> class Exponential(Distributions):
        ...     scale: float = parameter(above=0, axes=("arm",))
        ...
        ...     def chance_at_most(self, x):
        ...         return -jnp.expm1(-jnp.maximum(x, 0) / self.scale)
        ...
        ...     def inverse(self, probability, upper):
        ...         return -self.scale * jnp.log1p(-probability)
        ...
        ...     def expectations(self):
        ...         return self.scale
        >>> Exponential([1, 2]).validate().num_arms
        2
    """

    describes_all_arms: ClassVar[bool] = False
    """True for a wrapper that sets the `RewardSpec` of all arms, and so cannot be nested in other distributions."""

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """Return each arm's probability of a reward of at most `x`, [..., K]."""
        arms = self.validate()
        with np.errstate(all="ignore"):
            return arms.chance_at_most(np.asarray(x, float) + np.zeros(arms.num_arms))

    def quantile(self, probability: ArrayLike) -> np.ndarray:
        """Return each arm's lower quantile inf {x: cdf(x) ≥ probability}, [..., K]."""
        return self.validate().compute_quantiles(_validate_probability(probability), upper=False)

    def upper_quantile(self, probability: ArrayLike) -> np.ndarray:
        """Return sup {x: cdf(x) ≤ probability} for each arm, [..., K]. It exceeds `quantile` where the CDF is flat."""
        return self.validate().compute_quantiles(_validate_probability(probability), upper=True)

    def validate(self) -> "Distributions":
        """Return equivalent distributions whose per-arm fields are validated arrays of length K.

        Raises:
            ValueError: If a value is outside its domain, or if the fields differ in their number of arms.
        """
        validator = Validator()
        return resize_component(validator.validate_component(self), {"arm": validator.sizes.get("arm", 1)})

    @property
    def num_arms(self) -> int:
        """The number of arms, K."""
        return len(jax.tree.leaves(self)[0])

    @property
    def is_known(self) -> bool:
        """Whether the distributions are known. If False, the arms can only be sampled."""
        return True

    def chance_at_most(self, x: Leaf) -> Leaf:
        """Return each arm's CDF at `x`, with the shape of `x`.

        Args:
            x: A NumPy array [..., K] on the host, or a JAX array [K] while tracing.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement chance_at_most to provide a CDF")

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        """Return each arm's quantile at `probability`, with the shape of `probability`.

        Args:
            probability: A NumPy array [..., K] in [0, 1]. At 0 and 1, the result must be the end of the support. The
                default `sample` instead passes a JAX array, and gathers the fields to match it.
            upper: Whether to return the upper instead of the lower quantile. They differ only where the CDF is flat.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement inverse to provide quantiles")

    def compute_quantiles(self, probability: float | np.ndarray, upper: bool) -> np.ndarray:
        """Evaluate `inverse` on the host. A lower quantile at 0 is -inf, and an `upper` quantile at 1 is inf."""
        levels = probability + np.zeros(self.num_arms)
        with np.errstate(all="ignore"):
            values = self.inverse(np.clip(levels, 0, 1), upper)
        return np.where(levels >= 1, np.inf, values) if upper else np.where(levels <= 0, -np.inf, values)

    def support(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower ends [K] and the upper ends [K] of the arms' supports, which may be infinite."""
        return self.compute_quantiles(0.0, upper=True), self.compute_quantiles(1.0, upper=False)

    def expectations(self) -> np.ndarray:
        """Return the mean of each arm, [K]. An entry is not finite if the arm has no mean."""
        raise NotImplementedError(f"{type(self).__name__} must implement expectations to provide means")

    def tail_scales(self) -> np.ndarray:
        """Return a sub-Gaussian constant of each arm, [K], which is infinite for heavy tails.

        The default is half the length of the support, so a subclass with unbounded sub-Gaussian rewards overrides it.
        """
        low, high = self.support()
        return (high - low) / 2

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        """Return one reward for each entry of `arms`. The default is inverse transform sampling with `inverse`.

        Args:
            arms: Arm indices, an int32 array of any shape.
            draws: The random stream of the round and the agents. Pass `arms` to its methods, as in
                `draws.uniform("reward", arms)`, so that each arm has separate random numbers.
        """
        selected = jax.tree.map(lambda values: take(values, arms), self)
        return selected.inverse(draws.uniform("reward", arms), upper=False)


class Arms(Distributions):
    """Base class of distributions that are parameterized by their means, which is the form that `simulate` runs.

    A subclass sets `family`, and implements `noise_scale` and either `sample` or `inverse`. To compute quantiles, as
    `identify` does, it also needs `chance_at_most` and `inverse`.

    Args:
        means: The mean reward of each arm, [K].

    Examples:
        >>> class Rademacher(Arms):
        ...     family = "gaussian"
        ...
        ...     def noise_scale(self):
        ...         return 1.0
        ...
        ...     def sample(self, arms, draws):
        ...         return self.means[arms] + jnp.where(draws.uniform("reward", arms) < 0.5, -1.0, 1.0)
    """

    family: ClassVar[str]
    """Selects the variant of a policy: "bernoulli" for rewards in [0, 1], "gaussian" for other sub-Gaussian rewards, or
    "heavy-tailed"."""
    binary: ClassVar[bool] = False
    """Whether every reward is 0 or 1. `sample` must then return int32."""

    means: Leaf = parameter(axes=("arm",))

    @abc.abstractmethod
    def noise_scale(self) -> Leaf:
        """Return a scalar sub-Gaussian constant that holds for every arm. Algorithms see it in `RewardSpec`."""

    def reward_range(self) -> Leaf:
        """Return a lower and an upper bound on all rewards, [2]. Algorithms see them as `RewardSpec.bounds`."""
        return np.array([0.0, 1.0] if self.family == "bernoulli" else [-np.inf, np.inf])

    @property
    def has_custom_range(self) -> bool:
        """Whether algorithms treat the rewards as bounded by a `reward_range` other than [0, 1]."""
        return False

    def get_spread(self) -> Leaf:
        """Return the typical deviation of a reward from its mean, which rounding errors must stay below."""
        return self.noise_scale()

    def get_failure_probabilities(self) -> Leaf:
        """Return 1 - `means`, [K], for `binary` arms."""
        return 1 - self.means

    def check(self) -> None:
        """Validate conditions that the domains of the individual fields do not cover.

        It is called on the host, unless the fields are traced.

        Raises:
            ValueError: If the arms are invalid.
        """

    def expectations(self) -> np.ndarray:
        return self.means


def get_array_namespace(x: object) -> ModuleType:
    """Return `jax.numpy` if `x` is a JAX array, traced or not, and otherwise NumPy."""
    return jnp if isinstance(x, Array) else np


def validate_arms(name: str, arms: object) -> Distributions:
    """Return `arms.validate()`, or raise a TypeError for the argument `name` if `arms` is not `Distributions`."""
    return validate_type(name, arms, Distributions, "arms.Gaussian(means)").validate()


def draw_samples(arms: Distributions, key: Array, sample_count: int) -> np.ndarray:
    """Return `sample_count` rewards of each of the validated `arms` on the host, as [sample, K]."""
    all_arms, draws = indices(arms.num_arms), RandomStream.from_key(key, "environment")
    sample_rounds = jax.vmap(
        lambda arms, time: arms.sample(all_arms, draws.select_round(time).select_agent(all_arms)), (None, 0)
    )
    return np.asarray(jax.jit(sample_rounds)(jax.tree.map(jnp.asarray, arms), indices(sample_count)))


def is_below_level(cdf: Leaf, level: Leaf, upper: bool) -> Leaf:
    """Return whether a point whose CDF value is `cdf` lies below the lower or `upper` quantile at `level`."""
    if upper:
        return (cdf <= level + LEVEL_TOLERANCE) & ((level > 0) | (cdf == 0))
    return cdf < level - LEVEL_TOLERANCE


def _validate_probability(probability: ArrayLike) -> np.ndarray:
    flat = Validator().validate_array("probability", np.ravel(probability), _PROBABILITY_DOMAIN)
    return flat.reshape(np.shape(probability))
