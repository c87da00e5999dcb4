"""Overriding every field of a given name at any depth, for the table `shared` and the option `--sweep`.

A `tree` is any nesting of components, sweeps, lists and dicts.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxbandits.core.pytree import Struct, iter_fields, map_fields
from jaxbandits.core.sweep import Sweep


def list_field_names(tree: object) -> list[str]:
    """Return the distinct field names of all components in `tree`."""
    if isinstance(tree, Struct):
        values = {field.name: value for field, value in iter_fields(tree)}
        return list(dict.fromkeys([*values, *list_field_names(values)]))
    children = tree.values if isinstance(tree, Sweep) else list(tree.values()) if isinstance(tree, dict) else tree
    names_by_child = map(list_field_names, children if isinstance(children, list) else ())
    return list(dict.fromkeys(name for names in names_by_child for name in names))


def override_fields(tree: object, overrides: Mapping[str, object]) -> Any:
    """Return `tree` with every field that `overrides` names set to its value there."""

    def override_field(field: dataclasses.Field[object], value: object) -> object:
        # An overriding component, such as a shared policy, receives the other overrides.
        other_overrides = {name: override for name, override in overrides.items() if name != field.name}
        return override_fields(overrides.get(field.name, value), other_overrides)

    if isinstance(tree, Struct):
        return map_fields(tree, override_field)
    if isinstance(tree, Sweep):
        return tree.map(lambda value: override_fields(value, overrides))
    if isinstance(tree, dict):
        return {key: override_fields(value, overrides) for key, value in tree.items()}
    return [override_fields(value, overrides) for value in tree] if isinstance(tree, list) else tree
