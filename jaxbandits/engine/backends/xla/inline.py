"""Running tiles inside a caller's trace. Without the host, nothing can grow, be saved or be spread over cores."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.core.validation import MAX_INT32
from jaxbandits.engine import devices
from jaxbandits.engine.backends.base import pad_recording_times
from jaxbandits.engine.backends.xla.backend import XlaBackend
from jaxbandits.engine.ir import uniformity
from jaxbandits.engine.ir.program import Program
from jaxbandits.engine.process import Process
from jaxbandits.engine.tracing import CompilationKey
from jaxbandits.ops.counting import WideCounter


def run_inline(
    build_process: Callable[[Any], Process], inputs: Any, run_numbers: np.ndarray, seed: Array, times: np.ndarray
) -> dict[str, Array]:
    """Return all metrics as floats: curves [run, time, ...] and final values [run, ...].

    Args:
        build_process: Returns a run's process, given its row of `inputs`.
        inputs: A pytree of arrays [run, ...].
        run_numbers: [run].
        seed: uint32 [2].
        times: The recording times.
    """
    device, input_leaves, run_count = devices.get_default_device(), jax.tree.leaves(inputs), len(run_numbers)
    input_shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], jnp.result_type(leaf)), inputs)
    builder, process = Program.trace(build_process, input_shapes)
    shapes = [jax.ShapeDtypeStruct(value.shape, value.dtype) for value in builder.outputs]
    varies = uniformity.propagate_program(builder, [True] * len(input_leaves))
    x64, backend = jnp.result_type(float) == np.float64, XlaBackend(device.platform == "cpu")
    traced = backend.trace(CompilationKey.from_leaves(jax.tree.structure(process), shapes, varies, x64))
    program = backend.get_tile_program(traced)
    tile_size = backend.choose_tile_size(traced, run_count, 1, backend.get_free_bytes(device) // 2)
    init, advance = program.get_functions(tile_size, keeps_barriers=False)

    def convert_metrics(metrics: Any, varies: Any) -> dict[str, Array]:
        def move_runs_first(leaf: Array, is_varying: bool) -> Array:
            if is_varying:
                return jnp.moveaxis(leaf, program.interpreter_class.axis, 0)
            return jnp.broadcast_to(leaf, (tile_size, *leaf.shape))

        return {
            name: value.to_float() if isinstance(value, WideCounter) else value.astype(float)
            for name, value in jax.tree.map(move_runs_first, metrics, varies).items()
        }

    def run_tile(indices: Array) -> dict[str, Array]:
        leaves = *input_leaves, run_numbers.astype(np.uint32)
        *arguments, tile_runs = (program.move_run_axis(jnp.asarray(leaf)[indices]) for leaf in leaves)
        job = program.interpreter_class(tile_size, is_cpu=False).evaluate(builder, arguments), seed, tile_runs
        state, windows = init(*job), []
        for window in np.split(times, range(traced.slot_count, len(times), traced.slot_count)):
            outputs = advance(*job, state, *pad_recording_times(traced, window), np.int32(MAX_INT32))
            state, chunk = outputs[: len(state)], jax.tree.unflatten(traced.chunk_tree, outputs)
            rows = convert_metrics(chunk.records.rows, program.chunk_varies.records.rows)
            is_complete = chunk.records.filled_count == len(window)
            windows.append({name: jnp.where(is_complete, row[:, : len(window)], jnp.nan) for name, row in rows.items()})
        curves = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, 1), *windows)
        return curves | convert_metrics(chunk.final_metrics, program.chunk_varies.final_metrics)

    indices = np.minimum(np.arange(-(-run_count // tile_size) * tile_size, dtype=np.int32), run_count - 1)
    outputs = lax.map(run_tile, indices.reshape(-1, tile_size))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:run_count], outputs)
