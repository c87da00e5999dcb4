"""Musical Chairs: agents explore uniformly, estimate their number from collisions, and then each keep one top arm."""

from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits import ops
from jaxbandits.algorithms.collisions.decentralized import (
    DecentralizedAlgorithm,
    draw_position,
    enumerate_arms,
    find_arm,
    report_agents,
    sort_arms,
    split_agent_draws,
    update_agents_if,
)
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec


class MusicalChairsAgent(Struct):
    """The state of one agent of `MusicalChairs`."""

    known: ops.Tally
    """[K]: the samples of the learning phase that had no collision."""
    pull_count: Array
    """The number of pulls in the learning phase."""
    positions: Array
    """int32 [K]: the position of each arm, by index in the learning phase and by descending mean after it."""
    estimated_agent_count: Array
    """The paper's N*, or 0 in the learning phase."""
    fixed_arm: Array
    """The arm that the agent keeps, or -1 if it has none yet."""
    tie_order: Array
    """int32 [K]."""


class MusicalChairs(DecentralizedAlgorithm[MusicalChairsAgent]):
    """Each agent explores uniformly, and then tries its top arms at random until it finds one without a collision.

    These are Algorithms 1 and 2 of Rosenski, Shamir and Szlak (ICML 2016). In a learning phase of T0 pulls, an agent
    pulls uniformly random arms. It counts its collisions, c, and averages the rewards of its other pulls. It then
    estimates the number of agents as

        M* = min(K, round(1 + ln(1 - c / T0) / ln(1 - 1 / K))), or K if c = T0.

    From then on it pulls uniformly among its M* arms with the highest means. It keeps the first arm on which it has no
    collision. An agent never revises these estimates, so a run in which one is wrong can have linear regret.

    It is our choice that an arm without samples has the lowest rank, and that an inactive agent pauses. The estimate
    M* does not correct for inactive agents.

    The algorithm requires `collisions` and equal arm sets. Its result has the additional variables `fixed_agents` and
    `wrong_estimates`.

    Args:
        learning_rounds: T0, at least 1. The default is that of the paper's experiments. Its theory requires
            max(16 K ln(4 K^2 / delta) / epsilon^2, 50 K^2 ln(4 / delta)) for a failure probability delta, where
            epsilon is below the difference between the M-th mean and the next.
        ties: The arm order that breaks ties: "random" draws one for each run and agent, and "first" prefers the lowest
            index.
    """

    needs_light_tails = False

    learning_rounds: Leaf = parameter(3000, at_least=1, kind=int)
    _: KW_ONLY
    ties: str = static("random", choices=("random", "first"))

    def init(self, spec: ProblemSpec, draws: ops.RandomStream) -> MusicalChairsAgent:
        def init_agent(draws: ops.RandomStream) -> MusicalChairsAgent:
            return MusicalChairsAgent(
                known=ops.Tally.zeros(spec.shape[1:], spec.rewards.dtype),
                pull_count=jnp.int32(0),
                positions=enumerate_arms(spec.arm_sets[0]),
                estimated_agent_count=jnp.int32(0),
                fixed_arm=jnp.int32(-1),
                tie_order=ops.draw_tie_order(draws, spec.shape[1], self.ties),
            )

        return jax.vmap(init_agent)(split_agent_draws(draws, spec))

    def choose(self, state: MusicalChairsAgent, context: RoundContext) -> Array:
        def choose_arm(agent: MusicalChairsAgent, draws: ops.RandomStream) -> Array:
            count = jnp.where(agent.estimated_agent_count > 0, agent.estimated_agent_count, context.facts.arm_counts[0])
            random_arm = find_arm(agent.positions, draw_position(draws, count))
            return jnp.where(agent.fixed_arm >= 0, agent.fixed_arm, random_arm)

        return jax.vmap(choose_arm)(state, split_agent_draws(context.draws, context.facts))

    def learn(
        self, state: MusicalChairsAgent, context: RoundContext, samples: Samples
    ) -> tuple[MusicalChairsAgent, None]:
        assert samples.collided is not None
        state = jax.vmap(_record_pull)(state, samples.taken, samples.arms, samples.rewards, samples.collided)
        is_phase_end = (state.pull_count == self.learning_rounds) & (state.estimated_agent_count == 0)
        return update_agents_if(is_phase_end, lambda agent: _finish_learning(agent, context.facts), state), None

    def get_fixed_arms(self, state: MusicalChairsAgent, spec: ProblemSpec) -> tuple[Array, Array]:
        return ((state.fixed_arm >= 0) | ~spec.present).all(), state.fixed_arm

    def report(self, state: MusicalChairsAgent, spec: ProblemSpec) -> dict[str, Array]:
        return report_agents(spec, state.fixed_arm >= 0, state.estimated_agent_count)

    def get_warning(self, finals: dict[str, np.ndarray]) -> str | None:
        if finals["fixed_agents"].any():
            return None
        return "no agent has fixed its arm by the horizon; reduce learning_rounds or increase horizon"


def _record_pull(
    agent: MusicalChairsAgent, is_active: Array, arm: Array, reward: Array, has_collided: Array
) -> MusicalChairsAgent:
    is_learning, is_alone = agent.estimated_agent_count == 0, is_active & ~has_collided
    is_sampled = ops.one_hot(jnp.where(is_learning & is_alone, arm, -1), len(agent.positions))
    return agent.replace(
        known=agent.known + ops.Tally.of(is_sampled, reward),
        pull_count=agent.pull_count + (is_learning & is_active).astype(jnp.int32),
        fixed_arm=jnp.where(~is_learning & is_alone, arm, agent.fixed_arm),
    )


def _finish_learning(agent: MusicalChairsAgent, spec: ProblemSpec) -> MusicalChairsAgent:
    """Estimate the number of agents, and sort the arms by their means."""
    arm_count, sample_count = spec.arm_counts[0].astype(float), agent.known.counts.sum().astype(float)
    estimate = jnp.round(1 + jnp.log(sample_count / agent.pull_count.astype(float)) / jnp.log1p(-1 / arm_count))
    estimate = jnp.where(sample_count > 0, jnp.clip(estimate, 1, arm_count), arm_count)
    means = agent.known.means
    # An arm without samples must still precede the arms outside the arm set.
    scores = jnp.where(spec.arm_sets[0], jnp.where(agent.known.counts > 0, means, jnp.finfo(means.dtype).min), -jnp.inf)
    return agent.replace(positions=sort_arms(scores, agent.tie_order), estimated_agent_count=estimate.astype(jnp.int32))
