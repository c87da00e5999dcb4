import numpy as np
import pytest

import jaxbandits as jb
from tests.results.helpers import MARKUP_LABEL, SYNTHETIC_LABELS


@pytest.mark.parametrize(
    ("options", "band_caption", "limit_columns"),
    [
        ({}, "95% confidence interval of the mean", ["ci_low", "ci_high"]),
        ({"band": "quantiles", "level": 0.8}, "central 80% of the runs", ["q10", "q90"]),
    ],
)
def test_curves_are_means_and_bands_match_caption(result, options, band_caption, limit_columns):
    figure = result.plot(**options)
    assert [ax.get_ylabel() for ax in figure.axes] == ["group regret", "messages", "contacts"]
    assert figure.legends[0].get_title().get_text() == f"Mean of 16 runs; bands: {band_caption}"
    np.testing.assert_allclose(figure.axes[0].lines[0].get_ydata(), result.data.regret[0].mean("run"))
    x, y = figure.axes[0].collections[0].get_paths()[0].vertices.T
    np.testing.assert_allclose(np.unique(y[x == 200]), result.summary(quantiles=[0.1, 0.9]).iloc[0][limit_columns])


def test_plot_against_instance_sorts_numeric_labels(multi_instance_result):
    result = multi_instance_result.sel(algorithm=MARKUP_LABEL)
    (ax,) = result.plot(against="instance").axes
    summary = result.summary().sort_index()
    assert ax.lines[0].get_xdata().tolist() == [0.05, 0.1, 0.2]
    np.testing.assert_allclose(ax.lines[0].get_ydata(), summary["mean"])
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 1], summary[["ci_low", "ci_high"]])


def test_default_plot_without_messages_has_one_panel_per_instance(multi_instance_result):
    assert len(multi_instance_result.sel(algorithm=MARKUP_LABEL).plot().axes) == 3


def test_plot_with_baseline_matches_compare(synthetic_result):
    label, baseline, _ = SYNTHETIC_LABELS
    line = synthetic_result.plot(baseline=baseline).axes[0].lines[0]
    assert line.get_ydata()[-1] == pytest.approx(synthetic_result.compare(baseline).difference[label])


def test_single_run_at_single_time_is_drawn_as_marker(result):
    figure = jb.Result(result.data.isel(run=[0], time=[-1])).plot("regret")
    assert figure.legends[0].get_title().get_text() == "One run"
    assert figure.axes[0].lines[0].get_marker() == "o"


def test_bounds_are_drawn_and_legend_fits_column_width(synthetic_result):
    figure = synthetic_result.plot(width="column", bounds={"$T$": lambda time: 2 * time, "flat": 7})
    assert figure.get_figwidth() == 3.25
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines[3:]] == [[10, 20], [7, 7]]
    texts = figure.legends[0].get_texts()
    assert [text.get_text() for text in texts] == [*SYNTHETIC_LABELS, "$T$", "flat"]
    assert not any(text.get_parse_math() for text in texts)
    figure.draw_without_rendering()
    assert figure.legends[0].get_window_extent().width <= figure.bbox.width


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"band": "std"}, "band must be"),
        ({"against": "instance"}, "against must be"),
        ({"metrics": "arm_pulls", "against": "time"}, "one number per run"),
    ],
)
def test_plot_rejects_invalid_arguments(result, options, message):
    with pytest.raises(ValueError, match=message):
        result.plot(**options)
