"""Conformance of every K-armed algorithm. A new algorithm or protocol needs only an entry in K_ARMED_CASES."""

import jax
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.quantile.identifier import Identifier
from jaxbandits.conformance.suite import RUN_COUNT, SEED
from jaxbandits.experiments import components
from tests.cases import CONTEXTUAL_CASES, K_ARMED_CASES, create_k_armed_environment
from tests.conformance.helpers import create_conformance_parameters
from tests.helpers import assert_datasets_close, find_cuda_custom_calls, run_gpu_program, simulate_final_values

HORIZON = 150
COVERED_CASES = ("UCB", "KLUCB", "Thompson", "Elimination", "SoftElim", "AAE-IBC-D", "UCB-RCL", "LF-Relay, Gaussian")


def test_every_algorithm_and_protocol_has_a_case():
    classes = components.find_components("algorithm") | components.find_components("protocol")
    expected = {name for name, cls in classes.items() if not issubclass(cls, Identifier)} - {
        "Silent",
        *CONTEXTUAL_CASES,
    }
    covered = {
        type(component).__name__
        for name, (algorithm, _) in K_ARMED_CASES.items()
        if name not in COVERED_CASES
        for component in (algorithm, *vars(algorithm).values())
    }
    assert expected <= covered


@pytest.mark.parametrize(
    ("name", "thorough"), create_conformance_parameters(K_ARMED_CASES, "Thompson-FwA", COVERED_CASES)
)
def test_algorithm_conforms(name, thorough, compilations, monkeypatch):
    """One test per algorithm, so that its jobs reuse what `jb.check` compiles. Each thorough check compiles again."""
    algorithm, traits = K_ARMED_CASES[name]
    environment = create_k_armed_environment(traits)
    assert len(jb.check(algorithm, environment, horizon=HORIZON, thorough=thorough)) >= 3 + thorough
    results = simulate_final_values(algorithm, environment, HORIZON, RUN_COUNT, seed=SEED)
    assert_totals_are_consistent(environment, results)
    assert_new_values_do_not_recompile(algorithm, traits, results, compilations)
    if thorough:
        assert not find_cuda_custom_calls(jb.Simulation(algorithm, environment, HORIZON, round_by_round=False).process)
        assert_padding_preserves_results(algorithm, traits, results)
        gpu_results = run_gpu_program(monkeypatch, algorithm, environment, HORIZON, RUN_COUNT, seed=SEED)
        assert_datasets_close(gpu_results, results)


def assert_totals_are_consistent(environment, results):
    means, pull_counts = np.asarray(environment.arms.means), results.agent_pulls.sum("agent")
    assert (results.contacts <= pull_counts).all()
    if environment.collisions:
        np.testing.assert_allclose(results.agent_regret.sum("agent"), results.regret, rtol=1e-4)
        assert (results.collisions <= pull_counts).all()
        assert (results.regret >= results.collisions * means.min()).all()
        return
    if means.ndim == 2:  # Regret is then not a function of the recorded pull totals.
        return
    best_means = np.where(environment.prepare(HORIZON).spec.arm_sets, means, -np.inf).max(axis=1)
    expected_regret = results.agent_pulls.values @ best_means - results.arm_pulls.values @ means
    np.testing.assert_allclose(results.regret, expected_regret, rtol=1e-5)


def assert_new_values_do_not_recompile(algorithm, traits, results, compilations):
    changed_algorithm = jax.tree.map(lambda value: 0.9 if value < 1 else 1 if value == 1 else 2, algorithm)
    changed_environment = create_k_armed_environment(traits, variant=1)
    compilations.clear()
    longer = jb.simulate(
        changed_algorithm, changed_environment, horizon=2 * HORIZON, runs=RUN_COUNT, seed=1, first_run=9, record=7
    )
    assert not compilations
    assert (longer.data.agent_pulls.sum("agent").values > results.agent_pulls.sum("agent").values).any()


def assert_padding_preserves_results(algorithm, traits, results):
    environments = [create_k_armed_environment(traits), create_k_armed_environment(traits, 5, 6)]
    padded = simulate_final_values(algorithm, environments, HORIZON, RUN_COUNT, seed=SEED).isel(instance=0, drop=True)
    assert padded.agent_pulls[:, 3:].isnull().all()
    assert padded.arm_pulls[:, 4:].isnull().all()
    assert_datasets_close(padded.isel(agent=slice(3), arm=slice(4)), results)
