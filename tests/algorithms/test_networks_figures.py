"""Results compared with an independent queue simulator, and with those of Lee, Schmid and Yun (OPODIS 2023)."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import protocols
from tests import cases
from tests.helpers import assert_mean, mark_slow, simulate_final_values

SMALL_INSTANCES = {"bridge8": (cases.BRIDGE8, 3), "hub12": (cases.HUB12, 4)}
RELAY_CLASSES = {
    "gossip": protocols.Gossip,
    "probabilistic": protocols.ProbabilisticFlooding,
    "FwA": protocols.FloodingWithAbsorption,
    "Flooding": protocols.Flooding,
}


def create_algorithm(name, ttl=4, echo=False):
    protocol = RELAY_CLASSES[name](ttl, echo=echo) if name in RELAY_CLASSES else protocols.Flooding(int(name == "IRS"))
    return jb.Cooperative(jb.UCB(3, ties="first"), protocol)


class Sawtooth(jb.arms.Gaussian):
    """Arms with deterministic noise, so that totals can be compared exactly."""

    def sample(self, arms, draws):
        phase = (389 * draws.time.astype(int) + 211 * jnp.arange(len(arms)) + 97) % 1009
        return self.means[arms] + (phase - 504).astype(float) / 256


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("instance", "name", "echo", "expected"),
    [
        mark_slow("bridge8", "none", False, (155.875, 0, 1600, 0)),
        mark_slow("bridge8", "IRS", False, (131.125, 3600, 2934, 400)),
        mark_slow("bridge8", "FwA", True, (88.0, 9558, 5685, 1182)),
        mark_slow("bridge8", "Flooding", True, (74.75, 20670, 6419, 1988)),
        mark_slow("bridge8", "FwA", False, (99.75, 6833, 4069, 794)),
        ("bridge8", "Flooding", False, (79.25, 11148, 4839, 1194)),
        mark_slow("hub12", "none", False, (328.75, 0, 2400, 0)),
        mark_slow("hub12", "IRS", False, (243.9375, 5600, 3364, 400)),
        ("hub12", "FwA", True, (108.375, 27278, 11005, 2001)),
        mark_slow("hub12", "Flooding", True, (98.625, 56300, 12555, 3770)),
        mark_slow("hub12", "FwA", False, (111.1875, 18752, 8553, 1559)),
        mark_slow("hub12", "Flooding", False, (106.1875, 32144, 10134, 1988)),
    ],
)
def test_totals_with_deterministic_rewards_match_reference(instance, name, echo, expected):
    """`expected` is regret, messages, known samples and messages on link (0, 1). Link metrics change the router."""
    environment, ttl = SMALL_INSTANCES[instance]
    environment = environment.replace(arms=Sawtooth(environment.arms.means))
    algorithm = create_algorithm(name, ttl, echo)
    known_metric = {"known": lambda snapshot: snapshot.learner.protocol_state.buffer.known.counts.sum()}
    without_loads = simulate_final_values(algorithm, environment, 200, 1, metrics=known_metric)
    with_loads = simulate_final_values(algorithm, environment, 200, 1, metrics=[known_metric, "link_messages"])
    for data in without_loads, with_loads:
        assert (data.regret.item(), data.messages.item(), data.known.item()) == expected[:3]
    assert with_loads.link_messages[0, 0] == expected[3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("instance", "name", "echo", "regret", "messages", "link_messages"),
    [
        ("bridge8", "none", False, (280.3, 1.1), (0,), (0,)),
        ("bridge8", "IRS", False, (213.7, 1.0), (9000,), (1000,)),
        ("bridge8", "gossip", True, (151.5, 1.0), (11976,), (1372.4, 1.1)),
        ("bridge8", "gossip", False, (146.0, 0.9), (11976,), (1328.7, 0.7)),
        ("bridge8", "probabilistic", True, (161.7, 1.0), (26264.25,), (2618.5, 1.1)),
        ("bridge8", "probabilistic", False, (179.6, 1.0), (16731.0,), (1747.5, 0.7)),
        ("bridge8", "FwA", True, (115.8, 1.0), (24646.5, 13.9), (2959.6, 0.6)),
        ("bridge8", "FwA", False, (161.9, 1.0), (17220.3, 9.2), (1970.7, 0.6)),
        ("bridge8", "Flooding", True, (96.1, 0.9), (51870,), (4988,)),
        ("bridge8", "Flooding", False, (126.9, 0.8), (27948,), (2994,)),
        ("hub12", "none", False, (548.9, 1.5), (0,), (0,)),
        ("hub12", "IRS", False, (439.7, 1.4), (14000,), (1000,)),
        ("hub12", "gossip", True, (302.8, 1.3), (21183.3, 1.2), (1365.2, 1.2)),
        ("hub12", "gossip", False, (280.3, 1.2), (22070.4, 1.4), (1488.6, 0.9)),
        ("hub12", "probabilistic", True, (285.3, 1.4), (55858.796875,), (4145.0, 1.6)),
        ("hub12", "probabilistic", False, (316.7, 1.4), (35937.265625,), (2690.9, 0.9)),
        ("hub12", "FwA", True, (153.2, 1.0), (68321.0, 16.7), (5010.9, 2.9)),
        ("hub12", "FwA", False, (205.8, 1.1), (47154.4, 13.6), (3941.1, 2.3)),
        ("hub12", "Flooding", True, (133.9, 0.9), (141500,), (9470,)),
        ("hub12", "Flooding", False, (182.8, 1.1), (80744,), (4988,)),
    ],
)
def test_means_on_small_instances_match_reference(instance, name, echo, regret, messages, link_messages):
    """Each expected value is a mean and its standard error, or an exact mean."""
    environment, ttl = SMALL_INSTANCES[instance]
    data = simulate_final_values(create_algorithm(name, ttl, echo), environment, 500, 1024, metrics="link_messages")
    assert_mean(data.regret, *regret)
    assert_mean(data.messages, *messages)
    assert_mean(data.link_messages[:, 0], *link_messages)
    np.testing.assert_array_equal(data.link_messages.sum("link"), data.messages)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("echo", "totals", "loads"),
    [
        (True, [11_006_490, 31_820_660, 32_947_270], [88, 200, 121]),
        (False, [7_810_364, 24_403_730, 28_006_210], [59, 138, 70]),
    ],
)
def test_flooding_traffic_on_published_graphs(echo, totals, loads):
    """The values for `echo=True` are those of the paper."""
    environments = [cases.create_network_environment(cases.PAPER_GRAPHS[name]) for name in ("ER", "BA", "SBM")]
    algorithm = create_algorithm("Flooding", 4, echo)
    assert simulate_final_values(algorithm, environments, 1000, 1).messages.values.ravel().tolist() == totals
    links = {"ER": (0, 12), "BA": (0, 1), "SBM": (11, 53)}
    data = simulate_final_values(algorithm, environments, 10, 1, metrics=links)
    assert [data[name][index].item() for index, name in enumerate(links)] == loads


# Mean regret, its standard deviation over instances, and messages in millions. The reference used 8 instances, or 3
# for the dynamic graph.
FULL_SIZE_REFERENCES = {
    ("ER", "none", False): (24217, 1113, 0),
    ("ER", "IRS", False): (20838, 1099, 0.306),
    ("ER", "gossip", True): (18009, 1090, 0.364),
    ("ER", "gossip", False): (17931, 996, 0.378),
    ("ER", "probabilistic", True): (13994, 706, 2.715),
    ("ER", "probabilistic", False): (14987, 972, 1.966),
    ("ER", "FwA", True): (12006, 505, 2.763),
    ("ER", "FwA", False): (14903, 870, 1.983),
    ("ER", "Flooding", True): (6190, 177, 11.006),
    ("ER", "Flooding", False): (8609, 277, 7.810),
    ("BA", "IRS", False): (21269, 1095, 0.392),
    ("BA", "gossip", True): (18340, 1157, 0.371),
    ("BA", "gossip", False): (18339, 1017, 0.399),
    ("BA", "probabilistic", True): (9325, 552, 8.642),
    ("BA", "probabilistic", False): (10162, 371, 6.896),
    ("BA", "FwA", True): (10286, 567, 8.251),
    ("BA", "FwA", False): (11852, 688, 6.170),
    ("BA", "Flooding", True): (2771, 301, 31.821),
    ("BA", "Flooding", False): (3101, 268, 24.404),
    ("SBM", "IRS", False): (18305, 1163, 0.722),
    ("SBM", "gossip", True): (17684, 1051, 0.385),
    ("SBM", "gossip", False): (17813, 1046, 0.395),
    ("SBM", "probabilistic", True): (9786, 539, 11.676),
    ("SBM", "probabilistic", False): (10528, 770, 9.906),
    ("SBM", "FwA", True): (6756, 326, 14.199),
    ("SBM", "FwA", False): (7785, 450, 12.043),
    ("SBM", "Flooding", True): (4366, 249, 32.947),
    ("SBM", "Flooding", False): (5453, 351, 28.006),
    ("dynamic", "IRS", False): (14324, 174, 0.815),
    ("dynamic", "gossip", True): (17976, 380, 0.388),
    ("dynamic", "gossip", False): (18051, 531, 0.398),
    ("dynamic", "probabilistic", True): (5928, 325, 32.251),
    ("dynamic", "probabilistic", False): (6078, 442, 28.427),
    ("dynamic", "FwA", True): (2710, 253, 43.681),
    ("dynamic", "FwA", False): (2851, 118, 39.020),
    ("dynamic", "Flooding", True): (2485, 117, 81.460),
    ("dynamic", "Flooding", False): (2566, 100, 71.925),
}


@pytest.mark.slow
@pytest.mark.parametrize(("graph", "name", "echo"), FULL_SIZE_REFERENCES)
def test_means_at_published_size_match_reference(graph, name, echo):
    """The reference has too few instances for a reliable standard deviation, so the larger of both is used."""
    expected_regret, reference_std, expected_millions = FULL_SIZE_REFERENCES[graph, name, echo]
    instance_count = 3 if graph == "dynamic" else 8
    environment = cases.create_network_environment(cases.PAPER_GRAPHS[graph], seed=None)
    data = simulate_final_values(create_algorithm(name, 4, echo), environment, 1000, 32)
    regret, millions = data.regret.values, data.messages.values / 1e6
    summaries = (f"{values.mean():.3f} ± {values.std(ddof=1) / 32**0.5:.3f}" for values in (regret, millions))
    print(f"{graph}, {name}, echo={echo}:", *summaries)
    assert_mean(regret, expected_regret, max(reference_std, regret.std(ddof=1)) / instance_count**0.5)
    rounding_error = 0.001 / 12**0.5
    assert_mean(millions, expected_millions, np.hypot(millions.std(ddof=1) / instance_count**0.5, rounding_error))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "regret", "millions"), [("Flooding", 7062, 2.37), ("FwA", 12751, 0.96)])
def test_means_with_greedy_ttl_match_reference(name, regret, millions):
    algorithm = jb.Cooperative(jb.UCB(3, ties="first"), RELAY_CLASSES[name](4, greedy_ttl=0))
    environment = cases.create_network_environment(cases.PAPER_GRAPHS["ER"], seed=None)
    data = simulate_final_values(algorithm, environment, 1000, 32)
    for actual, expected in (data.regret.values, regret), (data.messages.values / 1e6, millions):
        assert_mean(actual, expected, actual.std(ddof=1) / 8**0.5)
