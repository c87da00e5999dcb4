from math import log, sqrt

import numpy as np
import pytest

from jaxbandits import theory
from tests import cases
from tests.helpers import create_bernoulli_environment

EQUAL_ARM_SETS = cases.create_corruption_b(False)
UNEQUAL_ARM_SETS = cases.create_corruption_b(True)
HORIZON = 10**5


def test_coefficient_of_corruption_in_each_order():
    def compute_slope(order, environment, **options):
        return order(environment, HORIZON, 1000, **options) / 1000 - order(environment, HORIZON, 0, **options) / 1000

    assert compute_slope(theory.draa_regret_order, UNEQUAL_ARM_SETS) == pytest.approx(5 / 3)
    assert compute_slope(theory.draa_regret_order, UNEQUAL_ARM_SETS, estimator="naive") == pytest.approx(5)
    assert compute_slope(theory.draa_regret_order, EQUAL_ARM_SETS) == pytest.approx(1)
    assert compute_slope(theory.barbar_regret_order, UNEQUAL_ARM_SETS) == pytest.approx(6)
    assert compute_slope(theory.cbarc_regret_order, EQUAL_ARM_SETS) == pytest.approx(5)
    assert compute_slope(theory.ma_barbat_regret_order, EQUAL_ARM_SETS) == pytest.approx(1)


def test_bounds_match_hand_computed_values_for_two_arms():
    environment, log_horizon = create_bernoulli_environment([0.5, 0.75], num_agents=3), log(HORIZON)
    assert theory.draa_regret_order(environment, HORIZON) == pytest.approx(8 * log_horizon * log(60 * log_horizon))
    assert theory.barbar_regret_order(environment, HORIZON) == pytest.approx(12 * log_horizon * log(20 * log_horizon))
    assert theory.cbarc_regret_order(environment, HORIZON) == pytest.approx(8 * log_horizon * log(log_horizon))
    assert theory.ma_barbat_regret_order(environment, HORIZON) == pytest.approx(4 * log(3 * HORIZON) ** 2)
    assert theory.co_ucb_regret_order(environment, HORIZON) == pytest.approx(4 * log_horizon)
    assert theory.tsallis_inf_observed_regret(2, HORIZON) == pytest.approx(2 * sqrt(2e5) + 20 * log_horizon + 16)


def test_tsallis_inf_bound_matches_reference_value():
    assert theory.tsallis_inf_stochastic_regret(EQUAL_ARM_SETS, HORIZON) / 5 == pytest.approx(3681, abs=0.5)


def test_bounds_reject_unsupported_arguments():
    with pytest.raises(ValueError, match="equal arm sets"):
        theory.ma_barbat_regret_order(UNEQUAL_ARM_SETS, HORIZON)
    with pytest.raises(ValueError, match="corruption must be"):
        theory.draa_regret_order(EQUAL_ARM_SETS, HORIZON, -1)
    with pytest.raises(ValueError, match="one best arm"):
        theory.tsallis_inf_stochastic_regret(create_bernoulli_environment(np.ones(2)), HORIZON)
