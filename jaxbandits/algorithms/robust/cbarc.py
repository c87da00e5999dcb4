"""CBARC: a reconstruction of the algorithm of Liu, Li and Li (arXiv 2106.04207)."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.robust.arm_holders import ArmHolders
from jaxbandits.algorithms.robust.epochs import EpochPlan, EpochState
from jaxbandits.algorithms.robust.gap_based import GapBasedEpochAlgorithm
from jaxbandits.algorithms.robust.numerics import compute_log_horizon, divide_or_zero, masked_max, power_of_half
from jaxbandits.algorithms.traffic import SCALARS_PER_SUMMARY, Traffic
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import (
    RandomStream,
    count_true,
    draw_tie_order,
    find_first_in_order,
    indices,
    masked_argmax,
    one_hot,
)


class CBARCMemory(NamedTuple):
    """The leader agent's estimates after an epoch."""

    active: Array
    """bool [K]."""
    gaps: Array
    """[K]: for an inactive arm, the resolution 2^(1-m) of the epoch m that deactivated it."""
    best_arm: Array
    """The empirically best arm."""
    tie_order: Array


class CBARC(GapBasedEpochAlgorithm[CBARCMemory]):
    """A leader (agent 0) allocates arms to the agents, pools their rewards, and deactivates and reactivates arms.

    **This is a reconstruction from memory of Liu, Li and Li (arXiv 2106.04207), of low confidence.** We have confirmed
    only that the paper builds on BARBAR, with a leader that allocates arms and pools the data.

    Each of the L agents is allocated h = ceil(K / L) arms and the empirically best arm. Epoch m has
    lam · (h + 1) · 4^(m-1) rounds, where lam = multiplier · ln(8 K log₄ T / delta). `CBARC.THEORY` = 588 is recalled.
    The allocation rule and the communication cost, one upload and one reply per follower and epoch, are ours.
    The default multiplier is 4, and 14 fits the plot of this algorithm in the paper of `DRAA`.

    It requires equal arm sets. See `GapBasedEpochAlgorithm` for `multiplier`, `delta` and `lam`.
    """

    THEORY = 588.0
    needs_equal_arm_sets = True

    multiplier: float = parameter(4.0, above=0)

    def init_memory(self, spec: ProblemSpec, draws: RandomStream) -> CBARCMemory:
        arm_set, tie_order = jnp.asarray(spec.arm_sets[0]), draw_tie_order(draws, spec.shape[1])
        return CBARCMemory(arm_set, jnp.ones(len(arm_set)), find_first_in_order(arm_set, tie_order), tie_order)

    def plan_epoch(self, memory: CBARCMemory, number: Array, start: Array, spec: ProblemSpec) -> EpochPlan:
        arm_set, num_arms, arms_per_agent = spec.arm_sets[0], spec.arm_counts[0], _count_arms_per_agent(spec)
        resolution, slot_count = power_of_half(number - 1), (arms_per_agent + 1).astype(float)
        # Agent i is allocated the arms of rank i·h to (i + 1)·h - 1, modulo K.
        ranks = jnp.cumsum(arm_set, dtype=jnp.int32) - 1
        is_allocated = arm_set[None, :] & (
            (ranks[None, :] - arms_per_agent * indices(spec.shape[0])[:, None]) % num_arms < arms_per_agent
        )
        is_allocated |= one_hot(memory.best_arm, len(arm_set))[None, :]
        active = is_allocated & memory.active[None, :]
        probabilities = jnp.where(is_allocated & ~active, (resolution / memory.gaps[None, :]) ** 2 / slot_count, 0)
        active_probability = (1 - probabilities.sum(1, keepdims=True)) / count_true(active, 1)[:, None].astype(float)
        lam = self.compute_lam(8 * num_arms.astype(float) * compute_log_horizon(spec, 4))
        return EpochPlan(lam * slot_count / resolution**2, jnp.where(active, active_probability, probabilities))

    def update_memory(self, epoch: EpochState[CBARCMemory], spec: ProblemSpec) -> CBARCMemory:
        active, gaps, _, tie_order = epoch.memory
        holders, resolution = ArmHolders.from_spec(spec), power_of_half(epoch.number - 1)
        gaps = jnp.where(active, resolution, gaps)
        reward_sums, expected_pulls = holders.pool_values(epoch.reward_sums), holders.pool_values(epoch.expected_pulls)
        means = jnp.minimum(1, divide_or_zero(reward_sums, expected_pulls))
        is_candidate = active | (spec.arm_sets[0] & (masked_max(means, active) - means < 2 * gaps / 7))
        scores = means + gaps / 7
        best_arm = masked_argmax(scores, is_candidate, tie_order)
        is_deactivated = is_candidate & (masked_max(scores, is_candidate) - means > resolution)
        is_deactivated &= ~one_hot(best_arm, len(means))
        active = is_candidate & ~is_deactivated
        return CBARCMemory(active, jnp.where(is_deactivated, resolution, gaps), best_arm, tie_order)

    def compute_epoch_traffic(self, spec: ProblemSpec) -> Traffic:
        message_count = 2 * (spec.num_agents - 1)
        summary_count = jnp.minimum(_count_arms_per_agent(spec) + 1, spec.arm_counts[0])
        return Traffic.of(message_count, message_count * SCALARS_PER_SUMMARY * summary_count, spec.degrees > 0)


def _count_arms_per_agent(spec: ProblemSpec) -> Array:
    """Return h = ceil(K / L)."""
    return -(-spec.arm_counts[0] // spec.num_agents)
