"""The base class of algorithms whose pulls follow a fixed schedule during a phase, and that learn at its end."""

import abc
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits import ops
from jaxbandits.algorithms.algorithm import Algorithm, validate_complete_graph
from jaxbandits.algorithms.rivals.assumptions import validate_identical_agents
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import Traffic, communicate_if
from jaxbandits.core.pytree import Struct
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.environments.spec import ProblemSpec

_MAX_BLOCK_LENGTH = 2.0**31 - 2**7
"""The largest float32 that fits in an int32. It exceeds every horizon."""


class Stage(NamedTuple):
    """A part of a phase, in which each agent pulls each of its `arms` `pull_count` times in a row, by arm index."""

    arms: Array
    """bool [M, K]."""
    pull_count: Array
    """A float scalar, which is rounded up."""


class PhaseSchedule(Struct):
    """The pulls of one phase: S stages of K blocks each, and then a default arm until the slowest agent is done."""

    boundaries: Array
    """int32 [M, S * K + 1]: block b, which is of arm b % K, covers the rounds from entry b up to entry b + 1."""
    default_arms: Array
    """int32 [M]."""
    end: Array
    """int32: the first round of the next phase, or `MAX_INT32` if no agent has a block."""

    @classmethod
    def from_stages(cls, stages: Sequence[Stage], default_arms: Array, start: Array) -> Self:
        """Return the schedule of a phase that begins in round `start`. Times saturate at `MAX_INT32`."""
        boundaries = [jnp.broadcast_to(start, (len(default_arms), 1))]
        for arms, pull_count in stages:
            # `fmin` replaces the NaN of an invalid traced parameter.
            length = jnp.clip(jnp.fmin(jnp.ceil(pull_count), _MAX_BLOCK_LENGTH), min=0).astype(jnp.int32)
            block_counts, stage_start = jnp.cumsum(arms, 1, dtype=jnp.int32), boundaries[-1][:, -1:]
            overflows = block_counts > (MAX_INT32 - stage_start) // jnp.maximum(length, 1)
            boundaries.append(jnp.where(overflows, MAX_INT32, stage_start + block_counts * length))
        end = boundaries[-1][:, -1].max()
        return cls(jnp.concatenate(boundaries, 1), default_arms, jnp.where(end > start, end, MAX_INT32))

    @property
    def is_empty(self) -> Array:
        """bool: whether all agents pull their default arms from the first round on."""
        return (self.boundaries[:, -1] == self.boundaries[:, 0]).all()

    def get_arms(self, time: Array, num_arms: int) -> Array:
        """Return the arms [M] of round `time`."""
        blocks = ops.count_true(self.boundaries[:, 1:] <= time, 1)
        return jnp.where(time < self.boundaries[:, -1], blocks % num_arms, self.default_arms)

    def count_pulls(self, start: Array, stop: Array, num_arms: int) -> Array:
        """Return the pulls [M, K] of the rounds from `start` up to `stop`, which lie in this phase."""
        times = jnp.clip(self.boundaries, start, stop)
        block_pulls = (times[:, 1:] - times[:, :-1]).reshape(len(times), -1, num_arms).sum(1, dtype=jnp.int32)
        return block_pulls + jnp.where(ops.one_hot(self.default_arms, num_arms), stop - times[:, -1:], 0)


class PhaseState[MemoryT](Struct):
    """The state of a `PhasedAlgorithm`."""

    phase_count: Array
    """int32: the number of completed phases."""
    upload_count: ops.WideCounter
    """The number of messages that agents have sent to the server."""
    schedule: PhaseSchedule
    seen: ops.Tally
    """[M, K]: each agent's own samples of all phases."""
    memory: MemoryT


class PhaseOutcome[MemoryT](NamedTuple):
    """The result of the exchange with the server at the end of a phase."""

    memory: MemoryT
    seen: ops.Tally
    """[M, K]: the samples that the agents keep."""
    upload_count: Array
    download_count: Array
    scalar_count: Array
    """The payload of all uploads and downloads."""


class PhasedAlgorithm[MemoryT](Algorithm[PhaseState[MemoryT]]):
    """Base class of algorithms whose agents follow a schedule, and exchange messages with a server between phases.

    With its three hooks, `simulate` covers many rounds in one step where that is exact in distribution, and otherwise
    runs round by round. The result has the variables `phases` and `uploads`.
    """

    handles_agent_means = True

    @abc.abstractmethod
    def init_memory(self, spec: ProblemSpec, draws: ops.RandomStream) -> MemoryT:
        """Return the memory before the first phase."""

    @abc.abstractmethod
    def plan_phase(self, memory: MemoryT, spec: ProblemSpec) -> tuple[Sequence[Stage], Array]:
        """Return the stages of the next phase, and the default arms [M]. A phase without pulls is the last."""

    @abc.abstractmethod
    def exchange_messages(self, memory: MemoryT, seen: ops.Tally, spec: ProblemSpec) -> PhaseOutcome[MemoryT]:
        """Complete a phase, after which the agents have the samples `seen` [M, K]."""

    def check(self, spec: ProblemSpec) -> None:
        validate_identical_agents(self, spec)
        validate_complete_graph(self, spec)

    def init(self, spec: ProblemSpec, draws: ops.RandomStream) -> PhaseState[MemoryT]:
        memory, seen = self.init_memory(spec, draws), ops.Tally.zeros(spec.shape, spec.rewards.dtype)
        schedule = PhaseSchedule.from_stages(*self.plan_phase(memory, spec), jnp.int32(0))
        return PhaseState(jnp.int32(0), ops.WideCounter.zeros(), schedule, seen, memory)

    def choose(self, state: PhaseState[MemoryT], context: RoundContext) -> Array:
        return state.schedule.get_arms(context.time, context.facts.shape[1])

    def learn(
        self, state: PhaseState[MemoryT], context: RoundContext, samples: Samples
    ) -> tuple[PhaseState[MemoryT], Traffic]:
        return self.add_samples(state, samples.own(context.facts.shape[1]), context.time + 1, context.facts)

    def add_samples(
        self, state: PhaseState[MemoryT], samples: ops.Tally, time: Array, spec: ProblemSpec
    ) -> tuple[PhaseState[MemoryT], Traffic]:
        """Add the `samples` [M, K] of the rounds before `time`, and start the next phase if this one ends then."""

        def start_next_phase(state: PhaseState[MemoryT]) -> tuple[PhaseState[MemoryT], Traffic]:
            outcome = self.exchange_messages(state.memory, state.seen, spec)
            schedule = PhaseSchedule.from_stages(*self.plan_phase(outcome.memory, spec), time)
            upload_count = state.upload_count.add(outcome.upload_count)
            traffic = Traffic.of(outcome.upload_count + outcome.download_count, outcome.scalar_count, spec.present)
            return PhaseState(state.phase_count + 1, upload_count, schedule, outcome.seen, outcome.memory), traffic

        # `get_fixed_arms` promises that the state no longer changes in the last phase.
        state = state.replace(seen=ops.select(state.schedule.is_empty, state.seen, state.seen + samples))
        return communicate_if(time == state.schedule.end, start_next_phase, state, spec)

    def get_fixed_arms(self, state: PhaseState[MemoryT], spec: ProblemSpec) -> tuple[Array, Array]:
        return state.schedule.is_empty, state.schedule.default_arms

    def report(self, state: PhaseState[MemoryT], spec: ProblemSpec) -> dict[str, Array | ops.WideCounter]:
        return {"phases": state.phase_count, "uploads": state.upload_count}


def compute_log_horizon(spec: ProblemSpec) -> Array:
    """Return ln max(T, 2), which is positive."""
    return jnp.log(jnp.maximum(spec.horizon, 2).astype(float))


def average_means(seen: ops.Tally, agents: Array) -> Array:
    """Return the unweighted average [K] of the sample means [M, K] of the agents in the mask `agents` [M]."""
    return jnp.where(agents[:, None], seen.means, 0).sum(0) / ops.count_true(agents).astype(float)
