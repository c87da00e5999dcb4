"""Jobs neither depend on nor change the state of the process."""

import xarray as xr

import jaxbandits as jb
from tests.helpers import create_bernoulli_environment, run_python

UNUSUAL_PROCESS = """
import importlib.metadata, multiprocessing, sys
import jax

def find_distribution(name, find=importlib.metadata.Distribution.from_name):
    if name == "jaxbandits":
        raise importlib.metadata.PackageNotFoundError(name)
    return find(name)

importlib.metadata.Distribution.from_name = find_distribution
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_disable_jit", True)
jax.set_mesh(jax.make_mesh((2,), ("x",)))

import jaxbandits as jb

environment = jb.Environment(jb.arms.Bernoulli([0.4, 0.6]))
jb.simulate(jb.UCB(), environment, horizon=200, runs=8, record=10, progress=True).save(sys.argv[1])
assert multiprocessing.get_start_method(allow_none=True) is None
assert jax.config.jax_disable_jit and jax.sharding.get_abstract_mesh().axis_names == ("x",)
"""


def test_a_job_runs_uninstalled_under_a_mesh_and_disable_jit_and_sets_no_start_method(tmp_path):
    run_python(UNUSUAL_PROCESS, tmp_path / "out.nc")
    actual = jb.load(tmp_path / "out.nc")
    expected = jb.simulate(jb.UCB(), create_bernoulli_environment([0.4, 0.6]), horizon=200, runs=8, record=10)
    xr.testing.assert_allclose(actual.data, expected.data)
    assert actual.versions["jaxbandits"] == jb.__version__
