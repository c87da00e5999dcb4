"""Checking that results hold runs of the same program, and upgrading results of earlier package versions."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from jaxbandits.core.digests import remove_addresses
from jaxbandits.core.name_matching import sort_numbered
from jaxbandits.results.dimensions import mask_padding
from jaxbandits.results.result import Result

IDENTITY = "identity"
"""The name of the JSON attribute that holds the `Identity` of a job with user code."""

type Identity = dict[str, Any]
"""The digests of a job's traced "programs", by algorithm label, and of its "instances", as a list."""

type _Record = dict[str, Any]
"""A JSON object in a result's settings."""

_LEGACY_VERSION = "0.1.0"
_UNCHANGED_ARMS = ("Bernoulli", "Gaussian", "Cauchy", "Changing")
_NAME_MATCHING_TYPES = ("Weighted", "Labelled", "Ratings")
_MIN_SUCCESS_PROBABILITY, _MIN_FAILURE_PROBABILITY = 3e-8, 4e-6


def get_comparable_settings(settings: _Record) -> _Record:
    """Remove memory addresses from `settings`, and the source text of traced code, which its program digest identifies.

    An environment function keeps its source, because it runs on the host and only some of its instances are compared.
    """

    def clean_record(record: object, keeps_source: bool = False) -> object:
        if isinstance(record, list):
            return [clean_record(entry) for entry in record]
        if not isinstance(record, dict):
            return record
        if "type" not in record and "function" in record:
            return record if keeps_source else {"function": record["function"]}
        if "type" not in record and "repr" in record:
            return {"repr": remove_addresses(record["repr"])}
        return {key: clean_record(entry, keeps_source and "type" not in record) for key, entry in record.items()}

    return {name: clean_record(record, name == "environment") for name, record in settings.items()}


def get_identity(result: Result) -> Identity | None:
    """Return the recorded digests, or None if the result has none, as when its job has no user code."""
    return json.loads(result.data.attrs.get(IDENTITY, "null"))


def find_code_change(old: Identity | None, new: Identity | None) -> str:
    """Describe the first difference between two identities, or return an empty string if they agree."""
    if old is None or new is None:
        return "" if old is new else "only one of the results records digests of user code"
    if any(before != after for before, after in zip(old["instances"], new["instances"], strict=False)):
        return "the environment function gives other instances than before"
    for label in sorted(old["programs"].keys() | new["programs"].keys()):
        if old["programs"].get(label) != new["programs"].get(label):
            return (
                f"the program of algorithm {label!r} has changed, because of an edit to user code or to a value that "
                "it reads, or because of a different version of JAX"
            )
    return ""


def get_package_versions(result: Result) -> set[str]:
    """Return the versions of jaxbandits that computed the runs."""
    return set(json.loads(result.data.attrs.get("versions", "{}")).get("jaxbandits", "").split(" and "))


def validate_versions(result: Result, versions: set[str]) -> None:
    """Raise a ValueError unless all of `versions`, which include the result's, compute the same runs for its job."""
    if len(versions) == 1:
        return
    if len(versions - {_LEGACY_VERSION}) > 1:
        reason: str | None = "they may compute different numbers"
    else:
        reason = next(_find_changed_behaviour(result.settings, result.data), None)
    if reason:
        raise ValueError(
            f"runs of jaxbandits {' and '.join(sorted(versions))} cannot be merged, because {reason}; "
            "call rerun on the older result first"
        )


def upgrade_result(result: Result) -> Result:
    """Convert a result of version 0.1.0 to the current conventions: new fields, explicit node orders, NaN padding."""
    if _LEGACY_VERSION not in get_package_versions(result):
        return result
    data, settings = result.data, result.settings
    for _, record in list(_walk_records(settings)):
        if "edges" in record and record.get("type", "Edges") == "Edges":
            _pin_node_order(record, data)
            if "type" in record:
                record.setdefault("directed", False)
        elif record.get("type") == "Environment":
            record.setdefault("channel", None)
            record.setdefault("reward_delay", None)
            record.setdefault("common_rewards", False)
            record.setdefault("collisions", False)
            record.setdefault("personalization", 1.0)
        elif record.get("type") == "ContextualEnvironment":
            record.setdefault("response_times", None)
            record.setdefault("matrix_format", "full")
    sizes = {name: data[name].variable for name in ("num_agents", "num_arms") if name in data.coords}
    data = mask_padding(data, {name: size for name, size in sizes.items() if size.dtype.kind == "i"})
    return dataclasses.replace(result, data=data.assign_attrs(settings=json.dumps(settings)))


def _pin_node_order(graph: _Record, data: xr.Dataset) -> None:
    """Record the node order of version 0.1.0 in `graph`: sorted for the nodes 0..M-1, and else insertion order."""
    nodes, edges = (_load_array(graph.get(name), data) for name in ("nodes", "edges"))
    has_explicit_order = "type" in graph and nodes is not None
    nodes = [node for edge in edges for node in edge] if nodes is None else nodes
    if not isinstance(nodes, list) or any(isinstance(node, list) for node in nodes):
        return
    nodes = list(dict.fromkeys(nodes))
    old_order = sorted(nodes) if set(nodes) == set(range(len(nodes))) else nodes
    if old_order != (nodes if has_explicit_order else sort_numbered(nodes)):
        graph.clear()
        graph.update(type="Edges", edges=edges, nodes=old_order)


def _find_changed_behaviour(settings: _Record, data: xr.Dataset) -> Iterator[str]:
    """Yield the reasons why a job's numbers may differ from those of version 0.1.0."""
    for field, record in _walk_records(settings):
        type_name = record.get("type")
        if "function" in record and "type" not in record:
            yield f"{_LEGACY_VERSION} did not record the program of the user-defined {record['function']!r}"
        elif type_name == "DiscountedUCB":
            yield "DiscountedUCB now handles underflowing weights differently"
        elif (
            type_name == "Cooperative" and _has_fields(record, type="ToHolders") and _has_fields(record, clock="known")
        ):
            yield "under ToHolders, an agent's clock no longer counts samples that were not sent to it"
        elif type_name in ("Environment", "Changing") and not _has_unchanged_type(record["arms"]):
            yield f"the numbers are known to be unchanged only for {', '.join(_UNCHANGED_ARMS)} arms"
        elif type_name == "Bernoulli" and "horizon" not in settings:
            yield "the quantiles of Bernoulli arms have been corrected"
        elif type_name == "Bernoulli" and _has_rare_outcome(record, data):
            yield "rare outcomes of Bernoulli arms now keep their probabilities"
        elif (field in ("graph", "victims") or type_name in _NAME_MATCHING_TYPES) and any(
            ("index" in entry and entry["index"]) or entry.get("columns") for _, entry in _walk_records(record)
        ):
            yield f"the names in {field} are now matched by name instead of by position"


def _has_fields(record: _Record, **fields: str) -> bool:
    """Return whether `record`, or a record nested in it, has these values."""
    return any(fields.items() <= entry.items() for _, entry in _walk_records(record))


def _has_unchanged_type(arms: object) -> bool:
    if isinstance(arms, dict) and "sweep" in arms:
        return all(map(_has_unchanged_type, arms["values"]))
    return isinstance(arms, dict) and arms.get("type") in _UNCHANGED_ARMS


def _has_rare_outcome(record: object, data: xr.Dataset) -> bool:
    record = _load_array(record, data)
    if isinstance(record, list | dict):
        return any(
            _has_rare_outcome(entry, data) for entry in (record.values() if isinstance(record, dict) else record)
        )
    return isinstance(record, float) and (
        0 < record < _MIN_SUCCESS_PROBABILITY or 0 < 1 - record < _MIN_FAILURE_PROBABILITY
    )


def _load_array(record: object, data: xr.Dataset) -> Any:
    """Return an array that is stored as a variable or as text codes as nested lists, and other records unchanged."""
    if isinstance(record, dict) and "texts" in record:
        return np.array(record["texts"], object)[np.asarray(_load_array(record["codes"], data), int)].tolist()
    return data[record["variable"]].values.tolist() if isinstance(record, dict) and "variable" in record else record


def _walk_records(value: object, field: str = "") -> Iterator[tuple[str, _Record]]:
    """Yield `(key, record)` for every dict nested in the JSON `value`, where `key` is the nearest enclosing key."""
    if isinstance(value, dict):
        yield field, value
        for key, entry in value.items():
            yield from _walk_records(entry, key)
    elif isinstance(value, list):
        for entry in value:
            yield from _walk_records(entry, field)
