"""PF-UCB: phased elimination on a mixture of each agent's own means and the agents' average."""

from dataclasses import KW_ONLY

import jax.numpy as jnp
from jax import Array

from jaxbandits import ops
from jaxbandits.algorithms.federated.phases import (
    PhasedAlgorithm,
    PhaseOutcome,
    Stage,
    average_means,
    compute_log_horizon,
)
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec


class PFUCBMemory(Struct):
    """What `PFUCB` keeps between phases."""

    candidates: Array
    """bool [M, K]: the sets A_m. The row of an agent that has fixed its arm is empty."""
    best_arms: Array
    """int32 [M]: each agent's fixed arm, or else its candidate with the highest mixed estimate."""
    growth: Array
    """2^p for the current phase p, as a float."""
    tie_order: Array
    """int32 [K]."""


class PFUCB(PhasedAlgorithm[PFUCBMemory]):
    """Personalized federated UCB, in which each agent seeks the arm with its highest mixed mean.

    This is Algorithms 1 and 2 of Shi, Shen and Yang (AISTATS 2021), with f(p) = 2^p ln T. Their α is the environment's
    `personalization`. Agent m has a set of candidates A_m, and A is the union of all sets. In phase p = 1, 2, ...:

    1. The agent pulls each arm of A ceil((1 - α) f(p)) times, and then each arm of A_m ceil(M α f(p)) times. Until the
       slowest agent is done, it pulls its best arm of the previous phase.
    2. It uploads its sample means, and receives their averages. Its estimate is α own + (1 - α) average.
    3. It drops each candidate whose estimate is at least 2 σ sqrt(exploration ln T / (M F(p))) below the highest, where
       F(p) = f(1) + ... + f(p). If one is left, it fixes that arm and empties A_m. It uploads A_m, and receives A.

    As in the authors' code, the sample means include the pulls that an agent makes while it waits. The factor σ, the
    rewards' noise scale, is ours; the paper has σ = 1. A phase costs 4 M messages, with one scalar per mean or arm. The
    paper adds only the 2 M uploads to regret, which is `regret + uploads` in the result.

    The algorithm requires equal arm sets, agents that are always active, and a complete graph without a channel.

    Args:
        exploration: The constant in the confidence radius, above 0. The paper's text has 4, and its figures use 1.
        ties: The arm order that breaks ties, which all agents share: "random" draws one for each run, and "first"
            prefers the lowest index.

    Examples:
        >>> import jaxbandits as jb
        >>> environment = jb.Environment(jb.arms.Gaussian([[1.0, 0.0], [0.2, 0.6]]), personalization=0.5)
        >>> simulation = jb.Simulation(jb.PFUCB(exploration=1.0), environment, horizon=10**6)
    """

    exploration: float = parameter(4.0, above=0)
    _: KW_ONLY
    ties: str = static("random", choices=("random", "first"))

    def init_memory(self, spec: ProblemSpec, draws: ops.RandomStream) -> PFUCBMemory:
        tie_order = ops.draw_tie_order(draws, spec.shape[1], self.ties)
        best_arms = ops.find_first_true(spec.arm_sets)
        return PFUCBMemory(spec.arm_sets & spec.present[:, None], best_arms, jnp.full((), 2.0), tie_order)

    def plan_phase(self, memory: PFUCBMemory, spec: ProblemSpec) -> tuple[list[Stage], Array]:
        weight, base_pulls = spec.own_weight, memory.growth * compute_log_horizon(spec)
        union = memory.candidates.any(0, keepdims=True) & spec.present[:, None]
        global_stage = Stage(union, (1 - weight) * base_pulls)
        local_stage = Stage(memory.candidates, spec.num_agents.astype(float) * weight * base_pulls)
        return [global_stage, local_stage], memory.best_arms

    def exchange_messages(self, memory: PFUCBMemory, seen: ops.Tally, spec: ProblemSpec) -> PhaseOutcome[PFUCBMemory]:
        weight, num_agents = spec.own_weight, spec.num_agents
        estimates = weight * seen.means + (1 - weight) * average_means(seen, spec.present)[None, :]
        # F(p) = (2^(p + 1) - 2) ln T, so ln T cancels.
        effective_pulls = num_agents.astype(float) * (2 * memory.growth - 2)
        radius = spec.rewards.noise_scale * jnp.sqrt(self.exploration / effective_pulls)
        gaps = jnp.where(memory.candidates, estimates, -jnp.inf).max(1, keepdims=True) - estimates
        candidates = memory.candidates & (gaps < 2 * radius)
        candidates &= ops.count_true(candidates, 1)[:, None] > 1
        best_arms = ops.masked_argmax(estimates, memory.candidates, memory.tie_order[None, :])
        best_arms = jnp.where(memory.candidates.any(1), best_arms, memory.best_arms)

        old_union_size, new_union_size = (ops.count_true(sets.any(0)) for sets in (memory.candidates, candidates))
        scalar_count = num_agents * (2 * old_union_size + new_union_size) + ops.count_true(candidates)
        memory = memory.replace(candidates=candidates, best_arms=best_arms, growth=2 * memory.growth)
        return PhaseOutcome(memory, seen, 2 * num_agents, 2 * num_agents, scalar_count)
