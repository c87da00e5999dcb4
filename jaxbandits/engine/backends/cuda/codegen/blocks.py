"""The code generator's form of a program: nested blocks of a few operations, which read outer values directly."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxbandits.core.validation import MAX_INT32
from jaxbandits.engine.backends.base import UnsupportedError
from jaxbandits.engine.backends.cuda.codegen.decompositions import decompose
from jaxbandits.engine.backends.cuda.codegen.scalar_math import C_TYPES, ELEMENTWISE
from jaxbandits.engine.ir.program import FUSE_LOOPS, Node, Program, Value
from jaxbandits.ops.random import is_key, unwrap_keys

MAX_PRIVATE_SIZE = 4
"""Every lane holds and computes its own copy of an array of at most this many elements."""
MAX_REDUCED_ARRAY_COUNT = 8

VIEWS = frozenset({"broadcast_in_dim", "concatenate", "iota", "pad", "random_unwrap", "rev", "slice", "transpose"})
MAPS = ELEMENTWISE | VIEWS | {"dynamic_slice", "gather", "random_wrap"}
"""Operations whose elements can be computed independently, in any order."""
SCATTER_COMBINERS = {"scatter": None} | {f"scatter-{name}": name for name in ("add", "sub", "mul", "min", "max")}
UPDATES = frozenset({*SCATTER_COMBINERS, "dynamic_update_slice"})
"""Operations that overwrite part of their first input."""

_IDENTITIES = {FUSE_LOOPS, "copy", "device_put", "name", "optimization_barrier", "reshape", "squeeze", "stage"}
_COMBINERS = {f"reduce_{name}": name for name in ("max", "min", "and", "or", "xor")}
_COMBINERS |= {"reduce_sum": "add", "reduce_prod": "mul", "cumsum": "add", "cumprod": "mul"}
_COMBINERS |= {"cummax": "max", "cummin": "min"}


@dataclasses.dataclass(frozen=True, eq=False)
class Constant(Value):
    """A value that is known when the code is generated."""

    array: np.ndarray


@dataclasses.dataclass(eq=False)
class Operation:
    """One of `MAPS` or `UPDATES`, or else "reduce", "accumulate", "while" or "cond".

    Reshapes are not operations: an input is the unreshaped value, and `shapes` says how this operation sees it.

    Attributes:
        inputs: Of "reduce" and "accumulate": the operands, then their initial values. Of "while": the initial values of
            the carry. Of "cond": the branch index.
        blocks: The combiner, the condition and the body, or the branches.
    """

    name: str
    params: dict[str, Any]
    inputs: list[Value]
    shapes: list[tuple[int, ...]]
    outputs: list[Value]
    blocks: list["Block"] = dataclasses.field(default_factory=list)

    @property
    def is_control_flow(self) -> bool:
        """Whether the blocks are executed as statements."""
        return self.name in ("while", "cond")

    def find_captures(self) -> list[Value]:
        """Return the outer values that the blocks read."""
        return list(dict.fromkeys(value for block in self.blocks for value in block.find_captures()))


@dataclasses.dataclass(eq=False)
class Block:
    """Operations in execution order. The condition and the body of a loop share their `parameters`."""

    parameters: list[Value]
    operations: list[Operation]
    results: list[Value]

    def find_captures(self) -> list[Value]:
        """Return the values that are read but not defined here, except constants."""
        defined = {*self.parameters, *(value for operation in self.operations for value in operation.outputs)}
        read = [value for operation in self.operations for value in operation.inputs + operation.find_captures()]
        return [v for v in dict.fromkeys(read + self.results) if v not in defined and not isinstance(v, Constant)]

    def walk(self) -> Iterator["Block"]:
        """Yield this block and all nested ones, the innermost first."""
        for operation in self.operations:
            for block in operation.blocks:
                yield from block.walk()
        yield self


def build_block(program: Program) -> tuple[Block, dict[Value, np.ndarray]]:
    """Convert a program. Also return the contents of its larger constants, which the block captures.

    Raises:
        UnsupportedError: For a primitive or a dtype that has no translation.
    """
    for node in program.walk():
        if node.name.endswith("callback") or not (node.outputs or node.bodies):
            raise UnsupportedError(f"{node.name} calls back into Python, which a kernel cannot do")
    builder = _Builder()
    parameters = [convert_value(value) for value in program.inputs]
    return builder.build(program, parameters, parameters), builder.tables


def convert_value(value: Value) -> Value:
    """Return a new value of the same shape, with a dtype that C has. A key is one 64-bit word."""
    is_threefry_key = is_key(value) and value.dtype == jax.eval_shape(_create_threefry_key).dtype
    dtype = np.dtype(np.uint64) if is_threefry_key else value.dtype
    if dtype not in C_TYPES:
        raise UnsupportedError(f"it has no translation for the dtype {dtype}")
    if value.size > MAX_INT32:
        raise UnsupportedError(f"an array of shape {value.shape} exceeds its limit of {MAX_INT32:,} elements")
    return Value(value.shape, dtype) if value.size else Constant(value.shape, dtype, np.zeros(1, dtype))


class _Builder:
    def __init__(self) -> None:
        self.tables: dict[Value, np.ndarray] = {}

    def build(self, program: Program, inputs: Sequence[Value], parameters: Sequence[Value]) -> Block:
        block = Block(list(parameters), [], [])
        block.results = self._inline(program, inputs, block)
        return block

    def _inline(self, program: Program, inputs: Sequence[Value], block: Block) -> list[Value]:
        values = dict(zip(program.inputs, inputs, strict=True))
        values |= {value: self._add_constant(value, array, block) for value, array in program.constants.items()}
        for node in program.nodes:
            outputs = self._add_node(node, [values[value] for value in node.inputs], block)
            values.update(zip(node.outputs, outputs, strict=True))
        return [values[value] for value in program.outputs]

    def _add_constant(self, value: Value, contents: Any, block: Block) -> Value:
        value = convert_value(value)
        array = np.ascontiguousarray(unwrap_keys(contents)).reshape(-1).view(value.dtype)
        if value.size <= MAX_PRIVATE_SIZE:
            return Constant(value.shape, value.dtype, array) if value.size else value
        if array.tobytes() == array[:1].tobytes() * value.size:
            return _add_broadcast(Constant((), value.dtype, array[:1]), value, block)
        self.tables[value] = array
        return value

    def _add_node(self, node: Node, inputs: list[Value], block: Block) -> list[Value]:
        name, params, outputs = node.name, node.params, [convert_value(value) for value in node.outputs]
        if not any(value.size for value in outputs):
            return outputs
        if (replacement := decompose(node)) is not None:
            return self._inline(replacement, inputs, block)
        if platforms := params.get("branches_platforms"):
            # The default branch of `lax.platform_dependent` needs no library.
            branches = zip(platforms, node.bodies, strict=True)
            *_, branch = (body for names, body in branches if names is None or "cuda" in names)
            return self._inline(branch, inputs[1:], block)
        if _is_identity(node):
            return inputs[: len(outputs)]
        shapes, blocks = [value.shape for value in node.inputs], []
        if name == "while":
            split, (start, _) = params["cond_nconsts"], node.carry_range
            carry = [convert_value(value) for value in node.outputs]
            blocks = [self.build(node.bodies[0], inputs[:split] + carry, carry)]
            blocks += [self.build(node.bodies[1], inputs[split:start] + carry, carry)]
            inputs, shapes = inputs[start:], shapes[start:]
        elif name == "cond":
            blocks = [self.build(branch, inputs[1:], []) for branch in node.bodies]
            inputs, shapes = inputs[:1], shapes[:1]
        elif name in _COMBINERS or name == "reduce":
            return self._add_reduction(node, inputs, outputs, block)
        elif name not in MAPS | UPDATES or (name == "scatter" and params["update_jaxpr"] is not None):
            raise UnsupportedError(f"it has no translation for the primitive {name}")
        elif name == "bitcast_convert_type" and inputs[0].size != outputs[0].size:
            raise UnsupportedError("it has no translation for a bitcast between dtypes of different widths")
        block.operations.append(Operation(name, params, inputs, shapes, outputs, blocks))
        return outputs

    def _add_reduction(self, node: Node, inputs: list[Value], outputs: list[Value], block: Block) -> list[Value]:
        parameters = [Value((), value.dtype) for value in outputs * 2]
        if node.name == "reduce":
            combiner = self.build(node.bodies[0], parameters, parameters)
            if any(operation.name not in MAPS for operation in combiner.operations):
                raise UnsupportedError("it has no translation for a lax.reduce whose function is not elementwise")
            if len(outputs) > MAX_REDUCED_ARRAY_COUNT:
                raise UnsupportedError(f"it reduces at most {MAX_REDUCED_ARRAY_COUNT} arrays in one lax.reduce")
        else:
            name, result = _COMBINERS[node.name], Value((), outputs[0].dtype)
            combiner = Block(parameters, [Operation(name, {}, list(parameters), [(), ()], [result])], [result])
            inputs = [*inputs, Constant((), result.dtype, _get_identity_element(name, result.dtype))]
        if not node.inputs[0].size:
            return [_add_broadcast(*pair, block) for pair in zip(inputs[len(outputs) :], outputs, strict=True)]
        if node.name.startswith("cum"):
            name, axes = "accumulate", [node.params["axis"]]
        else:
            name, axes = "reduce", node.reduced_axes or sorted(node.params.get("axes", ()))
        shapes = [node.inputs[0].shape] * len(outputs) + [()] * len(outputs)
        block.operations.append(Operation(name, {"axes": axes}, inputs, shapes, outputs, [combiner]))
        return outputs


def _add_broadcast(scalar: Value, output: Value, block: Block) -> Value:
    block.operations.append(Operation("broadcast_in_dim", {"broadcast_dimensions": ()}, [scalar], [()], [output]))
    return output


def _is_identity(node: Node) -> bool:
    """Return whether each output has the elements of the corresponding input, in the same order."""
    if node.name in UPDATES:
        return not node.inputs[1 if node.name == "dynamic_update_slice" else 2].size
    if node.name == "transpose":
        axes = [axis for axis in node.params["permutation"] if node.inputs[0].shape[axis] > 1]
        return axes == sorted(axes)
    if node.name in ("broadcast_in_dim", "slice", "dynamic_slice"):
        return node.inputs[0].size == node.outputs[0].size
    return node.name in _IDENTITIES


def _get_identity_element(name: str, dtype: np.dtype) -> np.ndarray:
    lowest, highest = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        lowest, highest = np.iinfo(dtype).min, np.iinfo(dtype).max
    if name == "and":
        return ~np.zeros(1, dtype)
    return np.array([{"max": lowest, "min": highest, "mul": 1}.get(name, 0)], dtype)


def _create_threefry_key() -> jax.Array:
    return jax.random.key(0, impl="threefry2x32")
