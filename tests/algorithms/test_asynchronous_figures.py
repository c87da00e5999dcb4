"""Mean final values compared with an independent float64 implementation, and with published message counts."""

import jax.numpy as jnp
import pytest

import jaxbandits as jb
from jaxbandits import protocols
from tests import cases
from tests.helpers import assert_mean, create_bernoulli_environment, simulate_final_values

pytestmark = pytest.mark.slow

# The reference breaks ties by the lowest index.
UCB, AAE = jb.UCB(1.5, ties="first"), jb.Elimination(ties="first")
AAE_OWN_CLOCK = jb.Elimination(clock="own", ties="first")
IBC, ODC = protocols.Broadcast(), protocols.OnDemand()
SE_THEORY = jb.SEAACODC(exploration=jb.SEAACODC.THEORY)

ALGORITHMS = {
    "UCB": UCB,
    "UCB-IBC": jb.Cooperative(UCB, IBC),
    "UCB-ODC": jb.Cooperative(UCB, ODC),
    "UCB-ODC-D": jb.Cooperative(UCB, protocols.OnDemand(doubling=True)),
    "AAE": AAE,
    "AAE-IBC": jb.Cooperative(AAE, IBC),
    "AAE-ODC": jb.Cooperative(AAE, ODC),
    "AAE-IBC own clock": jb.Cooperative(AAE_OWN_CLOCK, IBC),
    "AAE-ODC own clock": jb.Cooperative(AAE_OWN_CLOCK, ODC),
    "SE": SE_THEORY,
    "SE without lending": SE_THEORY.replace(lend_tokens=False),
    "SE alpha 2": SE_THEORY.replace(alpha=2),
    "SE lookahead 1": SE_THEORY.replace(lookahead=1),
    "SE c 0.5": jb.SEAACODC(),
    "SE alpha 2 c 0.5": jb.SEAACODC(2),
    "LF": jb.LFRelay(ties="first"),
    "LF 100 batches": jb.LFRelay(batches=100, ties="first"),
    "LF fixed": jb.LFRelay(leader=0, ties="first"),
}

# (mean, standard error) of regret, messages, contacts and, if present, syncs or the leader's pulls per round.
# If the reference gives a rounded mean without an error, the error is half a unit of its last digit.
SETUP_A = {
    "UCB": [(6617, 22), (0, 0), (0, 0)],
    "UCB-IBC": [(891, 12), (2_164_570, 3580), (240_508, 398)],
    "UCB-ODC": [(917, 10), (1_014_632, 2494), (236_364, 421)],
    "UCB-ODC-D": [(981, 11), (1211.8, 0.8), (1045, 12)],
    "AAE": [(26_037, 86), (0, 0), (0, 0)],
    "AAE-IBC": [(3847, 53), (599_278, 10_223), (66_581, 1136)],
    "AAE-ODC": [(3785, 44), (278_627, 5770), (64_747, 1337)],
    "AAE-IBC own clock": [(5040, 2169), (258_379, 31_180), (28_704, 3464)],
    "AAE-ODC own clock": [(3488, 808), (180_130, 11_669), (41_831, 2703)],
    "SE": [(15_725, 98), (441, 8), (163, 3), (18.4, 0.1)],
    "SE without lending": [(15_725, 98), (624, 4), (136, 2)],
    "SE alpha 2": [(9562, 148), (1429, 25), (553, 11), (66.8, 0.6)],
    "SE lookahead 1": [(21_851, 119), (245, 4), (143, 2), (7.0, 0.1)],
    "SE c 0.5": [(4194, 74), (426, 9), (171, 4)],
    "SE alpha 2 c 0.5": [(2107, 51), (1622, 19), (621, 10)],
    "LF": [(688, 19), (18_573, 256), (19_873, 258), (0.410, 0.001)],
    "LF 100 batches": [(837, 26), (282, 6), (344, 5), (0.319, 0.001)],
    "LF fixed": [(991, 34), (188, 6), (173, 6), (0.200, 0.0005)],
}
SETUP_B = {
    "UCB": [(699.6, 4.0), (0, 0), (0, 0)],
    "UCB-IBC": [(259.9, 2.5), (216_180, 0), (72_060, 0)],
    "UCB-ODC": [(263.3, 2.6), (36_634, 0), (24_120, 0)],
    "UCB-ODC-D": [(270.8, 2.6), (114, 0), (116, 0)],
    "AAE": [(3246, 20), (0, 0), (0, 0)],
    "AAE-IBC": [(1064, 12), (39_599, 520), (13_200, 174)],
    "AAE-ODC": [(1072, 11), (6786, 86), (4466, 57)],
    "AAE-IBC own clock": [(6502, 579), (636, 89), (212, 30)],
    "AAE-ODC own clock": [(3170, 250), (1265, 38), (832, 25)],
    "SE": [(3297, 32), (57.0, 0.1), (37.8, 0.1), (7.0, 0.05)],
    "SE without lending": [(3297, 32), (75.0, 0.05), (32.5, 0.1)],
    "SE alpha 2": [(2508, 13), (199.8, 0.5), (109.4, 0.3), (31.6, 0.1)],
    "SE lookahead 1": [(3603, 24), (29.8, 0.3), (18.7, 0.2), (3.2, 0.05)],
    "SE c 0.5": [(655, 13), (42.2, 0.2), (27.3, 0.2)],
    "SE alpha 2 c 0.5": [(524, 8), (213.7, 1.0), (125.0, 0.6)],
    "LF": [(210.5, 3.9), (1953, 24), (3798, 48), (0.400, 0.001)],
    "LF 100 batches": [(291, 8), (94.4, 1.6), (151.2, 1.5), (0.354, 0.003)],
    "LF fixed": [(6732, 332), (16.2, 0.7), (21.6, 0.9), (0.001, 0)],
}


def assert_matches_reference_means(label, environment, horizon, runs, expected):
    data = simulate_final_values(ALGORITHMS[label], environment, horizon, runs)
    report = data.leader_pulls / horizon if label.startswith("LF") else data.get("syncs")
    for values, (mean, error) in zip([data.regret, data.messages, data.contacts, report], expected, strict=False):
        assert_mean(values, mean, error, f"{label}, {values.name}:")


@pytest.mark.parametrize("label", ALGORITHMS)
def test_setup_a_matches_reference(label):
    assert_matches_reference_means(label, cases.A, cases.A_HORIZON, 64, SETUP_A[label])


@pytest.mark.parametrize("label", ALGORITHMS)
def test_setup_b_matches_reference(label):
    assert_matches_reference_means(label, cases.B, cases.B_HORIZON, 128, SETUP_B[label])


def test_other_horizons_match_reference():
    assert_matches_reference_means("LF", cases.A, 10_000, 64, [(531, 30), (4632, 156)])
    assert_matches_reference_means("LF", cases.A, 20_000, 64, [(640, 38), (8479, 315)])
    assert_matches_reference_means("LF", cases.A, 40_000, 64, [(646, 40), (15_087, 554)])
    assert_matches_reference_means("LF", cases.B, 240_000, 128, [(241, 7), (2090, 50)])
    assert_matches_reference_means("SE", cases.B, 240_000, 128, [(3284, 41), (78.5, 0.5)])


JOIN_ROUNDS = [0] * 5 + [40_000] * 5
# The activity, the number of runs, and the published messages of IBC and of ODC.
PUBLISHED_EXPERIMENTS = {
    "5": (cases.A.activity, 256, 2_160_400, 1_011_900),
    "6a": (jb.activity.Window(join=JOIN_ROUNDS, rates=[0.1] * 5 + [0.7] * 5), 32, 1_619_600, 833_200),
    "6b": (jb.activity.Window(join=JOIN_ROUNDS, rates=[0.7] * 5 + [0.1] * 5), 32, 2_700_000, 1_280_400),
    "7": (
        jb.activity.Function(lambda t: jnp.sin(jnp.arange(1.0, 11) / 5 + (t + 1).astype(float) / 30)),
        32,
        2_293_600,
        1_576_200,
    ),
}


@pytest.mark.parametrize("experiment", PUBLISHED_EXPERIMENTS)
def test_message_counts_match_published_values(experiment):
    """The experiments of Chen et al. (AISTATS 2023). UCB's messages do not depend on the arms."""
    activity, runs, broadcast, on_demand = PUBLISHED_EXPERIMENTS[experiment]
    environment = create_bernoulli_environment([0.5], activity=activity)
    data = simulate_final_values(ALGORITHMS["UCB-ODC"], environment, 80_000, runs)
    print(f"experiment {experiment}: {data.messages.mean():,.0f} ± {data.messages.std(ddof=1) / runs**0.5:,.0f}")
    assert data.messages.mean() == pytest.approx(on_demand, rel=0.005)
    assert jb.theory.broadcast_messages(data.agent_pulls).mean() == pytest.approx(broadcast, rel=0.005)


def test_doubling_message_counts_with_nine_rarely_active_agents():
    """Experiment 3 of Chen et al. reports 629 messages for IBC and 563 for ODC. The reference has 547 for ODC."""
    algorithms = {"IBC": jb.Cooperative(UCB, protocols.Broadcast(doubling=True)), "ODC": ALGORITHMS["UCB-ODC-D"]}
    environment = create_bernoulli_environment([0.5], activity=jb.activity.Random([1] + [0.001] * 9))
    messages = simulate_final_values(algorithms, environment, 80_000, 32).messages
    print(f"experiment 3: {messages[1].mean():,.0f} ± {messages[1].std(ddof=1) / 32**0.5:,.0f}")
    assert_mean(messages[0], 629, 2)
    assert_mean(messages[1], 547, messages[1].std().item() / 10**0.5)
