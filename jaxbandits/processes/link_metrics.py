"""Metrics of individual links. The load of a link is the number of messages that cross it in one round."""

from collections.abc import Hashable, Sequence
from typing import TypeGuard

import numpy as np

from jaxbandits.core.padding import pad_array
from jaxbandits.environments.environment import Instance
from jaxbandits.environments.labels import find_label_indices

LINK_TOTALS = "link_messages"
"""The name of the final metric with the total messages on each link."""
BUSIEST_LINK = "busiest_link"
"""The name of the curve of the maximum load over all links."""


def is_link_metric(metric: object) -> TypeGuard[Sequence[Hashable]]:
    """Return whether `metric` is a pair of nodes, which requests the load of the link between them."""
    return isinstance(metric, list | tuple) and len(metric) == 2


def enable_link_metrics(instances: Sequence[Instance], metrics: Sequence[tuple[str, object]]) -> list[Instance]:
    """Set `spec.recorded_links` of every instance, padded to a common length, if any of `metrics` needs link loads."""
    if not any(is_link_metric(metric) or metric in (LINK_TOTALS, BUSIEST_LINK) for _, metric in metrics):
        return list(instances)
    edge_lists = [instance.spec.get_explicit_graph("recording link loads").ends for instance in instances]
    shape = max(map(len, edge_lists)), 2
    return [
        instance.replace(spec=instance.spec.replace(recorded_links=pad_array(edges, shape)))
        for instance, edges in zip(instances, edge_lists, strict=True)
    ]


def find_link_indices(
    instances: Sequence[Instance], metrics: Sequence[tuple[str, object]]
) -> list[dict[str, np.int32]]:
    """Return, for each instance, the index of each link in `metrics` by the metric's name, or -1 if it is absent.

    Raises:
        ValueError: If a link is absent from every instance.
    """
    indices_by_instance: list[dict[str, np.int32]] = [{} for _ in instances]
    for name, metric in metrics:
        if is_link_metric(metric):
            for link_indices, instance in zip(indices_by_instance, instances, strict=True):
                link_indices[name] = np.int32(_find_link_index(metric, instance))
            if all(link_indices[name] < 0 for link_indices in indices_by_instance):
                raise ValueError(f"metrics: {name!r} names the link {tuple(metric)!r}, which the graph does not have")
    return indices_by_instance


def _find_link_index(nodes: Sequence[Hashable], instance: Instance) -> int:
    """Return the row of `spec.recorded_links` that joins the two labelled `nodes`, or -1."""
    labels = instance.labels or range(instance.spec.shape[0])
    agents = [agent for agent in find_label_indices(nodes, labels) if agent is not None]
    if len(set(agents)) < 2:
        return -1
    rows = np.flatnonzero((instance.spec.recorded_links == sorted(agents)).all(1))
    return int(rows[0]) if len(rows) else -1
