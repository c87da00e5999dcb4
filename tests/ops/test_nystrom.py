"""Kernels and the Nyström operators, used alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sklearn_kernels

from jaxbandits.ops import RidgeModel, compute_moments, kernels, matmul, nystrom
from tests.helpers import mark_slow


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("dim", [3, 40])
def test_kernels_equal_scikit_learns(dim):
    left, right = np.random.default_rng(dim).normal(size=(2, 2, 5, dim)) / np.sqrt(dim)
    right[:, 0] = left[:, 0]
    pairs = [(kernels.Gaussian(2.0), sklearn_kernels.RBF(0.5)), (kernels.Linear(), sklearn_kernels.DotProduct(0))]
    pairs += [
        (kernels.Matern(0.7, smoothness), sklearn_kernels.Matern(0.7, nu=smoothness)) for smoothness in (0.5, 1.5, 2.5)
    ]
    for kernel, reference in pairs:
        np.testing.assert_allclose(kernel(left, right), [*map(reference, left, right)], atol=2e-6)
        np.testing.assert_allclose(kernel.diagonal(jnp.asarray(left[0])), reference.diag(left[0]), rtol=1e-6)
    assert np.isfinite(jax.grad(lambda points: kernels.Matern()(points, points).sum())(jnp.asarray(left[0]))).all()


def test_two_syncs_equal_the_analytic_values():
    dictionary, statistics = nystrom.Dictionary.empty(kernels.Gaussian(), 1, 4), nystrom.Statistics.empty(4)
    points = jnp.array([[0.0], [1.0]])
    for keep, rewards, present in ([True, False], [1, 0], [True, True]), ([False, True], [9, 0.5], [False, True]):
        dictionary, _ = nystrom.append(dictionary, points, jnp.array(keep))
        statistics = nystrom.update(statistics, dictionary, points, jnp.array(rewards, float), jnp.array(present))
    covariance = np.linalg.inv(np.eye(2) + np.array([[1.270671, 0.342081], [0.342081, 0.864665]]))
    expected = covariance @ [1.183940, 0.464937], covariance.diagonal()
    np.testing.assert_allclose(
        jax.jit(type(statistics.model).predict)(statistics.model, np.eye(2, 4)), expected, atol=1e-6
    )
    np.testing.assert_allclose(
        nystrom.posterior(dictionary, statistics.model, points[1]), [0.330026, 0.481340], atol=1e-6
    )


@pytest.mark.parametrize(("samples", "capacity"), [(45, 48), mark_slow(6, 48), mark_slow(140, 150)])
def test_a_batch_of_full_dictionaries_gives_exact_regression(samples, capacity, float64, random):
    points, rewards = random.normal(size=(3, samples, 4)), random.normal(size=(3, samples))
    queries, kernel = random.normal(size=(5, 4)), kernels.Gaussian(0.5)

    def predict(points, rewards, ridge):
        dictionary, _ = nystrom.append(nystrom.Dictionary.empty(kernel, 4, capacity), points, tolerance=1e-10)
        statistics = nystrom.update(nystrom.Statistics.empty(capacity, ridge), dictionary, points, rewards)
        return jnp.stack(nystrom.posterior(dictionary, statistics.model, queries, ridge))

    def predict_exactly(points, rewards, ridge):
        cross = kernel(points, queries)
        solved = jnp.linalg.solve(kernel(points, points) + ridge * jnp.eye(samples), cross)
        return jnp.stack([rewards @ solved, (1 - (cross * solved).sum(0)) / ridge])

    def compute_value_and_gradient(function):
        total = jax.value_and_grad(lambda ridge, *data: jnp.sin(function(*data, ridge)).sum())
        return jax.jit(jax.vmap(total, (None, 0, 0)))(0.3, points, rewards)

    np.testing.assert_allclose(
        compute_value_and_gradient(predict), compute_value_and_gradient(predict_exactly), atol=1e-9
    )


def test_duplicates_are_skipped_and_a_full_dictionary_counts_rejections():
    points = jnp.array([[0.0], [0.0], [1e-3], [1.0], [1.0], [2.0], [3.0], [0.0]])
    dictionary, rejected_count = nystrom.append(nystrom.Dictionary.empty(kernels.Gaussian(), 1, 2), points)
    assert (dictionary.points.tolist(), rejected_count) == ([[0], [1]], 2)


def test_leverage_sampling_keeps_points_at_their_rates():
    uniforms = (np.arange(1000) + 0.5) / 1000
    assert [nystrom.leverage_sample(variance, uniforms, 4.0).sum() for variance in (0.0, 0.1, 0.5)] == [0, 400, 1000]


def test_updates_equal_a_fit(float64, random):
    features, rewards = random.normal(size=(7, 4)), random.normal(size=7)

    @jax.jit
    def fit_and_update(features, rewards):
        fitted, log_det = RidgeModel.fit(compute_moments(features, rewards), 0.3)
        updated = RidgeModel.prior(4, 0.3).update(features[:6], rewards[:6]).update(features[6], rewards[6])
        return updated.predict(features), fitted.predict(features), log_det

    updated, fitted, log_det = fit_and_update(features, rewards)
    np.testing.assert_allclose(updated, fitted, atol=1e-12)
    assert log_det == pytest.approx(np.linalg.slogdet(np.eye(4) + features.T @ features / 0.3)[1])


@pytest.mark.parametrize("inner", [1, 5, 40])
def test_matmul_equals_numpy(inner, random):
    for left, right in [
        ((inner,), (inner,)),
        ((3, inner), (inner,)),
        ((inner,), (inner, 2)),
        ((3, inner), (inner, 2)),
        ((1, inner), (inner, 2)),
    ]:
        left, right = random.normal(size=left).astype("f4"), random.normal(size=right).astype("f4")
        np.testing.assert_allclose(jax.jit(matmul)(left, right), left @ right, atol=1e-5)


@pytest.mark.parametrize(("left", "right"), [((40,), (40, 50)), ((1, 40), (40, 50)), ((50, 40), (40,))])
def test_matmul_lowers_no_dot_with_a_vector(left, right):
    """JAX 0.12 compiles those to scalar loops on a CPU."""
    equations = jax.make_jaxpr(matmul)(np.ones(left), np.ones(right)).eqns
    shapes = [equation.outvars[0].aval.shape for equation in equations if equation.primitive.name == "dot_general"]
    assert all(len(shape) == 2 and min(shape) > 1 for shape in shapes)
