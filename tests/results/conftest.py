import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from tests.helpers import create_bernoulli_environment
from tests.results.helpers import MARKUP_LABEL, SYNTHETIC_LABELS


@pytest.fixture(scope="session")
def multi_instance_result():
    """The only job that this directory runs. Its instances are labelled by their gaps, in unsorted order."""
    trace = jb.activity.Trace(np.random.default_rng(0).random((6000, 2)) < 0.7)  # Too long to be stored as JSON.
    environments = {gap: create_bernoulli_environment([0.5, 0.5 + gap], activity=trace) for gap in (0.2, 0.05, 0.1)}
    algorithms = {MARKUP_LABEL: jb.Uniform(), "LF/Relay": jb.LFRelay(leader=0)}
    return jb.simulate(algorithms, environments, horizon=200, runs=16, seed=2**64 - 1, record=10, tile=8)


@pytest.fixture(scope="session")
def result(multi_instance_result):
    return multi_instance_result.sel(instance=0.2)


@pytest.fixture
def synthetic_result():
    """Three algorithms whose regrets differ far less within a run than between runs."""
    rng = np.random.default_rng(0)
    regret = 100 * rng.exponential(size=(400, 1)) + rng.normal([[[0]], [[0.5]], [[-3]]], 1, (3, 400, 2))
    coordinates = {"algorithm": SYNTHETIC_LABELS, "run": range(400), "time": [5, 10]}
    variables = {"regret": (tuple(coordinates), regret), "messages": (tuple(coordinates), 0 * regret)}
    return jb.Result(xr.Dataset(variables, coordinates, {"settings": "{}"}))
