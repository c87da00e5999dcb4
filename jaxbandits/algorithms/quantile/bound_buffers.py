"""The confidence bounds that the sequential baselines compute in advance."""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.core.pytree import Struct, static
from jaxbandits.ops import gather, get_row, indices, set_row

BLOCK_SIZE = 256
"""A power of 4. The cost per pull of ranking a block rises with it, and that of updating a window falls."""

_SLOT_COUNT = 2 * BLOCK_SIZE


class BoundBuffers(Struct):
    """Ring buffers of each arm's bounds after each pull of its latest two blocks.

    An arm gets its next block when it has used the last one, so its current bounds are always buffered.
    """

    values: Array
    """[K, row, slot]."""
    ends: Array
    """int32 [K]: the largest buffered pull count of each arm, which is a multiple of `BLOCK_SIZE`."""
    rows: tuple[int, ...] = static()
    """The row of each bound. Equal bounds share one."""

    @classmethod
    def create_initial(cls, bounds: Array, rows: tuple[int, ...]) -> Self:
        """Return the buffers before the first block, which hold `bounds` [K, row] for a pull count of 0."""
        values = jnp.broadcast_to(bounds[..., None], (*bounds.shape, _SLOT_COUNT))
        return cls(values, jnp.zeros(len(bounds), jnp.int32), rows)

    def append_block(self, arm: Array, bounds: Array) -> Self:
        """Add the `bounds` [row, BLOCK_SIZE] after the next pulls of `arm`."""
        end = get_row(self.ends, arm)
        corner = arm, jnp.int32(0), _get_slots(end + 1)
        values = lax.dynamic_update_slice(self.values, bounds[None], corner, allow_negative_indices=False)
        return self.replace(values=values, ends=set_row(self.ends, arm, end + BLOCK_SIZE))

    def get_bounds(self, arms: Array, pull_counts: Array) -> Array:
        """Return the bounds [n, bound, m] of `arms` [n] after `pull_counts` [n, m]. Unbuffered ones are arbitrary."""
        rows = np.array(self.rows, np.int32)[None, :, None]
        return gather(self.values, arms[:, None, None], rows, _get_slots(pull_counts)[:, None])

    def get_all_bounds(self, pull_counts: Array) -> Array:
        """Return the bounds [K, bound] of all arms after their `pull_counts` [K]."""
        return self.get_bounds(indices(len(pull_counts)), pull_counts[:, None])[..., 0]

    def get_bound_ranges(self, first_pull_count: Array, length: int) -> list[Array]:
        """Return for each bound its values [K, length] after consecutive pull counts within one block."""
        slot, shape = _get_slots(first_pull_count), (len(self.values), 1, length)
        corners = {row: (jnp.int32(0), jnp.int32(row), slot) for row in self.rows}
        ranges = {
            row: lax.dynamic_slice(self.values, corner, shape, allow_negative_indices=False)
            for row, corner in corners.items()
        }
        return [ranges[row].squeeze(1) for row in self.rows]


def _get_slots(pull_counts: Array) -> Array:
    return (pull_counts - 1) & (_SLOT_COUNT - 1)
