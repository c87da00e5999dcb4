"""BARBAR (Gupta, Koren and Talwar, COLT 2019)."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.robust.epochs import EpochPlan, EpochState
from jaxbandits.algorithms.robust.gap_based import GapBasedEpochAlgorithm
from jaxbandits.algorithms.robust.numerics import compute_log_horizon, divide_or_zero, masked_max, power_of_half
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream


class BARBAR(GapBasedEpochAlgorithm[Array]):
    """Corruption-robust single-agent algorithm. Each agent runs an independent copy on its arm set, without messages.

    In each epoch, arm k is pulled lam / gap_k² times in expectation, where lam = multiplier · ln(8 K log₂ T / delta).
    After epoch m with reward estimates r, gap_k = max(2^-m, r* - r_k), where r* is the maximum of r - gap / 16.

    This is Algorithm 1 of Gupta, Koren and Talwar (COLT 2019), whose multiplier is `BARBAR.THEORY` = 1024. The
    default is 1, and 4 fits the plots of BARBAR in the paper of `DRAA`. See `GapBasedEpochAlgorithm` for
    `multiplier`, `delta` and `lam`.
    """

    THEORY = 1024.0
    sends_messages = False

    def init_memory(self, spec: ProblemSpec, draws: RandomStream) -> Array:
        return jnp.ones(spec.shape)  # The memory is the estimated gaps [M, K].

    def plan_epoch(self, memory: Array, number: Array, start: Array, spec: ProblemSpec) -> EpochPlan:
        lam = self.compute_lam(8 * spec.arm_counts.astype(float) * compute_log_horizon(spec, 2))
        weights = jnp.where(spec.arm_sets, memory**-2, 0)
        return EpochPlan(lam * weights.sum(1), weights / weights.sum(1, keepdims=True))

    def update_memory(self, epoch: EpochState[Array], spec: ProblemSpec) -> Array:
        means = divide_or_zero(epoch.reward_sums, epoch.expected_pulls)
        min_gaps = power_of_half(epoch.number)[:, None]
        return jnp.maximum(min_gaps, masked_max(means - epoch.memory / 16, spec.arm_sets) - means)
