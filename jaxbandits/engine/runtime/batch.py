"""Runs that share one compilation."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxbandits.core.jax_compat import use_precision
from jaxbandits.engine.backends.base import ProcessParameters, TileInputs
from jaxbandits.engine.backends.selection import BackendChoice
from jaxbandits.engine.devices import isolate_jax_config
from jaxbandits.engine.process import Process
from jaxbandits.engine.tracing import CompilationKey, get_leaf_dtype

SelectBackend = Callable[[CompilationKey, int], BackendChoice]
"""Chooses the backend for a process and a number of runs."""


class Batch:
    """A list of numbered runs, of processes that differ only in the values of their leaves.

    Args:
        processes: Pytrees of host arrays, all of one structure and shape.
        process_indices: For each run, the index of its process.
        run_numbers: For each run, the number that addresses its random draws.
        recording_times: In increasing order. The last one ends the runs.
        select_backend: Called once.
        forced_varies: For each leaf, whether to compile it as varying between runs even if it does not.
    """

    @isolate_jax_config()
    def __init__(
        self,
        processes: Sequence[Process],
        process_indices: np.ndarray,
        run_numbers: np.ndarray,
        recording_times: np.ndarray,
        select_backend: SelectBackend,
        forced_varies: Sequence[bool] = (),
    ) -> None:
        self.process_indices, self.run_numbers, self.recording_times = process_indices, run_numbers, recording_times
        self.first_step_budget: int | None = None
        """The steps in a tile's first call, once timed. Later rounds can be much cheaper."""
        x64 = jax.dtypes.canonicalize_dtype(float) == np.float64 or any(process.needs_float64 for process in processes)
        leaves, shapes, varies = [], [], []
        with use_precision(x64):
            for index, column in enumerate(zip(*map(jax.tree.leaves, processes), strict=True)):
                first = np.asarray(column[0])
                dtype = get_leaf_dtype(first)
                varies.append(bool(forced_varies and forced_varies[index]) or has_different_values(column))
                leaves.append((np.stack(column) if varies[-1] else first).astype(dtype, copy=False))
                shapes.append(jax.ShapeDtypeStruct(first.shape, dtype))
        self.parameters = ProcessParameters(leaves)
        key = CompilationKey.from_leaves(jax.tree.structure(processes[0]), shapes, varies, x64)
        self.backend, self.fallback_reason = select_backend(key, len(run_numbers))
        self.traced = self.backend.trace(key)

    def get_tile_inputs(self, runs: slice, seed: np.ndarray) -> TileInputs:
        """Return the inputs for a range of the batch's runs."""
        return TileInputs(self.parameters, seed, self.process_indices[runs], self.run_numbers[runs].astype(np.uint32))


def has_different_values(arrays: Sequence[Any]) -> bool:
    """Return whether any array differs from the first."""
    return any(array is not arrays[0] and not np.array_equal(array, arrays[0]) for array in arrays)
