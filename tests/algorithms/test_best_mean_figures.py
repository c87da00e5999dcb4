"""Published figures and guarantees of the algorithms for the best mean."""

import math

import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from tests.helpers import SIGNIFICANCE_LEVEL, assert_mean, create_bernoulli_environment

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("means", "published", "independent"),
    [([0.5, 0.45, 0.43, 0.4], 4052, (4171, 134)), ([0.3, 0.21, 0.2, 0.19, 0.18], 1406, (1361, 39))],
)
def test_track_and_stop_reproduces_table_1(means, published, independent):
    result = jb.identify(jb.TrackAndStop(0.1), create_bernoulli_environment(means), runs=2000)
    assert_mean(result.data.pulls, published)
    assert_mean(result.data.pulls, *independent)
    assert result.errors().error_high.item() < 0.1


def test_collaborative_elimination_divides_its_pulls_among_the_agents():
    agent_counts, epsilon = [1, 2, 8, 32], 0.02
    environment = create_bernoulli_environment([0.5, 0.49, 0.45, 0.4, 0.3], num_agents=jb.Sweep(agent_counts))
    result = jb.identify(jb.CollaborativeElimination(epsilon, 0.1), environment, runs=2000)
    data = result.data.isel(algorithm=0)
    assert data.communication_rounds.max() == 1 + math.ceil(math.log2(1 / epsilon))
    assert (result.errors().error_high < 0.1).all()
    alone = data.pulls.sel(num_agents=1).values
    for num_agents in agent_counts[1:]:
        expected, error = alone.mean() / num_agents, stats.sem(alone) / num_agents
        assert_mean(data.max_agent_pulls.sel(num_agents=num_agents), expected, error)


@pytest.mark.parametrize("num_agents", [1, 4])
def test_sequential_halving_has_the_exact_error_rate_on_two_arms(num_agents):
    environment, run_count = create_bernoulli_environment([0.5, 0.4], num_agents=num_agents), 20_000
    sums = np.arange(10 * num_agents + 1)
    joint = np.outer(*(stats.binom.pmf(sums, sums[-1], mean) for mean in (0.5, 0.4)))
    expected = np.triu(joint, 1).sum() + np.trace(joint) / 2
    wrong_count = jb.identify(jb.SequentialHalving(20), environment, runs=run_count).errors().wrong.item()
    assert stats.binomtest(int(wrong_count), run_count, expected).pvalue > SIGNIFICANCE_LEVEL
