"""What MkDocs adds to docs/: the README as the first page, the notebooks, and the API from docstrings."""

import inspect
from pathlib import Path
from typing import Any

import griffe
from mkdocs.structure.files import File, Files

import jaxbandits as jb
from jaxbandits.core.pytree import is_builtin

_ROOT = Path(__file__).parents[1]
_PAGES = {"algorithms": "algorithms", "environments": "environments", "results": "results", "theory": "theory"}
_PAGES |= {"read": "environments", "ops": "ops"}
"""The page of each subpackage's names. All others go under functions."""


def on_files(files: Files, config: Any) -> Files:
    """Add the generated files."""
    readme = (_ROOT / "README.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "index.md", content=readme))
    for path in (_ROOT / "notebooks").glob("*.ipynb"):
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
    for page, text in _generate_api_pages().items():
        files.append(File.generated(config, f"api/{page}.md", content=text))
    return files


def _generate_api_pages() -> dict[str, str]:
    """Give each public name an entry, and each built-in base class, since that documents the shared arguments."""
    pages: dict[str, dict[str, str]] = {}
    for name in sorted(jb.__all__, key=lambda name: (inspect.ismodule(getattr(jb, name)), name.lower())):
        value = getattr(jb, name)
        entries = pages.setdefault(_get_page_name(value), {})
        if inspect.ismodule(value):
            entries[value.__name__] = f"::: {value.__name__}\n    options: {{heading: jb.{name}, toc_label: {name}}}"
        else:
            entries[_get_import_path(value)] = f"::: {_get_import_path(value)}"
    pages["ops"] |= {module.__name__: f"::: {module.__name__}" for module in (jb.ops.nystrom, jb.ops.search)}
    members = [member for name in jb.__all__ for member in _get_members(getattr(jb, name))]
    for base in dict.fromkeys(base for member in members if inspect.isclass(member) for base in member.__mro__):
        if is_builtin(base) and base not in members and not base.__name__.startswith("_"):
            pages[_get_page_name(base)] |= {"bases": "## Base classes"}
            pages[_get_page_name(base)][_get_import_path(base)] = (
                f"::: {_get_import_path(base)}\n    options: {{heading_level: 3}}"
            )
    return {page: "\n\n".join([f"# {page.capitalize()}", *entries.values()]) for page, entries in pages.items()}


def _get_members(value: Any) -> list[Any]:
    return [getattr(value, name) for name in value.__all__] if inspect.ismodule(value) else [value]


def _get_import_path(value: Any) -> str:
    return value.__name__ if inspect.ismodule(value) else f"{value.__module__}.{value.__name__}"


def _get_page_name(value: Any) -> str:
    return _PAGES.get(_get_import_path(value).split(".")[1], "functions")


class Fields(griffe.Extension):
    """A `Struct` becomes a dataclass only at run time, so its signature cannot be read from the source."""

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """Add the constructor."""
        runtime_class = griffe.dynamic_import(cls.path)
        if issubclass(runtime_class, jb.Struct):
            parameters = [
                griffe.Parameter(
                    name,
                    kind=griffe.ParameterKind[field.kind.name.lower()],
                    default=None if field.default is field.empty else repr(field.default),
                )
                for name, field in inspect.signature(runtime_class.__init__).parameters.items()
            ]
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))
