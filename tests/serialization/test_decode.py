import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import jaxbandits as jb
from jaxbandits.experiments import experiment
from jaxbandits.simulation.grid import SweepGrid
from tests.helpers import create_bernoulli_environment
from tests.serialization.helpers import create_result, round_trip

RNG = np.random.default_rng(0)
FEATURES = pd.DataFrame(
    {"size": RNG.random(30), "colour": ["red", "blue"] * 15, "code": pd.Categorical([1, 2, 3] * 10)}
)
ENVIRONMENTS = {
    "tuple nodes": create_bernoulli_environment(
        [0.4, 0.6], graph=nx.grid_2d_graph(2, 2), arm_sets={(0, 0): {0}, (0, 1): [1], (1, 0): [0], (1, 1): [0, 1]}
    ),
    "pandas": create_bernoulli_environment(
        pd.Series([0.4, 0.6], ["type", "b"]), arm_sets=pd.DataFrame([[1, 0], [1, 1]], [2, 1], ["b", "type"])
    ),
    "tags as keys, sparse graph": create_bernoulli_environment(
        {"type": 0.4, "nodes": 0.6}, graph=sparse.csr_array(np.eye(2)[::-1])
    ),
    "large array": create_bernoulli_environment(
        [0.5], activity=jb.activity.Trace(RNG.random((6000, 2)) < 0.5), adversary=jb.adversaries.Lure(victims=[1])
    ),
    "large string array": create_bernoulli_environment(
        [0.5], activity=jb.activity.Log(np.arange(12_000), np.array(["b", "a"] * 6000, object))
    ),
    "list of arms": jb.Environment(
        [jb.arms.Uniform(0, 1), jb.arms.Gaussian([0.1])], graph=jb.graphs.Edges([["a", "b"]])
    ),
    "missing value": jb.Environment(jb.arms.Empirical(pd.DataFrame({"a": [0.1, 0.4], "b": [0.2, None]}))),
    "mixed dtypes": jb.ContextualEnvironment(
        jb.tasks.Labelled(FEATURES, ["yes", "no"] * 15, 3), arrivals=jb.arrivals.Uniform()
    ),
}


@pytest.mark.parametrize("environment", ENVIRONMENTS.values(), ids=ENVIRONMENTS)
def test_environment_round_trips(environment):
    decoded = round_trip({"environment": {0.5: environment}})["environment"][0.5]
    assert jax.tree.all(jax.tree.map(np.array_equal, decoded.prepare(9), environment.prepare(9)))


def test_bundled_jobs_round_trip():
    for path in experiment.list_bundled_experiments().values():
        for job in experiment.read_experiment(path).jobs.values():
            grid = SweepGrid(job.algorithms, job.environment, job.horizon)
            assert repr(round_trip(grid.arguments)["algorithms"]) == repr(grid.arguments["algorithms"])


def test_enclosing_field_selects_among_classes_with_the_same_name():
    """The stored components omit their optional fields, so that only the role can identify them."""
    uniform = {"type": "Uniform"}
    uniform_sweep = {"sweep": "policy", "labels": ["a"], "values": [uniform]}
    mixture = {"type": "Mixture", "components": [uniform], "weights": [1]}
    settings = {
        "algorithms": {
            "arms": uniform,  # A label gives no role, even if a field has its name.
            "swept": {"type": "Cooperative", "policy": uniform_sweep, "protocol": {"type": "Silent"}},
            "by instance": {"items": [[1, {"type": "OneKernelUCB", "kernel": {"type": "Gaussian"}}]]},
        },
        "environment": {
            "k-armed": {"type": "Environment", "arms": [uniform, mixture]},
            "contextual": {"type": "ContextualEnvironment", "task": {"type": "Linear"}, "arrivals": uniform},
        },
    }

    algorithms, environments = jb.arguments(create_result(settings)).values()

    assert type(algorithms["arms"]) is type(algorithms["swept"].policy.values[0]) is jb.Uniform
    assert type(algorithms["by instance"][1].kernel) is jb.kernels.Gaussian
    arms = environments["k-armed"].arms
    assert type(arms[0]) is type(arms[1].components[0]) is jb.arms.Uniform
    assert type(environments["contextual"].task) is jb.tasks.Linear
    assert type(environments["contextual"].arrivals) is jb.arrivals.Uniform


class Wrapper(jb.Struct):
    policy: object


@pytest.mark.parametrize(
    "component",
    [
        jb.Uniform(),
        jb.arms.Uniform(0, 1),
        jb.arrivals.Uniform(),
        jb.kernels.Linear(),
        jb.tasks.Linear(dim=2),
        jb.Forgetting(window=3),
        jb.ops.Tally(np.ones(2, int), jb.ops.CompensatedSum(np.ones(2))),
    ],
    ids=lambda component: f"{type(component).__module__}.{type(component).__name__}",
)
def test_builtin_class_round_trips_in_any_field_of_a_user_class(component):
    decoded = round_trip({"algorithms": {"label": Wrapper(component)}}, [Wrapper])
    assert type(decoded["algorithms"]["label"].policy) is type(component)


@pytest.mark.parametrize(
    ("stored", "error_type", "message"),
    [
        ({"type": "Popen", "args": "true"}, ValueError, r"no component 'Popen' with the fields \['args'\]"),
        ({"type": "Bernoulli", "bias": 1}, ValueError, r"no component 'Bernoulli' with the fields \['bias'\]"),
        ({"type": "Uniform", "low": 0}, ValueError, "no component 'Uniform'"),
        ({"repr": "<object>"}, ValueError, "cannot rebuild <object>"),
        ({"type": {"function": "round_trip"}}, TypeError, r"code\['round_trip'\] must be a subclass of Struct"),
    ],
)
def test_arguments_rejects_settings_that_it_cannot_rebuild(stored, error_type, message):
    with pytest.raises(error_type, match=message):
        jb.arguments(create_result({"environment": stored}), [round_trip])
