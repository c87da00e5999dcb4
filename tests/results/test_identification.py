import numpy as np
import pytest
import xarray as xr
from scipy import stats

import jaxbandits as jb


@pytest.fixture
def result():
    """Algorithm "a" has one wrong answer per instance. In instance 2, "b" has an unfinished run with a wrong answer."""
    dims, pulls = ("algorithm", "instance", "run"), np.tile([10, 20, 30, 100], (2, 2, 1))
    correct, status = np.ones((2, 2, 4)), np.full((2, 2, 4), jb.Status.FOUND)
    correct[0, :, 0] = correct[1, 1, 3] = 0
    status[1, 1, 3] = jb.Status.BUDGET
    columns = {"pulls": pulls, "bits": 32 * pulls, "correct": correct, "status": status}
    labels = {"algorithm": ["a", "b"], "instance": [1, 2], "run": range(4)}
    return jb.Identification(xr.Dataset({name: (dims, values) for name, values in columns.items()}, labels))


def test_error_interval_matches_scipy_binomial_test(result):
    errors = result.errors(0.9)
    assert (errors.wrong.tolist(), errors.unfinished.tolist()) == ([1, 1, 0, 0], [0, 0, 0, 1])
    for row in errors.itertuples():
        assert (row.error_low, row.error_high) == pytest.approx(stats.binomtest(int(row.wrong), 4).proportion_ci(0.9))


def test_unfinished_runs_are_marked_in_tables_and_plots(result):
    summary = result.summary()
    np.testing.assert_array_equal(summary["mean"], [40, 40, 40, np.nan])
    assert summary.mean_found.tolist() == [40, 40, 40, 20]
    assert [text.startswith("≥") for text in result.table().pulls] == [False, False, False, True]
    assert [ax.lines[1].get_ydata().max() for ax in result.plot().axes] == [1, 0.75]
    assert "lower bounds" in result.plot(against="instance").legends[0].get_title().get_text()


def test_error_rate_is_unknown_if_correctness_is_nan(result):
    unknown = jb.Identification(result.data.assign(correct=result.data.correct * np.nan))
    assert unknown.errors().drop(columns="unfinished").isna().all(axis=None)
    assert (unknown.table()["error rate [95%]"] == "unknown").all()


@pytest.mark.parametrize("against", ["instance", "time"])
def test_error_rate_is_plotted_with_its_exact_interval(result, against):
    selection = result if against == "instance" else result.sel(instance=1)
    (ax,) = selection.plot("error_rate", against=against, level=0.9).axes
    limits = np.concatenate([np.array(bars.get_segments())[:, :, 1] for bars in ax.collections])
    np.testing.assert_allclose(limits, selection.errors(0.9)[["error_low", "error_high"]])
    assert (ax.lines[0].get_ydata() == 0.25).all()
    assert ax.get_xlabel() == {"time": "algorithm"}.get(against, against)
    with pytest.raises(ValueError, match="does not apply to error_rate"):
        selection.plot("error_rate", band="quantiles")
