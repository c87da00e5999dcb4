"""Operations on TOML tables, whose keys match regardless of letter case and punctuation.

`location` is the dotted path of a value in the experiment file, for error messages.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from jaxbandits.core.name_matching import match_name, normalize_name

type Table = dict[str, Any]
"""A parsed TOML table, whose values are not yet validated."""


def validate_table(value: object, location: str) -> Table:
    """Return `value` as a table, or raise a ValueError if it is not one."""
    if not isinstance(value, Mapping):
        raise ValueError(f"{location} must be a table, got {value!r:.60}")
    return dict(value)


def match_keys(table: object, names: Iterable[str], location: str) -> Table:
    """Return `table` with each key replaced by its match in `names`. Unknown and duplicate keys raise a ValueError."""
    matched_table, names = {}, list(names)
    for key, value in validate_table(table, location).items():
        name = match_name(key, names, location)
        if name in matched_table:
            raise ValueError(f"{location} sets {name} twice")
        matched_table[name] = value
    return matched_table


def extract_key(table: Table, name: str) -> tuple[list[object], Table]:
    """Return the values of all keys that match `name`, and the table without those keys."""
    matching_keys = [key for key in table if normalize_name(key) == normalize_name(name)]
    remainder = {key: value for key, value in table.items() if key not in matching_keys}
    return [table[key] for key in matching_keys], remainder


def merge_tables(base: Table, overrides: Table) -> Table:
    """Return the union of two tables, without the keys of `base` that match a key of `overrides`."""
    overridden_keys = set(map(normalize_name, overrides))
    return {key: value for key, value in base.items() if normalize_name(key) not in overridden_keys} | overrides


def parse_labels(keys: list[str]) -> list[str] | list[float]:
    """Convert TOML keys, which are always strings, to numbers if all of them are distinct numbers."""
    try:
        numbers = [int(key) if key.replace("_", "").removeprefix("-").isdigit() else float(key) for key in keys]
    except ValueError:
        return keys
    return numbers if len(set(numbers)) == len(numbers) else keys
