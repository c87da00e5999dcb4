"""Timing rows on a GPU: the CUDA backend through `simulate` or `identify`, against `jax.vmap` of the same step."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxbandits as jb
from jaxbandits.algorithms.quantile.sequential import SequentialIdentifier
from jaxbandits.core.jax_compat import use_precision
from jaxbandits.engine.backends.cuda.driver import Kernel
from jaxbandits.processes.best_arm import BestArmInstance
from jaxbandits.processes.binding import BestArmBinder
from jaxbandits.processes.epoch import EpochProcess
from jaxbandits.processes.phase import PhaseProcess
from scripts.benchmark.rows import ALGORITHMS, ROWS, Row
from scripts.benchmark.timing import Job, create_job, measure_best_rates

RUN_COUNT = 10_000
_BASELINE_STEP_COUNT = 500
"""The baseline is too slow for a whole horizon of single rounds."""

_EXTRA_JOBS = {
    "UCB1, 100,000 rounds": ("UCB1", RUN_COUNT, 100_000),
    "UCB1, 1,000,000 rounds": ("UCB1", RUN_COUNT, 1_000_000),
    "UCB1, 1,000,000 runs": ("UCB1", 1_000_000, 10_000),
    "UCB1, 1,000,000 runs of 100,000 rounds": ("UCB1", 1_000_000, 100_000),
}
ROW_NAMES = [name for name in ALGORITHMS if "KernelUCB" not in name and "NumPy" not in name]
"""The rows that run on the CUDA backend."""
JOBS = _EXTRA_JOBS | {name: (name, RUN_COUNT, None) for name in ROW_NAMES}
"""The row, the run count and the horizon of each job."""


class GpuTiming(NamedTuple):
    """Rates are pulls per second, by the wall clock."""

    rate: float
    baseline_rate: float
    seconds: float
    """Of one call, once compiled."""
    kernel_share: float
    """The fraction of that time that is spent in launches."""
    compile_seconds: float


def build_baseline(row: Row, run_count: int) -> Job:
    """Return a job that applies `jax.vmap` to the row's step, under `lax.scan` or else until every run has ended."""
    if row.horizon is None:
        (process,) = BestArmBinder(None, False)(row.algorithm, [BestArmInstance.from_environment(row.environment)])
        runs_to_end, step = process.has_long_steps, lambda state, key: process.step(state, key, np.int32(0))
    else:
        simulation = jb.Simulation(row.algorithm, row.environment, row.horizon, round_by_round=False)
        process, step = simulation.process, simulation.step
        runs_to_end = isinstance(process, EpochProcess | PhaseProcess)

    def run(run_numbers: jax.Array) -> Any:
        keys = jax.vmap(lambda number: jb.run_key(0, number))(run_numbers)

        def advance(states: Any) -> Any:
            return jax.vmap(step)(states, keys)[0]

        def is_running(states: Any) -> jax.Array:
            return ~(states.done if row.horizon else jax.vmap(process.can_fast_forward)(states)).all()

        states, length = jax.vmap(process.init)(keys), min(row.horizon or np.inf, _BASELINE_STEP_COUNT)
        if runs_to_end:
            states = lax.while_loop(is_running, advance, states)
        else:
            states = lax.scan(lambda states, _: (advance(states), None), states, length=length)[0]
        # Without the regret, XLA could skip the learner.
        return jax.vmap(process.get_final_metrics)(states), jax.vmap(process.get_metrics)(states)

    run_numbers, x64 = np.arange(run_count, dtype=np.uint32), bool(process.needs_float64)
    with use_precision(x64):
        process = jax.tree.map(jnp.asarray, process)
        compiled = jax.jit(run).lower(run_numbers).compile()

    def job() -> float:
        with use_precision(x64):
            finals, _ = compiled(run_numbers)
        return (np.asarray(finals["agent_pulls"]) if row.horizon else finals["arm_pulls"].exact()).sum(dtype=float)

    return job


def measure_job(name: str, lock: contextlib.AbstractContextManager[Any]) -> GpuTiming:
    """Compile, which other processes may do at the same time, and then time under the lock."""
    row_name, run_count, horizon = JOBS[name]
    row, start_time = ROWS[row_name](), time.perf_counter()
    short: dict[str, Any] = {"budget": 1000} if isinstance(row.algorithm, SequentialIdentifier) else {}
    create_job(row, 1, None, row.horizon and 10, backend="cuda", **short)()  # A kernel serves any run count.
    compile_seconds = time.perf_counter() - start_time
    job, baseline = create_job(row, run_count, None, horizon, backend="cuda"), build_baseline(row, run_count)
    with lock, _time_launches() as launch_seconds:
        durations: list[tuple[float, float]] = []

        def timed_job() -> float:
            launch_seconds.clear()
            start_time, pull_count = time.perf_counter(), job()
            durations.append((time.perf_counter() - start_time, sum(launch_seconds)))
            return pull_count

        rates = measure_best_rates([timed_job, baseline], time.perf_counter)
    seconds, kernel_seconds = min(durations)
    return GpuTiming(*rates, seconds, kernel_seconds / seconds, compile_seconds)


@contextlib.contextmanager
def _time_launches() -> Iterator[list[float]]:
    durations: list[float] = []

    def launch(*arguments: Any, original: Callable[..., None] = Kernel.launch) -> None:
        start_time = time.perf_counter()
        original(*arguments)
        durations.append(time.perf_counter() - start_time)

    with mock.patch.object(Kernel, "launch", launch):
        yield durations
