"""Tsallis-INF, which is near-optimal on both stochastic and adversarial rewards."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.policies.importance_weighted import ImportanceWeighted
from jaxbandits.algorithms.policies.policy import View
from jaxbandits.core.validation import parameter
from jaxbandits.ops import CompensatedSum, compute_tsallis_weights, one_hot


class TsallisINF(ImportanceWeighted):
    """Pull arm k with probability p_k = 4 / (eta (Z_k - x))^2, where x normalises the probabilities.

    At the agent's t-th pull, eta = learning_rate / sqrt(t). Z contains reduced-variance estimates of the cumulative
    losses. After each pull, every Z_k increases by the baseline B_k, which is 1/2 if p_k >= eta^2 and 0 otherwise, and
    that of the pulled arm also increases by (loss - B_k) / p_k. The loss is 1 minus the reward mapped to [0, 1], so
    rewards must be bounded. This is the algorithm of Zimmert and Seldin as stated by Masoudian and Seldin (COLT 2021).

    Args:
        learning_rate: The constant in eta, above 0.
    """

    learning_rate: float = parameter(4.0, above=0)

    def probabilities(self, view: View) -> Array:
        return compute_tsallis_weights(view.memory.value, self._compute_eta(view), view.allowed)

    def update(self, view: View, arm: Array, reward: Array) -> CompensatedSum:
        probabilities = self.probabilities(view)
        baseline = jnp.where(probabilities >= lax.square(self._compute_eta(view)), 0.5, 0.0).astype(float)
        is_pulled, loss = one_hot(arm, len(probabilities)), 1 - view.rewards.normalize(reward)
        correction = jnp.where(is_pulled, loss - baseline, 0) / jnp.where(is_pulled, probabilities, 1)
        return view.memory.add(baseline + correction)

    def _compute_eta(self, view: View) -> Array:
        return self.learning_rate / jnp.sqrt(view.clock.astype(float) + 1)
