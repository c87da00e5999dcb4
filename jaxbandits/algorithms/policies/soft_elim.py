"""SoftElim: a differentiable form of arm elimination, designed for gradient-based tuning."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.policies.policy import RandomizedPolicy, View
from jaxbandits.core.validation import parameter
from jaxbandits.ops import find_first_in_order, masked_softmax, one_hot


class SoftElim(RandomizedPolicy):
    """Pull each arm once, and then arm k with probability proportional to exp(-S_k / temperature).

    S_k = 2 n_k (highest mean - mean_k)^2, where n_k is the arm's sample count. The gap is measured in units of the
    range of bounded rewards, or of 2 sigma on Gaussian arms. The rule is recalled from Boutilier et al. (NeurIPS
    2020), and agrees with public code.

    Args:
        temperature: Above 0. With low values, the distribution of regret has a heavy tail.
    """

    smooth_parameters = ("temperature",)

    temperature: float = parameter(1.0, above=0)

    def probabilities(self, view: View) -> Array:
        means = view.known.means
        gaps = (jnp.where(view.allowed, means, -jnp.inf).max() - means) / view.rewards.span
        scores = 2 * view.known.counts.astype(float) * lax.square(gaps)
        first_unpulled = one_hot(find_first_in_order(view.unpulled, view.tie_order), len(means))
        allowed = jnp.where(view.unpulled.any(), first_unpulled, view.allowed)
        return masked_softmax(-scores / self.temperature, allowed)
