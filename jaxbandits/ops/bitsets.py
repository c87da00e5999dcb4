"""Sets of small integers, as the bits of uint32 words along the last axis."""

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.padding import pad_array
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.ops.choice import indices
from jaxbandits.ops.indexing import gather

_BITS = 32


def pack(flags: Array) -> Array:
    """Return the set [..., W] of the indices where `flags` [..., N] are true."""
    *outer, length = flags.shape
    word_count = -(-length // _BITS)
    flags = pad_array(flags, (*outer, word_count * _BITS)).reshape(*outer, word_count, _BITS)
    bits = jnp.uint32(1) << lax.broadcasted_iota(jnp.uint32, flags.shape, flags.ndim - 1)
    return jnp.where(flags, bits, 0).sum(-1, dtype=jnp.uint32)


def create_singleton(member: Array, word_count: int) -> Array:
    """Return the set [..., W] of one member. It is empty if that is out of range."""
    offsets = member[..., None] - _BITS * lax.broadcasted_iota(jnp.int32, (*member.shape, word_count), member.ndim)
    return lax.shift_left(jnp.uint32(1), offsets.astype(jnp.uint32))  # A shift outside the word gives 0.


def contains(sets: Array, member: Array, *position: Array) -> Array:
    """Return whether `sets[position]` contains `member`. `position` has one index array for each outer axis."""
    return gather(sets, *position, member >> 5) >> (member & _BITS - 1).astype(jnp.uint32) & 1 == 1


def count_members(sets: Array) -> Array:
    """Count the members, as int32."""
    return count_bits(sets).sum(-1, dtype=jnp.int32)


def find_lowest(sets: Array) -> Array:
    """Return the lowest member, or 2^31 - 1 for an empty set."""
    starts = _BITS * lax.broadcasted_iota(jnp.int32, sets.shape, sets.ndim - 1)
    return jnp.where(sets != 0, starts + count_bits(~sets & (sets - 1)), MAX_INT32).min(-1)


def find_nth(sets: Array, rank: Array) -> Array:
    """Return the member that has `rank` others below it. The set must be larger than that."""
    is_before = jnp.cumsum(count_bits(sets), sets.ndim - 1) <= rank[..., None]
    start = is_before.sum(-1, dtype=jnp.int32)
    rank = rank - count_members(jnp.where(is_before, sets, 0))
    word_indices = jnp.broadcast_to(indices(sets.shape[-1]), sets.shape)
    word = jnp.where(word_indices == start[..., None], sets, 0).sum(-1, dtype=jnp.uint32)
    bit = find_nth_bit(word, rank)
    return _BITS * start + bit.astype(jnp.int32)


def find_nth_bit(word: Array, rank: Array) -> Array:
    """Return, as uint32, the index of the set bit of each `word` that has `rank` others below it."""
    bit = jnp.zeros_like(word)
    for step in (16, 8, 4, 2, 1):
        bit = jnp.where(count_bits(word << (_BITS - step - bit)) <= rank, bit + step, bit)
    return bit


def count_bits(words: Array) -> Array:
    """Count the set bits of each word, as int32."""
    return lax.population_count(words).astype(jnp.int32)
