import errno
import itertools
import os
import random
import signal
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.engine.runtime import checkpoint
from jaxbandits.engine.runtime.executor import TileExecutor
from tests.algorithms.contextual_helpers import set_async_initial_capacity
from tests.helpers import create_bernoulli_environment, mark_slow, run_python

TWO_ARMS = create_bernoulli_environment([0.4, 0.6])
COSINE = jb.ContextualEnvironment(jb.tasks.Cosine(3, 5), 2)


def simulate_ucb(exploration=2.0, **options):
    return jb.simulate(jb.UCB(exploration), TWO_ARMS, **{"horizon": 200, "runs": 20, "record": 10, "tile": 8} | options)


class SimulatedCrashError(Exception):
    pass


@pytest.fixture
def calls(monkeypatch):
    """Shortens calls to the device, and saves after each. Call number `calls.crash_at` raises an exception."""

    class Calls:
        count, crash_at, steps, error = 0, None, 30, SimulatedCrashError()

    def advance(self, executable, advance=TileExecutor.advance):
        Calls.count, self._step_budget = Calls.count + 1, Calls.steps
        if Calls.count == Calls.crash_at:
            raise Calls.error
        return advance(self, executable)

    monkeypatch.setattr(TileExecutor, "advance", advance)
    monkeypatch.setattr(checkpoint.Checkpoint, "get_next_save_time", lambda *_: 0)
    return Calls


@pytest.mark.parametrize(
    "job",
    [
        pytest.param(simulate_ucb, id="UCB"),
        pytest.param(
            lambda **options: simulate_ucb(jb.Sweep([1, 2]), running_statistics=True, **options), id="statistics"
        ),
        mark_slow(
            lambda **options: jb.simulate(jb.AsyncKernelUCB(0.1, 20), COSINE, horizon=300, runs=2, **options),
            id="growing",
        ),
        mark_slow(
            lambda **options: jb.identify(
                jb.QLUCB(), jb.Environment(jb.arms.Gaussian([0, 0.005])), runs=2, budget=10**6, **options
            ),
            id="QLUCB",
        ),
    ],
)
def test_repeated_crashes_repeat_no_call_and_leave_the_result_unchanged(job, calls, tmp_path, monkeypatch):
    set_async_initial_capacity(monkeypatch)
    expected, required_call_count = job(cores=1), calls.count
    calls.count, step = 0, max(3, required_call_count // 4)
    for crash_count in itertools.count():
        calls.crash_at = calls.count + step
        try:
            resumed = job(cores=1, checkpoint=tmp_path)
            break
        except SimulatedCrashError:
            assert crash_count < 10
    xr.testing.assert_identical(resumed.data, expected.data)
    assert crash_count >= 2
    assert calls.count <= required_call_count + 2 * crash_count
    assert not list(tmp_path.glob("*.tile"))
    calls.crash_at = calls.count + 1
    xr.testing.assert_identical(job(checkpoint=tmp_path).data, expected.data)


def test_finished_runs_survive_a_change_of_machine_and_tile(calls, tmp_path, monkeypatch):
    calls.crash_at = 12
    with pytest.raises(SimulatedCrashError):
        simulate_ucb(cores=1, checkpoint=tmp_path)
    monkeypatch.setattr("jaxbandits.serialization.encode.describe_device", lambda _: "another")
    calls.count, calls.steps, calls.crash_at = 0, 1000, None
    resumed = simulate_ucb(checkpoint=tmp_path, tile=16)
    assert calls.count == 1
    assert resumed.data.attrs["device"].startswith("another and cpu")
    xr.testing.assert_equal(resumed.data, simulate_ucb().data)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"exploration": 1}, r"algorithms\.UCB\.exploration was 2\.0 and is now 1"),
        ({"seed": 1, "runs": 30}, "runs was 20 and is now 30; seed was 0 and is now 1"),
        ({"record": 5}, "record was 10 and is now 5"),
    ],
)
def test_a_different_job_is_rejected_with_its_differences(change, message, tmp_path):
    simulate_ucb(checkpoint=tmp_path)
    before = sorted(tmp_path.iterdir())
    with pytest.raises(ValueError, match=f"checkpoint of another job: {message}"):
        simulate_ucb(checkpoint=tmp_path, **change)
    assert sorted(tmp_path.iterdir()) == before


def test_a_function_with_a_different_closure_is_a_different_job(tmp_path):
    def job(gap):
        return jb.simulate(
            jb.UCB(), lambda key: create_bernoulli_environment([0.4, 0.4 + gap]), horizon=9, runs=8, checkpoint=tmp_path
        )

    job(0.1)
    with pytest.raises(ValueError, match="your code's program"):
        job(0.2)


@pytest.mark.parametrize("pattern", ["*.log", "*.tile"])
def test_a_truncated_file_is_named_and_only_its_work_is_redone(pattern, calls, tmp_path):
    calls.crash_at = 12
    with pytest.raises(SimulatedCrashError):
        simulate_ucb(cores=1, checkpoint=tmp_path)
    truncated_path = sorted(tmp_path.glob(pattern))[-1 if pattern == "*.tile" else -2]
    truncated_path.write_bytes(truncated_path.read_bytes()[:-9])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=f"{truncated_path.name} is corrupt or truncated"):
        simulate_ucb(checkpoint=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    truncated_path.unlink()
    calls.count, calls.steps, calls.crash_at = 0, 1000, None
    resumed = simulate_ucb(checkpoint=tmp_path)
    assert calls.count == 2
    xr.testing.assert_identical(resumed.data, simulate_ucb().data)


def test_a_full_disk_is_named_and_leaves_the_checkpoint_intact(calls, tmp_path, monkeypatch):
    def write_outputs(file, *arguments, write_outputs=checkpoint.write_outputs):
        if calls.count > 10:
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        write_outputs(file, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "write_outputs", write_outputs)
        with pytest.raises(OSError, match="could not be written: No space left"):
            simulate_ucb(cores=1, checkpoint=tmp_path)
    assert not list(tmp_path.glob(".*"))
    calls.count, calls.steps = 0, 1000
    resumed = simulate_ucb(checkpoint=tmp_path)
    assert calls.count == 2
    xr.testing.assert_identical(resumed.data, simulate_ucb().data)


def test_a_finished_job_returns_its_result_although_the_checkpoint_cannot_be_written(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(checkpoint, "write_outputs", raise_disk_full)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", np.inf)
    with pytest.warns(UserWarning, match="could not be written: No space left"):
        result = simulate_ucb(checkpoint=tmp_path)
    xr.testing.assert_identical(result.data, simulate_ucb().data)


def test_sigterm_takes_effect_after_the_checkpoint_is_saved(tmp_path, monkeypatch):
    def advance(self, executable, advance=TileExecutor.advance):
        if not self.mean_time:
            assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
            os.kill(os.getpid(), signal.SIGTERM)
        return advance(self, executable)

    raised = []
    monkeypatch.setattr(TileExecutor, "advance", advance)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", np.inf)
    monkeypatch.setattr(signal, "raise_signal", lambda number: raised.append((number, any(tmp_path.glob("*.tile")))))
    with pytest.raises(jb.Interrupted):
        simulate_ucb(horizon=10**9, runs=8, checkpoint=tmp_path)
    assert raised == [(signal.SIGTERM, True)]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(
    "error",
    [
        jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes"),
        ValueError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 9 bytes"),
        MemoryError("std::bad_alloc"),
        MemoryError(),
    ],
)
def test_a_tile_that_runs_out_of_memory_shrinks(error, monkeypatch):
    def advance(self, executable, advance=TileExecutor.advance):
        tile_sizes.append(self.tile.tile_size)
        if self.tile.tile_size > max_tile_size:
            raise error
        return advance(self, executable)

    expected, tile_sizes, max_tile_size = simulate_ucb(runs=40), [], 8
    monkeypatch.setattr(TileExecutor, "advance", advance)
    xr.testing.assert_identical(simulate_ucb(runs=40, tile=16, cores=1).data, expected.data)
    assert tile_sizes == [16, 8, 8, 8, 8, 8]
    max_tile_size = 0
    with pytest.raises(MemoryError, match="out of memory for a single run"):
        simulate_ucb(runs=1, tile=1)


KILLED_JOB = """
import sys, time
import jaxbandits as jb
from jaxbandits.engine.runtime import checkpoint, executor

def write_outputs(file, *arguments, write_outputs=checkpoint.write_outputs):
    write_outputs(file, *arguments)
    file.flush()
    file.truncate(file.tell() // 2)
    print("writing", flush=True)
    time.sleep(0.01)
    file.seek(0)
    write_outputs(file, *arguments)

checkpoint.write_outputs = write_outputs
checkpoint.SECONDS_BETWEEN_SAVES, checkpoint._MAX_SAVING_TIME_FRACTION = 0.05, 1
executor.CHUNK_SECONDS = 0.02
environment = jb.Environment(jb.arms.Gaussian([0.4, 0.5, 0.6]), activity=jb.activity.Spells([0.9, 0.5]))
algorithm = jb.Cooperative(jb.UCB(jb.Sweep([1, 2])), jb.protocols.OnDemand())
result = jb.simulate(algorithm, environment, horizon=400_000, runs=1000, tile=128, checkpoint=sys.argv[1])
result.save(sys.argv[1] + ".nc")
"""


@pytest.mark.slow
def test_the_result_survives_twenty_sigkills_at_random_times(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_JOB, tmp_path / "whole"], check=True, capture_output=True)
    generator, torn_write_count, command = random.Random(0), 0, [sys.executable, "-c", KILLED_JOB, tmp_path / "killed"]
    for kill in range(20):
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            for _ in range(generator.randint(1, 12)):
                process.stdout.readline()
            time.sleep(generator.uniform(0, 0.3) * (kill % 2))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        torn_write_count += any((tmp_path / "killed").glob(".*"))
    print(f"{torn_write_count} kills interrupted a write")
    assert torn_write_count >= 5
    subprocess.run(command, check=True, capture_output=True)
    xr.testing.assert_identical(jb.load(tmp_path / "killed.nc").data, jb.load(tmp_path / "whole.nc").data)


def test_running_statistics_are_those_of_the_whole_curves():
    options = {"exploration": jb.Sweep([1, 2]), "horizon": jb.Sweep([70, 200]), "metrics": "arm_pulls"}
    expected, condensed = simulate_ucb(**options), simulate_ucb(running_statistics=True, **options)
    for name in ("regret", "arm_pulls", "messages"):
        np.testing.assert_array_equal(condensed.data[name], expected.data[name].isel(time=-1))
        np.testing.assert_allclose(condensed.data[f"{name}_mean"], expected.data[name].mean("run"), rtol=1e-13)
        np.testing.assert_allclose(condensed.data[f"{name}_std"], expected.data[name].std("run", ddof=1), atol=1e-12)
    assert repr(condensed) == repr(expected)
    bands = [
        result.plot(against="time").axes[0].collections[0].get_paths()[0].vertices for result in (condensed, expected)
    ]
    np.testing.assert_allclose(*bands)
    with pytest.raises(ValueError, match="not running statistics"):
        condensed.plot(against="time", band="quantiles")


LARGE_JOB = """
import re, sys
import jaxbandits as jb
runs, horizon = map(int, sys.argv[1:])
environment = jb.Environment(jb.arms.Bernoulli([0.05 + 0.1 * arm for arm in range(10)]))
algorithms = {"UCB": jb.UCB(), "uniform": jb.Uniform()}
data = jb.simulate(algorithms, environment, horizon=horizon, runs=runs, running_statistics=True).data
assert (data.arm_pulls.sum("arm") == horizon).all()
exact = (data.arm_pulls * (0.95 - data.means)).sum("arm")
assert (abs(data.regret - exact) <= 1e-6 * exact).all()
assert (abs(data.regret_mean[:, -1] / exact.mean("run") - 1) < 1e-6).all()
assert (abs(data.regret_mean[1] - 0.45 * data.time) < 5 * data.regret_std[1] / runs**0.5).all()
print(1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]))  # ru_maxrss is inherited.
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak memory from /proc")
@pytest.mark.parametrize(("runs", "horizon"), [(10**6, 1000), (16, 10**8)])
def test_peak_memory_is_bounded_for_many_runs_and_long_horizons(runs, horizon):
    peak = int(run_python(LARGE_JOB, runs, horizon))
    print(f"{peak / 1e6:,.0f} MB")
    assert peak < 2e9
