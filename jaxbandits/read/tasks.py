"""Labelled tables and ratings, as contextual tasks."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxbandits.core.files import PathLike
from jaxbandits.environments.contextual.tasks import Labelled, Ratings
from jaxbandits.read.parsing import are_integers
from jaxbandits.read.table import Column, Table

_LABEL_ROLES = {"label": "class label target | diagnosis outcome y | category"}
_RATING_ROLES = {
    "user": "userid user users | customerid customer reviewerid",
    "item": "movieid itemid item movie | productid product businessid bookid",
    "rating": "rating ratings | stars score",
}
_ID_NAME = re.compile(r"(?i:(^|[\W_])id([\W_]|$))|[a-z]I[Dd]$")
_MAX_CLASSES = 100


def labelled(
    path: PathLike,
    *,
    label: Column | None = None,
    drop: Column | Sequence[Column] = (),
    keep: Column | Sequence[Column] = (),
    **options: Any,
) -> Labelled:
    """Read a classification data set, such as those of the UCI repository, as a contextual task.

    Args:
        path: A table with a row for each example, with or without a header.
        label: The name or 0-based index of the class column. The default is the column called "class" or similar, or
            else the only categorical column.
        drop: Columns that are not features. Columns with "id" as a word in their name are dropped by default.
        keep: Columns that are features although they look like identifiers.
        **options: `columns`, `header` and `decimal`, which `jaxbandits.read` describes, and the keyword arguments of
            `tasks.Labelled`.

    Returns:
        A `tasks.Labelled`.
    """
    requested_columns = options.pop("columns", None) if label is None else {"label": label}
    table = Table(path, _LABEL_ROLES, requested_columns, options.pop("header", None), options.pop("decimal", None))
    is_text = table.header is None and not any(map(table.is_numeric, table.cells))
    if is_text and not (table.cells[1:] == table.cells.iloc[0]).any(axis=None):
        table.pop_header()  # No cell of the first row recurs in its column.
    dropped, kept = (set(map(table.get_column_index, np.ravel(np.array(columns, object)))) for columns in (drop, keep))
    dropped |= {index for index, name in enumerate(table.names) if _ID_NAME.search(name)} - kept
    table.data_columns = indices = [index for index in table.data_columns if index not in dropped]
    if len(indices) < 2 or (row_count := len(table.cells)) < 2:
        table.raise_error("must have at least two rows, and two columns: the class and a feature")
    numeric_columns = set(filter(table.is_numeric, indices))
    distinct_counts = {
        index: table.cells[index].nunique()
        for index in indices
        if index not in numeric_columns or are_integers(table.cells[index])
    }
    # In a short table, ordinary features may be all distinct too.
    id_candidates = (
        distinct_counts if row_count >= 20 else set() if table.header else numeric_columns & {0} & set(distinct_counts)
    )
    id_columns = [index for index in id_candidates if distinct_counts[index] > 0.9 * row_count and index not in kept]
    if (label_index := table.find_column("label")) is None or not (requested_columns or label_index in distinct_counts):
        candidates = [
            index
            for index in distinct_counts
            if 1 < distinct_counts[index] <= min(_MAX_CLASSES, row_count - (index in numeric_columns))
        ]
        label_index = table.select_single_column([index for index in candidates if index not in id_columns], "label")
    if id_columns := [index for index in id_columns if index != label_index]:
        table.raise_error(
            f"may have ids in the columns {table.describe_columns(id_columns)}; list each in drop=[...] or keep=[...]"
        )
    features = {}
    for index in (index for index in indices if index != label_index):
        name = table.names[index] if table.header and table.names.count(table.names[index]) == 1 else index
        features[name] = table.parse_numbers(index) if index in numeric_columns else pd.Categorical(table.cells[index])
    labels = np.asarray(table.parse_labels(table.cells[label_index], "class"))
    return Labelled(pd.DataFrame(features), labels, **options)


def ratings(path: PathLike, **options: Any) -> Ratings:
    """Read users' ratings of items as a contextual task.

    Args:
        path: A table with the columns "user", "item" and "rating", such as any of the MovieLens layouts.
        **options: `columns`, `header` and `decimal`, which `jaxbandits.read` describes, and the keyword arguments of
            `tasks.Ratings`.

    Returns:
        A `tasks.Ratings`.
    """
    table = Table(path, _RATING_ROLES, *(options.pop(name, None) for name in ("columns", "header", "decimal")))
    user, item, rating = table.select_columns(*_RATING_ROLES, ignore="timestamp time date", allow_extra=True)
    users, items = (np.asarray(table.parse_labels(table.cells[index], "id")) for index in (user, item))
    return Ratings(pd.DataFrame({"user": users, "item": items, "rating": table.parse_numbers(rating)}), **options)
