import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.ops import RandomStream, binomial, indices, multinomial
from tests.helpers import SIGNIFICANCE_LEVEL

GRID = (np.arange(2**19, dtype=np.float32) + 0.5) / 2**19
sample_binomial = jax.jit(binomial)


@pytest.mark.parametrize("trials", [0, 1, 7, 23, 24, 25, 40, 100, 10**4, 10**6, 2**24 + 1, 2 * 10**9])
def test_the_distribution_function_at_any_size(trials):
    """An even grid of uniforms gives it without sampling error."""
    for mean in 0, 1e-3, 1, 11.9, 12, 12.5, 30, 1e3, trials * 0.3, trials * 0.5, trials * 0.9:
        weight = np.float32(min(mean / max(trials, 1), 1))
        values, counts = np.unique(sample_binomial(GRID, np.int32(trials), weight, 1 - weight), return_counts=True)
        probability = float(weight) / (float(weight) + float(1 - weight))
        rounding = 0.4 * 2e-7 * np.sqrt(trials * min(probability, 1 - probability) * 2)
        error = abs(counts.cumsum() / len(GRID) - stats.binom.cdf(values, trials, probability)).max()
        assert error < (5e-5 if mean >= 11.99 else 1e-6) + rounding + 1 / len(GRID)
        assert 0 <= values[0] <= values[-1] <= trials


def test_tiny_probabilities_are_accurate():
    """A mean of 1e-8, and a probability so near 1 that float32 would round it to 1."""
    uniforms = np.array([2**-32, 0.9e-8, 1.1e-8], np.float32)
    assert sample_binomial(uniforms, np.int32(10), np.float32(1e-9), np.float32(1)).tolist() == [1, 1, 0]
    assert sample_binomial(uniforms, np.int32(10), np.float32(1), np.float32(1e-9)).tolist() == [9, 9, 10]
    assert sample_binomial(uniforms, np.int32(10), np.float32(0), np.float32(0)).tolist() == [0, 0, 0]


def test_multinomial_totals_and_variance():
    weights, trials, agents = np.array([0, 5, 1e-8, 0, 2, 1e-3, 0]), 2 * 10**9, 20_000
    draws = RandomStream.from_key(jb.run_key(0, 0), "test").select_agent(indices(agents))
    counts = np.asarray(jax.jit(multinomial)(draws, jnp.full(agents, trials), np.tile(weights, (agents, 1))), np.int64)
    assert (counts.sum(1) == trials).all()
    assert not counts[:, weights == 0].any()
    for column, probability in zip(counts.T[weights > 0], weights[weights > 0] / weights.sum(), strict=True):
        variance = trials * probability * (1 - probability)
        assert abs(column.mean() - trials * probability) < stats.norm.isf(SIGNIFICANCE_LEVEL) * np.sqrt(
            variance / agents
        )
        assert abs(column.var() / variance - 1) < stats.norm.isf(SIGNIFICANCE_LEVEL) * np.sqrt(
            (2 + 1 / variance) / agents
        )
