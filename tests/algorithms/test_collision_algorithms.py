"""Musical Chairs, SIC-MMAB and MCTopM: scalar references on the same draws, invariants and rejected problems."""

import functools
import itertools
import math

import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.collisions.sic_mmab import EXPLOITATION, EXPLORATION
from tests.algorithms.k_armed_helpers import SEED, record_steps_jitted
from tests.helpers import assert_datasets_close, assert_mean, mark_slow, simulate_final_values
from tests.reference import collision_agents
from tests.reference.draws import ReferenceDraws, draw_bernoulli, draw_normal, draw_uniform

pytestmark = pytest.mark.usefixtures("float64")

HORIZON, NUM_AGENTS = 900, 3
MEANS = np.array([0.55, 0.95, 0.99, 0.05, 0.45, 0.7])
ARMS = [0, 1, 3, 4, 5]
"""The common arm set. It omits one arm, so that an arm's position differs from its index."""
SCHEDULE = np.array([np.linspace(0.9, 0.5, NUM_AGENTS), [0.05] * NUM_AGENTS, [0.3] * NUM_AGENTS])
FIRST_EXPLORATION_ROUND = math.ceil(math.e * len(ARMS) * math.log(HORIZON)) + 2 * len(ARMS)

FAMILIES = {
    "Bernoulli": (jb.arms.Bernoulli(MEANS), lambda draws, *address: draw_bernoulli(draws, MEANS, *address)),
    "Gaussian": (
        jb.arms.Gaussian(MEANS, 0.3),
        lambda draws, time, agent, arm: MEANS[arm] + 0.3 * draw_normal(draws, "reward", time, agent, arm),
    ),
    "Uniform": (
        jb.arms.Uniform(2 * MEANS, 2 * MEANS + 1),
        lambda draws, time, agent, arm: 2 * MEANS[arm] + draw_uniform(draws, "reward", time, agent, arm),
    ),
}
"""The arms of each family, and the reference's function that draws their rewards."""


def create_environment(family="Bernoulli", arms=ARMS, num_agents=NUM_AGENTS, schedule=None):
    arm_sets = np.tile(np.isin(np.arange(len(MEANS)), arms), (num_agents, 1))
    activity = None if schedule is None else jb.activity.Spells(*schedule)
    return jb.Environment(FAMILIES[family][0], activity=activity, arm_sets=arm_sets, collisions="sensing")


def record_run(algorithm, run, **setting):
    """Return the state and the info of every round."""
    simulation = jb.Simulation(algorithm, create_environment(**setting), HORIZON)
    states, info = record_steps_jitted(simulation, jb.run_key(SEED, run), HORIZON)
    return states.learner, info


def assert_matches_reference(algorithm, create_agent, run, **setting):
    """Return the agents' states in every round."""
    agents, info = record_run(algorithm, run, **setting)
    draws = ReferenceDraws(SEED, run)
    draw_reward = functools.partial(FAMILIES[setting.get("family", "Bernoulli")][1], draws)
    sizes = setting.get("num_agents", NUM_AGENTS), setting.get("arms", ARMS), HORIZON
    expected = collision_agents.simulate_agents(create_agent, draws, draw_reward, *sizes, setting.get("schedule"))
    np.testing.assert_array_equal(info.arms, expected)
    return agents


def count_distinct_arms(arms):
    return np.array([len(set(row)) for row in arms])


EDGE_SIZES = [
    pytest.param({"arms": [1, 3, 4]}, id="as many arms as agents"),
    mark_slow({"arms": [3], "num_agents": 1}, id="one arm"),
    mark_slow({"num_agents": 1}, id="one agent"),
    mark_slow({"num_agents": 5}, id="five agents"),
]
IRREGULAR_SETTING = mark_slow({"family": "Gaussian", "schedule": SCHEDULE}, id="Gaussian, random activity")


@pytest.mark.parametrize("setting", [pytest.param({}, id="default"), *EDGE_SIZES, IRREGULAR_SETTING])
def test_musical_chairs_matches_reference(setting):
    """The short learning phases give wrong estimates, arms without samples, and agents that always collide."""
    for run, learning_rounds in enumerate([1, 1, 4, 12, 200]):
        create_agent = functools.partial(collision_agents.run_musical_chairs, learning_rounds=learning_rounds)
        assert_matches_reference(jb.MusicalChairs(learning_rounds), create_agent, run, **setting)


def test_musical_chairs_learning_round_has_expected_regret():
    means = MEANS[ARMS]
    expected = np.sort(means)[-NUM_AGENTS:].sum() - NUM_AGENTS * means.mean() * (1 - 1 / len(ARMS)) ** (NUM_AGENTS - 1)
    assert_mean([record_run(jb.MusicalChairs(HORIZON), run)[1].regret for run in range(40)], expected)


@pytest.mark.parametrize("setting", [pytest.param({}, id="default"), *EDGE_SIZES, IRREGULAR_SETTING])
def test_mc_top_m_matches_reference(setting):
    constants = {"num_agents": setting.get("num_agents", NUM_AGENTS), "scale": 0.6 if "family" in setting else 1}
    for run, exploration in enumerate([0.5, 0.05, 0]):
        create_agent = functools.partial(collision_agents.run_mc_top_m, exploration=exploration, **constants)
        assert_matches_reference(jb.MCTopM(exploration), create_agent, run, **setting)


@pytest.mark.parametrize(
    "setting", [pytest.param({}, id="default"), *EDGE_SIZES, mark_slow({"family": "Uniform"}, id="rounded sums")]
)
def test_sic_mmab_matches_reference(setting):
    bounds = (0, 2 * MEANS.max() + 1) if "family" in setting else (0, 1)
    for run, exploration in enumerate([2.0, 0.05, 0.02, 0.01, 0]):
        create_agent = functools.partial(collision_agents.run_sic_mmab, exploration=exploration, bounds=bounds)
        assert_matches_reference(jb.SICMMAB(exploration), create_agent, run, **setting)


def test_sic_mmab_matches_reference_after_failed_initialization():
    """The agents' schedules then differ, so the pulls agree only if each agent follows its own observations."""
    create_agent = functools.partial(collision_agents.run_sic_mmab, exploration=0.02, fixation_rounds=1)
    estimates = [
        assert_matches_reference(jb.SICMMAB(0.02, 1), create_agent, run).estimated_agent_count[-1] for run in range(8)
    ]
    assert any(len(set(row)) > 1 for row in estimates)


def test_sic_mmab_explores_without_collisions_and_decodes_exact_sums():
    """No arm is accepted or rejected with this radius, so the phases have the lengths of the formulas."""
    for run in range(8):
        agents, info = record_run(jb.SICMMAB(100), run)
        assert sorted(agents.rank[FIRST_EXPLORATION_ROUND]) == list(range(NUM_AGENTS))
        start, expected_sums = FIRST_EXPLORATION_ROUND, np.zeros(len(MEANS))
        for phase in 2, 3, 4:
            exploration = slice(start, start + len(ARMS) * 2 ** (phase + 1))
            assert (count_distinct_arms(info.arms[exploration]) == NUM_AGENTS).all()
            np.add.at(expected_sums, info.arms[exploration], info.rewards[exploration])
            start = exploration.stop + NUM_AGENTS * (NUM_AGENTS - 1) * len(ARMS) * (phase + 2)
            assert (agents.pooled_sums[start - 1] == expected_sums).all()
            assert (agents.phase[start - 2 : start] == [[phase], [phase + 1]]).all()


def test_sic_mmab_assigns_arms_in_several_phases_without_disturbing_fixed_agents():
    has_partial_assignment = False
    for run in range(8):
        agents, info = record_run(jb.SICMMAB(0.03), run)
        is_fixed = agents.stage == EXPLOITATION
        has_partial_assignment |= (is_fixed.any(1) & ~is_fixed.all(1)).any()
        has_collided = (info.arms[:, :, None] == info.arms[:, None, :]).sum(2) > 1
        assert not has_collided[1:][is_fixed[:-1]].any()
    assert has_partial_assignment


ALGORITHMS = {"Musical Chairs": jb.MusicalChairs(100), "SIC-MMAB": jb.SICMMAB(0.03), "MCTopM": jb.MCTopM()}


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_check_passes_in_default_environment(name):
    """The horizon covers several phases of SIC-MMAB, so one agent's rewards do affect the others."""
    assert any("affect another agent" in line for line in jb.check(ALGORITHMS[name], horizon=500))


@pytest.mark.slow
def test_graph_and_channel_have_no_effect():
    environment = create_environment()
    connected = environment.replace(graph=jb.graphs.Lossy(nx.path_graph(NUM_AGENTS), 0.5), channel=jb.channels.Delay(3))
    expected, actual = (simulate_final_values(ALGORITHMS, each, HORIZON) for each in (environment, connected))
    assert_datasets_close(actual, expected)
    assert not actual.messages.any()


@pytest.mark.slow
def test_sic_mmab_agents_agree_on_corrupted_sums():
    """The adversary alters rewards, but not the collisions that carry the bits."""
    environment = create_environment().replace(adversary=jb.adversaries.Flip(HORIZON))
    simulation = jb.Simulation(jb.SICMMAB(100), environment, HORIZON)
    agents = record_steps_jitted(simulation, jb.run_key(SEED, 0), HORIZON)[0].learner
    sums = agents.pooled_sums[agents.stage[:, 0] == EXPLORATION][-1]
    assert (sums == sums[0]).all()
    assert sums[0].argmax() == MEANS.argmin()


@pytest.mark.slow
def test_swept_results_report_estimates_and_warn_of_short_horizon():
    algorithm = jb.MusicalChairs(jb.Sweep([1, 5000]))
    data = simulate_final_values(algorithm, create_environment(), 6000)
    # After one pull the estimate is 1 or K. After 5,000 its standard error is 0.05.
    assert (data.wrong_estimates == np.array([[NUM_AGENTS], [0]])).all()
    assert (data.fixed_agents.sel(learning_rounds=5000) == NUM_AGENTS).all()
    with pytest.warns(UserWarning, match="no agent has fixed its arm by the horizon"):
        simulate_final_values(jb.MusicalChairs(), create_environment(), HORIZON)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "name"), [(jb.MusicalChairs(1000), "learning_rounds"), (jb.SICMMAB(2.0), "exploration")]
)
def test_tuning_shortens_excessive_exploration(algorithm, name):
    environment = jb.Environment(jb.arms.Bernoulli([0.95, 0.9, 0.05]), 2, collisions=True)
    tuning = jb.tune(algorithm, environment, horizon=1200, steps=8, runs=32)
    assert getattr(tuning.algorithm, name) < getattr(algorithm, name)


ALGORITHM_CLASSES = jb.MusicalChairs, jb.SICMMAB, jb.MCTopM


@pytest.mark.parametrize(
    ("algorithm", "changes", "message"),
    [
        *(
            (cls(), changes, f"{cls.__name__} {message}")
            for cls, (changes, message) in itertools.product(
                ALGORITHM_CLASSES,
                [
                    ({"collisions": False}, "needs an environment with collisions="),
                    ({"arm_sets": ~np.eye(3, 6, dtype=bool)}, "assumes that all agents have the same arms"),
                    ({"arms": jb.arms.Bernoulli(np.eye(3, 6))}, "assumes that all agents have the same means"),
                    ({"reward_delay": 1}, "assumes that each reward is observed in the round of its pull"),
                ],
            )
        ),
        (jb.SICMMAB(), {"activity": jb.activity.Random([0.5] * 3)}, "SICMMAB assumes that every agent pulls in every"),
        (jb.SICMMAB(), {"arms": jb.arms.Gaussian(MEANS)}, r"SICMMAB needs rewards in \[0, 1\] or another bounded"),
        (jb.SICMMAB(fixation_rounds=0), {}, "SICMMAB.fixation_rounds must be an integer below 2.31, at least 1"),
        (jb.MusicalChairs(2.5), {}, "MusicalChairs.learning_rounds must be an integer"),
        (jb.MCTopM(), {"collisions": True}, 'MCTopM needs an environment with collisions="sensing"'),
        (jb.MCTopM(), {"arms": jb.arms.Pareto(3, MEANS)}, "MCTopM assumes light tails"),
    ],
)
def test_invalid_problem_is_rejected_with_reason(algorithm, changes, message):
    with pytest.raises(ValueError, match=message):
        jb.Simulation(algorithm, create_environment().replace(**changes), HORIZON)
