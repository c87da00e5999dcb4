"""Gradients and searches on the CUDA backend."""

import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.engine.backends.cuda.backend import CudaExecutable
from jaxbandits.simulation import trial_batches
from tests.helpers import create_bernoulli_environment

INSTANCES = [create_bernoulli_environment(means) for means in ([0.6, 0.4], [0.4, 0.6])]


@pytest.fixture
def launches(monkeypatch):
    """The number of runs in each launch that simulates rounds."""
    run_counts, advance = [], CudaExecutable.advance

    def record_launch(executable, tile, *arguments):
        run_counts.append(tile.run_count)
        return advance(executable, tile, *arguments)

    # The emulator would otherwise divide a job among the cores, as it would among GPUs.
    monkeypatch.setattr("jaxbandits.engine.runtime.scheduler.count_usable_cores", lambda: 1)
    monkeypatch.setattr(CudaExecutable, "advance", record_launch)
    return run_counts


def test_trial_is_one_launch_up_to_the_instruction_limit(launches, monkeypatch):
    options = {"horizon": 20_000, "runs": 4, "backend": "cuda"}
    regret = jb.expected(jb.UCB(), INSTANCES, **options).regret
    assert launches == [8]
    monkeypatch.setattr(trial_batches, "_INSTRUCTIONS_PER_LAUNCH", 10**5)
    assert jb.expected(jb.UCB(), INSTANCES, **options).regret == regret
    assert len(launches) > 2


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "runs_per_step"), [(jb.SoftElim(1.0), 2 * 16), (jb.UCB(), 2 * 32)])
def test_each_step_is_one_launch_and_agrees_with_xla(launches, algorithm, runs_per_step):
    options = {"horizon": 50, "runs": 16, "steps": 3, "objective": "max_agent_regret_tail50"}
    on_cuda, on_xla = (jb.tune(algorithm, INSTANCES, backend=backend, **options) for backend in ("cuda", "xla"))
    assert on_cuda.backend == "cuda"
    assert launches[:3] == [runs_per_step] * 3
    assert len(launches) == 3 + 2 + 2  # The steps, two trials of candidates, and the two algorithms' fresh runs.
    # Rounding errors grow from step to step, so only the runs before and after the first update are compared.
    np.testing.assert_allclose(on_cuda.history[:2], on_xla.history[:2], rtol=1e-3)


@pytest.mark.slow
def test_instances_with_different_routes_share_a_launch(launches):
    graphs = [nx.path_graph(12), nx.relabel_nodes(nx.path_graph(12), lambda node: 5 * node % 12)]
    environments = [
        create_bernoulli_environment([0.2, 0.5, 0.8], graph=nx.to_numpy_array(g, range(12))) for g in graphs
    ]
    algorithm = jb.Cooperative(jb.UCB(), jb.protocols.FloodingWithAbsorption(3))
    options = {"horizon": 10, "runs": 64, "metrics": ["bits", "max_agent_regret"]}
    on_cuda, on_xla = (jb.gradient(algorithm, environments, backend=backend, **options) for backend in ("cuda", "xla"))
    assert launches == [2 * 2 * 64]
    for name in "regret", "bits", "max_agent_regret":
        np.testing.assert_allclose(on_cuda[name], on_xla[name], rtol=1e-3, atol=1e-3)
    launches.clear()
    jb.simulate(algorithm, environments, horizon=10, runs=64, record="final", backend="cuda")
    assert launches == [64, 64]


@pytest.mark.slow
def test_best_arm_step_is_one_launch(launches):
    algorithm, arms = jb.OneBitQuantile(epsilon=0.1, upper=50), jb.Environment(jb.arms.Cauchy([0.7, 0.3], 0.3))
    tuning = jb.tune(algorithm, arms, parameters="upper", steps=2, runs=32, fresh_runs=8, backend="cuda")
    assert launches == [64, 64, 32 * 16, 5 * 64, 8, 8]
    assert tuning.backend == "cuda"
