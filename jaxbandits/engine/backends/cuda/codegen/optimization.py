"""Simplifying blocks in place, before they are fused."""

import collections

from jaxbandits.engine.backends.cuda.codegen.blocks import MAPS, VIEWS, Block, Constant, Operation
from jaxbandits.engine.backends.cuda.codegen.scalar_math import ELEMENTWISE, estimate_instructions
from jaxbandits.engine.ir.program import Value

_MAX_RECOMPUTED_INSTRUCTIONS = 3


def optimize(root: Block) -> None:
    """Run all passes."""
    for block in root.walk():
        _forward_unchanged_values(block)
    _remove_dead_code(root)
    for block in root.walk():
        _contract_multiply_adds(block)
    for block in root.walk():
        _hoist_invariants(block)
    _copy_views_inward(root)
    _remove_dead_code(root)


def find_cheap_operations(operations: list[Operation]) -> set[Operation]:
    """Return the operations that cost less to recompute for each use than to store, their cheap producers included."""
    costs: dict[Value, float] = {}
    for operation in operations:
        if operation.name in VIEWS or operation.name in ELEMENTWISE:
            (output,) = operation.outputs
            # A value that is broadcast is stored, unless it is cheap itself.
            cost = sum(costs.get(value, 0) for value in set(operation.inputs) if value.size >= output.size)
            cost += 0 if operation.name in VIEWS else estimate_instructions(operation.name)
            costs[output] = min(cost, _MAX_RECOMPUTED_INSTRUCTIONS + 1)
    return {
        operation
        for operation in operations
        if operation.name in VIEWS or costs.get(operation.outputs[0], float("inf")) <= _MAX_RECOMPUTED_INSTRUCTIONS
    }


def _substitute(block: Block, replacements: dict[Value, Value]) -> None:
    for nested in block.walk() if replacements else ():
        nested.results = [replacements.get(value, value) for value in nested.results]
        for operation in nested.operations:
            operation.inputs = [replacements.get(value, value) for value in operation.inputs]


def _keep_outputs(operation: Operation, indices: list[int]) -> None:
    """Remove the other outputs of a branch, or the rest of a loop's carry."""
    operation.outputs = [operation.outputs[index] for index in indices]
    for block in operation.blocks[operation.name == "while" :]:
        block.results = [block.results[index] for index in indices]
    if operation.name == "while":
        operation.inputs = [operation.inputs[index] for index in indices]
        for block in operation.blocks:
            block.parameters = [block.parameters[index] for index in indices]


def _forward_unchanged_values(block: Block) -> None:
    """Bypass loops and branches for the values that they return unchanged."""
    for operation in block.operations:
        replacements: dict[Value, Value] = {}
        for index, output in enumerate(operation.outputs if operation.is_control_flow else ()):
            last = operation.blocks[-1]
            if operation.name == "while" and (last.results[index] is last.parameters[index] or not output.size):
                replacements |= dict.fromkeys((output, last.parameters[index]), operation.inputs[index])
            elif operation.name == "cond" and all(b.results[index] is last.results[index] for b in operation.blocks):
                replacements[output] = last.results[index]
            elif not output.size:
                replacements[output] = output
        if replacements:
            _keep_outputs(operation, [i for i, output in enumerate(operation.outputs) if output not in replacements])
            _substitute(block, replacements)


def _remove_dead_code(block: Block) -> None:
    live, kept = set(block.results), []
    for operation in reversed(block.operations):
        if live.isdisjoint(operation.outputs):
            continue
        if operation.name == "cond":
            _keep_outputs(operation, [index for index, output in enumerate(operation.outputs) if output in live])
        for nested in operation.blocks:
            _remove_dead_code(nested)
        live.update(operation.inputs, operation.find_captures())
        kept.append(operation)
    block.operations = kept[::-1]


def _contract_multiply_adds(block: Block) -> None:
    """Fuse a float product into its only consumer, a sum.

    The C compiler must not, since it could treat the elements of an unrolled loop differently and so break ties.
    """
    reads = [value for operation in block.operations for value in operation.inputs + operation.find_captures()]
    use_counts = collections.Counter(reads + block.results)
    products = {operation.outputs[0]: operation for operation in block.operations if operation.name == "mul"}
    for operation in block.operations:
        if operation.name != "add" or operation.outputs[0].dtype.kind != "f":
            continue
        for index, value in enumerate(operation.inputs):
            if value in products and use_counts[value] == 1 and value.shape == operation.outputs[0].shape:
                operation.name = "fma"
                operation.inputs = [*products[value].inputs, operation.inputs[1 - index]]
                operation.shapes = [*products[value].shapes, operation.shapes[1 - index]]
                break


def _hoist_invariants(block: Block) -> None:
    """Move invariant operations in front of each loop. Cheap ones also stay inside, so that they need no storage."""
    operations = []
    for loop in block.operations:
        for nested in loop.blocks if loop.name == "while" else ():
            invariant, hoisted = set(nested.find_captures()), []
            for operation in nested.operations:
                is_movable = operation.name in MAPS or operation.name in ("reduce", "accumulate")
                if is_movable and all(value in invariant or isinstance(value, Constant) for value in operation.inputs):
                    invariant.update(operation.outputs)
                    hoisted.append(operation)
            moved = set(hoisted) - find_cheap_operations(hoisted)
            nested.operations = [operation for operation in nested.operations if operation not in moved]
            operations += hoisted
        operations.append(loop)
    block.operations = list(dict.fromkeys(operations))


def _copy_views_inward(block: Block) -> None:
    """Repeat a broadcast in each nested block that reads it, since a captured value must be stored."""
    broadcasts = {
        operation.outputs[0]: operation
        for operation in block.operations
        if operation.name in ("broadcast_in_dim", "iota")
    }
    for operation in block.operations:
        for nested in operation.blocks:
            while captured := [broadcasts[value] for value in nested.find_captures() if value in broadcasts]:
                nested.operations.insert(0, max(captured, key=block.operations.index))
            _copy_views_inward(nested)
