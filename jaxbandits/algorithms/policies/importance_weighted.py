"""The base class of policies with importance-weighted loss estimates."""

from jax import Array

from jaxbandits.algorithms.policies.policy import RandomizedPolicy
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import CompensatedSum


class ImportanceWeighted(RandomizedPolicy):
    """Base class of policies that estimate each arm's cumulative loss from the agent's pulls alone.

    The memory is a `CompensatedSum` [K] of the estimates. A loss is 1 minus the reward mapped to [0, 1].
    """

    importance_weighted = True

    def check(self, spec: ProblemSpec) -> None:
        spec.rewards.validate_bounded(self)

    def init(self, allowed: Array) -> CompensatedSum:
        return CompensatedSum.zeros(allowed.shape, float)
