import itertools

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import adversaries, protocols
from jaxbandits.environments.prepared_adversary import build_adversary_contexts
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.ops import RandomStream
from jaxbandits.processes.k_armed import KArmedProcess
from tests.cases import SMALL_EXPERIMENT
from tests.helpers import (
    assert_datasets_close,
    assert_mean,
    create_bernoulli_environment,
    mark_slow,
    simulate_final_values,
)

MEANS = np.array([0.2, 0.5, 0.8])


def create_environment(adversary, **components):
    return create_bernoulli_environment(MEANS, num_agents=3, adversary=adversary, **components)


@pytest.mark.parametrize(
    ("algorithm", "components"),
    [
        (jb.BARBAR(), {}),
        mark_slow(jb.Cooperative(jb.UCB(), protocols.Gossip(2)), {"graph": nx.path_graph(3)}),
        mark_slow(jb.LFRelay(), {"activity": jb.activity.Random(0.7)}),
        mark_slow(jb.SEAACODC(1.5, 0.2), {"activity": jb.activity.Random(0.7)}),
        mark_slow(jb.Cooperative(jb.Thompson(), protocols.OnDemand()), {"activity": jb.activity.Random(0.7)}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_budget_limits_corruption_and_zero_budget_equals_no_adversary(algorithm, components):
    variants = [None, *(adversaries.Flip(250, 0.3, budget=budget) for budget in (0, 400.9))]
    environments = [create_environment(adversary, **components) for adversary in variants]
    data = simulate_final_values(algorithm, environments, 300, 16, tile=8)
    assert data.corruption.values.tolist() == [[0] * 16, [0] * 16, [400] * 16]
    np.testing.assert_array_equal(data.arm_pulls[0], data.arm_pulls[1])
    assert data.regret[2].mean() > 1.5 * data.regret[0].mean()


def test_flip_corrupts_all_initial_rounds_and_a_fraction_of_later_rounds():
    @jax.jit
    def corrupt_ones(instance):
        agents, adversary = jnp.arange(1), instance.adversary
        draws = RandomStream.from_key(jax.random.key(0), "environment").select_agent(agents)

        def step(state, time):
            contexts = build_adversary_contexts(instance.spec, instance.arms.means, instance.gaps, time)
            contexts = contexts.replace(draws=draws.select_round(time))
            return adversary.corrupt_rewards(state, contexts, jnp.zeros_like(agents), jnp.ones_like(agents))

        return jax.lax.scan(step, adversary.init(), jnp.arange(40_000))[1]

    environment = create_bernoulli_environment([1.0], adversary=adversaries.Flip(rounds=100, probability=0.25))
    rewards = np.asarray(corrupt_ones(environment.prepare(40_000)))
    assert not rewards[:100].any()
    assert_mean(rewards[100:], 0.75)


@pytest.mark.slow
def test_flipping_every_round_equals_complementary_means():
    environments = [create_environment(adversaries.Flip(10**6)), create_bernoulli_environment(1 - MEANS, num_agents=3)]
    data = simulate_final_values(jb.MABARBAT(), environments, 2000, 512)
    assert (data.corruption[0] == 6000).all()
    for pulls, expected in data.arm_pulls.transpose("arm", ...).values:
        assert_mean(pulls, expected.mean(), expected.std(ddof=1) / 512**0.5)


@pytest.mark.slow
def test_exact_cost_is_largest_change_and_inactive_agents_cost_nothing():
    activity = jb.activity.Window(leave=[100, 40, 100])
    environments = [
        create_environment(adversaries.Suppress(victims=[0, 1], charge=charge), activity=activity)
        for charge in ("declared", "exact")
    ]
    data = simulate_final_values(jb.Uniform(), environments, 100, 256)
    assert (data.corruption[0] == 140).all()
    assert_mean(data.corruption[1], 140 * 0.8)


class Dampen(adversaries.Adversary):
    factor: float = 0.5

    def alter(self, context, arm, reward):
        return self.factor * reward.astype(float)


class StationaryDampen(Dampen):
    def next_change(self, time):
        return 2**31 - 1


class HistoryDependentDampen(StationaryDampen):
    """Attacks after 30 pulls in total, while the agent has fewer than 25. It inherits an incorrect `next_change`."""

    def init(self):
        return jnp.int32(0)

    def remember(self, memory, arms, rewards):
        return memory + (arms >= 0).sum()

    def chance(self, context):
        return (context.memory >= 30) & (context.pulls.sum() < 25)


@pytest.mark.slow
def test_user_adversary_may_return_fractional_rewards():
    environments = [
        create_bernoulli_environment([1.0, 1.0], num_agents=2, adversary=adversary)
        for adversary in (Dampen(0.25, budget=3.5, charge="exact"), StationaryDampen(0.25, budget=3.5))
    ]
    metrics = {"observed": lambda snapshot: snapshot.learner.seen.sums.value.sum()}
    data = simulate_final_values(jb.BARBAR(lam=4), environments, 7, 2, metrics=metrics)
    assert data.corruption[:, 0].values.tolist() == [3, 3]
    assert data.observed[:, 0].values.tolist() == [14 - 4 * 0.75, 14 - 3 * 0.75]


@pytest.mark.parametrize("adversary", [HistoryDependentDampen(2.0), mark_slow(StationaryDampen(np.nan))])
def test_simulate_rejects_corrupted_reward_outside_unit_interval(adversary):
    with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
        simulate_final_values(jb.BARBAR(), create_environment(adversary), 100, 1)


def test_subclass_that_inherits_next_change_runs_round_by_round():
    data = simulate_final_values(jb.BARBAR(), create_environment(HistoryDependentDampen()), 100, 1)
    assert (data.corruption == 3 * 15).all()


class DampenPulled(adversaries.PostActionAdversary):
    """Scales the rewards of arm 0 by `factor`, once all agents together have made `delay` pulls."""

    factor: float = 0.25
    delay: float = 0.0

    def init(self):
        return jnp.float32(0)

    def remember(self, memory, arms, rewards):
        return memory + (arms >= 0).astype(float).sum()

    def alter(self, context, arm, reward):
        return jnp.where((arm == 0) & (context.memory >= self.delay), self.factor, 1.0) * reward.astype(float)


@pytest.mark.slow
def test_post_action_adversary_pays_the_change_of_pulled_rewards_of_active_victims():
    """Every true reward is 1, so the corruption is the difference between the pulls and the observed rewards."""
    activity = jb.activity.Window(leave=[100, 40, 100])
    metrics = {
        "observed": lambda snapshot: snapshot.learner.protocol_state.value.sum(),
        "victim_pulls": lambda snapshot: snapshot.pulls[:2, 0].sum(),
    }

    def simulate_attack(factor, delay, budget):
        adversary = DampenPulled(factor, delay, budget=budget, victims=[0, 1])
        environment = create_bernoulli_environment([1.0, 1.0], activity=activity, adversary=adversary)
        data = simulate_final_values(jb.Uniform(), environment, 100, metrics=metrics)
        np.testing.assert_array_equal(data.corruption, 240 - data.observed)
        return data

    data = simulate_attack(0.25, 0, 1000)
    np.testing.assert_array_equal(data.corruption, 0.75 * data.victim_pulls)
    assert (simulate_attack(0.25, 0, 3.5).corruption == 3).all()
    assert (simulate_attack(0.25, 240, 1000).corruption == 0).all()
    for factor in (2.0, np.nan):
        with pytest.raises(ValueError, match=r"outside \[0, 1\]"):
            simulate_attack(factor, 0, 0)


def test_epoch_algorithm_runs_round_by_round_under_post_action_adversary():
    environment = create_environment(adversaries.SuppressPulled())
    assert type(jb.Simulation(jb.DRAA(), environment, 100, round_by_round=False).process) is KArmedProcess


@pytest.mark.slow
def test_oracle_attack_costs_the_excess_mean_of_each_pull():
    adversary = adversaries.OracleAttack(jb.Sweep([0, 0.1, 1]), target=jb.Sweep([0, 1]))
    data = simulate_final_values(jb.Uniform(), create_environment(adversary), 100, 512)
    for margin, target in itertools.product(data.margin.values, data.target.values):
        excess_means = np.clip(MEANS - MEANS[target] + margin, 0, MEANS) * (np.arange(3) != target)
        assert_mean(data.corruption.sel(margin=margin, target=target), 300 * excess_means.mean())


@pytest.mark.slow
def test_oracle_attack_gives_ucb_linear_regret_at_logarithmic_cost():
    """UCB1 pulls an arm with observed gap g at most 8 ln T / g² + 1 + π² / 3 times on average (Auer et al., 2002)."""
    horizon, margin = 100_000, 0.2
    environment = create_bernoulli_environment(MEANS, adversary=adversaries.OracleAttack(margin))
    data = simulate_final_values(jb.UCB(), environment, horizon)
    max_pulls = 8 * np.log(horizon) / margin**2 + 1 + np.pi**2 / 3
    assert data.corruption.mean() < max_pulls * MEANS[1:].sum()
    assert data.regret.mean() > 0.6 * (horizon - 2 * max_pulls)


@pytest.mark.slow
def test_post_action_adversary_runs_from_experiment_file_and_reruns_after_loading(tmp_path):
    adversary = 'adversary = { type = "OracleAttack", margin = 0.2, budget = { sweep = [0, 5] }, victims = [1] }'
    path = tmp_path / "experiment.toml"
    path.write_text(SMALL_EXPERIMENT.replace("num_agents = 2", f"num_agents = 2\n{adversary}"))
    result = read_experiment(path).jobs[""].run()
    assert result.data.corruption.isel(algorithm=0, time=-1).values.tolist() == [[0] * 8, [5] * 8]
    result.save(tmp_path / "result.nc")
    assert_datasets_close(jb.rerun(jb.load(tmp_path / "result.nc")).data, result.data)


def test_adversary_widens_reward_range_to_unit_interval():
    environment = jb.Environment(jb.arms.Uniform([0.25, 0.5], 0.75), adversary=adversaries.Flip(5))
    rewards = environment.prepare(10).spec.rewards
    assert (rewards.bounds.tolist(), rewards.span, rewards.has_custom_range) == ([0, 1], 1, False)
    with pytest.raises(ValueError, match=r"needs rewards in \[0, 1\], but the arms have rewards in \[-1, 1\]"):
        environment.replace(arms=jb.arms.Uniform([-1, 0], 1)).prepare(10)


@pytest.mark.parametrize(
    ("adversary", "message"),
    [
        (adversaries.Lure(budget=-1), "Lure.budget must be finite, at least 0"),
        (adversaries.Lure(victims=[3]), "Lure.victims must be"),
        (adversaries.Lure(victims=[True, False]), "2 in Lure.victims but 3"),
        (adversaries.Lure(victims=[1, 0, 1]), "could be a mask or a list of agent indices"),
        (adversaries.Lure(charge="free"), "Lure.charge"),
        (adversaries.Erase(5, 2), "Erase.stop must be at least Erase.start"),
        (adversaries.OracleAttack(target=3), "OracleAttack.target must be an arm index below num_arms=3, but is 3"),
        (adversaries.OracleAttack(margin=2), "OracleAttack.margin must be"),
        (adversaries.SuppressPulled(victims=[3]), "SuppressPulled.victims must be"),
    ],
)
def test_prepare_rejects_invalid_adversary(adversary, message):
    with pytest.raises(ValueError, match=message):
        create_environment(adversary).prepare(10)
