"""The contract between the engine and the simulations that it executes."""

import abc
import enum
from typing import Any, ClassVar, Self

from jax import Array, lax

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf, PyTree

type State = Any
"""The state of any process: a pytree with an int32 scalar `time`, the completed rounds, and a bool scalar `done`."""


class Workload(enum.Enum):
    """The data that dominates the cost of a step. It determines the memory layout and the size of a tile."""

    VECTORS = enum.auto()
    FEW_STEPS = enum.auto()
    """Vectors, in runs of so few steps that starting a tile of the usual size would cost more than computing it."""
    LOOKUPS = enum.auto()
    """Vectors, and a few entries of tables that are too large for any cache."""
    SMALL_MATRICES = enum.auto()
    LARGE_MATRICES = enum.auto()
    """Matrices so large that a single run saturates a CPU core."""

    @property
    def has_matrices(self) -> bool:
        """Whether each run's arrays should be contiguous in memory."""
        return self in (Workload.SMALL_MATRICES, Workload.LARGE_MATRICES)


class Process[StateT](Struct):
    """One run of one algorithm on one instance, as pure functions on arrays of fixed shapes.

    Every method receives the same `key`, which identifies the run. Random draws must be addressed by `state.time`, so
    that results do not depend on how the engine schedules the work.

    A subclass implements `init`, `advance` and `get_metrics`. It may also, in any combination:

    - cover many rounds in one `advance`, or stop early by setting `state.done`;
    - defer rare, expensive work, with `phase_period`, `has_deferred_work` and `run_deferred_work`;
    - switch to a cheaper step once learning has ended, with `can_fast_forward` and `fast_forward`;
    - start with small buffers and grow them, with `get_required_capacity` and `grow_capacity`.
    """

    lockstep: ClassVar[bool] = False
    """Whether `advance` covers exactly one round and no run stops early, so that the engine needs no per-run masks.

    `get_required_capacity` must then request capacity 16 steps in advance, and never for deferred work.
    """
    has_long_steps: ClassVar[bool] = False
    """Whether a step is so expensive that a GPU should evaluate the loop condition after each one."""

    @property
    def workload(self) -> Workload:
        """The data that dominates the cost of a step."""
        return Workload.VECTORS

    @property
    def needs_blas(self) -> bool:
        """Whether a step is dominated by products of large matrices, which a BLAS library computes fastest."""
        return False

    @property
    def needs_float64(self) -> Leaf:
        """Whether float32 would not be accurate enough."""
        return False

    @property
    def phase_period(self) -> int | None:
        """The number of `advance` calls between two calls of `run_deferred_work`, or None if no work is deferred."""
        return None

    @abc.abstractmethod
    def init(self, key: Array) -> StateT:
        """Return the state before the first round."""

    @abc.abstractmethod
    def advance(self, state: StateT, key: Array, until: Array) -> tuple[StateT, PyTree]:
        """Simulate at least one round without passing time `until`, and return `(state, info)`."""

    @abc.abstractmethod
    def get_metrics(self, state: StateT) -> dict[str, Any]:
        """Return the values to record at each recording time: arrays or `WideCounter`s, by name."""

    def get_final_metrics(self, state: StateT) -> dict[str, Any]:
        """Return the values to record once, at the end of the run."""
        return {}

    def has_deferred_work(self, state: StateT) -> Array:
        """Return whether `run_deferred_work` must precede the next `advance`. Required if `phase_period` is set."""
        raise NotImplementedError

    def run_deferred_work(self, state: StateT, key: Array) -> StateT:
        """Do the deferred work, which leaves `state.time` unchanged and clears `has_deferred_work`."""
        raise NotImplementedError

    def can_fast_forward(self, state: StateT) -> Array | None:
        """Return whether `fast_forward` may replace `advance` for the rest of the run, or None if it never may."""
        return None

    def fast_forward(self, state: StateT, key: Array, until: Array) -> StateT:
        """Return exactly the state that one or more calls of `advance` would, given that `can_fast_forward` holds."""
        raise NotImplementedError

    def get_required_capacity(self, state: StateT) -> Array | None:
        """Return the buffer capacity required by the next step: 0 if sufficient, None if buffers never grow."""
        return None

    def grow_capacity(self, capacity: int) -> Self:
        """Return a process with at least `capacity`, which differs from this one only in static fields.

        The engine migrates a state by copying each array into the leading corner of the new process's initial state.
        """
        raise NotImplementedError

    def step(self, state: StateT, key: Array, until: Array) -> tuple[StateT, PyTree]:
        """Call `advance`, then do any deferred work. Every schedule of the engine equals a sequence of these steps."""
        state, info = self.advance(state, key, until)
        if self.phase_period is not None:
            state = lax.cond(self.has_deferred_work(state), self.run_deferred_work, lambda state, _: state, state, key)
        return state, info
