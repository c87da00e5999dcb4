"""Comparisons with other libraries, if they are installed."""

import cProfile
import time
from collections.abc import Callable
from importlib import metadata
from typing import Any

from scripts.benchmark.rows import ROWS
from scripts.benchmark.timing import REPEAT_COUNT, create_job, measure_best_rates

_RUNS = 8


def compare_with_pymab() -> str:
    """Compare with PyMAB's compiled core, per CPU second."""
    try:
        import pymab
        from pymab import distributions, policies
    except ImportError:
        return "PyMAB is not installed; `pip install pymab` adds its figures."
    pymab_policies = {
        "UCB1": policies.UCBPolicy,
        "Thompson": policies.BernoulliThompsonSamplingPolicy,
        "KL-UCB": policies.KLUCBPolicy,
    }
    ratios = []
    for name, policy in pymab_policies.items():
        row = ROWS[name]()
        experiment = pymab.Experiment(
            environment=pymab.BanditEnvironment(row.environment.arms.means, distributions.BernoulliReward()),
            policies={name: policy(n_arms=10)},
            config=pymab.ExperimentConfig(horizon=row.horizon, n_replicates=_RUNS, seed=0, backend="rust"),
        )
        (rate,) = measure_best_rates([create_job(row, row.runs, 1)], time.process_time)
        pymab_rate = _RUNS * row.horizon / min(_measure_native_seconds(experiment.run) for _ in range(REPEAT_COUNT))
        ratios.append(f"{rate / pymab_rate:.0f} for {name}")
    return f"Our speed over that of the Rust core of PyMAB {metadata.version('pymab')}: {'; '.join(ratios)}."


def _measure_native_seconds(function: Callable[[], Any]) -> float:
    """Return the time inside PyMAB's extension, since its checks in Python take several times as long."""
    profile = cProfile.Profile(time.process_time)
    profile.runcall(function)
    return next(entry.inlinetime for entry in profile.getstats() if entry.code == "<built-in method run>")


MEASUREMENTS = (compare_with_pymab,)
