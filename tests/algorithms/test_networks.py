"""Exact properties of the protocols on graphs."""

import jax
import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import graphs
from jaxbandits.algorithms.protocols import (
    Broadcast,
    Flooding,
    FloodingWithAbsorption,
    Gossip,
    OnDemand,
    OneHop,
    ProbabilisticFlooding,
    Silent,
)
from tests import cases
from tests.algorithms.k_armed_helpers import record_steps_jitted
from tests.helpers import assert_mean, create_bernoulli_environment, mark_slow, scan_steps, simulate_final_values

HORIZON, MEANS = 30, np.linspace(0.1, 0.9, 6)
RANDOM_ARM_SETS = jb.RandomArmSets(6, 6, size=3, seed=1).draw()
STAR_ARM_SETS = np.vstack([np.ones(6, bool), RANDOM_ARM_SETS[1:]])
ENVIRONMENTS = {
    name: jb.Environment(jb.arms.Gaussian(MEANS), arm_sets=arm_sets, graph=graph)
    for name, graph, arm_sets in [
        ("all arms", nx.lollipop_graph(3, 3), None),
        ("disjoint", nx.lollipop_graph(3, 3), np.eye(6, dtype=bool)),
        ("complete", nx.complete_graph(6), RANDOM_ARM_SETS),
        ("star", nx.star_graph(5), STAR_ARM_SETS),
        ("tree", nx.Graph([(0, 1), (1, 2), (1, 3), (3, 4), (3, 5)]), RANDOM_ARM_SETS),
        ("cycle", nx.cycle_graph(6), RANDOM_ARM_SETS),
    ]
}


def create_cooperative_ucb(protocol):
    return jb.Cooperative(jb.UCB(3), protocol)


def get_pulls(snapshot):
    return snapshot.pulls


def simulate_protocols(protocols, environment_names, metrics=()):
    """Return the curves of UCB under each protocol, including the pulls [agent, arm] in every round."""
    algorithms = {label: create_cooperative_ucb(protocol) for label, protocol in protocols.items()}
    environments = {name: ENVIRONMENTS[name] for name in environment_names}
    return jb.simulate(algorithms, environments, horizon=HORIZON, runs=2, metrics=[{"pulls": get_pulls}, *metrics]).data


def has_equal_curves(data, instance, first_label, second_label, variable="pulls"):
    curves = data[variable].sel(instance=instance)
    return (curves.sel(algorithm=first_label).values == curves.sel(algorithm=second_label).values).all()


def get_steady_state_messages(data, instance, label):
    """Return the distinct numbers of messages per round, after the first messages have expired."""
    return np.unique(data.messages.sel(instance=instance, algorithm=label).diff("time")[:, 5:]).tolist()


@pytest.mark.slow
def test_protocols_are_equivalent_in_limit_cases():
    protocols = {"none": Silent(), "IRS": OneHop(), "Flooding": Flooding(3), "FwA": FloodingWithAbsorption(3)}
    variants = {"FwA, 1": FloodingWithAbsorption(1), "echo": Flooding(3, echo=True)}
    data = simulate_protocols(protocols | variants, ENVIRONMENTS)
    for name, environment in ENVIRONMENTS.items():
        assert has_equal_curves(data, name, "IRS", "FwA, 1")
        for label in "IRS", "FwA, 1":
            assert get_steady_state_messages(data, name, label) == [2 * len(environment.graph.edges)]
    for name in "all arms", "star":
        assert has_equal_curves(data, name, "FwA", "IRS")
        assert has_equal_curves(data, name, "FwA", "IRS", "messages")
    assert all(has_equal_curves(data, "disjoint", "none", label) for label in protocols)
    assert has_equal_curves(data, "disjoint", "FwA", "Flooding", "messages")
    assert all(has_equal_curves(data, "complete", "IRS", label) for label in ("Flooding", "FwA"))
    assert not has_equal_curves(data, "cycle", "IRS", "Flooding")
    assert get_steady_state_messages(data, "complete", "Flooding") == [150]
    assert get_steady_state_messages(data, "complete", "echo") == [210]
    assert get_steady_state_messages(data, "tree", "Flooding") == [30]


@pytest.mark.slow
def test_link_loads_on_tree_and_cycle():
    protocols = {"Flooding": Flooding(3), "gossip": Gossip(4), "IRS": Broadcast()}
    data = simulate_protocols(protocols, ["tree", "cycle"], metrics=["busiest_link", {"leaf": (5, 3)}])
    assert get_steady_state_messages(data, "cycle", "gossip") == [24]
    flooding_on_tree = data.sel(algorithm="Flooding", instance="tree")
    assert (flooding_on_tree.busiest_link[:, 2:] == 6).all()
    assert (flooding_on_tree.leaf[:, 2:] == 6).all()
    assert (data.leaf.sel(instance="cycle") == 0).all()
    assert (data.link_messages.sel(algorithm="IRS", instance="cycle") == 2 * HORIZON).all()
    np.testing.assert_array_equal(data.link_messages.sum("link"), data.messages[..., -1])


@pytest.mark.slow
def test_probabilistic_flooding_with_stop_probability_zero_and_one():
    protocols = {"none": Silent(), "IRS": OneHop(), "Flooding": Flooding(3)}
    protocols |= {f"stop {stop}": ProbabilisticFlooding(3, stop) for stop in (0, 1)}
    data = simulate_protocols(protocols, ["cycle"])
    assert has_equal_curves(data, "cycle", "stop 0", "Flooding")
    assert has_equal_curves(data, "cycle", "stop 0", "Flooding", "messages")
    assert has_equal_curves(data, "cycle", "stop 1", "none")
    assert has_equal_curves(data, "cycle", "stop 1", "IRS", "messages")


@pytest.mark.parametrize(
    ("protocol", "delay_to_agent_2", "messages_by_hop"),
    [
        (FloodingWithAbsorption(3), 3, [2, 1, 1]),
        mark_slow(Flooding(3), 2, [2, 2, 2]),
        mark_slow(Flooding(3, echo=True), 2, [2, 4, 6]),
        mark_slow(FloodingWithAbsorption(3, echo=True), 3, [2, 2, 2]),
    ],
)
def test_message_bypasses_absorber_through_inactive_agents(protocol, delay_to_agent_2, messages_by_hop):
    """On a cycle of five agents, agents 0 to 2 have arm 0. Only agent 0 is ever active, and only in round 0."""
    environment = create_bernoulli_environment(
        [0.5, 0.5],
        activity=jb.activity.Window(leave=[1, 0, 0, 0, 0]),
        arm_sets={agent: [int(agent > 2)] for agent in range(5)},
        graph=nx.cycle_graph(5),
    )
    simulation = jb.Simulation(create_cooperative_ucb(protocol), environment, 5)
    states, info = record_steps_jitted(simulation, jb.run_key(0, 0), 5)
    assert info.messages.tolist() == [*messages_by_hop, 0, 0]
    new_sample_counts = np.diff(states.learner.protocol_state.buffer.known.counts, axis=0, prepend=0)
    delays = [(np.flatnonzero(column) + 1).tolist() for column in new_sample_counts.T]
    assert delays == [[1, 2] if protocol.echo else [1], [1], [delay_to_agent_2], [], []]


@pytest.mark.slow
def test_edge_markov_graph_without_changes_equals_fixed_graph():
    constant_graph = graphs.EdgeMarkov(graphs.Lossy(cases.HUB12.graph, 0), birth=0, death=0)
    environments = [cases.HUB12, cases.HUB12.replace(graph=constant_graph)]
    data = simulate_final_values(create_cooperative_ucb(FloodingWithAbsorption()), environments, 100, 2)
    for name in "arm_pulls", "messages", "contacts":
        np.testing.assert_array_equal(data[name][0], data[name][1])


def test_edge_markov_graph_converges_to_stationary_density():
    environment = create_bernoulli_environment([0.5], graph=graphs.EdgeMarkov(nx.empty_graph(20), birth=0.1, death=0.3))
    simulation = jb.Simulation(create_cooperative_ucb(OneHop()), environment, 40)

    def count_messages(run):
        return scan_steps(simulation, jb.run_key(0, run), 40)[1].messages

    density = np.asarray(jax.jit(lambda runs: jax.lax.map(count_messages, runs))(np.arange(256))) / (20 * 19)
    assert_mean(density[:, 0], 0.1)
    assert_mean(density[:, -1], 0.25)


def test_messages_in_flight_are_counted_after_elimination_finishes():
    """On a path of 8 agents each sample crosses 7 links, so the total number of messages is a multiple of 7."""
    algorithm = jb.Cooperative(jb.Elimination(0.1), Flooding(7))
    environment = create_bernoulli_environment([0.0, 1.0], graph=nx.path_graph(8))
    messages = jb.simulate(algorithm, environment, horizon=200, runs=1).data.messages[0, 0]
    assert messages[100] == messages[-1] > 0
    assert messages[-1] % 7 == 0


@pytest.mark.parametrize("protocol", [OnDemand(), mark_slow(Broadcast(doubling=True))])
def test_one_hop_protocols_report_link_loads(protocol):
    activity = jb.activity.Random([0.9, 0.5, 0, 0])
    environments = [
        create_bernoulli_environment(MEANS, activity=activity, graph=graph) for graph in (nx.path_graph(4), None)
    ]
    data = simulate_final_values(create_cooperative_ucb(protocol), environments, 50, 2, metrics="link_messages")
    np.testing.assert_array_equal(data.link_messages.sum("link"), data.messages)
    has_active_end = (data.link_ends[..., 0] >= 0) & (data.link_ends[..., 0] < 2)
    assert ((data.link_messages > 0) == has_active_end).all()


@pytest.mark.slow
def test_forgetting_policies_adapt_to_swapped_means():
    arms = jb.arms.Changing(jb.arms.Bernoulli([0.9, 0.1]), [[0.1, 0.9]], times=[2000])
    policies = {
        "stationary": jb.UCB(0.05),
        "discounted": jb.DiscountedUCB(0.98, 0.05),
        "window": jb.SlidingWindowUCB(50, 0.05),
    }
    regret = simulate_final_values(policies, jb.Environment(arms), 4000, 64).regret.median("run")
    assert (regret.sel(algorithm=["discounted", "window"]) < regret.sel(algorithm="stationary") / 2).all()


def test_regret_under_gradual_change_has_no_accumulated_rounding_error():
    """The mean of the pulled arm is constant, while that of the best arm increases linearly."""

    class FirstArm(jb.Policy):
        def choose(self, view):
            return view.arms[0]

    horizon = 2 * 10**6
    arms = jb.arms.Changing(jb.arms.Gaussian([100.0, 100.1]), [[100.0, 100.3]], times=[horizon], gradual=True)
    regret = simulate_final_values(FirstArm(), jb.Environment(arms), horizon, 1).regret
    np.testing.assert_allclose(regret, np.linspace(0.1, 0.3, horizon, endpoint=False).sum(), rtol=1e-6)


def test_relayed_sums_have_no_accumulated_rounding_error():
    """An uncompensated float32 sum of 2,000,000 rewards of 0.6 has an error of 1%."""
    environment = jb.Environment(jb.arms.Gaussian([0.6], 1e-4), graph=nx.path_graph(2))
    metrics = {"known_mean": lambda snapshot: snapshot.learner.protocol_state.buffer.known.means[0]}
    data = simulate_final_values(create_cooperative_ucb(Flooding(2)), environment, 10**6, 1, metrics=metrics)
    np.testing.assert_allclose(data.known_mean, 0.6, atol=1e-6)


@pytest.mark.parametrize("protocol", [FloodingWithAbsorption(), ProbabilisticFlooding(), Gossip(), Broadcast()])
def test_memory_is_linear_in_the_size_of_a_sparse_graph(protocol):
    def count_entries(num_agents):
        environment = cases.create_network_environment(nx.random_regular_graph(3, num_agents, seed=0), num_agents)
        simulation = jb.Simulation(create_cooperative_ucb(protocol), environment, 10)
        state = jax.eval_shape(simulation.init, jb.run_key(0, 0))
        return sum(leaf.size for leaf in jax.tree.leaves((simulation, state)))

    assert count_entries(2000) < 12 * count_entries(200)


def test_router_cache_distinguishes_protocols_with_equal_fields():
    def prepare_leaves(protocol, spec):
        return jax.tree.leaves(protocol.prepare(spec, jb.Forgetting()))

    environment = jb.Environment(jb.arms.Bernoulli(MEANS), arm_sets=RANDOM_ARM_SETS, graph=nx.lollipop_graph(3, 3))
    shared_spec = environment.prepare(HORIZON).spec
    for protocol in FloodingWithAbsorption(), Flooding(), Gossip():
        # The cache is keyed by the identity of the spec, so a copy gets a newly built router.
        np.testing.assert_equal(prepare_leaves(protocol, shared_spec), prepare_leaves(protocol, shared_spec.replace()))
