"""The process for K-armed problems. In each round, the active ones among M agents pull one of K arms each."""

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.mailbox import number_mailboxes
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic
from jaxbandits.core.pytree import Struct, has_user_code, static
from jaxbandits.core.tracing_errors import validate_choice, validate_state_structure
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.engine.process import Process
from jaxbandits.environments.channels.round_channel import RoundChannel
from jaxbandits.environments.edge_markov_chain import LinkWindow
from jaxbandits.environments.environment import Instance
from jaxbandits.environments.prepared_adversary import AdversaryState, build_adversary_contexts
from jaxbandits.ops import NAN_CHOICE, CompensatedSum, RandomStream, WideCounter, add_at, indices, one_hot, take
from jaxbandits.processes.collisions import CollisionTotals, RoundCollisions
from jaxbandits.processes.counters import BITS, CommunicationCounters
from jaxbandits.processes.faults import FaultKind, FirstFault
from jaxbandits.processes.link_metrics import BUSIEST_LINK, LINK_TOTALS
from jaxbandits.processes.metrics import MetricValues, NamedMetrics, drop_curves, evaluate_metrics
from jaxbandits.processes.pending_rewards import PendingRewards
from jaxbandits.results.result import COLLISIONS
from jaxbandits.results.statistics import MAX_AGENT_REGRET

BREAKDOWN_METRICS = {"agent_regret": "agent", "agent_pulls": "agent", "arm_pulls": "arm"}
"""The per-agent and per-arm totals that every run records at its end, each with the name of its dimension."""


class KArmedState(Struct):
    """The state of one K-armed run between two steps, as `Simulation.init` and `Simulation.step` return it.

    `time`, `done` and `learner` are public. The other fields are internal; read totals with `Simulation.metrics`.
    """

    time: Array
    """int32: the number of completed rounds."""
    horizon: Array
    """int32: the total number of rounds."""
    pulls: Array
    """int32 [M, K]: the pull counts. With fixed means, regret is computed from them, so no rounding error builds up."""
    regret: CompensatedSum | None
    """[M]: the cumulative regret of each agent if the means change and agents cannot collide, and otherwise None."""
    counters: CommunicationCounters
    learner: PyTree
    """The algorithm's state."""
    activity: PyTree
    """The state of the activity schedule."""
    adversary_state: AdversaryState | None
    link_window: LinkWindow | None
    """On a changing graph, the links of the last round and of the later rounds that are drawn in advance."""
    fault: FirstFault
    agent_times: Array | None = None
    """int32 [M]: the number of rounds that each agent has completed. Only `EpochProcess` sets it."""
    pending_rewards: PendingRewards | None = None
    collision_totals: CollisionTotals | None = None

    @property
    def done(self) -> Array:
        """bool: whether the run has reached its horizon."""
        return self.time >= self.horizon


class RoundInfo(Struct):
    """The record of one K-armed round, which `Simulation.step` returns as `info`."""

    active: Array
    """bool [M]: the agents that pulled an arm."""
    arms: Array
    """int32 [M]: the arm that each agent pulled, or -1 for an inactive agent."""
    rewards: Array
    """float [M]: the reward that each agent observed, after any corruption. It is 0 if it was inactive or collided."""
    regret: Array
    """float: the sum of the gaps of the pulled arms, or under `collisions` the regret against the best assignment."""
    messages: Array
    """uint32: the number of messages sent in this round."""
    touched: Array
    """bool [M]: the agents that sent or received a message."""
    collided: Array | None = None
    """bool [M]: the agents that collided, or None if the environment has no `collisions`."""


class Snapshot(Struct):
    """The argument of a metric function in a K-armed problem: one run at one recording time.

    Pass the function to `simulate` in `metrics`. It is traced by JAX, and must return an array of fixed shape.
    M is the number of agents and K the number of arms. If the means change over time, `means` and `gaps` are those of
    the last completed round.
    """

    time: Array
    """int32: the number of completed rounds."""
    pulls: Array
    """int32 [M, K]: how often each agent has pulled each arm."""
    gaps: Array
    """float [M, K]: the highest mean in the agent's arm set minus the arm's mean, or 0 for an arm outside the set."""
    means: Array
    """float [K]: the true mean of each arm, or [M, K] with means per agent, whose mixed means define `gaps`."""
    arm_sets: Array
    """bool [M, K]: the arms that each agent may pull."""
    learner: PyTree
    """The algorithm's state."""


class KArmedProcess(Process[KArmedState]):
    """A prepared K-armed algorithm, bound to an instance. Each step is one round."""

    lockstep = True

    algorithm: Algorithm
    instance: Instance
    link_indices: dict[str, Leaf]
    """For each curve of a link's load, by name, the index of the link, or -1 if this instance lacks it."""
    metrics: NamedMetrics = static(())
    """The other additional curves to record."""

    @property
    def needs_float64(self) -> bool:
        return self.instance.needs_float64

    def init(self, key: Array) -> KArmedState:
        instance, spec = self.instance, self.instance.spec
        sums_gaps = instance.mean_schedule is not None and not spec.collisions
        return KArmedState(
            time=jnp.int32(0),
            horizon=jnp.asarray(spec.horizon),
            pulls=jnp.zeros(spec.shape, jnp.int32),
            regret=CompensatedSum.zeros(spec.shape[:1], float) if sums_gaps else None,
            counters=CommunicationCounters.zeros(spec),
            learner=number_mailboxes(self.algorithm.init(spec, RandomStream.from_key(key, "learner"))),
            activity=instance.activity.init(),
            adversary_state=None if instance.adversary is None else instance.adversary.init(),
            link_window=self._init_links(key),
            fault=FirstFault.init(),
            pending_rewards=PendingRewards.from_spec(spec),
            collision_totals=CollisionTotals.zeros(spec.shape[0]) if spec.collisions else None,
        )

    def advance(self, state: KArmedState, key: Array, until: Array) -> tuple[KArmedState, RoundInfo]:
        state, context, begin_traffic = self.begin_round(state, key)
        choices = validate_choice(self.algorithm.choose(state.learner, context), context.active.shape, self.algorithm)
        return self.finish_round(state, key, context, choices, begin_traffic)

    def begin_round(self, state: KArmedState, key: Array) -> tuple[KArmedState, RoundContext, Traffic | None]:
        """Do the part of a round that precedes the choice of arms, and return the traffic of `Algorithm.begin` last."""
        state, active = self._advance_activity(state, key)
        state = self._advance_links(state, key)
        learner_draws = RandomStream.from_key(key, "learner").select_round(state.time)
        neighbours = None if state.link_window is None else state.link_window.neighbours
        channel = _create_round_channel(self.instance, key, state.time)
        context = RoundContext(self.instance.spec, state.time, active, state.pulls, learner_draws, neighbours, channel)
        learner, begin_traffic = self.algorithm.begin(state.learner, context)
        validate_state_structure(state.learner, learner, self.algorithm, "begin")
        return state.replace(learner=learner), context, begin_traffic

    def finish_round(
        self, state: KArmedState, key: Array, context: RoundContext, choices: Array, begin_traffic: Traffic | None
    ) -> tuple[KArmedState, RoundInfo]:
        """Complete the round that `begin_round` has started, in which the active agents pull `choices` [M]."""
        instance, learner, active = self.instance.select_round(state.time), state.learner, context.active
        state, rewards = self._sample_rewards(state, key, instance, jnp.where(active, choices, -1), choices)
        state = self._record_faults(state, (active, choices, rewards))
        state, collisions = self._record_collisions(state, active, choices, 1)
        collided = None if collisions is None else collisions.collided

        learner_rewards, observed_agent = rewards, self.algorithm.get_observed_agent(learner)
        is_drawn_directly = instance.adversary is None and not instance.spec.has_agent_means
        if observed_agent is not None and is_drawn_directly and state.pending_rewards is None:
            # The algorithm reads one reward only. Drawing it separately lets the compiler drop the other draws.
            draws = self._get_reward_draws(key, state.time, observed_agent)
            reward = instance.arms.sample(take(choices, observed_agent), draws)
            learner_rewards = jnp.broadcast_to(reward, choices.shape)
        samples = Samples.from_draws(active, choices, learner_rewards, collided, instance.spec)
        if state.pending_rewards is None:
            learner, learn_traffic = self.algorithm.learn(learner, context, samples)
        else:
            pending_rewards, arrivals = state.pending_rewards.advance(context, samples, key)
            learner, learn_traffic = self.algorithm.learn_delayed(learner, context, arrivals)
            state = state.replace(pending_rewards=pending_rewards)
        validate_state_structure(state.learner, learner, self.algorithm, "learn")
        traffic = learn_traffic if begin_traffic is None else begin_traffic + learn_traffic

        pulled_arms, gaps = jnp.where(active, choices, -1), instance.gaps
        # The gaps are NaN if and only if a traced parameter is invalid, and the rewards must then be NaN too.
        is_paid = active if collided is None else active & ~collided
        rewards = jnp.where(jnp.isnan(gaps[0, 0]), jnp.nan, jnp.where(is_paid, rewards, 0).astype(float))
        regret = (one_hot(pulled_arms, gaps.shape[1]).astype(float) * instance.regret_gaps).sum(1)
        if state.regret is not None:
            state = state.replace(regret=state.regret.add(regret))
        reported = Traffic.none(instance.spec) if traffic is None else traffic
        total_regret = regret.sum() if collisions is None else collisions.regret
        info = RoundInfo(active, pulled_arms, rewards, total_regret, reported.messages, reported.touched, collided)
        return self._finish_rounds(state.replace(learner=learner), active, choices, traffic, 1), info

    def can_fast_forward(self, state: KArmedState) -> Array | None:
        fixed = self.algorithm.get_fixed_arms(state.learner, self.instance.spec)
        # An adversary's state and changing means evolve in every round, so they need the full step.
        if fixed is None or self.instance.adversary is not None or self.instance.mean_schedule is not None:
            return None
        is_fixed, _ = fixed
        return is_fixed

    def fast_forward(self, state: KArmedState, key: Array, until: Array) -> KArmedState:
        spec = self.instance.spec
        fixed = self.algorithm.get_fixed_arms(state.learner, spec)
        assert fixed is not None
        _, choices = fixed
        round_count = until - state.time if self.instance.activity.constant else 1
        state, active = self._advance_activity(state, key)
        state, _ = self._record_collisions(state, active, choices, round_count)
        return self._finish_rounds(self._record_faults(state), active, choices, Traffic.none(spec), round_count)

    def get_metrics(self, state: KArmedState) -> MetricValues:
        instance, counters = self.instance.select_round(jnp.maximum(state.time - 1, 0)), state.counters
        snapshot = Snapshot(
            state.time, state.pulls, instance.gaps, instance.arms.means, instance.spec.arm_sets, state.learner
        )
        agent_regret = self._compute_agent_regret(state)
        builtin_values = self._compute_breakdowns(state, agent_regret) | {MAX_AGENT_REGRET: agent_regret.max()}
        optional_values: MetricValues = {}
        if instance.adversary is not None and state.adversary_state is not None:
            optional_values["corruption"] = instance.adversary.get_corruption(state.adversary_state)
        if state.collision_totals is not None:
            optional_values[COLLISIONS] = state.collision_totals.pull_count
        if counters.ledger is not None:
            optional_values |= counters.ledger.get_metrics(counters.messages)
        if any(metric == BITS for _, metric in self.metrics):
            builtin_values[BITS] = self._count_bits(state)
        if (loads := counters.link_loads) is not None:
            builtin_values[BUSIEST_LINK] = loads.max()
            optional_values |= {name: jnp.where(link < 0, 0, loads[link]) for name, link in self.link_indices.items()}
        return {
            "regret": agent_regret.sum() if state.collision_totals is None else state.collision_totals.regret.value,
            "messages": counters.messages,
            "contacts": counters.contacts,
            "scalars": counters.scalars,
            **evaluate_metrics(self.metrics, snapshot, builtin_values),
            **optional_values,
        }

    def get_final_metrics(self, state: KArmedState) -> MetricValues:
        values = self._compute_breakdowns(state, self._compute_agent_regret(state))
        values |= self.algorithm.report(state.learner, self.instance.spec)
        if state.counters.link_messages is not None:
            values[LINK_TOTALS] = state.counters.link_messages
        values |= state.fault.get_metrics()
        return drop_curves(values, self.metrics)

    def _compute_agent_regret(self, state: KArmedState) -> Array:
        """Return the cumulative regret of each agent [M], which is 0 for a Byzantine agent."""
        if state.collision_totals is not None:
            return state.collision_totals.agent_regret.value
        if state.regret is not None:
            return state.regret.value
        return (state.pulls.astype(float) * self.instance.regret_gaps).sum(1)

    def _count_bits(self, state: KArmedState) -> WideCounter:
        """Return the bits of all messages, plus those of the rewards that an algorithm such as `QuBan` encodes."""
        reward_bits = self.algorithm.report(state.learner, self.instance.spec).get(BITS, WideCounter.zeros())
        if not isinstance(reward_bits, WideCounter):
            raise ValueError(f"this job records the curve {BITS!r}, so no algorithm may report it")
        return state.counters.bits.add_counter(reward_bits)

    def _compute_breakdowns(self, state: KArmedState, agent_regret: Array) -> MetricValues:
        """Return the `BREAKDOWN_METRICS`."""
        return {
            "agent_regret": agent_regret,
            "agent_pulls": state.pulls.sum(1, dtype=jnp.int32),
            "arm_pulls": WideCounter.from_sum(state.pulls, 0),
        }

    def _record_faults(self, state: KArmedState, pulls: tuple[Array, Array, Array] | None = None) -> KArmedState:
        """Record the faults of the environment in this step, and those in `pulls`: (active, choices, rewards) [M]."""
        flags = {
            FaultKind.NAN_ACTIVITY: self.instance.activity.has_failed(state.activity),
            FaultKind.INVALID_ATTACK: None if state.adversary_state is None else state.adversary_state.invalid,
        }
        if pulls is not None:
            active, choices, rewards = pulls
            flags[FaultKind.NAN_SCORE] = (active & (choices == NAN_CHOICE)).any()
            # The test suite covers built-in components, which saves them a pass over all arms in every round.
            if has_user_code((self.algorithm, self.instance)):
                is_legal = (one_hot(choices, self.instance.spec.shape[1]) & self.instance.spec.arm_sets).any(1)
                flags[FaultKind.ILLEGAL_PULL] = (active & ~is_legal).any()
                flags[FaultKind.NAN_REWARD] = (active & jnp.isnan(rewards)).any()
        return state.replace(fault=state.fault.update(state.time, flags))

    def _record_collisions(
        self, state: KArmedState, active: Array, choices: Array, round_count: Array | int
    ) -> tuple[KArmedState, RoundCollisions | None]:
        """Add the collisions and the regret of `round_count` identical rounds, if agents can collide."""
        if state.collision_totals is None:
            return state, None
        collisions = RoundCollisions.from_pulls(self.instance, state.time, active, choices)
        return state.replace(collision_totals=state.collision_totals.add_rounds(collisions, round_count)), collisions

    def _get_environment_draws(self, key: Array, time: Array, agents: Array | None = None) -> RandomStream:
        """Return the environment's random stream in round `time` for `agents`, by default for all."""
        agents = indices(self.instance.spec.shape[0]) if agents is None else agents
        return RandomStream.from_key(key, "environment").select_round(time).select_agent(agents)

    def _get_reward_draws(self, key: Array, time: Array, agents: Array) -> RandomStream:
        """Return the stream of the rewards of `agents`. With common rewards, all of them use that of agent 0."""
        return self._get_environment_draws(key, time, 0 * agents if self.instance.common_rewards else agents)

    def _advance_activity(self, state: KArmedState, key: Array) -> tuple[KArmedState, Array]:
        """Return the state with the activity schedule advanced, and the mask [M] of this round's active agents."""
        draws = self._get_environment_draws(key, state.time)
        activity_state, active = self.instance.activity.step(state.activity, state.time, draws)
        return state.replace(activity=activity_state), active & self.instance.spec.present

    def _init_links(self, key: Array) -> LinkWindow | None:
        """Return the initial links of a changing graph, or None if the graph is fixed or the algorithm ignores it."""
        graph, hops = self.instance.spec.graph, self.algorithm.hops
        if graph is None or graph.markov_chain is None or hops == 0:
            return None
        return graph.markov_chain.init(hops, graph.ends, RandomStream.from_key(key, "environment"))

    def _advance_links(self, state: KArmedState, key: Array) -> KArmedState:
        """Shift the window of a changing graph by one round, drawing the links of the last round in it."""
        graph = self.instance.spec.graph
        if state.link_window is None or graph is None or graph.markov_chain is None:
            return state
        draws = RandomStream.from_key(key, "environment").select_round(state.time + self.algorithm.hops - 1)
        return state.replace(link_window=graph.markov_chain.advance(state.link_window, graph.ends, draws))

    def _sample_rewards(
        self, state: KArmedState, key: Array, instance: Instance, pulled_arms: Array, choices: Array
    ) -> tuple[KArmedState, Array]:
        """Return the state after any attack, and the observed rewards [M].

        `choices` has an arm for every agent, and `pulled_arms` has -1 instead for the inactive ones.
        """
        shape = instance.spec.shape
        rewards = instance.sample_rewards(choices, self._get_reward_draws(key, state.time, indices(shape[0])))
        adversary, adversary_state = instance.adversary, state.adversary_state
        if adversary is None or adversary_state is None:
            return state, rewards
        all_arms = jnp.broadcast_to(indices(shape[1]), shape)
        contexts = build_adversary_contexts(instance.spec, instance.arms.means, instance.gaps, state.time).replace(
            rewards=instance.sample_rewards(
                all_arms, self._get_reward_draws(key, state.time, indices(shape[0])[:, None])
            ),
            pulls=state.pulls,
            last_arm=adversary_state.last_arms,
            memory=adversary_state.memory,
            draws=RandomStream.from_key(key, "adversary").select_round(state.time).select_agent(indices(shape[0])),
        )
        adversary_state, rewards = adversary.corrupt_rewards(adversary_state, contexts, pulled_arms, rewards)
        return state.replace(adversary_state=adversary_state), rewards

    def _finish_rounds(
        self, state: KArmedState, active: Array, choices: Array, traffic: Traffic | None, round_count: Array | int
    ) -> KArmedState:
        """Add `round_count` identical rounds to the time and the pull counts, and `traffic` once to the counters."""
        return state.replace(
            time=state.time + round_count,
            pulls=add_at(state.pulls, jnp.where(active, choices, -1), round_count),
            counters=state.counters if traffic is None else state.counters.add_traffic(traffic, active),
        )


def _create_round_channel(instance: Instance, key: Array, time: Array) -> RoundChannel | None:
    """Return `RoundContext.channel` for round `time`."""
    spec = instance.spec
    if spec.channel is None:
        return None
    instance = instance.select_round(time)
    draws = RandomStream.from_key(key, "channel").select_round(time)
    return RoundChannel(spec.channel, instance.attackers, draws, instance.average_means, spec.arm_mask, spec.rewards)
