"""The plan of a job that returns a `Result`: its runs, its provenance, and the checks that precede the runs."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from jaxbandits.engine.devices import validate_host_memory
from jaxbandits.results.statistics import STATISTIC_SUFFIXES
from jaxbandits.results.storage import validate_text
from jaxbandits.serialization.encode import Provenance
from jaxbandits.simulation.cases import BoundCases
from jaxbandits.simulation.grid import SweepGrid
from jaxbandits.simulation.identity import compute_identity
from jaxbandits.simulation.instances import Instances
from jaxbandits.simulation.job import create_plan
from jaxbandits.simulation.options import JobOptions
from jaxbandits.simulation.output_layout import BYTES_PER_ENTRY, OutputLayout
from jaxbandits.simulation.plan import RunPlan

_INDEX_ENTRIES_PER_RUN = 6
"""The size of the index arrays that map each run to its process and its output row."""


@dataclasses.dataclass(frozen=True)
class GridPlan:
    """The runs of a `SweepGrid`, and what `label_dataset` needs to turn their outputs into the data of a `Result`."""

    run_plan: RunPlan
    grid: SweepGrid
    instances: Instances
    run_numbers: range
    provenance: Provenance
    code_identity: dict[str, object] | None
    """What `compute_identity` returns, or None if the job has no user code."""


def create_grid_plan(
    grid: SweepGrid,
    instances: Instances,
    bound: BoundCases,
    recording_times: np.ndarray,
    options: JobOptions,
    *,
    axes: Mapping[str, str],
    settings: Mapping[str, object],
) -> GridPlan:
    """Plan the runs of a grid, and reject a result that could not be held in memory or saved.

    Args:
        grid: The algorithms, environments and sweeps.
        instances: The instances of `grid.variants`.
        bound: `grid.cases`, bound to `instances`.
        recording_times: In increasing order.
        options: The job's options.
        axes: The space-separated dimension names of some variables.
        settings: The other arguments of `simulate` or `identify`, which the result stores.
    """
    run_settings = {"runs": options.run_count, "seed": options.seed, "first_run": options.first_run}
    provenance = Provenance.from_arguments({**grid.arguments, **run_settings, **settings})
    running_statistics = bool(settings.get("running_statistics"))
    run_plan = create_plan(
        bound, recording_times, options, axes=axes, running_statistics=running_statistics, provenance=provenance
    )
    validate_result_size(grid, options.run_count, len(recording_times), run_plan.layout.entries_per_run)
    validate_text(provenance.settings)
    _validate_variable_names(grid, run_plan.layout)
    known_keys = [batch.traced.key for batch in run_plan.batches]
    code_identity = compute_identity(grid, settings, options.seed, instances, known_keys) if provenance.code else None
    return GridPlan(run_plan, grid, instances, options.run_numbers, provenance, code_identity)


def validate_result_size(grid: SweepGrid, run_count: int, time_count: int, entries_per_run: int) -> None:
    """Raise a MemoryError if a result with `entries_per_run` values in each run does not fit in main memory."""
    cell_count, case_count = grid.cell_count, len(grid.cases)
    # If cells share cases, labelling copies the arrays, so both forms exist at once.
    row_count = cell_count + case_count if cell_count > case_count else cell_count
    entry_count = run_count * (entries_per_run * row_count + _INDEX_ENTRIES_PER_RUN * case_count)
    subject = f"the result of runs={run_count:,}"
    if time_count > 1:
        subject += f" at record={time_count:,} times"
    if grid.sweep_names:
        subject += f" for {cell_count:,} combinations of algorithms and swept values"
    remedy = 'reduce runs or metrics, or pass record="final" or running_statistics=True'
    validate_host_memory(BYTES_PER_ENTRY * entry_count, subject, remedy)


def _validate_variable_names(grid: SweepGrid, layout: OutputLayout) -> None:
    """Raise a ValueError if two of the result's variables and swept dimensions would have the same name."""
    sweep_names, variable_names = set(grid.sweep_names), set(layout.variables)
    statistic_names = {name + suffix for name in variable_names for suffix in STATISTIC_SUFFIXES}
    if layout.running_statistics and (conflicts := statistic_names & (sweep_names | variable_names)):
        raise ValueError(f"running_statistics adds a variable {conflicts.pop()!r}; rename that Sweep or metric")
    if conflicts := sweep_names & variable_names:
        raise ValueError(f"the result has a variable {conflicts.pop()!r}; give that Sweep another name")
