"""The process that simulates many rounds per step, for algorithms whose arm probabilities are fixed during an epoch.

A step ends at the earliest of: the end of an epoch, a change of the attack, a recording time, and the first round in
which the adversary's budget could run out. The pulls within a step are i.i.d., so their totals are drawn directly, with
the same distribution as in a round-by-round simulation.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.robust.epochs import EpochAlgorithm
from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import PyTree
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.environments.arms import Arms
from jaxbandits.environments.environment import Instance
from jaxbandits.environments.prepared_adversary import build_adversary_contexts
from jaxbandits.ops import CompensatedSum, RandomStream, Tally, binomial, count_true, indices, multinomial
from jaxbandits.processes.k_armed import KArmedProcess, KArmedState


class EpochInfo(Struct):
    """The totals of one step of many rounds, which `Simulation.step` returns as `info` if `round_by_round=False`."""

    rounds: Array
    """int32 [M]: the number of rounds that the step covers for each agent."""
    pulls: Array
    """int32 [M, K]: the number of pulls of each arm by each agent."""
    rewards: Array
    """float [M, K]: the sums of the observed rewards, after any corruption."""
    regret: Array
    """float: the regret of all those pulls."""
    messages: Array
    """uint32: the number of messages sent at the end of the step."""


def supports_epoch_steps(algorithm: Algorithm, instance: Instance) -> bool:
    """Return whether an `EpochProcess` has the same distribution as a `KArmedProcess` for this pair."""
    has_steady_attack = instance.adversary is None or instance.adversary.is_piecewise_constant
    has_binomial_sums = instance.arms.binary and instance.has_independent_pulls
    return isinstance(algorithm, EpochAlgorithm) and has_binomial_sums and has_steady_attack


def sample_success_counts(arms: Arms, draws: RandomStream, pulls: Array) -> Array:
    """Return the reward sums of `pulls` [M, K] of binary `arms`. `draws` has selected the agents, as [M, 1]."""
    uniforms = draws.uniform("reward", jnp.broadcast_to(indices(pulls.shape[1]), pulls.shape))
    return binomial(uniforms, pulls, jnp.atleast_2d(arms.means), jnp.atleast_2d(arms.get_failure_probabilities()))


class EpochProcess(KArmedProcess):
    """A prepared `EpochAlgorithm`, bound to an instance. `advance` returns an `EpochInfo`.

    Agents that do not communicate end their epochs at different times. So `state.agent_times` holds a round number for
    each agent, and `state.time` is the minimum of these.
    """

    lockstep = False

    algorithm: EpochAlgorithm

    def init(self, key: Array) -> KArmedState:
        return super().init(key).replace(agent_times=jnp.zeros(self.instance.spec.shape[0], jnp.int32))

    def advance(self, state: KArmedState, key: Array, until: Array) -> tuple[KArmedState, PyTree]:
        assert state.agent_times is not None
        spec, epoch, start_times = self.instance.spec, state.learner, state.agent_times
        attack_probabilities, until = self._plan_attack(state, until)
        # The epochs of a padded agent must not end the step.
        end_times = jnp.maximum(start_times, jnp.minimum(until, jnp.where(spec.present, epoch.end, MAX_INT32)))
        rounds, agents = jnp.where(spec.present, end_times - start_times, 0), indices(len(start_times))

        learner_draws = RandomStream.from_key(key, "learner").select_round(start_times).select_agent(agents)
        pulls = multinomial(learner_draws, rounds, epoch.probabilities)
        draws = RandomStream.from_key(key, "environment").select_round(start_times[:, None])
        state, rewards = self._sample_reward_sums(
            state, draws.select_agent(agents[:, None]), pulls, attack_probabilities
        )
        state = self._record_faults(state)

        time = end_times.min()
        epoch = epoch.replace(seen=epoch.seen + Tally(pulls, CompensatedSum(rewards)))
        epoch, traffic = self.algorithm.advance_epochs(
            epoch, time if self.algorithm.sends_messages else end_times, spec
        )
        counters = state.counters if traffic is None else state.counters.add_traffic(traffic, spec.present)
        regret = (pulls.astype(float) * self.instance.regret_gaps).sum()
        messages = jnp.uint32(0) if traffic is None else traffic.messages
        info = EpochInfo(rounds, pulls, rewards.astype(float), regret, messages)
        state = state.replace(
            time=time, agent_times=end_times, pulls=state.pulls + pulls, learner=epoch, counters=counters
        )
        return state, info

    def _plan_attack(self, state: KArmedState, until: Array) -> tuple[Array | None, Array]:
        """Return the probability of an attack on each agent [M], and a time up to `until` before which it is fixed."""
        instance, adversary = self.instance, self.instance.adversary
        if adversary is None or state.adversary_state is None:
            return None, until
        budget = adversary.get_remaining_budget(state.adversary_state)
        contexts = build_adversary_contexts(instance.spec, instance.arms.means, instance.gaps, state.time)
        probabilities = adversary.get_attack_probabilities(contexts)
        probabilities = jnp.where(instance.spec.present & (budget > 0), probabilities, 0)
        end_time = jnp.where(budget > 0, jnp.minimum(until, adversary.get_next_change(state.time)), until)
        rounds = end_time - state.time
        if adversary.limit is not None:
            target_count = count_true(probabilities > 0)
            rounds = jnp.where(target_count > 0, jnp.minimum(rounds, budget // jnp.maximum(target_count, 1)), rounds)
        return probabilities, state.time + jnp.maximum(rounds, 1).astype(jnp.int32)

    def _sample_reward_sums(
        self, state: KArmedState, draws: RandomStream, pulls: Array, attack_probabilities: Array | None
    ) -> tuple[KArmedState, Array]:
        """Return the state with the attacks charged to the adversary, and the sums of the observed rewards [M, K]."""
        instance, adversary, adversary_state = self.instance, self.instance.adversary, state.adversary_state
        arms = jnp.broadcast_to(indices(pulls.shape[1]), pulls.shape)
        successes = sample_success_counts(instance.arms, draws, pulls)
        if adversary is None or adversary_state is None or attack_probabilities is None:
            return state, successes

        # Arrays [2, M, K] are indexed by the true reward, of which an attack is independent.
        outcome_counts, rates = jnp.stack([pulls - successes, successes]), attack_probabilities[None, :, None]

        def sample_attack_counts(counts: Array) -> Array:
            uniforms = jnp.stack([draws.uniform(purpose, arms) for purpose in ("attack on 0", "attack on 1")])
            return binomial(uniforms, counts, rates, 1 - rates)

        is_random = ((attack_probabilities > 0) & (attack_probabilities < 1)).any()
        attack_counts = lax.cond(is_random, sample_attack_counts, lambda counts: counts, outcome_counts)
        attack_counts *= (rates > 0).astype(jnp.int32)
        adversary_state, is_affordable = adversary.charge_costs(
            adversary_state, attack_counts.sum((0, 2), dtype=jnp.int32)
        )
        attack_counts = jnp.where(is_affordable[None, :, None], attack_counts, 0)

        contexts = build_adversary_contexts(instance.spec, instance.arms.means, instance.gaps, state.time)
        corrupted = jnp.stack(
            [adversary.alter_rewards(contexts, arms, jnp.full(arms.shape, reward, jnp.int32)) for reward in (0, 1)]
        )
        dtype = corrupted.dtype
        corrupted_sums = jnp.where(attack_counts > 0, attack_counts.astype(dtype) * corrupted, 0).sum(0, dtype=dtype)
        adversary_state = adversary.flag_invalid(adversary_state, attack_probabilities, True)
        adversary_state = adversary.flag_invalid(adversary_state, corrupted, attack_counts > 0)
        reward_sums = (successes - attack_counts[1]).astype(dtype) + corrupted_sums
        return state.replace(adversary_state=adversary_state), reward_sums
