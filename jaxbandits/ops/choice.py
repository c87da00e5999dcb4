"""Selecting and updating single entries along the last axis, under a mask."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.ops.indexing import gather, scatter_add
from jaxbandits.ops.random import RandomStream

MAX_ARMS = 2**16
"""An arm's index shares one int32 with its rank in the tie order."""

NAN_CHOICE = -(2**30)
"""The result of `masked_argmax` or `sample_categorical` if a score or weight is NaN. It makes a job raise an error."""

MAX_ARMS_FOR_ONE_HOT = 24
"""Above this length, a CPU gathers or scatters one entry faster than it makes a vectorised pass over all of them."""


def indices(size: int) -> Array:
    """Return 0..size-1 as int32, also when JAX defaults to 64 bits."""
    return lax.iota(jnp.int32, size)


def one_hot(index: Array, size: int) -> Array:
    """Return a mask [..., size] that is true at `index`, and nowhere if that is -1."""
    shape = (*index.shape, size)
    return index[..., None] == lax.broadcasted_iota(jnp.int32, shape, index.ndim)


def count_true(mask: Array, axis: int | None = None) -> Array:
    """Count true entries, as int32."""
    return jnp.sum(mask, axis, dtype=jnp.int32)


def select(flags: Array, new: PyTree, old: PyTree) -> PyTree:
    """Return `jnp.where(flags, new, old)` for each pair of leaves of the pytrees `new` and `old`."""
    return jax.tree.map(lambda new_leaf, old_leaf: jnp.where(flags, new_leaf, old_leaf), new, old)


def find_first_max(values: Array, mask: Array) -> tuple[Array, Array]:
    """Return `(index, value)` of the first maximum of `values` under `mask`, or `(0, lowest value)` if none is set."""
    lowest = -jnp.inf if jnp.issubdtype(values.dtype, jnp.floating) else jnp.iinfo(values.dtype).min
    largest = jnp.where(mask, values, lowest).max()
    return find_first_true(mask & (values >= largest)) % len(values), largest


def take(values: Array, index: Array) -> Array:
    """Return `values[index]` for a vector of values. Short ones avoid a gather, which does not vectorise."""
    if len(values) > MAX_ARMS_FOR_ONE_HOT:
        return gather(values, index)
    is_selected = one_hot(index, len(values))
    return jnp.where(is_selected, jnp.broadcast_to(values, is_selected.shape), 0).sum(-1, dtype=values.dtype)


def take_in_rows(table: Array, columns: Array) -> Array:
    """Return `table[m, columns[m]]` for each row m of `table` [M, K]. A vector [K] stands for M equal rows."""
    if table.ndim == 1:
        return take(table, columns)
    if table.shape[1] > MAX_ARMS_FOR_ONE_HOT:
        return gather(table, indices(len(columns)), columns)
    return jnp.where(one_hot(columns, table.shape[1]), table, 0).sum(1, dtype=table.dtype)


def add_at(table: Array, columns: Array, amount: Leaf) -> Array:
    """Add `amount` to `table[m, columns[m]]` for each row m of `table` [M, K]. A column of -1 skips the row."""
    width, amount = table.shape[1], jnp.asarray(amount, table.dtype)
    if width <= MAX_ARMS_FOR_ONE_HOT:
        return table + one_hot(columns, width).astype(table.dtype) * amount
    return scatter_add(table.ravel(), _get_flat_indices(columns, width), amount).reshape(table.shape)


def update_at(tables: PyTree, columns: Array, update: Callable[[PyTree], PyTree]) -> PyTree:
    """Update entry `columns[m]` of each row m in a pytree of `tables` [M, K]. A column of -1 skips the row.

    `update` maps entries [M, 1], or whole tables if they are narrow, to new ones.
    """
    rows, width = indices(len(columns)), jax.tree.leaves(tables)[0].shape[1]
    if width <= MAX_ARMS_FOR_ONE_HOT:
        return select(one_hot(columns, width), update(tables), tables)
    entries = update(jax.tree.map(lambda table: gather(table, rows, jnp.maximum(columns, 0))[:, None], tables))
    flat_indices = _get_flat_indices(columns, width)

    def scatter_entries(table: Array, new: Array) -> Array:
        return (
            table.ravel().at[flat_indices].set(new[:, 0], mode="drop", wrap_negative_indices=False).reshape(table.shape)
        )

    return jax.tree.map(scatter_entries, tables, entries)


def _get_flat_indices(columns: Array, width: int) -> Array:
    return jnp.where(columns < 0, -1, indices(len(columns)) * width + columns)


def draw_tie_order(draws: RandomStream, num_arms: int, ties: str = "random") -> Array:
    """Return the ranks [K] by which `masked_argmax` breaks ties: random, or by index if `ties` is "first"."""
    arms = indices(num_arms)
    if ties == "first":
        return arms
    return (draws.bits("ties", arms)[0] >> 17).astype(jnp.int32) * MAX_ARMS + arms


def masked_argmax(scores: Array, allowed: Array, order: Array) -> Array:
    """Return the allowed arm with the highest score.

    Args:
        scores: The score of each arm, [..., K].
        allowed: Whether each arm may be chosen, bool [..., K].
        order: The ranks that break ties, from `draw_tie_order`.

    Returns:
        The arm's index, int32 [...], or `NAN_CHOICE` if the score of an allowed arm is NaN.
    """

    def select_better(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        keep = (left[0] > right[0]) | ((left[0] == right[0]) & (left[1] < right[1]))
        return lax.max(left[0], right[0]), lax.select(keep, left[1], right[1])

    scores, order = jnp.broadcast_arrays(
        jnp.where(allowed, lax.stop_gradient(scores), -jnp.inf), jnp.where(allowed, order, MAX_INT32)
    )
    start = jnp.array(-jnp.inf, scores.dtype), jnp.int32(MAX_INT32)
    top, rank = lax.reduce((scores, order), start, select_better, (scores.ndim - 1,))
    return jnp.where(jnp.isnan(top), NAN_CHOICE, rank & (MAX_ARMS - 1))


def find_first_in_order(mask: Array, order: Array) -> Array:
    """Return the index of the true entry of `mask` with the lowest rank in `order`, from `draw_tie_order`."""
    return jnp.where(mask, order, MAX_INT32).min(-1) & (MAX_ARMS - 1)


def find_first_true(mask: Array, axis: int = -1) -> Array:
    """Return the index of the first true entry, or the axis's length if there is none."""
    positions = lax.broadcasted_iota(jnp.int32, mask.shape, axis % mask.ndim)
    return jnp.where(mask, positions, mask.shape[axis]).min(axis)


class CategoricalTable(NamedTuple):
    """The cumulative weights [K] of a categorical distribution, for sampling by inversion.

    The first entry with nearly the largest weight is accumulated last, so that weights of 1e-9 survive rounding.
    """

    cumulative_weights: Array
    total: Array
    last_index: Array

    @classmethod
    def from_weights(cls, weights: Array) -> "CategoricalTable":
        """Build the table for `weights` [K], which need not sum to 1."""
        # Taking the exact maximum would let rounding decide among weights that are mathematically equal.
        last_index = find_first_true(weights >= 0.5**0.5 * weights.max())
        others = jnp.where(one_hot(last_index, len(weights)), 0, weights)
        return cls(jnp.where(others > 0, jnp.cumsum(others), 0), weights.sum(), last_index)

    def sample_index(self, uniform: Array) -> Array:
        """Map a `uniform` number to an index, with a probability proportional to its weight."""
        index = find_first_true(self.cumulative_weights > uniform * self.total)
        return jnp.where(index < len(self.cumulative_weights), index, self.last_index)


def sample_categorical(weights: Array, uniform: Array) -> Array:
    """Map a `uniform` number to an index drawn in proportion to `weights` [K], or to `NAN_CHOICE` if one is NaN."""
    table = CategoricalTable.from_weights(weights)
    return jnp.where(jnp.isnan(table.total), NAN_CHOICE, table.sample_index(uniform))


def masked_softmax(logits: Array, allowed: Array) -> Array:
    """Return the softmax of `logits` [K] over the `allowed` entries. The others have probability and gradient 0."""
    top = lax.stop_gradient(jnp.where(allowed, logits, -jnp.inf).max())
    # Masking before the exponential keeps an overflow out of the gradient.
    weights = jnp.where(allowed, jnp.exp(jnp.where(allowed, logits - top, 0)), 0)
    return weights / weights.sum()
