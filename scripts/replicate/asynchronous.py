"""Wang et al. (SIGMETRICS 2025), Chen et al. (AISTATS 2023) for its baselines, and DPE2 for LF-Relay's leader."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxbandits as jb
from jaxbandits import activity, protocols
from jaxbandits.experiments.job_spec import JobSpec
from scripts.replicate.findings import Estimate, Exclusion, Finding, compare_value, evaluate_claim, format_rate
from scripts.replicate.runner import Runner, get_final_values, read_bundled
from scripts.replicate.section import Section

PUBLISHED = {
    "UCB-IBC": (900, 2_200_000),
    "UCB-ODC": (900, 630_000),
    "AAE-IBC": (2280, 450_000),
    "AAE-ODC": (3260, 180_000),
    "SE-AAC-ODC": (1930, 500),
    "LF-Relay": (610, 6300),
}
"""Regret and communication."""
_SE, _SE_THEORY, _SE_FITTED = "SE-AAC-ODC", "SE-AAC-ODC, c = 2", "SE-AAC-ODC, c = 0.75 (fitted)"
_FITTED_CELLS = {
    ("UCB-IBC", "messages"),
    ("UCB-ODC", "messages"),
    ("AAE-IBC", "regret"),
    ("AAE-IBC", "messages"),
    (_SE_FITTED, "regret"),
}
_EXPERIMENTS = {"standard": "asynchronous", "fitted": "asynchronous-fitted"}
_READING_ERROR, _CHEN_RUN_COUNT, _DPE2_RUN_COUNT, _LOSS_RUN_COUNT = 0.1, 30, 1024, 10_000
_INSTANCE_CAUSE = "The authors' instance and the constant c of their experiments are unknown."


def build_section(runner: Runner) -> Section:
    """Run the experiments, and return their section of the report."""
    section = Section("Asynchronous agents")
    results = {instance: runner.run_bundled(name)[""] for instance, name in _EXPERIMENTS.items()}
    section.begin_paper(
        "Wang et al. 2025: SE-AAC-ODC and LF-Relay",
        """SE-AAC-ODC sends the fewest messages and LF-Relay has the lowest regret, as published. SE-AAC-ODC has less
        regret than AAE-IBC on a fitted instance, and slightly more on the standard one.""",
    )
    section.add_text(f"""Wang et al. (SIGMETRICS 2025) propose SE-AAC-ODC and LF-Relay for agents that are active in
        only some rounds. [Both are reconstructions](asynchronous.md#limits), and the published results are read off the
        plots in the authors' slides, to about {_READING_ERROR:.0%}. We take their baselines SE-IBC and SE-ODC to be
        [AAE-IBC and AAE-ODC](asynchronous.md#baselines), and their communication to be messages. The constant c scales
        SE-AAC-ODC's confidence radius, and is the default of 0.5 unless stated.""")
    section.add_text(f"""The slides give neither the arm means nor the activity schedule, so we use
        [two instances](asynchronous.md#the-bundled-experiments), each for 80,000 rounds. The **standard instance**
        (`jaxbandits run asynchronous`, {results["standard"].data.sizes["run"]:,} runs) has evenly spaced means.""")
    section.add_text("![Regret, messages and contacts of seven algorithms on the standard instance](asynchronous.png)")
    section.add_text(f"""The **fitted instance** (`jaxbandits run asynchronous-fitted`,
        {results["fitted"].data.sizes["run"]:,} runs) was chosen to resemble the plots.""")
    section.add_text("![The same on the fitted instance](asynchronous-fitted.png)")
    claims = {
        (claim, f"{instance.capitalize()} instance"): finding
        for instance, result in results.items()
        for claim, finding in _evaluate_claims(result, Exclusion.FITTED if instance == "fitted" else None).items()
    }
    section.add_grid("Claim, and the ratio that tests it", claims)
    section.add_text("""The next table has the final values on the fitted instance. None is counted, because five were
        fitted and the others depend on the instance.""")
    section.add_grid("Algorithm", _compare_final_values(results["fitted"]))
    _add_radius_measurements(runner, section, results)
    _add_baseline_results(runner, section)
    _add_dpe2_result(runner, section)
    return section


def _evaluate_claims(result: jb.Result, exclusion: Exclusion | None) -> dict[str, Finding]:
    regret, messages = get_final_values(result, "regret"), get_final_values(result, "messages")

    def compare_with_best_rival(values: dict[str, Array], name: str) -> Estimate:
        rival = min(PUBLISHED.keys() - {name}, key=lambda other: float(values[other].mean()))
        return Estimate.from_ratio(values[name], values[rival])

    def compute_fraction_after(metric: str, name: str, time: int) -> Estimate:
        curves = result.data[metric].sel(algorithm=name)
        return Estimate.from_ratio(curves[:, -1] - curves.sel(time=time), curves[:, -1])

    def evaluate(measured: Estimate, **limits: float) -> Finding:
        return evaluate_claim(measured, **limits, cause=_INSTANCE_CAUSE, exclusion=exclusion)

    return {
        "SE-AAC-ODC sends the fewest messages: its messages / the best rival's": evaluate(
            compare_with_best_rival(messages, _SE), high=1
        ),
        "LF-Relay has the lowest regret: its regret / the best rival's": evaluate(
            compare_with_best_rival(regret, "LF-Relay"), high=1
        ),
        "SE-AAC-ODC has less regret than AAE-IBC: its regret / AAE-IBC's": evaluate(
            Estimate.from_ratio(regret[_SE], regret["AAE-IBC"]), high=1
        ),
        "LF-Relay keeps sending: messages after round 60,000 / all messages": evaluate(
            compute_fraction_after("messages", "LF-Relay", 60_000), low=0.05
        ),
    } | {
        f"{name}'s regret stops growing: regret after round 24,000 / all regret": evaluate(
            compute_fraction_after("regret", name, 24_000), high=0.05
        )
        for name in ("AAE-IBC", "AAE-ODC", _SE)
    }


def _compare_final_values(result: jb.Result) -> dict[tuple[str, str], Finding]:
    cells = {}
    for index, (metric, header) in enumerate({"regret": "Regret (reward)", "messages": "Messages (count)"}.items()):
        for name, samples in get_final_values(result, metric).items():
            value = PUBLISHED[_SE if name == _SE_FITTED else name][index]
            cells[name, header] = compare_value(
                value,
                Estimate.from_samples(samples),
                rounding=_READING_ERROR * value,
                cause=_INSTANCE_CAUSE,
                exclusion=Exclusion.FITTED if (name, metric) in _FITTED_CELLS else Exclusion.UNKNOWN_INSTANCE,
            )
    return cells


def _is_best_arm_eliminated(snapshot: jb.Snapshot) -> Array:
    return (~snapshot.learner.candidates.mask[jnp.argmax(snapshot.means)]).astype(jnp.int32)


def _count_candidates(snapshot: jb.Snapshot) -> Array:
    return snapshot.learner.candidates.mask.sum()


def _add_radius_measurements(runner: Runner, section: Section, results: dict[str, jb.Result]) -> None:
    section.add_text("### The confidence radius of SE-AAC-ODC")
    section.add_text("""These measurements have no published counterpart. A smaller c lowers the regret, but raises the
        risk of eliminating the best arm, after which regret grows linearly. The first table measures that risk at the
        default c. Its second row is a harder case: a short horizon, and one arm with mean 0.51 among 15 with mean 0.5,
        on the standard schedule.""")
    standard = read_bundled(_EXPERIMENTS["standard"]).jobs[""]
    near_tie = standard.environment.replace(arms=jb.arms.Bernoulli([0.51] + [0.5] * 15))
    cases = {"standard": (standard.environment, standard.horizon), "near-tie": (near_tie, 1000)}
    metrics, rows = {"is_lost": _is_best_arm_eliminated, "candidate_count": _count_candidates}, []
    for instance, (environment, horizon) in cases.items():
        job = JobSpec({_SE: jb.SEAACODC()}, environment, horizon, _LOSS_RUN_COUNT, record="final", metrics=metrics)
        result = runner.run(f"best-arm-{instance}", job)
        is_lost, candidate_counts = (get_final_values(result, metric)[_SE] for metric in metrics)
        finished_count = int((candidate_counts == 1).sum())
        rate = format_rate(int(is_lost.sum()), _LOSS_RUN_COUNT)
        rows.append((instance.capitalize(), f"{horizon:,}", rate, f"{finished_count:,}"))
    section.add_table(["Instance", "Horizon (rounds)", "Best arm eliminated", "One arm left at the end (runs)"], rows)

    regret = get_final_values(results["standard"], "regret")
    measurements = {
        "SE-AAC-ODC's regret at c = 2 / AAE-IBC's": Estimate.from_ratio(regret[_SE_THEORY], regret["AAE-IBC"]),
        "SE-AAC-ODC's regret at c = 2 / at the default c": Estimate.from_ratio(regret[_SE_THEORY], regret[_SE]),
    }
    doubling, run_count = {"doubling": jb.Cooperative(jb.UCB(1.5), protocols.OnDemand(doubling=True))}, 64
    rival = runner.run("doubling", standard, algorithms=doubling, runs=run_count, record="final")
    for metric in ("messages", "regret"):
        measurements[f"UCB-ODC-D's {metric} / SE-AAC-ODC's"] = Estimate.from_ratio(
            get_final_values(rival, metric)["doubling"], get_final_values(results["standard"], metric)[_SE][:run_count]
        )
    section.add_text(f"""The second table compares the default with c = 2, which is `SEAACODC.THEORY`, and with
        UCB-ODC-D ({run_count} runs). That baseline doubles its buffer after each message, and the slides omit it.""")
    section.add_measurements("Ratio on the standard instance", measurements)


def _add_dpe2_result(runner: Runner, section: Section) -> None:
    environment = jb.Environment(jb.arms.Bernoulli(np.linspace(0.1, 0.9, 10)), num_agents=4)
    job = JobSpec({"LF-Relay": jb.LFRelay(leader=0)}, environment, 50_000, _DPE2_RUN_COUNT, record="final")
    measured, published = Estimate.from_samples(get_final_values(runner.run("dpe2", job), "regret")["LF-Relay"]), 240
    section.begin_paper(
        "Wang et al. 2020: DPE2", "LF-Relay with a fixed leader has the regret of DPE2, on which it builds."
    )
    section.add_text("### LF-Relay against DPE2")
    section.add_text(f"""LF-Relay builds on DPE2 (Wang et al., AISTATS 2020), which has a fixed leader. Figure 3 of that
        paper is the only check of the leader's rule on a fully specified instance: 4 agents that are always active, 10
        arms with means evenly spaced from 0.1 to 0.9, 50,000 rounds and {_DPE2_RUN_COUNT:,} runs. We read the plot to
        about {_READING_ERROR:.0%}. There are two differences: DPE2's leader works through a list of under-explored arms
        where LF-Relay's draws one at random, and the paper's graph lacks two links of our complete graph.""")
    finding = compare_value(published, measured, error=measured.error, rounding=_READING_ERROR * published)
    section.add_list("Final regret (reward)", {"DPE2, against `LFRelay(leader=0)`": finding})


def _compute_sinusoidal_rates(time: Array) -> Array:
    return jnp.sin(jnp.arange(1.0, 11) / 5 + (time + 1).astype(float) / 30)


def _add_baseline_results(runner: Runner, section: Section) -> None:
    join_times, spells = [0] * 5 + [40_000] * 5, read_bundled("asynchronous").jobs[""].environment.activity
    # A schedule, and for each protocol its messages with their printed spread, or with None if read off a plot.
    experiments = {
        "1, 33 of 40 agents at rate 0.1": (
            activity.Random([0.1] * 33 + [0.01] * 7),
            (10_600_000, None),
            (7_000_000, None),
        ),
        "1, 10 of 40 agents at rate 0.3": (
            activity.Random([0.3] * 10 + [0.01] * 30),
            (10_600_000, None),
            (3_000_000, None),
        ),
        "2, 5 slow agents": (activity.Random([0.8] * 5 + [0.2] * 5), (3_600_000, None), (2_200_000, None)),
        "2, 30 slow agents": (activity.Random([0.8] * 5 + [1 / 30] * 30), (13_600_000, None), (3_700_000, None)),
        "3, 9 rarely active agents, doubling": (activity.Random([1] + [0.001] * 9), (629, 2), (563, 6)),
        "5, agents go offline and online": (spells, (2_160_400, 24_700), (1_011_900, 13_500)),
        "6a, fast agents join late": (
            activity.Window(join=join_times, rates=[0.1] * 5 + [0.7] * 5),
            (1_619_600, 2500),
            (833_200, 2100),
        ),
        "6b, slow agents join late": (
            activity.Window(join=join_times, rates=[0.7] * 5 + [0.1] * 5),
            (2_700_000, 2500),
            (1_280_400, 2200),
        ),
        "7, sinusoidal activity": (activity.Function(_compute_sinusoidal_rates), (2_293_600, 2000), (1_576_200, 2100)),
    }
    cells = {}
    for number, (name, (schedule, *published)) in enumerate(experiments.items()):
        protocol_classes = {"UCB-IBC": protocols.Broadcast, "UCB-ODC": protocols.OnDemand}
        algorithms = {
            label: jb.Cooperative(jb.UCB(1.5), protocol_class("doubling" in name))
            for label, protocol_class in protocol_classes.items()
        }
        job = JobSpec(
            algorithms, jb.Environment(jb.arms.Bernoulli([0.5]), activity=schedule), 80_000, 64, record="final"
        )
        messages = get_final_values(runner.run(f"chen-{number}", job), "messages")
        for label, (value, spread) in zip(algorithms, published, strict=True):
            error, rounding = (
                (0, _READING_ERROR * value) if spread is None else (spread / math.sqrt(_CHEN_RUN_COUNT), 0.5)
            )
            peers = [peer for peer, _ in published]
            cells[name, f"{label} (messages)"] = compare_value(
                value, Estimate.from_samples(messages[label]), error=error, rounding=rounding, peers=peers
            )
    section.begin_paper(
        "Chen et al. 2023: UCB-IBC and UCB-ODC",
        "The message counts match, except for one with doubling buffers. The regrets cannot be checked.",
    )
    section.add_text("### The asynchronous baselines")
    section.add_text(f"""Chen et al. (AISTATS 2023) introduced UCB-IBC and UCB-ODC. They do not list their arm means, so
        their regrets cannot be checked, but UCB's messages do not depend on the means. We measure 64 runs. The values
        of experiments 1 and 2 are read off plots, to about {_READING_ERROR:.0%}. The others are printed with a spread,
        which we take to be the standard deviation of their {_CHEN_RUN_COUNT} runs.""")
    section.add_grid("Experiment in the paper, and its schedule", cells)
