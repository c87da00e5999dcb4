"""The base class of algorithms that sample arms from fixed probabilities during an epoch, and learn at its end."""

import abc
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.algorithms.algorithm import Algorithm, validate_complete_graph, validate_full_sharing
from jaxbandits.algorithms.round_context import RoundContext
from jaxbandits.algorithms.samples import Samples
from jaxbandits.algorithms.traffic import SCALARS_PER_SUMMARY, Traffic, communicate_if
from jaxbandits.core.pytree import Struct
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import CategoricalTable, RandomStream, Tally, update_at

_MAX_EPOCH_LENGTH = 2.0**31 - 2**7
"""The largest float32 that fits in an int32. It exceeds every horizon."""


class EpochPlan(NamedTuple):
    """The length and the arm probabilities of one epoch."""

    length: Array
    """The number of rounds, which is rounded up: a scalar, or [M] if agents have independent epochs."""
    probabilities: Array
    """[M, K], or [K] if all agents use the same probabilities."""


class EpochState[MemoryT](Struct):
    """The current epoch. `number`, `start` and `end` are int32 arrays with the shape of `EpochPlan.length`."""

    number: Array
    """The epoch number m, from 1."""
    start: Array
    """The index of the first round."""
    end: Array
    """The index of the first round of the next epoch."""
    probabilities: Array
    """[M, K]."""
    sampling_tables: CategoricalTable
    """[M, ...]: `probabilities`, preprocessed for sampling."""
    seen: Tally
    """[M, K]: the samples of this epoch only, with rewards normalized to [0, 1]."""
    memory: MemoryT
    """The algorithm's summary of the earlier epochs."""

    @property
    def reward_sums(self) -> Array:
        """float [M, K]: the sum of the observed rewards in this epoch."""
        return self.seen.sums.value.astype(float)

    @property
    def expected_pulls(self) -> Array:
        """float [M, K]. Dividing by these instead of the actual pulls is what bounds the effect of corruption."""
        return self.probabilities * jnp.reshape(self.end - self.start, (-1, 1)).astype(float)


class EpochAlgorithm[MemoryT](Algorithm[EpochState[MemoryT]]):
    """Base class of algorithms that update their arm probabilities only between epochs.

    A subclass implements `init_memory`, `plan_epoch` and `update_memory`. With these hooks, `simulate` covers many
    rounds in one step where that is exact in distribution, and otherwise runs round by round.
    """

    sends_messages: ClassVar[bool] = True
    """False if agents run independent copies. Every array of the memory then has the leading axis [M]."""
    needs_equal_arm_sets: ClassVar[bool] = False

    @property
    def handles_agent_means(self) -> bool:
        return not self.sends_messages

    @abc.abstractmethod
    def init_memory(self, spec: ProblemSpec, draws: RandomStream) -> MemoryT:
        """Return the memory before the first epoch."""

    @abc.abstractmethod
    def plan_epoch(self, memory: MemoryT, number: Array, start: Array, spec: ProblemSpec) -> EpochPlan:
        """Return the plan of epoch `number`, which begins at round `start`."""

    @abc.abstractmethod
    def update_memory(self, epoch: EpochState[MemoryT], spec: ProblemSpec) -> MemoryT:
        """Return the memory after the completed `epoch`."""

    def compute_epoch_traffic(self, spec: ProblemSpec) -> Traffic:
        """Return the traffic at the end of an epoch. By default each agent broadcasts one summary per held arm."""
        scalars = SCALARS_PER_SUMMARY * spec.arm_counts * spec.degrees
        return Traffic.of(spec.degrees, scalars, spec.degrees > 0)

    def prepare(self, spec: ProblemSpec) -> Algorithm:
        name = type(self).__name__
        spec.rewards.validate_bounded(self)
        if not spec.always_active:
            raise ValueError(f"{name} assumes that every agent pulls in every round, but activity is set")
        if not self.sends_messages:
            return self
        if self.needs_equal_arm_sets:
            validate_full_sharing(self, spec)
        validate_complete_graph(self, spec)
        num_agents, num_arms = spec.shape
        if SCALARS_PER_SUMMARY * num_agents**2 * num_arms >= 2**32:
            raise ValueError(
                f"{name} broadcasts a summary of every arm, so 3 * num_agents^2 * num_arms must be below 2^32, "
                f"but num_agents={num_agents:,} and num_arms={num_arms:,}"
            )
        return super().prepare(spec)

    def init(self, spec: ProblemSpec, draws: RandomStream) -> EpochState[MemoryT]:
        zero = jnp.zeros(() if self.sends_messages else spec.shape[:1], jnp.int32)
        return self._start_epoch(self.init_memory(spec, draws), zero + 1, zero, spec)

    def choose(self, state: EpochState[MemoryT], context: RoundContext) -> Array:
        return jax.vmap(CategoricalTable.sample_index)(state.sampling_tables, context.uniform("choice"))

    def learn(
        self, state: EpochState[MemoryT], context: RoundContext, samples: Samples
    ) -> tuple[EpochState[MemoryT], Traffic | None]:
        new_samples = Tally.of(samples.taken[:, None], context.facts.rewards.normalize(samples.rewards)[:, None])
        seen = update_at(state.seen, samples.arms, lambda tally: tally + new_samples)
        return self.advance_epochs(state.replace(seen=seen), context.time + 1, context.facts)

    def advance_epochs(
        self, state: EpochState[MemoryT], time: Array, spec: ProblemSpec
    ) -> tuple[EpochState[MemoryT], Traffic | None]:
        """Complete each epoch that ends at `time` and start its successor. `time` is a scalar or [M]."""
        has_ended = state.end == time

        def select_ended_rows(new: Array, old: Array) -> Array:
            return jnp.where(has_ended.reshape(-1, *[1] * (new.ndim - 1)), new, old)

        def start_next_epoch(state: EpochState[MemoryT]) -> tuple[EpochState[MemoryT], Traffic]:
            next_state = self._start_epoch(self.update_memory(state, spec), state.number + 1, state.end, spec)
            if self.sends_messages:
                return next_state, self.compute_epoch_traffic(spec)
            return jax.tree.map(select_ended_rows, next_state, state), Traffic.none(spec)

        state, traffic = communicate_if(has_ended.any(), start_next_epoch, state, spec)
        return state, traffic if self.sends_messages else None

    def report(self, state: EpochState[MemoryT], spec: ProblemSpec) -> dict[str, Array]:
        return {"epochs": jnp.where(spec.present, state.number, MAX_INT32).min() - 1}

    def get_warning(self, final_metrics: dict[str, np.ndarray]) -> str | None:
        unfinished_fraction = np.mean(final_metrics["epochs"] == 0)
        if not unfinished_fraction:
            return None
        return (
            f"its first epoch outlasts the horizon in {unfinished_fraction:.0%} of the runs, so those runs never "
            "update their arm probabilities; decrease multiplier or increase horizon"
        )

    def _start_epoch(self, memory: MemoryT, number: Array, start: Array, spec: ProblemSpec) -> EpochState[MemoryT]:
        length, probabilities = self.plan_epoch(memory, number, start, spec)
        # A NaN length would convert to 0, and the run would never end. `fmin` replaces it with the maximum.
        rounded_length = jnp.maximum(jnp.fmin(jnp.ceil(length.astype(float)), _MAX_EPOCH_LENGTH), 1).astype(jnp.int32)
        # An integer length is used as it is, because float32 would round it above 2^24.
        end = start + jnp.minimum(length if length.dtype == jnp.int32 else rounded_length, MAX_INT32 - start)
        probabilities = jnp.broadcast_to(probabilities, spec.shape)
        seen = Tally.zeros(spec.shape, spec.rewards.dtype)
        sampling_tables = jax.vmap(CategoricalTable.from_weights)(probabilities)
        return EpochState(number, start, end, probabilities, sampling_tables, seen, memory)
