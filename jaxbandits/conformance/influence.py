"""Detection of information that reaches an agent without a link or without a counted message.

A run is repeated with the same random draws, but with the rewards of one agent, the source, perturbed. If another agent
then pulls a different arm, information has flowed from the source to that agent. Collisions carry information too.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from jax import Array, lax

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.reward_arrivals import RewardArrivals
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic
from jaxbandits.core.retracing import jit_current_code
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream, indices
from jaxbandits.processes.k_armed import KArmedProcess, RoundInfo

_MAX_SOURCE_COUNT = 8
_NO_SOURCE = -1


def find_unexplained_influence(process: KArmedProcess, keys: Sequence[Array], horizon: int) -> str | None:
    """Describe the first flow of information that no link and counted message explain, or return None.

    Args:
        process: A process that takes one round per step.
        keys: The key of each run to test.
        horizon: The number of rounds in each run.
    """

    @jit_current_code
    def scan_rounds(process: KArmedProcess, key: Array, source: Array) -> RoundInfo:
        process = process.replace(algorithm=_PerturbedRewards(process.algorithm, source))
        until = jnp.int32(horizon)
        _, info = lax.scan(lambda state, _: process.step(state, key, until), process.init(key), length=horizon)
        return info

    spec = process.instance.spec
    agents = np.arange(spec.shape[0])
    sources = agents[:: math.ceil(len(agents) / _MAX_SOURCE_COUNT)].tolist()
    for run, key in enumerate(keys):
        baseline = jax.device_get(scan_rounds(process, key, np.int32(_NO_SOURCE)))
        for source in sources:
            perturbed = jax.device_get(scan_rounds(process, key, np.int32(source)))
            # The absence of a message is information too, so a message in either run counts.
            has_sent = np.logical_or.accumulate((baseline.messages > 0) | (perturbed.messages > 0))[:, None]
            was_touched = np.logical_or.accumulate(baseline.touched | perturbed.touched)
            delays, is_affected = _compute_path_delays(spec, source), baseline.arms != perturbed.arms
            if spec.collisions:
                is_affected &= ~_find_informed_agents(baseline.collided != perturbed.collided, has_sent)
            requirements = {
                "no path of links joins them": np.isfinite(delays),
                "no message is counted until then": has_sent,
                "one of them has neither sent nor received a message": was_touched & was_touched[:, [source]],
                "every message is lost": spec.graph is None or spec.graph.loss is None or spec.graph.loss < 1,
                "the delays on every path between them are longer": np.arange(horizon)[:, None] > delays,
            }
            for cause, is_met in requirements.items():
                for time, agent in np.argwhere(is_affected & (agents != source) & np.logical_not(is_met))[:1]:
                    return (
                        f"in round {time} of run {run}, agent {agent} reacts to agent {source}'s rewards, but {cause}"
                    )
    return None


def _find_informed_agents(is_collision_changed: np.ndarray, has_sent: np.ndarray) -> np.ndarray:
    """Return the mask [round, M] of agents that a changed collision of an earlier round has, or may have, reached."""
    is_informed = np.pad(np.logical_or.accumulate(is_collision_changed)[:-1], [(1, 0), (0, 0)])
    return is_informed | (is_informed.any(1, keepdims=True) & has_sent)


def _compute_path_delays(spec: ProblemSpec, source: int) -> np.ndarray:
    """Return the least sum of fixed delays on a path from `source` to each agent [M], or infinity without a path."""
    num_agents = spec.shape[0]
    delays = np.asarray(0 if spec.channel is None else spec.channel.delays.fixed)
    if spec.graph is None and delays.ndim == 0:
        return np.full(num_agents, delays)
    graph = nx.DiGraph(spec.get_explicit_graph("the check of information flow").build_adjacency())
    delays = np.broadcast_to(delays, (num_agents, num_agents))
    lengths = nx.single_source_dijkstra_path_length(graph, source, weight=lambda u, v, _: int(delays[u, v]))
    return np.array([lengths.get(agent, np.inf) for agent in range(num_agents)])


class _PerturbedRewards[StateT](Algorithm[StateT]):
    """Runs `algorithm` with the rewards of agent `source` mirrored in their range, or negated if it is unbounded."""

    algorithm: Algorithm[StateT]
    source: Array

    def init(self, spec: ProblemSpec, draws: RandomStream) -> StateT:
        return self.algorithm.init(spec, draws)

    def begin(self, state: StateT, context: RoundContext) -> tuple[StateT, Traffic | None]:
        return self.algorithm.begin(state, context)

    def choose(self, state: StateT, context: RoundContext) -> Array:
        return self.algorithm.choose(state, context)

    def learn(self, state: StateT, context: RoundContext, samples: Samples) -> tuple[StateT, Traffic | None]:
        return self.algorithm.learn(state, context, self._perturb_rewards(samples, context))

    def learn_delayed(
        self, state: StateT, context: RoundContext, arrivals: RewardArrivals
    ) -> tuple[StateT, Traffic | None]:
        return self.algorithm.learn_delayed(state, context, self._perturb_rewards(arrivals, context))

    def _perturb_rewards[T: (Samples, RewardArrivals)](self, observed: T, context: RoundContext) -> T:
        bound_sum = context.facts.rewards.bounds.sum()

        def mirror_source(rewards: Array) -> Array:
            mirrored = jnp.where(jnp.isfinite(bound_sum), bound_sum, 0).astype(rewards.dtype) - rewards
            is_source = jnp.broadcast_to(indices(rewards.shape[-1]) == self.source, rewards.shape)
            return jnp.where(is_source, mirrored, rewards)

        rewards, sensed_rewards = jax.tree.map(mirror_source, (observed.rewards, observed.sensed_rewards))
        return observed.replace(rewards=rewards, sensed_rewards=sensed_rewards)
