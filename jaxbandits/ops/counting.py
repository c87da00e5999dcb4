"""Counts and sums that stay accurate over billions of terms with 32-bit arithmetic."""

from typing import Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from jaxbandits.core.pytree import Struct
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.ops.choice import indices, select


class WideCounter(Struct):
    """An exact count up to 2^63, in two uint32 words."""

    high: Array
    low: Array

    @classmethod
    def zeros(cls, shape: tuple[int, ...] = ()) -> Self:
        """Return counters of `shape` that are zero."""
        return cls(jnp.zeros(shape, jnp.uint32), jnp.zeros(shape, jnp.uint32))

    @classmethod
    def from_integers(cls, counts: np.ndarray) -> Self:
        """Convert a NumPy array of int64 counts, on the host."""
        high, low = (np.asarray(word).astype(np.uint32) for word in np.divmod(counts, 2**32))
        return cls(cast(Array, high), cast(Array, low))

    @classmethod
    def from_sum(cls, counts: Array, axis: int) -> Self:
        """Return the sum of up to 65,536 non-negative int32 `counts` along `axis`."""
        upper, lower = (leaf.sum(axis, dtype=jnp.uint32) for leaf in (counts >> 16, counts & 0xFFFF))
        return cls(upper >> 16, upper << 16).add(lower)

    @classmethod
    def from_product(cls, left: ArrayLike, right: ArrayLike) -> Self:
        """Return the product of `left` and `right`, each below 2^32."""
        (a, b), (c, d) = ((x >> 16, x & 0xFFFF) for x in (jnp.asarray(x).astype(jnp.uint32) for x in (left, right)))
        return cls(a * c + (a * d >> 16) + (b * c >> 16), b * d).add(a * d << 16).add(b * c << 16)

    def add(self, amount: Array) -> Self:
        """Return the count plus `amount`, which is below 2^32."""
        low = self.low + amount.astype(jnp.uint32)
        return type(self)(self.high + (low < self.low).astype(jnp.uint32), low)

    def add_counter(self, other: "WideCounter") -> Self:
        """Return the sum of the two counts."""
        return self.replace(high=self.high + other.high).add(other.low)

    def multiply(self, factor: int | Array) -> Self:
        """Return the count times `factor`, which is below 2^32."""
        product = self.from_product(self.low, factor)
        return product.replace(high=product.high + self.high * jnp.uint32(factor))

    def subtract_counter(self, other: "WideCounter") -> Self:
        """Return this count minus `other`, which is no larger."""
        return type(self)(self.high - other.high - (self.low < other.low).astype(jnp.uint32), self.low - other.low)

    def exceeds(self, other: "WideCounter") -> Array:
        """Return whether this count is greater than `other`."""
        return (self.high > other.high) | ((self.high == other.high) & (self.low > other.low))

    def subtract_saturating(self, other: "WideCounter") -> Array:
        """Return this count minus `other`, which is no larger, as an int32 that saturates at 2^31 - 1."""
        difference = self.subtract_counter(other)
        return jnp.where(difference.high > 0, MAX_INT32, jnp.minimum(difference.low, MAX_INT32)).astype(jnp.int32)

    def to_float(self) -> Array:
        """Return the count as a float."""
        return self.high.astype(float) * 2.0**32 + self.low.astype(float)

    def exact(self) -> np.ndarray:
        """Return the count on the host, as int64."""
        return (np.asarray(self.high, np.int64) << 32) + np.asarray(self.low, np.int64)


class CompensatedSum(Struct):
    """A running sum. Integers are added exactly, and floats with Kahan's compensation for rounding errors."""

    value: Array
    compensation: Array | None = None

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike) -> Self:
        """Return an empty sum."""
        return cls.from_value(jnp.zeros(shape, dtype))

    @classmethod
    def from_value(cls, value: Array) -> Self:
        """Return a sum that starts at `value`, with the pytree structure of `zeros`."""
        return cls(value, jnp.zeros_like(value) if jnp.issubdtype(value.dtype, jnp.floating) else None)

    def add(self, amount: Array) -> Self:
        """Return the sum plus `amount`, which has the same dtype."""
        if self.compensation is None:
            return type(self)(self.value + amount)
        amount = amount + self.compensation
        value = self.value + amount
        return type(self)(value, amount - (value - self.value))


def count_routed(routes: Array, arms: Array, num_arms: int) -> Array:
    """Return for each receiver y and arm k the number of senders x with `routes[x, y]` and `arms[x] == k`.

    An arm of -1 is not counted. No count exceeds the number of senders, so several are packed into each summed word.
    """
    bits = len(arms).bit_length()
    per_word = 32 // bits
    starts = per_word * indices(-(-num_arms // per_word))
    # A shift outside the word gives 0. One into its unused top bits is never read.
    words = lax.shift_left(jnp.int32(1), (arms[:, None] - starts[None, :]) * bits)
    totals = jnp.where(routes[:, :, None], words[:, None, :], 0).sum(0, dtype=jnp.int32)
    counts = lax.shift_right_logical(totals[:, :, None], bits * indices(per_word)[None, None, :]) & (2**bits - 1)
    return counts.reshape(len(totals), -1)[:, :num_arms]


class Tally(Struct):
    """The sufficient statistics of samples: for each arm, their count and the sum of their rewards.

    Tallies of equal shape can be added with `+`, and indexing a tally indexes both of its arrays.
    """

    counts: Array
    """int32 [..., K]."""
    sums: CompensatedSum
    """[..., K], int32 for rewards that are 0 or 1."""

    @classmethod
    def zeros(cls, shape: tuple[int, ...], dtype: DTypeLike) -> Self:
        """Return an empty tally of `shape` [..., K], for rewards of `dtype`."""
        return cls(jnp.zeros(shape, jnp.int32), CompensatedSum.zeros(shape, dtype))

    @classmethod
    def of(cls, where: Array, rewards: Array) -> Self:
        """Return a tally with one sample at each true entry of `where` [..., K], to which `rewards` broadcast."""
        return cls(where.astype(jnp.int32), CompensatedSum.from_value(jnp.where(where, rewards, 0)))

    @property
    def means(self) -> Array:
        """The mean rewards, 0 where there is no sample."""
        if jnp.issubdtype(self.counts.dtype, jnp.floating):  # Discounted counts can lie between 0 and 1.
            return self.sums.value / jnp.where(self.counts > 0, self.counts, 1)
        return self.sums.value.astype(float) / jnp.maximum(self.counts, 1).astype(float)

    def __add__(self, other: "Tally") -> Self:
        return type(self)(self.counts + other.counts, self.sums.add(other.sums.value))

    def __getitem__(self, index: object) -> Self:
        return jax.tree.map(lambda leaf: leaf[index], self)

    def frozen(self) -> Self:
        """Return a copy without the compensation term, to store or send. It must not accumulate many more samples."""
        return type(self)(self.counts, CompensatedSum(self.sums.value))

    def reset_carry(self) -> Self:
        """Return the tally with a zero compensation term, so that a `frozen` one gets the structure of `zeros`."""
        return type(self)(self.counts, CompensatedSum.from_value(self.sums.value))

    def pooled(self, axis: int = 0) -> Self:
        """Return the sum of the tallies along `axis`."""
        return jax.tree.map(lambda leaf: leaf.sum(axis, dtype=leaf.dtype), self.frozen()).reset_carry()

    def masked(self, keep: Array) -> Self:
        """Return a tally whose entries are empty where `keep` is false."""
        return jax.tree.map(lambda leaf: jnp.where(keep, leaf, 0), self)

    def overwritten(self, where: Array, other: "Tally") -> Self:
        """Return a tally with the entries of `other` where `where` is true."""
        return select(where, other, self)
