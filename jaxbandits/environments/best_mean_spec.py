"""The public description of a problem in which agents identify the best mean."""

from typing import Self

import numpy as np
from jax.typing import DTypeLike

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.environments.environment import Instance
from jaxbandits.environments.spec import RewardSpec


class BestMeanSpec(Struct):
    """What the algorithms for the best mean know: the arm sets and the rewards' range, but not the means.

    The agents form G groups of equal size. If they are interchangeable, they form one group, whose rewards are drawn
    together, so that neither the work nor the compiled program depends on their number. Otherwise each is a group.
    """

    arm_sets: Leaf
    """bool [G, K]: the arms that the agents of each group may pull."""
    group_size: Leaf
    """int32: the number of agents in each group."""
    rewards: RewardSpec
    sum_dtype: DTypeLike = static()
    """The dtype of pooled sums of rewards."""

    @classmethod
    def from_instance(cls, instance: Instance) -> Self:
        """Describe `instance`, or raise ValueError if no agent may pull one of its arms."""
        spec, num_agents = instance.spec, instance.spec.shape[0]
        if not spec.arm_mask.all():
            raise ValueError(f"identify compares all arms, but arm {spec.arm_mask.argmin()} is in none of the arm_sets")
        is_encoded = spec.alters_values and num_agents > 1
        if spec.equal_arm_sets and not is_encoded and not spec.has_agent_means:
            return cls(spec.arm_sets[:1], np.int32(num_agents), spec.rewards, spec.rewards.dtype)
        return cls(spec.arm_sets, np.int32(1), spec.rewards, float if is_encoded else spec.rewards.dtype)

    @property
    def num_arms(self) -> int:
        """K."""
        return self.arm_sets.shape[1]

    def count_agents(self) -> int:
        """Return the number of agents, on the host."""
        return int(self.group_size) * len(self.arm_sets)

    def count_holders(self) -> np.ndarray:
        """Return the number of agents that may pull each arm, [K], on the host."""
        return int(self.group_size) * self.arm_sets.sum(0)
