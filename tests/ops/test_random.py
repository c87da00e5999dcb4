import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from scipy import special, stats

from jaxbandits import ops
from jaxbandits.ops import samplers
from jaxbandits.ops.random import normals_from_bits, uniform_from_bits
from tests.helpers import SIGNIFICANCE_LEVEL
from tests.reference.draws import ReferenceDraws

DRAWS = ops.RandomStream.from_key(ops.run_key(1, 2), "environment")
INDICES = jnp.arange(400_000)


def test_threefry_equals_jax():
    key, counter = np.split(np.random.default_rng(0).integers(2**32, size=2002, dtype=np.uint32), [2])
    actual = ops.threefry(tuple(jnp.asarray(key)), tuple(jnp.asarray(counter).reshape(2, -1)))
    np.testing.assert_array_equal(np.concatenate(actual), threefry_2x32(jnp.asarray(key), jnp.asarray(counter)))


def test_run_keys_are_folded_seeds_of_64_bits():
    data = jax.random.key_data
    np.testing.assert_array_equal(data(ops.run_key(5, 7)), data(jax.random.fold_in(jax.random.key(5), 7)))
    assert (data(ops.run_key(2**32 + 5, 7)) != data(ops.run_key(5, 7))).all()


def test_a_draw_depends_on_its_address_alone():
    table = DRAWS.select_round(9).select_agent(jnp.arange(4)[:, None]).bits("reward", jnp.arange(6)[None, :])
    assert (int(table[0][3, 5]), int(table[1][3, 5])) == ReferenceDraws(1, 2).bits("reward", 9, 3, 5)


@pytest.mark.parametrize(
    "neighbour",
    [
        lambda: DRAWS.select_round(1).uniform("a", INDICES),
        lambda: DRAWS.select_agent(1).uniform("a", INDICES),
        lambda: DRAWS.uniform("b", INDICES),
        lambda: DRAWS.uniform("a", INDICES + 1),
        lambda: ops.RandomStream.from_key(ops.run_key(1, 3), "environment").uniform("a", INDICES),
        lambda: ops.RandomStream.from_key(ops.run_key(1, 2), "learner").uniform("a", INDICES),
    ],
)
def test_neighbouring_addresses_are_independent_uniforms(neighbour):
    cells, *_ = np.histogram2d(np.asarray(DRAWS.uniform("a", INDICES)), np.asarray(neighbour()), 16, [[0, 1], [0, 1]])
    assert stats.chisquare(cells.ravel()).pvalue > SIGNIFICANCE_LEVEL


def test_extreme_bits_stay_in_range():
    bits = jnp.array([0, 1, 2**31, 2**32 - 1], jnp.uint32)
    assert ((uniform_from_bits(bits) > 0) & (uniform_from_bits(bits) < 1)).all()
    assert np.abs(normals_from_bits((bits[:, None], bits[None, :]))).max() < 6.7


def test_normals_are_standard_and_independent():
    pair = special.ndtr(np.asarray(normals_from_bits(DRAWS.bits("normal", INDICES)), float))
    assert stats.kstest(pair.ravel(), "uniform").pvalue > SIGNIFICANCE_LEVEL
    assert stats.chisquare(np.histogram2d(*pair, 16, [[0, 1], [0, 1]])[0].ravel()).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(("a", "b"), [(1, 1), (0.5, 0.5), (1, 1e4), (1e6, 1e6), (2, 5), (0.3, 40), (300, 1.5)])
def test_beta_passes_a_goodness_of_fit_test(a, b):
    draws = np.asarray(ops.beta(jax.random.key(0), a, b, (500_000,)), float)
    assert stats.kstest(draws, stats.beta(a, b).cdf).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("shape", [1, 1.3, 2, 3, 7, 50, 1e4, 1e8])
def test_gamma_quantiles_have_the_stated_accuracy(shape):
    normal = np.linspace(-5.2, 5.2, 999)
    gamma = shape * np.exp(np.asarray(samplers._log_relative_gamma(jnp.array(normal), jnp.array(1 / shape)), float))
    tail = np.where(normal < 0, special.gammainc(shape, gamma), special.gammaincc(shape, gamma))
    np.testing.assert_allclose(tail, special.ndtr(-np.abs(normal)), atol=2e-5, rtol=0)
    if shape < 1e6:  # SciPy's own far tails are not accurate beyond this.
        np.testing.assert_allclose(tail, special.ndtr(-np.abs(normal)), rtol=0.01)


def test_run_key_takes_traced_and_array_seeds():
    expected = jax.random.key_data(ops.run_key(5, 7))
    for key in (
        jax.jit(ops.run_key)(5, 7),
        ops.run_key(jnp.asarray(5), 7),
        ops.run_key(np.array([0, 5], np.uint32), 7),
    ):
        np.testing.assert_array_equal(jax.random.key_data(key), expected)


@pytest.mark.parametrize(
    ("seed", "run", "name"),
    [(-1, 0, "seed"), (2**64, 0, "seed"), (np.arange(3), 0, "seed"), (0, 0.5, "run"), (0, np.int64(2**32), "run")],
)
def test_run_key_rejects_invalid_numbers(seed, run, name):
    with pytest.raises(ValueError, match=f"{name} must be an integer"):
        ops.run_key(seed, run)
