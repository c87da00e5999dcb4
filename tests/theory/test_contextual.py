import itertools

import numpy as np
import pytest

from jaxbandits import kernels, theory


def test_information_gain_of_orthogonal_points():
    assert theory.information_gain(kernels.Linear(), 2 * np.eye(3), ridge=0.5) == pytest.approx(1.5 * np.log(9), 1e-12)
    with pytest.raises(ValueError, match="ridge must be"):
        theory.information_gain(kernels.Linear(), np.eye(3), ridge=0)


@pytest.mark.parametrize("seed", range(3))
def test_max_information_gain_brackets_exhaustive_maximum(seed):
    points, kernel = np.random.default_rng(seed).normal(size=(5, 2)), kernels.Gaussian(0.3)
    selections = itertools.combinations_with_replacement(points, 4)
    maximum = max(theory.information_gain(kernel, np.array(selection), 0.2) for selection in selections)
    low, high = theory.max_information_gain(kernel, points, 4, 0.2)
    assert (1 - 1 / np.e) * high <= low <= maximum + 1e-12 <= high


def test_constants_and_orders_match_hand_computed_values():
    constants = theory.async_kernel_ucb_theory(10, 1000, 10, 0.01, noise_scale=0.1)
    oversampling = 56 * np.log(2 * np.sqrt(2) * 20_000)
    alpha = 1 + np.sqrt(2) + 0.2 * (np.sqrt(1.3) + np.sqrt(6)) * np.sqrt(10 + np.log(20))
    assert constants == pytest.approx((oversampling, alpha, 370.8 * oversampling, 24_200))
    assert theory.kernel_orders(3, 100, 2) == (30, 108)
    assert theory.linear_orders(2, 100, 4, asynchronous=False) == pytest.approx((20 * np.log(100), 64))
