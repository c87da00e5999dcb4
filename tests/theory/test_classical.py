import pytest

from jaxbandits import theory
from tests.cases import TEN_ARMS


@pytest.mark.parametrize(("means", "expected"), [(TEN_ARMS, 5.676), ([0.5, 1], 0)])
def test_lai_robbins_constant_matches_reference_value(means, expected):
    assert theory.lai_robbins_constant(means) == pytest.approx(expected, rel=1e-4)


def test_lai_robbins_constant_rejects_mean_above_1():
    with pytest.raises(ValueError, match="means must be"):
        theory.lai_robbins_constant([0.5, 2])


def test_tsallis_inf_regret_matches_formula():
    assert theory.tsallis_inf_regret(4, 25) == 41
