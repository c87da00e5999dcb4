"""Labels of arms and agents. Labelled values are aligned by label, and unlabelled values by position."""

import dataclasses
import numbers
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import is_traced

Labels = tuple[Any, ...] | None
"""The labels along an axis, or None for the default labels 0, 1, 2 and so on."""


@dataclasses.dataclass
class AxisLabels:
    """The labels along one axis. They are taken from the first labelled value that is looked up.

    The `name` argument of each method identifies the user's argument in error messages.
    """

    axis: str
    """The name of the axis, which is "arm" or "agent"."""
    labels: Labels = None
    size: int | None = None
    """The length of the axis, which may be known before any labels are."""
    source: str = ""
    """The argument that determined `labels` or `size`, for error messages."""
    is_closed: bool = False
    """Whether `labels` is final, so that later values cannot replace the default labels."""

    def get_indices(self, labels: Iterable[object], name: str, is_complete: bool = True) -> np.ndarray:
        """Return the index of each of the distinct `labels`, which must cover the axis if `is_complete`.

        Raises:
            ValueError: If a label is repeated, unknown or missing, or if it is ambiguous whether numbering starts at 0.
        """
        requested = [label.item() if isinstance(label, np.generic) else label for label in labels]
        if len(set(requested)) < len(requested):
            raise ValueError(f"{name} contains the {self.axis} {pd.Series(requested).mode()[0]!r} more than once")
        if self.labels is None and not self.is_closed and self.size in (None, len(requested)):
            self._infer_labels(requested, name)
        known = range(self.size or 0) if self.labels is None else self.labels
        indices = find_label_indices(requested, known)
        if None in indices or (is_complete and len(indices) < len(known)):
            raise ValueError(self._describe_mismatch(requested, indices, known, name))
        if self.labels is None and not self.is_closed and len(requested) < len(known) and 0 not in indices:
            raise ValueError(
                f"{name} does not show if it counts the {self.axis}s from 0 or from 1; "
                f"label the {self.axis}s in {self.source or 'another argument'}"
            )
        if len(set(indices)) < len(indices):
            raise ValueError(f"{name} contains one {self.axis} more than once, in different spellings")
        return np.array(indices, int)

    def set_labels(self, labels: Sequence[Hashable], source: str) -> None:
        """Set the final labels and their order."""
        self.size, self.source, self.is_closed = len(labels), source, True
        self.labels = None if list(labels) == list(range(len(labels))) else tuple(labels)

    def reorder_values(self, values: object, name: str) -> Leaf:
        """Return the values of a mapping or a labelled series in the axis order. Other `values` are unchanged."""
        if isinstance(values, pd.Series) and has_names(values.index):
            return values.to_numpy()[np.argsort(self.get_indices(values.index, name))]
        if isinstance(values, Mapping):
            entries = list(values.values())
            return [entries[index] for index in np.argsort(self.get_indices(values, name))]
        return values

    def resolve_selection(self, selection: Leaf, name: str) -> Leaf:
        """Convert a list of labels to indices, and a labelled bool mask to the axis order.

        Numbers are treated as indices unless the labels are integers. Any other `selection` is returned unchanged.
        """
        if isinstance(selection, Mapping) or (isinstance(selection, pd.Series) and selection.dtype == bool):
            return self.reorder_values(selection, name)
        selection = selection.tolist() if isinstance(selection, pd.Series | pd.Index) else selection
        entries = selection.ravel().tolist() if isinstance(selection, np.ndarray) else selection
        entries = list(entries) if isinstance(entries, list | tuple | range | set | frozenset) else [entries]
        if (
            self.labels is None
            or any(isinstance(entry, bool | np.bool_ | None) for entry in entries)
            or is_traced(selection)
        ):
            return selection
        if all(isinstance(entry, numbers.Real) for entry in entries) and not _are_integers(self.labels):
            return selection
        return self.get_indices(dict.fromkeys(entries), name, is_complete=False).tolist()

    def _infer_labels(self, labels: list[Any], name: str) -> None:
        """Use `labels` as the labels of the axis, sorted if they are integers."""
        if all(isinstance(label, str) and label.isdecimal() and label == str(int(label)) for label in labels):
            labels = list(map(int, labels))  # The keys of a table in a file are always strings.
        are_integers = _are_integers(labels)
        if not are_integers and self.size is not None and self.axis == "arm":
            raise ValueError(
                f"{name} names arms, such as {labels[0]!r}, but {self.source} does not; use the same labels in both"
            )
        self.set_labels(sorted(labels) if are_integers else labels, name)

    def _describe_mismatch(
        self, requested: list[Any], indices: list[int | None], known: Sequence[Any], name: str
    ) -> str:
        """Return the error message for the first unknown or missing label."""
        source = self.source or "the environment"
        if None in indices:
            message = f"{name} names {requested[indices.index(None)]!r}, which is not an {self.axis} of {source}"
        else:
            message = f"{name} lacks the {self.axis} {known[min(set(range(len(known))) - set(indices))]!r} of {source}"
        if _are_integers([*requested, *known]) and {min(requested), min(known)} == {0, 1}:
            return f"{message}; {name} seems to count from {min(requested)}, and {source} from {min(known)}"
        return f"{message}, whose labels are {', '.join(map(str, known[:8]))}{', ...' * (len(known) > 8)}"


def find_label_indices(requested: Iterable[object], labels: Sequence[object]) -> list[int | None]:
    """Return the index in `labels` of each `requested` label, or None if it is absent.

    Without an exact match, a unique match of the case-folded strings counts, because a file may store 7 as "7".
    """
    exact = {label: index for index, label in enumerate(labels)}
    case_folded: dict[str, int | None] = {}
    for label, index in exact.items():
        key = str(label).casefold()
        case_folded[key] = None if key in case_folded else index
    return [exact[label] if _has_key(exact, label) else case_folded.get(str(label).casefold()) for label in requested]


def argsort_naturally(labels: Sequence[object]) -> np.ndarray:
    """Return the indices that sort numbers by value and strings in natural order, as in "agent 2" < "Agent 10"."""
    if all(isinstance(label, numbers.Real) for label in labels):
        return np.argsort(np.array(labels, object), kind="stable")

    def get_sort_key(index: int) -> list[int | str]:
        tokens = re.split(r"(\d+)", str(labels[index]).casefold())
        return [int(token) if position % 2 else token for position, token in enumerate(tokens)]

    return np.array(sorted(range(len(labels)), key=get_sort_key), int)


def has_names(index: pd.Index) -> bool:
    """Return whether a pandas `index` has labels, that is, whether it is not the default `RangeIndex`."""
    return not isinstance(index, pd.RangeIndex) or not index.equals(pd.RangeIndex(len(index)))


def declare_labelled_field(axis: str) -> Leaf:
    """Declare a field, other than a `parameter`, whose dict keys or data frame columns are labels along `axis`."""
    return dataclasses.field(metadata={"labelled_axis": axis})


def get_labelled_axis(field: dataclasses.Field[Leaf]) -> str | None:
    """Return the axis of a field from `declare_labelled_field`, and None for any other field."""
    return field.metadata.get("labelled_axis")


def _are_integers(labels: Iterable[object]) -> bool:
    return all(isinstance(label, numbers.Integral) for label in labels)


def _has_key(mapping: Mapping[object, int], key: object) -> bool:
    try:
        return key in mapping
    except TypeError:  # The key is unhashable.
        return False
