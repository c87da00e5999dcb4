"""SIC-MMAB: agents explore without collisions, and send each other their reward sums through deliberate collisions."""

import functools
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits import ops
from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.collisions.decentralized import (
    DecentralizedAlgorithm,
    compute_level,
    draw_position,
    enumerate_arms,
    find_arm,
    report_agents,
    select_changed,
    split_agent_draws,
    update_agents_if,
)
from jaxbandits.algorithms.rivals.assumptions import validate_identical_agents
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec

INITIALIZATION, EXPLORATION, COMMUNICATION, EXPLOITATION = np.arange(4, dtype=np.int32)


class BitAddress(Struct):
    """The bit that one round of communication carries. The fields are nested loop indices, the outermost first."""

    sender: Array
    """The sender's rank."""
    receiver: Array
    """The receiver's index among the other active agents."""
    position: Array
    """The position of the arm whose sum is sent."""
    bit: Array

    @classmethod
    def zeros(cls) -> Self:
        """Return the address of the first round."""
        return cls(*[jnp.int32(0)] * 4)

    def increment(self, receiver_count: Array, arm_count: Array, bit_count: Array) -> Self:
        """Return the address of the next round."""
        bit, carry = _add_carry(self.bit, jnp.bool_(True), bit_count)
        position, carry = _add_carry(self.position, carry, arm_count)
        receiver, carry = _add_carry(self.receiver, carry, receiver_count)
        return type(self)(self.sender + carry.astype(jnp.int32), receiver, position, bit)


class SICMMABAgent(Struct):
    """The state of one agent of `SICMMAB`. Agents and arms are active until they are assigned, or an arm rejected."""

    stage: Array
    positions: Array
    """int32 [K]: the position of each active arm, and -1 for the others. In exploitation, that of each accepted arm."""
    position: Array
    """The position of the arm of the next pull."""
    external_rank: Array
    """The position that the agent fixed in the initialization, or -1 if it has none yet."""
    rank: Array
    """The agent's index among the active agents, which the paper calls its internal rank."""
    estimated_agent_count: Array
    """The estimate of the initial number of agents, or 0 in the initialization."""
    agent_count: Array
    """The number of active agents."""
    arm_count: Array
    """The number of active arms."""
    phase: Array
    exploration_end: Array
    """The last round of this phase's exploration. It can wrap around to a negative number only beyond the horizon."""
    phase_sums: ops.CompensatedSum
    """[K]: the agent's reward sums in this phase's exploration, with rewards mapped to [0, 1]."""
    sent_sums: Array
    """int32 [K]: the rounded `phase_sums` of the latest finished exploration."""
    address: BitAddress
    pooled_sums: Array
    """int32 [K]: the agent's own `sent_sums` and those that it has decoded, over all phases."""
    pooled_count: Array
    """The number of samples of each active arm, over all agents and finished phases."""


class SICMMAB(DecentralizedAlgorithm[SICMMABAgent]):
    """Agents run one successive accept-reject algorithm together, and share their reward sums by colliding on purpose.

    This is the algorithm of Boursier and Perchet (NeurIPS 2019), as their code implements it. We did not read the
    paper. Agents know the horizon T, but not their number M. Below, M and K count the agents that have no final arm
    and the arms that are neither accepted nor rejected.

    1. For `fixation_rounds`, an agent pulls uniformly until a pull has no collision, and then stays on that arm, j.
    2. For 2K rounds, it stays for 2j rounds and then moves up one arm per round. It meets every other agent once, so
       its collisions give M, and those while staying give its rank.
    3. In phase p, from ceil(log2 M) on, each agent cycles through the arms 2^(p+1) times, offset by its rank.
    4. Each agent in turn then sends each other agent its reward sum of each arm in p + 2 bits. Every agent pulls the
       arm of its rank, except that the sender pulls the receiver's arm for a 1. This takes M (M-1) K (p+2) rounds.
    5. With n pooled samples per arm, the intervals are mean ± sqrt(exploration * ln T / n). An arm is rejected if it
       lies below M others, and accepted if it lies above K - M others. The agents of the lowest ranks keep the
       accepted arms, and the others continue with step 3.

    These choices are ours. Bounded rewards other than 0 and 1 are mapped to [0, 1], and each sum is rounded at random,
    without bias. An agent that finds no arm in step 1 takes that of its last pull. The agents can then disagree on M or
    on their ranks, and the run can have linear regret. An estimate of M is at most K.

    The algorithm requires `collisions`, bounded rewards, equal arm sets and agents that are always active. Its result
    has the additional variables `fixed_agents` and `wrong_estimates`. The bits are not counted as messages: their cost
    is the regret of step 4.

    Args:
        exploration: The constant in the radius, at least 0.
        fixation_rounds: The length of step 1, at least 1. The default is ceil(e K ln T).
    """

    exploration: float = parameter(2.0, at_least=0)
    fixation_rounds: Leaf = parameter(None, at_least=1, kind=int, tuned=False)

    def check(self, spec: ProblemSpec) -> None:
        super().check(spec)
        validate_identical_agents(self, spec)
        spec.rewards.validate_bounded(self)

    def prepare(self, spec: ProblemSpec) -> Algorithm:
        prepared = super().prepare(spec)
        if self.fixation_rounds is not None:
            return prepared
        round_count = math.ceil(math.e * int(spec.arm_sets[0].sum()) * math.log(spec.horizon))
        return prepared.replace(fixation_rounds=np.int32(max(round_count, 1)))

    def init(self, spec: ProblemSpec, draws: ops.RandomStream) -> SICMMABAgent:
        zero, zeros = jnp.int32(0), jnp.zeros(spec.shape[1], jnp.int32)

        def init_agent(is_present: Array, draws: ops.RandomStream) -> SICMMABAgent:
            return SICMMABAgent(
                stage=jnp.where(is_present, INITIALIZATION, EXPLOITATION),
                positions=enumerate_arms(spec.arm_sets[0]),
                position=draw_position(draws, spec.arm_counts[0]),
                external_rank=jnp.int32(-1),
                rank=zero,
                estimated_agent_count=zero,
                agent_count=jnp.int32(1),
                arm_count=spec.arm_counts[0],
                phase=zero,
                exploration_end=zero,
                phase_sums=ops.CompensatedSum.zeros(spec.shape[1:], spec.rewards.dtype),
                sent_sums=zeros,
                address=BitAddress.zeros(),
                pooled_sums=zeros,
                pooled_count=zero,
            )

        return jax.vmap(init_agent)(spec.present, split_agent_draws(draws, spec))

    def choose(self, state: SICMMABAgent, context: RoundContext) -> Array:
        return _find_arms(state)

    def learn(self, state: SICMMABAgent, context: RoundContext, samples: Samples) -> tuple[SICMMABAgent, None]:
        spec, time = context.facts, context.time
        draws = split_agent_draws(context.draws, spec)
        state = jax.vmap(_advance_exploration)(state, samples.arms, spec.rewards.normalize(samples.rewards))
        state = update_agents_if(state.stage == COMMUNICATION, _advance_communication, state, samples.collided)

        def run_rare_updates(state: SICMMABAgent) -> SICMMABAgent:
            initialize = functools.partial(self._advance_initialization, time=time)
            state = update_agents_if(state.stage == INITIALIZATION, initialize, state, samples.collided, draws)
            state = update_agents_if(_is_exploration_finished(state, time), _start_communication, state, draws)
            finish_phase = functools.partial(_finish_phase, time=time, level=compute_level(self.exploration, spec))
            return update_agents_if(_is_communication_finished(state), finish_phase, state)

        is_due = _is_exploration_finished(state, time) | _is_communication_finished(state)
        is_due |= state.stage == INITIALIZATION
        return lax.cond(is_due.any(), run_rare_updates, lambda unchanged: unchanged, state), None

    def get_fixed_arms(self, state: SICMMABAgent, spec: ProblemSpec) -> tuple[Array, Array]:
        return (state.stage == EXPLOITATION).all(), _find_arms(state)

    def report(self, state: SICMMABAgent, spec: ProblemSpec) -> dict[str, Array]:
        return report_agents(spec, state.stage == EXPLOITATION, state.estimated_agent_count)

    def _advance_initialization(
        self, agent: SICMMABAgent, has_collided: Array, draws: ops.RandomStream, time: Array
    ) -> SICMMABAgent:
        """Run one round of steps 1 and 2."""
        step = time - self.fixation_rounds  # It is negative in step 1.
        is_fixing = (agent.external_rank < 0) & (~has_collided | (step == -1))
        external_rank = jnp.where(is_fixing, agent.position, agent.external_rank)
        is_counted = has_collided & (step >= 0)
        agent_count = jnp.minimum(agent.agent_count + is_counted.astype(jnp.int32), agent.arm_count)
        rank = jnp.minimum(agent.rank + (is_counted & (step < 2 * external_rank)).astype(jnp.int32), agent_count - 1)

        position, _ = _add_carry(agent.position, step + 1 >= 2 * external_rank, agent.arm_count)
        position = jnp.where(external_rank < 0, draw_position(draws.select_round(time + 1), agent.arm_count), position)
        agent = agent.replace(position=position, external_rank=external_rank, rank=rank, agent_count=agent_count)

        first_phase = 32 - lax.clz(agent_count - 1)
        exploring_agent = _start_exploration(agent.replace(estimated_agent_count=agent_count, phase=first_phase), time)
        return select_changed(step + 1 == 2 * agent.arm_count, exploring_agent, agent)


def _add_carry(digit: Array, carry: Array, base: Array) -> tuple[Array, Array]:
    """Add the boolean `carry` to `digit`, modulo `base`. Return the new digit, and whether it wrapped around."""
    digit = digit + carry.astype(jnp.int32)
    return jnp.where(digit == base, 0, digit), digit == base


def _find_arms(agents: SICMMABAgent) -> Array:
    return jax.vmap(find_arm)(agents.positions, agents.position)


def _is_exploration_finished(agents: SICMMABAgent, time: Array) -> Array:
    return (agents.stage == EXPLORATION) & (agents.exploration_end == time)


def _is_communication_finished(agents: SICMMABAgent) -> Array:
    return (agents.stage == COMMUNICATION) & ((agents.address.sender == agents.agent_count) | (agents.agent_count == 1))


def _start_exploration(agent: SICMMABAgent, time: Array) -> SICMMABAgent:
    """Start step 3 in the round after `time`."""
    exploration_end = time + (agent.arm_count << (agent.phase + 1))
    return agent.replace(stage=jnp.int32(EXPLORATION), position=agent.rank, exploration_end=exploration_end)


def _advance_exploration(agent: SICMMABAgent, arm: Array, reward: Array) -> SICMMABAgent:
    """Run one round of step 3. An agent in another stage is unchanged."""
    is_exploring = agent.stage == EXPLORATION
    is_sampled = ops.one_hot(jnp.where(is_exploring, arm, -1), len(agent.positions))
    position, _ = _add_carry(agent.position, is_exploring, agent.arm_count)
    return agent.replace(position=position, phase_sums=agent.phase_sums.add(jnp.where(is_sampled, reward, 0)))


def _start_communication(agent: SICMMABAgent, draws: ops.RandomStream) -> SICMMABAgent:
    """Round and reset the sums of this phase, and start step 4."""
    sums = agent.phase_sums.value
    sent_sums = sums.astype(jnp.int32)
    if jnp.issubdtype(sums.dtype, jnp.floating):
        is_rounded_up = draws.uniform("rounding", ops.indices(len(sums))) < sums - jnp.trunc(sums)
        sent_sums += is_rounded_up.astype(jnp.int32)
    agent = agent.replace(
        stage=jnp.int32(COMMUNICATION),
        phase_sums=ops.CompensatedSum.zeros(sums.shape, sums.dtype),
        sent_sums=sent_sums,
        address=BitAddress.zeros(),
        pooled_sums=agent.pooled_sums + sent_sums,
    )
    return _send_bit(agent)


def _send_bit(agent: SICMMABAgent) -> SICMMABAgent:
    """Select the next arm in step 4: the receiver's if this agent sends a 1, and otherwise its own."""
    address = agent.address
    sent_sum = jnp.where(agent.positions == address.position, agent.sent_sums, 0).max()
    sends_one = (address.sender == agent.rank) & ((sent_sum >> address.bit) & 1 == 1)
    receiver_rank = address.receiver + (address.receiver >= agent.rank).astype(jnp.int32)
    return agent.replace(position=jnp.where(sends_one, receiver_rank, agent.rank))


def _advance_communication(agent: SICMMABAgent, has_collided: Array) -> SICMMABAgent:
    """Decode a collision in another agent's turn as a 1, and continue with the next bit."""
    address = agent.address
    bit_value = (has_collided & (address.sender != agent.rank)).astype(jnp.int32) << address.bit
    agent = agent.replace(
        pooled_sums=agent.pooled_sums + jnp.where(agent.positions == address.position, bit_value, 0),
        address=address.increment(agent.agent_count - 1, agent.arm_count, agent.phase + 2),
    )
    return _send_bit(agent)


def _finish_phase(agent: SICMMABAgent, time: Array, level: Array) -> SICMMABAgent:
    """Run step 5, with the `level` from `compute_level`."""
    pooled_count = agent.pooled_count + (agent.agent_count << (agent.phase + 1))
    is_active, sums = agent.positions >= 0, agent.pooled_sums
    # All active arms have the same count, so the intervals can be compared through exact differences of sums.
    is_above = (sums[:, None] - sums[None, :]).astype(float) > 2 * jnp.sqrt(level * pooled_count.astype(float))
    is_above &= is_active[:, None] & is_active[None, :]
    is_accepted = is_active & (ops.count_true(is_above, 1) >= agent.arm_count - agent.agent_count)
    is_rejected = ops.count_true(is_above, 0) >= agent.agent_count

    accepted_count, remains_active = ops.count_true(is_accepted), is_active & ~is_accepted & ~is_rejected
    exploiting_agent = agent.replace(
        stage=jnp.int32(EXPLOITATION), positions=enumerate_arms(is_accepted), position=agent.rank
    )
    remaining_agent = agent.replace(
        positions=enumerate_arms(remains_active),
        rank=agent.rank - accepted_count,
        agent_count=agent.agent_count - accepted_count,
        arm_count=ops.count_true(remains_active),
        phase=agent.phase + 1,
        pooled_count=pooled_count,
    )
    return select_changed(agent.rank < accepted_count, exploiting_agent, _start_exploration(remaining_agent, time))
