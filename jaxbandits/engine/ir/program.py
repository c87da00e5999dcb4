"""A traced function as a flat list of primitives, which is easier to analyse than a jaxpr."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array, lax
from jax.extend.core import Literal, Primitive, jaxpr_as_fun

from jaxbandits.core.digests import compute_digest, describe_callback
from jaxbandits.core.jax_compat import get_scan_input_counts
from jaxbandits.ops.arctan import arctan
from jaxbandits.ops.hints import fuse_loops
from jaxbandits.ops.random import unwrap_keys

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan2 atanh cbrt ceil clamp clz convert_element_type copy
    cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p
    logistic lt max min mul ne neg nextafter not or population_count pow rem round rsqrt select_n shift_left
    shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)

_REDUCTIONS = ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_and", "reduce_or")
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "remat2": "jaxpr", "closed_call": "call_jaxpr"}
_CALLS |= {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_BODIES = {"while": ("cond_jaxpr", "body_jaxpr"), "scan": ("jaxpr",), "reduce": ("jaxpr",)}
_MAX_SELECTED_SIZE = 2**20
"""The number of entries above which `Program.mask_outputs` avoids a select over the result of a loop or a branch."""


@jax.jit
def in_any_run(flag: Array) -> Array:
    """Return whether `flag` is set in any run of the tile. Without batching, this is the identity."""
    return flag | False


IN_ANY_RUN, FUSE_LOOPS = (getattr(function, "__name__") for function in (in_any_run, fuse_loops))  # noqa: B009
"""Calls of these functions are not inlined, and become nodes with these names."""


@dataclasses.dataclass(frozen=True, eq=False)
class Value:
    """The shape and dtype of an array in one run. Values are compared by identity."""

    shape: tuple[int, ...]
    dtype: Any

    @property
    def size(self) -> int:
        """The number of entries."""
        return math.prod(self.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class Node:
    """One primitive. Control flow and custom reductions hold their functions in `bodies`."""

    name: str
    primitive: Primitive
    params: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]
    bodies: list["Program"]

    def bind(self, *operands: Any, **changes: Any) -> list[Any]:
        """Apply the primitive to `operands`, with `changes` overriding its parameters."""
        results = self.primitive.bind(*operands, **(self.params | changes))
        return list(results) if self.primitive.multiple_results else [results]

    @property
    def is_elementwise(self) -> bool:
        """Whether each output entry depends only on the same entry of the inputs."""
        is_view = self.name == "bitcast_convert_type" and self.inputs[0].shape == self.outputs[0].shape
        return is_view or self.name in ELEMENTWISE

    @property
    def is_rearrangement(self) -> bool:
        """Whether the primitive only changes how entries are indexed."""
        return self.name in ("broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "rev", "iota")

    @property
    def reduced_axes(self) -> list[int]:
        """The sorted axes of a reduction. Empty for any other primitive."""
        if self.name == "reduce":
            return sorted(self.params["dimensions"])
        return sorted(self.params["axes"]) if self.name in _REDUCTIONS else []

    @property
    def carry_range(self) -> tuple[int, int]:
        """The `(start, stop)` indices of a loop's carry in `inputs`."""
        if self.name == "while":
            return self.params["cond_nconsts"] + self.params["body_nconsts"], len(self.inputs)
        constant_count, carry_count = get_scan_input_counts(self.params)
        return constant_count, constant_count + carry_count


class Program:
    """A traced function after inlining, common subexpression elimination and dead code elimination."""

    def __init__(self, jaxpr: Any) -> None:
        self.constants: dict[Value, Any] = {}
        self.nodes: list[Node] = []
        self._expression_cache: dict[Hashable, list[Value]] = {}
        self.inputs = [_create_value(variable) for variable in _unwrap_jaxpr(jaxpr).invars]
        self.outputs = self._inline(jaxpr, self.inputs)
        self._expression_cache.clear()
        self._eliminate_dead_code()

    @classmethod
    def trace(cls, function: Callable[..., Any], *arguments: Any) -> tuple[Self, Any]:
        """Trace `function(*arguments)`, and return the program and the shapes of its result pytree."""
        jaxpr, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return cls(jaxpr), result

    def compute_fingerprint(self) -> str:
        """Return a digest of what the program computes. It is the same in every process with this version of JAX."""
        numbers: dict[Value, int] = {}

        def describe_values(values: Sequence[Value]) -> str:
            return str([(numbers.setdefault(value, len(numbers)), value.shape, str(value.dtype)) for value in values])

        def describe_parameter(name: str, value: Any) -> Any:
            if isinstance(value, tuple | list):
                return [describe_parameter(name, entry) for entry in value]
            if hasattr(_unwrap_jaxpr(value), "eqns"):
                return Program(value).compute_fingerprint()
            return describe_callback(value) if name == "callback" else value

        signature = describe_values(self.inputs), describe_values(self.outputs)
        descriptions = [
            (
                node.name,
                describe_values(node.inputs + node.outputs),
                {name: describe_parameter(name, value) for name, value in sorted(node.params.items())},
            )
            for node in self.nodes
        ]
        constants = [
            (number, unwrap_keys(self.constants[value])) for value, number in numbers.items() if value in self.constants
        ]
        return compute_digest((signature, descriptions, constants))

    def with_inputs(self, inputs: Sequence[Value]) -> Self:
        """Return a copy that takes `inputs`, which may reorder the current inputs and add unused ones."""
        program = copy.copy(self)
        program.inputs = list(inputs)
        return program

    def substitute_inputs(self, aliases: dict[Value, Value]) -> Self:
        """Return a copy that reads `aliases[value]` instead of each input `value` in `aliases`."""
        program = copy.copy(self)
        program.nodes = [
            dataclasses.replace(node, inputs=[aliases.get(value, value) for value in node.inputs])
            for node in self.nodes
        ]
        program.outputs = [aliases.get(value, value) for value in self.outputs]
        return program

    def walk(self) -> Iterator[Node]:
        """Yield every node, including those inside loops and branches."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.walk()

    def mask_outputs(self, fixed_count: int) -> Self:
        """Return a program of `(*fixed, *old, flag)` that returns the outputs if `flag` is set, and otherwise `old`."""
        flag = Value((), np.dtype(bool))
        producers = {value: node for node in self.nodes for value in node.outputs}
        masked = self.with_inputs([*self.inputs, flag])
        masked.nodes, masked.outputs = [], []

        def add_node(primitive: Primitive, inputs: list[Value], template: Value, **params: Any) -> Value:
            masked.nodes.append(Node(primitive.name, primitive, params, inputs, [dataclasses.replace(template)], []))
            return masked.nodes[-1].outputs[0]

        def mask_row(update: Node) -> list[Value]:
            """Return the inputs with which a `dynamic_update_slice` changes its table only if `flag` is set."""
            table, row, *start = update.inputs
            old_row = add_node(lax.dynamic_slice_p, [table, *start], row, slice_sizes=row.shape)
            return [table, select(old_row, row), *start]

        def select(before: Value, after: Value) -> Value:
            producer = producers.get(after)
            if producer is None or producer.name != "dynamic_update_slice" or producer.inputs[0] is not before:
                return add_node(lax.select_n_p, [flag, before, after], after)
            return add_node(producer.primitive, mask_row(producer), after, **producer.params)

        def disable_unless_flag(node: Node) -> Node:
            if node.name == "dynamic_update_slice":
                return dataclasses.replace(node, inputs=mask_row(node))
            if node.name == "cond":
                index, *operands = node.inputs
                zero = dataclasses.replace(index)
                masked.constants = masked.constants | {zero: np.zeros((), index.dtype)}
                return dataclasses.replace(node, inputs=[select(zero, index), *operands])
            condition = node.bodies[0].with_inputs([dataclasses.replace(flag), *node.bodies[0].inputs])
            conjunction = Node(
                "and", lax.and_p, {}, [condition.inputs[0], *condition.outputs], [dataclasses.replace(flag)], []
            )
            condition.nodes, condition.outputs = [*condition.nodes, conjunction], conjunction.outputs
            params = node.params | {"cond_nconsts": node.params["cond_nconsts"] + 1}
            return dataclasses.replace(
                node, params=params, inputs=[flag, *node.inputs], bodies=[condition, node.bodies[1]]
            )

        # A large table is not selected as a whole. Instead, the nodes that update it are disabled.
        pairs = list(zip(self.inputs[fixed_count:], self.outputs, strict=True))
        chains = [_find_update_chain(before, after, producers) for before, after in pairs]
        for node in self.nodes:
            masked.nodes.append(disable_unless_flag(node) if any(node in chain for chain in chains) else node)
        for (before, after), chain in zip(pairs, chains, strict=True):
            masked.outputs.append(after if chain or after is before else select(before, after))
        masked._eliminate_dead_code()
        return masked

    def _inline(self, closed: Any, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = _unwrap_jaxpr(closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, constant in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[variable] = _create_value(variable)
            self.constants[values[variable]] = constant if isinstance(constant, Array) else np.asarray(constant)

        def read(atom: Any) -> Value:
            return self._add_literal(atom) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            outputs = self._add_equation(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, outputs, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _add_literal(self, literal: Any) -> Value:
        constant = np.asarray(literal.val, literal.aval.dtype)
        (value,) = self._expression_cache.setdefault(
            (constant.dtype, constant.shape, constant.tobytes()), [_create_value(literal)]
        )
        self.constants[value] = constant
        return value

    def _add_equation(self, equation: Any, inputs: list[Value]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        if params.get("name") in (IN_ANY_RUN, FUSE_LOOPS):
            name = params["name"]
        elif name in _CALLS:
            return self._inline(params[_CALLS[name]], inputs)
        elif name == "atan" and np.issubdtype(inputs[0].dtype, np.floating):
            return self._inline(jax.make_jaxpr(arctan)(jax.ShapeDtypeStruct(inputs[0].shape, inputs[0].dtype)), inputs)
        elif name == "while" and _unwrap_jaxpr(params["cond_jaxpr"]).outvars[0].aval.shape:
            shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in inputs]
            return self._inline(jax.make_jaxpr(functools.partial(_run_batched_while, params))(*shapes), inputs)
        outputs = [_create_value(variable) for variable in equation.outvars]
        if name == "stop_gradient" or (name == "convert_element_type" and inputs[0].dtype == outputs[0].dtype):
            return inputs
        if name == "random_wrap":
            self._expression_cache["random_unwrap", *outputs] = inputs  # Unwrapping the key returns its data.
        if not equation.effects:
            existing = self._expression_cache.setdefault((name, *inputs, *params.items()), outputs)
            if existing is not outputs:
                return existing
        bodies = params["branches"] if name == "cond" else [params[key] for key in _BODIES.get(name, ())]
        self.nodes.append(Node(name, equation.primitive, params, inputs, outputs, [Program(body) for body in bodies]))
        return outputs

    def _eliminate_dead_code(self) -> None:
        live, live_nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            # A primitive without outputs, such as a debugging print, exists for its effect.
            if not node.outputs or not live.isdisjoint(node.outputs) or any(map(_has_effect, node.bodies)):
                live.update(node.inputs)
                live_nodes.append(node)
        self.nodes = live_nodes[::-1]


def _find_update_chain(before: Value, after: Value, producers: dict[Value, Node]) -> list[Node]:
    """Return the nodes that update a large table from `before` to `after` in place, if one is a loop or a branch."""
    chain = []
    while after is not before:
        node = producers.get(after)
        if node is None or after.size <= _MAX_SELECTED_SIZE:
            return []
        position = node.outputs.index(after)
        if node.name == "dynamic_update_slice":
            after = node.inputs[0]
        elif node.name == "while":
            after = node.inputs[node.carry_range[0] + position]
        elif node.name == "cond" and (default := node.bodies[0]).outputs[position] in default.inputs:
            after = node.inputs[1 + default.inputs.index(default.outputs[position])]
        else:
            return []
        chain.append(node)
    return chain if any(node.bodies for node in chain) else []


def _run_batched_while(params: dict[str, Any], *operands: Array) -> list[Array]:
    """Rewrite a loop whose condition `jax.vmap` has made an array as a loop with a scalar condition."""
    split, start = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def evaluate_condition(carry: list[Array]) -> Array:
        return jaxpr_as_fun(params["cond_jaxpr"])(*operands[:split], *carry)[0]

    def run_iteration(carry: list[Array]) -> list[Array]:
        flags, updated = evaluate_condition(carry), jaxpr_as_fun(params["body_jaxpr"])(*operands[split:start], *carry)
        return [
            lax.select(lax.broadcast_in_dim(flags, old.shape, range(flags.ndim)), new, old)
            for old, new in zip(carry, updated, strict=True)
        ]

    return lax.while_loop(lambda carry: evaluate_condition(carry).any(), run_iteration, list(operands[start:]))


def _has_effect(program: Program) -> bool:
    return any(not node.outputs or any(map(_has_effect, node.bodies)) for node in program.nodes)


def _unwrap_jaxpr(jaxpr: Any) -> Any:
    return getattr(jaxpr, "jaxpr", jaxpr)


def _create_value(variable: Any) -> Value:
    return Value(variable.aval.shape, variable.aval.dtype)
