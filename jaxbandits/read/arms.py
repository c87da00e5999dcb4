"""Means, other parameters and reward samples of arms."""

from collections.abc import Hashable
from typing import Unpack

import numpy as np
import pandas as pd

from jaxbandits.core.files import PathLike
from jaxbandits.read.parsing import are_integers, normalize_header, parse_labels
from jaxbandits.read.table import AGENT_NAMES, ARM_NAMES, Column, Options, Table

_MEAN_NAMES = "mean means | mu loc meanreward expectedreward | probability prob ctr rate reward value"
_SCALE_NAMES = "scale | sd std stddev stdev sigma standarddeviation"
_FIELD_NAMES = {"means": _MEAN_NAMES, "loc": f"loc location | {_MEAN_NAMES}", "scale": _SCALE_NAMES}
_LABEL_NAMES = {"arm": f"{ARM_NAMES} | name | label | id", "agent": f"{AGENT_NAMES} | name | id"}


def means(path: PathLike, *, column: Column | None = None, **options: Unpack[Options]) -> pd.Series:
    """Read the mean rewards of the arms.

    Args:
        path: A table with a row for each arm and an optional "arm" column of labels, or with a single row of means.
        column: The name or 0-based index of the column of means. By default it is detected.
        **options: `columns`, `header` and `decimal`, which `jaxbandits.read` describes.

    Returns:
        The means [K], indexed by arm label. Integer labels in an "arm" column are sorted.
    """
    return read_vector("means", "arm", path, column=column, **options)


def read_vector(
    field: str, axis: str, path: PathLike, *, column: Column | None = None, **options: Unpack[Options]
) -> pd.Series:
    """Read the values of a component's `field` along the `axis` "arm" or "agent", as `means` does."""
    if column is not None:
        options["columns"] = {**(options.get("columns") or {}), "value": column}
    value_names = _FIELD_NAMES.get(field, f"{normalize_header(field)} {normalize_header(field).removesuffix('s')}")
    table = _read_numeric_table(path, {axis: _LABEL_NAMES[axis], "value": value_names}, options)
    value_index, label_index = table.find_column("value"), table.find_column(axis)
    if value_index is None and len(table.cells) == 1:
        has_row_name = normalize_header(table.cells.iloc[0, 0]) in value_names.split() or table.match_columns(axis, [0])
        indices = [index for index in table.data_columns if index or not has_row_name]
        names = parse_labels([table.names[index] for index in indices]) if table.header else None
        return pd.Series([table.parse_numbers(index)[0] for index in indices], names)
    parameters = table.match_columns(f"mean means mu loc {_SCALE_NAMES}")
    if label_index is None and axis not in table.requested_columns and len(table.names) > 1:
        first, last = table.data_columns[0], table.data_columns[-1]
        # Integers other than 0..K-1 or 1..K could be the values, unless the value column is already known.
        ids = sorted(parse_labels(table.cells[first])) if are_integers(table.cells[first]) else []
        is_id = ids and (ids == list(range(ids[0] == 1, len(ids) + (ids[0] == 1))) or value_index is not None)
        is_label = first not in (value_index, last, *parameters) and (is_id or not table.is_numeric(first))
        label_index = first if is_label else 0 if first else None  # Column 0 may be an index from pandas or R.
    if value_index is None:
        candidates = [index for index in table.data_columns if index not in (label_index, *parameters)]
        value_index = table.select_single_column(list(filter(table.is_numeric, candidates)) or candidates, "value")
    if label_index is None or label_index == value_index:
        return pd.Series(table.parse_numbers(value_index))
    labels = table.parse_labels(table.cells[label_index], axis)
    table.validate_cells(~labels.duplicated(), table.cells[label_index], f"is a duplicate {axis}")
    series = pd.Series(table.parse_numbers(value_index), labels.tolist())
    return series.sort_index() if series.index.dtype.kind == "i" else series


def samples(path: PathLike, *, wide: bool | None = None, **options: Unpack[Options]) -> dict[Hashable, np.ndarray]:
    """Read reward samples for `arms.Empirical`.

    Args:
        path: A table with the columns "arm" and "reward", or a wide table with a column for each arm.
        wide: Whether the table is wide. By default this is detected. Missing cells in a wide table are skipped.
        **options: `columns`, `header` and `decimal`, which `jaxbandits.read` describes.

    Returns:
        A one-dimensional array of samples for each arm label.
    """
    roles = {"arm": _LABEL_NAMES["arm"], "reward": "reward rewards | sample samples value outcome payoff score"}
    table = _read_numeric_table(path, roles, options)
    indices = table.data_columns
    if len(indices) > 1 and table.match_columns("sample trial round time t run pull n no day", indices[:1]):
        del indices[0]  # This column is a row counter.
    if wide is None and len(indices) > 1:
        is_long = table.requested_columns or table.match_columns("arm armid") or table.find_column("reward") is not None
        wide = table.is_numeric(indices[0]) and not is_long
        if wide and are_integers(first := table.cells[indices[0]]):
            is_sorted = len(first) > 3 and pd.Index(parse_labels(first)).is_monotonic_increasing
            if is_sorted or table.find_column("arm") == indices[0] or not are_integers(table.cells[indices[1:]]):
                table.raise_error(
                    "could have a column for each arm, or ids in its first column; set wide=true or false"
                )
    if wide is False:
        arm, reward = table.select_columns("arm", "reward")
        rewards, arms = pd.Series(table.parse_numbers(reward)), table.parse_labels(table.cells[arm], "arm")
        return {name: group.to_numpy() for name, group in rewards.groupby(arms, observed=True)}
    names = parse_labels([table.names[index] for index in indices]) if table.header else list(range(len(indices)))
    if len(set(names)) < len(names):
        table.raise_error(f"has two columns called {pd.Series(names).mode()[0]!r}")
    columns = [table.parse_numbers(index, allow_missing=True) for index in indices]
    return {name: values[~np.isnan(values)] for name, values in zip(names, columns, strict=True)}


def _read_numeric_table(path: PathLike, roles: dict[str, str], options: Options) -> Table:
    """Read a table, and reject one of only integers whose header or decimal mark is ambiguous."""
    table = Table(path, roles, **options)
    if table.header is None and are_integers(table.cells):
        if len(table.names) == 2 and table.separator == ",":
            table.raise_error('could hold two columns, or one with decimal commas; add a header such as "arm,mean"')
        table.validate_first_row(table.cells.iloc[0].tolist() == list(map(str, table.cells)))
    return table
