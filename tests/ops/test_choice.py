import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandits import ops


def test_masked_argmax_returns_the_top_allowed_score_and_the_lowest_rank():
    random = np.random.default_rng(0)
    scores = random.choice([-np.inf, -1, 0, 1, np.inf], (500, 7)).astype("f4")
    allowed = (random.random((500, 7)) < 0.4) | np.eye(7, dtype=bool)[random.integers(7, size=500)]
    order = ops.draw_tie_order(ops.RandomStream.from_key(jax.random.key(0), "test"), 7)
    for row, mask, arm in zip(
        scores, allowed, jax.vmap(ops.masked_argmax, (0, 0, None))(scores, allowed, order), strict=True
    ):
        assert arm == min(np.flatnonzero(mask), key=lambda k: (-row[k], order[k]))


def test_nan_is_reported_unless_its_arm_is_masked():
    scores, order = jnp.array([jnp.nan, 1, 2]), jnp.arange(3)
    assert ops.masked_argmax(scores, jnp.array([False, True, True]), order) == 2
    assert (
        ops.masked_argmax(scores, jnp.array([True, True, False]), order)
        == ops.sample_categorical(scores, 0.5)
        == ops.NAN_CHOICE
    )


@pytest.mark.parametrize("size", [3, 100])
def test_take_equals_indexing(size):
    np.testing.assert_array_equal(ops.take(jnp.arange(size) * 2, jnp.array([2, 0, size - 1])), [4, 0, 2 * size - 2])


def test_sample_categorical_gives_each_entry_its_share_of_the_unit_interval():
    grid = (jnp.arange(10_000.0) + 0.5) / 10_000
    drawn = jax.vmap(ops.sample_categorical, (None, 0))(jnp.array([0, 1, 0, 6, 3, 0.0]), grid)
    assert np.bincount(drawn, minlength=6).tolist() == [0, 1000, 0, 6000, 3000, 0]


def test_sample_categorical_resolves_a_tiny_weight_after_a_large_one():
    weights = jnp.array([1, 1e-9])
    assert [ops.sample_categorical(weights, jnp.array(u)) for u in (5e-10, 2e-9)] == [1, 0]


def test_masked_softmax_has_finite_gradients_and_none_for_a_masked_arm():
    logits, allowed = jnp.array([1.0, 1.0, 100.0]), jnp.array([True, True, False])
    assert ops.masked_softmax(logits, allowed).tolist() == [0.5, 0.5, 0]
    assert jax.grad(lambda x: jnp.log(ops.masked_softmax(x, allowed)[0]))(logits).tolist() == [0.5, -0.5, 0]


@pytest.mark.parametrize(
    ("losses", "batch", "expected"), [([0, 1], 1, [0.780048, 0.219952]), ([0, 1, 3], 4, [0.572867, 0.301493, 0.125640])]
)
@pytest.mark.parametrize("shift", [0, 1000])
def test_tsallis_weights_equal_known_values(losses, batch, expected, shift):
    padded, allowed = jnp.array([-50.0, *losses]) + shift, jnp.arange(len(losses) + 1) > 0
    np.testing.assert_allclose(ops.compute_tsallis_weights(padded, 2 / batch**0.5, allowed), [0, *expected], atol=1e-6)


@pytest.mark.parametrize("size", [2, 64, 1000, 65_536])
@pytest.mark.parametrize("spread", [0.1, 10, 300, 1e4])
def test_tsallis_weights_solve_their_equation(size, spread):
    losses = spread * np.random.default_rng(0).random(size) ** 0.2
    losses[0] = 0
    weights = np.asarray(ops.compute_tsallis_weights(jnp.array(losses), 2.0, jnp.ones(size, bool)), float)
    np.testing.assert_allclose(weights, (losses + weights[0] ** -0.5) ** -2, rtol=1e-3)
