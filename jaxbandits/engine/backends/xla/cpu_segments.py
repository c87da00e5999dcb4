"""Ordering kernels so that XLA executes a tile on a single core.

When more than eight kernels of one computation are ready at once, XLA's CPU runtime dispatches some to other threads.
For kernels of a microsecond, that costs several times what it saves. So a program is split into short segments, each
a separate computation, which execute sequentially.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxbandits.engine.ir.program import Node, Value

_KERNELS_PER_SEGMENT = 5
"""With the kernels that XLA adds, a segment mostly stays within the eight that XLA executes sequentially."""


class Segment(NamedTuple):
    """Nodes in topological order, with the values that they load and store."""

    nodes: list[Node]
    reads: list[Value]
    writes: list[Value]


def split_segments(
    nodes: Sequence[Node], stored: set[Value], overwrites: dict[Value, Value], keeps_barriers: bool
) -> list[Segment]:
    """Split `nodes` into segments. A value that is not stored is recomputed in each segment that uses it.

    Args:
        nodes: In topological order.
        stored: The values that are written to memory. The node that produces one is a kernel.
        overwrites: Maps each new value of a loop's carry to the old one. Where possible, the kernel that produces the
            new value is scheduled after the other readers of the old one, which XLA would otherwise copy.
        keeps_barriers: If false, XLA would recompute a kernel for each entry of a larger kernel in the same segment.
    """
    producers = {value: node for node in nodes for value in node.outputs}
    kernels = [node for node in nodes if not node.outputs or not stored.isdisjoint(node.outputs)]
    fused: dict[Node, set[Node]] = {}
    for node in nodes:
        sources = (producers[value] for value in node.inputs if value in producers and value not in stored)
        fused[node] = {node}.union(*(fused[source] for source in sources))
    reads = {
        kernel: {value for node in fused[kernel] for value in node.inputs if producers.get(value) not in fused[kernel]}
        for kernel in kernels
    }
    ancestors: dict[Node, set[Node]] = {}
    for kernel in kernels:
        parents = {producers[value] for value in reads[kernel] if value in producers}
        ancestors[kernel] = parents.union(*(ancestors[parent] for parent in parents))

    def find_antidependencies(kernel: Node) -> set[Node]:
        """Return the kernels that read what `kernel` overwrites, unless one of them depends on it."""
        overwritten = {overwrites[value] for value in kernel.outputs if value in overwrites}
        readers = {other for other in kernels if other is not kernel and not overwritten.isdisjoint(reads[other])}
        return set() if any(kernel in ancestors[reader] for reader in readers) else readers - ancestors[kernel]

    unscheduled = {kernel: find_antidependencies(kernel) for kernel in kernels}
    segments = []
    while unscheduled:
        selected: list[Node] = []
        for kernel, antidependencies in unscheduled.items():
            is_ready = all(ancestor not in unscheduled or ancestor in selected for ancestor in ancestors[kernel])
            if not keeps_barriers and (size := max((value.size for value in reads[kernel]), default=0)):
                operands = (value for other in selected for value in other.outputs if value in reads[kernel])
                is_ready &= all(value.size >= size for value in operands)
            if len(selected) < _KERNELS_PER_SEGMENT and is_ready and antidependencies.isdisjoint(unscheduled):
                selected.append(kernel)
        selected = selected or [next(iter(unscheduled))]
        members = set().union(*(fused[kernel] for kernel in selected))
        ordered = [node for node in nodes if node in members]
        inputs = [value for node in ordered for value in node.inputs if producers.get(value) not in members]
        outputs = [value for kernel in selected for value in kernel.outputs if value in stored]
        segments.append(Segment(ordered, list(dict.fromkeys(inputs)), outputs))
        unscheduled = {kernel: others for kernel, others in unscheduled.items() if kernel not in selected}
    return segments


def call_after(predecessors: list[Any], function: Callable[[list[Any]], list[Any]], arrays: list[Any]) -> list[Any]:
    """Call `function(arrays)` as a separate computation, which XLA schedules after the `predecessors` arrays."""

    def run_segment(arrays: list[Any]) -> list[Any]:
        with set_xla_metadata(inlineable="true"):
            return function(arrays)

    if predecessors:
        arrays, _ = lax.optimization_barrier((arrays, predecessors[-1]))
    with set_xla_metadata(inlineable="false"):
        return jax.jit(run_segment)(arrays)


def map_in_order(kernel: Callable[[Any], Any], operands: list[Any]) -> list[Any]:
    """Apply `kernel`, a function that compiles to one kernel, to each operand, one segment at a time."""
    results: list[Any] = []
    for start in range(0, len(operands), _KERNELS_PER_SEGMENT):
        group = operands[start : start + _KERNELS_PER_SEGMENT]
        results += call_after(results, lambda group: list(map(kernel, group)), group)
    return results
