"""The layout for steps on matrices, in which each run's arrays are contiguous.

Reading a row at an index that varies between runs, or all of one run's array, then accesses one block of memory.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxbandits.engine.backends.xla import cpu_segments
from jaxbandits.engine.backends.xla.batching.interpreter import Arrays, BatchingInterpreter
from jaxbandits.engine.ir.program import Node, Program, Value
from jaxbandits.ops import find_first_true, get_row, set_row


class RunsFirst(BatchingInterpreter):
    """The run axis is first in memory."""

    axis = 0

    @property
    def skips_branches(self) -> bool:
        return True  # A branch may contain a matrix factorisation, which costs more than a GPU's stall.

    def _apply_batching_rule(self, node: Node, inputs: Arrays, flags: list[bool], operand_cost: int) -> Arrays | None:
        if node.name == "dynamic_update_slice" and not any(flags[2:]):
            operand, update = self.add_run_axis(node.inputs[:2], inputs[:2], (True, True))
            return [lax.dynamic_update_slice(operand, update, [jnp.zeros_like(inputs[2]), *inputs[2:]])]
        if node.name in ("dynamic_slice", "dynamic_update_slice") and _is_one_row(node, flags):
            return [self._access_row(node, inputs)]
        return None

    def _access_row(self, node: Node, inputs: Arrays) -> Array:
        """Read or write a different row in each run, after concatenating all runs' tables."""
        length, *shape = node.inputs[0].shape
        operand_count = len(inputs) - len(shape)
        table, *update, index = self.add_run_axis(
            node.inputs[:operand_count], inputs[:operand_count], [True] * operand_count
        )
        index = jnp.clip(index, 0, min(length - 1, jnp.iinfo(index.dtype).max)).astype(jnp.int32)
        row_indices = (index + length * lax.iota(jnp.int32, self.tile_size))[:, None]
        # XLA rewrites any other gather or scatter to these canonical forms, at the cost of a copy.
        rows, window = table.reshape(self.tile_size * length, *shape), tuple(range(1, 2 + len(shape)))
        options: Any = {"mode": "promise_in_bounds", "unique_indices": True}
        if not update:
            return lax.gather(rows, row_indices, lax.GatherDimensionNumbers(window, (), (0,)), (1, *shape), **options)
        dimension_numbers = lax.ScatterDimensionNumbers(window, (), (0,))
        return lax.scatter(rows, row_indices, update[0], dimension_numbers, **options).reshape(table.shape)

    def _broadcast(self, array: Any, value: Value, shape: tuple[int, ...]) -> Array:
        if array.shape == (self.tile_size, *shape):
            return array
        axes = [0] * (array.ndim - len(value.shape)) + [*range(1, 1 + len(value.shape))]
        return lax.broadcast_in_dim(array, (self.tile_size, *shape), axes)

    def _update_where(self, is_taken: Array, update: Program, fixed: Arrays, old: Arrays) -> Arrays:
        """On a CPU, loop over only the runs in which `is_taken` is set."""
        if not self.is_cpu or is_taken.ndim == 0:
            return super()._update_where(is_taken, update, fixed, old)
        old_values = update.inputs[len(fixed) :]
        changed = [index for index, value in enumerate(update.outputs) if value is not old_values[index]]
        read_values = {value for node in update.nodes for value in node.inputs}
        read_values.update(update.outputs[index] for index in changed)

        def merge_tables(tables: Arrays) -> Arrays:
            return list((dict(enumerate(old)) | dict(zip(changed, tables, strict=True))).values())

        def update_next_run(carry: tuple[Array, Arrays]) -> tuple[Array, Arrays]:
            remaining, tables = carry
            run = find_first_true(remaining)
            arrays = dict(zip(update.inputs, fixed + merge_tables(tables), strict=True))
            varying = [value for value, array in arrays.items() if array.ndim > len(value.shape)]
            loaded = [value for value in varying if value in read_values]
            rows = cpu_segments.map_in_order(lambda table: get_row(table, run), [arrays[value] for value in loaded])
            # Unread inputs must lose their run axis too. XLA eliminates those slices as dead code.
            arrays |= {value: arrays[value][0] for value in varying} | dict(zip(loaded, rows, strict=True))
            results = self.evaluate(update, list(arrays.values()))
            remaining = set_row(remaining, run, False)
            pairs = [(table, results[index]) for index, table in zip(changed, tables, strict=True)]
            return remaining, cpu_segments.map_in_order(lambda pair: set_row(pair[0], run, pair[1]), pairs)

        carry = is_taken, [old[index] for index in changed]
        return merge_tables(lax.while_loop(lambda carry: carry[0].any(), update_next_run, carry)[1])


def _is_one_row(node: Node, flags: list[bool]) -> bool:
    """Return whether a slice is one whole row, at an index that varies between runs."""
    table, *others = node.inputs
    window = node.outputs[0] if node.name == "dynamic_slice" else others[0]
    return window.shape == (1, *table.shape[1:]) and flags[-len(table.shape)]
