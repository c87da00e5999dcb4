"""Ghaffari, Wang, Zuo and Hajiesmaili (L4DC 2025)."""

import math
from collections.abc import Sequence

import xarray as xr

from scripts.replicate.findings import Estimate, Exclusion, Finding, compare_value, evaluate_claim
from scripts.replicate.runner import Runner, get_final_values, read_bundled
from scripts.replicate.section import Section

FLIPPED = (0, 10_000, 30_000, 50_000, 100_000, 150_000)
LIU = "Liu et al. (reconstructed)"
PUBLISHED_THOUSANDS = {
    "heterogeneous": {
        "DRAA": (315, 300, 345, 420, 530, 525),
        "BARBAR": (315, 355, 485, 545, 620, 620),
        "IND-UCB": (140, 250, 440, 570, 680, 700),
    },
    "homogeneous": {
        "DRAA": (310, 305, 365, 480, 575, 590),
        "BARBAR": (345, 360, 485, 500, 585, 590),
        "IND-UCB": (200, 285, 430, 540, 665, 700),
        LIU: (355, 240, 535, 570, 580, 580),
    },
}
"""Final regret. The paper calls the third curve CO-UCB."""
BASELINES, BASELINE_TOLERANCE = ("BARBAR", "IND-UCB"), 0.03
_PUBLISHED_RUN_COUNT, _READING_ERROR = 50, 10
_CONSTANTS_CAUSE = (
    "The paper states no constants, so DRAA has the multiplier that was fitted to BARBAR. Also, the paper's prose "
    "doubles the epoch length, whereas its listing, which we follow, quadruples it."
)
_RECALLED_CAUSE = "This algorithm is a low-confidence reconstruction from memory."

type _Regret = dict[tuple[str, int], dict[str, xr.DataArray]]
"""The final regret of each run, by setting and flipped rounds, and then by algorithm."""


def build_section(runner: Runner) -> Section:
    """Run the experiments, and return their section of the report."""
    section = Section("Corruption")
    results = runner.run_bundled("corruption")
    regret = {
        (setting, flipped): get_final_values(result, "regret", instance=flipped)
        for setting, result in results.items()
        for flipped in FLIPPED
    }
    baseline_error = _compute_largest_error(regret, BASELINES)
    section.begin_paper(
        "Ghaffari et al. 2025: DRAA",
        f"""With 5 agents instead of the stated 10, and a fitted constant, the 24 baseline values differ by at most
        {baseline_error:.1%}. DRAA's own values differ by up to {_compute_largest_error(regret, ["DRAA"]):.0%}.""",
    )
    section.add_text(f"""Ghaffari, Wang, Zuo and Hajiesmaili (L4DC 2025) propose DRAA for agents whose rewards an
        adversary alters. In [their experiment](corruption.md#the-bundled-experiment), it flips every reward for a
        number of **flipped rounds**, and then with probability 0.4, for 150,000 rounds in all. **Heterogeneous** agents
        have different sets of arms, and **homogeneous** agents all have the same. We measure
        {results["homogeneous"].data.sizes["run"]} runs of `jaxbandits run corruption`. The published values are means
        of {_PUBLISHED_RUN_COUNT} runs, read off the plots to ±{_READING_ERROR},000. We assume that their runs have the
        same standard deviation as the measured ones.""")
    section.add_text(
        "![Regret against rounds and corruption, for heterogeneous and homogeneous agents](corruption.png)"
    )
    low, high = _compare_ten_agents(runner)
    section.add_text(f"""**The paper's text says 10 agents, but its plots are consistent with 5**, which is what we
        simulate. With 10 homogeneous agents, BARBAR has {low:.2f} to {high:.2f} times the plotted regret. Ten agents
        with the total halved would give the same baseline curves, so we cannot tell which the authors did.""")
    section.add_text(f"""We made three more choices to fit the plots. The multiplier, which scales the length of an
        [epoch](corruption.md#algorithms), is 4 for BARBAR and 14 for the algorithm of Liu et al. The curve that the
        paper calls CO-UCB is compared with IND-UCB, whose agents do not communicate. These three columns are therefore
        not counted, and those of BARBAR and IND-UCB have a fixed tolerance of {BASELINE_TOLERANCE:.0%}. DRAA takes
        BARBAR's multiplier and nothing was fitted to its curves, so its column is counted.""")
    for setting in PUBLISHED_THOUSANDS:
        section.add_text(f"Final regret of {setting} agents:")
        section.add_grid("Flipped rounds", _compare_final_values(regret, setting))
    section.add_text(
        "The paper prints the first two of the following ratios. Each compares runs on the same instances."
    )
    section.add_list("Value or claim, and the ratio of final regrets that tests it", _compare_ratios(regret))

    section.add_text("""The paper shows neither uniform sampling, which ignores the rewards, nor a CO-UCB that shares
        its samples. With all rounds flipped, uniform sampling has less regret than DRAA, so an algorithm does well
        there by learning little.""")
    measurements = {
        f"{name} / {other}, {flipped:,} flipped rounds": _compute_ratio(regret, "heterogeneous", flipped, name, other)
        for name, other, flipped in [
            ("uniform sampling", "DRAA", 30_000),
            ("uniform sampling", "DRAA", 150_000),
            ("DRAA", "CO-UCB", 0),
        ]
    }
    section.add_measurements("Ratio of final regrets, heterogeneous agents", measurements)
    return section


def _compute_ratio(regret: _Regret, setting: str, flipped: int, name: str, other: str) -> Estimate:
    return Estimate.from_ratio(regret[setting, flipped][name], regret[setting, flipped][other])


def _compute_largest_error(regret: _Regret, names: Sequence[str]) -> float:
    """Return the largest relative difference between a measured and a plotted value of the algorithms `names`."""
    return max(
        abs(float(regret[setting, flipped][name].mean()) / (1000 * value) - 1)
        for setting, curves in PUBLISHED_THOUSANDS.items()
        for name in names
        for flipped, value in zip(FLIPPED, curves[name], strict=True)
    )


def _compare_ten_agents(runner: Runner) -> tuple[float, float]:
    """Return the range of BARBAR's regret with 10 homogeneous agents, divided by the plotted regret."""
    job = read_bundled("corruption").jobs["homogeneous"]
    environments = {flipped: environment.replace(num_agents=10) for flipped, environment in job.environment.items()}
    algorithms = {"BARBAR": job.algorithms["BARBAR"]}
    result = runner.run("ten-agents", job, algorithms=algorithms, environment=environments, record="final")
    thousands = get_final_values(result, "regret")["BARBAR"].mean("run").values / 1000
    ratios = thousands / PUBLISHED_THOUSANDS["homogeneous"]["BARBAR"]
    return ratios.min(), ratios.max()


def _compute_published_error(measured: Estimate) -> float:
    return measured.deviation / math.sqrt(_PUBLISHED_RUN_COUNT)


def _compare_final_values(regret: _Regret, setting: str) -> dict[tuple[str, str], Finding]:
    cells = {}
    for index, flipped in enumerate(FLIPPED):
        published = {name: values[index] for name, values in PUBLISHED_THOUSANDS[setting].items()}
        for name, value in published.items():
            measured = Estimate.from_samples(regret[setting, flipped][name] / 1000)
            cells[f"{flipped:,}", f"{name}, in thousands"] = compare_value(
                value,
                measured,
                error=_compute_published_error(measured),
                rounding=_READING_ERROR,
                tolerance=BASELINE_TOLERANCE * value if name in BASELINES else None,
                peers=published.values(),
                cause={"DRAA": _CONSTANTS_CAUSE, LIU: _RECALLED_CAUSE}.get(name, ""),
                exclusion=None if name == "DRAA" else Exclusion.FITTED,
            )
    return cells


def _compare_ratios(regret: _Regret) -> dict[str, Finding]:
    def evaluate(setting: str, flipped: int, name: str, other: str, **limits: float) -> Finding:
        cause, exclusion = (_RECALLED_CAUSE, Exclusion.FITTED) if LIU in (name, other) else (_CONSTANTS_CAUSE, None)
        ratio = _compute_ratio(regret, setting, flipped, name, other)
        return evaluate_claim(ratio, **limits, cause=cause, exclusion=exclusion)

    findings = {}
    for other, published in (("BARBAR", 0.8474), ("IND-UCB", 0.7508)):
        measured = _compute_ratio(regret, "heterogeneous", 150_000, "DRAA", other)
        findings[f"All rounds flipped, heterogeneous: DRAA / {other}"] = compare_value(
            published, measured, error=_compute_published_error(measured), cause=_CONSTANTS_CAUSE
        )
    for setting, curves in PUBLISHED_THOUSANDS.items():
        for other in list(curves)[1:]:
            claim = f"DRAA is best at 50,000 flipped rounds, {setting}: DRAA / {other}"
            findings[claim] = evaluate(setting, 50_000, "DRAA", other, high=1)
        claim = f"UCB is best at 0 flipped rounds, {setting}: IND-UCB / DRAA"
        findings[claim] = evaluate(setting, 0, "IND-UCB", "DRAA", high=1)
    for name in ("DRAA", LIU):
        claim = f"The robust algorithms are equal with all rounds flipped, homogeneous: {name} / BARBAR"
        findings[claim] = evaluate("homogeneous", 150_000, name, "BARBAR", low=0.95, high=1.05)
    return findings
