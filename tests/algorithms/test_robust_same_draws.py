"""The robust algorithms and the adversaries against reference implementations, round by round on the same draws."""

import functools

import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import adversaries
from tests.helpers import create_bernoulli_environment, mark_slow, simulate_final_values
from tests.reference import corruption
from tests.reference.draws import ReferenceDraws

pytestmark = pytest.mark.usefixtures("float64")

SEED, HORIZON, RUN_COUNT = 5, 500, 2
METRICS = {"pulls": lambda snapshot: snapshot.pulls}


@pytest.fixture(autouse=True)
def _keep_padding(monkeypatch):
    """A user-defined metric disables padding, which would compile one program per instance."""
    monkeypatch.setattr("jaxbandits.simulation.instances.has_user_code", lambda _: False)


@functools.cache
def get_reference_draws(run):
    """Return the draws of a run, memoized because all cases read the same addresses."""
    draws = ReferenceDraws(SEED, run)
    draws.bits = functools.cache(draws.bits)
    return draws


def create_instances(has_unequal_arm_sets):
    """Return `(means, arm_sets)` for three instances of different shapes."""
    generator, instances = np.random.default_rng(2), []
    for num_agents, num_arms in (2, 3), (3, 5), (5, 4):
        arm_sets = np.ones((num_agents, num_arms), bool)
        if has_unequal_arm_sets:
            arm_sets = jb.RandomArmSets(num_agents, num_arms, probability=0.6).draw(num_agents)
            arm_sets[0], arm_sets[1, :2] = True, (True, False)
        means = np.linspace(0.05, 0.95, num_arms) + generator.uniform(-0.04, 0.04, num_arms)
        instances.append((generator.permutation(means), arm_sets))
    return instances


def simulate_instances(algorithm, instances, adversary, runs):
    environments = [
        create_bernoulli_environment(means, arm_sets=arm_sets, adversary=adversary) for means, arm_sets in instances
    ]
    return simulate_final_values(
        algorithm, environments, HORIZON, runs, seed=SEED, metrics=METRICS, round_by_round=True
    )


def create_reference_adversary(adversary):
    parameters = [value for name, value in vars(adversary).items() if name not in ("budget", "victims", "charge")]
    shared = type(adversary).__name__, np.inf if adversary.budget is None else adversary.budget, adversary.victims
    if isinstance(adversary, jb.PostActionAdversary):
        return corruption.PostActionAdversary(*shared, *parameters)
    return corruption.Adversary(*shared, adversary.charge == "exact", *parameters)


@pytest.mark.parametrize(
    ("algorithm", "create_learners", "adversary"),
    [
        (
            jb.DRAA(0.3),
            lambda arm_sets, ranks: [corruption.generate_draa_epochs(arm_sets, HORIZON, 0.3)],
            adversaries.Flip(20, 0.2, budget=150),
        ),
        mark_slow(
            jb.DRAA(0.3, estimator="naive"),
            lambda arm_sets, ranks: [corruption.generate_draa_epochs(arm_sets, HORIZON, 0.3, naive=True)],
            adversaries.Suppress(budget=41.5, victims=[1]),
        ),
        (
            jb.RepairedDRAA(0.3),
            lambda arm_sets, ranks: [
                corruption.generate_draa_epochs(arm_sets, HORIZON, 0.3, naive=True, repaired=True)
            ],
            adversaries.Watchful(budget=60, charge="exact"),
        ),
        (
            jb.BARBAR(0.3),
            lambda arm_sets, ranks: [
                corruption.generate_barbar_epochs(arm_set[None], HORIZON, 0.3) for arm_set in arm_sets
            ],
            adversaries.Erase(10, 40, victims=[1]),
        ),
        (
            jb.CBARC(0.3),
            lambda arm_sets, ranks: [corruption.generate_cbarc_epochs(arm_sets, HORIZON, ranks, 0.3)],
            adversaries.Lure(budget=31, charge="exact"),
        ),
        (
            jb.MABARBAT(0.2),
            lambda arm_sets, ranks: [corruption.generate_ma_barbat_epochs(arm_sets, HORIZON, ranks, 0.2)],
            adversaries.Suppress(budget=25),
        ),
        (
            jb.CooperativeTsallisINF(),
            lambda arm_sets, ranks: [corruption.generate_tsallis_epochs(arm_sets, HORIZON)],
            adversaries.Lure(budget=50, victims=[0]),
        ),
        (
            jb.DRAA(0.3),
            lambda arm_sets, ranks: [corruption.generate_draa_epochs(arm_sets, HORIZON, 0.3)],
            adversaries.OracleAttack(0.02, budget=150.5),
        ),
        mark_slow(
            jb.BARBAR(0.3),
            lambda arm_sets, ranks: [
                corruption.generate_barbar_epochs(arm_set[None], HORIZON, 0.3) for arm_set in arm_sets
            ],
            adversaries.SuppressPulled(budget=40, victims=[1]),
        ),
        mark_slow(
            jb.MABARBAT(0.2),
            lambda arm_sets, ranks: [corruption.generate_ma_barbat_epochs(arm_sets, HORIZON, ranks, 0.2)],
            adversaries.OracleAttack(0.2, target=2),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_epoch_algorithms_match_reference(algorithm, create_learners, adversary):
    instances = create_instances(not algorithm.needs_equal_arm_sets)
    data = simulate_instances(algorithm, instances, adversary, RUN_COUNT)
    assert data.epochs.min() >= 2
    for index, run in np.ndindex(len(instances), RUN_COUNT):
        (means, arm_sets), actual = instances[index], data.isel(instance=index, run=run)
        num_agents, num_arms = arm_sets.shape
        draws, reference_adversary = get_reference_draws(run), create_reference_adversary(adversary)
        learners = create_learners(arm_sets, draws.draw_tie_ranks(0, num_arms))
        pulls, epochs = corruption.run_round_by_round(draws, learners, means, arm_sets, HORIZON, reference_adversary)
        np.testing.assert_array_equal(actual.pulls[:num_agents, :num_arms], pulls)
        assert (actual.corruption, actual.epochs) == (reference_adversary.spent, min(epochs))
        sync_count = epochs[0] if algorithm.sends_messages else 0
        messages_per_sync = (2 if isinstance(algorithm, jb.CBARC) else num_agents) * (num_agents - 1)
        assert (actual.messages, actual.contacts) == (sync_count * messages_per_sync, sync_count * num_agents)


@pytest.mark.parametrize("has_many_arms", [False, True], ids=["few arms", "30 arms"])
@pytest.mark.parametrize(
    ("algorithm", "has_unequal_arm_sets"),
    [(jb.COUCB(3), True), (jb.COAAE(0.5), True), mark_slow(jb.COUCB(3), False), mark_slow(jb.COAAE(0.5), False)],
)
def test_co_ucb_and_co_aae_match_reference(algorithm, has_unequal_arm_sets, has_many_arms):
    """More than `MAX_ARMS_FOR_ONE_HOT` arms select a different implementation of the pooling."""
    if has_many_arms:
        instances = [(np.linspace(0.1, 0.9, 30), np.arange(60).reshape(2, 30) % 7 >= has_unequal_arm_sets)]
    else:
        instances = create_instances(has_unequal_arm_sets)
    data, draws = simulate_instances(algorithm, instances, adversaries.Flip(4, 0.1), 1), get_reference_draws(0)
    for index, (means, arm_sets) in enumerate(instances):
        (num_agents, num_arms), actual = arm_sets.shape, data.isel(instance=index, run=0)
        ranks = np.array([draws.draw_tie_ranks(agent, num_arms) for agent in range(num_agents)])
        tie_orders, eliminate = np.argsort(np.where(arm_sets, ranks, np.inf)), isinstance(algorithm, jb.COAAE)
        pulls, messages = corruption.run_co_ucb_or_aae(
            draws, means, arm_sets, HORIZON, tie_orders, eliminate, algorithm.alpha, 4, 0.1
        )
        np.testing.assert_array_equal(actual.pulls[:num_agents, :num_arms], pulls)
        assert actual.messages == messages
