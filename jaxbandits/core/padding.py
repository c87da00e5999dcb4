"""Padding the arrays of different instances to a common shape."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxbandits.core.pytree import Struct, map_fields
from jaxbandits.core.validation import Domain, get_array_module


def resize_component[ComponentT: Struct](component: ComponentT, sizes: Mapping[str, int]) -> ComponentT:
    """Pad the arrays of a validated component to `sizes` along the axes named there, by repeating the last entry."""

    def resize_field(field: dataclasses.Field[Any], value: Any) -> Any:
        axes = field.metadata.get("domain", Domain()).axes
        if isinstance(value, Struct):
            return resize_component(value, sizes)
        if not axes or value is None:
            return value
        return pad_array(value, tuple(sizes.get(axis) or value.shape[index] for index, axis in enumerate(axes)), "edge")

    return map_fields(component, resize_field)


def pad_array(values: Any, shape: tuple[int, ...], mode: str = "constant") -> Any:
    """Pad `values` to `shape` at the end of each axis, with zeros or, in "edge" mode, its last entry."""
    if values.shape == shape:
        return values
    xp = get_array_module(values)
    if values.ndim == 0:
        return xp.full(shape, values)
    return xp.pad(values, [(0, new - old) for old, new in zip(values.shape, shape, strict=True)], mode=mode)


class Ragged(Struct):
    """A base class for arrays whose lengths depend on the instance, and for which trailing zeros have no effect."""


def get_padding_key(tree: Any) -> Any:
    """Return a hashable value that is equal for trees that `pad_to_common_shape` can pad to equal shapes."""
    leaves = jax.tree.leaves(tree, is_leaf=_is_ragged)
    return jax.tree.structure(tree), *(np.shape(leaf) for leaf in leaves if not _is_ragged(leaf))


def pad_to_common_shape(trees: Sequence[Any]) -> list[Any]:
    """Pad the `Ragged` arrays of `trees`, which have equal padding keys, to their largest shapes."""
    columns = []
    for column in zip(*map(jax.tree.leaves, trees), strict=True):
        shapes = {np.shape(leaf) for leaf in column}
        max_shape = tuple(map(max, zip(*shapes, strict=True)))
        columns.append([pad_array(leaf, max_shape) for leaf in column] if len(shapes) > 1 else column)
    structure = jax.tree.structure(trees[0])
    return [jax.tree.unflatten(structure, leaves) for leaves in zip(*columns, strict=True)]


def _is_ragged(node: Any) -> bool:
    return isinstance(node, Ragged)
