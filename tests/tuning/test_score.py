"""The score-function estimator, against derivatives of exactly enumerated expectations."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxbandits as jb
from jaxbandits.simulation.options import JobOptions
from jaxbandits.tuning import score_estimator
from jaxbandits.tuning.advantages import compute_advantages
from jaxbandits.tuning.host_trial import run_host_trial
from jaxbandits.tuning.problem import Problem, Trial
from jaxbandits.tuning.score import CONTROLS, SCORE, ScoreProbe
from tests.helpers import create_bernoulli_environment, mark_slow

MEANS, HORIZON, RUNS = (0.8, 0.3), 4, 2**15
ENVIRONMENT = create_bernoulli_environment(list(MEANS))


class Layer(NamedTuple):
    matrix: jax.Array
    bias: jax.Array


WEIGHTS = {
    "layer": Layer(np.array([[2.0, 0.0], [-1.0, 0.5]], np.float32), np.array([0.0, -0.5], np.float32)),
    "output": [np.array([1.5, -1.0], np.float32), np.float32(0.0)],
}


def compute_logits(xp, weights, means, counts, memory):
    matrix, bias = weights["layer"]
    hidden = xp.tanh(xp.stack([means, 1 / (1 + counts)], -1) @ matrix + bias[None])
    return hidden @ weights["output"][0] + weights["output"][1] * means + memory


def update_memory(weights, memory, is_pulled, reward):
    return weights["layer"].bias[1] * memory + weights["output"][0][0] * is_pulled * (reward - 0.5)


class Network(jb.RandomizedPolicy):
    smooth_parameters = ("weights",)

    weights: dict
    is_recurrent: bool = jb.static(False)

    def init(self, allowed):
        first_logit = self.weights["output"][1] if self.is_recurrent else 0.0
        return jnp.where(jnp.arange(len(allowed)) == 0, first_logit, 0.0)

    def probabilities(self, view):
        logits = compute_logits(jnp, self.weights, view.known.means, view.known.counts.astype(float), view.memory)
        return jb.ops.masked_softmax(logits, view.allowed)

    def update(self, view, arm, reward):
        is_pulled = (view.arms == arm).astype(float)
        return update_memory(self.weights, view.memory, is_pulled, reward) if self.is_recurrent else view.memory


def compute_exact_regret(weights, is_recurrent):
    regret = 0.0
    for history in itertools.product(itertools.product((0, 1), (0, 1)), repeat=HORIZON - 1):
        sums, counts, memory = np.zeros(2), np.zeros(2), np.array([weights["output"][1] * is_recurrent, 0])
        probability, cost = 1.0, 0.0
        for arm, reward in [*history, (None, None)]:
            exponentials = np.exp(compute_logits(np, weights, sums / np.maximum(counts, 1), counts, memory))
            cost += exponentials[1] / exponentials.sum() * (MEANS[0] - MEANS[1])
            if arm is not None:
                probability *= exponentials[arm] / exponentials.sum() * (MEANS[arm] if reward else 1 - MEANS[arm])
                sums[arm], counts[arm] = sums[arm] + reward, counts[arm] + 1
                memory = update_memory(weights, memory, np.eye(2)[arm], reward) if is_recurrent else memory
        regret += probability * cost
    return regret


def compute_exact_gradient(is_recurrent):
    leaves, structure = jax.tree.flatten(WEIGHTS)
    flat = np.concatenate([np.ravel(leaf) for leaf in leaves], dtype=float)

    def compute_regret(flat):
        parts = np.split(flat, np.cumsum([leaf.size for leaf in leaves[:-1]]))
        arrays = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        return compute_exact_regret(structure.unflatten(arrays), is_recurrent)

    return np.array([compute_regret(flat + step) - compute_regret(flat - step) for step in 1e-4 * np.eye(9)]) / 2e-4


@pytest.mark.parametrize("is_recurrent", [False, mark_slow(True)])
def test_gradient_of_a_pytree_with_zero_and_negative_entries_is_exact(is_recurrent):
    table = jb.gradient(Network(WEIGHTS, is_recurrent), ENVIRONMENT, horizon=HORIZON, runs=RUNS, parameters="weights")
    exact = compute_exact_gradient(is_recurrent)
    assert list(table.index[[1, -1]]) == ["weights_layer_matrix_0_1", "weights_output_1"]
    assert set(table.estimator) == {"score function, unbiased"}
    assert (abs(table.regret - exact) < 4 * table.regret_se).all()
    assert 4 * np.linalg.norm(table.regret_se) < 0.1 * np.linalg.norm(exact)


def test_advantages_are_unbiased_with_few_runs():
    paths = (
        ("weights", "layer", "matrix"),
        ("weights", "layer", "bias"),
        ("weights", "output", 0),
        ("weights", "output", 1),
    )
    problem, options = (
        Problem.from_arguments(Network(WEIGHTS), ENVIRONMENT, HORIZON),
        JobOptions.from_arguments(runs=RUNS, seed=0),
    )
    curves = run_host_trial(problem, Trial({}, np.zeros(1, int), RUNS, ScoreProbe(paths)), options)
    exact = compute_exact_gradient(is_recurrent=False)
    for run_count in (2, 32):
        # Each group of runs takes the role of an instance, so it is fitted separately.
        regrets, controls, scores = (
            curves[name].reshape(RUNS // run_count, run_count, HORIZON, -1) for name in ("regret", CONTROLS, SCORE)
        )
        gradients = (compute_advantages(regrets, controls) * np.diff(scores, axis=2, prepend=0)).sum(2).mean(1)
        standard_errors = gradients.std(0, ddof=1) / np.sqrt(len(gradients))
        assert (abs(gradients.mean(0) - exact) < 4 * standard_errors).all()
        assert 4 * np.linalg.norm(standard_errors) < 0.2 * np.linalg.norm(exact)


@pytest.mark.slow
def test_scores_recorded_in_chunks_give_the_same_gradient(monkeypatch):
    def compute_table():
        return jb.gradient(Network(WEIGHTS), ENVIRONMENT, horizon=HORIZON, runs=RUNS)[["regret", "regret_se"]]

    expected = compute_table()
    monkeypatch.setattr(score_estimator, "_MAX_RECORDED_ENTRIES", HORIZON * 9 * 12_288)
    np.testing.assert_allclose(compute_table(), expected, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("is_recurrent", [False, True])
def test_backpropagation_under_jit_matches_the_recorded_scores(is_recurrent, monkeypatch):
    """The 40 rounds need two levels of checkpoints, and the 65 runs need a padded tile."""
    components = {"graph": nx.path_graph(3), "activity": jb.activity.Random(0.7)}
    all_means = [[0.2, 0.5, 0.6]] if is_recurrent else [jb.RandomMeans(3), [0.2, 0.5, 0.6]]
    environments = [create_bernoulli_environment(means, **components) for means in all_means]

    def compute_objective(weights):
        algorithm = jb.Cooperative(Network(weights, is_recurrent), jb.protocols.OneHop())
        expected = jb.expected(algorithm, environments, horizon=40, runs=65)
        return expected.regret + 0.1 * expected.messages

    expected = ravel_pytree(jax.value_and_grad(compute_objective)(WEIGHTS))[0]
    monkeypatch.setattr(score_estimator, "_MAX_RECORDED_COORDINATES", 0)
    actual = ravel_pytree(jax.jit(jax.value_and_grad(compute_objective))(WEIGHTS))[0]
    np.testing.assert_allclose(actual, expected, atol=2e-3 * abs(expected[1:]).max())


def test_scalar_without_a_range_has_a_gradient_at_zero():
    class Biased(jb.RandomizedPolicy):
        smooth_parameters = ("logit",)

        logit: float

        def probabilities(self, view):
            return jax.nn.softmax(self.logit * view.arms.astype(float))

    estimate = jb.gradient(Biased(0.0), ENVIRONMENT, horizon=HORIZON).loc["logit"]
    exact = HORIZON * (MEANS[0] - MEANS[1]) / 4  # The logistic function has the slope 1/4 at 0.
    assert abs(estimate.regret - exact) < 4 * estimate.regret_se < exact / 2


@pytest.mark.slow
def test_tuning_moves_weights_through_zero():
    tuned = jb.tune(Network(WEIGHTS), ENVIRONMENT, horizon=30, steps=10).algorithm.weights
    assert jax.tree.structure(tuned) == jax.tree.structure(WEIGHTS)
    assert tuned["output"][1] > 0  # This weight starts at 0, and multiplies the empirical mean.


def test_large_recurrent_policy_is_rejected_outside_jit():
    policy = Network(WEIGHTS | {"unused": np.zeros(1024, np.float32)}, is_recurrent=True)
    with pytest.raises(ValueError, match=r"at most 1,024 entries, but has 1,033; use jax\.jit"):
        jb.gradient(policy, ENVIRONMENT, horizon=HORIZON, runs=2)
