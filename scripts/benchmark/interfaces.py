"""What sweeps, gradients, checkpoints, users' code and the command cost. Each function returns a sentence."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandits as jb
from scripts.benchmark.rows import ROWS
from scripts.benchmark.timing import Job, create_job, measure_best_rates

_SMALL_SCRIPT = (
    "import jaxbandits as jb; jb.simulate(jb.UCB(), jb.Environment(jb.arms.Bernoulli([.4, .6])), horizon=1000)"
)
_JOB_FILE = 'horizon = {}\nruns = {}\nalgorithms.UCB1 = "UCB"\nenvironment.arms = {{ type = "Bernoulli", means = {} }}'


def _warm_up(function: Callable[[], Any]) -> Job:
    """Compile, and return a job that counts as one pull."""
    jax.block_until_ready(function())
    return lambda: (jax.block_until_ready(function()), 1)[1]


def measure_sweeps() -> str:
    """Compare 64 values with one, for the same number of runs in all."""
    ucb, fwa, ratios = ROWS["UCB1"](), ROWS["FwA, ER"](), []
    values, means = jb.Sweep(np.linspace(1, 3, 64)), [*np.linspace(0.05, 0.85, 9), jb.Sweep(np.linspace(0.9, 1, 64))]
    cases = {
        "UCB1's exploration": (ucb, ucb._replace(algorithm=jb.UCB(values)), 100),
        "one of its means": (ucb, ucb._replace(environment=jb.Environment(jb.arms.Bernoulli(means))), 100),
        "the exploration under FwA": (fwa, fwa._replace(algorithm=fwa.algorithm.replace(policy=jb.UCB(values))), 3),
    }
    for name, (plain, swept, runs) in cases.items():
        jobs = [create_job(plain, 64 * runs, None), create_job(swept, runs, None)]
        single, sweep = measure_best_rates(list(map(_warm_up, jobs)), time.perf_counter)
        ratios.append(f"{single / sweep:.2f} for {name}")
    return f"Time of a sweep of 64 values over that of one value with as many runs in all: {'; '.join(ratios)}."


def measure_gradients() -> str:
    """Compare a value and gradient with a plain value, outside `jit` and inside."""
    ratios = []
    for name, runs, horizon in [
        ("SoftElim", 2048, 5000),
        ("Exp3", 2048, 5000),
        ("UCB1", 4096, 5000),
        ("SE-AAC-ODC", 256, 10_000),
    ]:
        row = ROWS[name]()
        plain = functools.partial(_compute_regret, environment=row.environment, horizon=horizon, runs=runs)
        functions = plain, jax.value_and_grad(plain), jax.jit(plain), jax.jit(jax.value_and_grad(plain))
        rates = measure_best_rates(
            [_warm_up(functools.partial(function, row.algorithm)) for function in functions], time.perf_counter
        )
        ratios.append(f"{rates[0] / rates[1]:.1f} and {rates[2] / rates[3]:.1f} for {name}")
    return f"Time of a gradient with its value over that of the value, without `jit` and with it: {'; '.join(ratios)}."


def _compute_regret(algorithm: Any, environment: Any, horizon: int, runs: int) -> jax.Array:
    return jb.expected(algorithm, environment, horizon=horizon, runs=runs).regret


def measure_tuning() -> str:
    """Tune SoftElim on its benchmark, compilation included."""
    start_time, instances = (
        time.perf_counter(),
        [jb.Environment(jb.arms.Bernoulli(means)) for means in ([0.6, 0.4], [0.4, 0.6])],
    )
    jb.tune(jb.SoftElim(1.0), instances, horizon=200, progress=False)
    return f"Tuning SoftElim on its benchmark, with compilation: {time.perf_counter() - start_time:.1f} s."


def measure_best_arm_tuning() -> str:
    """Tune the grid of a one-bit algorithm, compilation included, in CPU time."""
    start_time, environment = time.process_time(), jb.Environment(jb.arms.Cauchy([0.7, 0.5, 0.3], 0.3))
    jb.tune(jb.OneBitQuantile(epsilon=0.05, upper=500), environment, parameters="upper", runs=64, progress=False)
    return f"Tuning OneBitQuantile on three arms, with compilation: {time.process_time() - start_time:.1f} CPU s."


def measure_checkpoints() -> str:
    """Compare jobs with and without a checkpoint."""
    overheads = []
    for name, runs, horizon in [("UCB-ODC", 192, 160_000), ("UCB1", 100_000, 10_000), ("UCB1", 200_000, 1000)]:
        row = ROWS[name]()

        def run_with_checkpoint(row: Any = row, runs: int = runs, horizon: int = horizon) -> float:
            with tempfile.TemporaryDirectory(dir=".") as directory:
                return create_job(row, runs, None, horizon, checkpoint=directory)()

        create_job(row, runs, None, 2)()
        plain, saved = measure_best_rates(
            [create_job(row, runs, None, horizon), run_with_checkpoint], time.perf_counter
        )
        overheads.append(f"{plain / saved - 1:.0%} for {runs:,} runs of {name} at horizon {horizon:,}")
    return f"Time that a checkpoint adds: {'; '.join(overheads)}."


class _VarianceUCB(jb.Policy):
    """A user-defined policy: UCB with a bonus that shrinks with the variance of Bernoulli rewards."""

    exploration: float = jb.parameter(1.0, above=0)

    def choose(self, view: jb.View) -> jax.Array:
        means, counts = view.known.means, view.known.counts
        variances = jnp.maximum(means * (1 - means), 0.1)
        return view.best_or_unpulled(means + jnp.sqrt(self.exploration * variances * view.log_clock / counts))


def measure_custom_policy() -> str:
    """Compare a user's variant of UCB with the built-in one."""
    ratios = []
    for name, horizon in [("UCB1", None), ("UCB-ODC", 20_000), ("FwA, ER", None)]:
        row = ROWS[name]()
        policy = _VarianceUCB()
        custom_row = row._replace(algorithm=policy if name == "UCB1" else row.algorithm.replace(policy=policy))
        jobs = [_warm_up(create_job(variant, 2 * row.runs, 1, horizon)) for variant in (row, custom_row)]
        builtin_rate, custom_rate = measure_best_rates(jobs, time.process_time)
        ratios.append(f"{builtin_rate / custom_rate:.2f} for {name}")
    return f"Time of a user-defined variant of UCB over that of the built-in one: {'; '.join(ratios)}."


def measure_command() -> str:
    """Time whole processes: imports, compilation, the runs, and for the command its files and figures."""

    def time_process(*arguments: Any) -> float:
        start_time = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, cwd=directory, env=variables)
        return time.perf_counter() - start_time

    with tempfile.TemporaryDirectory() as directory:
        variables = os.environ | {"JAXBANDITS_CACHE": f"{directory}/cache", "PYTHONPATH": str(Path.cwd())}
        Path(directory, "small.toml").write_text(_JOB_FILE.format(1000, 100, [0.4, 0.6]))
        Path(directory, "large.toml").write_text(
            _JOB_FILE.format(100_000, 20_000, np.linspace(0.05, 0.95, 10).tolist())
        )
        script = time_process("-c", _SMALL_SCRIPT)
        cold, *warm = (time_process("-m", "jaxbandits", "run", "small.toml") for _ in range(4))
        large = time_process("-m", "jaxbandits", "run", "large.toml")
    return (
        f"A small job, from start to finish: {script:.1f} s in a script; {cold:.1f} s from the command, and "
        f"{min(warm):.1f} s once it is cached. The command makes 2e9 pulls of UCB1 in {large:.1f} s."
    )


MEASUREMENTS = (
    measure_sweeps,
    measure_gradients,
    measure_tuning,
    measure_best_arm_tuning,
    measure_checkpoints,
    measure_custom_policy,
    measure_command,
)
