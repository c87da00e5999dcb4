"""The control variates that a run records for the score-function estimator. Their choice is ours.

They use the true means, which the policy never sees. State features predict the cost of the remaining rounds. Noise
terms are sums with zero conditional mean, and explain how far that cost then deviates from the prediction. A poor
control only fails to reduce the variance, but a noise term with a nonzero mean would bias the gradient.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.environments.arms import Bernoulli, Gaussian
from jaxbandits.environments.environment import Instance
from jaxbandits.ops import take
from jaxbandits.processes.k_armed import RoundInfo

STATE_FEATURE_COUNT, REWARD_NOISE_COUNT = 7, 5
"""The controls are the state features, the sums of reward noise, and last one sum of choice noise."""


class Decision(NamedTuple):
    """The distribution from which each agent drew an arm, and the samples that it knew. All arrays are float [M, K]."""

    probabilities: Array
    counts: Array
    means: Array


class Controls(NamedTuple):
    """The state from which the controls of a run are computed."""

    last_decision: Decision
    """Each agent's most recent decision, or zeros before its first."""
    noise_sums: list[Array]
    """Arrays [M]: the sums of reward noise and the sum of choice noise."""

    @classmethod
    def zeros(cls, shape: tuple[int, int]) -> Self:
        """Return the state before the first round, for `shape` (M, K)."""
        return cls(Decision(*[jnp.zeros(shape)] * 3), [jnp.zeros(shape[0])] * (REWARD_NOISE_COUNT + 1))

    def add_round(
        self, instance: Instance, decision: Decision, sampled_arms: Array, is_deciding: Array, info: RoundInfo
    ) -> Self:
        """Add a round, in which the agents in the mask `is_deciding` [M] drew `sampled_arms` [M] from `decision`.

        During a warm-up, an agent pulls another arm than it drew.
        """
        take_per_agent, excess_gaps = jax.vmap(take), _compute_gaps(instance, decision)[1]
        probability, count, excess_gap, mean = (
            take_per_agent(table, jnp.maximum(info.arms, 0))
            for table in (decision.probabilities, decision.counts + 1, excess_gaps, _get_true_means(instance))
        )
        # Under an adversary, or for arms whose means are only nominal, the residual need not have mean 0.
        has_exact_means = instance.adversary is None and isinstance(instance.arms, Bernoulli | Gaussian)
        residual = info.rewards - mean if has_exact_means else jnp.zeros_like(mean)
        noise = excess_gap * (residual if info.collided is None else jnp.where(info.collided, 0, residual))
        weighted_noise = noise * probability
        terms = noise, noise / count, weighted_noise, weighted_noise / count, weighted_noise * lax.rsqrt(count)
        pairs = zip(self.noise_sums, (*terms, take_per_agent(excess_gaps, sampled_arms)), strict=True)
        return type(self)(
            jax.tree.map(lambda new, old: jnp.where(is_deciding[:, None], new, old), decision, self.last_decision),
            [total + jnp.where(is_deciding, term, 0) for total, term in pairs],
        )

    def compute_values(self, instance: Instance) -> Array:
        """Return the controls [control], each summed over the agents."""
        (probabilities, counts, means), gaps = self.last_decision, instance.regret_gaps
        expected_gap, excess_gaps = _compute_gaps(instance, self.last_decision)
        sensitivities = probabilities * excess_gaps  # The derivatives of `expected_gap` by the logits.
        features = (
            expected_gap,
            lax.square(expected_gap),
            jnp.sqrt((sensitivities * excess_gaps).sum(1)),
            (sensitivities * (means - _get_true_means(instance)) * counts / (counts + 1)).sum(1),
            (sensitivities * lax.rsqrt(counts + 1)).sum(1),
            jnp.where(gaps == 0, probabilities, 0).sum(1),
            jnp.where(instance.spec.present, gaps.sum(1), 0),
        )
        return jnp.stack([*features, *self.noise_sums]).sum(1)


def _compute_gaps(instance: Instance, decision: Decision) -> tuple[Array, Array]:
    """Return each agent's expected gap under `decision` [M], and the gap of each arm minus that [M, K]."""
    expected_gap = (decision.probabilities * instance.regret_gaps).sum(1)
    return expected_gap, instance.regret_gaps - expected_gap[:, None]


def _get_true_means(instance: Instance) -> Array:
    return jnp.broadcast_to(instance.arms.means, instance.spec.shape)
