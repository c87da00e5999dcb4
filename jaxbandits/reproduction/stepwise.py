"""A wrapper whose time counts the steps of another process, so that the engine can record every step."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Struct, iter_fields
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.engine.process import Process, Workload
from jaxbandits.processes.best_arm import BestArmProcess
from jaxbandits.processes.contextual import ContextualProcess
from jaxbandits.results.result import WAITING_TIME

TOTAL_PREFIX = "total_"
"""The prefix of the inner process's cumulative metrics."""
_DEFERRED_COSTS = ("messages", WAITING_TIME)


class StepwiseState(Struct):
    """The state of a `StepwiseProcess`."""

    time: Array
    """The number of steps taken."""
    done: Array
    inner: PyTree
    """The state of the inner process."""
    info: PyTree
    """The info that the last step returned."""


class StepwiseProcess(Process[StepwiseState]):
    """Takes one step of `process` per unit of time. It never fast-forwards, since a replay shows every round."""

    process: Process
    recording_times: Leaf
    """The inner process's recording times, which end its steps of many rounds."""

    @property
    def workload(self) -> Workload:
        return self.process.workload

    @property
    def needs_blas(self) -> bool:
        return self.process.needs_blas

    @property
    def needs_float64(self) -> Leaf:
        return self.process.needs_float64

    @property
    def phase_period(self) -> int | None:
        return None if self.process.phase_period is None else 1

    def init(self, key: Array) -> StepwiseState:
        inner = self.process.init(key)
        info_shapes = jax.eval_shape(self.process.advance, inner, key, jnp.int32(1))[1]
        return StepwiseState(jnp.int32(0), self._is_done(inner), inner, jax.tree.map(jnp.zeros_like, info_shapes))

    def advance(self, state: StepwiseState, key: Array, until: Array) -> tuple[StepwiseState, None]:
        next_time = jnp.where(self.recording_times > state.inner.time, self.recording_times, MAX_INT32).min()
        inner, info = self.process.advance(state.inner, key, next_time)
        return StepwiseState(state.time + 1, self._is_done(inner), inner, info), None

    def has_deferred_work(self, state: StepwiseState) -> Array:
        return self.process.has_deferred_work(state.inner)

    def run_deferred_work(self, state: StepwiseState, key: Array) -> StepwiseState:
        return state.replace(inner=self.process.run_deferred_work(state.inner, key))

    def get_required_capacity(self, state: StepwiseState) -> Array | None:
        return self.process.get_required_capacity(state.inner)

    def grow_capacity(self, capacity: int) -> Self:
        return self.replace(process=self.process.grow_capacity(capacity))

    def get_metrics(self, state: StepwiseState) -> dict[str, PyTree]:
        if isinstance(self.process, BestArmProcess):
            stopping = state.inner.learner.stopping
            return {"steps": state.time, f"{TOTAL_PREFIX}pulls": stopping.arm_pulls, "leader": stopping.answer}
        totals = {TOTAL_PREFIX + name: value for name, value in self.process.get_metrics(state.inner).items()}
        # The info of `advance` lacks the costs of the deferred work.
        fields = ((field.name, value) for field, value in iter_fields(state.info) if value is not None)
        info = {name: value for name, value in fields if name not in _DEFERRED_COSTS}
        if isinstance(self.process, ContextualProcess) and state.inner.waiting_time is not None:
            info[WAITING_TIME] = state.inner.waiting_time.in_round
        return {"steps": state.time, "end": state.inner.time, **info, **totals}

    def _is_done(self, inner: PyTree) -> Array:
        return self.process.can_fast_forward(inner) if isinstance(self.process, BestArmProcess) else inner.done
