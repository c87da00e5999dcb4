"""Locating and reading experiment files, each of which defines one or more jobs and a figure.

`location` is the dotted path of a value in the experiment file, for error messages.
"""

import dataclasses
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from jaxbandits.core.name_matching import match_name
from jaxbandits.experiments.builder import Builder
from jaxbandits.experiments.job_spec import TUNING_KEYS, JobSpec
from jaxbandits.experiments.toml_tables import (
    Table,
    extract_key,
    match_keys,
    merge_tables,
    parse_labels,
    validate_table,
)
from jaxbandits.results import dimensions
from jaxbandits.results.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BUNDLED_DIRECTORY = Path(__file__).parent / "bundled"
_FILE_KEYS = ("description", "jobs", "panels", "math")
"""The keys that are valid only at the top level."""
_EXPANDED_JOB_KEYS = ("instances", "shared")
"""The keys of a job that are expanded into its environment and algorithms."""
_JOB_KEYS = (*(field.name for field in dataclasses.fields(JobSpec)), *_EXPANDED_JOB_KEYS)


@dataclasses.dataclass(frozen=True)
class PanelSpec:
    """One `[[panels]]` table: a plot of one job in the experiment's figure.

    Attributes:
        job: The name of the job.
        instance: The label of the instance to select, or None for all instances.
        metric: The variable on the y-axis. By default "regret", or "pulls" for a result without regret.
        against: The dimension on the x-axis. By default the last remaining instance or sweep dimension, over which
            final values are plotted, or "time" if none remains.
        title: The title of the panel.
        xlabel: The label of the x-axis.
        scale: "auto", or "linear" to prevent a logarithmic axis.
        lower_bound: Whether to add the lower bound on the pulls of best-arm identification.
    """

    job: str = ""
    instance: str | float | None = None
    metric: str = ""
    against: str = ""
    title: str = ""
    xlabel: str = ""
    scale: str = "auto"
    lower_bound: bool = False


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The contents of an experiment file.

    Attributes:
        description: One line, which `jaxbandits list` prints.
        jobs: The jobs by name. The only job of a file without the table `jobs` has the name "".
        panels: The panels of the figure that combines the jobs. If it is empty, each job gets its default figure.
        math: Whether figures typeset text between dollar signs in labels and titles as mathematics.
    """

    description: str
    jobs: dict[str, JobSpec]
    panels: list[PanelSpec]
    math: bool = False

    def plot(self, results: Mapping[str, Result]) -> "Figure":
        """Draw the panels from `results`, which are keyed by job name."""
        from jaxbandits.results.plotting import curves  # Deferred, because importing matplotlib is slow.

        panels = []
        for spec in self.panels:
            data = results[spec.job].data
            data = data if spec.instance is None else data.sel(instance=spec.instance)
            against = spec.against or next(reversed(dimensions.get_varied_dimensions(data)), "time")
            metric = spec.metric or ("regret" if "regret" in data else "pulls")
            bounds = {"lower bound": self.jobs[spec.job].compute_lower_bound()} if spec.lower_bound else {}
            panels.append(curves.Panel(data, metric, against, str(spec.title), str(spec.xlabel), bounds, spec.scale))
        return curves.draw_panels(panels, columns=min(2, len(panels)), parses_math=self.math)


def list_bundled_experiments() -> dict[str, Path]:
    """Return the paths of the bundled experiment files, by name."""
    return {path.stem: path for path in sorted(_BUNDLED_DIRECTORY.glob("*.toml"))}


def find_experiment_file(name_or_file: str) -> Path:
    """Return `name_or_file` as a path if that file exists, and otherwise the bundled experiment file of that name."""
    path = Path(name_or_file).expanduser()
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise FileNotFoundError(f"there is no experiment file at {path}")
    return list_bundled_experiments()[match_name(name_or_file, list_bundled_experiments(), "bundled experiments")]


def read_experiment(path: Path, code: Mapping[str, object] | None = None) -> Experiment:
    """Read an experiment file. Nothing in it is executed as code.

    Args:
        path: A TOML file in UTF-8.
        code: The user-defined classes and functions that the file may name.

    Raises:
        ValueError: If the file is invalid. The message starts with `path`.
    """
    builder = Builder(path.parent, code or {})
    try:
        document = _parse_toml(path.read_text(encoding="utf-8-sig"))
        defaults = match_keys(document, [*_JOB_KEYS, *_FILE_KEYS], "the top level")
        description, job_tables, panel_tables, math = (defaults.pop(key, None) for key in _FILE_KEYS)
        if not isinstance(math, bool | None):
            raise ValueError(f"math must be true or false, got {math!r}")
        if job_tables is None:
            jobs = {"": _build_job(builder, defaults, "the top level")}
        else:
            jobs = {
                name: _build_named_job(builder, name, defaults, table)
                for name, table in _validate_labelled_table(job_tables, "jobs").items()
            }
        if not isinstance(panel_tables, list | None):
            raise ValueError("panels must be a list of tables, each under [[panels]]")
        panels = [_build_panel(builder, table, jobs) for table in panel_tables or []]
        return Experiment(str(description or ""), jobs, panels, bool(math))
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text, which TOML requires; save it as UTF-8") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _parse_toml(text: str) -> Table:
    """Parse TOML, and quote the offending line in a syntax error."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        if (line_match := re.search(r"at line (\d+)", str(error))) is None:
            raise
        # ASCII escapes reveal pasted characters, such as a no-break space or a typographic quote.
        line = text.split("\n")[int(line_match[1]) - 1]
        raise ValueError(f"{error}: {line!a:.200}") from error


def _validate_labelled_table(value: object, key: str) -> Table:
    """Return `value` if it is a non-empty table, whose keys are labels that the user chooses."""
    if not isinstance(value, dict) or not value:
        raise ValueError(f"{key} must be a table with an entry for each label, such as [{key}.first]")
    return value


def _build_named_job(builder: Builder, name: str, defaults: Table, value: object) -> JobSpec:
    """Build `[jobs.NAME]`. It adds to the top-level `environment`, `shared` and `algorithms`, and replaces the rest."""
    if not re.fullmatch(r"[\w-]+", name):
        raise ValueError(f"jobs: {name!r} is used in file names, so it may contain only letters, digits, - and _")
    location = f"jobs.{name}"
    table = match_keys(value, _JOB_KEYS, location)
    for key in table.keys() & {"environment", "shared"}:
        base = validate_table(defaults.get(key, {}), key)
        table[key] = merge_tables(base, validate_table(table[key], f"{location}.{key}"))
    if "algorithms" in table and "algorithms" in defaults:
        table["algorithms"] = {
            **_validate_labelled_table(defaults["algorithms"], "algorithms"),
            **_validate_labelled_table(table["algorithms"], "algorithms"),
        }
    return _build_job(builder, defaults | table, location)


def _build_job(builder: Builder, table: Table, location: str) -> JobSpec:
    fields = {key: value for key, value in table.items() if key not in _EXPANDED_JOB_KEYS}
    if "instances" in table:  # The instances may define their environments completely.
        fields.setdefault("environment", {})
    job = builder.build_dataclass(JobSpec, fields, location)
    algorithms = {
        label: builder.build_component("algorithm", value, f"algorithms.{label}")
        for label, value in _validate_labelled_table(job.algorithms, "algorithms").items()
    }
    job = dataclasses.replace(
        job,
        algorithms=builder.apply_shared_values(algorithms, table.get("shared", {}), "shared"),
        horizon=builder.build_value("horizon", job.horizon, "horizon"),
        metrics=_resolve_metrics(job.metrics, builder.code),
        tune=None if job.tune is None else _parse_tuning_options(job.tune),
    ).add_objective_functions(builder.code)
    job.resolve_call()  # Raises if a key does not apply to the job.
    if not job.is_identification and job.horizon is None:
        raise ValueError(f"{location} is missing horizon")
    if "instances" not in table:
        return dataclasses.replace(job, environment=builder.build_environment(job.environment, "environment"))
    return _expand_instances(builder, job, _validate_labelled_table(table["instances"], "instances"))


def _resolve_metrics(metrics: object, code: Mapping[str, object]) -> object:
    """Replace each metric name that is in `code` by `{name: function}`."""
    if isinstance(metrics, str):
        return {metrics: code[metrics]} if metrics in code else metrics
    return [_resolve_metrics(metric, code) for metric in metrics] if isinstance(metrics, list) else metrics


def _parse_tuning_options(value: object) -> Table:
    options = match_keys(value, TUNING_KEYS, "tune")
    if isinstance(options.get("parameters"), dict):  # TOML has no null, so an empty list means no bounds.
        options["parameters"] = {name: bounds or None for name, bounds in options["parameters"].items()}
    return options


def _expand_instances(builder: Builder, job: JobSpec, instances: Table) -> JobSpec:
    """Build an environment per instance. If any instance has `shared`, each algorithm becomes a dict by instance."""
    base_environment = validate_table(job.environment, "environment")
    environments, algorithms_by_instance = {}, {}
    for label, (key, overrides) in zip(parse_labels(list(instances)), instances.items(), strict=True):
        location = f"instances.{key}"
        table = merge_tables(base_environment, validate_table(overrides, location))
        shared_tables, environment_table = extract_key(table, "shared")
        environments[label] = builder.build_environment(environment_table, location)
        algorithms_by_instance[label] = (
            builder.apply_shared_values(job.algorithms, shared_tables[0], f"{location}.shared")
            if shared_tables
            else job.algorithms
        )
    if all(variants is job.algorithms for variants in algorithms_by_instance.values()):
        return dataclasses.replace(job, environment=environments)
    algorithms = {
        name: {label: variants[name] for label, variants in algorithms_by_instance.items()} for name in job.algorithms
    }
    return dataclasses.replace(job, algorithms=algorithms, environment=environments)


def _build_panel(builder: Builder, table: object, jobs: dict[str, JobSpec]) -> PanelSpec:
    panel = builder.build_dataclass(PanelSpec, table, "panels")
    if panel.job not in list(jobs):  # A list, because an invalid `job` may be unhashable.
        raise ValueError(f"panels: job must be one of {list(jobs)}, got {panel.job!r}")
    job = jobs[panel.job]
    labels = list(job.environment) if isinstance(job.environment, dict) else []
    if panel.instance is not None and panel.instance not in labels:
        raise ValueError(f"panels: instance must be one of {labels}, got {panel.instance!r}")
    if panel.scale not in ("auto", "linear"):
        raise ValueError(f"panels: scale must be 'auto' or 'linear', got {panel.scale!r}")
    if panel.lower_bound and (panel.instance is not None or not labels or not job.is_identification):
        raise ValueError(
            "panels: lower_bound requires a best-arm identification job with instances, and no `instance` in the panel"
        )
    if panel.lower_bound:
        job.compute_lower_bound()  # Raises before the runs if the bound does not apply.
    return panel
