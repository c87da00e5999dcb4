"""SIC-MMAB and MCTopM in the setting of Figure 1 of Wang, Proutiere, Ariu, Jedra and Russo (AISTATS 2020)."""

import numba
import numpy as np
import pytest
from scipy.stats import binom, sem

import jaxbandits as jb
from scripts.benchmark.collision_loops import run_mc_top_m
from tests.cases import SIC_AGENT_COUNT, SIC_FIGURE, SIC_HORIZON, SIC_MEANS
from tests.helpers import assert_mean, simulate_final_values

pytestmark = pytest.mark.slow

RUN_COUNT = 64
INITIALIZATION_ROUNDS, PHASES = 322 + 18, np.arange(3, 14)
SUM_COUNT = SIC_AGENT_COUNT * (SIC_AGENT_COUNT - 1) * len(SIC_MEANS)
"""The number of sums that are sent in each phase."""


def compute_sic_mmab_regret():
    """Return the expected regret after the initialization, if no arm is accepted or rejected.

    The agents communicate on the first arms, which are the best ones here, so only a 1 costs regret: two rewards.
    """
    top_means, one_count = SIC_MEANS[:SIC_AGENT_COUNT], 0
    for pull_count in 2 ** (PHASES + 1):
        sums = np.arange(pull_count + 1)
        one_count += SUM_COUNT * np.mean(binom.pmf(sums, pull_count, SIC_MEANS[:, None]) @ np.bitwise_count(sums))
    exploration_rounds = SIC_HORIZON - INITIALIZATION_ROUNDS - SUM_COUNT * (PHASES + 2).sum()
    exploration_cost = top_means.sum() - SIC_AGENT_COUNT * SIC_MEANS.mean()
    return 2 * top_means.mean() * one_count + exploration_rounds * exploration_cost


def test_sic_mmab_regret_and_phase_boundaries():
    """The plot ends at about 34,000. The first rounds of communication are those of an independent model."""
    starts = np.array([52_181, 92_285, 169_523, 320_759])
    ends = starts - 1 + SUM_COUNT * (PHASES[-4:] + 2)
    times = np.sort([INITIALIZATION_ROUNDS, *(starts - 1), *starts, *ends, SIC_HORIZON])
    result = jb.simulate(jb.SICMMAB(), SIC_FIGURE, horizon=SIC_HORIZON, runs=RUN_COUNT, record=times)
    data = result.data.isel(algorithm=0)
    assert_mean(data.regret[:, -1] - data.regret[:, 0], compute_sic_mmab_regret())

    def get_collisions(times):
        return data.collisions.sel(time=times).values

    np.testing.assert_array_equal(get_collisions(ends), get_collisions([*(starts[1:] - 1), SIC_HORIZON]))
    # The first round of communication carries the lowest bit of a sum, which is 1 in about half of the runs.
    assert (get_collisions(starts) > get_collisions(starts - 1)).any(0).all()


def test_sic_mmab_regret_with_shuffled_arms():
    """The authors' code shuffles the arms, so agents also communicate on suboptimal ones."""
    generator = np.random.default_rng(0)

    def draw_environment(key):
        return SIC_FIGURE.replace(arms=jb.arms.Bernoulli(generator.permutation(SIC_MEANS)))

    assert_mean(simulate_final_values(jb.SICMMAB(), draw_environment, SIC_HORIZON, RUN_COUNT).regret, 34_261, 32)


def test_mc_top_m_regret_matches_scalar_loop():
    loop, generator = numba.njit(run_mc_top_m), np.random.default_rng(0)
    expected = np.array([loop(generator, SIC_MEANS, SIC_HORIZON, SIC_AGENT_COUNT)[1] for _ in range(RUN_COUNT)])
    regret = simulate_final_values(jb.MCTopM(), SIC_FIGURE, SIC_HORIZON, RUN_COUNT).regret
    assert_mean(regret, expected.mean(), sem(expected))


def test_mc_top_m_regret_is_within_reading_error_of_plot():
    """In the simulator of SIC-MMAB's authors, agents that collide sense the same draw. A plot is read to about 5%."""
    environment = SIC_FIGURE.replace(common_rewards=True)
    regret = simulate_final_values(jb.MCTopM(), environment, SIC_HORIZON, RUN_COUNT).regret
    assert regret.mean().item() == pytest.approx(46_500, rel=0.05)
