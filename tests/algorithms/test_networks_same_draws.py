"""The relaying protocols compared with the queue-based reference, with the same random numbers, on random instances."""

from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import graphs, protocols
from jaxbandits.algorithms.protocols import pairs, route_table
from tests.helpers import mark_slow
from tests.reference.draws import ReferenceDraws
from tests.reference.networks import ForgettingUCB, RelayConfig, simulate_relay

pytestmark = pytest.mark.usefixtures("float64")

SEED, HORIZON = 3, 40
INSTANCE_SIZES = [(6, 4, 0.3), (7, 3, 0.6), (9, 5, 0.35), (12, 4, 0.15), (35, 3, 0.08)]
"""Agents, arms and link probability. Some graphs are disconnected, and the last needs bitsets of two words."""
EDGE_MARKOV = {"birth": 0.05, "death": 0.3}


class Instance(NamedTuple):
    """An environment, and the equivalent arrays for the reference."""

    environment: jb.Environment
    means: np.ndarray
    arm_sets: np.ndarray
    links: np.ndarray
    schedule: np.ndarray | None


def draw_instances(rules, is_asynchronous, has_changing_means):
    generator = np.random.default_rng(7)
    for num_agents, num_arms, link_probability in INSTANCE_SIZES:
        links = np.triu(generator.random((num_agents, num_agents)) < link_probability, 1)
        links[0, 1] = True
        links |= links.T
        arm_sets = generator.random((num_agents, num_arms)) < 0.5
        arm_sets[0] = True  # Gives the compact tables of all instances the same width after padding.
        arm_sets[np.arange(num_agents), generator.integers(num_arms, size=num_agents)] = True
        means = generator.random((HORIZON if has_changing_means else 1, num_arms))
        arms, schedule = jb.arms.Gaussian(means[0]), None
        if is_asynchronous:
            schedule = generator.uniform([[0.1], [0], [0.05]], [[0.8], [0.2], [0.3]], (3, num_agents))
        graph = graphs.EdgeMarkov(links, rules.birth, rules.death) if rules.death else links
        environment = jb.Environment(
            jb.arms.Changing(arms, means) if has_changing_means else arms,
            activity=jb.activity.Spells(*schedule) if is_asynchronous else None,
            arm_sets=arm_sets,
            graph=graphs.Lossy(graph, rules.loss) if rules.loss else graph,
        )
        yield Instance(environment, means, arm_sets, links, schedule)


def create_protocol(rules):
    options = {"echo": rules.echo, "greedy_ttl": None if rules.greedy_ttl < 0 else rules.greedy_ttl}
    if rules.stop:
        return protocols.ProbabilisticFlooding(rules.ttl, rules.stop, rules.use_first, **options)
    if rules.gossip:
        return protocols.Gossip(rules.ttl, **options)
    return (protocols.FloodingWithAbsorption if rules.absorb else protocols.Flooding)(rules.ttl, **options)


def get_pulls(snapshot):
    return snapshot.pulls


def get_known_counts(snapshot):
    return snapshot.learner.protocol_state.buffer.known.counts.reshape(len(snapshot.pulls), -1)


def assert_matches_reference(rules, algorithm=None, *, counts_loads=False, forgetting=None):
    """With `counts_loads`, link metrics are recorded and agents are not always active."""
    algorithm = algorithm or jb.Cooperative(jb.UCB(3, ties="first"), create_protocol(rules), rules.warm_up)
    instances = list(draw_instances(rules, is_asynchronous=counts_loads, has_changing_means=forgetting is not None))
    metrics = {"pulls": get_pulls}
    if not forgetting and rules.ttl:
        metrics["counts"] = get_known_counts
    if counts_loads:
        metrics |= {"busiest_link": "busiest_link", "first_link": (1, 0)}
    options = {"horizon": HORIZON, "runs": 1, "seed": SEED, "record": HORIZON, "metrics": metrics}
    # User-defined metrics would disable padding, but the routers must be tested with it.
    with mock.patch("jaxbandits.simulation.instances.has_user_code", return_value=False):
        result = jb.simulate(algorithm, [instance.environment for instance in instances], **options)
    data = result.data.isel(algorithm=0, run=0)
    for index, (_, means, arm_sets, links, schedule) in enumerate(instances):
        actual, loads = data.isel(instance=index), np.zeros((HORIZON, *links.shape), int)
        policy = forgetting and ForgettingUCB(arm_sets, 3, **forgetting)
        expected = simulate_relay(
            ReferenceDraws(SEED, 0), means, arm_sets, links, HORIZON, rules, schedule, loads, policy
        )
        num_agents, num_arms = arm_sets.shape
        pulls = actual.pulls.values[:, :num_agents, :num_arms]
        np.testing.assert_array_equal(pulls[-1], expected.pulls)
        np.testing.assert_array_equal(actual.messages, loads.sum((1, 2)).cumsum())
        assert (actual.scalars[-1], actual.contacts[-1]) == (2 * expected.messages, expected.contacts)
        if "counts" in actual:
            known_counts = actual.counts.values[-1]
            for agent, arm_set in enumerate(arm_sets):
                np.testing.assert_array_equal(known_counts[agent, : arm_set.sum()], expected.counts[agent, arm_set])
        gaps = np.where(arm_sets, means[:, None], -np.inf).max(-1, keepdims=True) - means[:, None]
        regret = (np.diff(pulls, axis=0, prepend=0) * gaps).sum((1, 2)).cumsum()
        np.testing.assert_allclose(actual.regret, regret, atol=1e-9)
        if counts_loads:
            loads += loads.transpose(0, 2, 1)
            lower, higher = actual.link_ends.values.T
            link_totals = np.where(lower < 0, np.nan, loads.sum(0)[lower, higher])
            np.testing.assert_array_equal(actual.link_messages, link_totals)
            np.testing.assert_array_equal(actual.busiest_link, loads.max((1, 2)))
            np.testing.assert_array_equal(actual.first_link, loads[:, 0, :2].sum(1))
    assert (data.messages[-1, -1] > 0) == (rules.ttl > 0)


def format_test_id(parameter):
    if not isinstance(parameter, RelayConfig):
        return None
    fields = parameter._asdict().items()
    return ",".join(f"{name}={value}" for name, value in fields if value != RelayConfig._field_defaults.get(name))


@pytest.mark.parametrize(
    "rules",
    [
        RelayConfig(4, absorb=True),
        RelayConfig(3, echo=True, warm_up=False),
        *(
            mark_slow(RelayConfig(ttl, absorb, echo=echo))
            for ttl in (1, 2, 5)
            for absorb in (False, True)
            for echo in (False, True)
        ),
    ],
    ids=format_test_id,
)
def test_route_table_matches_reference(rules):
    assert_matches_reference(rules)


@pytest.mark.parametrize(
    "rules",
    [
        RelayConfig(4, absorb=True, greedy_ttl=1),
        mark_slow(RelayConfig(5, echo=True, greedy_ttl=0)),
        mark_slow(RelayConfig(1)),
        mark_slow(RelayConfig(100)),
    ],
    ids=format_test_id,
)
def test_route_table_with_link_loads_matches_reference(rules):
    assert_matches_reference(rules, counts_loads=True)


@pytest.mark.parametrize("representation", ["sparse", "dense"])
@pytest.mark.parametrize(
    ("rules", "counts_loads"),
    [
        (RelayConfig(4, stop=0.4), False),
        (RelayConfig(4, absorb=True, loss=0.3, greedy_ttl=1), True),
        mark_slow(RelayConfig(3, stop=0.6, use_first=True, echo=True), True),
        mark_slow(RelayConfig(5, echo=True, loss=0.5), False),
        mark_slow(RelayConfig(5, absorb=True, echo=True, greedy_ttl=0), True),
        mark_slow(RelayConfig(2), True),
        mark_slow(RelayConfig(1, loss=0.2), True),
        mark_slow(RelayConfig(100, loss=0.2), False),
    ],
    ids=format_test_id,
)
def test_flood_router_matches_reference(rules, counts_loads, representation, monkeypatch):
    monkeypatch.setattr(route_table, "_MAX_TABLE_ENTRIES", 0)
    monkeypatch.setattr(pairs, "_SPARSE_COST_RATIO", 1e-3 if representation == "sparse" else -1)
    assert_matches_reference(rules, counts_loads=counts_loads)


@pytest.mark.parametrize(
    ("rules", "counts_loads"),
    [
        (RelayConfig(4, absorb=True, **EDGE_MARKOV), False),
        mark_slow(RelayConfig(4, stop=0.3, loss=0.2, **EDGE_MARKOV), True),
        (RelayConfig(4, gossip=True), False),
        mark_slow(RelayConfig(5, gossip=True, echo=True, loss=0.2, greedy_ttl=0), True),
        mark_slow(RelayConfig(4, gossip=True, **EDGE_MARKOV), True),
        mark_slow(RelayConfig(3, echo=True, **EDGE_MARKOV), True),
        mark_slow(RelayConfig(1, **EDGE_MARKOV), False),
        mark_slow(RelayConfig(4, gossip=True, echo=True, **EDGE_MARKOV), False),
        mark_slow(RelayConfig(100, gossip=True), True),
    ],
    ids=format_test_id,
)
def test_gossip_and_changing_graphs_match_reference(rules, counts_loads):
    assert_matches_reference(rules, counts_loads=counts_loads)


@pytest.mark.parametrize(
    ("rules", "forgetting"),
    [
        (RelayConfig(4), {"discount": 0.9}),
        mark_slow(RelayConfig(4), {"window": 7}),
        (RelayConfig(0, warm_up=False), {"window": 5}),
        mark_slow(RelayConfig(0, warm_up=False), {"discount": 0.8}),
        mark_slow(RelayConfig(4, gossip=True), {"window": 2}),
    ],
    ids=format_test_id,
)
def test_forgetting_with_changing_means_matches_reference(rules, forgetting):
    policy_class = jb.DiscountedUCB if "discount" in forgetting else jb.SlidingWindowUCB
    policy = policy_class(exploration=3, ties="first", **forgetting)
    algorithm = jb.Cooperative(policy, create_protocol(rules)) if rules.ttl else policy
    assert_matches_reference(rules, algorithm, forgetting=forgetting)
