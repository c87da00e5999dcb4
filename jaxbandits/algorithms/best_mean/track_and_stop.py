"""Track-and-Stop: identification of the best mean at a fixed confidence (Garivier and Kaufmann, COLT 2016)."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.algorithms.best_mean.identifier import TIE_WARNING, AgentUsage, MeanIdentifier, MeanLearner
from jaxbandits.algorithms.best_mean.optimal_weights import compute_shift_divergence, solve_optimal_weights
from jaxbandits.algorithms.quantile.identifier import StoppingState
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.best_mean_spec import BestMeanSpec
from jaxbandits.environments.feedback import FullFeedback, OneBitFeedback
from jaxbandits.ops import CompensatedSum, WideCounter, indices, masked_argmax, one_hot, select, take


class TrackingState(Struct):
    """The samples of one run. Their counts are `stopping.arm_pulls`."""

    reward_sums: CompensatedSum
    """[K]."""
    next_arm: Array
    tie_order: Array
    stopping: StoppingState


class _TrackingLearner(MeanLearner[TrackingState]):
    """Pulls one arm per step, and then tests the stopping rule."""

    delta: Leaf
    is_threshold_proved: bool = static()

    def init(self) -> TrackingState:
        num_arms = self.spec.num_arms
        sums = CompensatedSum.zeros((num_arms,), self.spec.sum_dtype)
        return TrackingState(sums, jnp.int32(0), indices(num_arms), StoppingState.create_initial(num_arms))

    def step(self, state: TrackingState, feedback: OneBitFeedback, time: Array) -> TrackingState:
        assert isinstance(feedback, FullFeedback)
        num_arms, arm_pulls, total_pulls = len(state.tie_order), state.stopping.arm_pulls, (time + 1).astype(float)
        is_pulled, counts = one_hot(state.next_arm, num_arms), arm_pulls.low.astype(jnp.int32)
        reward = feedback.pull_arms(state.next_arm, take(counts, state.next_arm)).astype(self.spec.sum_dtype)
        sums, counts = state.reward_sums.add(jnp.where(is_pulled, reward, 0)), counts + is_pulled.astype(jnp.int32)

        sizes = counts.astype(float)
        means = self._standardize_sums(sums.value.astype(float), sizes) / jnp.maximum(sizes, 1)
        leader = masked_argmax(means, counts > 0, state.tie_order)
        is_found = self._compute_statistic(means, sizes, leader) > self._compute_threshold(total_pulls)

        is_forced = sizes.min() < jnp.maximum(jnp.sqrt(total_pulls) - num_arms / 2, 1)
        weights = solve_optimal_weights(means, self.spec.rewards.is_bounded)
        deficits = jnp.where(is_forced, 0, total_pulls * weights) - sizes
        stopping = StoppingState(
            is_found=is_found,
            is_budget_exhausted=~is_found & (time + 1 >= self.budget),
            answer=leader,
            arm_pulls=WideCounter(arm_pulls.high, counts.astype(jnp.uint32)),
        )
        next_arm = masked_argmax(deficits, jnp.ones(num_arms, bool), state.tie_order)
        return select(state.stopping.is_running, TrackingState(sums, next_arm, state.tie_order, stopping), state)

    def get_usage(self, state: TrackingState) -> AgentUsage:
        pulls = state.stopping.arm_pulls.low.sum(dtype=jnp.int32)
        return AgentUsage(pulls[None], jnp.zeros(1, jnp.int32), jnp.int32(0))

    def _standardize_sums(self, sums: Array, sizes: Array) -> Array:
        """Map bounded rewards to [0, 1], and other rewards to a noise scale of 1."""
        rewards = self.spec.rewards
        return rewards.normalize(sums, sizes) if rewards.is_bounded else sums / rewards.noise_scale

    def _compute_statistic(self, means: Array, sizes: Array, leader: Array) -> Array:
        """Return the smallest log-likelihood ratio of `leader` against another arm, which is 0 if one has no sample."""
        best_mean, best_size, is_bernoulli = take(means, leader), take(sizes, leader), self.spec.rewards.is_bounded
        unit_shifts = (best_mean - means) / (best_size + sizes)
        statistics = best_size * compute_shift_divergence(best_mean, -sizes * unit_shifts, is_bernoulli)
        statistics += sizes * compute_shift_divergence(means, best_size * unit_shifts, is_bernoulli)
        return jnp.where(one_hot(leader, len(means)), jnp.inf, statistics).min()

    def _compute_threshold(self, total_pulls: Array) -> Array:
        log_pulls = jnp.log(total_pulls)
        if self.is_threshold_proved:
            return math.log(2 * max(self.spec.num_arms - 1, 1)) + log_pulls - jnp.log(self.delta)
        return jnp.log1p(log_pulls) - jnp.log(self.delta)


class TrackAndStop(MeanIdentifier[_TrackingLearner]):
    """Identifies the arm with the best mean by one agent, which tracks the optimal proportions of pulls.

    Let arm a have n_a pulls and the empirical mean m_a after t pulls in all, and let b have the largest empirical mean.
    After one pull of each arm, the algorithm pulls the least pulled arm if it has fewer than sqrt(t) - K / 2 pulls.
    Otherwise it pulls the arm with the largest t w_a - n_a, where w is `theory.compute_optimal_weights` of the
    empirical means. It returns b when, for every other arm a, with z the pooled mean of a and b,

        n_b kl(m_b, z) + n_a kl(m_a, z) > β.

    This is the algorithm of Garivier and Kaufmann (COLT 2016) with D-Tracking and Chernoff's stopping rule. It is our
    choice that arms which tie for the largest empirical mean get equal weights. The divergence kl is that of Bernoulli
    arms for bounded rewards, after mapping them to [0, 1], and otherwise that of Gaussian arms with the noise scale.

    Args:
        delta: The probability δ of a wrong answer that the stopping rule aims for.
        threshold: "practical" for β = ln((1 + ln t) / δ), which the paper recommends and uses in its experiments, but
            which has no proof. "proved" for β = ln(2 (K - 1) t / δ), which the paper proves for Bernoulli arms.
    """

    delta: float = parameter(0.05, at_least=1e-30, below=1, tuned=False)
    threshold: str = static("practical", choices=("practical", "proved"))

    def get_default_budget(self, pull_by_pull: bool) -> int:
        return 10**6

    def create_learner(self, spec: BestMeanSpec, budget: int) -> _TrackingLearner:
        return _TrackingLearner(spec, np.int32(budget), self.delta, self.threshold == "proved")

    def find_budget_risk(self, gap: float, learner: _TrackingLearner) -> str | None:
        return None if gap else TIE_WARNING
