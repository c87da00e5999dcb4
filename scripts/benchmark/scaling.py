"""How time and memory grow. Each function returns a sentence."""

import time

import networkx as nx

import jaxbandits as jb
from jaxbandits.engine import devices
from scripts.benchmark.rows import ROWS
from scripts.benchmark.timing import Job, create_job, get_peak_bytes, measure_best_rates
from tests import cases


def measure_core_scaling() -> str:
    """Compare all cores with one, by the wall clock."""
    count, ratios = devices.count_usable_cores(), []
    for name, horizon in [("UCB1", None), ("UCB-ODC", 10_000), ("FwA, ER", 300)]:
        row = ROWS[name]()
        for core_count in (1, count):
            create_job(row, row.runs * core_count, core_count, horizon=2)()
        jobs = [create_job(row, row.runs * core_count, core_count, horizon) for core_count in (1, count)]
        single_core_rate, all_cores_rate = measure_best_rates(jobs, time.perf_counter)
        ratios.append(f"{all_cores_rate / single_core_rate:.2f} for {name}")
    return f"{count} cores against one: {'; '.join(ratios)}."


def measure_tenfold_scaling() -> str:
    """Make UCB1's runs, rounds and arms ten times as many, one at a time."""
    small, middle, large = (ROWS[name]() for name in ("UCB1", "UCB1, 100 arms", "UCB1, 1,000 arms"))
    sizes = [(small, 512, 10**4), (small, 5120, 10**4), (small, 512, 10**5), (middle, 512, 10**4), (large, 512, 10**4)]
    rates = measure_best_rates([create_job(row, runs, 1, horizon) for row, runs, horizon in sizes], time.process_time)
    base, runs, rounds, hundred, thousand = (
        count * horizon / rate for (_, count, horizon), rate in zip(sizes, rates, strict=True)
    )
    return (
        f"Time of UCB1 with ten times the runs, the rounds, and the arms from 10 and from 100: "
        f"{runs / base:.1f}, {rounds / base:.1f}, {hundred / base:.1f} and {thousand / hundred:.1f} times."
    )


def measure_memory() -> str:
    """Run 10,000 runs of set-up A at two horizons."""
    peaks, algorithm = [], ROWS["UCB-ODC"]().algorithm
    for horizon in (200, 2000):
        size = jb.simulate(algorithm, cases.A, horizon=horizon, runs=10_000, progress=False).data.nbytes
        peaks.append(f"{(get_peak_bytes() - size) / 1e6:.0f} MB at horizon {horizon:,}")
    return f"Peak memory beyond the result, for 10,000 runs of UCB-ODC on set-up A: {', '.join(peaks)}."


def measure_agent_scaling() -> str:
    """Run 200 and 2,000 agents of degree 3, on all cores."""
    ratios = []
    for name in ("FwA, ER", "probabilistic, ER", "gossip, ER"):
        graphs = [nx.random_regular_graph(3, size, seed=0) for size in (200, 2000)]
        rows = [
            ROWS[name]()._replace(environment=cases.create_network_environment(graph, len(graph))) for graph in graphs
        ]
        small, large = measure_best_rates([create_job(row, 16, None, horizon=200) for row in rows], time.perf_counter)
        ratios.append(f"{10 * small / large:.1f} for {name.removesuffix(', ER')}")
    return f"Time of 2,000 agents over that of 200: {'; '.join(ratios)}. Peak memory: {get_peak_bytes() / 1e6:.0f} MB."


def measure_horizon_scaling() -> str:
    """Run DRAA to horizons that differ 10,000-fold."""
    row = ROWS["DRAA"]()._replace(environment=cases.create_corruption_a(unequal=True, flipped=10_000, seed=0))
    horizons = 10**5, 10**7, 10**9
    rates = measure_best_rates([create_job(row, 256, 1, horizon) for horizon in horizons], time.perf_counter)
    times = [f"{1e4 * horizon / rate:.2f} ms at {horizon:.0e}" for horizon, rate in zip(horizons, rates, strict=True)]
    return f"One run of DRAA, by horizon: {', '.join(times)}."


def measure_range_scaling() -> str:
    """Identify the best median with reward ranges and budgets that differ by orders of magnitude."""
    row = ROWS["one bit, auto"]()

    def create_identify_job(upper: float, budget: int) -> Job:
        options = {"runs": 20_480, "budget": budget, "cores": 1, "progress": False}
        return lambda: jb.identify(row.algorithm.replace(upper=upper), row.environment, **options).data.sizes["run"]

    rates = measure_best_rates(
        [
            create_identify_job(1, 10**8),
            create_identify_job(100, 10**8),
            create_identify_job(10**4, 10**8),
            create_identify_job(10**4, 10**16),
        ],
        time.perf_counter,
    )
    return (
        "One run with one bit a pull: {:.1f}, {:.1f} and {:.1f} µs at λ/ε = 1e2, 1e4 and 1e6 with a budget of 1e8, "
        "and {:.1f} µs at 1e6 with a budget of 1e16."
    ).format(*(1e6 / rate for rate in rates))


MEASUREMENTS = (
    measure_core_scaling,
    measure_tenfold_scaling,
    measure_memory,
    measure_agent_scaling,
    measure_horizon_scaling,
    measure_range_scaling,
)
