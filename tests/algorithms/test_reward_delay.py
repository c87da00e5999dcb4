"""`Environment.reward_delay`. test_protocols_under_channels.py compares it with a literal queue."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import protocols
from jaxbandits.environments.channels import Delay, RandomDelay
from jaxbandits.experiments.experiment import read_experiment
from tests.cases import create_k_armed_environment
from tests.helpers import (
    assert_datasets_close,
    assert_mean,
    create_bernoulli_environment,
    mark_slow,
    simulate_final_values,
)

HALF = RandomDelay([0.5, 0.5])


class RewardCounter(jb.Policy):
    """Pulls arm 0, and counts the calls of `update`."""

    def init(self, allowed):
        return jnp.int32(0)

    def choose(self, view):
        return jnp.int32(0)

    def update(self, view, arm, reward):
        return view.memory + 1


class PrivateSamples(jb.Protocol):
    def init(self, spec):
        return jb.ops.Tally.zeros(spec.shape, spec.rewards.dtype)

    def known(self, state, context):
        return state

    def share(self, state, context, samples):
        return state + samples.own(context.facts.shape[1]), None


class OverriddenLearn(jb.Cooperative):
    def learn(self, state, context, samples):
        return super().learn(state, context, samples)


def test_reward_is_first_used_after_its_delay_and_sweep_compiles_once(compilations):
    """Greedy play stays on an arm without samples until its first reward arrives, so it pulls arm 0 d + 1 times."""
    environment = create_bernoulli_environment([0.0, 1.0], reward_delay=jb.Sweep([0, 1, 7, 100]))
    data = simulate_final_values(jb.UCB(0, ties="first"), environment, 50, runs=1)
    assert data.regret.sel(reward_delay=[0, 1, 7, 100]).values.ravel().tolist() == [1, 2, 8, 50]
    assert len(compilations) < data.sizes["reward_delay"]


@pytest.mark.slow
def test_policy_receives_each_randomly_delayed_reward_once():
    probabilities = [0.2, 0.0, 0.3, 0.5]
    environment = create_bernoulli_environment([0.5], reward_delay=RandomDelay(probabilities))
    metrics = {"updates": lambda snapshot: snapshot.learner.memories[0]}
    data = jb.simulate(RewardCounter(), environment, horizon=10, runs=2000, record=10, metrics=metrics).data
    updates = data.updates.isel(algorithm=0).values
    for time, expected in enumerate(np.cumsum(np.cumsum(probabilities + [0] * 6))):
        assert_mean(updates[:, time], expected)
    assert np.diff(updates).max() == 3


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("algorithm", "traits"),
    [
        mark_slow(jb.Thompson(), "uneven attacked"),
        mark_slow(jb.Cooperative(jb.Elimination(0.2), protocols.OnDemand()), "even"),
        mark_slow(jb.Cooperative(jb.DiscountedUCB(), protocols.Gossip(2)), "uneven awake changing gaussian"),
    ],
)
def test_zero_reward_delay_changes_no_run(algorithm, traits):
    """The sweep pads the delay of 0 to a random one, so this also covers the loop over simultaneous rewards."""
    environment = create_k_armed_environment(traits)
    delayed = simulate_final_values(algorithm, environment.replace(reward_delay=jb.Sweep([Delay(0), HALF])), 150)
    assert_datasets_close(delayed.isel(reward_delay=0), simulate_final_values(algorithm, environment, 150))
    assert (delayed.arm_pulls.isel(reward_delay=0) != delayed.arm_pulls.isel(reward_delay=1)).any()


@pytest.mark.parametrize(
    ("algorithm", "reward_delay", "error", "message"),
    [
        (jb.UCB(), -1, ValueError, "reward_delay must be an integer from 0 to 10,000"),
        (jb.UCB(), 10_001, ValueError, "reward_delay must be an integer from 0 to 10,000"),
        (jb.UCB(), 1.5, ValueError, "reward_delay must be an integer"),
        (jb.UCB(), Delay(np.ones((2, 2))), ValueError, "reward_delay must be an integer"),
        (jb.UCB(), RandomDelay([0.5, 0.2]), ValueError, "must sum to 1"),
        (jb.UCB(), jb.channels.Quantize(1), TypeError, "reward_delay must be a number of rounds"),
        (jb.Exp3(), 1, ValueError, "Exp3 weights each reward by the arm's current probability"),
        (jb.SEAACODC(), 1, ValueError, "SEAACODC assumes that each reward is observed in the round of its pull"),
        (jb.DRAA(), 1, ValueError, "DRAA assumes that each reward is observed"),
        (jb.OneBitMean(), 1, ValueError, "OneBitMean assumes that each reward is observed"),
        (OverriddenLearn(jb.UCB(), protocols.Silent()), 1, ValueError, "OverriddenLearn assumes that each reward"),
        (jb.Cooperative(jb.UCB(), PrivateSamples()), HALF, ValueError, "PrivateSamples takes one sample per agent"),
    ],
)
def test_invalid_or_unsupported_reward_delay_is_rejected(algorithm, reward_delay, error, message):
    environment = create_bernoulli_environment([0.4, 0.6], num_agents=2, reward_delay=reward_delay)
    with pytest.raises(error, match=message):
        jb.Simulation(algorithm, environment, 10)


def test_traced_reward_delay_is_rejected():
    with pytest.raises(TypeError, match="reward_delay sets the size of a buffer"):
        jax.jit(lambda delay: create_bernoulli_environment([0.4], reward_delay=delay).prepare(10).gaps)(1)


def test_experiment_file_accepts_numbers_and_parts(tmp_path):
    (tmp_path / "experiment.toml").write_text("""
        horizon = 10
        algorithms.alone = "UCB"
        [environment]
        arms = { type = "Bernoulli", means = [0.3, 0.6] }
        reward_delay = { sweep = [3, { type = "RandomDelay", probabilities = [0.5, 0.5] }] }
    """)
    fixed, random = read_experiment(tmp_path / "experiment.toml").jobs[""].environment.reward_delay.values
    assert (fixed, random.probabilities) == (3, [0.5, 0.5])


def test_identify_rejects_reward_delay():
    with pytest.raises(ValueError, match="reward_delay"):
        jb.identify(jb.QLUCB(), create_bernoulli_environment([0.4, 0.6], reward_delay=1), runs=1)


@pytest.mark.slow
def test_user_protocol_runs_under_fixed_reward_delay():
    environment = create_bernoulli_environment([0.0, 1.0], reward_delay=4)
    data = simulate_final_values(jb.Cooperative(jb.UCB(0, ties="first"), PrivateSamples()), environment, 20, runs=1)
    assert data.regret.item() == 5
