"""Common random numbers for runs that pull the arms in different orders.

A simulation addresses each reward by its round. Once two runs with nearby parameters differ in one pull, they pull an
arm in different rounds and see different rewards, so their difference is mostly noise. If the n-th pull of an arm by an
agent has the same reward in both runs instead, they stay close. Each reward is still an independent draw.
"""

import jax
from jax import Array

from jaxbandits.engine.process import Process
from jaxbandits.environments.environment import Instance
from jaxbandits.ops import take
from jaxbandits.processes.k_armed import KArmedProcess, KArmedState
from jaxbandits.tuning.probe import Probe, convert_to_subclass


class CouplingProbe(Probe):
    """Addresses the rewards of a K-armed process by pull count, where that preserves their distribution."""

    def attach(self, process: Process) -> Process:
        if type(process) is not KArmedProcess:
            return process
        # An adversary sees the rewards of arms that are not pulled, and common rewards belong to a round.
        needs_round_address = process.instance.adversary is not None or process.instance.common_rewards
        return process if needs_round_address else convert_to_subclass(process, _CoupledProcess)


class _CoupledProcess(KArmedProcess):
    def _sample_rewards(
        self, state: KArmedState, key: Array, instance: Instance, pulled_arms: Array, choices: Array
    ) -> tuple[KArmedState, Array]:
        pull_counts = jax.vmap(take)(state.pulls, choices)
        return state, super()._sample_rewards(state.replace(time=pull_counts), key, instance, pulled_arms, choices)[1]
