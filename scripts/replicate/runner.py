"""Running the report's jobs, and drawing its figures."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

import jaxbandits as jb
from jaxbandits.cli.outputs import save_figure
from jaxbandits.experiments import experiment
from jaxbandits.experiments.job_spec import JobSpec


@dataclasses.dataclass(frozen=True)
class Runner:
    """Every job has a checkpoint, so an interrupted report resumes."""

    checkpoint_directory: Path
    figure_directory: Path

    def run(self, name: str, job: JobSpec, **changes: Any) -> jb.Result:
        """Run a job, with some arguments changed."""
        return job.run(checkpoint=self.checkpoint_directory / name, **changes)

    def run_bundled(self, name: str) -> dict[str, jb.Result]:
        """Run a bundled experiment as the command does, and draw its figure."""
        spec = read_bundled(name)
        results = {key: self.run(f"{name}-{key}", job) for key, job in spec.jobs.items()}
        self.save_figure(name, functools.partial(spec.plot, results) if spec.panels else results[""].plot)
        return results

    def save_figure(self, name: str, create_figure: Callable[[], Any]) -> None:
        """Save a figure for the manual."""
        save_figure(create_figure, [self.figure_directory / f"{name}.png"])


def read_bundled(name: str) -> experiment.Experiment:
    """Read a bundled experiment."""
    return experiment.read_experiment(experiment.list_bundled_experiments()[name])


def get_final_values(result: jb.Result, metric: str, **labels: Any) -> dict[Any, xr.DataArray]:
    """Return each algorithm's final values."""
    values = result.data[metric].sel(labels).isel(time=-1, missing_dims="ignore")
    return {label: values.sel(algorithm=label) for label in values.algorithm.values.tolist()}
