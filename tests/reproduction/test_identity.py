"""Detection of changed user code, and compatibility with the results of version 0.1.0."""

import json
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.core.retracing import bypass_trace_cache
from jaxbandits.engine.ir.program import Program
from jaxbandits.results.compatibility import validate_versions
from jaxbandits.serialization.encode import Provenance
from tests.helpers import create_bernoulli_environment

ENVIRONMENT = create_bernoulli_environment([0.25, 0.75])
OPTIONS = {"horizon": 8, "runs": 4, "record": "final", "tile": 8}
GLOBALS = {"arm": 0, "mean": 0.5, "first": 1.0, "second": 2.0, "helper": jnp.sqrt}


def get_arm():
    return jnp.int32(GLOBALS["arm"])


class Branching(jb.Policy):
    def choose(self, view):
        return jax.lax.cond(view.clock < 4, get_arm, lambda: jnp.int32(1))


def test_changed_code_is_recompiled_and_rejected_by_resume_extend_and_merge(tmp_path, monkeypatch, compilations):
    jb.simulate(jb.UCB(), ENVIRONMENT, **OPTIONS)
    first = jb.simulate(Branching(), ENVIRONMENT, checkpoint=tmp_path / "checkpoint", **OPTIONS)
    first.save(tmp_path / "first.nc")
    assert jb.extend(tmp_path / "first.nc", 4, code=[Branching], tile=8).data.regret.values.ravel().tolist() == [2] * 8

    monkeypatch.setitem(GLOBALS, "arm", 1)
    second = jb.simulate(Branching(), ENVIRONMENT, first_run=4, **OPTIONS)
    assert not second.data.regret.any()
    compilations.clear()
    with pytest.raises(ValueError, match=r"your code's program.* has changed"):
        jb.simulate(Branching(), ENVIRONMENT, checkpoint=tmp_path / "checkpoint", **OPTIONS)
    with pytest.raises(ValueError, match="program of algorithm 'Branching' has changed"):
        jb.extend(first, 4)
    with pytest.raises(ValueError, match="program of algorithm 'Branching' has changed"):
        jb.merge([tmp_path / "first.nc", second])
    jb.simulate(jb.UCB(), ENVIRONMENT, **OPTIONS)
    assert not compilations


def sample_environment(key):
    return create_bernoulli_environment([0.25, GLOBALS["mean"]])


def test_changed_environment_function_is_rejected(monkeypatch):
    first = jb.simulate(jb.UCB(), sample_environment, **OPTIONS)
    assert jb.extend(first, 4, tile=8).data.sizes["run"] == 8
    monkeypatch.setitem(GLOBALS, "mean", 0.75)
    with pytest.raises(ValueError, match="gives other instances"):
        jb.extend(first, 4)
    with pytest.raises(ValueError, match="gives other instances"):
        jb.merge([first, jb.simulate(jb.UCB(), sample_environment, first_run=4, **OPTIONS)])


def combine_globals(x):
    return GLOBALS["first"] * x + GLOBALS["second"] * GLOBALS["helper"](x)


@pytest.mark.parametrize("change", [{"first": 2.0, "second": 1.0}, {"helper": jnp.square}])
@pytest.mark.parametrize(
    "function",
    [
        jax.jit(combine_globals),
        jax.checkpoint(combine_globals),
        lambda x: jax.lax.map(combine_globals, x),
        lambda x: jax.pure_callback(combine_globals, x, x),
    ],
    ids=["jit", "checkpoint", "map", "callback"],
)
def test_fingerprint_is_deterministic_and_changes_with_the_program(function, change, monkeypatch):
    def compute_fingerprint():
        with bypass_trace_cache():
            return Program.trace(function, np.ones(2, np.float32))[0].compute_fingerprint()

    original = compute_fingerprint()
    assert compute_fingerprint() == original
    for name, value in change.items():
        monkeypatch.setitem(GLOBALS, name, value)
    assert compute_fingerprint() != original


@pytest.mark.slow
def test_unchanged_code_resumes_and_merges_in_another_process(tmp_path):
    script = """
import sys, jax, jaxbandits as jb
class Noisy(jb.Policy):  # {comment}
    def choose(self, view):
        return view.best(view.known.means + jax.random.normal(view.key, view.arms.shape))
algorithm = jb.Cooperative(Noisy(), jb.protocols.Flooding(2))
environment = jb.Environment(jb.arms.Bernoulli([0.2, 0.8]), graph=jb.graphs.ErdosRenyi(6, 0.5))
jb.simulate(algorithm, environment, horizon=8, runs=4, tile={tile}, checkpoint="checkpoint")
jb.simulate(algorithm, environment, horizon=8, runs=4, tile={tile}, first_run={first_run}).save("{comment}.nc")
"""
    for comment, tile, first_run in (("first", 4, 0), ("second", 2, 50)):
        (tmp_path / "job.py").write_text(script.format(comment=comment, tile=tile, first_run=first_run))
        environment_variables = os.environ | {"PYTHONHASHSEED": str(tile), "PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=environment_variables, check=True)
    assert jb.merge([tmp_path / "first.nc", tmp_path / "second.nc"]).data.sizes["run"] == 8


def create_legacy_result(**arguments):
    """Return a result of version 0.1.0 that has settings and no runs."""
    attributes = {
        "settings": json.dumps(Provenance.from_arguments(arguments).settings),
        "versions": json.dumps({"jaxbandits": "0.1.0"}),
    }
    return jb.Result(xr.Dataset(attrs=attributes))


@pytest.mark.parametrize(
    ("algorithm", "environment", "message"),
    [
        (Branching(), ENVIRONMENT, "did not record the program of the user-defined 'Branching'"),
        (jb.DiscountedUCB(), ENVIRONMENT, "DiscountedUCB"),
        (jb.UCB(), jb.Environment(jb.arms.Uniform(-1, [1, 2])), "unchanged only for Bernoulli"),
        (jb.UCB(), create_bernoulli_environment([0.5, 1 - 1e-7]), "rare outcomes"),
        (
            jb.UCB(),
            create_bernoulli_environment([0.5], graph=pd.DataFrame([[0, 1], [1, 0]], ["a", "b"], ["b", "a"])),
            "names in graph",
        ),
    ],
)
def test_extend_rejects_legacy_results_with_changed_behaviour(algorithm, environment, message):
    result = create_legacy_result(algorithms={"label": algorithm}, environment=environment, horizon=8)
    validate_versions(result, {"0.1.0"})
    with pytest.raises(ValueError, match=message):
        jb.extend(result, 4)


@pytest.mark.parametrize(
    ("graph", "expected_labels"),
    [
        (nx.Graph([(2, 1), (2, 3)]), (2, 1, 3)),
        (jb.graphs.Lossy(jb.graphs.Edges([["7", "5"]]), 0.5), ("7", "5")),
        (jb.graphs.Edges([[0, 1], [1, 2]], nodes=[2, 0, 1]), None),
        (nx.Graph([(1, 0), (2, 1)]), None),
    ],
)
def test_legacy_graphs_keep_their_agent_order(graph, expected_labels):
    result = create_legacy_result(environment=create_bernoulli_environment([0.5], graph=graph))
    assert jb.arguments(result)["environment"].prepare(8).labels == expected_labels


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_legacy_result_is_extended_only_at_its_precision(precision):
    result = jb.simulate(jb.UCB(), ENVIRONMENT, **OPTIONS)
    result.data.attrs.update(versions=json.dumps(result.versions | {"jaxbandits": "0.1.0"}), precision=precision)
    if precision == "float32":
        assert jb.extend(result, 4, tile=8).versions["jaxbandits"] == f"0.1.0 and {jb.__version__}"
    else:
        with pytest.raises(ValueError, match="the precision was 'float64'"):
            jb.extend(result, 4, tile=8)
