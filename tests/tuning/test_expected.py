import itertools

import jax
import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.core.fields import replace_fields
from jaxbandits.ops.random import split_seed
from jaxbandits.tuning.coupling import CouplingProbe
from jaxbandits.tuning.parameter_selection import select_parameters
from jaxbandits.tuning.smoothing import AntitheticPerturbations
from tests.cases import CONTEXTUAL_CASES, K_ARMED_CASES, create_k_armed_environment
from tests.helpers import create_bernoulli_environment, mark_slow, simulate_final_values

TWO_ARMS = create_bernoulli_environment([0.6, 0.4])


def create_regret_function(create_algorithm, **options):
    """Return the expected regret as a function of the argument of `create_algorithm`."""
    return lambda value: compute_regret(create_algorithm(value), **options)


def compute_regret(algorithm, environment=TWO_ARMS, horizon=200):
    return jb.expected(algorithm, environment, horizon=horizon).regret


def test_expected_is_the_mean_of_the_runs_of_simulate():
    estimate = jb.expected(jb.UCB(), TWO_ARMS, horizon=200, seed=3)
    regrets = simulate_final_values(jb.UCB(), TWO_ARMS, 200, 1024, seed=3).regret.values
    assert (estimate.regret, estimate.messages) == (pytest.approx(regrets.mean(), rel=1e-6), 0)
    assert estimate.standard_errors["regret"] == pytest.approx(regrets.std(ddof=1) / 32, rel=1e-5)


@pytest.mark.slow
def test_soft_elim_derivative_matches_the_benchmark():
    environments = [TWO_ARMS, create_bernoulli_environment([0.4, 0.6])]
    estimate = jb.gradient(jb.SoftElim(1.0), environments, horizon=200, runs=16_384).loc["temperature"]
    assert estimate.estimator == "score function, unbiased"
    assert abs(estimate.regret - 3.58) < 4 * np.hypot(estimate.regret_se, 0.10)
    # Without control variates, one run's standard deviation is 16. They must divide the variance by at least 4.
    assert estimate.regret_se < 16 / 2 / np.sqrt(len(environments) * 16_384)


def compute_exact_exp3_regret(learning_rate, means=(0.9, 0.2), horizon=5):
    """Return the expected regret, by enumerating all sequences of pulls and rewards."""
    regret = 0.0
    for history in itertools.product(itertools.product((0, 1), (0, 1)), repeat=horizon):
        losses, probability = np.zeros(2), 1.0
        for time, (arm, reward) in enumerate(history):
            weights = np.exp(-learning_rate * np.sqrt(np.log(2) / (2 * (time + 1))) * (losses - losses.min()))
            arm_probability = weights[arm] / weights.sum()
            probability *= arm_probability * (means[arm] if reward else 1 - means[arm])
            losses[arm] += (1 - reward) / max(arm_probability, 1e-300)
        regret += probability * (means[0] - means[1]) * sum(arm for arm, _ in history)
    return regret


@pytest.mark.slow
def test_score_differentiates_through_policy_memory():
    environment = create_bernoulli_environment([0.9, 0.2])
    estimate = jb.gradient(jb.Exp3(2.0), environment, horizon=5, runs=2**20).loc["learning_rate"]
    exact = (compute_exact_exp3_regret(2.001) - compute_exact_exp3_regret(1.999)) / 0.002
    assert abs(estimate.regret - exact) < 4 * estimate.regret_se < 0.02 * -estimate.regret


@pytest.mark.slow
def test_score_matches_finite_differences_with_a_warm_up():
    def create_algorithm(epsilon):
        return jb.Cooperative(jb.EpsilonGreedy(epsilon), jb.protocols.FloodingWithAbsorption(3))

    arm_sets = ~np.eye(4, 3, dtype=bool)
    environment = create_bernoulli_environment([0.2, 0.5, 0.8], arm_sets=arm_sets, graph=nx.path_graph(4))
    estimate = jb.gradient(create_algorithm(0.4), environment, horizon=20, runs=2**18).loc["epsilon"]
    data = simulate_final_values(create_algorithm(jb.Sweep([0.35, 0.45])), environment, 20, 2**18)
    for metric in ("regret", "messages"):
        differences = data[metric].diff("epsilon").values / 0.1
        error = np.hypot(differences.std() / 2**9, estimate[f"{metric}_se"])
        assert abs(estimate[metric] - differences.mean()) < 4 * error < abs(estimate[metric])


@pytest.mark.slow
@pytest.mark.parametrize(
    "environment",
    [
        create_bernoulli_environment([[0.2, 0.8], [0.9, 0.4]], reward_delay=3, activity=jb.activity.Random([0.9, 0.5])),
        jb.Environment(jb.arms.Gaussian([1.0, 0.2, 0.9], 0.5), num_agents=2, collisions=True),
        create_bernoulli_environment([0.2, 0.8], adversary=jb.adversaries.Flip(4)),
    ],
    ids=["delay and means per agent", "collisions", "adversary"],
)
def test_score_matches_finite_differences_where_rewards_are_altered(environment):
    estimate = jb.gradient(jb.SoftElim(1.0), environment, horizon=20, runs=2**16).loc["temperature"]
    data = simulate_final_values(jb.SoftElim(jb.Sweep([0.9, 1.1])), environment, 20, 2**18, seed=1)
    differences = data.regret.diff("temperature").values / 0.2
    error = np.hypot(differences.std() / 2**9, estimate.regret_se)
    assert estimate.estimator == "score function, unbiased"
    assert abs(estimate.regret - differences.mean()) < 4 * error < abs(estimate.regret) / 2


@pytest.mark.slow
def test_rewards_addressed_by_pull_count_reduce_the_variance_without_bias(monkeypatch):
    def estimate_derivative():
        return jb.gradient(jb.UCB(1.0), TWO_ARMS, horizon=200, runs=16_384).loc["exploration"]

    coupled = estimate_derivative()
    monkeypatch.setattr(CouplingProbe, "attach", lambda _, process: process)
    plain = estimate_derivative()
    assert abs(coupled.regret - plain.regret) < 4 * np.hypot(coupled.regret_se, plain.regret_se) < plain.regret / 4
    assert coupled.regret_se < plain.regret_se / 2


@pytest.mark.parametrize("dimension", [1, 3])
def test_smoothing_is_unbiased_for_a_smoothed_step_function(dimension):
    normal = np.array([1.0, -2.0, 0.5])[:dimension]
    perturbations = AntitheticPerturbations.from_seed(split_seed(0), dimension, 20_000, 0)
    values = (perturbations.offsets @ normal > 0.7).astype(float)
    gradients = perturbations.compute_gradients(perturbations.compute_pair_means(values[:, None, None]))
    length = np.linalg.norm(normal)
    exact = normal / length * np.exp(-((0.7 / length) ** 2) / 2) / np.sqrt(2 * np.pi)
    assert (abs(gradients.mean(0) - exact) < 4 * gradients.std(0) / np.sqrt(len(gradients))).all()


def test_gradient_with_respect_to_means_matches_closed_form():
    """`Uniform` on means a < b has the expected regret T (b - a) / 2."""
    environment = create_bernoulli_environment([0.3, 0.8])
    estimate = jb.gradient(jb.Uniform(), environment, horizon=200, parameters="means", smoothing=0.01)
    assert (abs(estimate.regret - [-100, 100]) < 4 * estimate.regret_se + 0.1).all()


@pytest.mark.parametrize("policy", [jb.UCB, mark_slow(jb.SoftElim)])
def test_jit_and_vmap_match_the_host(policy):
    function = jax.value_and_grad(create_regret_function(policy))
    traced = jax.jit(jax.vmap(function))(np.array([0.5, 1.0, -1.0], np.float32))
    np.testing.assert_allclose(np.transpose(traced)[:2], [function(0.5), function(1.0)], rtol=2e-3)
    assert np.isnan(traced).all(0).tolist() == [False, False, True]
    assert function(1.0)[1] == pytest.approx(jb.gradient(policy(1.0), TWO_ARMS, horizon=200).regret.item(), rel=1e-5)


def draw_environment(key):
    return create_bernoulli_environment(jax.random.uniform(key, (2,)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "environment", [draw_environment, create_bernoulli_environment(jb.RandomMeans(2))], ids=["function", "random spec"]
)
def test_drawn_instances_match_the_host_under_jit_and_traced_seeds(environment):
    def function(exploration, seed=5):
        return jb.expected(jb.UCB(exploration), environment, horizon=50, runs=128, seed=seed).regret

    expected = jax.value_and_grad(function)(1.0)
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(function))(1.0), expected, rtol=1e-3)
    if environment is draw_environment:
        np.testing.assert_allclose(jax.jit(jax.value_and_grad(function))(1.0, 5), expected, rtol=1e-3)
    else:
        with pytest.raises(TypeError, match="seed cannot be traced"):
            jax.jit(function)(1.0, 5)


CONTEXTUAL = jb.ContextualEnvironment(jb.tasks.Cosine(2, 4), 3)
REGRET_CASES = {
    **{name: (algorithm, create_k_armed_environment(family)) for name, (algorithm, family) in K_ARMED_CASES.items()},
    **{name: (algorithm, CONTEXTUAL) for name, algorithm in CONTEXTUAL_CASES.items()},
}


@pytest.mark.parametrize("name", [mark_slow(name) for name in REGRET_CASES])
def test_every_regret_algorithm_has_the_same_gradient_with_and_without_jit(name):
    algorithm, environment = REGRET_CASES[name]
    try:
        field_ref = select_parameters({(): algorithm}, None, allows_integers=False).parameters[0].field_ref
    except ValueError:  # The algorithm has no real parameter, so the means are scaled instead.
        field_ref = None
    horizon = 300 if name in ("PF-UCB", "SIC-MMAB") else 60  # Their first phase must end.

    def function(scale):
        if field_ref is None:
            job = algorithm, environment.replace(arms=environment.arms.replace(means=environment.arms.means * scale))
        else:
            job = replace_fields(algorithm, {field_ref.path: field_ref.value * scale}), environment
        return jb.expected(*job, horizon=horizon, runs=64, smoothing=0.5).regret

    value, derivative = jax.value_and_grad(function)(1.0)
    assert derivative != 0
    # A near-tie that is rounded differently changes one of the 64 runs.
    np.testing.assert_allclose(jax.jit(jax.value_and_grad(function))(1.0), (value, derivative), atol=0.02 * value)


def test_estimators_are_reported_for_traced_parameters():
    def function(values):
        return jb.expected(jb.SoftElim(values[0]), create_bernoulli_environment([0.6, values[1]]), horizon=200)

    assert dict(jax.eval_shape(function, np.ones(2, np.float32)).estimators) == {
        "SoftElim.temperature": "score function, unbiased",
        "Bernoulli.means[1]": "smoothing, σ = 0.1 on a logit scale",
    }


def test_zero_gradient_warns():
    with pytest.warns(UserWarning, match="no run changed with UCB.exploration"):
        assert jax.grad(create_regret_function(jb.UCB, horizon=2))(1.0) == 0


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (lambda x: compute_regret(jb.Cooperative(jb.UCB(), jb.protocols.Flooding(x))), 2.0, r"Flooding\.ttl fixes a"),
        (lambda x: compute_regret(jb.CooperativeTsallisINF(spacing=x)), 2.0, "spacing is an integer"),
        (
            lambda x: compute_regret(jb.UCB(), TWO_ARMS.replace(graph=jb.graphs.ErdosRenyi(3, x))),
            0.5,
            "probability is used on the host",
        ),
        (lambda x: compute_regret(jb.UCB(), horizon=x), 9.0, "horizon.* cannot be traced"),
        (
            lambda x: compute_regret(jb.UCB(), lambda key: create_bernoulli_environment([x, 0.5])),
            0.4,
            "function of a key cannot use traced",
        ),
        (create_regret_function(jb.UCB), 0.0, r"UCB\.exploration is 0\.0, on the boundary"),
        (create_regret_function(jb.UCB), -1.0, r"UCB\.exploration must be"),
        (jax.grad(create_regret_function(jb.UCB)), 1.0, "first derivatives only"),
    ],
)
def test_grad_rejects_nondifferentiable_argument(function, value, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jax.grad(function)(value)


@pytest.mark.parametrize("policy", [mark_slow(jb.SoftElim), mark_slow(jb.UCB)])
def test_gradient_memory_is_independent_of_the_horizon(policy):
    def measure_bytes(horizon):
        compiled = jax.jit(jax.grad(create_regret_function(policy, horizon=horizon))).lower(1.0).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert measure_bytes(10**8) <= 1.1 * measure_bytes(10**4)
