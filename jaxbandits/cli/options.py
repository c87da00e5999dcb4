"""The options that several subcommands share, and parsers of option values."""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxbandits.engine.backends.selection import BackendName

ResultFileArgument = Annotated[Path, Argument(help="A result file (.nc).")]
HorizonOption = Annotated[int | None, Option(help="Number of rounds per run. Default: the experiment's.")]
SeedOption = Annotated[int | None, Option(help="Random seed. Default: the experiment's.")]
ObjectiveOption = Annotated[
    str | None,
    Option(help="The metric to minimise, such as max_agent_regret, regret_tail10 or a function of --module."),
]
OutputDirectoryOption = Annotated[Path, Option(help="Output directory.")]
ModuleOption = Annotated[
    list[str] | None,
    Option(help="A Python file or module that defines the job's custom classes and functions. It is executed."),
]
ChooseOption = Annotated[
    list[str] | None, Option(help="NAME=LABEL selects an algorithm, an instance or a swept value. Repeatable.")
]
WidthOption = Annotated[str | None, Option(help="Figure width for print: column, page, or a number of inches.")]
MathOption = Annotated[bool, Option("--math", help="Treat text between dollar signs in labels as mathematics.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace the output file if it exists.")]
BackendOption = Annotated[
    BackendName,
    Option("--backend", case_sensitive=False, help="auto selects the faster backend that supports the job."),
]


def drop_unset(**options: object) -> dict[str, Any]:
    """Return the options that are not None."""
    return {name: value for name, value in options.items() if value is not None}


def parse_assignments(assignments: list[str] | None, option: str) -> dict[str, Any]:
    """Split each NAME=VALUE string of a repeatable `option`. The values remain strings."""
    values = {}
    for assignment in assignments or ():
        name, separator, value = assignment.partition("=")
        if not separator:
            raise ValueError(f"{option} must have the form NAME=..., got {assignment!r}")
        values[name.strip()] = value
    return values


def parse_value(text: str) -> Any:
    """Parse `text` as a TOML value, such as a number or a boolean, or return it as a string if it is not one."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def parse_width(text: str | None) -> float | None:
    """Convert the value of --width to inches."""
    from jaxbandits.results.plotting.layout import get_width_inches  # Deferred, because importing matplotlib is slow.

    return None if text is None else get_width_inches(parse_value(text))
