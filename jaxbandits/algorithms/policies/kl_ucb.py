"""Upper confidence bounds from the Kullback-Leibler divergence."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.policies.policy import CLOCKS, Policy, View
from jaxbandits.core.pytree import static
from jaxbandits.core.validation import parameter
from jaxbandits.ops import bernoulli_kl_upper


class KLUCB(Policy):
    """Pull the arm with the highest index, which is the largest q such that n * kl(mean, q) <= exploration * ln t.

    Here n is the arm's sample count, and arms without samples are pulled first. For bounded rewards, mapped to [0, 1],
    kl is the Bernoulli divergence. On Gaussian arms it is (mean - q)^2 / (2 sigma^2). The right-hand side has no
    ln ln t term, which is the form that Garivier and Cappé (2011) are recalled to recommend in practice.

    Args:
        exploration: The factor on ln t, at least 0.
        clock: What t counts: the agent's previous pulls ("own"), its known samples ("known"), or rounds ("round").
    """

    scores_arms = True

    exploration: float = parameter(1.0, at_least=0)
    clock: str = static("own", choices=CLOCKS)

    def choose(self, view: View) -> Array:
        level = self.exploration * view.log_clock / jnp.maximum(view.known.counts, 1).astype(float)
        if not view.rewards.is_bounded:
            return view.best_or_unpulled(view.known.means + view.rewards.noise_scale * jnp.sqrt(2 * level))
        return view.best_or_unpulled(bernoulli_kl_upper(view.rewards.normalize(view.known.means), level))
