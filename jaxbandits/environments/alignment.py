"""Reordering of labelled field values (dicts, series and data frames) along the arm or agent axis."""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeGuard

import numpy as np
import pandas as pd

from jaxbandits.core.pytree import Struct, is_builtin, map_fields
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import Domain
from jaxbandits.environments.arms import Constant, Discrete, Distributions, Mixture, SideBySide
from jaxbandits.environments.arms.base import validate_arms
from jaxbandits.environments.labels import AxisLabels, get_labelled_axis, has_names

_UNDECLARED_AXES: dict[tuple[type, str], tuple[str, ...]] = {
    (Constant, "values"): ("arm",),
    (Discrete, "values"): ("arm", "value"),
    (Discrete, "probabilities"): ("arm", "value"),
    (Mixture, "weights"): ("arm", "component"),
}
"""The axes of the fields that have no `Domain`, because they may be ragged or omit an axis."""


def align_labels(component: PyTree, axis_labels: AxisLabels) -> PyTree:
    """Return `component` with every labelled value along `axis_labels.axis` in the order of `axis_labels`.

    If `axis_labels` has no labels yet, it takes those of the first labelled value.
    """
    if _is_list_of_arms(component):
        return _align_concatenated_arms(component, axis_labels)

    def align_field(field: dataclasses.Field[Leaf], value: PyTree) -> PyTree:
        if isinstance(value, Struct) or (isinstance(component, SideBySide) and _is_list_of_arms(value)):
            return align_labels(value, axis_labels)
        if isinstance(component, Mixture) and _is_list_of_arms(value):
            return [align_labels(entry, axis_labels) for entry in value]
        if isinstance(value, Mapping | pd.Series | pd.DataFrame):
            return _align_labelled_value(type(component), field, value, axis_labels)
        return value

    return map_fields(component, align_field)


def get_axes(component_type: type, field: dataclasses.Field[Leaf]) -> tuple[str, ...]:
    """Return the axis names of the array in a `field` of `component_type`."""
    return _UNDECLARED_AXES.get((component_type, field.name), field.metadata.get("domain", Domain()).axes)


def _align_labelled_value(
    component_type: type, field: dataclasses.Field[Leaf], value: Leaf, axis_labels: AxisLabels
) -> Leaf:
    """Reorder the dict, series or data frame `value`, if its field has the axis of `axis_labels`."""
    name = f"{component_type.__name__}.{field.name}"
    is_ragged = (component_type, field.name) in _UNDECLARED_AXES
    axes = get_axes(component_type, field)
    if get_labelled_axis(field) == axis_labels.axis:
        axes = ("row", axis_labels.axis) if isinstance(value, pd.DataFrame) else (axis_labels.axis,)
    if not axes and not is_builtin(component_type) and isinstance(value, pd.Series):
        # A field of a user-defined component may declare no axis. The labels of the series then identify it.
        axes = (axis_labels.axis,) if axis_labels.labels and set(value.index) == set(axis_labels.labels) else ()
    if axis_labels.axis not in axes:
        return value
    axis = axes.index(axis_labels.axis)
    if isinstance(value, pd.DataFrame):
        if len(axes) == 2 and has_names(value.axes[axis]):
            value = value.take(np.argsort(axis_labels.get_indices(value.axes[axis], name)), axis=axis)
        return value.to_numpy() if is_ragged else value
    if len(axes) > 1 and isinstance(value, pd.Series) and value.dtype != object:
        return value  # A numeric series is a single row that all arms share.
    reordered = axis_labels.reorder_values(value, name)
    return list(zip(*reordered, strict=True)) if axis else reordered


def _align_concatenated_arms(components: Sequence[Distributions], axis_labels: AxisLabels) -> list[Distributions]:
    """Align each of `components` separately and concatenate their labels. An unlabelled arm gets its index."""
    component_labels = [AxisLabels(axis_labels.axis) for _ in components]
    aligned = list(map(align_labels, components, component_labels))
    if all(entry.labels is None for entry in component_labels):
        return aligned
    labels: list[Hashable] = []
    for component, entry in zip(aligned, component_labels, strict=True):
        labels += entry.labels or range(len(labels), len(labels) + validate_arms("arms", component).num_arms)
    if not axis_labels.is_closed:
        axis_labels.set_labels(labels, "arms")
    if (np.diff(axis_labels.get_indices(labels, "arms")) != 1).any():
        raise ValueError(f"side-by-side arms must be in the order of {axis_labels.source}, but are {labels!r:.200}")
    return aligned


def _is_list_of_arms(value: object) -> TypeGuard[Sequence[Distributions]]:
    return isinstance(value, list | tuple) and bool(value) and all(isinstance(entry, Distributions) for entry in value)
