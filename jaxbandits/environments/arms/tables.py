"""Distributions with finite support."""

from collections.abc import Callable, Sequence
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxbandits.core.padding import pad_array
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import Domain, Validator
from jaxbandits.environments.arms.base import Distributions, get_array_namespace, is_below_level
from jaxbandits.environments.labels import declare_labelled_field
from jaxbandits.ops import RandomStream, WideCounter
from jaxbandits.ops.odds import draw_fixed_point, encode_thresholds, has_rare_outcome

MAX_TABLE_ENTRIES = 2**27
"""The maximum of the number of arms times the largest number of distinct values of one arm."""

_VALUE_DOMAIN = Domain(axes=("value",))
_WEIGHT_DOMAIN = Domain(float, (("at least", 0),), ("value",))


class Discrete(Distributions):
    """Arms whose rewards take finitely many values.

    Args:
        values: The possible rewards: one list per arm, or a single list for all arms.
        probabilities: The probability of each value: one list per arm, or a single list for all arms. Each sums to 1.

    Examples:
        >>> Discrete([0, 5, 10], [[0.5, 0.5, 0], [0.2, 0.2, 0.6]]).quantile(0.5).tolist()
        [0.0, 10.0]
    """

    values: Leaf
    probabilities: Leaf

    def validate(self) -> Distributions:
        values = _validate_rows("Discrete.values", self.values, _VALUE_DOMAIN)
        probabilities = _validate_rows("Discrete.probabilities", self.probabilities, _WEIGHT_DOMAIN)
        num_arms = max(len(values), len(probabilities))
        values, probabilities = (rows * num_arms if len(rows) == 1 else rows for rows in (values, probabilities))
        if list(map(len, values)) != list(map(len, probabilities)):
            raise ValueError("Discrete.probabilities must contain one probability for each value of each arm")
        for arm, row in enumerate(probabilities):
            validate_sum_to_one(f"Discrete.probabilities of arm {arm}", row)
        return _CdfTable.from_weights(values, probabilities)


class Constant(Distributions):
    """Arms with deterministic rewards. As a component of a `Mixture`, this is an atom.

    Args:
        values: The reward of each arm, [K].
    """

    values: Leaf

    def validate(self) -> Distributions:
        values = Validator().validate_array("Constant.values", self.values, Domain(axes=("arm",))).reshape(-1, 1)
        return _CdfTable(values, np.ones_like(values), values[:, 0])


class Empirical(Distributions):
    """Arms whose rewards are drawn uniformly, with replacement, from observed samples.

    Args:
        samples: One list of samples per arm, of any lengths. In a dict or a data frame, each entry or column is a
            labelled arm. Missing values at the end of a column are ignored.
    """

    samples: Leaf = declare_labelled_field("arm")

    def validate(self) -> Distributions:
        samples = self.samples
        if isinstance(samples, pd.DataFrame):
            columns = samples.reset_index(drop=True).items()
            samples = [column[column[::-1].notna().cummax()[::-1]] for _, column in columns]
        elif isinstance(samples, dict):
            samples = list(samples.values())
        rows = _validate_rows("Empirical.samples", samples, _VALUE_DOMAIN)
        return _CdfTable.from_weights(rows, [np.ones(len(row)) for row in rows])


class _CdfTable(Distributions):
    """The validated form of a distribution with at most V distinct values per arm."""

    values: Leaf
    """[K, V]: each arm's values in increasing order. An arm with fewer than V values repeats its last."""
    cumulative: Leaf
    """[K, V]: the CDF at each of `values`."""
    means: Leaf
    """[K]: computed from the original probabilities, because differences of `cumulative` lose small ones."""
    thresholds: WideCounter | None = None
    """[K, V]: `cumulative` in fixed point, if a value is too rare for float32. Otherwise None."""

    @classmethod
    def from_weights(cls, values: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> Self:
        """Build the table from each arm's `values`, which may be unsorted or repeated, and unnormalized `weights`."""
        value_rows, cdf_rows, means, has_rare_value = [], [], [], False
        for arm_values, arm_weights in zip(values, weights, strict=True):
            order = np.flatnonzero(arm_weights > 0)[np.argsort(arm_values[arm_weights > 0])]
            distinct, starts = np.unique(arm_values[order], return_index=True)
            totals = _accumulate_accurately(arm_weights[order])[np.append(starts[1:], len(order)) - 1]
            value_rows.append(distinct)
            cdf_rows.append(np.round(totals / totals[-1], 15))  # Rounding makes 0.1 + 0.2 equal to 0.3.
            probabilities = np.add.reduceat(arm_weights[order], starts) / totals[-1]
            means.append((distinct * probabilities).sum())
            has_rare_value |= has_rare_outcome(probabilities)
        width = max(map(len, value_rows))
        if len(value_rows) * width > MAX_TABLE_ENTRIES:
            raise ValueError(
                f"{len(value_rows):,} arms with up to {width:,} distinct values exceed the limit of "
                f"{MAX_TABLE_ENTRIES:,} table entries"
            )
        value_table, cumulative = (
            np.stack([pad_array(row, (width,), "edge") for row in rows]) for rows in (value_rows, cdf_rows)
        )
        return cls(value_table, cumulative, np.array(means), encode_thresholds(cumulative) if has_rare_value else None)

    def validate(self) -> Distributions:
        return self

    def chance_at_most(self, x: Leaf) -> Leaf:
        xp, arms = get_array_namespace(x), np.arange(self.num_arms, dtype=np.int32)
        count = _bisect_rows(self.values, arms, lambda values: values <= x, x)
        return xp.where(count > 0, xp.asarray(self.cumulative)[arms, xp.maximum(count - 1, 0)], 0)

    def inverse(self, probability: Leaf, upper: bool) -> Leaf:
        values = self._find_value(
            self.cumulative, np.arange(self.num_arms), lambda cdf: is_below_level(cdf, probability, upper), probability
        )
        return np.where(probability == 0, self.values[:, 0], np.where(probability == 1, self.values[:, -1], values))

    def expectations(self) -> np.ndarray:
        return self.means

    def sample(self, arms: Array, draws: RandomStream) -> Array:
        uniform = draws.uniform("reward", arms)
        arms = jnp.broadcast_to(arms, uniform.shape)
        if self.thresholds is None:
            return self._find_value(self.cumulative, arms, lambda cdf: cdf < uniform, uniform)
        fixed_point = draw_fixed_point(draws, "reward", arms)
        return self._find_value(self.thresholds, arms, lambda cdf: ~cdf.exceeds(fixed_point), uniform)

    def _find_value(self, cdf_table: PyTree, arms: Leaf, predicate: Callable[[PyTree], Leaf], like: Leaf) -> Leaf:
        """Return each arm's first value whose entry of `cdf_table` fails `predicate`, or else its last value."""
        xp = get_array_namespace(like)
        index = _bisect_rows(cdf_table, arms, predicate, like)
        return xp.asarray(self.values)[arms, xp.minimum(index, self.values.shape[1] - 1)]


def validate_sum_to_one(name: str, probabilities: np.ndarray) -> None:
    """Raise ValueError unless `probabilities` sum to 1 along the last axis, allowing for rounding to three digits."""
    totals = np.atleast_1d(probabilities.sum(axis=-1))
    worst_total = totals[np.abs(totals - 1).argmax()]
    if abs(worst_total - 1) > 2e-3:
        raise ValueError(f"{name} must sum to 1, but sum to {worst_total:g}")


def _accumulate_accurately(weights: np.ndarray) -> np.ndarray:
    """Return the cumulative sums of probabilities or counts, with a rounding error that does not grow with the size."""
    coarse = np.round(weights * 2.0**40) / 2.0**40  # Sums of multiples of 2^-40 are exact.
    return np.cumsum(coarse) + np.cumsum(weights - coarse)


def _bisect_rows(table: PyTree, arms: Leaf, predicate: Callable[[PyTree], Leaf], like: Leaf) -> Leaf:
    """Count, by bisection, the leading entries that satisfy `predicate` in the rows `arms` of `table` [K, V].

    The result has the shape and the array namespace of `like`.
    """
    xp, width = get_array_namespace(like), jax.tree.leaves(table)[0].shape[1]

    def get_entries(columns: Leaf) -> PyTree:
        return jax.tree.map(lambda array: xp.asarray(array)[arms, columns], table)

    count = xp.zeros(like.shape, np.int32)
    for power in reversed(range(width.bit_length())):
        candidate = count + 2**power
        is_accepted = (candidate <= width) & predicate(get_entries(xp.minimum(candidate, width) - 1))
        count = xp.where(is_accepted, candidate, count)
    return count


def _validate_rows(name: str, value: Leaf, domain: Domain) -> list[np.ndarray]:
    """Convert a list of numbers, or a possibly ragged list of such lists, to validated rows."""
    if isinstance(value, str) or not hasattr(value, "__len__") or len(value) == 0:
        raise ValueError(f"{name} must be a list of numbers for each arm, but is {value!r:.60}")
    rows = [value] if np.ndim(next(iter(value))) == 0 else value
    return [
        np.atleast_1d(Validator().validate_array(f"{name} of arm {arm}", row, domain)) for arm, row in enumerate(rows)
    ]
