"""The best assignment of agents to distinct arms, against which regret is measured if agents can collide."""

import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.padding import Ragged, pad_array
from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, get_array_module, is_traced
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import count_true, get_row, take, take_in_rows

MAX_MATCHING_COUNT = 2**16
"""The largest number of matching problems that the host solves for one instance."""


class _OptimalValues(Ragged):
    """The total mean reward of the best assignment, as a coarse and a fine term [change, active set]."""

    terms: tuple[Leaf, Leaf]


class BestAssignment(Struct):
    """The value of the best assignment for each row of the mean schedule and each set of active agents.

    A round's regret is a small difference of two sums of means. So each mean is split into a coarse and a fine term,
    each on a grid on which a sum over the agents has no rounding error.
    """

    mean_terms: tuple[Leaf, Leaf]
    """[change, K], or [change, M, K] if each agent has its own means."""
    optimal_values: _OptimalValues
    agent_weights: Leaf
    """int32 [M]: their sum over the active agents indexes `optimal_values`. None if all agents are always active.

    They are 1 if only the number of active agents matters, and otherwise the powers of 2.
    """

    @classmethod
    def from_means(cls, means: Leaf, spec: ProblemSpec, validator: Validator) -> Self:
        """Solve the assignment problems for `means`, which are [change, K] or [change, M, K].

        Raises:
            TypeError: If a matching problem depends on traced values.
            ValueError: If a mean is negative, if no assignment exists, or if there are too many matching problems.
        """
        num_agents = spec.shape[0]
        is_allowed = spec.arm_sets if means.ndim == 3 else spec.arm_mask
        validator.validate_condition(
            ((means >= 0) | ~is_allowed[None]).all(),
            "collisions requires means of at least 0, because the reward 0 of a collision would exceed a negative mean",
        )
        terms = _split_means(means, num_agents, np.float64 if validator.needs_float64 else np.float32)
        if means.ndim == 2 and spec.equal_arm_sets:
            values, weights = _sum_largest_means(terms, spec.arm_sets[0], num_agents), np.ones(num_agents, np.int32)
            if spec.always_active:
                values = values[0][:, -1:], values[1][:, -1:]
        else:
            values, weights = _solve_matchings(terms, spec), 1 << np.arange(num_agents, dtype=np.int32)
        return cls(terms, _OptimalValues(values), None if spec.always_active else weights)

    def pad(self, num_agents: int, num_arms: int) -> Self:
        """Pad to `num_agents` and `num_arms`. Padded agents are never active, and padded arms are never pulled."""
        coarse, fine = self.mean_terms
        shape = (len(coarse), *(num_agents, num_arms)[3 - coarse.ndim :])
        weights = None if self.agent_weights is None else pad_array(self.agent_weights, (num_agents,))
        return self.replace(mean_terms=(pad_array(coarse, shape), pad_array(fine, shape)), agent_weights=weights)

    def compute_regret(self, row: Array | None, active: Array, paid_arms: Array) -> tuple[Array, Array]:
        """Return the regret of one round, and its division among the agents [M].

        Each active agent is compared with an equal share of the best assignment's value.

        Args:
            row: The round's row of the mean schedule, or None if the means are constant.
            active: bool [M].
            paid_arms: int32 [M]: the arm of each active agent that does not collide, and otherwise -1.
        """
        tables = tuple(map(jnp.asarray, (*self.mean_terms, *self.optimal_values.terms)))
        rows = [table[0] for table in tables] if row is None else get_row(tables, row)
        active_count = jnp.maximum(count_true(active), 1).astype(float)

        def subtract_earnings(means: Array, optimal_values: Array) -> tuple[Array, Array]:
            optimum = optimal_values[0]
            if self.agent_weights is not None:
                optimum = take(optimal_values, jnp.where(active, self.agent_weights, 0).sum(dtype=jnp.int32))
            earned = jnp.where(paid_arms >= 0, take_in_rows(means, jnp.maximum(paid_arms, 0)), 0)
            return optimum - earned.sum(), jnp.where(active, optimum / active_count - earned, 0)

        coarse, fine = subtract_earnings(rows[0], rows[2]), subtract_earnings(rows[1], rows[3])
        return coarse[0] + fine[0], coarse[1] + fine[1]


def _split_means(means: Leaf, num_agents: int, dtype: type[np.floating]) -> tuple[Leaf, Leaf]:
    """Return a coarse and a fine term of `means`, of each of which `dtype` adds `num_agents` entries exactly."""
    xp = get_array_module(means)
    level_count = 2.0 ** (np.finfo(dtype).nmant - math.ceil(math.log2(num_agents)))
    largest = abs(means).max()
    step = 2.0 ** xp.ceil(xp.log2(xp.where(largest > 0, largest, 1))) / level_count
    coarse = xp.round(means / step) * step
    if is_traced(means):  # Rounding would discard the gradient.
        return coarse, means - coarse
    return coarse, np.round((means - coarse) / step * level_count) * (step / level_count)


def _sum_largest_means(terms: tuple[Leaf, Leaf], arm_set: np.ndarray, num_agents: int) -> tuple[Leaf, Leaf]:
    """Return the sums of the 0, 1, ..., `num_agents` largest means in `arm_set`, as terms [change, M + 1]."""
    if num_agents > arm_set.sum():
        raise ValueError(
            f"collisions requires an arm for each agent, but there are {num_agents} agents and {arm_set.sum()} arms"
        )
    xp = get_array_module(terms)
    coarse, fine = (term[:, arm_set] for term in terms)
    order = xp.argsort(-(coarse + fine), axis=1)[:, :num_agents]
    coarse, fine = (xp.pad(xp.take_along_axis(term, order, 1), [(0, 0), (1, 0)]).cumsum(1) for term in (coarse, fine))
    return coarse, fine


def _solve_matchings(terms: tuple[Leaf, Leaf], spec: ProblemSpec) -> tuple[Leaf, Leaf]:
    """Return the values of the maximum-weight matchings as terms [change, active set], indexed by the set's bits."""
    from scipy.optimize import linear_sum_assignment  # SciPy is slow to import.

    subject = "with unequal arm_sets or means per agent, collisions requires"
    if is_traced(terms, spec.arm_sets):
        raise TypeError(f"{subject} a matching that is solved on the host, so these values cannot be traced")
    (num_agents, num_arms), row_count = spec.shape, len(terms[0])
    set_count = 1 if spec.always_active else 2**num_agents
    if row_count * set_count > MAX_MATCHING_COUNT:
        raise ValueError(
            f"{subject} a matching for each set of active agents ({1 if spec.always_active else f'2^{num_agents}'}) "
            f"and each row of means ({row_count:,}), but the limit is {MAX_MATCHING_COUNT:,} matchings"
        )
    tables = np.broadcast_to(np.stack(terms).reshape(2, row_count, -1, num_arms), (2, row_count, *spec.shape))
    is_member = np.ones((1, num_agents), bool)
    if not spec.always_active:
        is_member = (np.arange(set_count)[:, None] >> np.arange(num_agents)) & 1 == 1
    _validate_complete_matching(spec.arm_sets)
    values = np.zeros((2, row_count, set_count))
    for row in range(row_count):
        weights = np.where(spec.arm_sets, tables[:, row].sum(0), -np.inf)
        for set_index, agents in enumerate(map(np.flatnonzero, is_member)):
            _, arms = linear_sum_assignment(weights[agents], maximize=True)
            values[:, row, set_index] = tables[:, row, agents, arms].sum(1)
    return values[0], values[1]


def _validate_complete_matching(arm_sets: np.ndarray) -> None:
    """Raise ValueError unless all agents can pull distinct arms of their `arm_sets` [M, K]."""
    from scipy.optimize import linear_sum_assignment

    matched_count = arm_sets[linear_sum_assignment(arm_sets, maximize=True)].sum()
    if matched_count < len(arm_sets):
        raise ValueError(
            f"collisions requires an arm for each agent, but at most {matched_count} of the {len(arm_sets)} agents can "
            "pull distinct arms of their arm sets"
        )
