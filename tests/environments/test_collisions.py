"""Collisions: what agents observe, and regret against an exhaustive search for the best assignment."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.processes.collisions import RoundCollisions
from tests.helpers import (
    assert_datasets_close,
    create_bernoulli_environment,
    mark_slow,
    scan_steps_jitted,
    simulate_final_values,
)
from tests.reference.draws import ReferenceDraws, draw_bernoulli

MEANS = np.array([0.35, 0.9, 0.1, 0.6])
AGENT_MEANS = np.random.default_rng(0).uniform(size=(3, 4))
ARM_SETS = np.array([[1, 1, 0, 0], [0, 1, 1, 0], [1, 1, 0, 1]], bool)
ENVIRONMENT = create_bernoulli_environment(MEANS, activity=jb.activity.Random([0.9, 0.6, 0.7]), collisions=True)
HORIZON = 40


class FixedArms(jb.Algorithm):
    """Each agent always pulls its entry of `arms`, and adds up its collisions, its rewards and its sensed rewards."""

    arms: np.ndarray = jb.parameter(kind=int, axes=("agent",))
    is_settled: bool = jb.static(False)
    sends_messages = False

    def init(self, spec, draws):
        return jnp.zeros((3, len(self.arms)), jnp.int32)

    def choose(self, state, context):
        return self.arms

    def learn(self, state, context, samples):
        if self.is_settled:
            return state, None
        observed = jnp.stack([samples.collided.astype(jnp.int32), samples.rewards, samples.sensed_rewards])
        return state + jnp.where(samples.taken[None], observed, 0), None

    def learn_delayed(self, state, context, arrivals):
        return arrivals.fold(lambda *arguments: self.learn(*arguments)[0], state, context), None

    def get_fixed_arms(self, state, spec):
        return (jnp.bool_(True), self.arms) if self.is_settled else None


def compute_expected_regret(means, arm_sets, arms):
    """Return the regret of a round with `arms`, which are -1 for inactive agents, and the agents that collide."""
    means, agents = np.broadcast_to(means, arm_sets.shape), np.flatnonzero(arms >= 0)
    assignments = map(list, itertools.permutations(range(means.shape[1]), len(agents)))
    optimum = max(means[agents, assigned].sum() for assigned in assignments if arm_sets[agents, assigned].all())
    collided = np.array([arm >= 0 and (arms == arm).sum() > 1 for arm in arms])
    return optimum - sum(means[agent, arms[agent]] for agent in agents if not collided[agent]), collided


def test_rounds_match_the_definition():
    simulation = jb.Simulation(jb.Uniform(), ENVIRONMENT.replace(arm_sets=ARM_SETS), HORIZON)
    state, info = jax.device_get(scan_steps_jitted(simulation, jb.run_key(3, 0), HORIZON))
    regrets, collided = zip(*(compute_expected_regret(MEANS, ARM_SETS, arms) for arms in info.arms), strict=True)
    np.testing.assert_array_equal(info.collided, collided)
    np.testing.assert_allclose(info.regret, regrets, atol=1e-7)
    draws = ReferenceDraws(3, 0)
    for (time, agent), arm in np.ndenumerate(info.arms):
        is_paid = arm >= 0 and not collided[time][agent]
        assert info.rewards[time, agent] == (is_paid and draw_bernoulli(draws, MEANS, time, agent, arm))
    assert state.collision_totals.pull_count.exact() == np.sum(collided) > 0
    np.testing.assert_allclose(state.collision_totals.regret.value, sum(regrets), rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "means"),
    [
        mark_slow({}, MEANS),
        ({"arm_sets": np.tile([True, False, True, True], (3, 1))}, MEANS),
        ({"activity": None, "num_agents": 3}, MEANS),
        ({"activity": None, "arm_sets": ARM_SETS}, MEANS),
        mark_slow({"arm_sets": ARM_SETS, "arms": jb.arms.Changing(ENVIRONMENT.arms, [MEANS[::-1]], [5])}, MEANS[::-1]),
        mark_slow(
            {"arms": jb.arms.Bernoulli(AGENT_MEANS), "personalization": 0.5}, (AGENT_MEANS + AGENT_MEANS.mean(0)) / 2
        ),
    ],
)
def test_regret_of_every_joint_action_is_exact_after_padding(changes, means):
    instance = ENVIRONMENT.replace(**changes).prepare(HORIZON)
    arm_sets, idle = instance.spec.arm_sets, [] if instance.spec.always_active else [-1]
    actions = np.array(list(itertools.product(*([*idle, *np.flatnonzero(row)] for row in arm_sets), [-1])), np.int32)
    compute_outcomes = jax.vmap(
        lambda instance, arms: RoundCollisions.from_pulls(instance, 7, arms >= 0, arms), (None, 0)
    )
    outcomes = jax.jit(compute_outcomes)(instance.pad(4, 5), actions)
    expected = np.array([compute_expected_regret(means, arm_sets, arms[:3])[0] for arms in actions])
    np.testing.assert_allclose(outcomes.regret, np.where(expected < 1e-12, 0, expected), rtol=2e-7, atol=0)
    np.testing.assert_allclose(outcomes.agent_regret.sum(1), expected, atol=1e-6)


def test_collisions_of_many_agents_are_detected():
    instance = create_bernoulli_environment(np.linspace(0, 1, 40), num_agents=30, collisions=True).prepare(1)
    arms = np.random.default_rng(0).integers(-1, 40, 30, np.int32)
    collided = jax.jit(RoundCollisions.from_pulls)(instance, 0, arms >= 0, arms).collided
    assert collided.tolist() == [arm >= 0 and (arms == arm).sum() > 1 for arm in arms]


@pytest.mark.slow
def test_feedback_arrives_with_a_delayed_reward():
    environment = create_bernoulli_environment([1, 1, 0], num_agents=3, collisions="sensing", reward_delay=2)
    simulation = jb.Simulation(FixedArms(np.array([0, 1, 0])), environment, 10)
    state, _ = scan_steps_jitted(simulation, jb.run_key(0, 0), 10)
    assert state.learner.tolist() == [[8, 0, 8], [0, 8, 0], [8, 8, 8]]


def test_draws_are_hidden_without_sensing():
    spec, values = ENVIRONMENT.prepare(1).spec, np.ones(3, np.int32)
    samples = jb.Samples.from_draws(values > 0, values, values, np.array([True, True, False]), spec)
    assert (samples.rewards.tolist(), samples.sensed_rewards) == ([0, 0, 1], None)


def test_reward_range_contains_the_reward_of_a_collision():
    rewards = jb.Environment(jb.arms.Uniform([2, 3], 4), collisions=True).prepare(1).spec.rewards
    assert (rewards.bounds.tolist(), rewards.noise_scale) == ([0, 4], 2)


@pytest.mark.slow
@pytest.mark.parametrize("is_settled", [False, True])
def test_regret_is_accurate_after_many_pulls(is_settled):
    """The means differ by 1e-4, so a float32 difference of their sums would be wrong by about 1e-3 of the regret."""
    means, horizon = 0.9 - 1e-4 * np.arange(6), 2 * 10**9 if is_settled else 25 * 10**6
    environment = create_bernoulli_environment(means, num_agents=4, collisions="sensing")
    for arms, regret, collisions in ([3, 1, 0, 2], 0, 0), ([0, 1, 2, 4], 1e-4, 0), ([0, 1, 1, 1], means[1:4].sum(), 3):
        data = simulate_final_values(FixedArms(np.array(arms), is_settled), environment, horizon, 1)
        np.testing.assert_allclose(data.regret, regret * horizon, rtol=1e-6)
        assert data.collisions == collisions * horizon


@pytest.mark.slow
def test_policy_is_told_of_its_collisions():
    class Counting(jb.Uniform):
        def init(self, allowed):
            return jnp.int32(0)

        def update(self, view, arm, reward):
            return view.memory + (view.collided & (reward == 0)).astype(jnp.int32)

    metrics = {"told": lambda snapshot: snapshot.learner.memories.sum()}
    data = simulate_final_values(Counting(), ENVIRONMENT, HORIZON, metrics=metrics)
    assert (data.told == data.collisions).all()


@pytest.mark.slow
def test_sweep_saving_and_replay(tmp_path):
    result = jb.simulate(jb.UCB(), ENVIRONMENT.replace(collisions=jb.Sweep([False, True])), horizon=HORIZON, runs=2)
    result.save(tmp_path / "result.nc")
    assert_datasets_close(jb.rerun(tmp_path / "result.nc").data, result.data)
    steps = jb.replay(result, 1, Environment_collisions=True).data
    assert steps.collided.sum() == result.data.collisions.sel(Environment_collisions=True, run=1, time=HORIZON) > 0
    assert "collisions" in result.table()


@pytest.mark.slow
def test_traced_means_give_the_same_regret_and_invalid_ones_give_nan():
    @jax.jit
    def compute_regret(means):
        simulation = jb.Simulation(jb.Uniform(), ENVIRONMENT.replace(arms=jb.arms.Gaussian(means)), HORIZON)
        return simulation.metrics(scan_steps_jitted(simulation, jb.run_key(0, 0), HORIZON)[0])["regret"]

    expected = simulate_final_values(jb.Uniform(), ENVIRONMENT, HORIZON, 1).regret
    np.testing.assert_allclose(compute_regret(MEANS), expected, rtol=1e-5)
    assert np.isnan(compute_regret(MEANS - 0.2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"collisions": "yes"}, 'collisions must be False, True or "sensing"'),
        ({"activity": None, "num_agents": 5}, "5 agents and 4 arms"),
        ({"arm_sets": [[1, 0, 0, 0], [1, 0, 0, 0], [0, 1, 1, 1]]}, "at most 2 of the 3 agents"),
        ({"arms": jb.arms.Gaussian(MEANS - 0.2)}, "means of at least 0"),
        ({"channel": jb.channels.Byzantine(1)}, "honest agents"),
        ({"arms": jb.arms.Changing(ENVIRONMENT.arms, [MEANS], [5], gradual=True)}, "gradual=True"),
        (
            {"arms": jb.arms.Bernoulli([0.5] * 40), "activity": jb.activity.Random(0.5), "arm_sets": np.tri(40)},
            r"each set of active agents \(2\^40\)",
        ),
    ],
)
def test_undefined_environments_are_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        ENVIRONMENT.replace(**changes).prepare(HORIZON)


def test_bounds_identify_and_metric_names_reject_collisions():
    environment = create_bernoulli_environment(MEANS, collisions=True)
    with pytest.raises(ValueError, match="without collisions"):
        jb.theory.clique_covers(environment, jb.protocols.OneHop())
    with pytest.raises(ValueError, match="without collisions"):
        jb.theory.draa_regret_order(environment, 100, 0)
    with pytest.raises(ValueError, match="does not model collisions"):
        jb.identify(jb.QLUCB(), environment)
    with pytest.raises(ValueError, match="'collisions' is already in use"):
        jb.simulate(jb.UCB(), environment, horizon=10, metrics={"collisions": lambda snapshot: snapshot.time})
