"""The jobs that the benchmark times: every algorithm at its paper's size, and then one size varied at a time."""

import functools
from collections.abc import Callable
from math import cos, inf, pi
from typing import Any, NamedTuple

import networkx as nx
import numba
import numpy as np

import jaxbandits as jb
from jaxbandits import protocols
from scripts.benchmark import consensus_loops, federated_loops, loops
from tests import cases
from tests.reference import asynchronous, classical, contextual, corruption, networks, quantile


class Row(NamedTuple):
    """One job, and the scalar reference that does the same work."""

    algorithm: Any
    environment: Any
    horizon: int | None
    """None for best-arm identification."""
    runs: int
    """The run count on one CPU core. The GPU benchmark uses more."""
    reference: Callable[..., Any]
    """Takes a NumPy generator and `arguments`. Returns the pulls, alone or first in a tuple."""
    arguments: tuple[Any, ...]
    target: float = 2.0
    """The speed that we aim for, as a multiple of the reference's."""
    record: int = 200
    uses_numba: bool = True
    """False for a reference that Python calls as it is."""


def _create_policy_row(
    policy: Any, reference: Any, *constants: float, runs: int, arms: int = 10, horizon: int = 10_000
) -> Row:
    means = np.linspace(0.05, 0.95, arms)
    return Row(policy, jb.Environment(jb.arms.Bernoulli(means)), horizon, runs, reference, (means, horizon, *constants))


_create_ucb_row = functools.partial(_create_policy_row, jb.UCB(), classical.simulate_ucb, 2.0)
_create_thompson_row = functools.partial(_create_policy_row, jb.Thompson(), classical.simulate_thompson)
_create_tsallis_row = functools.partial(_create_policy_row, jb.TsallisINF(), classical.simulate_tsallis_inf, 4.0)


def _create_quban_row() -> Row:
    means, scale, horizon = np.linspace(94.05, 94.95, 10), 0.1**0.5, 10_000
    environment = jb.Environment(jb.arms.Gaussian(means, scale))
    return Row(jb.QuBan(), environment, horizon, 2048, loops.run_quban, (means, scale, horizon))


def _create_dpe2_row() -> Row:
    arguments = cases.DPE2_MEANS, cases.DPE2_HORIZON, np.array([0, 1, 1, 2])
    return Row(jb.DPE2(ties="first"), cases.DPE2_FIGURE, cases.DPE2_HORIZON, 256, loops.run_dpe2, arguments)


def _create_complete_graph_row(
    algorithm: Any, loop: Any, means: np.ndarray, agents: int, horizon: int, runs: int
) -> Row:
    return Row(
        algorithm, jb.Environment(jb.arms.Bernoulli(means), agents), horizon, runs, loop, (means, horizon, agents)
    )


def _create_asynchronous_row(
    algorithm: Any, runs: int, agents: int = 10, arms: int = 16, horizon: int = cases.A_HORIZON
) -> Row:
    means, schedule = np.linspace(0.1, 0.85, arms), cases.A_SCHEDULE[:, np.arange(agents) * 10 // agents]
    if isinstance(algorithm, jb.SEAACODC):
        reference = asynchronous.simulate_se_aac_odc
        constants = (algorithm.alpha, algorithm.exploration, float(agents), True)
    elif isinstance(algorithm, jb.LFRelay):
        reference, constants = asynchronous.simulate_lf_relay, (min(horizon, agents**3 * 64), -1)
    else:
        policy, protocol = getattr(algorithm, "policy", algorithm), getattr(algorithm, "protocol", None)
        protocol_codes = {protocols.OnDemand: asynchronous.ON_DEMAND, protocols.Broadcast: asynchronous.BROADCAST}
        clock = asynchronous.KNOWN if policy.eliminates else asynchronous.OWN
        constants = (
            policy.eliminates,
            2 * policy.exploration,
            clock,
            protocol_codes.get(type(protocol), asynchronous.SILENT),
        )
        constants += 1 + getattr(protocol, "doubling", 0), ~np.eye(agents, dtype=bool), np.ones((agents, arms), bool)
        reference = asynchronous.simulate_cooperative
    environment = jb.Environment(jb.arms.Bernoulli(means), activity=jb.activity.Spells(*schedule))
    return Row(algorithm, environment, horizon, runs, reference, (means, schedule, horizon, *constants))


def _create_network_row(protocol: Any, graph: Any, runs: int, horizon: int = 1000, **rules: Any) -> Row:
    graph = cases.PAPER_GRAPHS[graph] if isinstance(graph, str) else jb.graphs.ErdosRenyi(graph, 3 / graph, seed=0)
    initial_graph = getattr(graph, "graph", graph).draw()
    environment, links = (
        cases.create_network_environment(graph, len(initial_graph)),
        nx.to_numpy_array(initial_graph, range(len(initial_graph))) > 0,
    )
    if isinstance(graph, jb.graphs.EdgeMarkov):
        horizon, rules = 250, rules | {"birth": graph.birth, "death": graph.death}
    arguments = environment.arms.means.draw(), environment.arm_sets.draw(), links, horizon
    reference = networks.simulate_relay, (*arguments, networks.RelayConfig(getattr(protocol, "ttl", 1), **rules))
    return Row(jb.Cooperative(jb.UCB(3), protocol), environment, horizon, runs, *reference)


_create_fwa_row = functools.partial(_create_network_row, protocols.FloodingWithAbsorption(), absorb=True)


def _create_rcl_row() -> Row:
    graph, means, horizon = nx.erdos_renyi_graph(50, 0.7, seed=0), cases.RCL_MEANS, 500
    algorithm = jb.Cooperative(jb.UCB(4.2, clock="round"), protocols.RCL())
    arguments = means, nx.to_numpy_array(graph) > 0, horizon
    return Row(algorithm, jb.Environment(jb.arms.Gaussian(means), graph=graph), horizon, 64, loops.run_rcl, arguments)


def _create_federated_row(
    algorithm: Any, loop: Any, means: np.ndarray, scale: float, runs: int, *constants: float
) -> Row:
    """The first of `constants`, if there is one, is the personalization."""
    environment = jb.Environment(jb.arms.Gaussian(means, scale), personalization=constants[0] if constants else 0)
    return Row(
        algorithm, environment, cases.PF_UCB_HORIZON, runs, loop, (means, scale, cases.PF_UCB_HORIZON, *constants)
    )


def _create_consensus_row(algorithm: Any, loop: Any, *constants: float, common_rewards: bool = False) -> Row:
    environment = cases.RING.replace(common_rewards=common_rewards)
    neighbours = np.array([list(environment.graph[agent]) for agent in range(len(environment.graph))])
    return Row(algorithm, environment, 10_000, 256, loop, (cases.TEN_ARMS, neighbours, 10_000, *constants))


def _create_corrupted_instance(
    agents: int, arms: int, is_unequal: bool, flipped: int
) -> tuple[Any, np.ndarray, np.ndarray]:
    means = jb.RandomMeans(arms).draw(0)
    mask = jb.RandomArmSets(agents, arms, probability=0.4).draw(0) if is_unequal else np.ones((agents, arms), bool)
    return (
        jb.Environment(jb.arms.Bernoulli(means), arm_sets=mask, adversary=jb.adversaries.Flip(flipped, 0.4)),
        means,
        mask,
    )


def _create_epoch_row(
    algorithm: Any,
    learner: Any,
    runs: int,
    agents: int = 10,
    arms: int = 100,
    unequal: bool = True,
    run_interval: Any = None,
) -> Row:
    (environment, means, mask), run_interval = (
        _create_corrupted_instance(agents, arms, unequal, 50_000),
        run_interval or numba.njit(corruption.run_segment_by_rounds),
    )
    groups = [mask] if algorithm.sends_messages else mask[:, None]

    def reference(generator: Any) -> Any:
        return np.vstack(
            [
                corruption.run_in_segments(generator, run_interval, learner, means, arm_sets, 150_000, 50_000, 0.4)
                for arm_sets in groups
            ]
        )

    return Row(algorithm, environment, 150_000, runs, reference, (), record=1, uses_numba=False)


_create_draa_row = functools.partial(
    _create_epoch_row, jb.DRAA(4), functools.partial(corruption.generate_draa_epochs, c=4)
)


def _create_shared_table_row(algorithm: Any) -> Row:
    environment, means, mask = _create_corrupted_instance(10, 100, True, 10_000)
    arguments = means, mask, 30_000, np.argsort(~mask, axis=1, stable=True), isinstance(algorithm, jb.COAAE)
    return Row(algorithm, environment, 30_000, 64, corruption.run_co_ucb_or_aae, (*arguments, 4.0, 10_000, 0.4))


def _create_linear_row(
    algorithm: Any,
    variant: int,
    threshold: float,
    runs: int = 32,
    clients: int = 15,
    dim: int = 15,
    arms: int = 25,
    horizon: int = 30_000,
) -> Row:
    theta = np.ones(dim) / np.sqrt(dim)
    environment = jb.ContextualEnvironment(jb.tasks.Linear(dim, arms, 0.3, theta=theta, region="cube"), clients)
    arguments = variant, theta, arms, 0.3, clients, horizon, 0.5, 1.0, threshold, threshold
    return Row(algorithm, environment, horizon, runs, contextual.run_linear, arguments)


_create_fed_row = functools.partial(_create_linear_row, jb.FedLinUCB(), contextual.FED, 1.0)


def _create_lin_ts_row() -> Row:
    arguments = cases.L_THETA, 25, 0.3, 15, 30_000
    return Row(jb.LinTS(jb.FedLinUCB()), cases.L, 30_000, 32, loops.run_fed_lin_ts, arguments)


def _run_async_kernel(generator: Any, rounds: Any) -> Any:
    contextual.run_async_kernel(rounds, generator.random(1000), contextual.create_cholesky_extender(), 1, 1)
    return np.bincount(rounds.clients)


def _create_kernel_row(algorithm: Any, runs: int, loop: Any, *constants: Any) -> Row:
    def reference(generator: Any) -> Any:
        return loop(generator, contextual.RoundSequence.draw_cosine(generator, 1000, 10, 5, 20, 0.1), *constants)

    return Row(algorithm, cases.K, 1000, runs, reference, (), uses_numba=False)


def _create_one_bit_row(search: str, methods: list[int], runs: int, arms: int = 5) -> Row:
    medians = np.linspace(0.7, 0.3, 5) if arms == 5 else np.append(0.7, np.linspace(0.6, 0.3, arms - 1))
    arguments = (medians, 0.5), arms, np.array(methods), 0.5, 0.01, 0.05, 1e4, 1
    algorithm, environment = (
        jb.OneBitQuantile(0.5, 0.01, 0.05, 1e4, search),
        jb.Environment(jb.arms.Cauchy(medians, 0.5)),
    )
    return Row(algorithm, environment, None, runs, quantile.run_one_bit, arguments)


_create_auto_search_row = functools.partial(_create_one_bit_row, "auto", [quantile.BISECT, quantile.WALK])


def _create_quantile_row(algorithm: Any, runs: int, loop: Any, *constants: float) -> Row:
    return Row(algorithm, cases.QUANTILE_B, None, runs, loop, (cases.QUANTILE_B_MEDIANS, 0.5, *constants))


def _create_cooperative_ucb(protocol: Any) -> Any:
    return jb.Cooperative(jb.UCB(1.5), protocol)


_RANKS, _ODC = np.arange(100), _create_cooperative_ucb(protocols.OnDemand())
# With the default radius, elimination ends early and the remaining rounds would be fast-forwarded.
_SE_AAC_ODC = jb.SEAACODC(exploration=jb.SEAACODC.THEORY)

ALGORITHMS: dict[str, Callable[[], Row]] = {
    "UCB1": lambda: _create_ucb_row(runs=4096)._replace(target=5),
    "Thompson": lambda: _create_thompson_row(runs=512),
    "KL-UCB": lambda: _create_policy_row(jb.KLUCB(), classical.simulate_kl_ucb, 1.0, 1e-6, runs=256),
    "MOSS": lambda: _create_policy_row(jb.MOSS(), classical.simulate_moss, 1.0, runs=2048),
    "Bayes-UCB": lambda: _create_policy_row(jb.BayesUCB(), loops.run_bayes_ucb, runs=512),
    "Tsallis-INF": lambda: _create_tsallis_row(runs=1024),
    "Exp3": lambda: _create_policy_row(jb.Exp3(), classical.simulate_exp3, 1.0, runs=1024),
    "epsilon-greedy": lambda: _create_policy_row(jb.EpsilonGreedy(), classical.simulate_epsilon_greedy, 0.1, runs=2048),
    "SoftElim": lambda: _create_policy_row(jb.SoftElim(), classical.simulate_soft_elim, 1.0, runs=1024),
    "uniform": lambda: _create_policy_row(jb.Uniform(), loops.run_uniform, runs=4096),
    "discounted UCB": lambda: _create_policy_row(jb.DiscountedUCB(), loops.run_discounted_ucb, 0.99, runs=1024),
    "sliding-window UCB": lambda: _create_policy_row(
        jb.SlidingWindowUCB(), loops.run_sliding_window_ucb, 1000, runs=1024
    ),
    "one-bit mean": lambda: _create_policy_row(jb.OneBitMean(), loops.run_one_bit_mean, runs=2048),
    "QuBan": _create_quban_row,
    "AAE alone": lambda: _create_asynchronous_row(jb.Elimination(), 96),
    "UCB-IBC": lambda: _create_asynchronous_row(_create_cooperative_ucb(protocols.Broadcast()), 96),
    "UCB-IBC, doubling": lambda: _create_asynchronous_row(
        _create_cooperative_ucb(protocols.Broadcast(doubling=True)), 64
    ),
    "UCB-ODC": lambda: _create_asynchronous_row(_ODC, 96),
    "UCB-ODC, doubling": lambda: _create_asynchronous_row(
        _create_cooperative_ucb(protocols.OnDemand(doubling=True)), 64
    ),
    "AAE-IBC": lambda: _create_asynchronous_row(jb.Cooperative(jb.Elimination(), protocols.Broadcast()), 96),
    "AAE-ODC": lambda: _create_asynchronous_row(jb.Cooperative(jb.Elimination(), protocols.OnDemand()), 96),
    "SE-AAC-ODC": lambda: _create_asynchronous_row(_SE_AAC_ODC, 128),
    "LF-Relay": lambda: _create_asynchronous_row(jb.LFRelay(), 256),
    "DPE2": _create_dpe2_row,
    "GosInE": lambda: _create_complete_graph_row(
        jb.GosInE(),
        loops.run_gosine,
        cases.draw_gosine_means(np.random.default_rng(0), 75),
        25,
        cases.GOSINE_HORIZON,
        32,
    ),
    "UCB-TCOM": lambda: _create_complete_graph_row(jb.UCBTCOM(), loops.run_ucb_tcom, cases.TEN_ARMS, 10, 10_000, 512),
    "FwA, ER": lambda: _create_fwa_row("ER", 64),
    "FwA, BA": lambda: _create_fwa_row("BA", 48),
    "Flooding, ER": lambda: _create_network_row(protocols.Flooding(), "ER", 48),
    "one hop, ER": lambda: _create_network_row(protocols.OneHop(), "ER", 96),
    "gossip, ER": lambda: _create_network_row(protocols.Gossip(), "ER", 64, gossip=True),
    "probabilistic, ER": lambda: _create_network_row(protocols.ProbabilisticFlooding(), "ER", 16, stop=0.5),
    "adaptive, ER": lambda: _create_network_row(
        protocols.FloodingWithAbsorption(greedy_ttl=0), "ER", 16, absorb=True, greedy_ttl=0
    ),
    "RCL": _create_rcl_row,
    "FwA, changing": lambda: _create_fwa_row("dynamic", 16),
    "gossip, changing": lambda: _create_network_row(protocols.Gossip(), "dynamic", 48, gossip=True),
    "one hop, changing": lambda: _create_network_row(protocols.OneHop(), "dynamic", 48),
    "coop-UCB2": lambda: _create_consensus_row(jb.CoopUCB2(), consensus_loops.run_coop_ucb2),
    "DDUCB": lambda: _create_consensus_row(jb.DDUCB(), consensus_loops.run_dducb, (1 + 2 * cos(pi / 5)) / 3),
    "Dec_UCB": lambda: _create_consensus_row(jb.DecUCB(), consensus_loops.run_dec_ucb),
    "Exp3-Coop": lambda: _create_consensus_row(jb.Exp3Coop(), consensus_loops.run_exp3_coop, common_rewards=True),
    "PF-UCB": lambda: _create_federated_row(
        jb.PFUCB(1.0), federated_loops.run_pf_ucb, cases.PF_UCB_MEANS, 1.0, 65_536, 0.5, 1.0
    ),
    "Fed1-UCB": lambda: _create_federated_row(
        jb.FedUCB(),
        federated_loops.run_fed1_ucb,
        jb.RandomLocalMeans(cases.FED_UCB_MEANS, 5, 0.02, centered=True).draw(0),
        0.5,
        4096,
    ),
    "DRAA": lambda: _create_draa_row(2048)._replace(target=50),
    "DRAA against NumPy": lambda: _create_draa_row(2048, run_interval=corruption.run_segment_in_one_draw),
    "DRAA, 200 records": lambda: _create_draa_row(64)._replace(record=200),
    "repaired DRAA": lambda: _create_epoch_row(
        jb.RepairedDRAA(), functools.partial(corruption.generate_draa_epochs, c=2, naive=True, repaired=True), 1024
    ),
    "BARBAR": lambda: _create_epoch_row(jb.BARBAR(), corruption.generate_barbar_epochs, 1024),
    "CBARC": lambda: _create_epoch_row(
        jb.CBARC(), functools.partial(corruption.generate_cbarc_epochs, ranks=_RANKS), 1024, unequal=False
    ),
    "MA-BARBAT": lambda: _create_epoch_row(
        jb.MABARBAT(), functools.partial(corruption.generate_ma_barbat_epochs, ranks=_RANKS), 1024, unequal=False
    ),
    "pooled Tsallis-INF": lambda: _create_epoch_row(jb.CooperativeTsallisINF(), corruption.generate_tsallis_epochs, 64),
    "CO-UCB": lambda: _create_shared_table_row(jb.COUCB()),
    "CO-AAE": lambda: _create_shared_table_row(jb.COAAE()),
    "Async-KernelUCB": lambda: _create_kernel_row(jb.AsyncKernelUCB(1, 1, 256), 8, _run_async_kernel),
    "Approx-DisKernelUCB": lambda: _create_kernel_row(
        jb.ApproxDisKernelUCB(1, 2, 256), 3, loops.run_approx_dis_kernel, 256
    ),
    "DisKernelUCB": lambda: _create_kernel_row(jb.DisKernelUCB(), 3, loops.run_exact_kernel, 5.0),
    "One-KernelUCB": lambda: _create_kernel_row(jb.OneKernelUCB(), 3, loops.run_exact_kernel, 0),
    "N-KernelUCB": lambda: _create_kernel_row(jb.NKernelUCB(), 8, loops.run_exact_kernel, inf),
    "One-LinUCB": lambda: _create_linear_row(jb.OneLinUCB(), contextual.SHARED, 0.0),
    "N-LinUCB": lambda: _create_linear_row(jb.NLinUCB(), contextual.INDEPENDENT, 0.0),
    "DisLinUCB": lambda: _create_linear_row(jb.DisLinUCB(), contextual.DIS, 12.934),
    "Async-LinUCB": lambda: _create_linear_row(jb.AsyncLinUCB(6, 6), contextual.ASYNC, 6.0),
    "FedLinUCB": _create_fed_row,
    "LinTS": _create_lin_ts_row,
    "one bit, auto": lambda: _create_auto_search_row(40_960),
    "one bit, walk": lambda: _create_one_bit_row("walk", [quantile.WALK], 10_240),
    "matched quantile": lambda: _create_quantile_row(
        jb.MatchedQuantile(), 40_960, loops.run_matched_quantile, 0.005, 0.05
    ),
    "QLUCB": lambda: _create_quantile_row(jb.QLUCB(), 64, quantile.run_qlucb_with_heaps, 0.5, 0.05),
    "QPAC": lambda: _create_quantile_row(jb.QPAC(), 64, loops.run_quantile_elimination, 0.5, 0.05, pi**2 / 3),
    "quantile elimination": lambda: _create_quantile_row(
        jb.QuantileElimination(), 64, loops.run_quantile_elimination, 0.5, 0.05, 4.0
    ),
}
"""Functions, so that a row's process builds only that row."""


def _vary_size(name: str, create_row: Callable[[int], Row], *sizes: int) -> dict[str, Callable[[], Row]]:
    return {
        name.format(f"{size:,}").removesuffix("s" * (size == 1)): lambda size=size: create_row(size)._replace(target=1)
        for size in sizes
    }


SIZES = {
    **_vary_size(
        "UCB1, {} arms", lambda arms: _create_ucb_row(arms=arms, runs=max(256, 32_768 // arms)), 2, 23, 100, 1000
    ),
    **_vary_size("UCB1, {} runs", lambda runs: _create_ucb_row(runs=runs), 1, 10, 300, 100_000),
    **_vary_size(
        "UCB1, {} rounds",
        lambda rounds: _create_ucb_row(horizon=rounds, runs=max(8, 2 * 10**7 // rounds)),
        100,
        1000,
        10**7,
    ),
    **_vary_size(
        "Thompson, {} arms", lambda arms: _create_thompson_row(arms=arms, runs=256, horizon=10**5 // arms), 2, 1000
    ),
    **_vary_size(
        "Tsallis-INF, {} arms",
        lambda arms: _create_tsallis_row(arms=arms, runs=256, horizon=10**5 // arms),
        2,
        100,
        1000,
    ),
    **_vary_size(
        "UCB-ODC, {} agents",
        lambda agents: _create_asynchronous_row(_ODC, 256, agents, horizon=10**5 // agents**2 + 50),
        1,
        37,
        100,
    ),
    "UCB-ODC, 1,000 agents": lambda: _create_asynchronous_row(_ODC, 8, 1000, horizon=20)._replace(target=1),
    **_vary_size(
        "UCB-ODC, {} arms", lambda arms: _create_asynchronous_row(_ODC, 256, arms=arms, horizon=10**5 // arms), 2, 1000
    ),
    **_vary_size(
        "SE-AAC-ODC, {} agents",
        lambda agents: _create_asynchronous_row(_SE_AAC_ODC, 256, agents, horizon=10**5 // agents),
        1,
        100,
    ),
    **_vary_size(
        "SE-AAC-ODC, {} arms", lambda arms: _create_asynchronous_row(_SE_AAC_ODC, 256, arms=arms, horizon=2000), 1000
    ),
    **_vary_size(
        "SE-AAC-ODC, {} rounds", lambda rounds: _create_asynchronous_row(_SE_AAC_ODC, 32, horizon=rounds), 10**6
    ),
    **_vary_size(
        "LF-Relay, {} agents",
        lambda agents: _create_asynchronous_row(jb.LFRelay(), 256, agents, horizon=10**5 // agents),
        2,
        1000,
    ),
    **_vary_size("FwA, {} agents", lambda agents: _create_fwa_row(agents, 256, 20_000 // agents + 30), 10, 1000),
    **_vary_size("DRAA, {} arms", lambda arms: _create_draa_row(256, arms=arms, unequal=False), 2, 1000),
    **_vary_size("DRAA, {} agents", lambda agents: _create_draa_row(256, agents, unequal=False), 1, 100),
    **_vary_size("FedLinUCB, {} clients", lambda clients: _create_fed_row(256, clients, horizon=3000), 1, 1000),
    **_vary_size("FedLinUCB, {} dimensions", lambda dim: _create_fed_row(256, dim=dim, horizon=30_000 // dim), 2, 50),
    **_vary_size(
        "FedLinUCB, {} arms", lambda arms: _create_fed_row(256, arms=arms, horizon=3000 // int(arms**0.5)), 2, 1000
    ),
    **_vary_size("one bit, {} arms", lambda arms: _create_auto_search_row(max(256, 100_000 // arms), arms), 2, 1000),
}
ROWS = ALGORITHMS | SIZES
