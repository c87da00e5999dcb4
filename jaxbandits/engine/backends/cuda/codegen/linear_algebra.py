"""Decompositions of products, factorisations and solves, for matrices that are small enough for one run's lanes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from jaxbandits.engine.ir.program import Node
from jaxbandits.ops.indexing import get_row, set_row


def _contract(node: Node, left: Array, right: Array) -> Array:
    """Compute `dot_general`. The product is fused into the sum, so it is never stored."""
    contracted, batched = node.params["dimension_numbers"]
    output, free_start = node.outputs[0], len(batched[0])
    shape, factors = (*output.shape, *(left.shape[axis] for axis in contracted[0])), []
    summed = range(len(output.shape), len(shape))
    for operand, contracted_axes, batch_axes in zip((left, right), contracted, batched, strict=True):
        free_axes = [axis for axis in range(operand.ndim) if axis not in (*contracted_axes, *batch_axes)]
        positions = [*range(len(batch_axes)), *range(free_start, free_start + len(free_axes)), *summed]
        ordered = operand.astype(output.dtype).transpose((*batch_axes, *free_axes, *contracted_axes))
        factors.append(lax.broadcast_in_dim(ordered, shape, positions))
        free_start += len(free_axes)
    return (factors[0] * factors[1]).sum(summed, dtype=output.dtype)


def _get_column(matrix: Array, index: Array) -> Array:
    return lax.dynamic_index_in_dim(matrix, index, 1, False, allow_negative_indices=False)


def _repeat[T](count: int, step: Callable[[Array, T], T], initial: T) -> T:
    return lax.fori_loop(np.int32(0), np.int32(count), step, initial)


def _factor_cholesky(node: Node, matrix: Array) -> Array:
    """Return the lower factor, or NaN if the matrix is not positive definite. Only the lower triangle is read."""
    indices = lax.iota(np.int32, len(matrix))

    def eliminate(index: Array, matrix: Array) -> Array:
        column = _get_column(matrix, index)
        column = jnp.where(indices < index, 0, column / jnp.sqrt(get_row(column, index)))
        return jnp.where(indices == index, column[:, None], matrix - column[:, None] * column)

    factor = _repeat(len(matrix), eliminate, matrix)
    return jnp.where((jnp.where(indices == indices[:, None], factor, 1) > 0).all(), factor, np.nan)


def _solve_triangular(node: Node, matrix: Array, right_side: Array) -> Array:
    params = node.params
    # x a = b is solved as a' x' = b'.
    is_transposed = params["transpose_a"] == params["left_side"]
    matrix, is_lower = matrix.T if is_transposed else matrix, params["lower"] != is_transposed
    indices = lax.iota(np.int32, len(matrix))[:, None]

    def substitute(count: Array, solution: Array) -> Array:
        index = count if is_lower else len(matrix) - 1 - count
        column = _get_column(matrix, index)
        solved = (
            get_row(solution, index) if params["unit_diagonal"] else get_row(solution, index) / get_row(column, index)
        )
        is_unsolved = indices > index if is_lower else indices < index
        return jnp.where(
            is_unsolved, solution - column[:, None] * solved, jnp.where(indices == index, solved, solution)
        )

    solution = _repeat(len(matrix), substitute, right_side if params["left_side"] else right_side.T)
    return solution if params["left_side"] else solution.T


def _factor_lu(node: Node, matrix: Array) -> tuple[Array, Array, Array]:
    """Return the packed factors, the pivots and the row permutation of Gaussian elimination with partial pivoting."""
    rows, columns = (lax.iota(np.int32, length) for length in matrix.shape)

    def eliminate(index: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        matrix, pivots, permutation = carry
        pivot = lax.argmax(jnp.where(rows < index, -1, jnp.abs(_get_column(matrix, index))), 0, np.int32)
        swapped = jnp.where(rows == index, pivot, jnp.where(rows == pivot, index, rows))
        matrix = matrix[swapped]
        column, is_below = _get_column(matrix, index)[:, None], rows[:, None] > index
        factors = column / jnp.where(get_row(column, index) == 0, 1, get_row(column, index))
        matrix = jnp.where(is_below & (columns > index), matrix - factors * get_row(matrix, index), matrix)
        matrix = jnp.where(is_below & (columns == index), factors, matrix)
        return matrix, set_row(pivots, index, pivot), permutation[swapped]

    return _repeat(min(matrix.shape), eliminate, (matrix, jnp.zeros(min(matrix.shape), np.int32), rows))


def _solve_custom(node: Node, *operands: Array) -> Any:
    """Inline the solver of `lax.custom_linear_solve`. Its other functions serve differentiation."""
    lengths = node.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    return jaxpr_as_fun(node.params["jaxprs"].solve)(
        *operands[start : start + lengths.solve], *operands[sum(lengths) :]
    )


def _map_over_batch(rule: Callable[..., Any]) -> Callable[..., Any]:
    def apply(node: Node, *matrices: Array) -> Any:
        if matrices[0].ndim == 2:
            return rule(node, *matrices)
        return jax.vmap(lambda *slices: apply(node, *slices))(*matrices)

    return apply


RULES: dict[str, Any] = {
    "cholesky": _map_over_batch(_factor_cholesky),
    "custom_linear_solve": _solve_custom,
    "dot_general": _contract,
    "lu": _map_over_batch(_factor_lu),
    "triangular_solve": _map_over_batch(_solve_triangular),
}
