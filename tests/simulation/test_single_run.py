import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits.algorithms.policies.policy import View
from jaxbandits.environments.spec import RewardSpec
from tests.helpers import create_bernoulli_environment, scan_steps, scan_steps_jitted, simulate_final_values
from tests.simulation.helpers import TWO_AGENTS


@jax.jit
def compute_regret_and_reward(means, exploration, rates):
    environment = create_bernoulli_environment(means, activity=jb.activity.Random(rates))
    simulation = jb.Simulation(jb.UCB(exploration), environment, 50)
    state, info = scan_steps(simulation, jb.run_key(0, 0), 50)
    return simulation.metrics(state)["regret"], info.rewards.sum()


def test_traced_values_match_simulate_and_invalid_ones_give_nan():
    means, rates = np.array(TWO_AGENTS.arms.means), np.array(TWO_AGENTS.activity.rates)
    expected = simulate_final_values(jb.UCB(), TWO_AGENTS, 50).regret[0].item()
    assert compute_regret_and_reward(means, 2.0, rates)[0] == pytest.approx(expected, rel=1e-5)
    for invalid_arguments in [
        (means + 0.5, 2.0, rates),
        (means, -1.0, rates),
        (means, 2.0, -rates),
        (means * np.nan, 2.0, rates),
    ]:
        assert np.isnan(compute_regret_and_reward(*invalid_arguments)).all()


def test_simulation_is_a_pytree_whose_values_do_not_retrace():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def get_time_after_one_step(simulation, key):
        return simulation.step(simulation.init(key), key)[0].time

    for exploration, means, horizon in [(2, [0, 1], 5), (0.5, [0.3, 0.4], 9)]:
        simulation = jb.Simulation(jb.UCB(exploration), create_bernoulli_environment(means), horizon)
        assert get_time_after_one_step(simulation, jax.random.key(0)) == 1


@pytest.mark.parametrize(
    "create_key",
    [jax.random.key, jax.random.PRNGKey, lambda seed: jax.random.key(seed, impl="rbg")],
    ids=["typed", "raw", "rbg"],
)
def test_consecutive_seeds_give_distinct_agent_streams(create_key):
    simulation = jb.Simulation(jb.Uniform(), create_bernoulli_environment([0.5] * 9, num_agents=2), 40)
    arms = np.hstack([np.asarray(scan_steps_jitted(simulation, create_key(seed), 40)[1].arms) for seed in (0, 1)])
    assert len(np.unique(arms.T, axis=0)) == 4


def test_algorithm_inputs_are_independent_of_means_and_adversary():
    inputs = []

    class InputRecorder(jb.Algorithm):
        def init(self, spec, draws):
            inputs.append((spec, draws))

        def choose(self, state, context):
            inputs.append(context)
            return jnp.zeros(1, jnp.int32)

        def learn(self, state, context, samples):
            return state, None

    @jax.jit
    def record_inputs(simulation, key):
        simulation.process.step(simulation.init(key), key, simulation.horizon)
        return inputs[-2:], jb.ops.RandomStream.from_key(key, "environment")

    def record_first_round(means, attacked_rounds):
        environment = create_bernoulli_environment(means, adversary=jb.adversaries.Flip(attacked_rounds))
        return jax.device_get(record_inputs(jb.Simulation(InputRecorder(), environment, 5), jax.random.key(0)))

    first, environment_stream = record_first_round([0.1, 0.9], 1)
    second, _ = record_first_round([0.7, 0.2], 7)
    assert len(inputs) == 2  # One trace served both, so no static field differs.
    chex.assert_trees_all_equal(first, second)
    assert first[1].draws.words != environment_stream.words


@jax.jit
def differentiate_soft_elim_probabilities(counts):
    known = jb.ops.Tally(counts, jb.ops.CompensatedSum(jnp.minimum(counts, 2)))
    rewards = RewardSpec(0.5, np.array([0.0, 1.0]), "bernoulli", jnp.int32)
    view = View(known, jnp.array([True, True, False]), jnp.int32(8), None, jnp.arange(3), jnp.arange(3), rewards, None)
    return jax.jacobian(lambda temperature: jb.SoftElim(temperature).probabilities(view))(0.7)


@pytest.mark.parametrize("counts", [[0, 0, 0], [3, 0, 0], [3, 5, 0]])
def test_soft_elim_has_finite_gradients_with_unpulled_and_masked_arms(counts):
    derivatives = np.asarray(differentiate_soft_elim_probabilities(np.array(counts)))
    assert np.isfinite(derivatives).all()
    assert derivatives[2] == 0
    assert (derivatives[1] > 0) == (counts[1] > 0)
