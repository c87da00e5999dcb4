"""The subcommands. Typer derives their option names from the parameter names, and their help from the docstrings."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from jaxbandits.cli import outputs
from jaxbandits.cli.console import print_message, report_errors_and_warnings
from jaxbandits.cli.execution import run_jobs
from jaxbandits.cli.options import (
    BackendOption,
    ChooseOption,
    HorizonOption,
    MathOption,
    ModuleOption,
    ObjectiveOption,
    OutputDirectoryOption,
    OverwriteOption,
    ResultFileArgument,
    SeedOption,
    WidthOption,
    drop_unset,
    parse_assignments,
    parse_value,
    parse_width,
)
from jaxbandits.core.distributed import join_hosts
from jaxbandits.engine.backends.selection import BackendName
from jaxbandits.experiments.components import BASE_CLASSES, find_components
from jaxbandits.experiments.experiment import (
    Experiment,
    find_experiment_file,
    list_bundled_experiments,
    read_experiment,
)
from jaxbandits.experiments.job_spec import JobSpec
from jaxbandits.experiments.user_modules import import_user_code
from jaxbandits.reproduction.replay import replay
from jaxbandits.reproduction.rerun import extend, rerun
from jaxbandits.results import tables
from jaxbandits.results.loading import load
from jaxbandits.results.merging import merge
from jaxbandits.results.result import Result

app = typer.Typer(
    help="Simulate bandit algorithms that cooperate under limited communication.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DEFAULT_OUTPUT_DIRECTORY = Path("results")
_MULTI_HOST_PANEL = "Multi-host jobs"


@app.command("run")
def run_experiment(
    name_or_file: Annotated[
        str, Argument(help="A bundled experiment (see `list`), a TOML file, or a result file (.nc) to rerun.")
    ],
    runs: Annotated[int | None, Option(help="Number of independent runs. Default: the experiment's.")] = None,
    horizon: HorizonOption = None,
    budget: Annotated[int | None, Option(help="Maximum number of pulls per run of best-arm identification.")] = None,
    seed: SeedOption = None,
    first_run: Annotated[int | None, Option(help="Index of the first run, for one task of a job array.")] = None,
    sweep: Annotated[
        list[str] | None, Option(help="NAME=1,2,4 sweeps every field called NAME over these values. Repeatable.")
    ] = None,
    frontier: Annotated[
        str | None, Option(help="Plot the objective against this metric, such as messages, bits or waiting_time.")
    ] = None,
    objective: ObjectiveOption = None,
    running_statistics: Annotated[
        bool, Option("--running-statistics", help="Store statistics over runs instead of each run's curves.")
    ] = False,
    module: ModuleOption = None,
    out: OutputDirectoryOption = _DEFAULT_OUTPUT_DIRECTORY,
    backend: BackendOption = "auto",
    slurm: Annotated[
        bool, Option("--slurm", help="Distribute the job over the tasks of srun.", rich_help_panel=_MULTI_HOST_PANEL)
    ] = False,
    coordinator: Annotated[
        str | None, Option(help="HOST:PORT of process 0.", rich_help_panel=_MULTI_HOST_PANEL)
    ] = None,
    num_processes: Annotated[
        int | None, Option(help="Number of processes in the job.", rich_help_panel=_MULTI_HOST_PANEL)
    ] = None,
    process_id: Annotated[
        int | None, Option(help="Index of this process, from 0.", rich_help_panel=_MULTI_HOST_PANEL)
    ] = None,
) -> None:
    """Run an experiment, print its table, and save the result (.nc), the table and the figure.

    Progress is checkpointed, so the same command resumes after an interruption. Existing results are never replaced.
    """
    overrides = drop_unset(
        runs=runs,
        horizon=horizon,
        budget=budget,
        seed=seed,
        first_run=first_run,
        frontier=frontier,
        objective=objective,
        running_statistics=running_statistics or None,
    )
    with report_errors_and_warnings():
        if slurm or (coordinator, num_processes, process_id) != (None, None, None):
            join_hosts(coordinator, num_processes, process_id, slurm=slurm)
        path, code = find_experiment_file(name_or_file), import_user_code(module or ())
        output_name = path.stem + (f"-from-{first_run}" if first_run else "")
        if path.suffix == ".nc":
            if sweep or frontier or objective:
                raise ValueError(
                    f"--objective, --sweep and --frontier require an experiment file, got the result file {path}"
                )
            _run_and_save_job(functools.partial(rerun, path, code=code, backend=backend, **overrides), out, output_name)
            return
        experiment = read_experiment(path, code)
        jobs = {
            name: dataclasses.replace(job, **overrides).add_objective_functions(code)
            for name, job in experiment.jobs.items()
        }
        for field_name, text in parse_assignments(sweep, "--sweep").items():
            values = [parse_value(item) for item in text.split(",")]
            jobs = {name: job.add_sweep(field_name, values) for name, job in jobs.items()}
        panels = [] if sweep or frontier else experiment.panels
        _run_and_save_experiment(dataclasses.replace(experiment, jobs=jobs, panels=panels), out, output_name, backend)


@app.command("tune")
def tune_algorithm(
    name_or_file: Annotated[
        str, Argument(help="A bundled experiment or a TOML file, which gives the environment and the initial values.")
    ],
    algorithm: Annotated[str | None, Option(help="Label of the algorithm to tune, if there are several.")] = None,
    parameter: Annotated[
        list[str] | None, Option(help="A parameter to tune. Repeatable. Default: the real-valued hyperparameters.")
    ] = None,
    objective: ObjectiveOption = None,
    weight: Annotated[float | None, Option(help="Minimise the objective plus this multiple of the cost.")] = None,
    budget: Annotated[
        float | None, Option(help="Maximum expected cost, or maximum pulls per run of best-arm identification.")
    ] = None,
    cost: Annotated[str | None, Option(help="The metric of --weight and --budget. Default: messages.")] = None,
    steps: Annotated[int | None, Option(help="Number of gradient steps. Default: 40.")] = None,
    runs: Annotated[int | None, Option(help="Number of runs per gradient estimate. Default: 256.")] = None,
    horizon: HorizonOption = None,
    seed: SeedOption = None,
    module: ModuleOption = None,
    out: OutputDirectoryOption = _DEFAULT_OUTPUT_DIRECTORY,
    backend: BackendOption = "auto",
) -> None:
    """Tune one algorithm of an experiment, and compare the tuned and initial parameters on fresh runs."""
    tuning_overrides = drop_unset(
        algorithm=algorithm,
        parameters=parameter,
        objective=objective,
        weight=weight,
        budget=budget,
        cost=cost,
        steps=steps,
        runs=runs,
    )
    with report_errors_and_warnings():
        path, code = find_experiment_file(name_or_file), import_user_code(module or ())
        experiment = read_experiment(path, code)
        jobs = {
            name: JobSpec(
                job.algorithms,
                job.environment,
                horizon=job.horizon if horizon is None else horizon,
                runs=job.runs,
                seed=job.seed if seed is None else seed,
                metrics=job.metrics,
                budget=job.budget,
                objective=job.objective,
                tune=(job.tune or {}) | tuning_overrides,
            ).add_objective_functions(code)
            for name, job in experiment.jobs.items()
        }
        _run_and_save_experiment(Experiment(experiment.description, jobs, []), out, f"{path.stem}-tuned", backend)


@app.command("extend")
def extend_result(
    file: ResultFileArgument,
    runs: Annotated[int, Option(help="Number of runs to add.")],
    module: ModuleOption = None,
    out: Annotated[Path | None, Option(help="Output directory. Default: the directory of FILE.")] = None,
    backend: BackendOption = "auto",
) -> None:
    """Add runs to a saved result, and save all runs as a new result file."""
    with report_errors_and_warnings():
        result, code = load(file), import_user_code(module or ())
        output_name = f"{file.stem}-{result.data.sizes['run'] + runs}-runs"
        job = functools.partial(extend, result, runs, code=code, backend=backend)
        _run_and_save_job(job, out or file.parent, output_name)


@app.command("merge")
def merge_results(
    files: Annotated[list[Path], Argument(help="Result files with disjoint runs of the same job.")],
    out: Annotated[Path, Option(help="Output file (.nc).")],
    overwrite: OverwriteOption = False,
) -> None:
    """Merge the results of a job array."""
    with report_errors_and_warnings():
        result = merge(files)
        try:
            result.save(out, overwrite=overwrite)
        except FileExistsError:
            raise outputs.create_exists_error(out) from None
        print_message(f"{result}\n\nSaved {out}")


@app.command("replay")
def replay_run(
    file: ResultFileArgument,
    run: Annotated[int, Option(help="Index of the run.")],
    choose: ChooseOption = None,
    start: Annotated[int, Option(help="First round to record.")] = 0,
    stop: Annotated[int | None, Option(help="Round to stop at, exclusive. Default: the horizon.")] = None,
    module: ModuleOption = None,
    width: WidthOption = None,
    out: Annotated[Path | None, Option(help="Figure file. Default: a .png file beside FILE.")] = None,
    overwrite: OverwriteOption = False,
    backend: BackendOption = "auto",
) -> None:
    """Replay one run of a saved result, and plot its timeline."""
    with report_errors_and_warnings():
        rounds = (start, stop) if start or stop else None
        labels = parse_assignments(choose, "--choose")
        result, figure_width = load(file), parse_width(width)
        figure_path = outputs.prepare_figure_file(out, file.with_name(f"{file.stem}-run-{run}.png"), overwrite)
        timeline = replay(result, run, rounds=rounds, code=import_user_code(module or ()), backend=backend, **labels)
        outputs.save_figure(lambda: timeline.plot(width=figure_width), [figure_path])
        print_message(f"{timeline}\n\nSaved {figure_path}")


@app.command("plot")
def plot_result(
    file: ResultFileArgument,
    metric: Annotated[
        list[str] | None, Option(help="The variable to plot, such as regret. Repeat it for more panels.")
    ] = None,
    against: Annotated[
        list[str] | None, Option(help="The x-axis: time, instance or a sweep name. Pass two for a heat map.")
    ] = None,
    band: Annotated[
        str | None, Option(help="Error band: confidence (of the mean, default), quantiles (of the runs) or none.")
    ] = None,
    level: Annotated[float | None, Option(help="Coverage probability of the band. Default: 0.95.")] = None,
    baseline: Annotated[str | None, Option(help="Plot paired differences from this algorithm.")] = None,
    choose: ChooseOption = None,
    width: WidthOption = None,
    math: MathOption = False,
    out: Annotated[Path | None, Option(help="Figure file (.png, .pdf, .svg). Default: FILE as .png.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Print the table of a saved result, and plot its figure."""
    with report_errors_and_warnings():
        options = drop_unset(
            metrics=metric, against=against, band=band, level=level, baseline=baseline, width=parse_width(width)
        )
        if band == "none":
            options["band"] = None
        result = load(file).sel(**parse_assignments(choose, "--choose"))
        figure_path = outputs.prepare_figure_file(out, file.with_suffix(".png"), overwrite)
        outputs.save_figure(lambda: result.plot(math=math, **options), [figure_path])
        print_message(f"{result}\n\nSaved {figure_path}")


@app.command("table")
def print_table(
    file: ResultFileArgument,
    table_format: Annotated[str, Option("--format", help="Output format: markdown, latex or csv.")] = "markdown",
    metric: Annotated[list[str] | None, Option(help="A variable to show as a column. Repeatable.")] = None,
    baseline: Annotated[str | None, Option(help="Show paired differences from this algorithm, in one metric.")] = None,
    choose: ChooseOption = None,
    math: MathOption = False,
) -> None:
    """Print the table of a saved result, for a paper or a spreadsheet."""
    with report_errors_and_warnings():
        writer_name, metrics = f"to_{table_format.lower()}", metric or []
        if writer_name not in tables.__all__:
            raise ValueError(f"--format must be markdown, latex or csv, got {table_format!r}")
        if math and writer_name == "to_csv":
            raise ValueError("--math applies to --format markdown and latex, but not to csv")
        options = drop_unset(math=math or None)
        if baseline and len(metrics) > 1:
            raise ValueError(f"--baseline takes at most one --metric, got {len(metrics)}")
        result = load(file).sel(**parse_assignments(choose, "--choose"))
        if baseline is None:
            text = getattr(result, writer_name)(metrics=metric, **options)
        else:
            text = getattr(tables, writer_name)(result.compare(baseline, *metrics), **options)
        typer.echo(text.encode(), nl=False)  # UTF-8 bytes preserve every label, whatever the encoding of stdout.


@app.command("list")
def list_names() -> None:
    """List the bundled experiments, and the components that an experiment file can name."""
    print_message("Experiments")
    for name, path in list_bundled_experiments().items():
        print_message(f"  {name:18}{read_experiment(path).description}\n  {'':18}{path}")
    print_message("\nComponents")
    for role in BASE_CLASSES:
        print_message(f"  {role:18}{', '.join(sorted(find_components(role)))}")


def _run_and_save_experiment(
    experiment: Experiment, output_directory: Path, output_name: str, backend: BackendName
) -> None:
    directory = outputs.prepare_output_directory(output_directory, output_name, experiment.jobs)
    jobs = {name: functools.partial(job.run, backend=backend) for name, job in experiment.jobs.items()}
    save_results = functools.partial(outputs.save_results, directory, output_name, experiment=experiment)
    run_jobs(jobs, directory / f"{output_name}.checkpoint", save_results)


def _run_and_save_job(job: Callable[..., Result], output_directory: Path, output_name: str) -> None:
    directory = outputs.prepare_output_directory(output_directory, output_name, [""])
    save_results = functools.partial(outputs.save_results, directory, output_name)
    run_jobs({"": job}, directory / f"{output_name}.checkpoint", save_results)
