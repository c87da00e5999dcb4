"""Epsilon-greedy with a constant exploration probability."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.policies.policy import RandomizedPolicy, View
from jaxbandits.core.validation import parameter
from jaxbandits.ops import count_true, one_hot


class EpsilonGreedy(RandomizedPolicy):
    """Pull a uniformly random arm with probability `epsilon`, and otherwise the arm with the highest empirical mean.

    The greedy choice prefers arms without samples.

    Args:
        epsilon: The exploration probability, from 0 to 1.
    """

    needs_light_tails = False
    smooth_parameters = ("epsilon",)

    epsilon: float = parameter(0.1, at_least=0, at_most=1)

    def probabilities(self, view: View) -> Array:
        is_greedy = one_hot(view.best_or_unpulled(view.known.means), len(view.allowed))
        uniform_probability = self.epsilon / count_true(view.allowed).astype(float)
        return jnp.where(view.allowed, uniform_probability, 0) + jnp.where(is_greedy, 1 - self.epsilon, 0)
