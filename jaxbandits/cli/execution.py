"""Running the command's jobs, always with a checkpoint."""

from collections.abc import Callable, Mapping
from pathlib import Path

import typer

from jaxbandits.cli.console import print_message, warn_on_failure
from jaxbandits.core import distributed
from jaxbandits.engine.runtime import checkpoint
from jaxbandits.results.result import Result

INTERRUPTED_EXIT_CODE = 130
"""128 + SIGINT, by shell convention."""


def run_jobs(
    jobs: Mapping[str, Callable[..., Result]],
    checkpoint_directory: Path,
    save_results: Callable[[dict[str, Result]], None],
) -> None:
    """Run jobs in order, print their tables, and save their results.

    Args:
        jobs: By job name, a function that takes the keyword `checkpoint` and runs the job.
        checkpoint_directory: Holds a checkpoint for each job. It is deleted once all results are saved.
        save_results: Called in process 0 with the results by job name.
    """
    results = {}
    for name, job in jobs.items():
        if name:
            print_message(f"\n[{name}]")
        try:
            results[name] = _run_with_checkpoint(job, checkpoint_directory / name)
        except KeyboardInterrupt:
            print_message(
                f"Interrupted. Progress is saved in {checkpoint_directory}; repeat the command to resume.",
                to_stderr=True,
            )
            raise typer.Exit(INTERRUPTED_EXIT_CODE) from None
        _print_summary(results[name])
    if distributed.is_primary_process():
        try:
            save_results(results)
        except OSError as error:
            raise OSError(
                f"{error}. The runs are kept in {checkpoint_directory}; repeat the command to save them"
            ) from error
        checkpoint.delete_checkpoint(checkpoint_directory)


def _run_with_checkpoint(job: Callable[..., Result], directory: Path) -> Result:
    is_new_checkpoint = not directory.exists()
    if not is_new_checkpoint:
        print_message(f"Found the checkpoint {directory}.", to_stderr=True)
    try:
        return job(checkpoint=directory)
    except KeyboardInterrupt:
        raise
    except BaseException:
        # An empty checkpoint of the failed job would make the corrected job fail the identity check.
        if is_new_checkpoint and not checkpoint.has_saved_work(directory):
            checkpoint.delete_checkpoint(directory)
        raise


def _print_summary(result: Result) -> None:
    with warn_on_failure("the table was not printed"):
        print_message(result)
    reasons = "; ".join(result.fallback_reason.splitlines())
    fallback_note = f" (CUDA was not used: {reasons})" if reasons else ""
    print_message(f"Backend: {result.backend}{fallback_note}", to_stderr=True)
