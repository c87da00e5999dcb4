"""The process that simulates many rounds per step, for algorithms whose pulls follow a fixed schedule during a phase.

A step ends with the phase or at a recording time. Its pull counts are known, so each sum of rewards is drawn directly,
with the same distribution as in a round-by-round simulation.
"""

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.component import find_user_overrides
from jaxbandits.algorithms.federated.phases import PhasedAlgorithm
from jaxbandits.core.types import PyTree
from jaxbandits.environments.arms import Gaussian
from jaxbandits.environments.environment import Instance
from jaxbandits.ops import CompensatedSum, Tally, indices
from jaxbandits.processes.epoch import EpochInfo, sample_success_counts
from jaxbandits.processes.k_armed import KArmedProcess, KArmedState


def supports_phase_steps(algorithm: Algorithm, instance: Instance) -> bool:
    """Return whether a `PhaseProcess` has the same distribution as a `KArmedProcess` for this pair."""
    has_known_sums = instance.arms.binary or type(instance.arms) is Gaussian
    has_iid_rewards = instance.has_independent_pulls and instance.adversary is None
    follows_schedule = not find_user_overrides(algorithm) & {"begin", "choose", "learn"}
    return isinstance(algorithm, PhasedAlgorithm) and follows_schedule and has_known_sums and has_iid_rewards


class PhaseProcess(KArmedProcess):
    """A prepared `PhasedAlgorithm`, bound to an instance. `advance` returns an `EpochInfo`."""

    lockstep = False

    algorithm: PhasedAlgorithm

    def advance(self, state: KArmedState, key: Array, until: Array) -> tuple[KArmedState, PyTree]:
        spec, schedule = self.instance.spec, state.learner.schedule
        time = jnp.minimum(until, schedule.end)
        pulls = jnp.where(spec.present[:, None], schedule.count_pulls(state.time, time, spec.shape[1]), 0)
        rewards = self._sample_reward_sums(key, state.time, pulls)
        learner, traffic = self.algorithm.add_samples(state.learner, Tally(pulls, CompensatedSum(rewards)), time, spec)
        regret = (pulls.astype(float) * self.instance.gaps).sum()
        info = EpochInfo(pulls.sum(1, dtype=jnp.int32), pulls, rewards.astype(float), regret, traffic.messages)
        counters = state.counters.add_traffic(traffic, spec.present)
        return state.replace(time=time, pulls=state.pulls + pulls, learner=learner, counters=counters), info

    def can_fast_forward(self, state: KArmedState) -> None:
        return None  # The last phase takes one step per recording time anyway.

    def _sample_reward_sums(self, key: Array, time: Array, pulls: Array) -> Array:
        """Return the sums of the rewards of `pulls` [M, K], in the step that begins in round `time`."""
        arms, draws = self.instance.arms, self._get_environment_draws(key, time, indices(len(pulls))[:, None])
        if not isinstance(arms, Gaussian):
            return sample_success_counts(arms, draws, pulls)
        counts, noise = pulls.astype(float), draws.normal("reward", indices(pulls.shape[1])[None, :])
        return counts * jnp.atleast_2d(arms.means) + jnp.sqrt(counts) * jnp.atleast_2d(arms.scale) * noise
