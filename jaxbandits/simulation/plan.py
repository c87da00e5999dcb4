"""The plan of a job: all runs of all cases, grouped into batches that share a compilation."""

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxbandits.core.padding import get_padding_key, pad_to_common_shape
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.engine.process import Process
from jaxbandits.engine.runtime.batch import Batch, SelectBackend, has_different_values
from jaxbandits.simulation.cases import BoundCases, Case
from jaxbandits.simulation.options import JobOptions
from jaxbandits.simulation.output_layout import OutputLayout
from jaxbandits.simulation.trial_batches import extend_first_launch, find_forced_varies, generalize_process

_MIN_SEPARATE_BATCH_RUNS = 64
_MAX_VARYING_BYTES = 1024
"""Processes that differ in larger arrays get separate batches, which store those arrays once instead of per run."""
_RUN_BLOCK_SIZE = 512
"""A batch interleaves its cases in blocks of this many runs, so that a tile's runs tend to fast-forward together."""


class BatchAssignment(NamedTuple):
    """A batch, and the output rows of its runs."""

    batch: Batch
    rows: np.ndarray
    """For each run of the batch, its index into the flattened [case, run] axes."""
    first_case: Case
    """All cases of the batch have the label and the horizon of this one."""


@dataclasses.dataclass(frozen=True)
class RunPlan:
    """Everything that `execute_plan` needs. The batches are traced, but nothing is compiled or allocated."""

    bound: BoundCases
    assignments: list[BatchAssignment]
    layout: OutputLayout
    recording_times: np.ndarray
    job_identity: dict[str, object] | None
    """The JSON values that a checkpoint and other hosts must agree with, or None if nothing is compared."""

    @property
    def batches(self) -> list[Batch]:
        """The batch of each assignment."""
        return [assignment.batch for assignment in self.assignments]

    def count_runs_before(self, run_number: int) -> int:
        """Return the number of runs that every case has before `run_number`."""
        return max(0, run_number - max(case.first_run for case in self.bound.cases))


def assign_batches(
    bound: BoundCases, recording_times: np.ndarray, select_backend: SelectBackend, options: JobOptions
) -> list[BatchAssignment]:
    """Group all runs of all cases into batches, and trace each batch."""
    if options.is_trial:
        bound = dataclasses.replace(bound, processes=list(map(generalize_process, bound.processes)))
    process_table = bound.get_process_table()
    run_counts = np.bincount(process_table.ravel(), minlength=len(bound.processes))
    groups = _group_processes(bound, run_counts, options)

    group_indices = np.zeros(len(bound.processes), int)
    for group_index, group in enumerate(groups):
        group_indices[group] = group_index
    blocks = np.arange(bound.run_count) // _RUN_BLOCK_SIZE
    sorted_rows = np.argsort((group_indices[process_table] * (blocks[-1] + 1) + blocks).ravel(), kind="stable")
    group_ends = np.cumsum([run_counts[group].sum() for group in groups])

    first_runs, assignments = np.array([case.first_run for case in bound.cases]), []
    for group, rows in zip(map(sorted, groups), np.split(sorted_rows, group_ends[:-1]), strict=True):
        case_indices, run_offsets = np.divmod(rows, bound.run_count)
        first_case = bound.cases[case_indices[0]]
        batch = Batch(
            pad_to_common_shape([bound.processes[index] for index in group]),
            np.searchsorted(group, process_table.flat[rows]),
            first_runs[case_indices] + run_offsets,
            recording_times[recording_times <= (first_case.horizon or MAX_INT32)],
            select_backend,
            find_forced_varies(bound.processes[group[0]]) if options.is_trial else (),
        )
        if options.is_trial:
            extend_first_launch(batch)
        assignments.append(BatchAssignment(batch, rows, first_case))
    return assignments


def _group_processes(bound: BoundCases, run_counts: np.ndarray, options: JobOptions) -> list[list[int]]:
    """Return the process indices of each batch, given the number of runs of each process."""
    compatible: defaultdict[Hashable, list[int]] = defaultdict(list)
    visited: set[int] = set()
    for case, indices in zip(bound.cases, bound.process_indices, strict=True):
        for index in indices.tolist():
            if index not in visited:
                visited.add(index)
                process = bound.processes[index]
                key = case.label, case.horizon, bool(process.needs_float64), get_padding_key(process)
                compatible[key].append(index)
    groups = list(compatible.values())
    for keys in _get_split_keys(bound, options):
        groups = [subgroup for group in groups for subgroup in _split_group(group, keys, bound.processes, run_counts)]
    return groups


def _get_split_keys(bound: BoundCases, options: JobOptions) -> list[Sequence[int]]:
    """Return the keys of the processes by which batches may be split: their instances, and then their indices."""
    if options.is_trial and (options.backend == "cuda" or options.devices[0].platform != "cpu"):
        return []  # The batches would be launched in turn, and each is too small to fill a GPU.
    if options.is_trial and any(find_forced_varies(bound.processes[0])):
        return [bound.instance_indices]
    return [bound.instance_indices, range(len(bound.processes))]


def _split_group(
    group: list[int], keys: Sequence[int], processes: Sequence[Process], run_counts: np.ndarray
) -> list[list[int]]:
    """Split off the processes of each key that has enough runs, if large arrays differ between the keys."""
    by_key: defaultdict[int, list[int]] = defaultdict(list)
    for index in group:
        by_key[keys[index]].append(index)
    separate = [indices for indices in by_key.values() if run_counts[indices].sum() >= _MIN_SEPARATE_BATCH_RUNS]
    if not separate or len(by_key) == 1:
        return [group]
    columns = zip(*(jax.tree.leaves(processes[indices[0]]) for indices in by_key.values()), strict=True)
    if sum(np.asarray(column[0]).nbytes for column in columns if has_different_values(column)) <= _MAX_VARYING_BYTES:
        return [group]
    remainder = sorted(set(group).difference(*separate))
    return [*separate, remainder] if remainder else separate
