"""Primitives that have no C translation of their own, rewritten in JAX in terms of those that do."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun

from jaxbandits.engine.backends.base import UnsupportedError
from jaxbandits.engine.backends.cuda.codegen import linear_algebra, random_numbers
from jaxbandits.engine.ir.program import Node, Program

_MAX_SERIAL_LENGTH = 128
"""A longer cumulative operation uses a parallel scan."""
_MAX_SORT_LENGTH = 1024
"""A sort compares all pairs."""
_CUMULATIVE = {"cumsum": lax.add, "cumprod": lax.mul, "cummax": lax.max, "cummin": lax.min}


def decompose(node: Node) -> Program | None:
    """Return an equivalent program of simpler primitives, or None if there is no need for one."""
    rule = _RULES.get(node.name)
    if node.name in _CUMULATIVE and (node.params["reverse"] or _get_length(node) > _MAX_SERIAL_LENGTH):
        rule = _accumulate
    elif node.name == "reshape" and node.params["dimensions"] is not None:
        rule = _transpose_and_reshape
    if rule is None:
        return None
    shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in node.inputs]
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        return Program.trace(lambda *operands: rule(node, *operands), *shapes)[0]


def _get_length(node: Node) -> int:
    return node.inputs[0].shape[node.params["axis"]]


def _accumulate(node: Node, operand: Array) -> Array:
    axis = node.params["axis"]
    if node.params["reverse"]:
        return jnp.flip(node.bind(jnp.flip(operand, axis), reverse=False)[0], axis)
    # Accumulate within segments, and then across the segments' totals. Padding at the end affects nothing before it.
    rows, segment_length = jnp.moveaxis(operand, axis, -1), _MAX_SERIAL_LENGTH // 4 - 1
    padding = [(0, 0)] * (operand.ndim - 1) + [(0, -rows.shape[-1] % segment_length)]
    segments = jnp.pad(rows, padding).reshape(*rows.shape[:-1], -1, segment_length)
    (segments,) = node.bind(segments, axis=operand.ndim)
    (totals,) = node.bind(segments[..., -1], axis=operand.ndim - 1)
    later = _CUMULATIVE[node.name](totals[..., :-1, None], segments[..., 1:, :])
    rows = jnp.concatenate([segments[..., :1, :], later], -2).reshape(*rows.shape[:-1], -1)[..., : rows.shape[-1]]
    return jnp.moveaxis(rows, -1, axis)


def _transpose_and_reshape(node: Node, operand: Array) -> Array:
    return operand.transpose(node.params["dimensions"]).reshape(node.outputs[0].shape)


def _scan(node: Node, *operands: Array) -> list[Array]:
    (start, stop), length, body = node.carry_range, node.params["length"], jaxpr_as_fun(node.params["jaxpr"])
    carry_count = stop - start

    def run_iteration(loop_state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, carry, stacks = loop_state
        index = length - 1 - count if node.params["reverse"] else count
        rows = [lax.dynamic_index_in_dim(x, index, 0, False, allow_negative_indices=False) for x in operands[stop:]]
        outputs = body(*operands[:start], *carry, *rows)
        stacks = [
            lax.dynamic_update_index_in_dim(stack, row, index, 0, allow_negative_indices=False)
            for stack, row in zip(stacks, outputs[carry_count:], strict=True)
        ]
        return count + 1, list(outputs[:carry_count]), stacks

    stacks = [jnp.zeros(value.shape, value.dtype) for value in node.outputs[carry_count:]]
    loop_state = np.int32(0), list(operands[start:stop]), stacks
    _, carry, stacks = lax.while_loop(lambda s: s[0] < length, run_iteration, loop_state) if length else loop_state
    return carry + stacks


def _find_extreme_index(node: Node, operand: Array) -> Array:
    """Compute argmax or argmin: the first extreme, or the first NaN."""
    (axis,), is_max, dtype = node.params["axes"], node.name == "argmax", node.outputs[0].dtype
    operand = operand.astype(np.uint8) if operand.dtype == bool else operand
    limits = np.iinfo(operand.dtype) if operand.dtype.kind in "iu" else None
    worst = (limits.min if is_max else limits.max) if limits else (-np.inf if is_max else np.inf)

    def choose(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        is_better = (left[0] > right[0] if is_max else left[0] < right[0]) | (jnp.isnan(left[0]) & ~jnp.isnan(right[0]))
        is_tied = (left[0] == right[0]) | (jnp.isnan(left[0]) & jnp.isnan(right[0]))
        return [
            lax.select(is_better | (is_tied & (left[1] < right[1])), a, b) for a, b in zip(left, right, strict=True)
        ]

    initial = [np.array(worst, operand.dtype), np.array(np.iinfo(dtype).max, dtype)]
    return lax.reduce([operand, lax.broadcasted_iota(dtype, operand.shape, axis)], initial, choose, [axis])[1]


def _convert_to_total_order(operand: Array) -> Array:
    """Map floats to integers that order them as -NaN < -inf < -0 < 0 < inf < NaN."""
    if operand.dtype.kind != "f":
        return operand
    bits = lax.bitcast_convert_type(operand, f"int{8 * operand.dtype.itemsize}")
    return jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _sort_by_keys(keys: Sequence[Array], operands: Sequence[Array], axis: int) -> list[Array]:
    """Sort stably: an element's position is the number of elements that precede it."""
    length = operands[0].shape[axis]
    if length > _MAX_SORT_LENGTH:
        raise UnsupportedError(f"it sorts at most {_MAX_SORT_LENGTH:,} elements, but the step sorts {length:,}")
    indices = lax.iota(np.int32, length)
    precedes = indices < indices[:, None]
    for key in reversed([jnp.moveaxis(key, axis, -1) for key in keys]):
        precedes = (key[..., None, :] < key[..., None]) | ((key[..., None, :] == key[..., None]) & precedes)
    positions = precedes.sum(-1, dtype=np.int32)
    order = jnp.where(positions[..., None, :] == indices[:, None], indices, 0).sum(-1, dtype=np.int32)
    return [jnp.take_along_axis(x, jnp.moveaxis(order, -1, axis), axis, "promise_in_bounds") for x in operands]


def _sort(node: Node, *operands: Array) -> list[Array]:
    def normalize(key: Array) -> Array:
        return jnp.where(jnp.isnan(key), np.nan, jnp.where(key == 0, 0, key)) if key.dtype.kind == "f" else key

    keys = [_convert_to_total_order(normalize(key)) for key in operands[: node.params["num_keys"]]]
    return _sort_by_keys(keys, operands, node.params["dimension"])


def _find_top_k(node: Node, operand: Array) -> list[Array]:
    axis = node.params.get("axis", operand.ndim - 1)
    indices = lax.broadcasted_iota(node.outputs[1].dtype, operand.shape, axis)
    ordered = _sort_by_keys([~_convert_to_total_order(operand)], [operand, indices], axis)
    return [lax.slice_in_dim(array, 0, node.params["k"], axis=axis) for array in ordered]


def _raise_to_integer_power(node: Node, base: Array) -> Array:
    factors, exponent = [], abs(node.params["y"])
    for bit in range(exponent.bit_length()):
        base = base * base if bit else base
        factors += [base] * (exponent >> bit & 1)
    power = math.prod(factors[1:], start=factors[0]) if factors else jnp.ones_like(base)
    return power if node.params["y"] >= 0 else lax.div(jnp.ones_like(power), power)


def _evaluate_polynomial(node: Node, x: Array, *coefficients: Array) -> Array:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return jnp.broadcast_to(total, node.outputs[0].shape)


def _split(node: Node, operand: Array) -> list[Array]:
    axis = node.params["axis"]
    sizes = node.params["sizes"] if node.name == "split" else [1] * len(node.outputs)
    ranges = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [
        lax.slice_in_dim(operand, start, stop, axis=axis).reshape(output.shape)
        for (start, stop), output in zip(ranges, node.outputs, strict=True)
    ]


def _tile(node: Node, operand: Array) -> Array:
    shape = [length for pair in zip(node.params["reps"], operand.shape, strict=True) for length in pair]
    return lax.broadcast_in_dim(operand, shape, range(1, len(shape), 2)).reshape(node.outputs[0].shape)


def _expand_composite(node: Node, *operands: Array) -> Any:
    """Expand one of the functions that newer versions of JAX keep as a single primitive until lowering."""
    primitive = node.params["_prim"]
    return primitive.expand(*jax.tree.unflatten(primitive.in_tree, operands))


def _compare_in_total_order(compare: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda _, left, right: compare(_convert_to_total_order(left), _convert_to_total_order(right))


_RULES: dict[str, Callable[..., Any]] = {
    "argmax": _find_extreme_index,
    "argmin": _find_extreme_index,
    "call_hi_primitive": _expand_composite,
    "clamp": lambda _, low, operand, high: lax.min(lax.max(operand, low), high),
    "empty": lambda node: jnp.zeros(node.outputs[0].shape, node.outputs[0].dtype),
    "eq_to": _compare_in_total_order(lax.eq),
    "integer_pow": _raise_to_integer_power,
    "le_to": _compare_in_total_order(lax.le),
    "logistic": lambda _, x: 1 / (1 + jnp.exp(-x)),
    "lt_to": _compare_in_total_order(lax.lt),
    "one_minus_square": lambda _, x: (1 + x) * (1 - x),
    "platform_index": lambda _: np.int32(0),
    "polynomial": _evaluate_polynomial,
    "scan": _scan,
    "sort": _sort,
    "split": _split,
    "square": lambda _, x: x * x,
    "stack": lambda node, *xs: lax.concatenate(
        [jnp.expand_dims(x, node.params["axis"]) for x in xs], node.params["axis"]
    ),
    "tile": _tile,
    "top_k": _find_top_k,
    "unstack": _split,
    **linear_algebra.RULES,
    **random_numbers.RULES,
}
