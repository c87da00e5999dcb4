"""PF-UCB and FedUCB against scalar references, their steps of many rounds, and PF-UCB's published figure."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.federated.phases import PhaseSchedule, Stage
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.processes.phase import PhaseProcess
from tests.cases import PF_UCB_HORIZON, PF_UCB_MEANS
from tests.helpers import assert_datasets_close, assert_mean, mark_slow, scan_steps_jitted, simulate_final_values
from tests.reference import federated
from tests.reference.draws import ReferenceDraws

MEANS = np.random.default_rng(0).uniform(0, 1, (7, 4))
SCALE, HORIZON, SEED = 0.5, 700, 5
ENVIRONMENT = jb.Environment(jb.arms.Gaussian(MEANS, SCALE))


def assert_same_run(algorithm, environment, horizon, reference, *constants):
    simulation = jb.Simulation(algorithm, environment, horizon)
    state, info = jax.device_get(scan_steps_jitted(simulation, jb.run_key(SEED, 0), horizon))
    arms, *costs = reference(ReferenceDraws(SEED, 0), MEANS, SCALE, horizon, *constants)
    np.testing.assert_array_equal(info.arms, arms)
    counters = state.learner.upload_count, state.counters.messages, state.counters.scalars
    assert [counter.exact() for counter in counters] == costs
    assert state.learner.phase_count > 1


@pytest.mark.parametrize(
    ("personalization", "exploration", "horizon"),
    [(0, 1, HORIZON), (0.3, 0.5, HORIZON), (0.9, 0.1, HORIZON), mark_slow(1, 0.2, 3000)],
)
def test_pf_ucb_matches_the_reference(personalization, exploration, horizon):
    algorithm, environment = jb.PFUCB(exploration, ties="first"), ENVIRONMENT.replace(personalization=personalization)
    assert_same_run(algorithm, environment, horizon, federated.simulate_pf_ucb, personalization, exploration)


@pytest.mark.parametrize(
    ("multiplier", "heterogeneity", "phase_pulls", "horizon"),
    [(1, 0.1, 8, HORIZON), (0.3, 0.2, 5, HORIZON), mark_slow(0.5, None, None, HORIZON), mark_slow(1, 0.02, None, 3000)],
)
def test_fed_ucb_matches_the_reference(multiplier, heterogeneity, phase_pulls, horizon):
    algorithm = jb.FedUCB(multiplier, heterogeneity=heterogeneity, phase_pulls=phase_pulls, ties="first")
    assert_same_run(algorithm, ENVIRONMENT, horizon, federated.simulate_fed_ucb, multiplier, heterogeneity, phase_pulls)


def test_schedule_counts_its_pulls_and_saturates():
    @jax.jit
    def count_pulls(pull_count, stop):
        stages = Stage(np.array([[1, 0, 1], [1, 0, 1]], bool), pull_count), Stage(np.eye(2, 3, 2, bool), 4.0)
        schedule = PhaseSchedule.from_stages(stages, jnp.array([0, 1]), jnp.int32(10))
        return schedule.end, schedule.count_pulls(11, stop, 3)

    assert jax.tree.map(np.ndarray.tolist, jax.device_get(count_pulls(2.5, 19))) == (20, [[2, 0, 6], [2, 3, 3]])
    end, pulls = count_pulls(1.5e9, 2 * 10**9)
    assert (end, pulls.tolist()) == (MAX_INT32, [[1_499_999_999, 0, 499_999_990]] * 2)


@pytest.mark.parametrize(
    ("changes", "takes_long_steps"),
    [
        ({}, True),
        ({"arms": jb.arms.Bernoulli(MEANS)}, True),
        ({"arms": jb.arms.Uniform(0, 1 + MEANS)}, False),
        ({"arms": jb.arms.Changing(ENVIRONMENT.arms, [MEANS[::-1]], [5])}, False),
        ({"arms": jb.arms.Bernoulli(MEANS), "adversary": jb.adversaries.Flip(5)}, False),
        ({"arms": jb.arms.Bernoulli(MEANS.T), "collisions": True}, False),
        ({"common_rewards": True}, False),
    ],
)
def test_steps_are_long_only_where_that_is_exact(changes, takes_long_steps):
    simulation = jb.Simulation(jb.PFUCB(), ENVIRONMENT.replace(**changes), HORIZON, round_by_round=False)
    assert isinstance(simulation.process, PhaseProcess) == takes_long_steps


@pytest.mark.parametrize("algorithm", [jb.PFUCB(), jb.FedUCB()])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"activity": jb.activity.Random(0.5)}, "every agent pulls in every round"),
        ({"arm_sets": ~np.eye(7, 4, dtype=bool)}, "the same arms"),
        ({"graph": nx.path_graph(7)}, "not complete"),
        ({"channel": jb.channels.Delay(1)}, "channel is set"),
        ({"reward_delay": 1}, "reward_delay"),
    ],
)
def test_unsupported_settings_are_rejected(algorithm, changes, message):
    with pytest.raises(ValueError, match=message):
        jb.Simulation(algorithm, ENVIRONMENT.replace(**changes), HORIZON)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [jb.PFUCB(1.0), jb.FedUCB(heterogeneity=0.1, phase_pulls=7)])
def test_long_steps_equal_single_rounds_on_deterministic_rewards(algorithm):
    environment = jb.Environment(jb.arms.Bernoulli((MEANS > 0.5) * 1.0), personalization=0.3)
    long_steps, single_rounds = (
        jb.simulate(algorithm, environment, horizon=5000, runs=4, record=37, round_by_round=round_by_round)
        for round_by_round in (False, True)
    )
    assert_datasets_close(long_steps.data, single_rounds.data)
    steps = jb.replay(long_steps, 1).data
    np.testing.assert_array_equal(steps.pulls.sum(["time", "agent"]), long_steps.data.arm_pulls[0, 1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exploration", "expected", "errors"),
    [
        (1, [22_800, 14_500, 33_200, 16_600, 7_390], [700, 300, 700, 300, 80]),
        (4, [48_600, 55_600, 122_300, 60_800, 25_100], None),
    ],
)
def test_pf_ucb_reproduces_figure_1(exploration, expected, errors):
    """The expected values are means of 100 runs of an independent float64 program, with their standard errors."""
    environment = jb.Environment(jb.arms.Gaussian(PF_UCB_MEANS), personalization=jb.Sweep([0, 0.2, 0.5, 0.9, 1]))
    data = simulate_final_values(jb.PFUCB(exploration), environment, PF_UCB_HORIZON, 1000)
    for index, costs in enumerate((data.regret + data.uploads).values):
        assert_mean(costs, expected[index], errors[index] if errors else costs.std() / np.sqrt(100))
