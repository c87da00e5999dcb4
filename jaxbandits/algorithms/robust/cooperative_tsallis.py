"""Tsallis-INF on loss estimates that all agents pool."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.robust.arm_holders import ArmHolders
from jaxbandits.algorithms.robust.epochs import EpochAlgorithm, EpochPlan, EpochState
from jaxbandits.algorithms.robust.numerics import divide_or_zero
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream, compute_tsallis_weights


class CooperativeTsallisINF(EpochAlgorithm[Array]):
    """Tsallis-INF for agents with arbitrary arm sets, which pool their loss estimates at geometrically spaced times.

    The epoch that starts at round t has n = max(1, t // spacing) rounds, and uses the rate
    learning_rate · sqrt(L_min / (t + n)), where L_min is the smallest number of agents that hold an arm.

    This algorithm is ours. It has no regret bound, and its defaults were tuned on one instance against `Flip`.

    Args:
        learning_rate: The constant factor in the rate, above 0.
        spacing: An integer, at least 1. There are about spacing · ln T synchronizations.
    """

    learning_rate: float = parameter(4.0, above=0)
    spacing: int = parameter(50, at_least=1, kind=int)

    def init_memory(self, spec: ProblemSpec, draws: RandomStream) -> Array:
        return jnp.zeros(spec.shape[1])  # The memory is the cumulative loss estimates [K].

    def plan_epoch(self, memory: Array, number: Array, start: Array, spec: ProblemSpec) -> EpochPlan:
        length = jnp.maximum(1, jnp.minimum(start // self.spacing, spec.horizon - start))
        rate = self.learning_rate * jnp.sqrt(ArmHolders.from_spec(spec).min_count / (start + length).astype(float))
        if spec.equal_arm_sets:
            return EpochPlan(length, compute_tsallis_weights(memory, rate, spec.arm_sets[0]))
        return EpochPlan(length, jax.vmap(compute_tsallis_weights, (None, None, 0))(memory, rate, spec.arm_sets))

    def update_memory(self, epoch: EpochState[Array], spec: ProblemSpec) -> Array:
        holders, round_count = ArmHolders.from_spec(spec), (epoch.end - epoch.start).astype(float)
        pull_counts = holders.pool_values(epoch.seen.counts.astype(float))
        weights = holders.pool_values(epoch.probabilities)
        # The importance-weighted estimator, with a baseline that reduces its variance for frequently pulled arms.
        baselines = jnp.where(weights >= self.learning_rate**2 / epoch.end.astype(float), 0.5, 0.0).astype(float)
        excess_losses = (1 - baselines) * pull_counts - holders.pool_values(epoch.reward_sums)
        losses = epoch.memory + round_count * baselines + divide_or_zero(excess_losses, weights)
        # The weights depend only on differences of losses, and subtracting the minimum preserves their precision.
        return losses - jnp.where(weights > 0, losses, jnp.inf).min()
