"""The message totals on the links of the communication graph."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from jaxbandits.results import dimensions, statistics


def extract_graphs(data: xr.Dataset, run: int | None) -> dict[Hashable, xr.Dataset]:
    """Return the graph of each instance, without its padded links.

    Args:
        data: A result dataset with `link_messages` and no swept dimension.
        run: The only run to use. If None, all runs of an instance must have the same graph.

    Returns:
        By instance label, or under None if there is no `instance` dimension, a dataset with `messages`
        [algorithm, run, E], the agent indices `ends` [E, 2] and the agents' `names` [M].
    """
    if "link_messages" not in data:
        raise ValueError('this result has no link loads; simulate with metrics=["link_messages"]')
    if swept_dims := list(dimensions.get_sweeps(data)):
        raise ValueError(f"link loads need a single swept value; select one with sel({swept_dims[0]}=...)")
    if run is not None:
        if run not in data.run:
            raise ValueError(f"run must be from {int(data.run[0])} to {int(data.run[-1])}, but is {run!r}")
        data = data.sel(run=[run])
    if "instance" not in data.dims:
        return {None: _extract_graph(data)}
    return {label: _extract_graph(data.sel(instance=label)) for label in data.instance.values.tolist()}


def _extract_graph(instance_data: xr.Dataset) -> xr.Dataset:
    first_run = instance_data.isel(run=0)
    if (instance_data.link_ends != first_run.link_ends).any():
        raise ValueError("the graph differs between runs, so choose one with run=...")
    names = first_run.agent_label if "agent_label" in first_run.coords else first_run.agent
    graph = xr.Dataset({"messages": instance_data.link_messages.reset_coords(drop=True)})
    graph = graph.assign(ends=first_run.link_ends.variable, names=("agent", names.values[: int(first_run.num_agents)]))
    return graph.isel(link=np.flatnonzero(graph.ends[:, 0] >= 0))


def summarize_link_loads(data: xr.Dataset, run: int | None) -> pd.DataFrame:
    """Return the table of `Result.links`."""
    tables = {}
    for label, graph in extract_graphs(data, run).items():
        ends = graph.names.values[graph.ends.values]
        index = pd.MultiIndex.from_arrays([ends[:, 0], ends[:, 1]], names=["node", "neighbour"])
        mean_messages = statistics.compute_mean(graph.messages).values.T
        tables[label] = pd.DataFrame(mean_messages, index, graph.algorithm.to_index())
    return tables[None] if None in tables else pd.concat(tables, names=["instance"])
