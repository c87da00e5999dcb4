"""Lau and Scarlett (ALT 2025), and the baselines of Howard and Ramdas."""

import math
from typing import Any

import numpy as np

import jaxbandits as jb
from jaxbandits.experiments.job_spec import JobSpec
from scripts.replicate.findings import Estimate, Exclusion, Finding, compare_value, evaluate_claim
from scripts.replicate.runner import Runner, get_final_values, read_bundled
from scripts.replicate.section import Section

BASELINES = {
    "QPAC": (jb.QPAC(slack=0.025), 104_953, 2266),
    "QLUCB, DKW": (jb.QLUCB(slack=0.025, radius="dkw"), 66_003, 880),
    "QLUCB, stitched": (jb.QLUCB(slack=0.025), 21_968, 409),
}
"""With the mean pulls and their standard error."""
_WALK, _BISECT = "one bit, walk", "one bit, bisect"


def build_section(runner: Runner) -> Section:
    """Run the experiments, and return their section of the report."""
    section = Section("The best quantile")
    results = runner.run_bundled("quantile")
    section.begin_paper(
        "Lau and Scarlett 2025: one-bit quantiles",
        "The paper has no experiments. The simulations are consistent with its theorems.",
    )
    section.add_text(f"""Lau and Scarlett (ALT 2025) identify the arm with the highest quantile from
        [one bit per pull](quantile.md). The cost is the number of pulls, which depends on the range λ of the quantiles,
        the accuracy ε, the allowed error probability δ and the gap between the arms. The paper reports no experiments,
        so we check {results["range"].data.sizes["run"]:,} runs of `jaxbandits run quantile` against its theorems.""")
    section.add_text("""These checks are not counted. We derived the explicit upper bound and the ranges for the growth
        of the pulls, and the lower bound is too loose to detect an error. They use `search="walk"`, whose cost has the
        order that the paper assumes, and not the default `search="auto"`.""")
    section.add_text("![Pulls against the range, the gap, δ and the tails, and stopping times](quantile.png)")

    def get_pulls(job: str, instance: Any) -> Any:
        return get_final_values(results[job], "pulls", instance=instance)[_WALK]

    hard, easy = 0.003125, 0.05
    job = read_bundled("quantile").jobs["gap"]
    algorithm, arms = job.algorithms[_WALK][hard], job.environment[hard]
    lower, upper = jb.theory.quantile_lower_bound(algorithm, arms), jb.theory.quantile_upper_bound(algorithm, arms)
    halvings = math.log2(easy / hard)
    slope = Estimate.from_samples(
        get_pulls("gap", hard), get_pulls("gap", easy), statistic=lambda a, b: np.log2(a / b) / halvings
    )
    errors = results["range"].errors().loc[_WALK]
    worst = errors.loc[errors.error_high.idxmax()]
    rate = f"{worst.error_rate:.2g} [{worst.error_low:.2g}, {worst.error_high:.2g}]"
    claims = {
        "Theorem 8: the largest error rate over five values of λ": Finding(
            "at most 0.05", rate, worst.error_high <= 0.05
        ),
        "Theorems 14 and 40: pulls / upper bound, at the smallest gap": evaluate_claim(
            Estimate.from_samples(get_pulls("gap", hard) / upper), high=1
        ),
        "Theorem 16: pulls / lower bound, at the smallest gap": evaluate_claim(
            Estimate.from_samples(get_pulls("gap", hard) / lower), low=1
        ),
        "Pulls grow as log λ: pulls at λ/ε = 10⁶ / pulls at 10²": evaluate_claim(
            Estimate.from_ratio(get_pulls("range", 10**6), get_pulls("range", 100)), 1, 3
        ),
        "Pulls grow as log(1/δ): pulls at δ = 10⁻¹² / pulls at 0.05": evaluate_claim(
            Estimate.from_ratio(get_pulls("confidence", 1e-12), get_pulls("confidence", 0.05)), 1, 9.2
        ),
        "Pulls grow as 1/gap² times a logarithm: the exponent, over a 16-fold range of gaps": evaluate_claim(
            slope, 2, 2.25
        ),
        "Heavy tails have no effect: pulls on Cauchy arms / pulls on uniform arms, at equal gaps": evaluate_claim(
            Estimate.from_ratio(get_pulls("tails", "Cauchy"), get_pulls("tails", "uniform")), 0.9, 1.1
        ),
    }
    checks = {name: finding._replace(exclusion=Exclusion.THEOREM_CHECK) for name, finding in claims.items()}
    section.add_list("Check", checks, expected_header="Expected")

    rows = []
    for other in ("matched baseline", "QLUCB"):
        costs = (get_final_values(results["price"], metric) for metric in ("pulls", "bits"))
        rows.append([other, *(Estimate.from_ratio(values[_BISECT], values[other]) for values in costs)])
    section.add_text("""The next table compares `search="bisect"` with two algorithms that observe whole rewards,
        counted as 32 bits each, on Cauchy arms at λ/ε = 100. One-bit feedback keeps the order of the cost but not its
        constant, partly because of our search.""")
    section.add_table(["Baseline", "One-bit pulls / the baseline's", "One-bit bits / the baseline's"], rows)
    _add_baseline_results(runner, section)
    return section


def _add_baseline_results(runner: Runner, section: Section) -> None:
    shifted = jb.Environment(jb.arms.Uniform([0.05] + [0] * 9, [1.05] + [1] * 9))
    algorithms = {name: algorithm for name, (algorithm, _, _) in BASELINES.items()}
    measured = get_final_values(runner.run("baselines", JobSpec(algorithms, shifted, runs=128)), "pulls")
    section.begin_paper("Howard and Ramdas: QPAC and QLUCB", "The mean pulls match the table in the authors' code.")
    section.add_text("### The quantile baselines")
    section.add_text("""The code of Howard and Ramdas includes the results of 64 runs on 10 uniform arms with
        `slack=0.025`. We measure 128 runs. DKW and stitched are QLUCB's two confidence radii.""")
    peers = [value for _, value, _ in BASELINES.values()]
    section.add_list(
        "Mean cost (pulls)",
        {
            name: compare_value(value, Estimate.from_samples(measured[name]), error=error, peers=peers)
            for name, (_, value, error) in BASELINES.items()
        },
    )
