"""Timing one row."""

import resource
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numba
import numpy as np
from threadpoolctl import threadpool_limits

import jaxbandits as jb
from jaxbandits.engine import devices
from scripts.benchmark.rows import ROWS, Row

REPEAT_COUNT = 3
_TIME_LIMIT_SECONDS = 4

Job = Callable[[], float]
"""Runs a simulation, and returns its number of pulls."""


class Timing(NamedTuple):
    """Rates are pulls per second."""

    rate: float
    reference_rate: float
    target: float
    compile_seconds: float
    peak_bytes: int


def has_gpu() -> bool:
    """Return whether `simulate` will use an accelerator."""
    return devices.get_default_device().platform != "cpu"


def describe_machine() -> str:
    """Return the device's name and the versions of JAX and Numba."""
    return f"{devices.get_default_device().device_kind}, JAX {jax.__version__}, Numba {numba.__version__}"


def get_peak_bytes() -> int:
    """Return the peak resident memory of this process."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure_best_rates(jobs: list[Job], clock: Callable[[], float]) -> list[float]:
    """Return each job's best pulls per second. Repetitions are interleaved, so that machine load affects all alike."""
    rates, elapsed = np.zeros((REPEAT_COUNT, len(jobs))), np.zeros(len(jobs))
    for repeat, index in np.ndindex(rates.shape):
        if repeat < 2 or elapsed[index] < _TIME_LIMIT_SECONDS:  # The first repetition may compile.
            start_time, pulls = clock(), jobs[index]()
            seconds = clock() - start_time
            rates[repeat, index], elapsed[index] = pulls / seconds, elapsed[index] + seconds
    return rates.max(axis=0).tolist()


def create_job(row: Row, runs: int, cores: int | None, horizon: int | None = None, **options: Any) -> Job:
    """Return a job that calls `simulate` or `identify`, as a user would."""
    options |= {"runs": runs, "cores": cores, "progress": False}
    if row.horizon is None:
        return lambda: jb.identify(row.algorithm, row.environment, **options).data.pulls.sum().item()
    options = {"horizon": horizon or row.horizon, "record": row.record} | options
    return lambda: jb.simulate(row.algorithm, row.environment, **options).data.agent_pulls.sum().item()


def create_reference_job(row: Row) -> Job:
    """Return the compiled reference, repeated for about a third of a second."""
    loop = numba.njit(row.reference, error_model="numpy", cache=True) if row.uses_numba else row.reference
    generator = np.random.default_rng(0)

    def run_once() -> float:
        result = loop(generator, *row.arguments)
        return (result[0] if isinstance(result, tuple) else result).sum()

    run_once()
    start_time = time.perf_counter()
    run_once()
    runs = int(0.3 / (time.perf_counter() - start_time)) + 1
    return lambda: sum(run_once() for _ in range(runs))


def measure_row(name: str) -> Timing:
    """Time one row, per second of CPU time."""
    row = ROWS[name]()
    job, start_time = create_job(row, row.runs, 1), time.process_time()
    pulls = job()
    first_seconds, peak_bytes = time.process_time() - start_time, get_peak_bytes()
    with threadpool_limits(1):
        rates = measure_best_rates([job, create_reference_job(row)], time.process_time)
    return Timing(*rates, row.target, max(0, first_seconds - pulls / rates[0]), peak_bytes)
