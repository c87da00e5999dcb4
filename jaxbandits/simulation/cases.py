"""Cases, and the processes that run them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jaxbandits.core.types import PyTree
from jaxbandits.engine.process import Process
from jaxbandits.simulation.instances import Instances

type Binder = Callable[[Any, list[Any]], Sequence[Process]]
"""Validates an algorithm against a list of instances, and returns one process per instance."""


class Case(NamedTuple):
    """One algorithm on one environment variant, both without sweeps, for consecutive runs."""

    label: Hashable
    """The algorithm's label. Cases with different labels never share a tile."""
    algorithm: PyTree
    variant_index: int
    """The index of the `EnvironmentVariant`."""
    first_run: int
    horizon: int | None = None
    """None if the runs continue to the last recording time."""
    description: str = ""
    """Names the instance and the swept values in messages, as in " on instance 'a' at alpha=2"."""


@dataclasses.dataclass(frozen=True)
class BoundCases:
    """Cases with the same number of runs, and their processes."""

    cases: Sequence[Case]
    run_count: int
    """The number of runs per case."""
    processes: list[Process]
    process_indices: list[np.ndarray]
    """For each case, indices into `processes`: one for all runs, or one per run."""
    instance_indices: list[int]
    """For each process, the index of its instance."""

    @classmethod
    def from_cases(cls, cases: Sequence[Case], run_count: int, instances: Instances, binder: Binder) -> Self:
        """Bind each algorithm to all of its instances, in one call of `binder`."""
        case_groups: defaultdict[Hashable, dict[int, np.ndarray]] = defaultdict(dict)
        for index, case in enumerate(cases):
            case_instances = instances.get_indices(case.variant_index, case.first_run, run_count)
            case_groups[case.label, id(case.algorithm)][index] = case_instances
        processes: list[Process] = []
        process_indices: dict[int, np.ndarray] = {}
        instance_indices: list[int] = []
        for group in case_groups.values():
            algorithm, required = cases[min(group)].algorithm, np.unique(np.concatenate(list(group.values())))
            for index, case_instances in group.items():
                process_indices[index] = len(processes) + np.searchsorted(required, case_instances)
            processes += binder(algorithm, instances.select(algorithm, required))
            instance_indices += required.tolist()
        ordered_indices = [process_indices[index] for index in range(len(cases))]
        return cls(cases, run_count, processes, ordered_indices, instance_indices)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join cases that were bound separately, with the same `Instances` and the same number of runs."""
        offsets = np.cumsum([0, *(len(part.processes) for part in parts[:-1])])
        return cls(
            [case for part in parts for case in part.cases],
            parts[0].run_count,
            [process for part in parts for process in part.processes],
            [indices + offset for part, offset in zip(parts, offsets, strict=True) for indices in part.process_indices],
            [index for part in parts for index in part.instance_indices],
        )

    @classmethod
    def from_process(cls, process: Process, run_number: int) -> Self:
        """Return a single run of a process that is already bound."""
        return cls([Case("", None, 0, run_number)], 1, [process], [np.zeros(1, int)], [0])

    def get_process_table(self) -> np.ndarray:
        """Return the index of each run's process, [case, run]."""
        return np.stack([np.broadcast_to(indices, self.run_count) for indices in self.process_indices])
