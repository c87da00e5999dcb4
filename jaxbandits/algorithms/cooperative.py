"""The algorithm that combines a policy for each agent with a communication protocol."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.algorithms.algorithm import Algorithm, validate_pooled_count_range
from jaxbandits.algorithms.compact_arm_sets import CompactArmSets
from jaxbandits.algorithms.component import find_delegates, prepare_component
from jaxbandits.algorithms.elimination import Candidates, find_dominated_arms, has_dominated_arm
from jaxbandits.algorithms.notices import NoticeQueue
from jaxbandits.algorithms.policies.policy import Policy, View
from jaxbandits.algorithms.protocols import Protocol
from jaxbandits.algorithms.reward_arrivals import RewardArrivals
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic, communicate_if
from jaxbandits.core.pytree import Struct, is_builtin, static
from jaxbandits.core.tracing_errors import validate_choice, validate_state_structure
from jaxbandits.core.types import PyTree
from jaxbandits.environments.spec import ProblemSpec, RewardSpec
from jaxbandits.ops import RandomStream, Tally, count_true, draw_tie_order, find_first_in_order, indices, select

type _EliminationState = tuple[Candidates, NoticeQueue | None]


class CooperativeState(Struct):
    """The state of `Cooperative`."""

    protocol_state: PyTree
    """The state of the protocol, which stores the samples."""
    memories: PyTree
    """[M, ...]: the policy's memory for each agent."""
    pull_counts: Array
    """int32 [M]: the number of pulls that each agent has made while it was learning."""
    tie_orders: Array
    """int32 [M, K], or [M, S] if the policy receives compact tables."""
    candidates: Candidates | None
    """None unless the policy eliminates arms."""
    notices: NoticeQueue | None = None
    """None unless eliminations are shared through a channel."""


class Cooperative(Algorithm[CooperativeState]):
    """Every agent runs the same policy, and the agents share their samples through a protocol.

    In each round, every active agent first chooses an arm using the samples that it knew before the round. The rewards
    are then drawn, and the protocol sends its messages. Inactive agents still receive and answer messages.

    If the policy eliminates arms, agents with equal arm sets on a complete graph share one candidate set, and each
    removal costs one notice to every other agent. A channel delays the notices. With Byzantine agents, and in any other
    environment, each agent keeps a separate candidate set. An agent with a single candidate stops learning and sharing.

    Under a `reward_delay`, an agent learns from a sample and shares it when the reward arrives. If a channel alters
    bounded rewards, the policy sees each mean clipped to the range of the rewards.

    Under `collisions`, a pull that collides is an ordinary sample with the reward 0, for the agent and for all who
    receive it. Messages do not say that it collided. With means per agent, received samples count as the agent's own.

    Args:
        policy: A `Policy` that learns from counts and sums. Importance-weighted policies, such as `Exp3`, are rejected
            unless the protocol sends no messages.
        protocol: A `Protocol`, such as one from `jaxbandits.protocols`.
        warm_up: Whether each agent first pulls each of its arms once, including arms of which it has received samples.
            The default follows the protocol's paper: true for `OneHop`, the flooding protocols and `Gossip`, and false
            for the others.

    Examples:
        >>> import jaxbandits as jb
        >>> ucb_odc = jb.Cooperative(jb.UCB(exploration=1.5), jb.protocols.OnDemand())
    """

    handles_agent_means = True

    policy: Policy
    protocol: Protocol
    warm_up: bool | None = static(None, choices=(None, False, True))

    @property
    def needs_light_tails(self) -> bool:
        return getattr(self.policy, "needs_light_tails", True)

    def prepare(self, spec: ProblemSpec) -> "Cooperative":
        if not isinstance(self.policy, Policy):
            raise TypeError(f"Cooperative.policy must be a policy such as UCB(), got {self.policy!r:.60}")
        if not isinstance(self.protocol, Protocol):
            raise TypeError(
                f"Cooperative.protocol must be a protocol such as protocols.Broadcast(), got {self.protocol!r:.60}"
            )
        if self.protocol.sends_messages:
            if self.policy.importance_weighted:
                raise ValueError(
                    f"{type(self.policy).__name__} cannot be Cooperative: it weights each reward by the agent's "
                    "probability of pulling the arm, which does not apply to other agents' samples"
                )
            validate_pooled_count_range(self, spec)
        self.policy.check(spec)
        if self.policy.eliminates and self._shares_candidates(spec):
            if spec.recorded_links is not None:
                raise ValueError(
                    "metrics: link metrics are unavailable, because an elimination notice has no single sender"
                )
            if spec.channel is not None:
                NoticeQueue.validate_size(spec)
        if self.policy.eliminates or spec.reward_delay is not None:
            # An agent sends no sample if it has a single candidate, or if no reward reaches it.
            spec = spec.replace(always_active=False)
        reads_all_arms = self.policy.clock == "known" or not is_builtin(type(self.policy))
        forgetting = self.policy.forgetting.replace(
            can_underflow=self.policy.can_counts_underflow(spec),
            reads_eliminated_arms=self.policy.eliminates and reads_all_arms,
        )
        protocol = prepare_component(self.protocol, spec, forgetting)
        self._validate_reward_delay(protocol, spec)
        return self.replace(protocol=protocol, warm_up=self.protocol.warm_up if self.warm_up is None else self.warm_up)

    def init(self, spec: ProblemSpec, draws: RandomStream) -> CooperativeState:
        num_agents, num_arms = spec.shape
        candidates = notices = None
        if self.policy.eliminates:
            has_one_set = self._shares_candidates(spec) and spec.channel is None
            candidates = Candidates.from_mask(spec.arm_sets[0] if has_one_set else spec.arm_sets)
            notices = NoticeQueue.empty(spec) if self._shares_candidates(spec) and not has_one_set else None
        protocol_state, agents = self.protocol.init(spec), indices(num_agents)
        orders = jax.vmap(lambda agent: draw_tie_order(draws.select_agent(agent), num_arms, self.policy.ties))(agents)
        compact = self._get_compact_samples(protocol_state)
        return CooperativeState(
            protocol_state=protocol_state,
            memories=jax.vmap(self.policy.init)(spec.arm_sets),
            pull_counts=jnp.zeros(num_agents, jnp.int32),
            tie_orders=orders if compact is None else compact[0].compress_table(orders),
            candidates=candidates,
            notices=notices,
        )

    def begin(self, state: CooperativeState, context: RoundContext) -> tuple[CooperativeState, Traffic | None]:
        if state.candidates is None:
            return state, None

        def compare_intervals(compare: Callable[[Array, Array, Array], Array]) -> Array:
            return self.map_agents(lambda view: compare(*self.policy.intervals(view), view.allowed), state, context)

        def eliminate_arms(carry: _EliminationState) -> tuple[_EliminationState, Traffic]:
            candidates, notices = carry
            is_dominated = compare_intervals(find_dominated_arms) & context.active[:, None]
            if notices is None:
                candidates, traffic = candidates.remove_arms(is_dominated, context.facts)
            else:
                candidates, notices, traffic = notices.exchange_notices(candidates, is_dominated, context)
            return (candidates, notices), traffic

        has_work = (compare_intervals(has_dominated_arm) & context.active).any()
        if state.notices is not None:
            has_work |= state.notices.in_flight > 0
        carry = state.candidates, state.notices
        (candidates, notices), traffic = communicate_if(has_work, eliminate_arms, carry, context.facts)
        return state.replace(candidates=candidates, notices=notices), traffic if self.protocol.sends_messages else None

    def choose(self, state: CooperativeState, context: RoundContext) -> Array:
        arms = self.map_agents(lambda view: validate_choice(self.policy.choose(view), (), self.policy), state, context)
        if not self.warm_up:
            return arms
        is_warming_up = (state.pull_counts < context.facts.arm_counts) & context.facts.present

        def force_unpulled_arms(arms: Array) -> Array:
            allowed = context.facts.arm_sets if state.candidates is None else state.candidates.mask
            unpulled = jnp.atleast_2d(allowed) & (context.pulls == 0)
            if (compact := self._get_compact_samples(state.protocol_state)) is not None:
                arm_sets, _ = compact
                unpulled = arm_sets.compress_table(unpulled) & arm_sets.mask
            return jnp.where(is_warming_up & unpulled.any(1), find_first_in_order(unpulled, state.tie_orders), arms)

        return lax.cond(is_warming_up.any(), force_unpulled_arms, lambda arms: arms, arms)

    def learn(
        self, state: CooperativeState, context: RoundContext, samples: Samples
    ) -> tuple[CooperativeState, Traffic | None]:
        state, samples, traffic = self._apply_samples(self.protocol.share, state, context, samples)
        return state.replace(pull_counts=state.pull_counts + samples.taken.astype(jnp.int32)), traffic

    def learn_delayed(
        self, state: CooperativeState, context: RoundContext, arrivals: RewardArrivals
    ) -> tuple[CooperativeState, Traffic | None]:
        is_repeated = len(arrivals.mask) > 1
        share = self.protocol.add_samples if is_repeated else self.protocol.share

        def apply_samples(
            carry: tuple[CooperativeState, Traffic], context: RoundContext, samples: Samples
        ) -> tuple[CooperativeState, Traffic]:
            state, _, traffic = self._apply_samples(share, carry[0], context, samples)
            return state, carry[1] + traffic

        state, traffic = arrivals.fold(apply_samples, (state, Traffic.none(context.facts)), context)
        if is_repeated:
            protocol_state, final_traffic = self.protocol.end_round(state.protocol_state, context)
            state, traffic = state.replace(protocol_state=protocol_state), traffic + final_traffic
        has_pulled = context.active if state.candidates is None else context.active & ~state.candidates.is_singleton
        return state.replace(pull_counts=state.pull_counts + has_pulled.astype(jnp.int32)), traffic

    def get_fixed_arms(self, state: CooperativeState, spec: ProblemSpec) -> tuple[Array, Array] | None:
        if state.candidates is None:
            return None
        is_fixed, arms = state.candidates.get_fixed_arms(spec)
        if state.notices is not None:
            is_fixed &= state.notices.in_flight == 0
        return is_fixed & self.protocol.idle(state.protocol_state), arms

    def _validate_reward_delay(self, protocol: Protocol, spec: ProblemSpec) -> None:
        """Raise ValueError unless the policy and the prepared `protocol` are defined for `spec.reward_delay`."""
        if spec.reward_delay is None:
            return
        if any(policy.importance_weighted for policy in (self.policy, *find_delegates(self.policy, Policy))):
            raise ValueError(
                f"{type(self.policy).__name__} weights each reward by the arm's current probability, which is not the "
                "probability of the pull if the environment has a reward_delay"
            )
        if not spec.reward_delay.is_uniform and not protocol.shares_repeatedly:
            raise ValueError(
                f"{type(self.protocol).__name__} takes one sample per agent and round in this environment "
                "(shares_repeatedly is false), but several can arrive together under a random reward_delay"
            )

    def _apply_samples(
        self,
        share: Callable[[PyTree, RoundContext, Samples], tuple[PyTree, Traffic | None]],
        state: CooperativeState,
        context: RoundContext,
        samples: Samples,
    ) -> tuple[CooperativeState, Samples, Traffic | None]:
        """Pass the samples of the agents that still learn to the policy and to `share`, and return those samples."""
        if state.candidates is not None:
            is_learning = ~state.candidates.is_singleton
            needed_arms = jnp.broadcast_to(state.candidates.mask & is_learning[..., None], context.facts.shape)
            samples = samples.replace(taken=samples.taken & is_learning, needed_arms=needed_arms)

        def update_memory(view: View, has_sample: Array, arm: Array, reward: Array, feedback: PyTree) -> PyTree:
            view = view.replace(**feedback)
            memory = self.policy.update(view, arm, reward.astype(float))
            validate_state_structure(view.memory, memory, self.policy, "update")
            return select(has_sample, memory, view.memory)

        sensed_rewards = None if samples.sensed_rewards is None else samples.sensed_rewards.astype(float)
        feedback = {"collided": samples.collided, "sensed_reward": sensed_rewards}
        memories = self.map_agents(
            update_memory, state, context, samples.taken, samples.arms, samples.rewards, feedback
        )
        protocol_state, traffic = share(state.protocol_state, context, samples)
        validate_state_structure(state.protocol_state, protocol_state, self.protocol, "share")
        return state.replace(protocol_state=protocol_state, memories=memories), samples, traffic

    def _shares_candidates(self, spec: ProblemSpec) -> bool:
        sends_notices = self.protocol.sends_messages and self.protocol.announces_eliminations
        # One false notice would remove the best arm for all agents.
        is_trusted = spec.channel is None or spec.channel.byzantine_count is None
        return sends_notices and is_trusted and spec.equal_arm_sets and spec.graph is None

    def _get_compact_samples(self, protocol_state: PyTree) -> tuple[CompactArmSets, Tally] | None:
        """Return the known samples as compact tables [M, S], or None unless both policy and protocol support those."""
        # A user-defined subclass must set `scores_arms` itself, because it may override the inherited `choose`.
        policy_class = type(self.policy)
        is_supported = self.policy.scores_arms and (is_builtin(policy_class) or "scores_arms" in vars(policy_class))
        return self.protocol.known_of_own(protocol_state) if is_supported else None

    def map_agents[T](
        self, function: Callable[..., T], state: CooperativeState, context: RoundContext, *arguments: PyTree
    ) -> T:
        """Vectorise `function(view, *arguments)` over the agents, along the leading axis of each of `arguments`.

        A table that is identical for all agents is not mapped, so the values derived from it are computed once.
        """
        spec, compact = context.facts, self._get_compact_samples(state.protocol_state)
        if compact is None:
            known, arms, masks = (
                self.protocol.known(state.protocol_state, context),
                indices(spec.shape[1]),
                spec.arm_sets,
            )
        else:
            arm_sets, known = compact
            arms, masks = arm_sets.arms, arm_sets.mask
        if spec.alters_values and spec.rewards.is_bounded and self.protocol.sends_messages:
            known = _clip_means(known, spec.rewards)
        allowed = masks if state.candidates is None else state.candidates.mask
        if spec.equal_arm_sets and state.candidates is None:
            allowed = allowed[0]

        def apply_to_agent(agent: Array, known: Tally, allowed: Array, arms: Array, rows: PyTree, *entries: Array) -> T:
            mask, memory, pull_count, tie_order = rows
            clocks = {
                "own": pull_count,
                "known": count_true(jnp.where(mask, known.counts, 0)),
                "round": context.time + 1,
            }
            draws = context.draws.select_agent(agent)
            view = View(known, allowed, clocks[self.policy.clock], memory, arms, tie_order, spec.rewards, draws)
            return function(view, *entries)

        table_axes = (0 if table.ndim == 2 else None for table in (known.counts, allowed, arms))
        in_axes = (0, *table_axes, 0, *[0] * len(arguments))
        agent_tables = masks, state.memories, state.pull_counts, state.tie_orders
        return jax.vmap(apply_to_agent, in_axes)(indices(spec.shape[0]), known, allowed, arms, agent_tables, *arguments)


def _clip_means(known: Tally, rewards: RewardSpec) -> Tally:
    """Return `known` with its means clipped to the range of the rewards, which noise or an attack can exceed."""
    counts = known.counts.astype(float)
    sums = jnp.clip(known.sums.value.astype(float), rewards.bounds[0] * counts, rewards.bounds[1] * counts)
    return known.replace(sums=known.sums.replace(value=sums))
