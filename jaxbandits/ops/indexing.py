"""Reading and writing single entries and rows, in the forms that the engine batches best."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.types import Leaf, PyTree


def gather(table: Leaf, *positions: Leaf) -> Array:
    """Return `table[positions]`, for one array of positions per axis. All must be in range."""
    flat = jnp.asarray(positions[0])
    for length, position in zip(table.shape[1:], positions[1:], strict=True):
        flat = flat * length + position
    return jnp.ravel(table).at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)


def scatter_add(vector: Array, positions: Array, amounts: Array) -> Array:
    """Add amounts, which broadcast to the positions, to a vector. A negative position adds nothing."""
    amounts = jnp.broadcast_to(amounts, positions.shape)
    return vector.at[positions].add(amounts, mode="drop", wrap_negative_indices=False)


def get_row(tables: PyTree, index: Array) -> PyTree:
    """Return one row of each table in a pytree. The index must be in range."""

    def get_leaf_row(table: Array) -> Array:
        return lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)

    return jax.tree.map(get_leaf_row, tables)


def set_row(tables: PyTree, index: Array, rows: PyTree) -> PyTree:
    """Replace one row of each table in a pytree. The engine then masks that row alone."""

    def set_leaf_row(table: Array, new: PyTree) -> Array:
        new = jnp.asarray(new, table.dtype)
        return lax.dynamic_update_index_in_dim(table, new, index, 0, allow_negative_indices=False)

    return jax.tree.map(set_leaf_row, tables, rows)


def set_changed_rows(tables: PyTree, index: Array, old: PyTree, new: PyTree) -> PyTree:
    """Replace rows that were read as `old`, skipping each table whose `new` row is the same object."""
    return jax.tree.map(
        lambda table, old_row, new_row: table if old_row is new_row else set_row(table, index, new_row),
        tables,
        old,
        new,
    )


def repeat_rows(rows: PyTree, row_count: int) -> PyTree:
    """Return a pytree of tables, each of which repeats a leaf of `rows` `row_count` times."""
    return jax.tree.map(lambda entry: lax.broadcast(entry, (row_count,)), rows)
