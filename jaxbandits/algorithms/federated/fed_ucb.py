"""Fed1-UCB and Fed2-UCB: phased elimination on the average of the agents' means."""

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

_FED2_PHASE_PULLS = 100


class FedUCBMemory(Struct):
    """What the server of `FedUCB` keeps between phases."""

    candidates: Array
    """bool [K]: the arms that have not been eliminated."""
    best_arm: Array
    """int32: the candidate with the highest average."""
    admitted_count: Array
    """int32: the number of agents that explore in the current phase. They have the lowest indices."""
    tie_order: Array
    """int32 [K]."""


class FedUCB(PhasedAlgorithm[FedUCBMemory]):
    """Federated UCB, in which all agents seek the arm with the highest average of their means.

    This is Fed1-UCB of Shi and Shen (AAAI 2021), or their Fed2-UCB if `heterogeneity` is given. It follows the authors'
    code, whose constants are tuned and differ from the paper's. Its goal is that of `personalization=0`.

    In each phase, the m admitted agents pull each candidate `phase_pulls` times and upload their sample means. The
    server averages them, and eliminates the candidates that are more than 2 B below the highest. Once one is left, all
    agents pull it. Let σ be the rewards' noise scale, and η the sum over the admitted agents of 1 / (pulls per
    candidate), divided by m².

    - Fed1-UCB admits all M agents at once, and has B = 2 σ sqrt(η ln T).
    - Fed2-UCB admits 2^p more agents in phase p, and has B = σ sqrt(η ln T) + `heterogeneity` sqrt(ln T / m).

    The authors' Fed2-UCB draws from an unlimited population, and counts only the regret of admitted agents. Two rules
    for a population of M are ours. An agent that is not yet admitted pulls the server's best arm, which is arbitrary in
    phase 1; its regret counts, and its samples are discarded. Once all M are admitted, B loses its second term.

    A phase costs m uploads and M downloads, with one scalar per mean or arm. The authors add the uploads to regret,
    which is `regret + uploads` in the result. The algorithm requires equal arm sets, agents that are always active, and
    a complete graph without a channel.

    Args:
        multiplier: A factor on B, at least 0.
        heterogeneity: σ_c, the standard deviation of an agent's means around the average, at least 0. None selects
            Fed1-UCB.
        phase_pulls: f, at least 1. The default is floor(10 ln T) for Fed1-UCB, and 100 for Fed2-UCB.
        ties: The arm order that breaks ties: "random" draws one for each run, and "first" prefers the lowest index.

    Examples:
        >>> import jaxbandits as jb
        >>> fed1_ucb, fed2_ucb = jb.FedUCB(), jb.FedUCB(heterogeneity=0.02)
    """

    multiplier: float = parameter(1.0, at_least=0)
    _: KW_ONLY
    heterogeneity: float | None = parameter(None, at_least=0, tuned=False)
    phase_pulls: int | None = parameter(None, at_least=1, at_most=2**24, kind=int)
    ties: str = static("random", choices=("random", "first"))

    def init_memory(self, spec: ProblemSpec, draws: ops.RandomStream) -> FedUCBMemory:
        tie_order = ops.draw_tie_order(draws, spec.shape[1], self.ties)
        admitted_count = spec.num_agents if self.heterogeneity is None else jnp.minimum(spec.num_agents, 2)
        return FedUCBMemory(spec.arm_mask, ops.find_first_in_order(spec.arm_mask, tie_order), admitted_count, tie_order)

    def plan_phase(self, memory: FedUCBMemory, spec: ProblemSpec) -> tuple[list[Stage], Array]:
        agents = ops.indices(spec.shape[0])
        explores = (agents < memory.admitted_count) & (ops.count_true(memory.candidates) > 1)
        default_pulls = jnp.floor(10 * compute_log_horizon(spec)) if self.heterogeneity is None else _FED2_PHASE_PULLS
        pull_count = jnp.asarray(default_pulls if self.phase_pulls is None else self.phase_pulls).astype(float)
        stage = Stage(explores[:, None] & memory.candidates[None, :], pull_count)
        return [stage], jnp.broadcast_to(memory.best_arm, agents.shape)

    def exchange_messages(self, memory: FedUCBMemory, seen: ops.Tally, spec: ProblemSpec) -> PhaseOutcome[FedUCBMemory]:
        is_admitted = ops.indices(spec.shape[0]) < memory.admitted_count
        averages = average_means(seen, is_admitted)
        gaps = jnp.where(memory.candidates, averages, -jnp.inf).max() - averages
        candidates = memory.candidates & (gaps <= 2 * self._compute_radius(seen, is_admitted, spec))
        best_arm = ops.masked_argmax(averages, memory.candidates, memory.tie_order)
        admitted_count = jnp.minimum(2 * memory.admitted_count + 2, spec.num_agents)

        upload_scalars = memory.admitted_count * ops.count_true(memory.candidates)
        download_scalars = admitted_count * ops.count_true(candidates) + spec.num_agents - admitted_count
        return PhaseOutcome(
            memory=memory.replace(candidates=candidates, best_arm=best_arm, admitted_count=admitted_count),
            seen=seen.masked(is_admitted[:, None]),
            upload_count=memory.admitted_count,
            download_count=spec.num_agents,
            scalar_count=upload_scalars + download_scalars,
        )

    def _compute_radius(self, seen: ops.Tally, is_admitted: Array, spec: ProblemSpec) -> Array:
        """Return B. An admitted agent has pulled all candidates equally often, and no other arm more often."""
        log_horizon, admitted_count = compute_log_horizon(spec), ops.count_true(is_admitted)
        inverse_counts = 1 / jnp.maximum(seen.counts.max(1), 1).astype(float)
        variance_factor = jnp.where(is_admitted, inverse_counts, 0).sum() / admitted_count.astype(float) ** 2
        noise_radius = spec.rewards.noise_scale * jnp.sqrt(variance_factor * log_horizon)
        if self.heterogeneity is None:
            return self.multiplier * 2 * noise_radius
        sampling_radius = self.heterogeneity * jnp.sqrt(log_horizon / admitted_count.astype(float))
        return self.multiplier * (noise_radius + jnp.where(admitted_count < spec.num_agents, sampling_radius, 0))
