"""Arms whose parameters differ between agents.

Such arms are an ordinary `Arms` object in which each per-arm field has an agent axis before its arm axis. They are
validated as M * K arms of one agent and sampled row by row, so no family of distributions needs code for them.
"""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxbandits.core.padding import pad_array
from jaxbandits.core.pytree import Struct, iter_fields, map_fields
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import Domain, Validator, get_array_module
from jaxbandits.environments.arms.base import Arms
from jaxbandits.environments.arms.changing import Changing
from jaxbandits.environments.arms.conversion import AsBounded, AsSubGaussian
from jaxbandits.environments.labels import AxisLabels, has_names
from jaxbandits.ops import RandomStream

_WRAPPERS = (Changing, AsBounded, AsSubGaussian)


def has_agent_parameters(arms: object) -> bool:
    """Return whether a per-arm field of the user's `arms` has an additional axis for the agents."""
    if isinstance(arms, _WRAPPERS) and has_agent_parameters(arms.arms):
        return True
    return any(_has_agent_axis(value, domain) for field, value in iter_fields(arms) if (domain := _get_domain(field)))


def validate_agent_parameters(arms: PyTree, agents: AxisLabels, arm_labels: AxisLabels, validator: Validator) -> PyTree:
    """Return the user's `arms` with each field that has an agent axis as a validated array, in the labels' order."""

    def validate_table(name: str, value: Leaf, domain: Domain) -> Leaf:
        if not _has_agent_axis(value, domain):
            return value
        if isinstance(value, pd.DataFrame):
            for axis, labels in enumerate((agents, arm_labels)):
                if has_names(value.axes[axis]):
                    value = value.take(np.argsort(labels.get_indices(value.axes[axis], name)), axis=axis)
        table = validator.validate_array(
            name, value, dataclasses.replace(domain, axes=(*domain.axes[:-1], "agent", "arm"))
        )
        agents.size, agents.source = agents.size or table.shape[-2], agents.source or name
        return table

    return _map_arm_fields(arms, validate_table)


def flatten_agent_arms(arms: PyTree, validator: Validator) -> PyTree:
    """Return the result of `validate_agent_parameters` as M * K arms. A field without an agent axis is repeated."""
    num_agents, num_arms = validator.sizes["agent"], validator.sizes["arm"]

    def flatten_table(name: str, value: Leaf, domain: Domain) -> Leaf:
        if not (isinstance(value, np.ndarray | Array) and _has_agent_axis(value, domain)):
            value = validator.validate_array(name, value, domain)
            value = value[..., None, :] if value.ndim else value
        leading_shape = value.shape[:-2]
        table = get_array_module(value).broadcast_to(value, (*leading_shape, num_agents, num_arms))
        return table.reshape(*leading_shape, -1)

    return _map_arm_fields(arms, flatten_table)


def unflatten_agent_arms[T](component: T, num_agents: int) -> T:
    """Split the last axis of the per-arm fields of prepared arms or of a `MeanSchedule` into [M, K]."""
    return _map_arm_fields(component, lambda _, table, __: table.reshape(*table.shape[:-1], num_agents, -1))


def pad_agent_arms[T](component: T, shape: tuple[int, int]) -> T:
    """Pad the result of `unflatten_agent_arms` to `shape` (M, K), by repeating the last agent and the last arm."""
    return _map_arm_fields(component, lambda _, table, __: pad_array(table, (*table.shape[:-2], *shape), "edge"))


def sample_agent_arms(arms: Arms, choices: Array, draws: RandomStream) -> Array:
    """Return the rewards of `choices` [M, ...] from arms with an agent axis. `draws` has selected the M agents."""
    arms_axes = _map_arm_fields(arms, lambda *_: 0, lambda _: None)
    draws_axes = draws.replace(words=(None, 0), time=None)
    return jax.vmap(type(arms).sample, (arms_axes, 0, draws_axes))(arms, choices, draws)


def mix_means(means: Leaf, personalization: Leaf) -> Leaf:
    """Return the means [..., M, K] on which agents are judged: their own, mixed with the average over all agents."""
    return personalization * means + (1 - personalization) * means.mean(-2, keepdims=True)


def _map_arm_fields(
    component: PyTree,
    map_table: Callable[[str, Leaf, Domain], PyTree],
    map_other: Callable[[PyTree], PyTree] = lambda value: value,
) -> PyTree:
    """Apply `map_table(name, value, domain)` to the per-arm fields at any depth, and `map_other` to other leaves."""

    def map_value(value: PyTree) -> PyTree:
        if isinstance(value, tuple) and any(isinstance(entry, Struct) for entry in value):
            return tuple(map(map_value, value))
        return _map_arm_fields(value, map_table, map_other) if isinstance(value, Struct) else map_other(value)

    def map_field(field: dataclasses.Field[Leaf], value: PyTree) -> PyTree:
        if field.metadata.get("static") or value is None:
            return value
        domain = _get_domain(field)
        return map_table(f"{type(component).__name__}.{field.name}", value, domain) if domain else map_value(value)

    return map_fields(component, map_field)


def _get_domain(field: dataclasses.Field[Leaf]) -> Domain | None:
    """Return the domain of a field whose last axis is the arm axis, and None for any other field."""
    domain = field.metadata.get("domain", Domain())
    return domain if domain.axes[-1:] == ("arm",) and "agent" not in domain.axes else None


def _has_agent_axis(value: object, domain: Domain) -> bool:
    return _count_axes(value) == len(domain.axes) + 1


def _count_axes(value: object) -> int:
    """Return the rank of an array or of nested lists, which may be ragged or hold tracers."""
    if isinstance(value, list | tuple):
        return 1 + (_count_axes(value[0]) if value else 0)
    return getattr(value, "ndim", 0)
