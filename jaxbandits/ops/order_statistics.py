"""Exact order statistics of a growing sample, after each value of a block, without storing the whole sample."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.pytree import Struct
from jaxbandits.ops.bitsets import count_bits, find_nth_bit
from jaxbandits.ops.choice import count_true, indices
from jaxbandits.ops.indexing import gather

_WORD_BITS = 32
_SEARCH_STEPS = (8, 4, 2, 1)
"""The steps of the binary search in a window. Vectorised comparisons replace its larger steps."""


class RankWindows(Struct):
    """T windows of consecutive order statistics of one sample, each centred on a rank that changes as the sample grows.

    The smallest of s values has rank 1. Rank 0 holds -∞, and ranks above s hold +∞. Values that leave a window are
    discarded, so its rank may later leave it too. For a rank within O(√s) of a fixed quantile of independent values, a
    capacity of O(√s) makes that unlikely.
    """

    values: Array
    """[T, capacity], ascending. The capacity is a multiple of 32."""
    first_ranks: Array
    """int32 [T]: the ranks of `values[:, 0]`."""

    @classmethod
    def create_empty(cls, window_count: int, capacity: int) -> Self:
        """Return the windows of a sample without values."""
        values = jnp.where(indices(capacity) == 0, -jnp.inf, jnp.inf).astype(float)
        return cls(lax.broadcast(values, (window_count,)), jnp.zeros(window_count, jnp.int32))

    def insert_block(self, values: Array, ranks: Array) -> tuple[Self, Array, Array]:
        """Add a block of values to the sample.

        Args:
            values: The new values in order of arrival, [B]. B is a power of 4, from 64. NaN counts as +∞.
            ranks: The rank to read after each new value, int32 [T, B]. It may rise by 0 or 1 with each value.

        Returns:
            The new windows; the order statistics [T, B] of `ranks`; and whether a rank left its window, in which case
            the other two results are invalid.
        """
        (window_count, capacity), values = self.values.shape, jnp.where(jnp.isnan(values), jnp.inf, values)
        rows = indices(window_count)[:, None]
        # Positions refer to the merged sequence of a window and the whole block, which is never stored.
        positions = _count_at_most(self.values, values) + _rank_stably(values)[None]
        selected = _select_after_each_arrival(positions, ranks - self.first_ranks[:, None])

        # Discarded values may lie between merged entries that are outside the range of the old window.
        min_start = count_true(values[None] < self.values[:, :1], 1)
        max_start = count_true(values[None] <= self.values[:, -1:], 1)
        start = jnp.clip(selected[:, -1] - capacity // 2, min_start, max_start)[:, None]
        positions, selected = positions - start, selected - start

        old_positions = jnp.maximum(start[..., None] + _subtract_counts_up_to(positions, capacity), 0)
        merged = gather(self.values, rows[..., None], old_positions)
        flat_positions = jnp.where((positions >= 0) & (positions < capacity), rows * capacity + positions, -1)
        merged = merged.ravel().at[flat_positions].set(values[None], mode="drop", wrap_negative_indices=False)
        windows = type(self)(merged.reshape(self.values.shape), self.first_ranks + start[:, 0])
        clipped = jnp.clip(selected, 0, capacity - 1)
        return windows, gather(windows.values, rows, clipped), (clipped != selected).any()


def _rank_stably(values: Array) -> Array:
    """Return the index of each value after a stable sort. Comparing all pairs vectorises, unlike `lax.sort`."""

    def count_smaller(keys: Array) -> Array:
        return count_true(keys[None] < keys[:, None], 1)

    counts, size = count_smaller(values), len(values)
    has_ties = counts.sum() < size * (size - 1) // 2
    return lax.cond(has_ties, lambda keys: count_smaller(keys * size + indices(size)), lambda keys: keys, counts)


def _count_at_most(ascending: Array, thresholds: Array) -> Array:
    """Count the entries in each row of `ascending` [T, n] that are at most each of `thresholds` [B], as [T, B]."""
    (row_count, length), stride = ascending.shape, 2 * _SEARCH_STEPS[0]
    samples = lax.optimization_barrier(ascending[:, stride - 1 :: stride])
    counts = jnp.minimum(stride * count_true(samples[:, None] <= thresholds[None, :, None], 2), length - stride)
    for step in _SEARCH_STEPS:
        entries = gather(ascending, indices(row_count)[:, None], counts + (step - 1))
        counts = jnp.where(entries <= thresholds[None], counts + step, counts)
    return jnp.where(ascending[:, -1:] <= thresholds[None], length, counts)


def _subtract_word_starts(positions: Array, word_count: int) -> Array:
    """Return `positions` [T, n] relative to each word of a bit set, as [T, word, n]."""
    return positions[:, None] - _WORD_BITS * indices(word_count)[None, :, None]


def _get_bits(offsets: Array) -> Array:
    """Return words with the bit of each of `offsets` set, or 0 for an offset outside the word."""
    return lax.shift_left(jnp.uint32(1), offsets.astype(jnp.uint32))


def _subtract_counts_up_to(positions: Array, length: int) -> Array:
    """Return i minus the number of distinct `positions` [T, B] up to i, for each i below `length`, as [T, word, 32]."""
    offsets = _subtract_word_starts(positions, length // _WORD_BITS)
    words, counts = _get_bits(offsets).sum(2, dtype=jnp.uint32), count_true(offsets < _WORD_BITS, 2)
    later_bits = words[..., None] >> (lax.iota(jnp.uint32, _WORD_BITS) + 1)[None, None]
    return indices(length).reshape(1, -1, _WORD_BITS) - counts[..., None] + count_bits(later_bits)


def _select_after_each_arrival(positions: Array, offsets: Array) -> Array:
    """Return for each j the position that has `offsets[:, j]` before it, not counting `positions[:, j + 1 :]`.

    Args:
        positions: The position of each new value in the merged sequence, [T, B].
        offsets: [T, B], rising by 0 or 1 per entry. So the results lie among the B positions from `offsets[:, 0]`.
    """
    block_size, start = positions.shape[1], offsets[:, :1]
    offsets = jnp.clip(offsets - start, 0, indices(block_size)[None])  # Rounding can violate the limits on the rise.
    padding = jnp.full((len(positions), 2 * block_size), block_size, jnp.int32)
    padded = lax.dynamic_update_slice_in_dim(padding, positions - start, 0, 1)[:, 1:]

    # Over the later arrivals, row 0 counts those before `start`, and the other rows are a bit set of the next B.
    word_count = block_size // _WORD_BITS
    word_offsets = _subtract_word_starts(padded + _WORD_BITS, 1 + word_count)
    is_first_row = indices(1 + word_count)[None, :, None] == 0
    terms = jnp.where(is_first_row, (word_offsets < _WORD_BITS).astype(jnp.uint32), _get_bits(word_offsets))
    later = _sum_ranges(terms, block_size)

    # Find the last word that starts at or before each result. One key holds its index and the offset in it.
    offsets += later[:, 0].astype(jnp.int32)
    keys = offsets * word_count
    for index in range(1, word_count):
        offsets -= count_bits(~later[:, index])
        keys = jnp.where(offsets >= 0, offsets * word_count + index, keys)
    word_indices, offsets = keys & (word_count - 1), keys >> (word_count.bit_length() - 1)
    words = ~gather(later, indices(len(later))[:, None], 1 + word_indices, indices(block_size)[None])
    return start + _WORD_BITS * word_indices + find_nth_bit(words, offsets).astype(jnp.int32)


def _sum_ranges(array: Array, length: int) -> Array:
    """Sum each range of `length` consecutive entries along the last axis. `length` is a power of 4.

    On a CPU, this is several times faster than differences of `jnp.cumsum`.
    """
    while length > 1:
        length //= 4
        size = array.shape[-1] - 3 * length
        first, *others = (array[..., index * length : index * length + size] for index in range(4))
        array = lax.optimization_barrier(sum(others, first))  # Fused stages would multiply the loads.
    return array
