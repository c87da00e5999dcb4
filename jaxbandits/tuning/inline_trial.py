"""Running a trial inside a caller's `jit` or `vmap`."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.fields import FieldPath
from jaxbandits.core.padding import get_padding_key, pad_to_common_shape
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import Validator, is_traced
from jaxbandits.engine.backends.xla.inline import run_inline
from jaxbandits.engine.process import Process
from jaxbandits.engine.runtime.batch import has_different_values
from jaxbandits.environments.random_specs import has_unseeded_random_spec
from jaxbandits.ops.random import split_seed
from jaxbandits.processes.binding import fix_capacity_and_precision, prepare_instance
from jaxbandits.processes.faults import FAULT_METRIC
from jaxbandits.simulation.instances import derive_instance_key, is_drawn_per_run, is_environment_function
from jaxbandits.tuning.problem import Curves, Problem, Trial

_HAS_FAULT = "fault"


class RunGroup(NamedTuple):
    """Runs of one environment that share a program. The first four fields are arguments of `run_inline`."""

    build_process: Callable[[PyTree], Process]
    inputs: PyTree
    run_numbers: np.ndarray
    seed_words: Array
    rows: np.ndarray
    """The index of each run in the trial's flattened array [variant, run]."""


def run_inline_trial(problem: Problem, trial: Trial, seed: Leaf) -> Curves:
    """Return what `run_host_trial` returns, as traced arrays. `seed` is an int, or the traced words of `split_seed`."""
    validator = Validator()
    validator.validate_component(problem.algorithm)
    outputs = [_run_environment(problem, label, trial, seed) for label in problem.environments]
    curves = jax.tree.map(lambda *arrays: jnp.stack(arrays, 1), *outputs)
    # Whatever would raise an error on the host makes every metric NaN.
    is_valid = validator.valid & ~jnp.isnan(curves["regret"]).any() & ~curves.pop(_HAS_FAULT).any()
    return {name: jnp.where(is_valid, curve, jnp.nan) for name, curve in curves.items()}


def _run_environment(problem: Problem, label: Hashable, trial: Trial, seed: Leaf) -> Curves:
    """Return arrays [variant, run, ...] for one environment."""
    groups, group_outputs = create_run_groups(problem, label, trial, seed), []
    for build_process, inputs, run_numbers, seed_words, rows in groups:
        outputs = run_inline(build_process, inputs, run_numbers, seed_words, problem.get_recording_times(trial))
        has_fault = (outputs[FAULT_METRIC] >= 0).any(1) if FAULT_METRIC in outputs else jnp.zeros(len(rows), bool)
        metrics = {name: outputs[name] for name in (*problem.metrics, *trial.probe_outputs)}
        group_outputs.append(metrics | {_HAS_FAULT: has_fault})
    inverse_order = np.argsort(np.concatenate([group.rows for group in groups])).reshape(-1, trial.run_count)
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays)[inverse_order], *group_outputs)


def create_run_groups(problem: Problem, label: Hashable, trial: Trial, seed: Leaf) -> list[RunGroup]:
    """Divide the runs of a trial on the environment `label` into groups."""
    variant_indices = np.repeat(np.arange(trial.variant_count), trial.run_count)
    run_numbers = (trial.first_runs[:, None] + np.arange(trial.run_count)).ravel()
    values = {path: array for path, array in trial.values.items() if path[0] == "algorithm" or path[1] == label}
    environment = problem.environments[label]
    problem = Problem(problem.algorithm, {label: environment}, problem.horizon)
    binder = problem.create_binder(trial.probe, propagates_invalid=False)
    if has_unseeded_random_spec(environment) and is_traced(seed):
        raise TypeError(
            "seed cannot be traced, because the environment has a random component without its own seed, "
            "such as RandomMeans, which is sampled on the host"
        )
    is_drawn_on_host = is_drawn_per_run(environment) and not is_traced(seed)
    seed_words = seed if is_traced(seed) else jnp.asarray(split_seed(seed))

    def bind_processes(changes: dict[FieldPath, Array], instance_indices: list[int], run: Leaf = None) -> list[Process]:
        variant = problem.replace_values(changes)
        if is_drawn_on_host:
            instances = variant.get_instances(seed, run_numbers.max() + 1).select(variant.algorithm, instance_indices)
        else:
            source = variant.environments[label]
            source = source(derive_instance_key(seed_words, run)) if is_environment_function(source) else source
            instances = [prepare_instance(source, variant.horizon or 0)]
        return [fix_capacity_and_precision(process) for process in binder(variant.algorithm, instances)]

    def build_process(instance_indices: list[int], run_inputs: tuple[list[Array], Array, Array]) -> Process:
        run_values, index, run = run_inputs
        changes = dict(zip(values, run_values, strict=True))
        processes = pad_to_common_shape(bind_processes(changes, instance_indices, run))
        return jax.tree.map(lambda *leaves: _select_leaf(leaves, index), *processes)

    # Instances that are drawn on the host may differ in shape. Those with one padding key share a program.
    groups: defaultdict[Hashable, list[int]] = defaultdict(list)
    if is_drawn_on_host:
        for run, process in enumerate(bind_processes({}, list(range(run_numbers.max() + 1)))):
            groups[get_padding_key(process)].append(run)
    run_groups = []
    for group in groups.values() or [[0]]:
        rows = np.flatnonzero(np.isin(run_numbers, group)) if is_drawn_on_host else np.arange(len(run_numbers))
        runs = run_numbers[rows].astype(np.uint32)
        row_values = [array[variant_indices[rows]] for array in values.values()]
        inputs = row_values, np.searchsorted(group, runs).astype(np.int32), runs
        run_groups.append(RunGroup(functools.partial(build_process, group), inputs, runs, seed_words, rows))
    return run_groups


def _select_leaf(leaves: tuple[Leaf, ...], index: Array) -> Leaf:
    """Return `leaves[index]` for a traced index. Equal leaves are not stacked, so all runs share the result."""
    if all(leaf is leaves[0] for leaf in leaves) or (not is_traced(leaves) and not has_different_values(leaves)):
        return leaves[0]
    return jnp.asarray(jnp.stack(leaves) if is_traced(leaves) else np.stack(leaves))[index]
