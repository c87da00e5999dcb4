"""Contextual tasks and arrival processes."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import datasets

import jaxbandits as jb
from jaxbandits import arrivals, tasks
from jaxbandits.ops import RandomStream
from tests.helpers import SIGNIFICANCE_LEVEL, assert_mean, simulate_final_values

NUM_ROUNDS = 4000


def prepare_instance(task, **components):
    return jb.ContextualEnvironment(task, **components).prepare(NUM_ROUNDS)


def create_draws():
    return RandomStream.from_key(jb.run_key(0, 0), "environment")


@jax.jit
def sample_rounds(task):
    draws = create_draws()
    hidden = task.init(draws)

    def sample_round(time):
        offer = task.offer(hidden, draws.select_round(time))
        return offer, task.reward(offer.means[0], draws.select_round(time))

    return *jax.vmap(sample_round)(jnp.arange(NUM_ROUNDS)), hidden


def sample_task(task):
    """Return the offer of each round, the reward of each round's first arm, and the run's hidden parameters."""
    return jax.tree.map(np.asarray, sample_rounds(prepare_instance(task).task))


def sample_clients(**components):
    instance = prepare_instance(tasks.Linear(1, 1), **components)

    def sample_client(process, time):
        return process.client(time, create_draws().select_round(time), instance.spec.num_agents)

    times = np.arange(NUM_ROUNDS, dtype=np.int32)
    return np.asarray(jax.jit(jax.vmap(sample_client, (None, 0)))(instance.arrivals, times))


def assert_uniform(values):
    assert stats.kstest(np.ravel(values), "uniform").pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(
    ("task", "formula"),
    [
        (tasks.Linear(3, 5, 0.2, region="cube"), lambda u: u),
        (tasks.Cosine(3, 5, 0.2), lambda u: np.cos(3 * u)),
        (tasks.Cubic(3, 4, 0.2, region="sphere"), lambda u: u**3 - 3 * u**2 - u + 3),
        (tasks.Function(3, 5, 0.2, function=lambda x, theta, power=2: (x @ theta) ** power), np.square),
    ],
)
def test_synthetic_task_matches_formula_noise_and_region(task, formula):
    offer, rewards, theta = sample_task(task)
    assert np.linalg.norm(theta) == pytest.approx(1)
    np.testing.assert_allclose(offer.means, formula(offer.arms @ theta), atol=1e-5)
    assert_uniform(stats.norm.cdf((rewards - offer.means[:, 0]) / 0.2))
    norms = np.linalg.norm(offer.arms, axis=2)
    if task.region == "cube":
        assert_uniform((offer.arms * np.sqrt(3) + 1) / 2)
    else:
        assert_uniform((offer.arms[..., 1] / norms + 1) / 2)  # Each coordinate of a uniform direction in 3D is uniform.
    if task.region == "sphere":
        np.testing.assert_allclose(norms, 1, rtol=1e-5)
    if task.region is None:
        assert_uniform(norms**3)
    correlations = np.corrcoef(offer.arms.reshape(NUM_ROUNDS, -1).T)
    assert np.abs(np.triu(correlations, 1)).max() < 5 / np.sqrt(NUM_ROUNDS)


def test_pool_is_sampled_without_replacement_in_uniform_order():
    pool = np.arange(10.0).reshape(5, 2)
    offer, _, _ = sample_task(tasks.Linear(num_arms=3, pool=pool))
    np.testing.assert_array_equal(offer.arms, pool[offer.members])
    orders, counts = np.unique(offer.members, axis=0, return_counts=True)
    assert orders.tolist() == list(map(list, itertools.permutations(range(5), 3)))
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE_LEVEL


def test_deterministic_arrivals_match_expected_sequence():
    assert (sample_clients(num_agents=3, arrivals=arrivals.RoundRobin()) == np.arange(NUM_ROUNDS) % 3).all()
    assert (sample_clients(arrivals=arrivals.Trace([2, 0], repeat=True)) == [2, 0] * (NUM_ROUNDS // 2)).all()


def test_random_arrivals_match_expected_frequencies():
    assert stats.chisquare(np.bincount(sample_clients(num_agents=7), minlength=7)).pvalue > SIGNIFICANCE_LEVEL
    counts = np.bincount(sample_clients(arrivals=arrivals.Weighted([0, 6, 0, 1, 3, 0])), minlength=6)
    assert stats.chisquare(counts[[1, 3, 4]], np.array([0.6, 0.1, 0.3]) * NUM_ROUNDS).pvalue > SIGNIFICANCE_LEVEL


def test_labelled_mean_is_positive_fraction_of_cluster():
    features = np.repeat([[0, 5], [10, 5], [30, 5]], 4, axis=0)
    offer, rewards, _ = sample_task(tasks.Labelled(features, list("ggghgghhhhhh"), 3))
    order = np.argsort(offer.arms[0, :, 0])
    np.testing.assert_allclose(offer.arms[0, order], [[-0.8], [-0.2], [1]], atol=1e-6)
    np.testing.assert_allclose(offer.means[0, order], [0.25, 0.5, 1])
    assert set(rewards) == {0, 1}
    assert_mean(rewards, 7 / 12)


def test_labelled_one_hot_encodes_text_columns():
    table = pd.DataFrame({"cap": list("xxbbff"), "odour": list("nnnnpp"), "veil": "w", "size": ["1", "2", "3"] * 2})
    assert prepare_instance(tasks.Labelled(table, [0, 1, 0, 1, 1, 1], 2)).spec.task.dim == 3 + 2 + 1


@pytest.mark.parametrize("load_dataset", [datasets.load_wine, datasets.load_digits, datasets.load_iris])
def test_labelled_accepts_scikit_learn_datasets(load_dataset):
    """The digits data set has constant columns."""
    task = prepare_instance(tasks.Labelled(*load_dataset(return_X_y=True, as_frame=True))).task
    assert np.linalg.norm(task.centroids, axis=1).max() == pytest.approx(1)
    assert (task.means.min(), len(task.means)) == (0, 20)
    assert task.means.max() > 0.5


@pytest.mark.slow
def test_breast_cancer_matches_scikit_learn_and_is_learnable(tmp_path):
    reference_task = tasks.Labelled(*datasets.load_breast_cancer(return_X_y=True, as_frame=True))
    actual, expected = prepare_instance(tasks.BreastCancer()).task, prepare_instance(reference_task).task
    np.testing.assert_allclose(actual.centroids, expected.centroids, atol=1e-12)
    np.testing.assert_array_equal(actual.means, expected.means)

    metrics = {"max_pulls": lambda snapshot: snapshot.agent_pulls.max()}
    environments = {3: jb.ContextualEnvironment(reference_task, 3)}
    result = jb.simulate(jb.AsyncKernelUCB(), environments, horizon=2000, runs=16, metrics=metrics)
    assert result.data.regret.max() < 0.1 * 2000 * (actual.means.max() - actual.means.mean())
    assert (result.data.max_pulls[..., -1] == result.data.agent_pulls.max("agent")).all()
    result.save(tmp_path / "cancer.nc")
    assert jb.load(tmp_path / "cancer.nc").data.identical(result.data)
    assert [axes.get_ylabel() for axes in result.plot().axes] == ["group regret", "scalars", "messages"]


def create_ratings(num_users=12, num_items=15):
    """Return random ratings, with column names that `Ratings` must match by position."""
    rng = np.random.default_rng(0)
    rows = [
        (f"u{user}", 100 + item, rng.integers(1, 6))
        for user in range(num_users)
        for item in range(num_items)
        if rng.random() < 0.6
    ]
    return pd.DataFrame(rows, columns=["viewer", "film", "stars"])


def test_ratings_offer_exactly_one_positive_item():
    table = create_ratings()
    matrix = table.pivot_table("stars", "viewer", "film", fill_value=0).to_numpy()
    left, singular_values, right = np.linalg.svd(matrix)
    low_rank_matrix = left[:, :3] * singular_values[:3] @ right[:3]
    offer, rewards, _ = sample_task(tasks.Ratings(table, rank=3, num_arms=4))
    assert (offer.means.sum(1) == 1).all()
    assert (rewards == offer.means[:, 0]).all()
    assert stats.chisquare(offer.means.sum(0)).pvalue > SIGNIFICANCE_LEVEL
    assert np.linalg.norm(offer.arms, axis=2).max() <= 1 + 1e-6

    # The inner product of an arm's user and item vectors is its entry of the truncated SVD, up to a common factor.
    products = (offer.arms[..., :3] * offer.arms[..., 3:]).sum(2)
    products *= low_rank_matrix.max() / products.max()
    errors = np.abs(products[..., None] - low_rank_matrix.ravel())
    assert errors.min(2).max() < 1e-4
    users, items = np.unravel_index(errors.argmin(2), low_rank_matrix.shape)
    assert (users == users[:, :1]).all()
    assert ((matrix[users, items] > 2) == offer.means).all()
    assert (np.diff(np.sort(items), axis=1) > 0).all()
    assert len(np.unique(errors.argmin(2))) == matrix.size


def test_ratings_keep_most_frequent_users_and_items():
    extra_rows = pd.DataFrame([("rare", 100, 5), ("u0", 100, 5)], columns=["viewer", "film", "stars"])
    task = tasks.Ratings(pd.concat([create_ratings(), extra_rows]), rank=2, num_arms=3, max_users=12, max_items=10)
    assert prepare_instance(task).task.item_orders.shape == (12, 10)


def test_ratings_keep_last_duplicate():
    rows = [("a", 1, 5), ("a", 2, 1), ("b", 2, 5), ("b", 3, 4), ("a", 1, 1), ("a", 3, 3)]
    assert sorted(prepare_instance(tasks.Ratings(rows, rank=1, num_arms=2)).task.positive_counts) == [1, 2]


FEATURES, CLASSES = np.arange(12.0).reshape(6, 2), [0, 1] * 3


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (tasks.Labelled(np.where(FEATURES == 5, np.nan, FEATURES), CLASSES, 2), "nan in row 2, column 1"),
        (tasks.Labelled([[1], [2], [3], ["?"], [5], [6]], CLASSES, 2), r"'\?' in row 3"),
        (tasks.Labelled(np.ones((6, 2)), CLASSES, 2), "every column .* is constant"),
        (tasks.Labelled(FEATURES, ["a"] * 6, 2), "single class 'a'"),
        (tasks.Labelled(FEATURES, list("abcabc"), 2), "positive must be one of the classes"),
        (tasks.Labelled(FEATURES, [0, 1, np.nan, 0, 1, 0], 2), "missing in row 2"),
        (tasks.Labelled(FEATURES, [0, 1], 2), "each of 6 rows"),
        (tasks.Labelled(FEATURES, CLASSES), "6 distinct rows, fewer than num_arms=20"),
        (tasks.Labelled("table.csv", CLASSES), "must be a table"),
        (tasks.Ratings(FEATURES), "a user, an item and a rating"),
        (tasks.Ratings([(1, 1, 5), (1, 2, "good")]), "row 1 of Ratings.table"),
        (tasks.Ratings(create_ratings(), rank=12), "rank must be below"),
        (tasks.Ratings(create_ratings(), rank=2, threshold=5), "no user"),
        (tasks.Cosine(), "Cosine.dim must be .* from 1 to 4,096"),
        (tasks.Cosine(3, theta=[1, 0]), "number of dimensions"),
        (tasks.Cosine(3, noise=-1), "noise must be"),
        (tasks.Linear(pool=FEATURES), "fewer than num_arms"),
        (tasks.Linear(num_arms=2, pool=FEATURES * np.nan), "pool must be finite"),
        (tasks.Function(2, function=lambda x: x), "must return a scalar"),
        (tasks.Function(2, function=lambda x: 1 if x[0] > 0 else 0), "no Python `if`"),
        (tasks.Cosine, r"task must be a \w+ such as"),
    ],
)
def test_prepare_rejects_invalid_task(task, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepare_instance(task)


@pytest.mark.parametrize(
    ("process", "num_agents", "message"),
    [
        (arrivals.Weighted([0, 0]), None, "not all be 0"),
        (arrivals.Weighted([1, 2]), 3, "number of agents"),
        (arrivals.Trace([0, 1]), None, "covers 2 rounds"),
        (arrivals.Trace([0, 2], repeat=True), 2, "below num_agents=2"),
    ],
)
def test_prepare_rejects_invalid_arrivals(process, num_agents, message):
    with pytest.raises(ValueError, match=message):
        prepare_instance(tasks.Cosine(2), num_agents=num_agents, arrivals=process)


def test_simulate_rejects_nan_mean_reward():
    environment = jb.ContextualEnvironment(tasks.Function(2, 3, function=lambda x: jnp.log(x[0] + 0.8)))
    with pytest.raises(ValueError, match=r"not finite in round \d+ of run \d+; check the task's function"):
        simulate_final_values(jb.NLinUCB(), environment, 200)


@pytest.mark.slow
def test_ratings_are_learnable_and_long_text_column_is_saved(tmp_path):
    table = create_ratings(200, 100).assign(stars=lambda rows: np.where(rows.film < 110, 5, 1))
    result = jb.simulate(jb.NLinUCB(), jb.ContextualEnvironment(tasks.Ratings(table)), horizon=500, runs=8)
    assert result.data.regret.max() < 0.5 * 500  # A uniform policy has a regret of 0.95 per round.
    result.save(tmp_path / "ratings.nc")
    loaded = jb.load(tmp_path / "ratings.nc")
    users = loaded.settings["environment"]["task"]["table"]["values"][0]
    assert np.take(users["texts"], loaded.data[users["codes"]["variable"]]).tolist() == table.viewer.tolist()
