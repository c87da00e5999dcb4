"""Conversion of `Environment.arm_sets` to a validated bool mask [M, K]."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Domain, Validator, is_traced
from jaxbandits.environments.labels import AxisLabels, Labels, has_names
from jaxbandits.environments.limits import validate_problem_size


def convert_arm_sets(arm_sets: object, agents: AxisLabels, arms: AxisLabels, validator: Validator) -> Leaf:
    """Return `arm_sets` as a bool mask [M, K] in the order of `agents` and `arms`, or None if `arm_sets` is None."""
    if arm_sets is None:
        return None
    if isinstance(arm_sets, Mapping | pd.DataFrame):
        validate_problem_size(len(arm_sets), arms.size or 1)
        convert = _convert_mapping if isinstance(arm_sets, Mapping) else _convert_data_frame
        arm_sets = convert(arm_sets, agents, arms)
    mask = validator.validate_array("arm_sets", arm_sets, Domain(bool, axes=("agent", "arm")))
    agents.size, agents.source = agents.size or len(mask), agents.source or "arm_sets"
    return mask


def validate_arm_sets(mask: Leaf, agent_labels: Labels, shape: tuple[int, int], validator: Validator) -> Leaf:
    """Return `mask` if every agent has an arm, or an all-true mask of `shape` if `mask` is None."""
    if mask is None:
        return np.ones(shape, bool)
    has_arm = mask.any(axis=1)
    agent = 0 if is_traced(has_arm) else int(np.argmin(has_arm))
    label = agent_labels[agent] if agent_labels else agent
    validator.validate_condition(has_arm.all(), f"arm_sets gives agent {label!r} no arm")
    return mask


def _convert_mapping(arm_sets: Mapping[Hashable, object], agents: AxisLabels, arms: AxisLabels) -> np.ndarray:
    """Convert a mapping from each agent's label to a list of arm labels or indices."""
    num_arms = arms.size or 1
    mask = np.zeros((len(arm_sets), num_arms), bool)
    domain = Domain(int, (("at least", 0), ("at most", num_arms - 1)), ("arm",))
    for agent, (label, arm_list) in zip(agents.get_indices(arm_sets, "arm_sets"), arm_sets.items(), strict=True):
        name = f"arm_sets[{label!r}]"
        arm_indices = arms.resolve_selection(arm_list, name)
        arm_indices = sorted(arm_indices) if isinstance(arm_indices, set | frozenset) else arm_indices
        if np.asarray(arm_indices).dtype == bool:
            raise ValueError(f"{name} must list arm indices or labels, but contains booleans")
        mask[agent, Validator().validate_array(name, arm_indices, domain)] = True
    return mask


def _convert_data_frame(table: pd.DataFrame, agents: AxisLabels, arms: AxisLabels) -> np.ndarray:
    """Convert a data frame with a row per agent. If its columns are labelled, it may omit arms that no agent has."""
    mask = table.to_numpy()
    if has_names(table.columns):
        mask = np.zeros((len(table), arms.size or 1), mask.dtype)
        mask[:, arms.get_indices(table.columns, "arm_sets", is_complete=False)] = table.to_numpy()
    if has_names(table.index):
        mask = mask[np.argsort(agents.get_indices(table.index, "arm_sets"))]
    return mask
