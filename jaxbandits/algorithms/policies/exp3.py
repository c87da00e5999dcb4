"""Exp3: exponential weights for adversarial rewards."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.policies.importance_weighted import ImportanceWeighted
from jaxbandits.algorithms.policies.policy import View
from jaxbandits.core.validation import parameter
from jaxbandits.ops import CompensatedSum, count_true, masked_softmax, one_hot


class Exp3(ImportanceWeighted):
    """Pull arm k with probability p_k proportional to exp(-eta Z_k), and add loss / p_k to its loss estimate Z_k.

    At the agent's t-th pull, eta = learning_rate * sqrt(ln K / (t K)). The loss is 1 minus the reward mapped to [0, 1],
    so rewards must be bounded. This is the anytime form on losses, without forced exploration, as recalled from Bubeck
    and Cesa-Bianchi (2012).

    Args:
        learning_rate: The constant in eta, above 0.
    """

    smooth_parameters = ("learning_rate",)

    learning_rate: float = parameter(1.0, above=0)

    def probabilities(self, view: View) -> Array:
        num_arms = count_true(view.allowed).astype(float)
        eta = self.learning_rate * jnp.sqrt(jnp.log(num_arms) / (num_arms * (view.clock.astype(float) + 1)))
        return masked_softmax(-eta * view.memory.value, view.allowed)

    def update(self, view: View, arm: Array, reward: Array) -> CompensatedSum:
        probabilities = self.probabilities(view)
        is_pulled = one_hot(arm, len(probabilities))
        losses = jnp.where(is_pulled, 1 - view.rewards.normalize(reward), 0)
        return view.memory.add(losses / jnp.where(is_pulled, probabilities, 1))
