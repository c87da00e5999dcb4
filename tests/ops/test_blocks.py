"""The matrices that are stored in blocks, against dense NumPy. The blocks are small, so that there are many."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from threadpoolctl import threadpool_limits

from jaxbandits.ops import get_row, repeat_rows, set_row
from jaxbandits.ops.cholesky import CholeskyFactor
from jaxbandits.ops.versioned_ridge import MAX_UPDATE_SIZE, Statistics, count_max_blocks
from tests.helpers import mark_slow

pytestmark = pytest.mark.usefixtures("float64")

BLOCK_SIZE = 12
CAPACITY = 16 * BLOCK_SIZE - 5


@pytest.fixture(autouse=True, params=[1, mark_slow(4)], ids="groups of {}".format)
def _use_small_blocks(request, monkeypatch):
    """A GPU multiplies by groups of several blocks."""
    monkeypatch.setattr("jaxbandits.ops.blocks._choose_group_size", lambda _: request.param)
    for module in ("cholesky", "versioned_ridge"):
        monkeypatch.setattr(f"jaxbandits.ops.{module}.MAX_BLOCK_SIZE", BLOCK_SIZE)
    with threadpool_limits(1, "blas"):
        yield


def test_cholesky_factor_solves_like_a_dense_one_at_every_size():
    random = np.random.default_rng(0)
    lower = np.linalg.cholesky(np.cov(random.normal(size=(CAPACITY, 2 * CAPACITY))))
    right_sides = random.normal(size=(3, CAPACITY))

    def append_row(factor, entry):
        factor = factor.append_row(*entry)
        return factor, factor.solve(right_sides)

    # Each row is offered twice, and appended the first time only.
    entries = np.tril(lower, -1).repeat(2, 0), lower.diagonal().repeat(2), np.tile([True, False], CAPACITY)
    _, solutions = lax.scan(append_row, CholeskyFactor.empty(CAPACITY), entries)
    expected = np.linalg.solve(lower, right_sides.T).T * np.tri(CAPACITY).repeat(2, 0)[:, None]
    np.testing.assert_allclose(solutions, expected, atol=1e-10)


def test_retained_versions_keep_their_predictions_while_blocks_are_reused():
    random, update_count, client_count, ridge = np.random.default_rng(0), 300, 3, 0.7
    feature_counts = np.minimum(np.arange(update_count, dtype=np.int32), CAPACITY)
    features = random.normal(size=(update_count, MAX_UPDATE_SIZE, CAPACITY))
    features *= np.arange(CAPACITY) < feature_counts[:, None, None]
    rewards, queries = random.normal(size=features.shape[:2]), random.normal(size=(2, CAPACITY))
    is_present = random.random(rewards.shape) < 0.7
    clients = random.choice(client_count, update_count, p=[0.8, 0.17, 0.03]).astype(np.int32)

    def sync_client(carry, entry):
        (statistics, versions), (client, *samples, feature_count) = carry, entry
        prediction = statistics.model.replace(version=get_row(versions, client)).predict(jnp.asarray(queries))
        required_count = statistics.count_required_blocks(jnp.maximum(feature_count, 1))
        statistics = statistics.add_samples(*samples, feature_count, versions)
        version = statistics.model.version
        max_index = jnp.maximum(version.snapshot_indices.max(), version.page_indices.max())
        return (statistics, set_row(versions, client, version)), (
            prediction,
            max_index,
            required_count,
            version.page_count,
        )

    initial = Statistics.empty(CAPACITY, ridge, count_max_blocks(CAPACITY, client_count))
    carry = initial, repeat_rows(initial.model.version, client_count)
    _, outputs = lax.scan(sync_client, carry, (clients, features, rewards, is_present, feature_counts))
    (means, variances), max_indices, required_counts, page_counts = jax.tree.map(np.asarray, outputs)
    assert (max_indices < required_counts).all()
    assert page_counts.max() == 4

    gram, response = ridge * np.eye(CAPACITY), np.zeros(CAPACITY)
    expected = [(np.zeros(2), np.square(queries).sum(1) / ridge)] * client_count
    for update, client in enumerate(clients):
        np.testing.assert_allclose([means[update], variances[update]], expected[client], atol=1e-9)
        present = features[update, is_present[update]]
        gram, response = gram + present.T @ present, response + rewards[update, is_present[update]] @ present
        solved = np.linalg.solve(gram, queries.T)
        expected[client] = response @ solved, (queries.T * solved).sum(0)
