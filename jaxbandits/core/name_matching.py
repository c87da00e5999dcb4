"""Matching user-typed names, ignoring letter case and punctuation."""

import difflib
import numbers
from collections.abc import Iterable, Mapping
from typing import Any


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return "".join(filter(str.isalnum, name.casefold()))


def match_name(name: str, choices: Iterable[str], location: str) -> str:
    """Return the choice that matches `name`, or raise a ValueError that starts with `location` and suggests one."""
    choices_by_key = {normalize_name(choice): choice for choice in choices}
    if normalize_name(name) not in choices_by_key:
        raise ValueError(f"{location}: {name!r} is unknown; {suggest_name(normalize_name(name), choices_by_key)}")
    return choices_by_key[normalize_name(name)]


def suggest_name(name: str, choices: Mapping[str, str]) -> str:
    """Suggest the choice nearest to `name`, or else list them all. `choices` maps spellings to choices."""
    if matches := difflib.get_close_matches(name, choices, n=1):
        return f"did you mean {choices[matches[0]]!r}?"
    return f"the choices are {', '.join(dict.fromkeys(choices.values())) or 'none'}"


def sort_numbered(names: Iterable[Any]) -> list[Any]:
    """Sort `names` numerically if all are numbers or all are strings of digits, and otherwise keep their order."""
    names = list(names)
    if all(isinstance(name, numbers.Real) for name in names):
        return sorted(names)
    return sorted(names, key=int) if all(isinstance(name, str) and name.isdecimal() for name in names) else names
