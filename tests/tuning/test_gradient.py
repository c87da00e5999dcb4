"""The table of `gradient`: its text, its sweeps and its figure."""

import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from tests.helpers import create_bernoulli_environment

TWO_ARMS = create_bernoulli_environment([0.6, 0.4])
OPTIONS = {"horizon": 200, "runs": 1024}


def create_table(**columns):
    defaults = {"value": 1.0, "estimator": "score", "sample_count": 1000, "messages": 0.0, "messages_se": 0.0}
    return jb.Gradient(columns | defaults | columns, pd.Index(["a", "b"], name="parameter"))


def get_tangents(figure):
    """Return the lines of the first panel that have no markers, as arrays [3, 2]."""
    return [line.get_xydata() for line in figure.axes[0].lines if line.get_marker() == "None"]


def test_text_has_standard_errors_and_marks_derivatives_that_may_be_zero():
    table = create_table(regret=[3.52, 213.0], regret_se=[0.05, 190.0])
    for text in (repr(table), table._repr_html_()):
        assert "3.520 ± 0.050" in text
        assert "0.050 (?)" not in text
        assert "213 ± 190 (?)" in text
        assert "cannot be told from 0" in text
        assert "All estimates are 0 for messages" in text
    assert "3.520 ± 0.050" in repr(table.loc[["a"]])
    assert "cannot be told" not in repr(table.loc[["a"]])


def test_intervals_widen_with_few_samples():
    table = create_table(regret=3.0, regret_se=1.0, sample_count=[1000, 2]).compute_intervals()
    np.testing.assert_allclose(table.high - 3, [1.962, 12.706], atol=1e-3)  # Quantiles of Student's t.
    assert table.is_nonzero.tolist() == [True, False]


def test_derived_tables_print_like_any_other():
    table = create_table(regret=[1.0, 2.0], regret_se=0.1)
    for derived in (table[["regret", "regret_se"]], table.T, table.describe(), table.isna()):
        assert "regret_se" in repr(derived)
    with pytest.raises(ValueError, match="plot needs a Sweep"):
        table.plot()


def test_sweep_has_the_mean_and_the_derivative_of_each_point():
    values = [0.25, 1.0, 8.0]
    table = jb.gradient(jb.UCB(jb.Sweep(values)), TWO_ARMS, **OPTIONS)
    assert list(table.index) == [(value, "exploration") for value in values]
    row, expected = table.loc[1.0, "exploration"], jb.expected(jb.UCB(1.0), TWO_ARMS, **OPTIONS)
    assert row.regret == jb.gradient(jb.UCB(1.0), TWO_ARMS, **OPTIONS).regret.item()
    assert row.regret_mean == pytest.approx(float(expected.regret))
    assert row.regret_mean_se == pytest.approx(float(expected.standard_errors["regret"]))

    figure = table.plot()
    assert figure.axes[0].get_xscale() == "log"
    for row, (left, middle, right) in zip(table.itertuples(), get_tangents(figure), strict=True):
        assert middle == pytest.approx((row.value, row.regret_mean))
        assert (right[1] - left[1]) / np.log(right[0] / left[0]) == pytest.approx(row.value * row.regret)


def test_mapped_sweep_of_an_environment_is_differentiated_by_its_field():
    """`Uniform` on means a < b has the expected regret T (b - a) / 2."""
    gap = jb.Sweep([0.2, 0.4], name="gap")
    environment = create_bernoulli_environment([0.3, gap.map(lambda value: 0.3 + value)])
    table = jb.gradient(jb.Uniform(), environment, horizon=jb.Sweep([100, 200]), smoothing=0.01)
    assert table.index.names == ["gap", "horizon", "parameter"]
    gaps, horizons = (table.index.get_level_values(name).to_numpy() for name in ("gap", "horizon"))
    assert (abs(table.regret - horizons / 2) < 4 * table.regret_se + 0.1).all()
    assert (abs(table.regret_mean - horizons * gaps / 2) < 4 * table.regret_mean_se).all()
    figure = table.plot()
    assert figure.axes[0].get_xlabel() == "means_1"
    assert [tangent[1, 0] for tangent in get_tangents(figure)] == pytest.approx([0.5, 0.7] * 2)


def test_sweep_of_two_fields_has_partial_derivatives_and_no_tangents():
    sweep = jb.Sweep([0.6, 0.7], name="best")
    table = jb.gradient(jb.UCB(sweep), create_bernoulli_environment([sweep, 0.4]), parameters="exploration", **OPTIONS)
    figure = table.plot()
    assert (figure.axes[0].get_xlabel(), get_tangents(figure)) == ("best", [])
    with pytest.raises(ValueError, match="parameter must be one of 'exploration'"):
        table.plot(parameter="means")
    with pytest.raises(ValueError, match="metric must be one of 'regret', 'messages', 'contacts', 'scalars', but"):
        table.plot("reward")


@pytest.mark.parametrize("algorithm", [{"UCB": jb.UCB()}, jb.Sweep([jb.UCB(), jb.SoftElim()])])
def test_several_algorithms_are_rejected(algorithm):
    with pytest.raises(TypeError, match="algorithm must be a single algorithm"):
        jb.gradient(algorithm, TWO_ARMS, horizon=10)
