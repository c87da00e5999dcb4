"""Collaborative elimination at a fixed confidence (Hillel, Karnin, Koren, Lempel and Somekh, NeurIPS 2013)."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.algorithms.best_mean.identifier import MAX_PULLS, TIE_WARNING, MeanIdentifier
from jaxbandits.algorithms.best_mean.round_learner import RoundLearner, RoundState
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.best_mean_spec import BestMeanSpec
from jaxbandits.ops import get_row

_ROUNDS = np.arange(1, 15)
"""The last of these rounds exceeds `MAX_PULLS` for every `delta`, so no run reaches it."""


class _EliminationLearner(RoundLearner):
    """Follows a schedule that the host has computed."""

    reuses_samples = True

    round_pulls: Leaf
    """int32 [round, K]: the pulls of each active arm by each agent that holds it. They saturate above the budget."""
    thresholds: Leaf
    """[round]: the largest distance from the best estimate at which an arm stays active."""

    def plan_pulls(self, is_pulled: Array, round_index: Array) -> Array:
        return get_row(self.round_pulls, round_index)[None]

    def select_arms(self, means: Array, state: RoundState, round_index: Array) -> Array:
        return ~(jnp.where(state.active, means, -jnp.inf).max() - means > get_row(self.thresholds, round_index))


class CollaborativeElimination(MeanIdentifier[_EliminationLearner]):
    """Identifies an arm with a near-optimal mean by M agents, which communicate once per elimination round.

    In round r = 1, 2, ..., each agent brings its pulls of each active arm to ceil(2 · 4^r · ln(4 K r² / δ) / M), and
    the agents pool their samples. An arm is eliminated if its pooled mean is more than e = 2^-r below the largest. The
    run ends when one arm is left or e ≤ ε / 2, so it takes at most 1 + ceil(log2(1 / ε)) rounds.

    This is the multi-round algorithm of Hillel et al. (NeurIPS 2013), recalled from memory; its constants agree with
    third-party code. Two extensions are ours. For rewards with a range other than [0, 1], e is multiplied by the length
    of the range, or by twice the noise scale. With unequal arm sets, M is the number of agents that hold the arm.

    Args:
        epsilon: The tolerance ε, in units of reward: an answer is correct if its mean is within ε of the largest.
        delta: The maximum probability δ of a wrong answer.
    """

    is_collaborative = True

    epsilon: float = parameter(0.0, at_least=0, tuned=False)
    delta: float = parameter(0.05, at_least=1e-30, below=1, tuned=False)

    @property
    def tolerance(self) -> float:
        return self.epsilon

    def get_default_budget(self, pull_by_pull: bool) -> int:
        return 10**7 if pull_by_pull else MAX_PULLS

    def create_learner(self, spec: BestMeanSpec, budget: int) -> _EliminationLearner:
        holder_counts = spec.count_holders()
        sample_sizes = 2 * 4.0**_ROUNDS * np.log(4 * len(holder_counts) * _ROUNDS**2 / self.delta)
        round_pulls = np.diff(np.ceil(sample_sizes[:, None] / holder_counts), axis=0, prepend=0)
        round_pulls = np.minimum(round_pulls, budget // holder_counts + 1).astype(np.int32)
        thresholds = spec.rewards.span * 0.5**_ROUNDS
        max_rounds = np.int32(1 + (thresholds > self.epsilon / 2).sum())
        return _EliminationLearner(spec, np.int32(budget), max_rounds, round_pulls, thresholds)

    def find_budget_risk(self, gap: float, learner: _EliminationLearner) -> str | None:
        if gap == 0 and self.epsilon == 0:
            return f"{TIE_WARNING}; set epsilon above 0"
        # The second-best arm is likely to be eliminated in the first round whose threshold is below the gap.
        round_count = min(1 + (learner.thresholds >= gap).sum(), learner.max_rounds)
        arm_pulls = learner.round_pulls[:round_count].sum(0, dtype=np.int64) * learner.spec.count_holders()
        if 2 * arm_pulls.min() > learner.max_pulls:
            return f"the gap of {gap:.3g} between the two best means may require more than budget={learner.max_pulls:,}"
        return None
