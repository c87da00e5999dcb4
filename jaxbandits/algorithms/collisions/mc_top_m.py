"""MCTopM: each agent stays on one of the M arms with its highest UCB indices, and redraws after a collision."""

import functools
from dataclasses import KW_ONLY

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits import ops
from jaxbandits.algorithms.collisions.decentralized import (
    DecentralizedAlgorithm,
    compute_level,
    draw_position,
    find_arm,
    is_ahead,
    sort_arms,
    split_agent_draws,
    update_agents_if,
)
from jaxbandits.algorithms.policies.ucb import compute_ucb_indices
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec


class MCTopMAgent(Struct):
    """The state of one agent of `MCTopM`."""

    known: ops.Tally
    """[K]: the agent's samples, including those of pulls with a collision."""
    ucb_indices: Array
    """float [K]: minus infinity for an arm outside the arm set."""
    positions: Array
    """int32 [K]: the position of each arm in descending order of its index. The top arms have those below M."""
    arm: Array
    """The arm of the next pull, which is always a top arm."""
    is_fixed: Array
    """Whether the agent keeps its arm after a collision."""
    tie_order: Array
    """int32 [K]."""


class MCTopM(DecentralizedAlgorithm[MCTopMAgent]):
    """Each agent stays on one of its M top arms, and only an agent that has just moved gives way in a collision.

    This is the algorithm of Besson and Kaufmann, as the code of Boursier and Perchet (NeurIPS 2019) implements it. We
    did not read its paper. Every agent knows M and the horizon T, and senses the draw of its arm even in a collision.
    Its top arms are the M with the highest index mean + sqrt(exploration * ln T / n). After each pull:

    1. If the pulled arm is no longer a top arm, the agent draws uniformly among the top arms whose index before the
       pull was at most that arm's, and is not fixed.
    2. Otherwise, if it collided and is not fixed, it draws uniformly among all top arms.
    3. Otherwise it keeps the arm, and is fixed.

    It is our choice that the first arm is drawn by rule 2, that an inactive agent pauses, and that the bonus is
    multiplied by the range of bounded rewards, or by twice the standard deviation of Gaussian rewards.

    The algorithm requires `collisions="sensing"` and equal arm sets.

    Args:
        exploration: The constant in the bonus, at least 0.
        ties: The arm order that breaks ties: "random" draws one for each run and agent, and "first" prefers the lowest
            index.
    """

    exploration: float = parameter(0.5, at_least=0)
    _: KW_ONLY
    ties: str = static("random", choices=("random", "first"))

    def check(self, spec: ProblemSpec) -> None:
        if not spec.sensing:
            raise ValueError(
                'MCTopM needs an environment with collisions="sensing", in which an agent observes its arm\'s draw '
                "even in a collision"
            )
        super().check(spec)

    def init(self, spec: ProblemSpec, draws: ops.RandomStream) -> MCTopMAgent:
        def init_agent(draws: ops.RandomStream) -> MCTopMAgent:
            ucb_indices = jnp.where(spec.arm_sets[0], jnp.inf, -jnp.inf).astype(float)
            tie_order = ops.draw_tie_order(draws, spec.shape[1], self.ties)
            positions = sort_arms(ucb_indices, tie_order)
            arm = find_arm(positions, draw_position(draws, spec.num_agents))
            known = ops.Tally.zeros(spec.shape[1:], spec.rewards.dtype)
            return MCTopMAgent(known, ucb_indices, positions, arm, jnp.bool_(False), tie_order)

        return jax.vmap(init_agent)(split_agent_draws(draws, spec))

    def choose(self, state: MCTopMAgent, context: RoundContext) -> Array:
        return state.arm

    def learn(self, state: MCTopMAgent, context: RoundContext, samples: Samples) -> tuple[MCTopMAgent, None]:
        assert samples.sensed_rewards is not None
        assert samples.collided is not None
        spec = context.facts
        update = functools.partial(_update_agent, spec=spec, level=compute_level(self.exploration, spec))
        next_draws = split_agent_draws(context.draws.select_round(context.time + 1), spec)
        inputs = samples.sensed_rewards, samples.collided, next_draws
        if spec.always_active:
            return jax.vmap(update)(state, *inputs), None
        return update_agents_if(samples.taken, update, state, *inputs), None


def _update_agent(
    agent: MCTopMAgent, reward: Array, has_collided: Array, draws: ops.RandomStream, spec: ProblemSpec, level: Array
) -> MCTopMAgent:
    """Add the sensed `reward` of one pull, and select the next arm."""
    is_pulled = ops.one_hot(agent.arm, spec.shape[1])
    known = agent.known + ops.Tally.of(is_pulled, reward)
    old_index, old_position, tie_rank, pulled_samples = jax.tree.map(
        lambda row: jnp.where(is_pulled, row, 0).sum(dtype=row.dtype),
        (agent.ucb_indices, agent.positions, agent.tie_order, known),
    )
    # The level is constant, so only the pulled arm's index changes. Removing and reinserting it keeps the arms sorted.
    index = compute_ucb_indices(pulled_samples, level, spec.rewards.span)
    is_before = ~is_pulled & is_ahead(agent.ucb_indices, agent.tie_order, index, tie_rank)
    position = ops.count_true(is_before)
    shifts = (~is_before).astype(jnp.int32) - (agent.positions > old_position).astype(jnp.int32)
    positions = jnp.where(is_pulled, position, agent.positions + shifts)

    has_left = position >= spec.num_agents
    is_fixed = ~has_left & (agent.is_fixed | ~has_collided)
    first_candidate = jnp.where(has_left, ops.count_true(agent.ucb_indices > old_index), 0)
    drawn_position = first_candidate + draw_position(draws, spec.num_agents - first_candidate)
    arm = find_arm(positions, jnp.where(is_fixed, position, drawn_position))
    ucb_indices = jnp.where(is_pulled, index, agent.ucb_indices)
    return MCTopMAgent(known, ucb_indices, positions, arm, is_fixed, agent.tie_order)
