"""Planning and executing runs. `simulate`, `identify`, tuning and replay all use these two functions."""

import functools
import json
from collections.abc import Mapping

import numpy as np
import xarray as xr

from jaxbandits.core import distributed
from jaxbandits.core.tracing_errors import translate_tracing_errors
from jaxbandits.engine.backends.selection import select_backend
from jaxbandits.engine.runtime.checkpoint import Checkpoint
from jaxbandits.engine.runtime.outputs import OutputDispatcher
from jaxbandits.engine.runtime.scheduler import TileScheduler
from jaxbandits.results.result import Result
from jaxbandits.serialization.encode import Provenance, describe_machine
from jaxbandits.simulation.cases import BoundCases
from jaxbandits.simulation.collector import Collector
from jaxbandits.simulation.options import JobOptions
from jaxbandits.simulation.output_layout import OutputLayout
from jaxbandits.simulation.plan import RunPlan, assign_batches

MACHINES = "machines"
"""An attribute of an unlabelled dataset: the set of each `Machine` that computed some of its runs."""


class Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C during a job.

    Attributes:
        result: The runs that all algorithms had finished, or None if there are none.
    """

    def __init__(self, result: Result | None) -> None:
        run_count = 0 if result is None else result.data.sizes["run"]
        super().__init__(f"{run_count:,} finished runs are kept in this exception's `result`")
        self.result = result


class ExecutionInterrupted(KeyboardInterrupt):
    """Raised by `execute_plan` on Ctrl-C. A caller that returns a `Result` labels `data` and raises `Interrupted`.

    Attributes:
        data: The unlabelled dataset of the runs that all cases had finished, or None if there are none.
    """

    def __init__(self, data: xr.Dataset | None) -> None:
        super().__init__()
        self.data = data


def create_plan(
    bound: BoundCases,
    recording_times: np.ndarray,
    options: JobOptions,
    *,
    axes: Mapping[str, str] | None = None,
    running_statistics: bool = False,
    provenance: Provenance | None = None,
) -> RunPlan:
    """Group the runs into batches, select their backends, and trace them.

    Args:
        bound: The cases and their processes.
        recording_times: In increasing order.
        options: The job's options.
        axes: The space-separated dimension names of some variables.
        running_statistics: As for `simulate`.
        provenance: The arguments that identify the job to a checkpoint and to other hosts. Without them, the job uses
            no checkpoint and is not compared between hosts.
    """
    with translate_tracing_errors():
        choose_backend = functools.partial(select_backend, options.backend, options.devices[0])
        assignments = assign_batches(bound, recording_times, choose_backend, options)
    batches = [assignment.batch for assignment in assignments]
    shape = len(bound.cases), bound.run_count, len(recording_times)
    layout = OutputLayout.from_processes([batch.traced for batch in batches], shape, axes or {}, running_statistics)
    identity = provenance.compute_job_identity(batches) if provenance and options.needs_job_identity else None
    return RunPlan(bound, assignments, layout, recording_times, identity)


def execute_plan(plan: RunPlan, options: JobOptions) -> xr.Dataset:
    """Compile and run all batches of a plan.

    Returns:
        A dataset over (`CASE_DIMENSION`, run, time, ...) without coordinates, with the attribute `MACHINES`.

    Raises:
        ExecutionInterrupted: On Ctrl-C, with the finished runs.
    """
    collector = Collector(plan)
    dispatcher = OutputDispatcher(plan.batches, collector)
    # A trial fixes its tile size only to reuse an XLA program. A CUDA kernel takes all runs in one launch.
    ignores_tile_size = options.is_trial and all(batch.backend.name == "cuda" for batch in plan.batches)
    scheduler = TileScheduler(
        dispatcher,
        options.devices,
        options.seed,
        tile_size=None if ignores_tile_size else options.tile_size,
        core_count=options.core_count,
        reserved_bytes=plan.layout.byte_count,
    )
    collector.allocate()  # After the scheduler has measured the free memory, from which it subtracts these bytes.

    machine, checkpoint = describe_machine(options.devices[0], plan.batches), None
    if plan.job_identity is not None:
        distributed.validate_same_job(json.dumps(plan.job_identity))
        checkpoint = Checkpoint(options.checkpoint, plan.job_identity, machine) if options.checkpoint else None
        distributed.barrier()  # Process 0 deletes stale temporary files before any process writes.

    is_interrupted, run_count = False, plan.layout.run_count
    try:
        scheduler.run(options.progress, checkpoint)
    except KeyboardInterrupt:
        is_interrupted = True
        if (first_unfinished := dispatcher.find_first_unfinished_run()) is not None:
            run_count = plan.count_runs_before(first_unfinished)
    if run_count == 0:
        raise ExecutionInterrupted(None)
    machines = {machine} if checkpoint is None else checkpoint.machines
    data = collector.to_dataset(run_count).assign_attrs({MACHINES: machines})
    if is_interrupted:
        raise ExecutionInterrupted(data)
    return data
