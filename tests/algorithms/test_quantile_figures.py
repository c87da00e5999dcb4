"""Statistical replication of an independent implementation, and of the result table of Howard and Ramdas.

Each expected number of pulls is a pair (mean, standard error).
"""

import functools

import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import arms, theory
from tests import cases
from tests.helpers import assert_mean

pytestmark = pytest.mark.slow

GRID_ALGORITHMS = {
    "walk": functools.partial(jb.OneBitQuantile, search="walk"),
    "bisect": functools.partial(jb.OneBitQuantile, search="bisect"),
    "matched": jb.MatchedQuantile,
}

# Both tables have a column for each of GRID_ALGORITHMS.
PULLS_BY_GAMMA_AND_DELTA = {
    (0.05, 0.05): [(4_665_640, 0), (1_596_274, 4164), (99_394, 400)],
    (0.1, 0.05): [(1_094_960, 0), (321_440, 3978), (23_887, 392)],
    (0.025, 0.05): [(20_363_340, 0), (7_858_523, 36_816), (419_979, 3895)],
    (0.0125, 0.05): [(89_108_400, 0), (38_443_986, 257_844), (1_843_149, 20_486)],
    (0.00625, 0.05): [(379_331_620, 0), (182_297_435, 674_620), (7_802_756, 55_717)],
    (0.05, 1e-3): [(6_068_660, 0), (2_281_230, 0), (147_703, 836)],
    (0.05, 1e-6): [(8_525_760, 0), (3_560_060, 0), (238_350, 749)],
    (0.05, 1e-12): [(13_438_640, 0), (6_147_820, 0), (422_305, 0)],
}
PULLS_BY_UPPER = {
    1: [(1_038_100, 13_361), (368_218, 4941), (19_575, 269)],
    10: [(1_174_875, 14_854), (522_714, 6953), (19_385, 267)],
    100: [(1_352_433, 16_750), (764_216, 10_172), (19_621, 271)],
    1000: [(1_517_750, 19_034), (921_067, 12_233), (20_103, 278)],
    10_000: [(1_635_567, 20_288), (1_074_098, 14_226), (19_981, 272)],
}


def assert_pulls_match(algorithm, environment, runs, expected_mean, standard_error):
    """Also check the error rate, and return the mean number of pulls."""
    result = jb.identify(algorithm, environment, runs=runs)
    pulls, errors = result.data.pulls.values[0], result.errors().iloc[0]
    estimate = f"{pulls.mean():,.0f} ± {pulls.std() / np.sqrt(runs):,.0f}"
    print(algorithm, f"{estimate}, expected {expected_mean:,}; wrong answers: {errors.wrong}")
    if standard_error:
        assert_mean(pulls, expected_mean, standard_error)
    else:
        # All independent runs had the same number of pulls, which does not exclude rare exceptions.
        assert (pulls == expected_mean).mean() > 0.99
    assert errors.unfinished == 0
    assert errors.error_rate <= algorithm.delta
    return pulls.mean()


@pytest.mark.parametrize("name", GRID_ALGORITHMS)
def test_grid_algorithms_match_independent_results_on_lower_bound_instances(name):
    column = list(GRID_ALGORITHMS).index(name)
    for (gamma, delta), row in PULLS_BY_GAMMA_AND_DELTA.items():
        algorithm, instance = GRID_ALGORITHMS[name](epsilon=0.4 * gamma, delta=delta), arms.LowerBoundInstance(5, gamma)
        mean_pulls = assert_pulls_match(algorithm, jb.Environment(instance), 10_000, *row[column])
        if gamma <= 0.08:  # The lower bound is not defined for a larger gamma.
            assert mean_pulls > theory.quantile_lower_bound(algorithm, instance)


@pytest.mark.parametrize("name", GRID_ALGORITHMS)
def test_grid_algorithms_match_independent_results_on_cauchy_arms(name):
    column = list(GRID_ALGORITHMS).index(name)
    for upper, row in PULLS_BY_UPPER.items():
        assert_pulls_match(GRID_ALGORITHMS[name](epsilon=0.01, upper=upper), cases.QUANTILE_B, 10_000, *row[column])


LOWER_BOUND_ENVIRONMENT = jb.Environment(arms.LowerBoundInstance(5, 0.05))
UNIFORM_ENVIRONMENT = jb.Environment(arms.Uniform([0.05] + [0] * 9, [1.05] + [1] * 9))


@pytest.mark.parametrize(
    ("algorithm", "environment", "expected_mean", "standard_error"),
    [
        (jb.QuantileElimination(), LOWER_BOUND_ENVIRONMENT, 213_089, 4457),
        (jb.QLUCB(radius="dkw"), LOWER_BOUND_ENVIRONMENT, 184_237, 3886),
        (jb.QLUCB(), LOWER_BOUND_ENVIRONMENT, 51_991, 2078),
        (jb.QuantileElimination(), cases.QUANTILE_B, 28_743, 588),
        (jb.QLUCB(radius="dkw"), cases.QUANTILE_B, 25_718, 601),
        (jb.QLUCB(), cases.QUANTILE_B, 8653, 393),
        # The published results of Howard and Ramdas.
        (jb.QPAC(slack=0.025), UNIFORM_ENVIRONMENT, 104_953, 2266),
        (jb.QLUCB(slack=0.025, radius="dkw"), UNIFORM_ENVIRONMENT, 66_003, 880),
        (jb.QLUCB(slack=0.025), UNIFORM_ENVIRONMENT, 21_968, 409),
    ],
)
def test_sequential_baselines_match_independent_and_published_results(
    algorithm, environment, expected_mean, standard_error
):
    mean_pulls = assert_pulls_match(algorithm, environment, 128, expected_mean, standard_error)
    if environment is LOWER_BOUND_ENVIRONMENT:
        assert mean_pulls > theory.quantile_lower_bound(algorithm, environment)
