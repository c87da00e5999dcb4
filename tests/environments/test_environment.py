import jax
import networkx as nx
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.environments.arms.base import draw_samples
from tests.environments.helpers import scan_final_metrics
from tests.helpers import SIGNIFICANCE_LEVEL, assert_mean, create_bernoulli_environment, simulate_final_values


def sample_rewards(environment):
    """Return rewards [K, sample] of the prepared arms."""
    return draw_samples(environment.prepare(1).arms, jax.random.key(0), 20_000).T


def test_bernoulli_rewards_match_their_means():
    zeros, rewards, ones = sample_rewards(create_bernoulli_environment([0, 0.3, 1]))
    assert (zeros.max(), ones.min()) == (0, 1)
    assert_mean(rewards, 0.3)


def test_gaussian_rewards_match_their_distributions():
    means, scales = [-5, 2], [0.5, 3]
    samples = sample_rewards(jb.Environment(jb.arms.Gaussian(means, scales)))
    for rewards, mean, scale in zip(samples, means, scales, strict=True):
        assert stats.kstest(rewards, stats.norm(mean, scale).cdf).pvalue > SIGNIFICANCE_LEVEL


def test_regret_is_relative_to_best_arm_of_each_arm_set():
    environment = create_bernoulli_environment([0.1, 0.4, 0.9], arm_sets=[[1, 1, 0], [0, 1, 1], [1, 0, 0]])
    result = jb.simulate(jb.Uniform(), environment, horizon=1000, runs=64, tile=8, metrics="agent_regret")
    data = result.data.isel(algorithm=0)
    assert (data.agent_regret.diff("time") >= 0).all()
    assert (data.regret.diff("time") >= 0).all()
    for agent, expected in enumerate([150, 250, 0]):
        assert_mean(data.agent_regret[:, -1, agent], expected)


def test_broadcast_sends_only_along_links():
    star = nx.Graph([(3, 0), (1, 0), (0, 0)])
    star.add_node(2)
    environment = create_bernoulli_environment([0.5, 0.6], graph=star, activity=jb.activity.Random([1, 0, 1, 0]))
    algorithm = jb.Cooperative(jb.UCB(), jb.protocols.Broadcast())
    messages, contacts = scan_final_metrics(algorithm, environment, 100, 8, "messages", "contacts")
    assert (messages == 200).all()
    assert (contacts == 100).all()


def test_counts_above_2048_are_pooled_exactly_over_graph():
    algorithm = jb.Cooperative(jb.UCB(), jb.protocols.Broadcast(doubling=True))
    environment = create_bernoulli_environment([0.5], graph=nx.path_graph(3))
    metrics = {"known": lambda snapshot: snapshot.learner.protocol_state.known.counts[:, 0]}
    data = simulate_final_values(algorithm, environment, 8191, 1, metrics=metrics)
    assert data.known.values.tolist() == [[2 * 8191, 3 * 8191, 2 * 8191]]


@pytest.mark.parametrize(
    ("means", "times", "message"),
    [
        ([[0.5, 1.5]], None, "Changing.means must be finite, at least 0, at most 1"),
        ([[0.5, 0.5, 0.5]], None, "number of arms"),
        ([[0, 1], [1, 0]], [5, 5], "must be strictly increasing"),
        ([[0, 1], [1, 0]], 5, "number of changes"),
    ],
)
def test_prepare_rejects_invalid_mean_schedule(means, times, message):
    with pytest.raises(ValueError, match=message):
        jb.Environment(jb.arms.Changing(jb.arms.Bernoulli([0.5, 0.5]), means, times)).prepare(10)


@pytest.mark.parametrize(
    ("arm_sets", "message"),
    [
        (np.ones((4, 2)), "3 in graph but 4 in arm_sets"),
        ({0: [0], 1: [0], 7: [1]}, "names 7"),
        ({0: [0], 1: [0], 2: [2]}, r"arm_sets\[2\] must be"),
        ({0: [True, False], 1: [0], 2: [1]}, "must list arm indices or labels"),
    ],
)
def test_prepare_rejects_invalid_arm_sets(arm_sets, message):
    with pytest.raises(ValueError, match=message):
        create_bernoulli_environment([0.4, 0.6], graph=nx.path_graph(3), arm_sets=arm_sets).prepare(10)


@pytest.mark.parametrize(
    ("base", "hook"), [(jb.Adversary, "alter"), (jb.arms.Arms, "noise_scale"), (jb.tasks.Synthetic, "means")]
)
def test_subclass_without_required_hook_cannot_be_instantiated(base, hook):
    with pytest.raises(TypeError, match=f"Incomplete.*{hook}"):
        type("Incomplete", (base,), {})()


@pytest.mark.parametrize(
    ("base", "hook", "argument_count"),
    [
        (jb.activity.Activity, "awake", 2),
        (jb.arms.Distributions, "chance_at_most", 1),
        (jb.arms.Distributions, "inverse", 2),
        (jb.arms.Distributions, "expectations", 0),
        (jb.arrivals.Arrivals, "client", 3),
        (jb.tasks.Task, "prepare", 1),
        (jb.tasks.Task, "offer", 2),
        (jb.tasks.Task, "reward", 2),
    ],
)
def test_omitted_hook_raises_error_that_names_class_and_hook(base, hook, argument_count):
    component = type("Incomplete", (base,), {})()
    with pytest.raises(NotImplementedError, match=f"Incomplete must implement {hook}"):
        getattr(component, hook)(*[None] * argument_count)
