"""Gathers and scatters on a tile, with the run axis last. `jax.vmap` would transpose the whole operand, twice."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.core.validation import MAX_INT32
from jaxbandits.engine.ir.program import Node

SCATTERS = ("scatter-add", "scatter-min", "scatter-max", "scatter")


def batch_gather(node: Node, operand: Array, indices: Array, tile_size: int) -> list[Any] | None:
    """Return the outputs of a batched gather, or None to fall back to `jax.vmap`."""
    dimension_numbers = node.params["dimension_numbers"]
    if indices.ndim == len(node.inputs[1].shape):
        dimension_numbers = dimension_numbers._replace(
            offset_dims=(*dimension_numbers.offset_dims, len(node.outputs[0].shape))
        )
        sizes = *node.params["slice_sizes"], tile_size
        return node.bind(operand, indices, dimension_numbers=dimension_numbers, slice_sizes=sizes)
    if dimension_numbers != lax.GatherDimensionNumbers((), (0,), (0,)) or not _can_flatten(node, tile_size):
        return None
    if operand.ndim == 1:
        return node.bind(operand, indices.squeeze(-2)[..., None])
    if node.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP:  # JAX clamps with PROMISE_IN_BOUNDS too.
        indices = jnp.clip(indices, 0, len(operand) - 1)
    return node.bind(operand.ravel(), _flatten_indices(indices, len(operand)))


def batch_scatter(node: Node, operand: Array, indices: Array, updates: Array) -> list[Any] | None:
    """Return the outputs of a batched scatter, or None to fall back. `operand` and `updates` have a run axis."""
    dimension_numbers = node.params["dimension_numbers"]
    if indices.ndim == len(node.inputs[1].shape):
        dimension_numbers = dimension_numbers._replace(
            update_window_dims=(*dimension_numbers.update_window_dims, updates.ndim - 1)
        )
        return node.bind(operand, indices, updates, dimension_numbers=dimension_numbers)
    if dimension_numbers != lax.ScatterDimensionNumbers((), (0,), (0,)) or not _can_flatten(node, operand.shape[-1]):
        return None
    (result,) = node.bind(operand.ravel(), _flatten_indices(indices, len(operand)), updates)
    return [result.reshape(operand.shape)]


def _can_flatten(node: Node, tile_size: int) -> bool:
    """Return whether the operand is a vector that can be flattened together with the run axis."""
    operand, indices = node.inputs[:2]
    if node.params["mode"] == lax.GatherScatterMode.CLIP or node.params["indices_are_sorted"]:
        return False
    return len(operand.shape) == 1 and indices.dtype == jnp.int32 and (operand.size + 1) * tile_size < MAX_INT32


def _flatten_indices(indices: Array, length: int) -> Array:
    """Map `indices` [..., 1, run] to [..., run, 1] in the flattened operand. Out-of-range ones stay out of range."""
    indices = jnp.clip(indices.squeeze(-2), -1, length)
    run_indices = lax.broadcasted_iota(jnp.int32, indices.shape, indices.ndim - 1)
    return (indices * indices.shape[-1] + run_indices)[..., None]
