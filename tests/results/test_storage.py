import json
import os
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.engine.runtime.scheduler import TileScheduler
from tests.helpers import create_bernoulli_environment, run_python


@pytest.fixture(scope="module")
def saved_path(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "out.nc"
    result.save(path)
    return path


def test_save_and_load_round_trip(result, multi_instance_result, tmp_path):
    path = tmp_path / "new_directory" / "out.nc"
    for original in (result, multi_instance_result):
        original.save(path, overwrite=True)
        loaded = jb.load(path)
        xr.testing.assert_identical(loaded.data, original.data)
        assert dict(loaded.data.dtypes) == dict(original.data.dtypes)
        loaded.save(path)  # Identical contents need no `overwrite`.


def test_new_process_loads_and_plots_saved_result(result, saved_path):
    code = "import sys, json, jaxbandits as jb; r = jb.load(sys.argv[1]); r.plot(); print(json.dumps(r.settings))"
    assert json.loads(run_python(code, saved_path)) == result.settings


def test_result_records_settings_versions_and_device(result):
    settings = result.settings
    environment = dict(settings["environment"]["items"])[0.2]
    assert settings["algorithms"]["LF/Relay"] == {"type": "LFRelay", "batches": None, "leader": 0, "ties": "random"}
    assert environment["arms"] == {"type": "Bernoulli", "means": [0.5, 0.7]}
    assert (settings["horizon"], settings["runs"], settings["seed"]) == (200, 16, 2**64 - 1)
    trace = result.data[environment["activity"]["active"]["variable"]]
    np.testing.assert_array_equal(trace[:200].sum(axis=0), result.data.agent_pulls[0, 0])
    assert (result.versions["jax"], result.versions["jaxbandits"]) == (jax.__version__, jb.__version__)
    assert jax.devices()[0].device_kind in result.data.attrs["device"]


def test_load_reads_format_version_1():
    loaded = jb.load(Path(__file__).parent / "format-1.nc")
    assert loaded.summary()["mean"].tolist() == [60]
    assert loaded.data.messages.isel(time=-1).values.tolist() == [[27, 27]]
    assert loaded.settings["algorithms"]["SEAACODC"]["alpha"] == 2


def test_failed_save_preserves_existing_file_and_result(result, tmp_path):
    resource = pytest.importorskip("resource")
    path = tmp_path / "out.nc"
    result.save(path)
    original_bytes = path.read_bytes()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    for max_bytes in (0, 12288, 30000):
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
        try:
            with pytest.raises(OSError, match=r"File too large: .*out\.nc"):
                result.save(path, overwrite=True)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
        assert list(tmp_path.iterdir()) == [path]
        assert path.read_bytes() == original_bytes
    result.save(tmp_path / "other.nc")
    xr.testing.assert_identical(jb.load(tmp_path / "other.nc").data, result.data)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="named pipes are not available")
def test_export_rejects_named_pipe(result, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="is a device or a pipe"):
        result.to_csv(tmp_path / "pipe")


@pytest.mark.parametrize(
    ("algorithms", "options", "message"),
    [
        ({"a\0b": jb.UCB()}, {}, "which a result file cannot store"),
        ({"a\udc80": jb.UCB()}, {}, "which a result file cannot store"),
        (jb.UCB(jb.Sweep([1], "regret_std")), {"running_statistics": True}, "adds a variable 'regret_std'"),
        (jb.UCB(), {"running_statistics": True, "metrics": {"regret_mean": "arm_pulls"}}, "variable 'regret_mean'"),
    ],
)
def test_simulate_rejects_unstorable_names_before_running(algorithms, options, message, monkeypatch):
    monkeypatch.setattr(TileScheduler, "run", lambda *_: pytest.fail("the runs started"))
    with pytest.raises(ValueError, match=message):
        jb.simulate(algorithms, create_bernoulli_environment([0.4, 0.6]), horizon=200, runs=8, **options)


def test_load_rejects_missing_newer_damaged_and_foreign_files(saved_path, tmp_path):
    path = tmp_path / "out.nc"
    with pytest.raises(FileNotFoundError, match="no result file"):
        jb.load(path)
    contents = saved_path.read_bytes()
    path.write_bytes(contents)
    with h5py.File(path, "r+") as file:
        regret_offset = file["regret"].id.get_chunk_info(0).byte_offset + 20
        file.attrs["jaxbandits_format"] = 99
    with pytest.raises(ValueError, match=r"format 99.*upgrade"):
        jb.load(path)
    for damaged in (
        contents[: len(contents) // 2],
        b"",
        b"regret,1\n",
        contents[:regret_offset] + b"oops" + contents[regret_offset + 4 :],
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged or cut short"):
            jb.load(path)
    xr.Dataset({"regret": ("run", [1.0])}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not one that jaxbandits saved"):
        jb.load(path)
