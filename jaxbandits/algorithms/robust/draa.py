"""DRAA (Ghaffari, Wang, Zuo and Hajiesmaili, L4DC 2025), and our modified version."""

import abc
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.robust.arm_holders import ArmHolders
from jaxbandits.algorithms.robust.epochs import EpochPlan, EpochState
from jaxbandits.algorithms.robust.gap_based import GapBasedEpochAlgorithm
from jaxbandits.algorithms.robust.numerics import compute_log_horizon, divide_or_zero, masked_max, power_of_half
from jaxbandits.core.pytree import static
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream, count_true

_ESTIMATORS = ("weighted", "naive")
_GAP_OFFSET = 3 / 128
"""The constant in the paper's gap estimates and in its test for active arms."""


class DRAAMemory(NamedTuple):
    """The estimates from the last epoch."""

    means: Array
    """[K]: the reward estimates r. They are common to all agents, and are not clipped to [0, 1]."""
    best_means: Array
    """[M, 1]: r_max, a lower estimate of the best mean in each agent's arm set."""
    gaps: Array
    """[M, K]."""


class _DRAABase(GapBasedEpochAlgorithm[DRAAMemory]):
    """The logic that `DRAA` and `RepairedDRAA` share. They differ in the three abstract methods."""

    estimator: str = static("weighted", choices=_ESTIMATORS)

    @abc.abstractmethod
    def compute_active_threshold(self, margin: Array) -> Array:
        """Return the value of r_max - r below which an arm is active, for margin = 2^-(m+2) · sqrt(L_min / L)."""

    @abc.abstractmethod
    def compute_inactive_probabilities(
        self, gaps: Array, number: Array, lam_per_round: Array, spec: ProblemSpec
    ) -> Array:
        """Return the probability [M, K] that each arm has in epoch `number` if it is inactive."""

    @abc.abstractmethod
    def estimate_gaps(self, differences: Array, number: Array) -> Array:
        """Return the gaps [M, K] after epoch `number`, from the `differences` r_max - r."""

    def init_memory(self, spec: ProblemSpec, draws: RandomStream) -> DRAAMemory:
        num_agents, num_arms = spec.shape
        return DRAAMemory(jnp.ones(num_arms), jnp.full((num_agents, 1), 15 / 16, float), jnp.ones(spec.shape))

    def plan_epoch(self, memory: DRAAMemory, number: Array, start: Array, spec: ProblemSpec) -> EpochPlan:
        holders, arm_sets, means = ArmHolders.from_spec(spec), spec.arm_sets, memory.means[None, :]
        lam = self.compute_lam(8 * holders.num_arms * holders.num_agents * compute_log_horizon(spec))
        length = jnp.ceil(lam * holders.num_arms / holders.min_count / power_of_half(2 * number - 2))
        margin = power_of_half(number + 2) * jnp.sqrt(holders.min_count / holders.num_agents)
        active = arm_sets & (memory.best_means - means < self.compute_active_threshold(margin))
        active |= ~active.any(1, keepdims=True) & arm_sets & (means == masked_max(means, arm_sets))
        probabilities = jnp.where(
            arm_sets & ~active, self.compute_inactive_probabilities(memory.gaps, number, lam / length, spec), 0
        )
        active_probability = (1 - probabilities.sum(1, keepdims=True)) / count_true(active, 1)[:, None].astype(float)
        return EpochPlan(length, jnp.where(active, active_probability, probabilities))

    def update_memory(self, epoch: EpochState[DRAAMemory], spec: ProblemSpec) -> DRAAMemory:
        holders = ArmHolders.from_spec(spec)
        if self.estimator == "weighted":
            means = holders.pool_values(divide_or_zero(epoch.reward_sums, epoch.expected_pulls)) / holders.counts
        else:
            means = divide_or_zero(holders.pool_values(epoch.reward_sums), holders.pool_values(epoch.expected_pulls))
        best_means = masked_max(means[None, :] - epoch.memory.gaps / 16, spec.arm_sets)
        return DRAAMemory(means, best_means, self.estimate_gaps(best_means - means[None, :], epoch.number))


class DRAA(_DRAABase):
    """Corruption-robust algorithm in which agents with arbitrary arm sets pool their rewards once per epoch.

    Most pulls go to the active arms, whose estimates are near the best. For L agents, epoch m has
    lam · K · 4^(m-1) / L_min rounds, where lam = multiplier · ln(8 K L ln T / delta), and L_min is the smallest number
    of agents that hold an arm.

    This is Algorithm 2 of Ghaffari, Wang, Zuo and Hajiesmaili (L4DC 2025), with these choices of ours:

    - As printed, the active set is empty from epoch 4 at the latest, and the algorithm divides by zero. Here an agent
      without an active arm activates the arm with the largest estimate.
    - r_max starts at 15/16, which makes the first epoch uniform, and the paper's N is read as the epoch length.
    - The default multiplier is 64. With the paper's, `DRAA.THEORY` = 2^24, the first epoch has billions of rounds.
      The bundled experiment `corruption` uses 4, which we fitted to the paper's plots of `BARBAR`.
    - The epoch length quadruples, as in the paper's listing. Its prose says that it doubles.

    With a practical multiplier, regret grows about linearly even without corruption; see `RepairedDRAA`. See
    `GapBasedEpochAlgorithm` for `multiplier`, `delta` and `lam`.

    Args:
        estimator: "weighted" averages the estimates of the agents that hold an arm. "naive" divides their pooled
            rewards by their pooled expected pulls.
    """

    THEORY = 2.0**24

    multiplier: float = parameter(64.0, above=0)

    def compute_active_threshold(self, margin: Array) -> Array:
        return margin - _GAP_OFFSET

    def compute_inactive_probabilities(
        self, gaps: Array, number: Array, lam_per_round: Array, spec: ProblemSpec
    ) -> Array:
        holders, weights = ArmHolders.from_spec(spec), jnp.where(spec.arm_sets, gaps**-2, 0)
        holder_ratios = (holders.min_count / holders.counts)[None, :]
        scales = holder_ratios * spec.arm_counts[:, None].astype(float) / holders.num_arms
        return power_of_half(2 * number) * weights / weights.sum(1, keepdims=True) * scales

    def estimate_gaps(self, differences: Array, number: Array) -> Array:
        return jnp.maximum(1 / 8, differences + _GAP_OFFSET)


class RepairedDRAA(_DRAABase):
    """`DRAA` with three formulas changed, so that an inactive arm is pulled lam / gap² times per epoch, as in BARBAR.

    The agents that hold the arm share these pulls equally. The active set is never empty, and the gaps after epoch m
    can be as small as 2^-m.

    This algorithm is ours. It has no regret bound, and its defaults were tuned on one instance against `Flip`. See
    `DRAA` for `estimator`, and `GapBasedEpochAlgorithm` for `multiplier`, `delta` and `lam`.
    """

    multiplier: float = parameter(2.0, above=0)
    estimator: str = static("naive", choices=_ESTIMATORS)

    def compute_active_threshold(self, margin: Array) -> Array:
        return margin

    def compute_inactive_probabilities(
        self, gaps: Array, number: Array, lam_per_round: Array, spec: ProblemSpec
    ) -> Array:
        return lam_per_round / (ArmHolders.from_spec(spec).counts[None, :] * gaps**2)

    def estimate_gaps(self, differences: Array, number: Array) -> Array:
        return jnp.maximum(power_of_half(number), differences)
