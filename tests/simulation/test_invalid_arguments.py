"""Invalid arguments raise an error that names the cause, before anything compiles."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import activity, protocols
from jaxbandits.engine import devices
from tests.helpers import create_bernoulli_environment

MEANS = [0.2, 0.8]
GAUSSIAN = jb.Environment(jb.arms.Gaussian(MEANS))
BERNOULLI = create_bernoulli_environment(MEANS)
UNEQUAL_ARM_SETS = BERNOULLI.replace(arm_sets=[[1, 1], [1, 0]])
PATH_GRAPH = BERNOULLI.replace(graph=nx.path_graph(3))
BROADCAST_UCB = jb.Cooperative(jb.UCB(), protocols.Broadcast())

INVALID_ENVIRONMENTS = [
    (r"Bernoulli.means.*at most 1.*1.2 at \[1\]", create_bernoulli_environment([0.5, 1.2])),
    ("Bernoulli.means.*-0.1", create_bernoulli_environment([-0.1, 0.5])),
    ("Bernoulli.means.*nan", create_bernoulli_environment([np.nan, 0.5])),
    ("Bernoulli.means is empty", create_bernoulli_environment([])),
    ("Bernoulli.means must hold one mean per arm", create_bernoulli_environment(0.5)),
    ("Bernoulli.means must be numeric", create_bernoulli_environment(["0.5", "0.6"])),
    (r"Bernoulli.means must be an array \[arm\]", create_bernoulli_environment([[MEANS, MEANS]])),
    ("Bernoulli.means.*rectangular", create_bernoulli_environment([0.5, [0.1, 0.2]])),
    ("Gaussian.means.*finite", jb.Environment(jb.arms.Gaussian([0, np.inf]))),
    ("means.*subtract a constant", jb.Environment(jb.arms.Gaussian([1e15, 1e15 + 1]))),
    ("Gaussian.scale.*above 0", jb.Environment(jb.arms.Gaussian(MEANS, 0))),
    ("arms is 3 in Gaussian.scale but 2 in Gaussian.means", jb.Environment(jb.arms.Gaussian(MEANS, [1] * 3))),
    ("arms must be a component", jb.Environment(MEANS)),
    ("arms is 3 in arm_sets but 2", BERNOULLI.replace(arm_sets=np.ones((2, 3)))),
    ("arm_sets gives agent 1 no arm", BERNOULLI.replace(arm_sets=[[1, 0], [0, 0]])),
    ("arm_sets must be true or false", BERNOULLI.replace(arm_sets=[[0, 2]])),
    (
        "agents is 2 in Random.rates but 3 in num_agents",
        BERNOULLI.replace(num_agents=3, activity=activity.Random(MEANS)),
    ),
    ("num_agents must be", BERNOULLI.replace(num_agents=0)),
    ("exceed the limits", create_bernoulli_environment(np.zeros(60_000), num_agents=60_000)),
    ("Random.rates", BERNOULLI.replace(activity=activity.Random([20, 80]))),
    ("Periodic.period.*integer", BERNOULLI.replace(activity=activity.Periodic([2.5]))),
    ("Window.leave", BERNOULLI.replace(activity=activity.Window([5], [4]))),
    ("Trace.active covers 9 rounds", BERNOULLI.replace(activity=activity.Trace(np.ones((9, 2))))),
    ("Function.function.*jax.numpy", BERNOULLI.replace(activity=activity.Function(lambda t: np.sin([t])))),
    ("result of Function.function", BERNOULLI.replace(activity=activity.Function(lambda t: jnp.ones((2, 2))))),
    ("activity must be a component", BERNOULLI.replace(activity=MEANS)),
    ("agents is 3 in graph", BERNOULLI.replace(num_agents=2, graph=nx.path_graph(3))),
    (r"Flip needs rewards in \[0, 1\]", GAUSSIAN.replace(adversary=jb.adversaries.Flip(5))),
    ("environment 'b': Bernoulli.means", {"a": BERNOULLI, "b": create_bernoulli_environment([2])}),
    ("environment is empty", []),
    ("environment must be", jb.arms.Bernoulli(MEANS)),
]
CASES = [
    *((message, {"environment": environment}) for message, environment in INVALID_ENVIRONMENTS),
    ("horizon must be", {"horizon": 0}),
    ("horizon must be", {"horizon": 10.5}),
    ("horizon must be", {"horizon": 2**31}),
    ("runs must be", {"runs": 0}),
    ("seed must be", {"seed": -1}),
    ("seed must be", {"seed": 2**64}),
    ("record must be.*at most 10", {"record": [5, 11]}),
    ("record must be", {"record": "all"}),
    ("metrics: 'regrets' is not a function", {"metrics": ["regrets"]}),
    ("metrics: the name 'regret' is already in use", {"metrics": {"regret": len}}),
    ("runs=1,000,000,000 at record=10 times needs", {"runs": 10**9}),
    ("tile=1,000,000,000 runs need", {"tile": 10**9}),
    ("algorithms is empty", {"algorithms": {}}),
    ("algorithms must be one algorithm or a dict", {"algorithms": [jb.UCB()]}),
    ("algorithm must be a policy", {"algorithms": jb.UCB}),
    ("UCB.exploration.*at least 0", {"algorithms": jb.UCB(-1)}),
    ("UCB.exploration must be a single number", {"algorithms": jb.UCB([1, 2])}),
    ("UCB.clock must be one of", {"algorithms": jb.UCB(clock="global")}),
    ("Cooperative.protocol must be", {"algorithms": jb.Cooperative(jb.UCB(), protocols.Broadcast)}),
    ("Exp3 cannot be Cooperative", {"algorithms": BROADCAST_UCB.replace(policy=jb.Exp3())}),
    ("TsallisINF cannot be Cooperative", {"algorithms": BROADCAST_UCB.replace(policy=jb.TsallisINF())}),
    ("TsallisINF needs rewards in", {"algorithms": jb.TsallisINF(), "environment": GAUSSIAN}),
    ("horizon must be at most 715,827,882", {"algorithms": BROADCAST_UCB, "environment": PATH_GRAPH, "horizon": 10**9}),
    ("SEAACODC.alpha.*above 1", {"algorithms": jb.SEAACODC(1)}),
    ("SEAACODC needs a horizon of at least 2", {"algorithms": jb.SEAACODC(), "horizon": 1}),
    ("SEAACODC.*arm_sets differ", {"algorithms": jb.SEAACODC(), "environment": UNEQUAL_ARM_SETS}),
    ("LFRelay.*graph is not complete", {"algorithms": jb.LFRelay(), "environment": PATH_GRAPH}),
    ("LFRelay.batches.*at least 1", {"algorithms": jb.LFRelay(batches=0)}),
    ("LFRelay.batches has no effect", {"algorithms": jb.LFRelay(batches=5, leader=0)}),
    ("LFRelay.leader is 1", {"algorithms": jb.LFRelay(leader=1)}),
]


@pytest.mark.parametrize(("message", "changes"), CASES, ids=[message for message, _ in CASES])
def test_simulate_rejects_invalid_argument(message, changes, compilations):
    arguments = {"algorithms": jb.UCB(), "environment": BERNOULLI, "horizon": 10, "runs": 4} | changes
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        jb.simulate(**arguments)
    assert not compilations


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="requires a machine without a GPU")
def test_simulate_rejects_unavailable_or_unknown_backend():
    with pytest.raises(ValueError, match='backend="cuda" is not available: it needs an NVIDIA GPU'):
        jb.simulate(jb.UCB(), BERNOULLI, horizon=10, backend="CUDA")
    with pytest.raises(ValueError, match=r"backend must be .* but is 'gpu'"):
        jb.simulate(jb.UCB(), BERNOULLI, horizon=10, backend="gpu")


def test_every_drawn_instance_is_validated():
    means = iter([0.5, 0.5, 1.5])
    with pytest.raises(ValueError, match=r"drawn for run 12: Bernoulli\.means"):
        jb.simulate(jb.UCB(), lambda key: create_bernoulli_environment([next(means)]), horizon=10, runs=3, first_run=10)


def test_simulate_rejects_run_that_exceeds_device_memory(monkeypatch, compilations):
    monkeypatch.setattr(devices, "get_free_device_bytes", lambda device: 10**8)
    algorithm = jb.Cooperative(jb.UCB(), protocols.OnDemand(doubling=True))
    with pytest.raises(MemoryError, match=r"a single run .*num_agents"):
        jb.simulate(algorithm, create_bernoulli_environment([0.5] * 100, num_agents=500), horizon=10, runs=1)
    assert not compilations
