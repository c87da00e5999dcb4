"""Regret minimization for the mean from one bit per pull, for comparison with `OneBitQuantile`."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
import numpy as np

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.policies.policy import Policy
from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.protocols import Silent
from jaxbandits.algorithms.quantile.encoded_rewards import EncodedRewardAlgorithm, Transmission
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import is_traced, parameter
from jaxbandits.environments.spec import ProblemSpec, RewardSpec


class OneBitMean(Algorithm):
    """Minimizes regret when a pull returns only whether the reward exceeds a uniform random threshold in [0, upper].

    The bit is 1 with probability mean / upper, and `policy` receives it as the reward. Regret therefore grows in
    proportion to `upper`, whereas the pulls of `OneBitQuantile` grow with its logarithm. Agents do not communicate.

    The scheme is recalled from Vial et al. (2020). Run it with `simulate`; the result has the additional variable
    `bits`.

    Args:
        upper: λ, above 0. All rewards must lie in [0, λ].
        policy: The policy that each agent runs on the bits.
    """

    upper: float = parameter(1.0, above=0, tuned=False)
    _: KW_ONLY
    policy: Policy = UCB()

    @property
    def needs_light_tails(self) -> bool:
        return False  # `prepare` checks the stricter condition of bounded rewards, and raises a more specific error.

    def prepare(self, spec: ProblemSpec) -> Algorithm:
        low, high = spec.rewards.bounds
        if low < 0 or high > (np.finfo(float).max if is_traced(self.upper) else self.upper):
            raise ValueError(f"OneBitMean requires rewards in [0, upper], but they lie in [{low:g}, {high:g}]")
        inner = Cooperative(self.policy, Silent()).prepare(spec.replace(rewards=_describe_bits()))
        return _BinarizedAlgorithm(inner, self.upper)


class _BinarizedAlgorithm(EncodedRewardAlgorithm):
    """The prepared form of `OneBitMean`."""

    upper: Leaf

    def get_reward_spec(self) -> RewardSpec:
        return _describe_bits()

    def transmit_rewards(self, code_state: None, context: RoundContext, samples: Samples) -> Transmission:
        thresholds = self.upper * context.uniform("threshold")
        return Transmission((samples.rewards.astype(float) > thresholds).astype(jnp.int32), samples.taken.sum())


def _describe_bits() -> RewardSpec:
    """Return the spec of Bernoulli rewards. It is not a constant, because JAX caches an array's first precision."""
    return RewardSpec(np.asarray(0.5), np.array([0.0, 1.0]), "bernoulli", jnp.int32)
