"""The layout for steps on small arrays, in which each SIMD lane holds one run.

`jax.vmap` moves the batch axis to the front, so XLA would vectorise over a few arms instead of over many runs.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.engine.backends.xla import cpu_fusion
from jaxbandits.engine.backends.xla.batching import gather_scatter
from jaxbandits.engine.backends.xla.batching.interpreter import Arrays, BatchingInterpreter
from jaxbandits.engine.ir.program import Node, Value

_VECTOR_LANES = 8


class RunsLast(BatchingInterpreter):
    """The run axis is last in memory."""

    axis = -1

    def _apply_batching_rule(self, node: Node, inputs: Arrays, flags: list[bool], operand_cost: int) -> Arrays | None:
        shape = node.outputs[0].shape if node.outputs else ()
        if node.name == "broadcast_in_dim":
            dimensions = node.params["broadcast_dimensions"]
            return [lax.broadcast_in_dim(inputs[0], (*shape, self.tile_size), (*dimensions, len(shape)))]
        if node.name == "reshape" and node.params["dimensions"] is None:
            return [lax.reshape(inputs[0], (*shape, self.tile_size))]
        if node.reduced_axes and self.is_cpu and self.tile_size >= _VECTOR_LANES:
            return self._reduce(node, inputs, operand_cost)
        if node.name == "gather" and (
            results := gather_scatter.batch_gather(node, inputs[0], inputs[1], self.tile_size)
        ):
            return results
        if node.name in gather_scatter.SCATTERS:
            operand, updates = self.add_run_axis(node.inputs[::2], inputs[::2], (True, True))
            if results := gather_scatter.batch_scatter(node, operand, inputs[1], updates):
                return results
        if node.name == "dynamic_update_slice" and not any(flags[2:]):
            operand, update = self.add_run_axis(node.inputs[:2], inputs[:2], (True, True))
            return [lax.dynamic_update_slice(operand, update, [*inputs[2:], jnp.zeros_like(inputs[2])])]
        return None

    def _broadcast(self, array: Any, value: Value, shape: tuple[int, ...]) -> Array:
        if array.shape == (*shape, self.tile_size):
            return array
        axes = [*range(len(value.shape))] + [len(shape)] * (array.ndim - len(value.shape))
        return lax.broadcast_in_dim(array, (*shape, self.tile_size), axes)

    def _reduce(self, node: Node, inputs: Arrays, operand_cost: int) -> Arrays:
        operand_count = len(node.outputs)
        operands: cpu_fusion.Operands = self.add_run_axis(
            node.inputs[:operand_count], inputs[:operand_count], [True] * operand_count
        )

        axes_name = "dimensions" if node.name == "reduce" else "axes"

        def reduce(arrays: cpu_fusion.Operands, axis: int) -> cpu_fusion.Operands:
            return node.bind(*arrays, *inputs[operand_count:], **{axes_name: (axis,)})

        for reduced_count, axis in enumerate(node.reduced_axes):
            operands = cpu_fusion.reduce_in_stages(
                node,
                reduce,
                cpu_fusion.materialize(operands) if reduced_count else operands,
                axis - reduced_count,
                0 if reduced_count else operand_cost,
            )
        return list(operands)
