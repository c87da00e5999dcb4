"""Lee, Schmid and Yun (OPODIS 2023)."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

import jaxbandits as jb
from jaxbandits.experiments.job_spec import JobSpec
from scripts.replicate.findings import Estimate, Finding, compare_value
from scripts.replicate.runner import Runner, get_final_values, read_bundled
from scripts.replicate.section import Section

ALGORITHMS = ("alone", "one hop", "gossip", "probabilistic", "FwA", "Flooding")
REGRET = {
    "Erdős-Rényi": (24_506, 20_988, 17_999, 14_126, 11_838, 6038),
    "Barabási-Albert": (24_368, 21_064, 18_444, 9283, 9905, 2497),
    "blocks": (24_482, 18_728, 17_866, 9863, 6340, 4201),
    "changing": (24_379, 14_188, 17_631, 5812, 2730, 2516),
}
MILLIONS_OF_MESSAGES = {
    "Erdős-Rényi": "0.306 0.364 2.715 2.78 11.006",
    "Barabási-Albert": "0.392 0.372 8.640 7.45 31.821",
    "blocks": "0.722 0.385 11.674 12.73 32.947",
    "changing": "0.815 0.388 32.00 41.4 81.2",
}
"""As text, which tells how they were rounded."""
LOADS = {
    "Erdős-Rényi": ("link_0_12", {"one hop": 2, "probabilistic": 21, "FwA": 17, "Flooding": 88}),
    "Barabási-Albert": ("link_0_1", {"one hop": 2, "probabilistic": 68, "FwA": 43, "Flooding": 200}),
    "blocks": ("link_11_53", {"one hop": 2, "probabilistic": 40, "FwA": 20, "Flooding": 121}),
}
_INSTANCE_COUNT, _DRAW_COUNT = 64, 8
_DENSITIES = np.array([0.0001, 0.01, 0.02, 0.03, 0.04, 0.06, 0.08, 0.1])


def build_section(runner: Runner) -> Section:
    """Run the experiments, and return their section of the report."""
    section = Section("Networks")
    fixed, changing = (runner.run_bundled(name)[""] for name in ("networks", "networks-dynamic"))
    runner.save_figure("networks-links", fixed.sel(algorithm=["FwA", "Flooding"], instance="blocks").plot_links)
    late_times = np.arange(905, 1001, 5)
    echoed = runner.run("echo", _create_published_job(read_bundled("networks").jobs[""]), record=late_times)
    results = {graph: echoed.sel(instance=graph) for graph in LOADS}
    results["changing"] = runner.run(
        "echo-changing", _create_published_job(read_bundled("networks-dynamic").jobs[""]), record="final"
    )
    regret, messages = (
        {graph: get_final_values(result, name) for graph, result in results.items()} for name in ("regret", "messages")
    )

    errors = [
        abs(float(regret[graph][name].mean()) / value - 1)
        for graph, values in REGRET.items()
        for name, value in zip(ALGORITHMS, values, strict=True)
    ]
    section.begin_paper(
        "Lee et al. 2023: Flooding with Absorption",
        """The plots are reproduced, but only with the echo of the authors' program. Their instance is unknown, so
        values that vary much between instances cannot be tested.""",
    )
    section.add_text("""Lee, Schmid and Yun (OPODIS 2023) propose Flooding with Absorption (FwA) for agents on a graph
        that hold different arms. They compare it with [four other protocols](networks.md) and with agents that learn
        alone, on three fixed graphs and a changing one. In their program, a relayed message can return to its sender,
        which we call [the echo](networks.md#the-echo). The comparisons enable it.""")
    section.add_text(f"""The published values are taken from vector plots of one instance, whose means and arm sets are
        not published. We measure one run on each of {_INSTANCE_COUNT} random instances on the authors' graphs, and use
        the standard deviation between instances as the standard error of a published value. Of the {len(errors)} mean
        regrets, {sum(error <= 0.04 for error in errors)} are within 4% of the published ones, and the largest
        difference is {max(errors):.0%}. That depends on how typical their instance is, so the test divides each regret
        by that of agents alone on the same instance. The ratios of FwA and Flooding still vary much between instances,
        so most of them cannot be tested.""")
    cells = {}
    for graph, (alone, *values) in REGRET.items():
        ratios = [round(value / alone, 3) for value in values]
        for name, ratio in zip(ALGORITHMS[1:], ratios, strict=True):
            measured = Estimate.from_ratio(regret[graph][name], regret[graph]["alone"])
            cells[name, graph] = compare_value(ratio, measured, error=measured.deviation, rounding=0.0005, peers=ratios)
    section.add_grid("Final regret / that of agents alone", cells)
    cells = {}
    for graph, row in MILLIONS_OF_MESSAGES.items():
        texts = row.split()
        for name, text in zip(ALGORITHMS[1:], texts, strict=True):
            rounding, millions = 0.5 / 10 ** len(text.partition(".")[2]), messages[graph][name] / 1e6
            cells[name, graph] = _compare_single_instance(float(text), millions, rounding, map(float, texts))
    section.add_grid("Messages (millions)", cells)
    section.add_text("""The paper also plots the **load** of one link of each fixed graph, which is the number of
        messages that cross it in a round. We average it over the last 100 rounds.""")
    cells = {}
    for graph, (link, loads) in LOADS.items():
        for name, value in loads.items():
            samples = results[graph].data[link].sel(algorithm=name).mean("time")
            cells[name, graph] = _compare_single_instance(value, samples, 0.5, loads.values())
    section.add_grid("Load (messages per round)", cells)
    section.add_text(f"""The paper varies the density (the link probability) of an Erdős-Rényi graph. It compares the
        **added regret**, which is FwA's regret minus Flooding's, with the greedy
        [price of absorption](networks.md#bounds), a term of FwA's regret bound. We use {len(_DENSITIES)} densities from
        0.0001 to 0.1, for each of {_DRAW_COUNT} random instances.""")
    section.add_list("Value", _compare_density_sweep(runner))

    bundled_results = {graph: fixed.sel(instance=graph) for graph in LOADS} | {"changing": changing}
    job = _create_published_job(read_bundled("networks").jobs[""], echo=False)
    without_echo = runner.run("no-echo", job, record="final", metrics=())
    graphs = list(results)

    def create_row(label: str, numerators: dict[str, Any], denominators: dict[str, Any]) -> list[Any]:
        ratios = {graph: Estimate.from_ratio(samples, denominators[graph]) for graph, samples in numerators.items()}
        return [label, *(ratios.get(graph, "") for graph in graphs)]

    def select_algorithm(values: dict[str, Any], name: str) -> dict[str, Any]:
        return {graph: by_algorithm[name] for graph, by_algorithm in values.items()}

    rows = [
        create_row(
            "FwA's messages / Flooding's, with the echo",
            select_algorithm(messages, "FwA"),
            select_algorithm(messages, "Flooding"),
        )
    ]
    regret_without_echo = {graph: get_final_values(without_echo, "regret", instance=graph) for graph in LOADS}
    for name in ("FwA", "Flooding"):
        label = f"{name}'s regret without the echo / with it"
        rows.append(create_row(label, select_algorithm(regret_without_echo, name), select_algorithm(regret, name)))
    for metric in ("regret", "messages"):
        totals = {graph: get_final_values(result, metric) for graph, result in bundled_results.items()}
        label = f"FwA's {metric} with the adaptive TTL / without it"
        rows.append(create_row(label, select_algorithm(totals, "FwA, adaptive TTL"), select_algorithm(totals, "FwA")))
    section.add_text("""The following ratios are not compared with the paper. The adaptive time to live (TTL) is our
        extension of FwA. Its two rows and the figures are from `jaxbandits run networks` and
        `jaxbandits run networks-dynamic`, which have one fixed instance and no echo.""")
    section.add_table(["Ratio", *graphs], rows)
    section.add_text("![Regret, messages and the busiest link on three graphs](networks.png)")
    section.add_text(
        "![The block graph under FwA and Flooding, with each link coloured by its load](networks-links.png)"
    )
    section.add_text("![Regret, messages and contacts on a changing graph](networks-dynamic.png)")
    return section


def _create_published_job(job: JobSpec, echo: bool = True) -> JobSpec:
    """Give a bundled job the authors' echo, and an instance for each run."""

    def set_echo(algorithm: Any) -> Any:
        relays = hasattr(getattr(algorithm, "protocol", None), "echo")
        return algorithm.replace(protocol=algorithm.protocol.replace(echo=echo)) if relays else algorithm

    def randomize_instance(environment: Any) -> Any:
        if isinstance(environment, dict):
            return {label: randomize_instance(instance) for label, instance in environment.items()}
        return environment.replace(
            arms=jb.arms.Gaussian(jb.RandomMeans(50)), arm_sets=environment.arm_sets.replace(seed=None)
        )

    algorithms = {name: set_echo(job.algorithms[name]) for name in (ALGORITHMS if echo else ALGORITHMS[-2:])}
    return dataclasses.replace(
        job, algorithms=algorithms, environment=randomize_instance(job.environment), runs=_INSTANCE_COUNT
    )


def _compare_single_instance(published: float, samples: Any, rounding: float, peers: Iterable[float] = ()) -> Finding:
    measured = Estimate.from_samples(samples)
    return compare_value(published, measured, error=measured.deviation, rounding=rounding, peers=peers)


def _compare_density_sweep(runner: Runner) -> dict[str, Finding]:
    environments = [
        jb.Environment(
            jb.arms.Gaussian(jb.RandomMeans(50, seed=draw)),
            arm_sets=jb.RandomArmSets(100, 50, size=20, seed=draw),
            graph=jb.graphs.ErdosRenyi(100, density, seed=draw),
        )
        for draw, density in itertools.product(range(_DRAW_COUNT), _DENSITIES)
    ]
    job = _create_published_job(read_bundled("networks").jobs[""])
    algorithms = {name: job.algorithms[name] for name in ("FwA", "Flooding")}
    regret = get_final_values(
        runner.run("density", JobSpec(algorithms, environments, job.horizon, 2, record="final")), "regret"
    )
    gaps = (regret["FwA"] - regret["Flooding"]).mean("run").values.reshape(_DRAW_COUNT, -1)
    prices = np.reshape(
        [jb.theory.absorption_price(environment, greedy=True).value for environment in environments], gaps.shape
    )
    fits = [np.corrcoef(*pair)[0, 1] ** 2 for pair in zip(prices, gaps, strict=True)]
    return {
        "Largest price of absorption": _compare_single_instance(17_200, prices.max(1), 50),
        "Density at the largest price (probability)": _compare_single_instance(
            0.03, _DENSITIES[prices.argmax(1)], 0.005
        ),
        "Largest added regret (reward)": _compare_single_instance(4300, gaps.max(1), 50),
        "Density at the largest added regret (probability)": _compare_single_instance(
            0.03, _DENSITIES[gaps.argmax(1)], 0.005
        ),
        "R² of a linear fit of the added regret to the price": _compare_single_instance(0.78, fits, 0.005),
    }
