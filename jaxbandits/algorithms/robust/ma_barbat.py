"""A reconstruction of MA-BARBAT (Hu and Chen, NeurIPS 2025)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.robust.arm_holders import ArmHolders
from jaxbandits.algorithms.robust.epochs import EpochAlgorithm, EpochPlan, EpochState
from jaxbandits.algorithms.robust.gap_based import GapBasedEpochAlgorithm
from jaxbandits.algorithms.robust.numerics import divide_or_zero, masked_max, power_of_half
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream, draw_tie_order, masked_argmax, one_hot


class MABARBATMemory(NamedTuple):
    """The estimates [K] from the last epoch, which all agents share."""

    means: Array
    gaps: Array
    tie_order: Array


class MABARBAT(EpochAlgorithm[MABARBATMemory]):
    """A multi-agent BARBAR with fixed epoch lengths, in which the remaining pulls go to the empirically best arm.

    For L agents, epoch m has K · lam · 4^(m-1) / L rounds, where lam = multiplier · ln(4 L K² zeta) and
    zeta = (m + 4) · 4^(m+4) · ln(L K). Neither depends on the horizon. With one agent this is BARBAT. It requires equal
    arm sets.

    This is a reconstruction of Hu and Chen (NeurIPS 2025). The outline above is from a summary of the paper. **The rest
    is recalled**, as is `MABARBAT.THEORY` = 256. The confidence radius sqrt(lam / pooled pulls) / 8 is ours.

    Args:
        multiplier: The constant factor in lam, above 0.
        lam: The value of lam for all epochs, above 0. If it is set, `multiplier` has no effect.
    """

    THEORY = 256.0
    needs_equal_arm_sets = True

    multiplier: float = parameter(1.0, above=0)
    lam: float | None = parameter(None, above=0)

    unused_parameters = GapBasedEpochAlgorithm.unused_parameters

    def init_memory(self, spec: ProblemSpec, draws: RandomStream) -> MABARBATMemory:
        num_arms = spec.shape[1]
        return MABARBATMemory(jnp.zeros(num_arms), jnp.ones(num_arms), draw_tie_order(draws, num_arms))

    def plan_epoch(self, memory: MABARBATMemory, number: Array, start: Array, spec: ProblemSpec) -> EpochPlan:
        arm_set, holders = spec.arm_sets[0], ArmHolders.from_spec(spec)
        lam_per_agent = self._compute_lam(number, holders) / holders.num_agents
        length = jnp.ceil(holders.num_arms * lam_per_agent / power_of_half(2 * number - 2))
        is_best = one_hot(masked_argmax(memory.means, arm_set, memory.tie_order), len(arm_set))
        probabilities = jnp.where(arm_set & ~is_best, lam_per_agent / (length * memory.gaps**2), 0)
        return EpochPlan(length, jnp.where(is_best, 1 - probabilities.sum(), probabilities))

    def update_memory(self, epoch: EpochState[MABARBATMemory], spec: ProblemSpec) -> MABARBATMemory:
        holders = ArmHolders.from_spec(spec)
        expected_pulls = holders.pool_values(epoch.expected_pulls)
        means = jnp.minimum(1, divide_or_zero(holders.pool_values(epoch.reward_sums), expected_pulls))
        radii = jnp.sqrt(divide_or_zero(self._compute_lam(epoch.number, holders), expected_pulls)) / 8
        gaps = jnp.maximum(power_of_half(epoch.number), masked_max(means - radii, spec.arm_sets[0]) - means)
        return MABARBATMemory(means, gaps, epoch.memory.tie_order)

    def _compute_lam(self, number: Array, holders: ArmHolders) -> Array:
        if self.lam is not None:
            return jnp.asarray(self.lam)
        pair_count = holders.num_agents * holders.num_arms
        zeta = (number + 4).astype(float) / power_of_half(2 * number + 8) * jnp.log(jnp.maximum(pair_count, 2))
        return self.multiplier * jnp.log(4 * pair_count * holders.num_arms * zeta)
