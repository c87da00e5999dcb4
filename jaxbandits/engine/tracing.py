"""Tracing a process into the programs that a backend compiles."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array, lax

from jaxbandits.core.jax_compat import use_precision
from jaxbandits.core.pytree import count_bytes, has_user_code
from jaxbandits.core.retracing import bypass_trace_cache
from jaxbandits.engine.ir import uniformity
from jaxbandits.engine.ir.program import Program
from jaxbandits.engine.loops import Chunk, LoopConfig, create_records, run_chunk
from jaxbandits.engine.process import Process, State
from jaxbandits.ops.random import run_key

_MAX_SLOT_COUNT = 256
_RECORD_BYTES_PER_RUN = 2**14

_SEED = jax.ShapeDtypeStruct((2,), np.uint32)
_RUN_NUMBER = jax.ShapeDtypeStruct((), np.uint32)
_INTEGER = jax.ShapeDtypeStruct((), np.int32)


@dataclasses.dataclass(frozen=True)
class CompilationKey:
    """Everything about a process that its compiled code depends on. The values of its leaves are not part of it."""

    tree: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    varies: tuple[bool, ...]
    """Which leaves differ between the runs of a tile."""
    x64: bool
    fingerprint: str | None = None
    """What users' code computes. It may read globals that change between two jobs, as in a notebook."""

    @classmethod
    def from_leaves(cls, tree: Any, leaves: Sequence[jax.ShapeDtypeStruct], varies: Sequence[bool], x64: bool) -> Self:
        """Return the key of a process. If it contains users' code, this traces one step for the fingerprint."""

        def run_first_step(process: Process, seed: Array, until: Array) -> Any:
            key = run_key(seed, until)
            state, _ = process.step(process.init(key), key, until)
            can_fast_forward = process.can_fast_forward(state)
            skipped_state = None if can_fast_forward is None else process.fast_forward(state, key, until)
            return (
                state,
                can_fast_forward,
                skipped_state,
                process.get_required_capacity(state),
                process.get_metrics(state),
                process.get_final_metrics(state),
            )

        process, fingerprint = tree.unflatten(leaves), None
        if has_user_code(process):
            with use_precision(x64), bypass_trace_cache():
                fingerprint = Program.trace(run_first_step, process, _SEED, _INTEGER)[0].compute_fingerprint()
        return cls(tree, tuple(leaves), tuple(varies), x64, fingerprint)

    @property
    def process(self) -> Process:
        """The process, with a `ShapeDtypeStruct` for each leaf."""
        return self.tree.unflatten(self.leaves)

    def use_precision(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context to trace and to run in. It affects the calling thread only."""
        return use_precision(self.x64)

    def grow(self, capacity: int) -> Self:
        """Return the key of the process with at least that buffer capacity."""
        return dataclasses.replace(self, tree=jax.tree.structure(self.process.grow_capacity(capacity)))


def get_leaf_dtype(leaf: Any) -> np.dtype:
    """Return the dtype in which a host array enters a program, at the current precision."""
    dtype = np.asarray(leaf).dtype
    return jax.dtypes.canonicalize_dtype(float if dtype.kind == "f" else dtype)


class TracedProcess:
    """The programs of one run. The inputs of both start with the process leaves, the seed and the run number.

    Attributes:
        init_program: Returns the leaves of the initial state.
        advance_program: Also takes the state, the `Records` if `config.has_independent_runs`, the recording times,
            their count and the step budget. Returns the leaves of a `Chunk`.
        slot_count: The maximum number of recording times in one call.
    """

    def __init__(self, key: CompilationKey, config: LoopConfig) -> None:
        self.key, self.config, process = key, config, key.process

        # These functions are new each time, so that JAX cannot reuse a trace of code that has changed.
        def init(process: Process, seed: Array, run: Array) -> State:
            return process.init(run_key(seed, run))

        def advance(process: Process, seed: Array, run: Array, state: State, records: Any, *schedule: Array) -> Chunk:
            records = records or create_records(self.row_shapes, self.slot_count)
            return run_chunk(process, run_key(seed, run), state, records, *schedule, config=config)

        with key.use_precision(), bypass_trace_cache(key.fingerprint is not None):
            self.init_program, state = Program.trace(init, process, _SEED, _RUN_NUMBER)
            self.row_shapes = jax.eval_shape(lambda process, state: process.get_metrics(state), process, state)
            self.slot_count = int(
                np.clip(_RECORD_BYTES_PER_RUN // (count_bytes(self.row_shapes) or 1), 1, _MAX_SLOT_COUNT)
            )
            records = jax.eval_shape(lambda: create_records(self.row_shapes, self.slot_count))
            self.schedule_shapes = jax.ShapeDtypeStruct((self.slot_count,), np.int32), _INTEGER, _INTEGER
            arguments = state, records if config.has_independent_runs else None, *self.schedule_shapes
            self.advance_program, chunk = Program.trace(advance, process, _SEED, _RUN_NUMBER, *arguments)
        self.state_paths = [path for path, _ in jax.tree.leaves_with_path(state)]
        self.state_bytes = count_bytes(state)
        self.final_shapes = chunk.final_metrics
        self.chunk_tree = jax.tree.structure(chunk)
        self._artifacts: dict[Hashable, Any] = {}
        self._artifact_locks: dict[Hashable, threading.Lock] = {}

    def get_artifact[T](self, name: Hashable, build: Callable[[], T]) -> T:
        """Return what a backend derives from the programs. `build` runs once, and its result lives as long as they."""
        with self._artifact_locks.setdefault(name, threading.Lock()):
            if name not in self._artifacts:
                self._artifacts[name] = build()
        return self._artifacts[name]

    def find_varying_outputs(self, job_varies: Sequence[bool]) -> list[bool]:
        """Return which leaves of a `Chunk` can differ between runs, given which inputs of `init_program` do."""
        carry_count = len(self.advance_program.inputs) - len(job_varies) - len(self.schedule_shapes)
        carry_varies = uniformity.propagate_program(self.init_program, job_varies)
        carry_varies += [False] * (carry_count - len(carry_varies))
        while True:
            input_varies = [*job_varies, *carry_varies] + [False] * len(self.schedule_shapes)
            output_varies = uniformity.propagate_program(self.advance_program, input_varies)
            merged = uniformity.merge_flags(carry_varies, output_varies[:carry_count])
            if merged == carry_varies:
                return merged + output_varies[carry_count:]
            carry_varies = merged

    def embed_state(self, initial_state: Sequence[Any], smaller: Self, smaller_state: Sequence[Any]) -> list[Any]:
        """Return the leaves of `initial_state`, with those of a smaller process's state in their leading corners."""
        old_leaves = dict(zip(smaller.state_paths, smaller_state, strict=True))
        pairs = [(leaf, old_leaves.get(path, leaf)) for path, leaf in zip(self.state_paths, initial_state, strict=True)]
        return [old if old.shape == new.shape else _write_corner(new, old) for new, old in pairs]


trace_process = functools.lru_cache(maxsize=64)(TracedProcess)
"""Return the programs for a key and a loop configuration, tracing only the first time."""


@functools.partial(jax.jit, donate_argnums=0)
def _write_corner(array: Array, corner: Array) -> Array:
    return lax.dynamic_update_slice(array, corner, [0] * array.ndim)
