import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from tests.results.helpers import MARKUP_LABEL, SYNTHETIC_LABELS


def test_summary_matches_scipy(result):
    values = result.data.regret.sel(algorithm="LF/Relay", time=200).values
    interval = stats.t.interval(0.9, 15, values.mean(), stats.sem(values))
    row = result.summary(confidence=0.9, quantiles=[0.25, 0.999]).loc["LF/Relay"]
    assert row.index.tolist() == ["mean", "se", "ci_low", "ci_high", "q25", "q99.9"]
    np.testing.assert_allclose(row, [values.mean(), stats.sem(values), *interval, *np.quantile(values, [0.25, 0.999])])


def test_summary_has_one_row_per_instance_or_agent(result, multi_instance_result):
    means = multi_instance_result.summary()["mean"][MARKUP_LABEL]
    assert means.index.tolist() == [0.2, 0.05, 0.1]
    # `Uniform` pulls the same arms in every instance, so its regret is proportional to the gap.
    np.testing.assert_allclose(means / means.index, means[0.2] / 0.2, rtol=1e-6)
    assert result.summary("agent_regret").index.names == ["algorithm", "agent"]


def test_standard_error_of_one_run_is_nan(result):
    assert jb.Result(result.data.isel(run=[0])).summary()[["se", "ci_low"]].isna().all(axis=None)


def test_nan_in_one_run_propagates_to_mean(result):
    assert jb.Result(result.data.where(result.data.run != 3)).summary()["mean"].isna().all()


def test_summary_rejects_unknown_metric_and_invalid_confidence(result):
    with pytest.raises(ValueError, match="metric must be one of regret, messages"):
        result.summary("regrets")
    with pytest.raises(ValueError, match="between 0 and 1"):
        result.summary(confidence=95)


def test_table_rounds_mean_to_precision_of_standard_error(result):
    data = result.data.isel(run=[0, 1], algorithm=[0]).copy(deep=True)
    data.regret[..., -1], data.messages[..., -1], data.contacts[..., -1] = [1.0, 1.5], [12_000, 12_000], [1000, 1500]
    table = jb.Result(data).table(["regret", "messages", "contacts", "handovers"])
    assert table.iloc[0].tolist() == ["1.25 ± 0.25", "12,000", "1,250 ± 250", "-"]


def test_compare_matches_scipy_paired_t_test(synthetic_result):
    label, baseline, _ = SYNTHETIC_LABELS
    values, baseline_values, _ = synthetic_result.data.regret.values[..., -1]
    expected = stats.ttest_rel(values, baseline_values)

    row = synthetic_result.compare(baseline).loc[label]
    np.testing.assert_allclose([row.ci_low, row.ci_high, row.p], [*expected.confidence_interval(), expected.pvalue])
    assert row.lower == (values < baseline_values).mean()
    assert row.se < synthetic_result.summary().se.min() / 20

    row = synthetic_result.compare(baseline, simultaneous=True).loc[label]
    np.testing.assert_allclose([row.ci_low, row.p], [expected.confidence_interval(0.975).low, 2 * expected.pvalue])


def test_compare_rejects_unknown_baseline(synthetic_result):
    with pytest.raises(ValueError, match="algorithm must be one of"):
        synthetic_result.compare("UCB")


def test_tails_match_scipy_quantile_test(synthetic_result):
    values = synthetic_result.data.regret.values[0, :, -1]
    row = synthetic_result.tails(quantiles=[0.9, 0.999]).iloc[0]
    assert (row.q90_low, row.q90_high) == tuple(stats.quantile_test(values, p=0.9).confidence_interval())
    assert (row.q90, row["q99.9_high"], row["max"]) == (np.quantile(values, 0.9), np.inf, values.max())
