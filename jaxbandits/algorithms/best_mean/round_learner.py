"""The traced rounds of the algorithms in which all agents pull, pool their samples, and eliminate the same arms."""

import abc
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.best_mean.identifier import AgentUsage, MeanLearner
from jaxbandits.algorithms.quantile.identifier import StoppingState
from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.environments.feedback import MeanFeedback, OneBitFeedback
from jaxbandits.ops import WideCounter, count_true, indices, masked_argmax, select


class RoundState(Struct):
    """The state that all agents share between two elimination rounds. G is the number of groups of agents."""

    active: Array
    """bool [K]: the arms that are not eliminated."""
    reward_sums: Array
    """[K]: the pooled rewards from which the last round estimated the means."""
    agent_pulls: Array
    """int32 [G, K]: the pulls so far by one agent of each group."""
    next_pulls: Array
    """int32 [G, K]: those of the next round."""
    summary_counts: Array
    """int32 [G]: see `AgentUsage.summaries`."""
    round_count: Array
    tie_order: Array
    stopping: StoppingState


class RoundLearner(MeanLearner[RoundState]):
    """Executes one elimination round per step. A subclass chooses the pulls and the arms to keep."""

    has_long_steps = True
    reuses_samples: ClassVar[bool]
    """Whether the means are estimated from the rewards of all rounds. Otherwise only the last round counts."""

    max_rounds: Leaf
    """The number of rounds after which the arm with the largest estimate is returned."""

    @abc.abstractmethod
    def plan_pulls(self, is_pulled: Array, round_index: Array) -> Array:
        """Return the pulls by one agent of each group, in a shape that broadcasts to the mask `is_pulled` [G, K]."""

    @abc.abstractmethod
    def select_arms(self, means: Array, state: RoundState, round_index: Array) -> Array:
        """Return the mask [K] of the arms to keep, given the estimated `means` of the arms in `state.active`."""

    def init(self) -> RoundState:
        group_count, num_arms = self.spec.arm_sets.shape
        no_pulls = jnp.zeros((group_count, num_arms), jnp.int32)
        state = RoundState(
            active=jnp.ones(num_arms, bool),
            reward_sums=jnp.zeros(num_arms, self.spec.sum_dtype),
            agent_pulls=no_pulls,
            next_pulls=no_pulls,
            summary_counts=jnp.zeros(group_count, jnp.int32),
            round_count=jnp.int32(0),
            tie_order=indices(num_arms),
            stopping=StoppingState.create_initial(num_arms),
        )
        return self._plan_round(state, jnp.int32(0))

    def step(self, state: RoundState, feedback: OneBitFeedback, time: Array) -> RoundState:
        assert isinstance(feedback, MeanFeedback)
        pulls = jnp.where(state.stopping.is_running, state.next_pulls, 0)
        agent_pulls, sums = state.agent_pulls + pulls, feedback.sample_pooled_sums(pulls, state.agent_pulls)
        arm_pulls = self._pool_pulls(agent_pulls)
        sums, counts = (state.reward_sums + sums, arm_pulls) if self.reuses_samples else (sums, self._pool_pulls(pulls))
        means = sums.astype(float) / jnp.maximum(counts, 1).astype(float)
        active = state.active & self.select_arms(means, state, time)
        stopping = state.stopping.replace(
            is_found=(count_true(active) == 1) | (time + 1 >= self.max_rounds),
            answer=masked_argmax(means, state.active, state.tie_order),
            arm_pulls=WideCounter(state.stopping.arm_pulls.high, arm_pulls.astype(jnp.uint32)),
        )
        new_state = state.replace(
            active=active,
            reward_sums=sums,
            agent_pulls=agent_pulls,
            summary_counts=state.summary_counts + count_true(self.spec.arm_sets & state.active[None], 1),
            round_count=state.round_count + 1,
            stopping=stopping,
        )
        return select(state.stopping.is_running, self._plan_round(new_state, time + 1), state)

    def get_usage(self, state: RoundState) -> AgentUsage:
        return AgentUsage(state.agent_pulls.sum(1, dtype=jnp.int32), state.summary_counts, state.round_count)

    def report(self, state: RoundState) -> dict[str, Array]:
        return {"rounds": state.round_count}

    def _pool_pulls(self, agent_pulls: Array) -> Array:
        """Return the pulls [K] of all agents, given those [G, K] of one agent of each group."""
        return self.spec.group_size * agent_pulls.sum(0, dtype=jnp.int32)

    def _plan_round(self, state: RoundState, round_index: Array) -> RoundState:
        """Set `next_pulls`, and stop the run if they would exceed the budget."""
        is_pulled = self.spec.arm_sets & state.active[None]
        next_pulls = jnp.where(is_pulled, self.plan_pulls(is_pulled, round_index), 0)
        total = WideCounter.from_sum(self._pool_pulls(state.agent_pulls + next_pulls), 0)
        is_exhausted = ~state.stopping.is_found & total.exceeds(WideCounter.zeros().add(self.budget))
        return state.replace(next_pulls=next_pulls, stopping=state.stopping.replace(is_budget_exhausted=is_exhausted))
