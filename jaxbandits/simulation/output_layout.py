"""The names, dimensions, shapes and dtypes of the variables that a job records."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandits.core.types import PyTree
from jaxbandits.engine.tracing import TracedProcess
from jaxbandits.processes.faults import FAULT_METRIC
from jaxbandits.results.result import CORRUPTION, METRICS

BYTES_PER_ENTRY = 8
CASE_DIMENSION = "case index"
"""The first dimension of an unlabelled dataset. It is not an identifier, so no metric can have this name."""


class VariableSpec(NamedTuple):
    """One recorded variable. `dims` and `shape` omit the case, the run and the time."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: type
    """`np.int64` or `np.float64`."""
    is_curve: bool
    """Whether it is recorded at every recording time, as opposed to once at the end."""


@dataclasses.dataclass(frozen=True)
class OutputLayout:
    """The output arrays of a job. A variable whose shape depends on the instance has the largest of its shapes."""

    variables: dict[str, VariableSpec]
    """Starts with the standard curves."""
    case_count: int
    run_count: int
    time_count: int
    running_statistics: bool
    """Whether to keep only each curve's mean and standard deviation over the runs, and each run's final value."""

    @classmethod
    def from_processes(
        cls,
        processes: Iterable[TracedProcess],
        shape: tuple[int, int, int],
        axes: Mapping[str, str],
        running_statistics: bool,
    ) -> Self:
        """Combine the metrics of several processes.

        Args:
            processes: The traced process of each batch.
            shape: The numbers of cases, of runs per case, and of recording times.
            axes: The space-separated dimensions of some variables. Any other gets `<name>_0`, `<name>_1`, and so on.
            running_statistics: See the field.
        """
        processes = list(dict.fromkeys(processes))
        variables: dict[str, VariableSpec] = {}
        for traced in processes:
            for name, value in traced.row_shapes.items():
                _add_variable(variables, name, value, axes, is_curve=True)
            for name, value in traced.final_shapes.items():
                if name != FAULT_METRIC:
                    _add_variable(variables, name, value, axes, is_curve=False)
        for name, variable in variables.items():
            # A count is NaN for the algorithms that do not report it, but the corruption without an adversary is 0.
            is_universal = all(name in traced.row_shapes or name in traced.final_shapes for traced in processes)
            if name != CORRUPTION and not is_universal:
                variables[name] = variable._replace(dtype=np.float64)
        standard_curves = {name: variables[name] for name in METRICS if name in variables}
        return cls(standard_curves | variables, *shape, running_statistics)

    @property
    def entries_per_run(self) -> int:
        """The number of values that are stored for each run."""
        return sum(math.prod(self.get_row_shape(name)) for name in self.variables)

    @property
    def byte_count(self) -> int:
        """The total size of the arrays."""
        return BYTES_PER_ENTRY * self.case_count * self.run_count * self.entries_per_run

    def has_time_axis(self, name: str) -> bool:
        """Return whether a variable is stored at every recording time."""
        return self.variables[name].is_curve and not self.running_statistics

    def get_row_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape that a variable has in one run."""
        shape = self.variables[name].shape
        return (self.time_count, *shape) if self.has_time_axis(name) else shape


def _add_variable(
    variables: dict[str, VariableSpec], name: str, value: PyTree, axes: Mapping[str, str], is_curve: bool
) -> None:
    """Add a metric to `variables`, or widen the existing entry to hold it."""
    leaf = jax.tree.leaves(value)[0]
    dims = tuple(axes[name].split()) if name in axes else tuple(f"{name}_{axis}" for axis in range(leaf.ndim))
    dtype = np.float64 if jnp.issubdtype(leaf.dtype, jnp.floating) else np.int64
    existing = variables.setdefault(name, VariableSpec(dims, leaf.shape, dtype, is_curve))
    if (existing.dims, existing.is_curve) != (dims, is_curve):
        raise ValueError(
            f"metrics: {name!r} must have the same number of axes for all algorithms and instances, "
            "and must not be the name of a value that an algorithm reports"
        )
    if dtype is np.float64 or existing.shape != leaf.shape:
        variables[name] = existing._replace(shape=tuple(map(max, existing.shape, leaf.shape)), dtype=np.float64)
