"""Means per agent: their validation, their rewards, the regret on mixed means, and `RandomLocalMeans`."""

import jax
import networkx as nx
import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits.ops import RandomStream
from jaxbandits.processes.binding import bind_algorithm
from tests.helpers import assert_datasets_close, assert_mean, create_bernoulli_environment, simulate_final_values

MEANS = np.array([[0.9, 0.1, 0.6, 0.2], [0.1, 0.8, 0.6, 0.3], [0.2, 0.3, 0.6, 0.7]])
ARM_SETS = ~np.eye(3, 4, 1, dtype=bool)
HORIZON = 60


class Shifted(jb.arms.Arms):
    family = "gaussian"

    shift: float = jb.parameter(0.0)

    def noise_scale(self):
        return 1.0

    def sample(self, arms, draws):
        return self.means[arms] + self.shift * draws.normal("reward", arms)


def compute_expected_gaps(means, personalization, arm_sets=True):
    mixed = personalization * means + (1 - personalization) * means.mean(0)
    return np.where(arm_sets, np.where(arm_sets, mixed, -np.inf).max(1, keepdims=True) - mixed, 0)


@jax.jit
def sample_all_arms(instance):
    draws = RandomStream.from_key(jb.run_key(0, 0), "environment").select_agent(np.arange(4)[:, None])
    return instance.sample_rewards(np.tile(np.arange(4, dtype=np.int32), (4, 1)), draws)


@pytest.mark.parametrize("personalization", [0, 0.3, 1])
def test_gaps_are_those_of_the_mixed_means(personalization):
    instance = create_bernoulli_environment(MEANS, arm_sets=ARM_SETS, personalization=personalization).prepare(1)
    np.testing.assert_allclose(instance.gaps, compute_expected_gaps(MEANS, personalization, ARM_SETS))


@pytest.mark.parametrize(
    "create_arms",
    [
        lambda means: jb.arms.Gaussian(means, [1, 2, 3, 4]),
        pytest.param(jb.arms.Bernoulli, marks=pytest.mark.slow),
        pytest.param(lambda means: jb.arms.Bernoulli(means * (means > 0.1) + 1e-12), marks=pytest.mark.slow),
        pytest.param(lambda means: jb.arms.AsBounded(jb.arms.Uniform(-1, means), -1, 1), marks=pytest.mark.slow),
        pytest.param(lambda means: jb.arms.AsSubGaussian(jb.arms.Pareto(3, means), 1), marks=pytest.mark.slow),
        pytest.param(lambda means: Shifted(means, 2.0), marks=pytest.mark.slow),
    ],
)
def test_each_agent_has_the_rewards_of_its_row_as_shared_arms(create_arms):
    rewards = sample_all_arms(jb.Environment(create_arms(MEANS)).prepare(1).pad(4, 5))
    for agent, row in enumerate(MEANS):
        expected = sample_all_arms(jb.Environment(create_arms(row), 4).prepare(1))
        np.testing.assert_allclose(rewards[agent], expected[agent], rtol=1e-6, atol=1e-6)


def test_labelled_means_are_aligned_with_the_graph_and_the_arm_sets():
    table = pd.DataFrame(MEANS, list("cab"), list("wxyz"))
    arms = jb.arms.Gaussian(table, {"z": 4, "y": 3, "x": 2, "w": 1})
    instance = jb.Environment(arms, graph=nx.path_graph("abc"), arm_sets={"a": "x", "b": "z", "c": "w"}).prepare(1)
    assert (instance.labels, instance.arm_labels) == (tuple("abc"), tuple("wxyz"))
    np.testing.assert_array_equal(instance.arms.means, table.sort_index())
    assert instance.arms.scale.tolist() == [[1, 2, 3, 4]] * 3
    assert instance.spec.arm_sets.argmax(1).tolist() == [1, 3, 0]


@pytest.mark.parametrize(
    ("arms", "changes", "message"),
    [
        (jb.arms.Bernoulli(MEANS), {"num_agents": 2}, "agents is 3 in Bernoulli.means but 2 in num_agents"),
        (jb.arms.Bernoulli(2 * MEANS.T[::-1]), {}, r"at most 1, but is 1.4 at \[0, 2\]"),
        (jb.arms.Bernoulli([[0.1, 0.2], [0.3]]), {}, "rectangular"),
        (jb.arms.Bernoulli([MEANS]), {}, r"has shape \(1, 3, 4\)"),
        (jb.arms.Gaussian(MEANS, [1, 2, 3]), {}, "arms is 3 in Gaussian.scale but 4 in Gaussian.means"),
        (jb.arms.Gaussian(np.eye(2), {0: [1, 2], 1: [3, 4]}), {}, r"scale must be an array \[arm\]"),
        (jb.arms.Bernoulli(MEANS), {"personalization": 1.5}, "personalization must be finite, at least 0, at most 1"),
        ([jb.arms.Bernoulli(MEANS), jb.arms.Gaussian([0])], {}, r"means must be an array \[arm\]"),
    ],
)
def test_invalid_arms_are_rejected(arms, changes, message):
    with pytest.raises(ValueError, match=message):
        jb.Environment(arms, **changes).prepare(1)


def test_algorithms_and_bounds_that_assume_shared_means_are_rejected():
    environment = create_bernoulli_environment(MEANS)
    for algorithm in jb.DPE2(), jb.DRAA(), jb.SEAACODC(), jb.CoopUCB2():
        with pytest.raises(ValueError, match=f"{type(algorithm).__name__} assumes that all agents have the same means"):
            bind_algorithm(algorithm, [environment.prepare(HORIZON)])
    with pytest.raises(ValueError, match="the same means"):
        jb.theory.clique_covers(environment, jb.protocols.OneHop())
    with pytest.raises(ValueError, match="the same means"):
        jb.theory.draa_regret_order(environment, HORIZON, 0)


def test_random_local_means_have_the_given_distribution():
    deviations = jb.RandomLocalMeans([0.2, 0.7], 5000, 0.1).draw(0) - [0.2, 0.7]
    assert_mean(deviations.ravel(), 0)
    assert_mean(deviations.ravel() ** 2, 0.01)
    assert_mean(deviations.prod(1), 0)
    np.testing.assert_allclose(jb.RandomLocalMeans([0.2, 0.7], 3, 0.1, centered=True).draw(0).mean(0), [0.2, 0.7])
    clipped = jb.RandomLocalMeans([0.5], 100, 1, low=0, high=1).draw(0)
    assert (clipped.min(), clipped.max()) == (0, 1)
    for seed, is_fixed in (None, False), (3, True):
        nested = jb.RandomLocalMeans(jb.RandomMeans(4, seed=seed), 2, 0)
        assert (nested.draw(0) == nested.draw(1)).all() == is_fixed


@pytest.mark.slow
@pytest.mark.parametrize("gradual", [False, True])
def test_regret_under_changing_means_matches_the_definition(gradual):
    arms = jb.arms.Changing(jb.arms.Bernoulli(MEANS), [MEANS[:, ::-1]], [20], gradual)
    environment = jb.Environment(arms, arm_sets=ARM_SETS, personalization=0.4)
    result = jb.simulate(
        jb.Uniform(), [environment, create_bernoulli_environment([0.5] * 6, num_agents=5)], horizon=30, runs=1
    )
    pulled_arms = jb.replay(result, 0, instance=0).data.arms.values
    fractions = np.minimum(np.arange(30) / 20, 1) if gradual else np.arange(30) >= 20
    regrets = [
        compute_expected_gaps(MEANS + fraction * (MEANS[:, ::-1] - MEANS), 0.4, ARM_SETS)[range(3), pulled].sum()
        for fraction, pulled in zip(fractions, pulled_arms, strict=True)
    ]
    np.testing.assert_allclose(result.data.regret[0, 0, 0], np.cumsum(regrets), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [
        (jb.Cooperative(jb.UCB(), jb.protocols.OneHop()), {"channel": jb.channels.Byzantine(1, "lure")}),
        (jb.UCB(), {"adversary": jb.adversaries.OracleAttack(), "activity": jb.activity.Random(0.7)}),
        (jb.UCB(), {"collisions": True, "activity": jb.activity.Random(0.7)}),
        (jb.BARBAR(0.1), {"adversary": jb.adversaries.Flip(10)}),
    ],
)
def test_equal_rows_give_the_results_of_shared_means(algorithm, changes):
    shared, tiled, larger = (
        create_bernoulli_environment(means, num_agents=num_agents, personalization=0.5, **changes)
        for means, num_agents in ((MEANS[0], 3), (MEANS[[0, 0, 0]], 3), (np.eye(4, 5), 4))
    )
    data = simulate_final_values(algorithm, [shared, tiled, larger], 300)
    assert_datasets_close(data.isel(instance=1, drop=True), data.isel(instance=0, drop=True), rtol=1e-4)


@pytest.mark.slow
def test_adversary_attacks_each_agents_own_best_arm():
    environment = create_bernoulli_environment(np.eye(3), adversary=jb.adversaries.Suppress())
    result = jb.simulate(jb.Uniform(), environment, horizon=HORIZON, runs=1)
    assert not jb.replay(result, 0).data.rewards.any()


@pytest.mark.slow
def test_drawn_means_are_saved_and_rerun(tmp_path):
    means = jb.RandomLocalMeans(jb.RandomMeans(4), 3, 0.2)
    environment = jb.Environment(jb.arms.Gaussian(means), personalization=jb.Sweep([0, 0.5]))
    result = jb.simulate(jb.PFUCB(), environment, horizon=1000, runs=4)
    result.save(tmp_path / "result.nc")
    assert_datasets_close(jb.rerun(tmp_path / "result.nc").data, result.data)
    assert result.data.agent_means.dims == ("personalization", "run", "agent", "arm")
    np.testing.assert_allclose(result.data.agent_means.mean("agent"), result.data.means)
    assert len(np.unique(result.data.agent_means)) == 4 * 3 * 4


@pytest.mark.slow
def test_traced_values_give_the_same_regret_and_invalid_ones_give_nan():
    def compute_regret(means, personalization):
        environment = create_bernoulli_environment(means, personalization=personalization)
        return jb.expected(jb.PFUCB(), environment, horizon=1000, runs=4).regret

    compute_jitted = jax.jit(compute_regret)
    np.testing.assert_allclose(compute_jitted(MEANS, 0.5), compute_regret(MEANS, 0.5), rtol=1e-5)
    assert np.isnan([compute_jitted(MEANS, 1.5), compute_jitted(2 * MEANS, 0.5)]).all()
