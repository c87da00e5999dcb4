"""`Result.plot`: choosing the metrics, the horizontal axis and the panels of a figure."""

import math
from collections.abc import Hashable, Mapping, Sequence

import xarray as xr
from matplotlib.figure import Figure

from jaxbandits.results import dimensions
from jaxbandits.results.plotting.curves import Bound, Panel, draw_panels
from jaxbandits.results.plotting.heat_map import draw_heat_maps
from jaxbandits.results.plotting.layout import MAX_ROWS, AxesLike, Width


def draw_metrics(
    data: xr.Dataset,
    metrics: str | Sequence[str] | None,
    against: str | Sequence[str] | None,
    band: str | None,
    level: float,
    baseline: Hashable | None,
    bounds: Mapping[str, Bound],
    width: Width | None,
    axes: AxesLike | None,
    parses_math: bool,
) -> Figure:
    """Draw a result dataset as curves or as heat maps. `Result.plot` documents the arguments."""
    if metrics is None:
        metrics = _get_default_metrics(data) if axes is None else ["regret"]
    metrics = [metrics] if isinstance(metrics, str) else list(metrics)
    sweep_groups = _find_maximal_sweeps(data)
    metric_dims = [dim for dim in ("arm", "agent") if all(name in data and dim in data[name].dims for name in metrics)]
    if against is None and metric_dims:
        against = metric_dims[0]
    elif against is None and len(sweep_groups) == 1 and len(sweep_groups[0]) > 1:
        against = _choose_swept_axes(data, sweep_groups[0][:2])
    dims = _validate_against(against, dimensions.get_varied_dimensions(data) + metric_dims)
    if len(dims) == 2:
        if bounds:
            raise ValueError(f"bounds cannot be drawn on a heat map, which against={against!r} selects")
        return draw_heat_maps(data, metrics, dims, baseline, width, axes, parses_math)

    if against is None and sweep_groups:
        groups = [(_select_sweeps(data, swept_dims), swept_dims[0]) for swept_dims in sweep_groups]
    else:
        groups = [(data, dims[0] if dims else "time")]
    rows = [
        (title, row_data, x_dim)
        for group_data, x_dim in groups
        for title, row_data in dimensions.split_dataset(group_data, keep=[x_dim]).items()
    ]
    if len(rows) > MAX_ROWS:
        raise ValueError(
            f"{len(rows)} instances or swept values exceed the limit of {MAX_ROWS} rows in a figure; "
            f'use against="{dimensions.get_varied_dimensions(data)[0]}", or sel()'
        )
    panels = [
        Panel(_drop_padding(row_data, name), name, x_dim, title, bounds=bounds if name == metrics[0] else {})
        for title, row_data, x_dim in rows
        for name in metrics
    ]
    return draw_panels(panels, len(metrics), band, level, baseline, width, axes, parses_math)


def _get_default_metrics(data: xr.Dataset) -> list[str]:
    if "collisions" in data.data_vars:
        return ["regret", "collisions", *(["messages"] if data.messages.any() else [])]
    if not data.messages.any():
        return ["regret"]
    if "arm" not in data.dims:  # The environment is contextual.
        return ["regret", "scalars", "messages", *(["waiting_time"] if "waiting_time" in data else [])]
    return ["regret", "messages", "busiest_link" if "busiest_link" in data else "contacts"]


def _choose_swept_axes(data: xr.Dataset, swept_dims: tuple[str, ...]) -> tuple[str, ...]:
    """Return both `swept_dims` for a heat map, or only the numeric one if the other's text labels fit in rows."""
    numeric_dims = tuple(dim for dim in swept_dims if data[dim].dtype.kind in "iuf")
    row_count = math.prod(data.sizes[dim] for dim in dimensions.get_varied_dimensions(data) if dim not in numeric_dims)
    return numeric_dims if len(numeric_dims) == 1 and row_count <= MAX_ROWS else swept_dims


def _validate_against(against: str | Sequence[str] | None, available_dims: list[str]) -> tuple[str, ...]:
    """Return `against` as a tuple of at most two dimensions. "time" is valid only by itself."""
    dims = () if against is None else (against,) if isinstance(against, str) else tuple(against)
    valid_dims = {"time", *available_dims} if len(dims) < 2 else set(available_dims)
    if len(dims) > 2 or len(set(dims)) < len(dims) or not set(dims) <= valid_dims:
        choices = ", ".join(map(repr, ["time", *available_dims]))
        raise ValueError(f"against must be one of {choices}, or two of them other than 'time', but is {against!r}")
    return dims


def _find_maximal_sweeps(data: xr.Dataset) -> list[tuple[str, ...]]:
    """Return the distinct sets of swept dimensions of the algorithms, omitting proper subsets of another set."""
    groups = dict.fromkeys(dimensions.get_algorithm_sweeps(data, label) for label in data.algorithm.values.tolist())
    return [group for group in groups if group and not any(set(group) < set(other) for other in groups)]


def _select_sweeps(data: xr.Dataset, swept_dims: tuple[str, ...]) -> xr.Dataset:
    """Drop the swept dimensions that are not in `swept_dims`, and the algorithms that depend on them."""
    algorithms = [
        label
        for label in data.algorithm.values.tolist()
        if set(dimensions.get_algorithm_sweeps(data, label)) <= set(swept_dims)
    ]
    first_indices = {dim: 0 for dim in dimensions.get_sweeps(data) if dim not in swept_dims}
    return data.isel(first_indices, drop=True).sel(algorithm=algorithms)


def _drop_padding(data: xr.Dataset, metric: str) -> xr.Dataset:
    """Remove the agents or arms of `metric` that no run of `data` has."""
    for dim in dimensions.PADDED_DIMENSIONS:
        if metric in data and dim in data[metric].dims:
            data = data.dropna(dim, how="all", subset=[metric])
    return data
