"""UCB variants for means that change over time."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.forgetting import Forgetting
from jaxbandits.algorithms.policies.policy import Policy, View
from jaxbandits.algorithms.policies.ucb import select_ucb_arm
from jaxbandits.core.pytree import is_builtin, static
from jaxbandits.core.validation import MAX_INT32, is_traced, parameter, validate_integer
from jaxbandits.environments.spec import ProblemSpec


class DiscountedUCB(Policy):
    """UCB in which the weight of a sample is multiplied by `discount` in every round after its pull.

    The index is mean + sqrt(exploration * ln t / n), where n is the total weight of the arm and t is that of all the
    agent's arms. A delayed sample is also discounted while it is in transit. The rule is recalled from Garivier and
    Moulines (ALT 2011), with the constant of `UCB`.

    Args:
        discount: Above 0 and at most 0.999999. The effective memory is about 1 / (1 - discount) rounds.
        exploration: The constant in the bonus, at least 0.
    """

    scores_arms = True

    discount: float = parameter(0.99, above=0, at_most=0.999999)
    exploration: float = parameter(2.0, at_least=0)

    @property
    def forgetting(self) -> Forgetting:
        return Forgetting(discount=self.discount)

    def can_counts_underflow(self, spec: ProblemSpec) -> bool:
        if not is_builtin(type(self)) or not spec.always_active or is_traced(self):
            return True
        # Once a count is far below `exploration`, the arm's bonus exceeds every gap, so it is pulled within K rounds.
        return bool(self.discount < 0.5 or self.exploration * self.discount ** spec.shape[1] < 1e-8)

    def choose(self, view: View) -> Array:
        total_weight = jnp.where(view.allowed, view.known.counts, 0).sum()
        return select_ucb_arm(view, self.exploration * jnp.log(jnp.maximum(total_weight, 1)))


class SlidingWindowUCB(Policy):
    """UCB on the samples that were drawn in the last `window` rounds, regardless of when they arrived.

    The index is mean + sqrt(exploration * ln min(t, window) / n), where n is the arm's sample count in the window and t
    is the agent's pull count. The rule is recalled from Garivier and Moulines (ALT 2011), with the constant of `UCB`.

    Args:
        window: The number of rounds, at least 1. Each run stores a count and a sum per agent, arm and round of the
            window.
        exploration: The constant in the bonus, at least 0.
    """

    scores_arms = True

    window: int = static(1000)
    exploration: float = parameter(2.0, at_least=0)

    @property
    def forgetting(self) -> Forgetting:
        return Forgetting(window=int(self.window))

    def check(self, spec: ProblemSpec) -> None:
        validate_integer("SlidingWindowUCB.window", self.window, 1, MAX_INT32 - 1)

    def choose(self, view: View) -> Array:
        clock = jnp.clip(view.clock, 1, int(self.window))
        return select_ucb_arm(view, self.exploration * jnp.log(clock.astype(float)))
