"""Batching with the run axis last or first must give each run the results of plain `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandits.core.jax_compat import use_precision
from jaxbandits.engine.backends.xla.batching.runs_first import RunsFirst
from jaxbandits.engine.backends.xla.batching.runs_last import RunsLast
from jaxbandits.engine.backends.xla.cpu_fusion import get_cpu_compiler_options
from jaxbandits.engine.ir.program import Program, in_any_run
from jaxbandits.ops import get_row, set_row
from tests.engine.programs import FUNCTIONS
from tests.engine.random_programs import create_function, create_inputs
from tests.helpers import assert_leaves_close, mark_slow, run_jitted


def run_batched(layout, program, arrays):
    def evaluate(*inputs):
        return layout.add_run_axis(
            program.outputs, layout.evaluate(program, list(inputs)), [True] * len(program.outputs)
        )

    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(evaluate).lower(*arrays).compile(get_cpu_compiler_options() if layout.is_cpu else None)(*arrays)


@pytest.mark.parametrize(
    "layout",
    [RunsLast(1, True), RunsLast(24, True), RunsLast(5, False), RunsFirst(5, True), RunsFirst(5, False)],
    ids=str,
)
@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_batched_program_equals_jit_of_each_run(function, layout):
    random = np.random.default_rng(0)
    x, shared = random.normal(size=(layout.tile_size, 5, 23)).astype("f4"), random.normal(size=(5, 23)).astype("f4")
    n = (np.arange(layout.tile_size, dtype="i4") + 2) % 4
    program, _ = Program.trace(function, x[0], n[0], shared)
    actual = run_batched(layout, program, [np.moveaxis(x, 0, layout.axis), n, shared])
    expected = run_jitted(function, [x, n], [shared])
    assert_leaves_close([np.moveaxis(leaf, layout.axis, 0) for leaf in actual], expected)


@pytest.mark.parametrize("seed", [*range(2), *map(mark_slow, range(2, 60))])
def test_a_random_program_gives_exactly_what_jit_gives(seed):
    function, inputs = create_function(seed), create_inputs(seed, run_count=8)
    program, _ = Program.trace(function, *(array[0] for array in inputs))
    # Some inputs are the same in all runs, and so have no run axis.
    is_shared = np.random.default_rng(seed).random(len(inputs)) < 0.3
    inputs = [np.broadcast_to(x[0], x.shape) if flag else x for x, flag in zip(inputs, is_shared, strict=True)]
    expected = run_jitted(function, inputs)
    for layout in RunsLast(8, True), RunsFirst(8, True), (RunsLast, RunsFirst)[seed % 2](8, False):
        arrays = [x[0] if flag else np.moveaxis(x, 0, layout.axis) for x, flag in zip(inputs, is_shared, strict=True)]
        actual = run_batched(layout, program, arrays)
        assert_leaves_close([np.moveaxis(leaf, layout.axis, 0) for leaf in actual], expected, tolerance=0)


def update_table_in_nested_loops(table, count):
    """Update rows of `table` directly, in a loop and in a branch, all inside a loop that a branch contains."""

    def add_to_row(index, table):
        return set_row(table, index, 2 * get_row(table, index) + count.astype(float))

    def run_iteration(index, table):
        table = lax.fori_loop(0, index + count, add_to_row, add_to_row(4, table))
        return lax.cond(index == 1, lambda table: add_to_row(3, table), lambda table: table, table)

    return [
        lax.cond(count != 2, lambda table: lax.fori_loop(0, count, run_iteration, table), lambda table: table, table)
    ]


def test_large_table_is_masked_without_a_select_over_all_rows(monkeypatch):
    monkeypatch.setattr("jaxbandits.engine.ir.program._MAX_SELECTED_SIZE", 20)
    tables, counts = np.arange(4 * 5 * 7, dtype="f4").reshape(4, 5, 7), np.arange(4, dtype="i4")
    program, _ = Program.trace(update_table_in_nested_loops, tables[0], counts[0])
    layout = RunsFirst(4, False)
    expected = run_jitted(update_table_in_nested_loops, [tables, counts])
    assert_leaves_close(run_batched(layout, program, [tables, counts]), expected, tolerance=0)
    batched, _ = Program.trace(lambda *inputs: layout.evaluate(program, list(inputs)), tables, counts)
    assert max(node.outputs[0].size for node in batched.walk() if node.name == "select_n") == tables[:, 0].size


def test_small_matrix_product_is_not_compiled_to_a_loop_fusion():
    """JAX 0.12 emits scalar code for a product inside a loop fusion."""
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(jnp.matmul).lower(np.ones((20, 128), np.float32), np.ones((128, 128), np.float32))
        assert "kind=kLoop" not in lowered.compile(get_cpu_compiler_options(has_matrices=True)).as_text()


def test_uniform_values_get_no_run_axis():
    def count_up(x, steps):
        return lax.while_loop(lambda c: c[0] < steps, lambda c: (c[0] + 1, c[1] + x), (0, 0.0)), in_any_run(x > 6)

    program, _ = Program.trace(count_up, 0.0, 3)
    clock, total, is_set_in_any_run = RunsLast(8, True).evaluate(program, [jnp.arange(8.0), jnp.int32(3)])
    assert (clock.shape, total.shape, is_set_in_any_run.tolist()) == ((), (8,), True)


def test_common_subexpressions_and_dead_code_are_eliminated():
    program, _ = Program.trace(lambda x: (jnp.cos(x), jnp.sin(x * 2) + jnp.sin(x * 2))[1], 1.0)
    assert [node.name for node in program.nodes] == ["mul", "sin", "add"]


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.optimized
def test_arctangents_are_right_in_every_lane(x64):
    x = np.append(np.tan(np.linspace(-1.57, 1.57, 508)), [0, 1e-20, np.inf, np.nan]).astype("f8" if x64 else "f4")
    with use_precision(x64):
        program, _ = Program.trace(lambda x: (jnp.arctan(x), jnp.arctan2(x, 1), jnp.arcsin(jnp.tanh(x) / 2)), x[0])
        compiled = (
            jax.jit(lambda x: RunsLast(512, True).evaluate(program, [x])).lower(x).compile(get_cpu_compiler_options())
        )
        expected = np.arctan(x), np.arctan(x), np.arcsin(np.tanh(x) / 2)
        np.testing.assert_allclose(compiled(x), expected, rtol=6 * np.finfo(x.dtype).eps)
