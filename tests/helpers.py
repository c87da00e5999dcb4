import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.engine.backends.selection import BackendChoice
from jaxbandits.engine.backends.xla.backend import XlaBackend
from jaxbandits.engine.runtime.batch import Batch

ROOT = Path(__file__).parents[1]
SIGNIFICANCE_LEVEL = 1e-5
"""The level of each goodness-of-fit test."""


def create_bernoulli_environment(means, **components):
    return jb.Environment(jb.arms.Bernoulli(means), **components)


def simulate_final_values(algorithms, environment, horizon, runs=8, **options):
    """Return the dataset at the horizon, without the algorithm dimension if there is only one."""
    data = jb.simulate(algorithms, environment, horizon=horizon, runs=runs, record="final", **options).data
    data = data.isel(time=-1)
    return data if isinstance(algorithms, dict) else data.isel(algorithm=0)


def scan_steps(simulation, key, step_count):
    """Return the final state and every step's `info`, from a plain `lax.scan`."""
    return jax.lax.scan(lambda state, _: simulation.step(state, key), simulation.init(key), length=step_count)


scan_steps_jitted = jax.jit(scan_steps, static_argnums=2)


def assert_mean(samples, expected, expected_error=0.0, label=""):
    """Allow four combined standard errors."""
    samples = np.asarray(samples, float)
    error = np.hypot(samples.std(ddof=1) / np.sqrt(samples.size), expected_error)
    assert abs(samples.mean() - expected) <= 4 * error + 1e-9, (
        f"{label} {samples.mean()} ± {error}, expected {expected}"
    )


def run_python(code, *arguments):
    completed = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def mark_slow(*values, **options):
    """Return a parameter set that only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow, **options)


def select_xla_for_gpu(*_):
    return BackendChoice(XlaBackend(is_cpu=False))


def run_gpu_program(monkeypatch, *arguments, run=simulate_final_values, **options):
    """Run the XLA program that is meant for a GPU."""
    with monkeypatch.context() as patch:
        patch.setattr("jaxbandits.simulation.job.select_backend", select_xla_for_gpu)
        return run(*arguments, **options)


def find_cuda_custom_calls(process):
    """Return the library calls in the XLA program for a GPU, and assert that it never synchronises with the host."""
    batch = Batch([process], np.zeros(1, int), np.arange(1), np.array([1]), select_xla_for_gpu)
    text = batch.backend.get_tile_program(batch.traced).lower(4096, platform="cuda").advance.as_text()
    for synchronizing_operation in ("callback", "stablehlo.case", "stablehlo.if"):
        assert synchronizing_operation not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)
    return set(re.findall(r"custom_call @(\w+)", text))


def assert_datasets_close(actual, expected, rtol=1e-6):
    for name in expected.data_vars:
        actual_leaf, expected_leaf = (data[name].reset_coords(drop=True) for data in (actual, expected))
        xr.testing.assert_allclose(actual_leaf, expected_leaf, rtol=rtol, atol=0)


def run_jitted(function, arrays, shared=()):
    """Apply plain `jax.jit` on the CPU to each row of `arrays` and the `shared` arrays. Return the stacked leaves."""
    jitted = jax.jit(function)
    with jax.default_device(jax.devices("cpu")[0]):
        results = [jax.tree.leaves(jitted(*row, *shared)) for row in zip(*arrays, strict=True)]
    return [np.stack(column) for column in zip(*results, strict=True)]


def assert_leaves_close(actual, expected, tolerance=1e-5, names=None):
    """Integers must be equal, and floats close, with NaN and infinities at the same indices."""
    for name, actual_leaf, expected_leaf in zip(names or range(len(expected)), actual, expected, strict=True):
        assert (actual_leaf.shape, actual_leaf.dtype) == (expected_leaf.shape, expected_leaf.dtype), name
        if expected_leaf.dtype.kind == "f":
            np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=tolerance, atol=tolerance, err_msg=str(name))
        else:
            np.testing.assert_array_equal(actual_leaf, expected_leaf, err_msg=str(name))
