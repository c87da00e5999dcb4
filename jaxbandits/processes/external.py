"""Processes whose arms are chosen outside the simulator. They call the two halves of the ordinary process's round."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.contextual.algorithm import ClientContext, ContextualAlgorithm, Prediction, Pull
from jaxbandits.algorithms.cooperative import Cooperative, CooperativeState
from jaxbandits.algorithms.policies.policy import Policy, View
from jaxbandits.algorithms.protocols import Protocol
from jaxbandits.algorithms.reward_arrivals import RewardArrivals
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic
from jaxbandits.core.pytree import Struct
from jaxbandits.environments.contextual.environment import ContextualInstance, ContextualSpec
from jaxbandits.environments.environment import Instance
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import RandomStream, one_hot
from jaxbandits.processes.binding import bind_algorithm, fix_capacity_and_precision
from jaxbandits.processes.contextual import ContextualProcess, ContextualState
from jaxbandits.processes.k_armed import KArmedProcess, KArmedState


class Observation(Struct):
    """What the agents of an `InteractiveSimulation` know before a K-armed round. Entry m belongs to agent m.

    The fields from `arms` on are the feedback that arrived in the last round. Under a `reward_delay` they have the
    shape [R, M] instead of [M], because several rewards can reach an agent together. R is 1 for a fixed delay.
    """

    time: Array
    """int32: the number of completed rounds."""
    done: Array
    """bool: whether the run has reached its horizon."""
    active: Array
    """bool [M]: the agents that pull an arm in the next step."""
    allowed: Array
    """bool [M, K]: the arms that each agent may pull."""
    counts: Array
    """int32 [M, K]: the number of samples that each agent has observed, or received through the protocol."""
    means: Array
    """float [M, K]: the mean of those samples, or 0 without samples."""
    arms: Array
    """int32 [M]: the arm whose reward the agent has just observed, or -1 for none."""
    rewards: Array
    """float [M]: that reward, after any corruption or collision, or 0 for none."""
    collided: Array | None
    """bool [M]: whether that pull collided. None unless the environment has `collisions`."""
    sensed_rewards: Array | None
    """float [M]: the reward without the collision. None unless `collisions` is "sensing"."""
    ages: Array | None
    """int32 [R, M]: the rounds between that pull and its reward, or 0 for none. None without a `reward_delay`."""


class ContextualObservation(Struct):
    """What the learner of an `InteractiveSimulation` knows before a contextual round."""

    time: Array
    """int32: the number of completed rounds."""
    done: Array
    """bool: whether the run has reached its horizon."""
    agent: Array
    """int32: the client that pulls an arm in the next step."""
    arms: Array
    """float [K, d]: the features of the arms that it is offered."""
    pool_indices: Array | None
    """int32 [K]: the rows of `arms` in the task's pool, or None if the task has no pool."""
    reward: Array
    """float: the reward of the last round, or 0 before the first."""


class _Feedback(NamedTuple):
    """The last fields of `Observation`."""

    arms: Array
    rewards: Array
    collided: Array | None
    sensed_rewards: Array | None
    ages: Array | None

    @classmethod
    def empty(cls, spec: ProblemSpec) -> Self:
        delay = spec.reward_delay
        rows = () if delay is None else (1 if delay.is_uniform else delay.max_delay + 1,)
        zeros = jnp.zeros((*rows, spec.shape[0]), jnp.int32)
        return cls(
            arms=zeros - 1,
            rewards=zeros.astype(float),
            collided=zeros.astype(bool) if spec.collisions else None,
            sensed_rewards=zeros.astype(float) if spec.sensing else None,
            ages=None if delay is None else zeros,
        )

    @classmethod
    def from_samples(
        cls, samples: Samples | RewardArrivals, mask: Array, ages: Array | None, spec: ProblemSpec
    ) -> Self:
        """Keep only the entries in `mask`. The others hold draws that no agent has observed."""
        feedback = cls(samples.arms, samples.rewards, samples.collided, samples.sensed_rewards, ages)
        return jax.tree.map(
            lambda value, empty: jnp.where(mask, value.astype(empty.dtype), empty), feedback, cls.empty(spec)
        )


class _ExternalPolicy(Policy):
    """The placeholder for an outside learner in `Cooperative`."""

    needs_light_tails = False

    def choose(self, view: View) -> Array:
        raise NotImplementedError("the arms are an argument of InteractiveSimulation.step")


class _ExternalState(CooperativeState):
    feedback: _Feedback | None = None


class _ExternalAlgorithm(Cooperative):
    """Runs the protocol, and stores the feedback of each round."""

    def init(self, spec: ProblemSpec, draws: RandomStream) -> CooperativeState:
        return _ExternalState(**vars(super().init(spec, draws)), feedback=_Feedback.empty(spec))

    def learn(
        self, state: CooperativeState, context: RoundContext, samples: Samples
    ) -> tuple[CooperativeState, Traffic | None]:
        feedback = _Feedback.from_samples(samples, samples.taken, None, context.facts)
        return super().learn(state.replace(feedback=feedback), context, samples)

    def learn_delayed(
        self, state: CooperativeState, context: RoundContext, arrivals: RewardArrivals
    ) -> tuple[CooperativeState, Traffic | None]:
        feedback = _Feedback.from_samples(arrivals, arrivals.mask, arrivals.ages[:, None], context.facts)
        return super().learn_delayed(state.replace(feedback=feedback), context, arrivals)


class _ExternalContextualAlgorithm(ContextualAlgorithm[Array]):
    """Pulls the arm with index `action`. Its state is the last reward."""

    action: Array | int = 0

    def init(self, spec: ContextualSpec) -> Array:
        return jnp.zeros(())

    def predict(
        self, state: Array, context: ClientContext, arms: Array, pool_indices: Array | None = None
    ) -> Prediction:
        return Prediction(one_hot(jnp.asarray(self.action), len(arms)).astype(float), jnp.zeros(len(arms)))

    def radius(self, state: Array, context: ClientContext) -> float:
        return 0.0

    def learn(self, state: Array, context: ClientContext, pull: Pull) -> tuple[Array, None]:
        return pull.reward.astype(float), None


class ExternalKArmedProcess(Struct):
    """The rounds of a `KArmedProcess`, with the choices as an argument."""

    process: KArmedProcess

    @classmethod
    def from_instance(cls, instance: Instance, protocol: Protocol) -> Self:
        """Validate `protocol` against `instance`."""
        (process,) = bind_algorithm(_ExternalAlgorithm(_ExternalPolicy(), protocol, warm_up=False), [instance])
        assert isinstance(process, KArmedProcess)
        fix_capacity_and_precision(process)  # Rejects an instance that needs float64.
        return cls(process)

    @property
    def action_shape(self) -> tuple[int, ...]:
        """(M,)."""
        return self.process.instance.spec.shape[:1]

    def observe(self, state: KArmedState, run_key: Array, is_valid: Array) -> Observation:
        """Return the observation before the next round. Its rewards are NaN if the run or the instance is invalid."""
        algorithm, instance = self.process.algorithm, self.process.instance
        assert isinstance(algorithm, _ExternalAlgorithm)
        begun_state, context, _ = self.process.begin_round(state, run_key)
        known = algorithm.map_agents(lambda view: view.known, begun_state.learner, context)
        feedback = state.learner.feedback
        rewards = jnp.where(is_valid & ~jnp.isnan(instance.gaps[0, 0]), feedback.rewards, jnp.nan)
        active, allowed = context.active & ~state.done, instance.spec.arm_sets
        return Observation(
            state.time, state.done, active, allowed, known.counts, known.means, *feedback._replace(rewards=rewards)
        )

    def play_round(
        self, state: KArmedState, actions: Array, run_key: Array, step_key: Array
    ) -> tuple[KArmedState, Array]:
        """Return the state after a round, and whether every active agent's action is in its arm set."""
        arm_sets = self.process.instance.spec.arm_sets
        state, context, traffic = self.process.begin_round(state, run_key)
        is_allowed = (one_hot(actions, arm_sets.shape[1]) & arm_sets).any(1)
        choices = jnp.where(is_allowed, actions, arm_sets.argmax(1).astype(jnp.int32))
        state, _ = self.process.finish_round(state, step_key, context, choices, traffic)
        return state, (is_allowed | ~context.active).all()

    def clear_feedback(self, state: KArmedState) -> KArmedState:
        """Return `state` without the last round's feedback."""
        return state.replace(learner=state.learner.replace(feedback=_Feedback.empty(self.process.instance.spec)))


class ExternalContextualProcess(Struct):
    """The counterpart of `ExternalKArmedProcess` for a `ContextualProcess`."""

    process: ContextualProcess

    @classmethod
    def from_instance(cls, instance: ContextualInstance) -> Self:
        """Bind a learner that does not communicate."""
        process = fix_capacity_and_precision(*bind_algorithm(_ExternalContextualAlgorithm(), [instance]))
        assert isinstance(process, ContextualProcess)
        return cls(process)

    @property
    def action_shape(self) -> tuple[int, ...]:
        """(), since one client acts in each round."""
        return ()

    def observe(self, state: ContextualState, run_key: Array, is_valid: Array) -> ContextualObservation:
        """Return the observation before the next round. Its reward is NaN if the run or the instance is invalid."""
        context, offer = self.process.begin_round(state, run_key, self.process.get_round_draws(state, run_key))
        reward = jnp.where(is_valid & self.process.instance.valid, state.learner, jnp.nan)
        return ContextualObservation(state.time, state.done, context.agent, offer.arms, offer.members, reward)

    def play_round(
        self, state: ContextualState, actions: Array, run_key: Array, step_key: Array
    ) -> tuple[ContextualState, Array]:
        """Return the state after a round, and whether the action is the index of an offered arm."""
        process = self.process.replace(algorithm=_ExternalContextualAlgorithm(actions))
        context, offer = process.begin_round(state, run_key, process.get_round_draws(state, run_key))
        state, _ = process.finish_round(state, step_key, context, offer, process.get_round_draws(state, step_key))
        return state, (actions >= 0) & (actions < len(offer.arms))

    def clear_feedback(self, state: ContextualState) -> ContextualState:
        """Return `state` without the last round's reward."""
        return state.replace(learner=jnp.zeros_like(state.learner))
