import jax.numpy as jnp
import numpy as np
from scipy.special import rel_entr

from jaxbandits import ops
from tests.reference.classical import compute_kl_upper_bound


def test_kl_at_zero_and_one():
    values = np.array([0, 1e-7, 0.3, 0.9, 1])
    p, q = np.meshgrid(values, values)
    expected = rel_entr(p, q) + rel_entr(1 - p, 1 - q)
    np.testing.assert_allclose(ops.bernoulli_kl(jnp.array(p), jnp.array(q)), expected, rtol=1e-5, atol=1e-7)


def test_kl_is_accurate_for_close_means():
    np.testing.assert_allclose(ops.bernoulli_kl(jnp.array(0.5), jnp.array(0.5 + 2**-13)), 2 * 2.0**-26, rtol=2e-3)


def test_upper_bound_at_zero_and_one():
    levels = jnp.array([0, 1e-6, 0.1, 3, 200])
    np.testing.assert_allclose(ops.bernoulli_kl_upper(jnp.zeros(5), levels), -np.expm1(-levels), rtol=1e-5)
    assert (ops.bernoulli_kl_upper(jnp.ones(5), levels) == 1).all()


def test_upper_bound_equals_bisection():
    small = np.geomspace(1e-7, 0.5, 25)
    mean, level = (axis.astype("f4") for axis in np.meshgrid(np.r_[small, 1 - small], np.geomspace(1e-9, 50, 60)))
    expected = np.vectorize(compute_kl_upper_bound)(mean.astype(float), level.astype(float), 1e-12)
    np.testing.assert_allclose(ops.bernoulli_kl_upper(jnp.array(mean), jnp.array(level)), expected, atol=1e-6, rtol=0)
