import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from tests.helpers import assert_mean, create_bernoulli_environment, scan_steps_jitted, simulate_final_values

HORIZON = 40
KEY = jb.run_key(seed=3, run=5)
MEANS = [0.2, 0.4, 0.6, 0.8]
ARM_SETS = ~np.eye(3, 4, dtype=bool)
TEAM = jb.Environment(jb.arms.Gaussian(MEANS), activity=jb.activity.Random([0.9, 0.6, 0.3]), arm_sets=ARM_SETS)
CONTEXTUAL = jb.ContextualEnvironment(jb.tasks.Linear(2, 4, 0.3), num_agents=3)


def choose_greedy_arms(observation):
    """Choose as `UCB(0, ties="first")` does."""
    scores = np.where(observation.counts == 0, np.inf, observation.means)
    return np.where(observation.allowed, scores, -np.inf).argmax(1)


@jax.jit
def replay_actions(simulation, actions, step_keys):
    """Return the final metrics, and the observations before and after each step."""

    def play_round(carry, inputs):
        state, observation = simulation.step(carry[0], *inputs)
        return (state, observation), (carry[1], observation)

    (state, _), (before, after) = jax.lax.scan(play_round, simulation.reset(KEY), (actions, step_keys))
    return simulation.metrics(state), before, after


def assert_metrics_equal(actual, expected):
    for actual_leaf, expected_leaf in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(actual_leaf, expected_leaf, rtol=1e-5)


@pytest.fixture(scope="module")
def team():
    return jb.InteractiveSimulation(TEAM, HORIZON, protocol=jb.protocols.Broadcast())


def test_numpy_learner_repeats_the_runs_of_simulate(team):
    algorithm = jb.Cooperative(jb.UCB(0, ties="first"), jb.protocols.Broadcast())
    expected = simulate_final_values(algorithm, TEAM, HORIZON, runs=4, seed=3)
    for run in range(4):
        key = jb.run_key(3, run)
        state, observation = team.reset(key)
        while not observation.done:
            state, observation = team.step(state, choose_greedy_arms(observation), key)
        metrics = team.metrics(state)
        np.testing.assert_allclose(metrics["agent_regret"], expected.agent_regret[run], rtol=1e-5)
        for name in "arm_pulls", "messages", "contacts", "scalars":
            np.testing.assert_array_equal(metrics[name].exact(), expected[name][run])


def test_new_step_keys_change_only_the_rewards(team):
    (state, observation), actions = team.reset(KEY), [1, 0, 0]
    other_state = state
    for run in range(10):
        is_active = np.asarray(observation.active)
        state, observation = team.step(state, actions, KEY)
        other_state, other = team.step(other_state, actions, jb.run_key(0, run))
        np.testing.assert_array_equal(other.arms, np.where(is_active, actions, -1))
        np.testing.assert_array_equal(other.rewards != 0, is_active)
        np.testing.assert_array_equal(other.rewards != observation.rewards, is_active)


def test_step_after_the_horizon_changes_no_metric(team):
    state, observation = team.reset(KEY)
    for _ in range(HORIZON):
        state, observation = team.step(state, [1, 0, 0], KEY)
    assert np.any(observation.rewards)
    later_state, later = team.step(state, [0, 1, 2], KEY)
    assert (later.time, later.done) == (HORIZON, True)
    assert not np.any(later.rewards)
    assert not np.any(later.active)
    assert_metrics_equal(team.metrics(later_state), team.metrics(state))


@pytest.mark.parametrize(
    ("actions", "error"),
    [
        ([0, 1, 2], ValueError),
        ([4, 4, 4], ValueError),
        ([-1] * 3, ValueError),
        ([1.0, 0, 0], TypeError),
        (1, TypeError),
    ],
)
def test_invalid_actions_raise(team, actions, error):
    state, observation = team.reset(KEY)
    assert np.any(observation.active)
    with pytest.raises(error, match="actions must be"):
        team.step(state, actions, KEY)


def test_invalid_protocol_raises():
    with pytest.raises(TypeError, match="protocol must be a component"):
        jb.InteractiveSimulation(TEAM, HORIZON, protocol="Broadcast")
    with pytest.raises(ValueError, match="does not apply to a ContextualEnvironment"):
        jb.InteractiveSimulation(CONTEXTUAL, HORIZON, protocol=jb.protocols.Broadcast())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("components", "protocol"),
    [
        ({"graph": jb.graphs.EdgeMarkov(nx.path_graph(3), 0.2, 0.3)}, jb.protocols.Flooding(2)),
        ({"channel": jb.channels.RandomDelay([0.5, 0.5]), "adversary": jb.adversaries.Flip(9)}, jb.protocols.OneHop()),
        ({"collisions": "sensing"}, jb.protocols.OnDemand()),
        ({"arms": jb.arms.Bernoulli([MEANS, MEANS[::-1], MEANS]), "personalization": 0.5}, jb.protocols.Silent()),
    ],
)
def test_replayed_actions_give_the_same_run(components, protocol):
    environment = create_bernoulli_environment(MEANS, activity=jb.activity.Random([0.9, 0.6, 0.3])).replace(
        **components
    )
    reference = jb.Simulation(jb.Cooperative(jb.UCB(), protocol), environment, HORIZON)
    state, info = scan_steps_jitted(reference, KEY, HORIZON)
    simulation = jb.InteractiveSimulation(environment, HORIZON, protocol=protocol)
    metrics, before, after = replay_actions(simulation, info.arms, jnp.stack([KEY] * HORIZON))
    assert_metrics_equal(metrics, reference.metrics(state))
    assert_metrics_equal(
        (before.active, after.arms, after.rewards, after.collided),
        (info.active, info.arms, info.rewards, info.collided),
    )
    if "collisions" in components:
        assert np.any(after.sensed_rewards > after.rewards)


@pytest.mark.slow
@pytest.mark.parametrize("reward_delay", [2, jb.channels.RandomDelay([0.2, 0.3, 0.5])])
def test_delayed_reward_is_observed_only_when_it_arrives(reward_delay):
    environment = TEAM.replace(reward_delay=reward_delay)
    _, info = scan_steps_jitted(jb.Simulation(jb.Uniform(), environment, HORIZON), KEY, HORIZON)
    simulation = jb.InteractiveSimulation(environment, HORIZON)
    _, _, after = jax.device_get(replay_actions(simulation, info.arms, jnp.stack([KEY] * HORIZON)))
    has_arrived = after.arms >= 0
    times, _, agents = np.nonzero(has_arrived)
    pulls = times - after.ages[has_arrived], agents
    np.testing.assert_allclose(after.rewards[has_arrived], info.rewards[pulls], rtol=1e-5)
    np.testing.assert_array_equal(after.arms[has_arrived], info.arms[pulls])
    np.testing.assert_array_equal(after.counts.sum(2), has_arrived.sum(1).cumsum(0))
    assert after.ages.max() == 2
    assert not after.rewards[~has_arrived].any()
    assert info.active[:-2].sum() <= has_arrived.sum() <= info.active.sum()


@pytest.mark.slow
def test_contextual_actions_give_the_same_run():
    reference = jb.Simulation(jb.AsyncLinUCB(), CONTEXTUAL, HORIZON)
    state, info = scan_steps_jitted(reference, KEY, HORIZON)
    simulation, keys = jb.InteractiveSimulation(CONTEXTUAL, HORIZON), jnp.stack([KEY] * HORIZON)
    metrics, before, after = replay_actions(simulation, info.choice, keys)
    assert_metrics_equal(
        (metrics["agent_regret"], before.agent, before.arms[np.arange(HORIZON), info.choice], after.reward),
        (reference.metrics(state)["agent_regret"], info.agent, info.arm, info.reward),
    )
    other_metrics, _, other = replay_actions(simulation, info.choice, jax.random.split(KEY, HORIZON))
    assert other_metrics["regret"] == metrics["regret"]
    assert np.all(other.reward != after.reward)
    invalid_metrics, _, invalid = replay_actions(simulation, info.choice.at[7].set(4), keys)
    np.testing.assert_array_equal(np.isnan(invalid.reward), np.arange(HORIZON) >= 7)
    assert np.isnan(invalid_metrics["regret"])


@pytest.mark.slow
def test_vmap_over_means_and_keys_gives_nan_only_for_invalid_runs():
    def play_arm(mean, arm, key):
        simulation = jb.InteractiveSimulation(create_bernoulli_environment(jnp.array([mean, 0.9])), 1000)
        state, observations = jax.lax.scan(
            lambda state, step_key: simulation.step(state, arm[None], step_key),
            simulation.reset(key)[0],
            jax.random.split(key, 1000),
        )
        return simulation.metrics(state)["regret"], observations.rewards

    means, arms = jnp.array([0.3, 0.6, 1.5, 0.3]), jnp.array([0, 0, 0, 2])
    regrets, rewards = jax.jit(jax.vmap(play_arm))(means, arms, jax.random.split(KEY, 4))
    np.testing.assert_allclose(regrets, [600, 300, np.nan, np.nan], rtol=1e-5)
    assert_mean(rewards[0], 0.3)
    assert_mean(rewards[1], 0.6)
    assert np.isnan(rewards[2:]).all()
