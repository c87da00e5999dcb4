"""Conformance of every contextual algorithm. A new algorithm needs only an entry in CONTEXTUAL_CASES."""

import jax
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.contextual.algorithm import ContextualAlgorithm
from jaxbandits.conformance.suite import RUN_COUNT, SEED, ConformanceSuite
from jaxbandits.experiments import components
from tests.cases import CONTEXTUAL_CASES, create_contextual_environment
from tests.conformance.helpers import create_conformance_parameters
from tests.helpers import (
    assert_datasets_close,
    find_cuda_custom_calls,
    run_gpu_program,
    scan_steps_jitted,
    simulate_final_values,
)

HORIZON, CLIENT_COUNT = 100, 3


def test_every_algorithm_has_a_case():
    classes = components.find_components("algorithm")
    assert {name for name, cls in classes.items() if issubclass(cls, ContextualAlgorithm)} == {*CONTEXTUAL_CASES}


@pytest.mark.parametrize(("name", "thorough"), create_conformance_parameters(CONTEXTUAL_CASES, "AsyncKernelUCB"))
def test_algorithm_conforms(name, thorough, compilations, monkeypatch):
    """One test per algorithm, so that its jobs reuse the suite's compilation. Each thorough check needs another."""
    algorithm, environment = CONTEXTUAL_CASES[name], create_contextual_environment()
    suite = ConformanceSuite(algorithm, environment, HORIZON)
    suite.run_checks(thorough=False)
    results = suite.engine_results
    for run, reference in enumerate(suite.reference_runs):
        assert_records_sum_to_totals(reference.info, results.isel(run=run))
    assert_new_values_do_not_recompile(algorithm, compilations)
    if thorough:
        assert_second_instance_preserves_results(algorithm, results)
        gpu_results = run_gpu_program(monkeypatch, algorithm, environment, HORIZON, RUN_COUNT, seed=SEED)
        assert_datasets_close(gpu_results, results, rtol=1e-4)
        custom_calls = find_cuda_custom_calls(jb.Simulation(algorithm, environment, HORIZON).process)
        assert all(call.startswith(("cusolver", "cublas")) for call in custom_calls)


def assert_records_sum_to_totals(info, totals):
    assert (info.regret >= 0).all()
    np.testing.assert_array_equal(np.bincount(info.agent[:HORIZON], minlength=CLIENT_COUNT), totals.agent_pulls)
    np.testing.assert_allclose(np.bincount(info.agent, info.regret, CLIENT_COUNT), totals.agent_regret, rtol=1e-4)
    assert (info.messages > 0).sum() == totals.syncs <= totals.contacts <= HORIZON


def assert_new_values_do_not_recompile(algorithm, compilations):
    changed_algorithm = jax.tree.map(lambda value: 0.9 * value, algorithm)
    # A parameter that another one overrides must keep its default.
    unused_parameters = {name: getattr(algorithm, name) for name in getattr(algorithm, "unused_parameters", ())}
    changed_algorithm = changed_algorithm.replace(**unused_parameters)
    changed_environment = create_contextual_environment(0.2, (1, 1, 1))
    compilations.clear()
    longer = jb.simulate(
        changed_algorithm, changed_environment, horizon=120, runs=RUN_COUNT, seed=1, first_run=9, record=7
    )
    assert not compilations
    assert (longer.data.agent_pulls.sum("agent") == 120).all()


def assert_second_instance_preserves_results(algorithm, results):
    environments = [create_contextual_environment(), create_contextual_environment(0.5, (1, 2, 3))]
    combined = simulate_final_values(algorithm, environments, HORIZON, RUN_COUNT, seed=SEED)
    assert_datasets_close(combined.isel(instance=0, drop=True), results, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONTEXTUAL_CASES)
def test_prediction_derivative_matches_finite_difference(name, float64):
    """This uses forward mode, because reverse mode is undefined for syncs with a varying number of iterations."""

    @jax.jit
    def predict_last_mean(ridge):
        case = CONTEXTUAL_CASES[name]
        algorithm = jb.LinTS(case.algorithm.replace(ridge=ridge)) if name == "LinTS" else case.replace(ridge=ridge)
        simulation = jb.Simulation(algorithm, create_contextual_environment(), 30)
        _, info = scan_steps_jitted(simulation, jb.run_key(0, 0), 30)
        return info.mean[-1]

    value, derivative = jax.jvp(predict_last_mean, (0.8,), (1.0,))
    assert derivative != 0
    assert float(derivative) == pytest.approx(float(predict_last_mean(0.8 + 1e-7) - value) / 1e-7, rel=1e-4)
