import itertools

import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import arms, theory
from tests import cases

LOWER_BOUND_ARMS = arms.LowerBoundInstance(5, 0.05)


def test_gaps_match_reference_values():
    gaps = theory.quantile_gaps(jb.OneBitQuantile(epsilon=0.02), LOWER_BOUND_ARMS)
    np.testing.assert_allclose([gaps.instance, *gaps.arms], [0.021526] * 2 + [0.014618] * 4, atol=1e-6)
    for upper in 1, 10**4:
        gaps = theory.quantile_gaps(jb.OneBitQuantile(upper=upper), cases.QUANTILE_B)
        np.testing.assert_allclose(gaps.arms, [0.033301, 0.030149, 0.061301, 0.091311, 0.119745], atol=1e-6)
        assert (gaps.acceptable.tolist(), gaps.solvable) == ([True] + [False] * 4, True)
    limit = theory.quantile_gaps(jb.OneBitQuantile(0.6, 1e-6), LOWER_BOUND_ARMS, limit=True)
    np.testing.assert_allclose(limit.arms[1:], 0.4 * 0.05 / (4 / 3 + 0.05), rtol=1e-9)


def test_equal_bernoulli_arms_are_unsolvable():
    algorithm, instance = jb.OneBitQuantile(epsilon=0.1), arms.Bernoulli([0.5, 0.5])
    assert not theory.quantile_gaps(algorithm, instance).solvable
    assert theory.quantile_upper_bound(algorithm, instance) == np.inf


@pytest.mark.parametrize("seed", range(6))
def test_gaps_match_enumeration_of_competitor_sets(seed):
    rng = np.random.default_rng(seed)
    q, resolution = rng.choice([0.3, 0.5, 0.8]), 1 + seed % 3
    instance = arms.Uniform(rng.uniform(0, 0.3, 4), rng.uniform(0.5, 1, 4))
    gaps = theory.quantile_gaps(jb.OneBitQuantile(q, 0.05, resolution=resolution), instance)
    step, widths = 0.05 / (resolution + 1), np.linspace(0, min(q, 1 - q), 20_001)[:, None]
    low, high = (
        np.maximum(instance.upper_quantile(q - widths), 0),
        np.minimum(instance.quantile(np.minimum(q + widths, 1)), 1),
    )

    def find_max_width(condition):
        return widths[condition, 0].max(initial=0)

    expected = np.array([find_max_width(high[:, k] <= low.max(1) - step) for k in range(4)])
    unacceptable_arms = np.flatnonzero(~gaps.acceptable)
    for k in np.flatnonzero(gaps.acceptable):
        candidate_gaps = []
        for excluded in itertools.chain.from_iterable(
            itertools.combinations(unacceptable_arms, n) for n in range(len(unacceptable_arms) + 1)
        ):
            max_competitor = np.delete(high, [k, *excluded], axis=1).max(1, initial=-np.inf)
            candidate_gaps.append(
                min([find_max_width(low[:, k] >= max_competitor - resolution * step), *expected[list(excluded)]])
            )
        expected[k] = max(candidate_gaps)
    np.testing.assert_allclose(gaps.arms, expected, atol=3e-5)
    assert gaps.instance == pytest.approx(gaps.arms[gaps.acceptable].max(), abs=1e-12)


def test_pull_bounds_match_reference_values():
    algorithm = jb.OneBitQuantile(epsilon=0.02, search="walk")
    assert theory.quantile_lower_bound(algorithm, LOWER_BOUND_ARMS) == pytest.approx(214.6, abs=0.05)
    assert np.isnan(theory.quantile_lower_bound(algorithm.replace(epsilon=0.1), LOWER_BOUND_ARMS))
    assert np.isnan(theory.quantile_lower_bound(algorithm, arms.LowerBoundInstance(5, 0.1)))
    # Both gaps are resolved in round 6. Five rounds cost 4,665,640 pulls, and each costs over 4 times the previous.
    assert 4 < theory.quantile_upper_bound(algorithm, LOWER_BOUND_ARMS) / 4_665_640 < 5
