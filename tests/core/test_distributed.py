"""Jobs on several devices, and in several processes on the loopback interface with cluster detection disabled."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import xarray as xr

import jaxbandits as jb
from tests.cases import SMALL_EXPERIMENT

# Arguments: checkpoint directory, device count and, for two processes, coordinator address and process index.
JOB_SCRIPT = """
import sys
import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(sys.argv[2]))
import jaxbandits as jb
from jaxbandits.engine.runtime.executor import TileExecutor

if len(sys.argv) > 3:
    jb.join_hosts(sys.argv[3], 2, int(sys.argv[4]))
used_devices, advance = set(), TileExecutor.advance
def advance_and_record_devices(self, executable):
    yield from advance(self, executable)
    used_devices.update(self._state.state[0].devices())
TileExecutor.advance = advance_and_record_devices
environment = jb.Environment(jb.arms.Bernoulli([0.4, 0.5, 0.6]))
result = jb.simulate(jb.UCB(jb.Sweep([1, 2])), environment, horizon=300, runs=101, tile=16, checkpoint=sys.argv[1])
result.save(f"{sys.argv[1]}-{jax.process_index()}.nc")
print("used", len(used_devices), "sum", int(result.data.arm_pulls.sum()))
"""


def find_free_port():
    with socket.socket() as probe_socket:
        probe_socket.bind(("127.0.0.1", 0))
        return probe_socket.getsockname()[1]


def run_concurrently(code, *argument_lists):
    """Run `code` in one Python process per argument list, and return the output of each."""
    commands = ([sys.executable, "-c", code, *map(str, arguments)] for arguments in argument_lists)
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) for command in commands
    ]
    try:
        return [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_four_devices_and_two_hosts_match_one_device(tmp_path):
    environment = jb.Environment(jb.arms.Bernoulli([0.4, 0.5, 0.6]))
    expected = jb.simulate(jb.UCB(jb.Sweep([1, 2])), environment, horizon=300, runs=101, devices=1)
    address = f"127.0.0.1:{find_free_port()}"
    outputs = run_concurrently(
        JOB_SCRIPT, [tmp_path / "four", 4], *([tmp_path / "hosts", 2, address, rank] for rank in (0, 1))
    )
    for output, device_count in zip(outputs, (4, 2, 2), strict=True):
        assert f"used {device_count} sum {2 * 101 * 300}" in output, output
    assert sorted(path.name for path in tmp_path.glob("*.nc")) == ["four-0.nc", "hosts-0.nc"]
    for path in tmp_path.glob("*.nc"):
        xr.testing.assert_equal(jb.load(path).data.drop_vars("regret"), expected.data.drop_vars("regret"))
        xr.testing.assert_allclose(jb.load(path).data.regret, expected.data.regret)


@pytest.mark.slow
def test_hosts_resume_a_single_host_checkpoint_and_reject_mismatched_jobs(tmp_path):
    run_concurrently(JOB_SCRIPT, [tmp_path / "job", 1])
    address = f"127.0.0.1:{find_free_port()}"
    for output in run_concurrently(JOB_SCRIPT, *([tmp_path / "job", 1, address, rank] for rank in (0, 1))):
        assert "used 0 sum 60600" in output, output
    mismatched_script = JOB_SCRIPT.replace("runs=101", "runs=101 + jax.process_index()")
    address = f"127.0.0.1:{find_free_port()}"
    for output in run_concurrently(mismatched_script, *([tmp_path / "other", 1, address, rank] for rank in (0, 1))):
        assert "process 1 differs from process 0" in output, output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "pass either slurm, or an address"),
        ({"address": "127.0.0.1", "num_processes": 2, "process_id": 0}, "host:port"),
        ({"address": "127.0.0.1:1", "num_processes": 2, "process_id": 2}, "process_id must be"),
        ({"slurm": True}, "SLURM_JOB_ID is not set"),
    ],
)
def test_join_hosts_rejects_incomplete_arguments_without_connecting(arguments, message, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.setattr(
        "jax.distributed.initialize", lambda *_, **__: pytest.fail("jax.distributed.initialize was called")
    )
    with pytest.raises(ValueError, match=message):
        jb.join_hosts(**arguments)


def test_join_hosts_preserves_the_sigterm_handler(monkeypatch):
    handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("jax.distributed.initialize", lambda *_, **__: signal.signal(signal.SIGTERM, signal.SIG_IGN))
    jb.join_hosts("127.0.0.1:1", 2, 0)
    assert signal.signal(signal.SIGTERM, handler) == handler


@pytest.mark.slow
@pytest.mark.parametrize("signaled_ids", [(0, 1), (0,), (1,)])
def test_sigterm_to_any_host_saves_and_stops_all(signaled_ids, tmp_path):
    (tmp_path / "job.toml").write_text(SMALL_EXPERIMENT)
    command = [sys.executable, "-m", "jaxbandits", "run", tmp_path / "job.toml", "--out", tmp_path, "--runs", "16"]
    command += ["--horizon", "1000000000", "--coordinator", f"127.0.0.1:{find_free_port()}", "--num-processes", "2"]
    environment_variables = os.environ | {"JAXBANDITS_CACHE": ""}
    processes = [
        subprocess.Popen([*command, "--process-id", str(index)], env=environment_variables) for index in (0, 1)
    ]
    try:
        while len(paths := list(tmp_path.rglob("[0-9]*.tile"))) < 2:
            assert all(process.poll() is None for process in processes)
            time.sleep(0.1)
        signal_time = time.time()
        for index in signaled_ids:
            processes[index].terminate()
        assert [process.wait(10) for process in processes] == [130, 130]
        assert all(path.stat().st_mtime > signal_time for path in paths)
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
def test_failure_on_one_host_stops_the_other(tmp_path):
    code = JOB_SCRIPT.replace(
        "    yield from advance", "    assert jax.process_index() == 0, 'injected failure'\n    yield from advance"
    )
    address = f"127.0.0.1:{find_free_port()}"
    outputs = run_concurrently(code, *([tmp_path / "job", 1, address, rank] for rank in (0, 1)))
    assert "process 1 failed" in outputs[0]
    assert "AssertionError: injected failure" in outputs[1]


def test_slurm_option_restricts_cluster_detection_to_slurm(monkeypatch):
    calls = []
    for name in ("JOB_ID", "STEP_NODELIST", "NTASKS", "PROCID", "LOCALID"):
        monkeypatch.setenv(f"SLURM_{name}", "0")
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
    jb.join_hosts(slurm=True)
    assert calls == [{"cluster_detection_method": "slurm", "local_device_ids": None}]
