"""Steps of many rounds, early stopping and per-run clocks, each shown on a small algorithm."""

import types

import numpy as np
import pytest

from jaxbandits.engine.runtime import executor
from tests.engine.toy_processes import Epochs, RareSync, SequentialTest, run_on_engine, run_step_by_step
from tests.helpers import assert_mean, select_xla_for_gpu


@pytest.mark.parametrize(
    ("process", "recording_times"),
    [(Epochs(), [1, 10, 777, 10**6, 10**9]), (SequentialTest(), [5, 30, 1000]), (RareSync(), [1, 13, 14, 400])],
    ids=["many rounds", "early stop", "deferred work"],
)
def test_the_engine_equals_plain_steps_for_any_tile_size_and_step_budget(process, recording_times, monkeypatch):
    expected = run_step_by_step(process, recording_times)
    schedules = [
        run_on_engine(process, recording_times),
        run_on_engine(process, recording_times, tile_size=5),
        run_on_engine(process, recording_times, select=select_xla_for_gpu),
    ]
    monkeypatch.setattr(executor, "_FIRST_CHUNK_BYTES", 0)
    monkeypatch.setattr(executor, "_MAX_STEP_BUDGET", 1)
    for recorded in [*schedules, run_on_engine(process, recording_times)]:
        for name, values in expected.items():
            np.testing.assert_allclose(recorded[name], values, rtol=1e-5 if name == "total" else 0, atol=1e-2)


def test_long_steps_stop_at_recording_times_and_grow_with_the_log_of_the_horizon():
    recording_times = [1000, 10**9]
    recorded = run_on_engine(Epochs(), recording_times, runs=2048)
    assert (recorded["time"] == recording_times).all()
    assert recorded["steps"].max() <= 31
    assert len(np.unique(recorded["steps"][:, -1])) > 3
    for column, rounds in enumerate(recording_times):
        assert_mean(recorded["total"][:, column] ** 2, rounds)


def count_iterations(monkeypatch, process, recording_times, **options):
    """Count the iterations of the engine's inner loop, by allowing one for each call to the device."""
    calls = []
    monkeypatch.setattr(executor, "_FIRST_CHUNK_BYTES", 0)
    monkeypatch.setattr(executor, "_MAX_STEP_BUDGET", 1)
    monkeypatch.setattr(executor, "time", types.SimpleNamespace(perf_counter=lambda: calls.append(1) or 0.0))
    return run_on_engine(process, recording_times, **options), len(calls) / 2


def test_an_early_stop_ends_the_work_whatever_the_budget(monkeypatch):
    recorded, iteration_count = count_iterations(monkeypatch, SequentialTest(), [10**9], runs=512, tile_size=512)
    assert_mean(recorded["time"], 36)
    assert iteration_count <= recorded["time"].max()


def test_deferred_work_runs_far_less_often_than_once_per_round(monkeypatch):
    recorded, iteration_count = count_iterations(monkeypatch, RareSync(), [1000], runs=64, tile_size=64)
    assert recorded["mark"].min() > 20
    assert iteration_count < 1000 / 8 + recorded["mark"].max() + 1
