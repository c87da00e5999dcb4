"""The weighted sum of the scores of many parameters, inside a caller's `jit`.

Recording a score for each run costs a pass over all parameters per run and round. Once the weights of the scores are
known, the same runs can instead be simulated again while differentiating the weighted sum of their log probabilities.
A network's backward pass is then a matrix product over a whole tile of runs. No trajectory is stored.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.engine import devices
from jaxbandits.engine.ir import uniformity
from jaxbandits.engine.ir.program import Program
from jaxbandits.ops import run_key
from jaxbandits.tuning.inline_trial import RunGroup, create_run_groups
from jaxbandits.tuning.problem import Problem, Trial
from jaxbandits.tuning.score import ScoredProcess, ScoredState

_CPU_TILE_SIZE, _GPU_TILE_SIZE = 64, 4096
_MAX_SEGMENT_COUNT = 32

type _Step = Callable[[PyTree, Array], PyTree]


def sum_weighted_scores(problem: Problem, trial: Trial, weights: dict[str, Array], seed: Leaf) -> dict[str, Array]:
    """Return, by metric, the sum [coordinate] over all instances, runs and intervals of weight × score.

    Args:
        problem: The algorithm and environments.
        trial: A trial of one variant with a `ScoreProbe`, as it was given to `run_inline_trial`.
        weights: Arrays [instance, run, time], by metric.
        seed: As for `run_inline_trial`.
    """
    times, sums = problem.get_recording_times(trial), []
    for index, label in enumerate(problem.environments):
        for group in create_run_groups(problem, label, trial, seed):
            sums.append(_sum_group(group, {name: array[index, group.rows] for name, array in weights.items()}, times))
    return jax.tree.map(lambda *arrays: sum(arrays), *sums)


def _sum_group(group: RunGroup, weights: dict[str, Array], times: np.ndarray) -> dict[str, Array]:
    """Return the weighted sums for one group of runs, given `weights` [run, time]."""
    run_count = len(group.rows)
    max_tile_size = _CPU_TILE_SIZE if devices.get_default_device().platform == "cpu" else _GPU_TILE_SIZE
    tile_count = math.ceil(run_count / max_tile_size)
    rows = np.arange(tile_count * math.ceil(run_count / tile_count)).reshape(tile_count, -1)

    # The leaves that all runs share, such as the policy's weights, must not get a run axis.
    builder, process = Program.trace(group.build_process, jax.tree.map(lambda leaf: leaf[0], group.inputs))
    varies = uniformity.propagate_program(builder, [True] * len(builder.inputs))
    axes = [0 if is_varying else None for is_varying in varies]

    def sum_tile(rows: Array) -> dict[str, Array]:
        inputs, run_numbers, tile_weights = jax.tree.map(
            lambda leaf: jnp.asarray(leaf)[jnp.minimum(rows, run_count - 1)], (group.inputs, group.run_numbers, weights)
        )
        leaves = jax.vmap(lambda row: jax.tree.leaves(group.build_process(row)), out_axes=axes)(inputs)
        leaves = [jnp.asarray(leaf) for leaf in leaves]

        def map_runs(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
            def apply_to_run(leaves: list[Array], run_number: Array, *arguments: PyTree) -> PyTree:
                run_process = jax.tree.unflatten(jax.tree.structure(process), leaves)
                return function(run_process, run_key(group.seed_words, run_number), *arguments)

            return jax.vmap(apply_to_run, (axes, 0, *[0] * len(arguments)))(leaves, run_numbers, *arguments)

        tile_weights = {
            name: jnp.where((rows < run_count)[:, None], array, 0).T for name, array in tile_weights.items()
        }
        first_leaves = [leaf if axis is None else leaf[0] for leaf, axis in zip(leaves, axes, strict=True)]
        return _differentiate_tile(
            jax.tree.unflatten(jax.tree.structure(process), first_leaves), map_runs, tile_weights, times
        )

    def add_tile(sums: dict[str, Array], rows: Leaf) -> tuple[dict[str, Array], None]:
        return jax.tree.map(jnp.add, sums, sum_tile(rows)), None

    return lax.scan(add_tile, dict.fromkeys(weights, jnp.zeros(process.coordinate_count)), rows.astype(np.int32))[0]


def _differentiate_tile(
    first_process: ScoredProcess, map_runs: Callable[..., PyTree], weights: dict[str, Array], times: np.ndarray
) -> dict[str, Array]:
    """Return the weighted sums for one tile.

    Args:
        first_process: The process of the tile's first run.
        map_runs: Applies `function(process, key, *arguments)` to each run.
        weights: Arrays [time, run], by metric.
        times: The ends of the intervals.
    """
    zeros, horizon = jnp.zeros(first_process.coordinate_count), int(times[-1])

    def init_states(offsets: Array) -> ScoredState:
        return map_runs(lambda process, key: process.shift_parameters(offsets).init(key))

    def run_round(offsets: Array, states: ScoredState, time: Array) -> tuple[Array, ScoredState]:
        def advance_run(process: ScoredProcess, key: Array, state: ScoredState) -> tuple[Array, ScoredState]:
            log_probability, (end, _) = process.shift_parameters(offsets).run_round(state.replace(time=time), key)
            return log_probability, end.replace(controls=state.controls)

        return map_runs(advance_run, states)

    def find_interval(time: Array) -> Array:
        return (time >= times[:-1].astype(np.int32)).sum()

    # Each metric has a separate backward pass, so that the compiler removes those that the caller does not use.
    if not first_process.is_memory_parameterized():

        def add_gradients(time: Array, carry: PyTree) -> PyTree:
            _, pull_back, states = jax.vjp(lambda x: run_round(x, carry[0], time), zeros, has_aux=True)
            return states, jax.tree.map(
                lambda total, array: total + pull_back(array[find_interval(time)])[0], carry[1], weights
            )

        initial = init_states(zeros), dict.fromkeys(weights, zeros)
        return lax.fori_loop(np.int32(0), np.int32(horizon), add_gradients, initial)[1]

    def sum_log_probabilities(offsets: Array, metric_weights: Array) -> Array:
        def add_round(carry: PyTree, time: Array) -> PyTree:
            log_probabilities, states = run_round(offsets, carry[0], time)
            return states, carry[1] + (log_probabilities * metric_weights[find_interval(time)]).sum()

        return _loop_with_checkpoints(add_round, (init_states(offsets), jnp.zeros(())), horizon)[1]

    compute_gradient = jax.jit(jax.grad(sum_log_probabilities))  # The metrics share its trace.
    return {name: compute_gradient(zeros, array) for name, array in weights.items()}


def _loop_with_checkpoints(step: _Step, carry: PyTree, length: int) -> PyTree:
    """Apply `step(carry, index)` for each index below `length`. The gradient needs memory of order log(`length`)."""
    depth = max(1, math.ceil(math.log(length, _MAX_SEGMENT_COUNT)))
    width = math.ceil(length ** (1 / depth))
    width += width**depth < length  # The root may have been rounded down.

    def run_segment(size: int, carry: PyTree, start: Array) -> PyTree:
        if size == 1:
            return step(carry, start)
        run_part = functools.partial(run_segment, size // width)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def run_part_in_range(carry: PyTree, offset: Array) -> tuple[PyTree, None]:
            return lax.cond(offset < length - start, run_part, lambda carry, _: carry, carry, start + offset), None

        return lax.scan(run_part_in_range, carry, np.arange(0, min(size, length), size // width, dtype=np.int32))[0]

    return run_segment(width**depth, carry, jnp.int32(0))
