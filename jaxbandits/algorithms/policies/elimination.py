"""Active arm elimination."""

import jax.numpy as jnp
from jax import Array

from jaxbandits import ops
from jaxbandits.algorithms.elimination import compute_intervals
from jaxbandits.algorithms.policies.policy import CLOCKS, Policy, View
from jaxbandits.core.pytree import static
from jaxbandits.core.validation import MAX_INT32, parameter


class Elimination(Policy):
    """Pull the least sampled candidate, and eliminate each candidate whose interval lies below another's.

    The confidence interval of an arm with n samples is mean ± sqrt(exploration * ln t / n). The radius is multiplied by
    the range of bounded rewards, or by 2 sigma on Gaussian arms. This is the active arm elimination (AAE) of Chen et
    al. (AISTATS 2023) with `exploration` = a / 2, and with two departures from the paper:

    - The paper's t is the agent's pull count. After one pull, an agent then has intervals of zero width and can
      eliminate the best arm for all agents. Our default counts the known samples; `clock="own"` is the published rule.
    - The highest lower bound is taken over the candidates instead of over all arms.

    Args:
        exploration: The constant in the radius, above 0. The paper's analysis requires at least 1.
        clock: What t counts: the agent's previous pulls ("own"), its known samples ("known"), or rounds ("round").
    """

    eliminates = True

    exploration: float = parameter(1.5, above=0)
    clock: str = static("known", choices=CLOCKS)

    def intervals(self, view: View) -> tuple[Array, Array]:
        return compute_intervals(view.known, view.rewards.span**2 * self.exploration * view.log_clock)

    def choose(self, view: View) -> Array:
        # Counts are compared as integers, because float32 cannot distinguish adjacent large counts.
        min_count = jnp.where(view.allowed, view.known.counts, MAX_INT32).min()
        return ops.find_first_in_order(view.allowed & (view.known.counts == min_count), view.tie_order)
