"""The base class and the helpers of the algorithms for environments with collisions.

An agent's rule is a function of one agent's state and observation, which `jax.vmap` applies to all agents. So no agent
can read the state of another.
"""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits import ops
from jaxbandits.algorithms.algorithm import Algorithm, validate_equal_arm_sets
from jaxbandits.core.types import PyTree
from jaxbandits.environments.spec import ProblemSpec


class DecentralizedAlgorithm[AgentT](Algorithm[AgentT]):
    """An algorithm whose agents interact only through collisions. Each leaf of its state has a leading agent axis."""

    sends_messages: ClassVar[bool] = False

    def check(self, spec: ProblemSpec) -> None:
        if not spec.collisions:
            raise ValueError(f"{type(self).__name__} needs an environment with collisions=True")
        validate_equal_arm_sets(self, spec)


def select_changed[AgentT](condition: Array, new: AgentT, old: AgentT) -> AgentT:
    """Return `ops.select(condition, new, old)`, but skip each leaf that is the same object in both."""
    return jax.tree.map(lambda left, right: left if left is right else jnp.where(condition, left, right), new, old)


def update_agents_if[AgentT](is_due: Array, update: Callable[..., AgentT], agents: AgentT, *inputs: PyTree) -> AgentT:
    """Replace the state of each agent in the mask `is_due` [M] by `update(its state, *its rows of inputs)`.

    On a CPU, `update` is evaluated only if an agent is due in at least one run of the tile.
    """

    def update_agent(is_agent_due: Array, agent: AgentT, *rows: PyTree) -> AgentT:
        return select_changed(is_agent_due, update(agent, *rows), agent)

    return lax.cond(is_due.any(), lambda old: jax.vmap(update_agent)(is_due, old, *inputs), lambda old: old, agents)


def split_agent_draws(draws: ops.RandomStream, spec: ProblemSpec) -> ops.RandomStream:
    """Return the stream of each agent, with a leading axis [M] on every leaf."""
    agents = ops.indices(spec.shape[0])
    return jax.vmap(draws.select_agent)(agents)


def compute_level(exploration: float, spec: ProblemSpec) -> Array:
    """Return `exploration` * ln T. The confidence radius of a mean of n samples is sqrt(level / n)."""
    return exploration * jnp.log(jnp.asarray(spec.horizon).astype(float))


def draw_position(draws: ops.RandomStream, count: Array) -> Array:
    """Return a uniform int32 below `count`. Unlike `draws.randint`, this has no division, and so vectorises."""
    return (draws.uniform("arm") * count.astype(float)).astype(jnp.int32)


def enumerate_arms(mask: Array) -> Array:
    """Return the position [K] of each arm among those in `mask` [K], or -1 for an arm outside it."""
    return jnp.where(mask, jnp.cumsum(mask, dtype=jnp.int32) - 1, -1)


def is_ahead(score: Array, tie_rank: Array, other_score: Array, other_tie_rank: Array) -> Array:
    """Return whether an arm precedes another in descending order of score, and then in the tie order."""
    return (score > other_score) | ((score == other_score) & (tie_rank < other_tie_rank))


def sort_arms(scores: Array, tie_order: Array) -> Array:
    """Return the position [K] of each arm in the order of `is_ahead`."""
    return ops.count_true(is_ahead(scores[:, None], tie_order[:, None], scores[None, :], tie_order[None, :]), 0)


def find_arm(positions: Array, position: Array) -> Array:
    """Return the arm whose entry of `positions` [K] is `position`."""
    return jnp.where(positions == position, ops.indices(len(positions)), 0).max()


def report_agents(spec: ProblemSpec, is_fixed: Array, estimates: Array) -> dict[str, Array]:
    """Return the result variables `fixed_agents` and `wrong_estimates`.

    Args:
        spec: The problem.
        is_fixed: bool [M], the agents that have selected their final arm.
        estimates: int32 [M], each agent's estimate of the number of agents, or 0 if it has none yet.
    """
    is_wrong = (estimates > 0) & (estimates != spec.num_agents)
    return {
        "fixed_agents": ops.count_true(spec.present & is_fixed),
        "wrong_estimates": ops.count_true(spec.present & is_wrong),
    }
