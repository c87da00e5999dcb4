"""Finding and replacing values at any depth inside algorithms and environments."""

import dataclasses
import numbers
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandits.core.pytree import Struct, iter_fields

FieldPath = tuple[Any, ...]
"""A sequence of field names, list indices and dict keys that leads from a component to a value inside it."""


class FieldRef(NamedTuple):
    """A reference to a field of a component, or to an entry of a container in such a field."""

    path: FieldPath
    """The path from the outermost component."""
    value: Any
    owner: Struct
    """The component that declares `field`."""
    field: dataclasses.Field[Any]
    entry: FieldPath
    """The indices and keys at the end of `path` that select the entry. Empty for the field itself."""

    @property
    def name(self) -> str:
        """The field's name followed by the entry's indices, as in `means_1`."""
        return "_".join(map(str, (self.field.name, *self.entry)))

    @property
    def full_name(self) -> str:
        """The name for error messages, as in `UCB.exploration`."""
        return f"{type(self.owner).__name__}.{self.field.name}" + "".join(f"[{key!r}]" for key in self.entry)


def find_fields(component: object, predicate: Callable[[Any], bool], path: FieldPath = ()) -> Iterator[FieldRef]:
    """Yield a reference to each value inside `component` that satisfies `predicate`, in declaration order."""
    if isinstance(component, Struct):
        for field, value in iter_fields(component):
            yield from find_inside_field(FieldRef((*path, field.name), value, component, field, ()), predicate)


def find_inside_field(ref: FieldRef, predicate: Callable[[Any], bool]) -> Iterator[FieldRef]:
    """Yield `ref` if its value satisfies `predicate`, and otherwise a reference to each value inside it that does."""
    if predicate(ref.value):
        yield ref
    elif isinstance(ref.value, Struct):
        yield from find_fields(ref.value, predicate, ref.path)
    else:
        for key, value in _iter_entries(ref.value):
            entry_ref = ref._replace(path=(*ref.path, key), value=value, entry=(*ref.entry, key))
            yield from find_inside_field(entry_ref, predicate)


def get_field(tree: Any, path: FieldPath) -> Any:
    """Return the value at `path` inside `tree`."""
    for key in path:
        if isinstance(tree, Struct):
            tree = getattr(tree, key)
        else:
            tree = _flatten_node(tree)[0][key] if _is_custom_node(tree) else tree[key]
    return tree


def replace_fields(tree: Any, changes: Mapping[FieldPath, Any]) -> Any:
    """Return a copy of `tree` with a new value at each path in `changes`. Unchanged subtrees are shared."""
    if not changes or () in changes:
        return changes.get((), tree)
    changes_by_child: defaultdict[Any, dict[FieldPath, Any]] = defaultdict(dict)
    for (key, *subpath), value in changes.items():
        changes_by_child[key][tuple(subpath)] = value

    def replace_child(key: Any, child: Any) -> Any:
        return replace_fields(child, changes_by_child.get(key, {}))

    if isinstance(tree, Struct):
        return tree.replace(**{name: replace_child(name, getattr(tree, name)) for name in changes_by_child})
    if isinstance(tree, jax.Array):
        for path, value in changes.items():
            tree = tree.at[path].set(value)
        return tree
    if _is_custom_node(tree):
        children, structure = _flatten_node(tree)
        return structure.unflatten([replace_child(key, child) for key, child in children.items()])
    if isinstance(tree, Mapping):
        return {key: replace_child(key, value) for key, value in tree.items()}
    entries = [replace_child(index, value) for index, value in enumerate(tree)]
    return tuple(entries) if isinstance(tree, tuple) else entries


def _iter_entries(value: object) -> Iterator[tuple[Any, Any]]:
    """Yield the `(key, entry)` pairs of a container. A list of only numbers and strings may be long, and is skipped."""
    if _is_custom_node(value):
        yield from _flatten_node(value)[0].items()
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim):
        entry_types = set(map(type, value))
        if not all(issubclass(entry_type, numbers.Number | str | np.generic) for entry_type in entry_types):
            yield from enumerate(value)


def _is_custom_node(value: object) -> bool:
    """Return whether `value` is a pytree node other than a built-in container, such as a named tuple."""
    return type(value) not in (dict, list, tuple, type(None)) and not jax.tree_util.all_leaves([value])


def _flatten_node(node: object) -> tuple[dict[Any, Any], jax.tree_util.PyTreeDef]:
    """Return the children of a pytree node by attribute name, index or key, and the structure that holds them."""
    entries, structure = jax.tree.flatten_with_path(node, is_leaf=lambda value: value is not node)
    keys = (next(getattr(key, name) for name in ("name", "idx", "key") if hasattr(key, name)) for (key,), _ in entries)
    return {key: child for key, (_, child) in zip(keys, entries, strict=True)}, structure
