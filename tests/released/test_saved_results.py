"""Results that version 0.1.0 saved still open and rerun to the same values.

Purpose strings and field paths are hashed into seeds, and result files name classes and fields. A failure here after
a rename means that the rename changes users' results: restore the stored name, and do not regenerate the fixture.
"""

import gzip
import json

import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.tuning.coupling import CouplingProbe
from tests.released.generate_fixtures import CUSTOM_CODE, FIXTURE_DIRECTORY, RELEASED_VERSION, define_jobs

JOBS = define_jobs()
QUICK_RERUNS = ["policies", "asynchronous", "networks", "corruption", "contextual", "quantile"]
OPEN_ONLY = ["changed-behaviour"]  # Its results changed on purpose; see CHANGELOG.md.
SLOW_RERUNS = [name for name in JOBS if name not in QUICK_RERUNS + OPEN_ONLY]
RESULT_TYPES = {
    jb.simulate: jb.Result,
    jb.identify: jb.Identification,
    jb.frontier: jb.Frontier,
    jb.tune: jb.Tuning,
}
FLOAT_TOLERANCE = 200 * np.finfo(np.float32).eps  # One float32 rounding error per round of the longest horizon.


@pytest.fixture
def result_path(name, tmp_path):
    """The decompressed fixture file of the test's parameter `name`."""
    path = tmp_path / f"{name}.nc"
    path.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / f"{name}.nc.gz").read_bytes()))
    return path


def assert_same_values(actual, expected):
    """Compare floats within rounding, and all else exactly, including counts that NaN entries make floats."""
    for name, variable in expected.variables.items():
        assert actual[name].dims == variable.dims, name
        if variable.dtype.kind == "f" and (variable.fillna(0) != variable.fillna(0).round()).any():
            np.testing.assert_allclose(actual[name], variable, rtol=FLOAT_TOLERANCE, atol=FLOAT_TOLERANCE, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], variable, err_msg=name)


def list_components(value):
    """List the classes of all components in `value`, depth first."""
    if isinstance(value, jb.Struct | jb.Sweep):
        return [type(value), *list_components(dict(sorted(vars(value).items())))]
    if isinstance(value, dict):
        value = list(value.values())
    return [cls for item in value for cls in list_components(item)] if isinstance(value, list | tuple) else []


@pytest.mark.parametrize("name", JOBS)
def test_load_keeps_all_variables_and_attributes(name, result_path):
    expected = xr.load_dataset(result_path, engine="h5netcdf")
    del expected.attrs["jaxbandits_format"]
    assert json.loads(expected.attrs["versions"])["jaxbandits"] == RELEASED_VERSION

    result = jb.load(result_path)

    assert type(result) is RESULT_TYPES[JOBS[name].func]
    xr.testing.assert_identical(result.data, expected)


@pytest.mark.parametrize("name", JOBS)
def test_arguments_rebuild_the_components_of_the_job(name, result_path):
    job = JOBS[name]
    algorithms, environment = job.args
    if job.func is jb.tune:
        algorithms = {"start": algorithms, "tuned": algorithms}

    arguments = jb.arguments(result_path, CUSTOM_CODE)

    assert list_components(arguments["algorithms"]) == list_components(algorithms)
    assert list_components(arguments["environment"]) == list_components(environment)
    assert arguments.get("horizon") == job.keywords.get("horizon")


# The kernel fixture has a small capacity on purpose, so that the random order of the points affects its values.
@pytest.mark.filterwarnings("ignore:.*capacity limit excluded points")
@pytest.mark.parametrize("name", QUICK_RERUNS + [pytest.param(name, marks=pytest.mark.slow) for name in SLOW_RERUNS])
def test_rerun_reproduces_saved_values(name, result_path):
    expected = jb.load(result_path)
    assert_same_values(jb.rerun(expected, code=CUSTOM_CODE).data, expected.data)


@pytest.mark.parametrize(("name", "absent_variable"), [("contextual", "waiting_time"), ("networks", "bits")])
def test_result_without_newer_fields_merges_with_new_runs(name, absent_variable, result_path):
    run_count = jb.load(result_path).data.sizes["run"]
    merged = jb.merge([result_path, jb.rerun(result_path, first_run=run_count)])
    assert merged.data.sizes["run"] == 2 * run_count
    assert absent_variable not in merged.data


@pytest.mark.slow
@pytest.mark.parametrize("name", ["contextual"])
def test_result_without_response_times_extends(name, result_path):
    run_count = jb.load(result_path).data.sizes["run"]
    assert_same_values(jb.extend(result_path, run_count).data, jb.rerun(result_path, runs=2 * run_count).data)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tuning"])
def test_tune_reproduces_saved_history(name, result_path, monkeypatch):
    """`rerun` copies the history of a `Tuning`, so only `tune` draws the tuner's own random numbers."""
    monkeypatch.setattr(CouplingProbe, "attach", lambda _, process: process)  # 0.1.0 addressed all rewards by round.
    assert_same_values(JOBS[name]().data, jb.load(result_path).data)
