"""The environments and algorithms that tests, the benchmark and the replications share."""

import networkx as nx
import numpy as np

import jaxbandits as jb
from jaxbandits import kernels, protocols, tasks

TEN_ARMS = np.linspace(0.05, 0.95, 10)

A_MEANS = 0.10 + 0.05 * np.arange(16)
A_SCHEDULE = np.array([[0.2] * 5 + [0.8] * 5, [0] * 5 + [0.01] * 5, [0.01] * 10])
A_HORIZON = 80_000
A = jb.Environment(jb.arms.Bernoulli(A_MEANS), activity=jb.activity.Spells(*A_SCHEDULE))

B_MEANS = [0.5, 0.3, 0.7, 0.4, 0.6]
B_HORIZON = 60_000
_rounds = np.arange(3000)
_shifts = [_rounds % 1000 == 0] + [(_rounds // 1000 == i) | (_rounds % 10 == i) for i in range(3)]
B = jb.Environment(jb.arms.Bernoulli(B_MEANS), activity=jb.activity.Trace(np.stack(_shifts, axis=1), repeat=True))


def _create_arm_mask(arm_lists, num_arms):
    return np.array([np.isin(np.arange(num_arms), arms) for arms in arm_lists])


def _parse_graph(text):
    return nx.Graph([tuple(map(int, link.split("-"))) for link in text.split()])


BRIDGE8 = jb.Environment(
    jb.arms.Gaussian([0.125, 0.25, 0.5, 0.625, 0.875]),
    arm_sets=_create_arm_mask([[0, 1, 4], [0, 2, 3], [1, 2, 4], [0, 3], [1, 2, 3], [0, 2, 4], [1, 3, 4], [0, 1, 2]], 5),
    graph=_parse_graph("0-1 0-2 1-2 2-3 3-4 4-5 5-6 5-7 6-7"),
)
# fmt: off
HUB12 = jb.Environment(
    jb.arms.Gaussian([0.0625, 0.1875, 0.3125, 0.4375, 0.5, 0.625, 0.8125, 0.9375]),
    arm_sets=_create_arm_mask([[0, 3, 6], [0, 1, 4, 7], [1, 2, 5], [2, 3, 4, 7], [0, 5, 6], [1, 3, 5, 7], [1, 4],
                               [0, 2, 4, 6], [2, 3, 5, 6, 7], [0, 1, 5], [3, 4, 6], [0, 2, 5, 7]], 8),
    graph=_parse_graph("0-1 0-2 0-3 0-4 0-5 1-2 3-6 4-6 5-7 6-8 7-8 8-9 9-10 10-11"),
)
# fmt: on

DPE2_MEANS, DPE2_HORIZON = np.linspace(0.1, 0.9, 10), 50_000
DPE2_FIGURE = jb.Environment(jb.arms.Bernoulli(DPE2_MEANS), graph=_parse_graph("0-1 0-2 1-2 2-3"))
GOSINE_HORIZON = 64_000


def draw_gosine_means(generator, num_arms):
    """The GosInE paper's means, in a random order."""
    return generator.permutation([0.95, 0.85, *generator.uniform(0, 0.85, num_arms - 2)])


PF_UCB_HORIZON = 10**6
_PF_UCB_SHARED_ARMS = [[0.9, 0.4, 0.35, 0.35], [0.3, 0.9, 0.35, 0.3], [0.35, 0.35, 0.9, 0.3], [0.4, 0.3, 0.35, 0.9]]
PF_UCB_MEANS = np.hstack([np.eye(4), _PF_UCB_SHARED_ARMS, np.full((4, 1), 0.5)])
FED_UCB_MEANS = [0.70, 0.71, 0.72, 0.73, 0.74, 0.75, 0.76, 0.765, 0.77, 0.79]

RING = jb.Environment(jb.arms.Bernoulli(TEN_ARMS), graph=nx.cycle_graph(10))

PAPER_GRAPHS = {
    "ER": jb.graphs.ErdosRenyi(100, 0.03, seed=2138),
    "BA": jb.graphs.BarabasiAlbert(100, 2, seed=2023),
    "SBM": jb.graphs.Blocks([25] * 4, 0.3, 0.003, seed=2023),
}
PAPER_GRAPHS["dynamic"] = jb.graphs.EdgeMarkov(PAPER_GRAPHS["ER"], 0.009, 0.1)
RCL_MEANS = np.array([1.0] + [0.5] * 9)


def create_network_environment(graph, num_agents=100, seed=0):
    """The network paper's arms on a graph. With `seed=None` each run draws its own means and arm sets."""
    arm_sets = jb.RandomArmSets(num_agents, 50, size=20, seed=seed)
    return jb.Environment(jb.arms.Gaussian(jb.RandomMeans(50, seed=seed)), arm_sets=arm_sets, graph=graph)


def create_corruption_a(unequal, flipped=50_000, seed=None, num_agents=10):
    """The DRAA paper's setting. With `flipped=None` there is no attack."""
    return jb.Environment(
        jb.arms.Bernoulli(jb.RandomMeans(100, seed=seed)),
        num_agents=num_agents,
        arm_sets=jb.RandomArmSets(num_agents, 100, probability=0.4, seed=seed) if unequal else None,
        adversary=None if flipped is None else jb.adversaries.Flip(flipped, 0.4),
    )


def create_corruption_b(unequal, flipped=0):
    arm_sets = (np.arange(10) - 2 * np.arange(5)[:, None]) % 10 < (6 if unequal else 10)
    arms = jb.arms.Bernoulli(0.95 - 0.1 * np.arange(10))
    return jb.Environment(arms, arm_sets=arm_sets, adversary=jb.adversaries.Flip(flipped))


K = jb.ContextualEnvironment(jb.tasks.Cosine(5, 20, 0.1), 10)
L_THETA = np.ones(15) / np.sqrt(15)
L = jb.ContextualEnvironment(jb.tasks.Linear(15, 25, 0.3, theta=L_THETA, region="cube"), 15)

QUANTILE_B_MEDIANS = np.array([0.7, 0.6, 0.5, 0.4, 0.3])
QUANTILE_B = jb.Environment(jb.arms.Cauchy(QUANTILE_B_MEDIANS, 0.5))


def create_k_armed_environment(traits, num_agents=3, num_arms=4, variant=0):
    generator = np.random.default_rng([num_agents, variant])
    means = generator.permutation(np.linspace(0.02, 0.98 - 0.01 * variant, num_arms))
    components = {"activity": jb.activity.Spells(generator.uniform(0.5, 1, num_agents), 0.1, 0.3)}
    if "uneven" in traits or "unequal" in traits:
        components["arm_sets"] = ~np.eye(num_agents, num_arms, dtype=bool)
    if "uneven" in traits or "path" in traits:
        components["graph"] = nx.path_graph(num_agents)
    if "changing" in traits:
        components["graph"] = jb.graphs.EdgeMarkov(nx.path_graph(num_agents), 0.2, 0.3 + 0.1 * variant)
    if "random link delays" in traits:
        components["channel"] = [jb.channels.RandomDelay([0.3, 0.3 + 0.1 * variant, 0.4 - 0.1 * variant])]
    if "late rewards" in traits:
        components["reward_delay"] = jb.channels.RandomDelay([0.5, 0.2 + 0.1 * variant, 0.3 - 0.1 * variant])
    if "awake" in traits:
        components = components | {"activity": None, "num_agents": num_agents}
    if "attacked" in traits:
        components["adversary"] = jb.adversaries.Flip(5 + variant, 0.1, budget=30 + variant)
    if "collisions" in traits:
        components["collisions"] = "sensing" if "sensing" in traits else True
    if "local means" in traits:
        means = generator.permuted(np.tile(means, (num_agents, 1)), axis=1)
        components["personalization"] = 0.5 + 0.1 * variant
    if "post-action" in traits:
        components["adversary"] = jb.adversaries.OracleAttack(0.1 + 0.1 * variant, budget=30 + variant)
    return jb.Environment(
        jb.arms.Gaussian(means - 2, 0.3) if "gaussian" in traits else jb.arms.Bernoulli(means), **components
    )


K_ARMED_CASES = {
    "UCB": (jb.UCB(), "uneven"),
    "KLUCB": (jb.KLUCB(), "uneven"),
    "UCB, collisions": (jb.UCB(), "uneven collisions"),
    "MOSS-FwA": (jb.Cooperative(jb.MOSS(), protocols.FloodingWithAbsorption(2)), "uneven gaussian"),
    "BayesUCB": (jb.BayesUCB(), "uneven"),
    "Thompson": (jb.Thompson(), "uneven attacked"),
    "Elimination": (jb.Elimination(0.2), "uneven"),
    "TsallisINF": (jb.TsallisINF(), "uneven"),
    "Exp3": (jb.Exp3(), "uneven"),
    "EpsilonGreedy": (jb.EpsilonGreedy(), "uneven gaussian"),
    "SoftElim": (jb.SoftElim(), "uneven"),
    "Uniform": (jb.Uniform(), "uneven"),
    "Thompson-IBC": (jb.Cooperative(jb.Thompson(), protocols.Broadcast()), "uneven gaussian"),
    "AAE-IBC-D": (jb.Cooperative(jb.Elimination(0.2), protocols.Broadcast(doubling=True)), "even"),
    "KLUCB-ODC": (jb.Cooperative(jb.KLUCB(), protocols.OnDemand()), "uneven gaussian"),
    "AAE-ODC": (jb.Cooperative(jb.Elimination(0.2), protocols.OnDemand()), "even"),
    "SoftElim-ODC-D": (jb.Cooperative(jb.SoftElim(), protocols.OnDemand(doubling=True)), "uneven gaussian"),
    "AAE-Flooding": (jb.Cooperative(jb.Elimination(0.2), protocols.Flooding(2)), "uneven"),
    "Thompson-FwA": (jb.Cooperative(jb.Thompson(), protocols.FloodingWithAbsorption(2)), "uneven awake attacked"),
    "KLUCB-Probabilistic": (jb.Cooperative(jb.KLUCB(), protocols.ProbabilisticFlooding(2)), "uneven changing"),
    "Discounted-Gossip": (jb.Cooperative(jb.DiscountedUCB(), protocols.Gossip(2)), "uneven gaussian"),
    "UCB-RCL, delays": (jb.Cooperative(jb.UCB(), protocols.RCL(2, min_age=2)), "uneven random link delays"),
    "UCB-RCL": (jb.Cooperative(jb.UCB(), protocols.RCL()), "uneven awake"),
    "UCB-TrimmedMean": (jb.Cooperative(jb.UCB(), protocols.TrimmedMean(1)), "uneven gaussian"),
    "UCB-Gossip, delays": (jb.Cooperative(jb.UCB(), protocols.Gossip(2)), "uneven random link delays, late rewards"),
    "Window-OneHop": (jb.Cooperative(jb.SlidingWindowUCB(20), protocols.OneHop()), "even"),
    "AAE-ToHolders": (jb.Cooperative(jb.Elimination(0.2), protocols.ToHolders()), "even"),
    "CO-UCB": (jb.COUCB(), "unequal awake attacked"),
    "CO-AAE": (jb.COAAE(0.5), "unequal"),
    "coop-UCB2": (jb.CoopUCB2(), "path awake gaussian"),
    "DDUCB": (jb.DDUCB(), "path awake gaussian"),
    "Dec_UCB": (jb.DecUCB(), "path awake"),
    "Exp3-Coop": (jb.Exp3Coop(ttl=2), "path awake"),
    "PF-UCB": (jb.PFUCB(0.5), "awake gaussian, local means"),
    "Fed2-UCB": (jb.FedUCB(0.5, heterogeneity=0.1, phase_pulls=5), "awake, local means"),
    "DRAA": (jb.DRAA(0.5), "unequal awake attacked"),
    "RepairedDRAA": (jb.RepairedDRAA(0.5), "unequal awake"),
    "BARBAR": (jb.BARBAR(0.5), "uneven awake attacked"),
    "CBARC": (jb.CBARC(0.5), "awake"),
    "MA-BARBAT": (jb.MABARBAT(0.5), "awake attacked"),
    "CooperativeTsallisINF": (jb.CooperativeTsallisINF(), "unequal awake"),
    "OneBitMean": (jb.OneBitMean(1.0), "uneven post-action"),
    "QuBan": (jb.QuBan(), "uneven gaussian"),
    "DPE2": (jb.DPE2(leader=1), "changing"),
    "GosInE": (jb.GosInE(), "changing"),
    "UCB-TCOM": (jb.UCBTCOM(), "awake"),
    "SE-AAC-ODC": (jb.SEAACODC(alpha=1.5, exploration=0.2), "even"),
    "LF-Relay": (jb.LFRelay(batches=40), "even"),
    "LF-Relay, Gaussian": (jb.LFRelay(leader=1), "gaussian"),
}

CONTEXTUAL_CASES = {
    "AsyncKernelUCB": jb.AsyncKernelUCB(0.5, 3, kernel=kernels.Matern(0.5)),
    "ApproxDisKernelUCB": jb.ApproxDisKernelUCB(0.5),
    "DisKernelUCB": jb.DisKernelUCB(0.5),
    "OneKernelUCB": jb.OneKernelUCB(kernel=kernels.Matern(smoothness=0.5)),
    "NKernelUCB": jb.NKernelUCB(kernel=kernels.Linear()),
    "AsyncLinUCB": jb.AsyncLinUCB(1.5, 1.5),
    "FedLinUCB": jb.FedLinUCB(0.5, delta=0.1),
    "LinTS": jb.LinTS(jb.FedLinUCB(0.5)),
    "DisLinUCB": jb.DisLinUCB(),
    "OneLinUCB": jb.OneLinUCB(),
    "NLinUCB": jb.NLinUCB(alpha=0.3),
}


def create_contextual_environment(noise=0.1, weights=(3, 1, 0.2)):
    return jb.ContextualEnvironment(tasks.Cubic(3, 5, noise), arrivals=jb.arrivals.Weighted(weights))


EASY_QUANTILE_ARMS = jb.arms.Cauchy([0.2, 0.9, 0.45, 0.6, 0.1], [0.1, 0.2, 0.3, 0.1, 0.1])
BEST_ARM_CASES = {
    "OneBitQuantile": jb.OneBitQuantile(epsilon=0.05),
    "MatchedQuantile": jb.MatchedQuantile(epsilon=0.05),
    "QLUCB": jb.QLUCB(),
    "QPAC": jb.QPAC(slack=0.02),
    "QuantileElimination": jb.QuantileElimination(),
}


SMALL_EXPERIMENT = """\
horizon = 200
runs = 8

[environment]
arms = { type = "Bernoulli", means = [0.3, 0.6] }
num_agents = 2

[algorithms.shared]
type = "Cooperative"
policy = { type = "UCB", exploration = 1.5 }
protocol = "OnDemand"
"""
