"""Conversion of any `Distributions` with finite means to `Arms`, and wrappers that set their `RewardSpec`."""

from dataclasses import KW_ONLY

import numpy as np
from jax import Array

from jaxbandits.core.pytree import static
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import Domain, Validator, is_traced
from jaxbandits.environments.arms.base import Arms, Distributions, validate_arms
from jaxbandits.environments.arms.composite import SideBySide
from jaxbandits.ops import RandomStream


class AsSubGaussian(Distributions):
    """Declares to algorithms that `arms` are sub-Gaussian, whether or not they are. The rewards do not change.

    Without this wrapper, a policy that assumes light tails rejects Pareto and log-normal arms.

    Args:
        arms: Any distributions with finite means.
        noise_scale: The sub-Gaussian constant that algorithms see, above 0.
    """

    describes_all_arms = True

    arms: Distributions
    noise_scale: Leaf

    def validate(self) -> Distributions:
        return validate_arms("AsSubGaussian.arms", self.arms)


class AsBounded(Distributions):
    """Declares to algorithms that the rewards of `arms` lie in [`low`, `high`]. The rewards do not change.

    Without this wrapper, algorithms see the smallest interval that contains the support of every arm.

    Args:
        arms: Any distributions whose support lies in the interval.
        low: The lower bound that algorithms see.
        high: The upper bound that algorithms see.
    """

    describes_all_arms = True

    arms: Distributions
    low: Leaf
    high: Leaf

    def validate(self) -> Distributions:
        return validate_arms("AsBounded.arms", self.arms)

    def validate_bounds(self, support: np.ndarray) -> np.ndarray:
        """Return [low, high], or raise ValueError if that interval does not contain the interval `support` [2]."""
        low, high = (
            Validator().validate_array(f"AsBounded.{name}", getattr(self, name), Domain()) for name in ("low", "high")
        )
        if not (low <= support[0] and support[1] <= high and low < high):
            raise ValueError(
                f"AsBounded requires low < high with all rewards between them, but low={low:g}, high={high:g} "
                f"and the rewards lie in [{support[0]:g}, {support[1]:g}]"
            )
        return np.array([low, high])


class _ArmsAdapter(Arms):
    """Implements `Arms` for validated distributions, with values that `convert_to_arms` has computed on the host."""

    _: KW_ONLY
    source: tuple[Distributions]
    """The distributions, in a tuple so that padding skips them. A padded arm is never pulled."""
    scale: Leaf
    bounds: Leaf
    spread: Leaf
    reward_family: str = static()
    is_rescaled: bool = static()

    @property
    def family(self) -> str:  # type: ignore[override]
        return self.reward_family

    def noise_scale(self) -> Leaf:
        return self.scale

    def reward_range(self) -> Leaf:
        return self.bounds

    @property
    def has_custom_range(self) -> bool:
        return self.is_rescaled

    def get_spread(self) -> Leaf:
        return self.spread

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        return self.source[0].sample(arms, draws).astype(float)


def as_distributions(value: PyTree) -> PyTree:
    """Convert a list of distributions to `SideBySide`. Any other `value` is returned unchanged."""
    is_list = isinstance(value, list | tuple) and any(isinstance(entry, Distributions) for entry in value)
    return SideBySide(value) if is_list else value


def convert_to_arms(value: object) -> object:
    """Convert `Distributions`, or a list of them, to `Arms`. Any other `value` is returned unchanged.

    Raises:
        TypeError: If distributions that need conversion are traced.
        ValueError: If an arm has no mean.
    """
    value = as_distributions(value)
    if isinstance(value, Arms) or not isinstance(value, Distributions):
        return value
    if is_traced(value):
        raise TypeError(
            f"{type(value).__name__} is prepared on the host; only Bernoulli and Gaussian arms can be traced"
        )
    arms = value.validate()
    means, (low, high) = arms.expectations(), arms.support()
    if not np.isfinite(means).all():
        raise ValueError(
            f"arm {np.isfinite(means).argmin()} has no mean, so regret is undefined; use identify to compare quantiles"
        )
    bounds, scale = np.array([low.min(), high.max()]), arms.tail_scales().max()
    family = "gaussian" if np.isfinite(scale) else "heavy-tailed"
    if isinstance(value, AsBounded):
        bounds = value.validate_bounds(bounds)
    is_rescaled = False
    if isinstance(value, AsSubGaussian):
        positive = Domain(float, (("above", 0),))
        family, scale = "gaussian", Validator().validate_array("AsSubGaussian.noise_scale", value.noise_scale, positive)
    elif np.isfinite(bounds).all():
        # Algorithms see the common range of all arms. If the range is a single point, any positive scale is valid.
        family = "bernoulli" if bounds[0] >= 0 and bounds[1] <= 1 else "gaussian"
        scale, is_rescaled = (np.ptp(bounds) or abs(bounds[0]) or 1.0) / 2, bounds.tolist() != [0, 1]
    spread = (
        scale
        if np.isfinite(scale)
        else (arms.compute_quantiles(0.75, False) - arms.compute_quantiles(0.25, False)).max()
    )
    return _ArmsAdapter(
        means,
        source=(arms,),
        scale=np.asarray(scale, float),
        bounds=bounds,
        spread=np.asarray(spread, float),
        reward_family=family,
        is_rescaled=is_rescaled,
    )
