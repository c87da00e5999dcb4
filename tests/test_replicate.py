"""The rules by which the replication report says that something matches."""

import numpy as np
import pytest
from scipy import stats

from scripts.replicate.findings import UNDECIDED, Estimate, Exclusion, compare_value, evaluate_claim, format_rate
from scripts.replicate.section import UNEXPLAINED, Section


def test_the_interval_of_a_mean_is_students_t_interval():
    sample = np.random.default_rng(0).normal(size=12)
    assert Estimate.from_samples(sample).interval == pytest.approx(
        tuple(stats.ttest_1samp(sample, 0).confidence_interval())
    )


def test_the_error_of_a_paired_ratio_matches_the_delta_method():
    generator = np.random.default_rng(0)
    below = generator.uniform(1, 3, 4000)
    above = 2 * below + generator.normal(size=4000)
    ratio = Estimate.from_ratio(above, below)
    assert ratio.error == pytest.approx(stats.sem(above - ratio.value * below) / below.mean(), rel=1e-2)


def test_tolerance_is_three_combined_errors_plus_rounding():
    measured = Estimate(100, 3, 1000)
    assert [compare_value(value, measured, error=4, rounding=1).matches for value in (83, 85, 115, 117)] == [0, 1, 1, 0]


def test_a_claim_needs_the_whole_interval():
    measured = Estimate(1, 0.1, 1000)
    assert [evaluate_claim(measured, *ends).matches for ends in [(0.8, 1.2), (0.9, 1.2), (0.8, 1.1)]] == [1, 0, 0]
    assert [evaluate_claim(measured, low, cause="Why.").cause for low in (1.1, 1.3)] == [UNDECIDED, "Why."]


def test_finding_states_its_tolerance():
    assert compare_value(200, Estimate(190, 3, 1000), error=4, rounding=1).published == "200 ± 16 (8%)"


def test_fixed_tolerance_replaces_the_statistical_one():
    measured = Estimate(100, 10, 1000)
    assert [compare_value(value, measured, tolerance=3).matches for value in (102, 104)] == [True, False]


@pytest.mark.parametrize(
    ("published", "options", "expected"),
    [
        (100, {"rounding": 50}, (True, None)),
        (100, {"rounding": 51}, (True, Exclusion.NOT_TESTABLE)),
        (10, {"rounding": 51}, (False, None)),
        (95, {"rounding": 10, "peers": [95, 111]}, (True, None)),
        (95, {"rounding": 10, "peers": [95, 109]}, (True, Exclusion.NOT_TESTABLE)),
        (80, {"rounding": 10, "peers": [80, 95, 109]}, (False, None)),
        (100, {"rounding": 51, "exclusion": Exclusion.FITTED}, (True, Exclusion.FITTED)),
    ],
)
def test_wide_tolerance_excludes_a_match_but_not_a_mismatch(published, options, expected):
    finding = compare_value(published, Estimate(100, 0, 10), **options)
    assert (finding.matches, finding.exclusion) == expected


def test_rate_has_the_clopper_pearson_interval():
    assert format_rate(0, 10_000) == f"0 of 10,000 runs [0%, {100 * (1 - 0.025**1e-4):.2g}%]"


def test_summary_counts_each_paper_separately_and_omits_exclusions():
    measured, section = Estimate(1, 0, 10), Section("Title")
    section.begin_paper("First", "")
    section.add_list(
        "Value or claim",
        {
            "match": compare_value(1, measured),
            "mismatch": compare_value(2, measured),
            "fitted match": compare_value(1, measured, exclusion=Exclusion.FITTED),
            "fitted mismatch": compare_value(2, measured, exclusion=Exclusion.FITTED),
            "wide": compare_value(1, measured, rounding=1),
            "claim": evaluate_claim(measured, high=2),
        },
    )
    section.begin_paper("Second", "")
    section.add_grid("Claim", {("row", "column"): evaluate_claim(measured, high=2, exclusion=Exclusion.RECALLED)})
    assert [paper.format_counts() for paper in section.papers] == [
        ("1 of 2", "1 of 1", "fitted: 2<br>not testable: 1"),
        ("–", "–", "recalled: 1"),
    ]


def test_each_mismatch_refers_to_its_cause_and_only_counted_matches_get_a_tick():
    measured, section = Estimate(1, 0, 10), Section("Title")
    section.begin_paper("Paper", "")
    section.add_list(
        "Claim",
        {
            "a": evaluate_claim(measured, high=2, cause="Unused."),
            "b": evaluate_claim(measured, low=2, cause="Why."),
            "c": evaluate_claim(measured, 2, 3),
            "d": evaluate_claim(measured, high=2, exclusion=Exclusion.FITTED),
            "e": evaluate_claim(measured, low=2, cause="Why.", exclusion=Exclusion.RECALLED),
        },
    )
    assert str(section).splitlines()[4:] == [
        "| a | at most 2 | 1 | ✓ |",
        "| b | at least 2 | 1 | **✗** note 1 |",
        "| c | 2 to 3 | 1 | **✗** note 2 |",
        "| d | at most 2 | 1 | *fitted: inside* |",
        "| e | at least 2 | 1 | *recalled: outside*, note 1 |",
        "",
        "1. Why.",
        f"2. {UNEXPLAINED}",
    ]
