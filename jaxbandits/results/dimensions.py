"""The dimensions of a result dataset: algorithms, instances, sweeps and padded axes."""

import contextlib
import json
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

SWEEPS = "sweeps"
"""The name of the JSON attribute that maps each swept dimension to the labels of the algorithms that depend on it."""
PADDED_DIMENSIONS = ("agent", "arm", "link")
"""The dimensions that are padded to the largest instance. Along them, NaN marks an entry that an instance lacks."""

_LABEL_RELATIVE_TOLERANCE = 1e-6
_MAX_EXACT_FLOAT_INTEGER = 2**53


def get_sweeps(data: xr.Dataset) -> dict[str, list[Hashable]]:
    """Map each swept dimension that remains in `data` to the labels of the algorithms that depend on it."""
    sweeps = json.loads(data.attrs.get(SWEEPS, "{}"))
    return {dim: algorithms for dim, algorithms in sweeps.items() if dim in data.dims}


def get_algorithm_sweeps(data: xr.Dataset, algorithm: object) -> tuple[str, ...]:
    """Return the swept dimensions on which the algorithm with the label `algorithm` depends."""
    return tuple(dim for dim, algorithms in get_sweeps(data).items() if algorithm in algorithms)


def get_varied_dimensions(data: xr.Dataset) -> list[str]:
    """Return "instance", if `data` has that dimension, followed by the swept dimensions."""
    return (["instance"] if "instance" in data.dims else []) + list(get_sweeps(data))


def mask_padding(data: xr.Dataset, sizes: Mapping[str, xr.Variable]) -> xr.Dataset:
    """Set the entries of padded agents, arms and links to NaN.

    Args:
        data: A result dataset. Links are masked if it has `link_ends`, which is negative for a padded link.
        sizes: The unpadded "num_agents" and "num_arms" of each instance. Either may be absent.
    """
    masks = {
        dim: xr.Variable(dim, np.arange(data.sizes[dim])) < sizes[size_name]
        for dim, size_name in (("agent", "num_agents"), ("arm", "num_arms"))
        if dim in data.dims and size_name in sizes
    }
    if "link_ends" in data:
        masks["link"] = data.link_ends.variable.isel(end=0) >= 0
    for dim, mask in masks.items():
        if mask.all():
            continue
        for name, values in list(data.data_vars.items()):
            if {"algorithm", dim} <= set(values.dims):
                # A running statistic is valid only if every run has the entry.
                is_valid = mask.all("run") if "run" in mask.dims and "run" not in values.dims else mask
                data = data.assign({name: values.variable.where(is_valid)})
    return data


def find_label_index(data: xr.Dataset | xr.DataArray, dim: str, label: object) -> int:
    """Return the index of `label` along `dim`. A numeric label may be passed as text, and a float may be rounded."""
    if dim not in data.indexes:
        raise ValueError(f"{dim!r} is not a dimension of this result, which has {', '.join(map(str, data.indexes))}")
    labels = data[dim].values
    matches = labels.astype(str) == str(label)
    if not matches.any() and labels.dtype.kind in "iuf":
        with contextlib.suppress(TypeError, ValueError):
            matches = _match_number(labels, label)
    if not matches.any():
        expected = f"from {labels[0]} to {labels[-1]}" if dim == "run" else f"one of {labels.tolist()!r:.200}"
        raise ValueError(f"{dim} must be {expected}, but is {label!r}")
    return int(matches.argmax())


def _match_number(labels: np.ndarray, label: Any) -> np.ndarray:
    """Return a mask of the `labels` that equal `float(label)`: exactly if integers, or else up to rounding."""
    number = float(label)
    distances = abs(labels - number)
    if labels.dtype.kind == "f":
        return (distances == distances.min()) & (distances <= _LABEL_RELATIVE_TOLERANCE * abs(number))
    return (distances == 0) & (abs(number) < _MAX_EXACT_FLOAT_INTEGER)


def split_dataset(data: xr.Dataset, keep: Collection[str] = ()) -> dict[str, xr.Dataset]:
    """Split `data` along the varied dimensions that are not in `keep`, and return the slices by title."""
    dims = [dim for dim in get_varied_dimensions(data) if dim not in keep]
    slices = {}
    for indices in np.ndindex(*(data.sizes[dim] for dim in dims)):
        selection = data.isel(dict(zip(dims, indices, strict=True)))
        slices[", ".join(describe_label(dim, selection[dim].item()) for dim in dims)] = selection
    return slices


def collapse_unswept_rows(table: pd.DataFrame, data: xr.Dataset) -> pd.DataFrame:
    """Keep one row, labelled "-", along each swept dimension on which the row's algorithm does not depend."""
    sweeps = get_sweeps(data)
    if not sweeps:
        return table
    index = table.index.to_frame(index=False).astype(object)
    for dim, algorithms in sweeps.items():
        index.loc[~index["algorithm"].isin(algorithms), dim] = "-"
    return table.set_axis(pd.MultiIndex.from_frame(index))[~index.duplicated().to_numpy()]


def describe_label(dim: str, label: object) -> str:
    """Format a label of the dimension `dim` for a title, such as "exploration = 0.5"."""
    if dim == "instance":
        return label if isinstance(label, str) else f"instance {label}"
    return f"{dim} = {label:.8g}" if isinstance(label, float) else f"{dim} = {label}"
