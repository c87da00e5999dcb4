"""Uniformity analysis: which values vary between the runs of a tile. Uniform values are computed once and shared."""

from collections.abc import Sequence

from jaxbandits.engine.ir.program import IN_ANY_RUN, Node, Program, Value


def find_varying_values(program: Program, input_varies: Sequence[bool]) -> set[Value]:
    """Return every value of `program` that varies, given a flag for each input."""
    varying = {value for value, varies in zip(program.inputs, input_varies, strict=True) if varies}
    for node in program.nodes:
        if node.name == IN_ANY_RUN or varying.isdisjoint(node.inputs):
            continue
        output_varies = propagate_node(node, [value in varying for value in node.inputs])
        varying.update(value for value, varies in zip(node.outputs, output_varies, strict=True) if varies)
    return varying


def propagate_program(program: Program, input_varies: Sequence[bool]) -> list[bool]:
    """Return whether each output of `program` varies."""
    varying = find_varying_values(program, input_varies)
    return [value in varying for value in program.outputs]


def propagate_node(node: Node, input_varies: list[bool]) -> list[bool]:
    """Return whether each output of `node` varies."""
    if node.name == "cond" and not input_varies[0]:
        return merge_flags(*(propagate_program(branch, input_varies[1:]) for branch in node.bodies))
    if node.name in ("scan", "while"):
        return _propagate_loop(node, input_varies)
    return [any(input_varies)] * len(node.outputs)


def merge_flags(*flags: Sequence[bool]) -> list[bool]:
    """Return the elementwise `or` of lists of flags."""
    return [any(column) for column in zip(*flags, strict=True)]


def _propagate_loop(node: Node, input_varies: list[bool]) -> list[bool]:
    """Iterate the flags of the loop's carry to a fixed point."""
    start, stop = node.carry_range
    split = node.params.get("cond_nconsts", 0)
    carry_varies = input_varies[start:stop]
    while True:
        if node.name == "while" and propagate_program(node.bodies[0], input_varies[:split] + carry_varies)[0]:
            return [True] * len(carry_varies)
        body_varies = input_varies[split:start] + carry_varies + input_varies[stop:]
        output_varies = propagate_program(node.bodies[-1], body_varies)
        merged = merge_flags(carry_varies, output_varies[: len(carry_varies)])
        if merged == carry_varies:
            return carry_varies + output_varies[len(carry_varies) :]
        carry_varies = merged
