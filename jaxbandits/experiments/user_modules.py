"""Importing the modules that the option `--module` names."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType


def import_user_code(modules: Iterable[str]) -> dict[str, Callable[..., object]]:
    """Import each module, by file path or by name, and return the classes and functions that they define, by name."""
    code: dict[str, Callable[..., object]] = {}
    for path_or_name in modules:
        is_path = path_or_name.endswith(".py")
        module = _import_by_path(Path(path_or_name).expanduser()) if is_path else _import_by_name(path_or_name)
        members = inspect.getmembers(module, callable)
        code |= {name: member for name, member in members if getattr(member, "__module__", None) == module.__name__}
    return code


def _import_by_path(path: Path) -> ModuleType:
    # Without the prefix, a file such as random.py would replace the standard module in `sys.modules`.
    spec = importlib.util.spec_from_file_location(f"_user_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise FileNotFoundError(f"there is no module at {path}")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_by_name(name: str) -> ModuleType:
    """Import `name`.py from the working directory if it exists, and otherwise search `sys.path`."""
    if Path(f"{name}.py").is_file():
        return _import_by_path(Path(f"{name}.py"))
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise FileNotFoundError(f"the module {name!r} cannot be imported: {error}") from error
