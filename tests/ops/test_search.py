"""Noisy binary search, used alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbandits.ops import search
from tests.helpers import SIGNIFICANCE_LEVEL, assert_mean

METHODS = ["walk", "bisect"]


def test_blocks_meet_their_error_tails_exactly():
    random = np.random.default_rng(0)
    level, z = random.uniform(0.001, 0.999, 5000), random.uniform(0.5, 7, 5000)
    margin = np.minimum(level, 1 - level) * np.minimum(10 ** random.uniform(-2.5, 0.3, 5000), 1)
    queries, needed = search.block(level, margin, z)
    assert (stats.binom.sf(needed - 1, queries, level - margin) <= stats.norm.sf(z)).all()
    assert (stats.binom.cdf(needed - 1, queries, np.minimum(level + margin, 1)) <= stats.norm.sf(z)).all()
    assert [search.block(*case, 2.5)[0] for case in [(0.5, 0.01), (0.25, 0.25), (0.05, 0.005)]] == [15825, 33, 13394]


@pytest.mark.parametrize(
    ("depth", "walks", "bisections"),
    [
        (10, [727_950, 1_012_800, 1_614_150, 2_183_850], [240_740, 456_740, 901_350, 1_352_130]),
        (20, [1_107_750, 1_424_250, 1_993_950, 2_595_300], [545_380, 979_580, 1_870_260, 2_772_360]),
        (30, [1_519_200, 1_804_050, 2_405_400, 3_006_750], [874_500, 1_527_510, 2_864_700, 4_218_330]),
    ],
)
def test_plans_have_the_expected_costs(depth, walks, bisections):
    costs = [search.plan(2**depth, 0.5, 0.01, [1e-2, 1e-4, 1e-8, 1e-12], method).cost for method in (*METHODS, "auto")]
    np.testing.assert_array_equal(costs, [walks, bisections, np.minimum(walks, bisections)])


@pytest.mark.parametrize("method", METHODS)
def test_a_noiseless_step_is_found_everywhere_at_the_stated_cost(method):
    calls, crossings = [], np.arange(70, dtype=np.int32)

    def is_high(points, _):
        jax.debug.callback(lambda: calls.append(1))
        return points > crossings

    run = jax.jit(lambda plan: search.run(plan, is_high))
    for size in range(2, 71):
        plan = search.plan(size, np.full(70, 0.3), 0.1, 0.05, method)
        calls.clear()
        np.testing.assert_array_equal(run(plan), np.minimum(crossings, size - 1))
        jax.effects_barrier()
        assert len(calls) * plan.queries[0] == plan.cost[0]


def run_searches(method, failure, probabilities, runs=20_000):
    table, plan = (
        jnp.asarray(np.r_[0, probabilities, 1], float),
        search.plan(len(probabilities) + 1, 0.5, 0.01, failure, method),
    )
    indices = np.asarray(find_indices(table, plan, runs))
    return (np.r_[0, probabilities][indices] >= 0.51) | (np.r_[probabilities, 1][indices] <= 0.49), plan.cost


@lambda function: jax.jit(function, static_argnums=2)
def find_indices(table, plan, runs):
    return search.find(jax.random.split(jax.random.key(0), runs), plan, chance=lambda point: table[point])


STEP = np.where(np.arange(1, 1024) <= 682, 0.49, 0.51)


@pytest.mark.parametrize(
    ("method", "failure", "cost", "rate", "error"),
    [
        ("walk", 0.5, 474_750, 0.0041, 0.0005),
        ("walk", 0.05, 601_350, 0.0001, 0.0001),
        ("bisect", 0.5, 69_640, 0.383, 0.003),
        ("bisect", 0.05, 167_880, 0.0499, 0.0015),
    ],
)
def test_failure_rates_on_the_hardest_step(method, failure, cost, rate, error):
    failed, actual = run_searches(method, failure, STEP)
    assert actual == cost
    assert_mean(failed, rate, error)


@pytest.mark.parametrize("method", METHODS)
def test_middle_points_plateaus_and_ramps(method):
    points = np.arange(1, 1024)
    for probabilities in (
        np.where(points == 682, 0.5, STEP),
        np.where(abs(points - 600) < 300, 0.5, STEP),
        0.3 + points / 2500,
    ):
        failed, _ = run_searches(method, 0.05, probabilities)
        assert failed.mean() <= 0.05 + 4 * np.sqrt(0.05 / failed.size)


def test_the_walk_survives_any_few_faulty_steps():
    random, runs, depth, steps = np.random.default_rng(0), 4000, 6, 27
    low, high = np.sort(random.integers(0, 64, (2, runs)), axis=0).astype(np.int32)  # Between them lie middle points.
    faulty = (
        np.argsort(
            random.random((steps, runs)) + np.linspace(0, 3, steps)[:, None] * random.normal(size=runs), 0
        ).argsort(0)
        < 5
    )
    is_flipped, random_bits = (
        np.repeat(faulty, 2, axis=0) & (random.random((2 * steps, runs)) < 0.7),
        random.random((2 * steps, runs)) < 0.5,
    )

    def is_high(points, number):
        truth = jnp.where(
            (points > low) & (points <= high),
            jnp.asarray(random_bits)[number],
            (points > high) ^ jnp.asarray(is_flipped)[number],
        )
        return (points >= 64) | ((points > 0) & truth)

    indices = search.walk(is_high, jnp.int32(depth), jnp.full(runs, steps), steps)
    assert ((low <= indices) & (indices <= high)).all()


@pytest.mark.parametrize(
    ("queries", "needed", "probability"), [(33, 9, 0.2), (15_825, 7913, 0.503), (1e9, 3e8, 0.30001)]
)
def test_one_draw_reads_high_as_often_as_a_block(queries, needed, probability):
    bits = jax.random.bits(jax.random.key(1), (2, 100_000))
    reads = jax.jit(search.sample_block_outcome)(
        tuple(bits), np.float32(probability), np.float32(queries), np.float32(needed)
    )
    assert (
        stats.binomtest(int(reads.sum()), 100_000, stats.binom.sf(needed - 1, queries, probability)).pvalue
        > SIGNIFICANCE_LEVEL
    )


@pytest.mark.slow
def test_single_queries_and_single_draws_agree_under_a_mixed_plan():
    def get_probability(point):
        return 0.5 + 0.2 * jnp.tanh((point.astype(float) - 20) / 9)

    plan, keys = search.plan(2**25, 0.5, 0.1, [0.9, 1e-14]), jax.random.split(jax.random.key(0), (300, 1))
    assert (plan.steps > 0).tolist() == [False, True]
    queried = search.find(keys, plan, toss=lambda key, point: jax.random.bernoulli(key, get_probability(point)))
    drawn = search.find(keys, plan, chance=get_probability)
    for actual, expected in zip(np.asarray(queried).T, np.asarray(drawn).T, strict=True):
        assert stats.mannwhitneyu(actual, expected).pvalue > SIGNIFICANCE_LEVEL
        assert 15 <= np.median(actual) <= 24


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 0.5, 0.1, 0.1), "size"),
        ((9, 0.1, 0.2, 0.1), "margin must be at most"),
        ((9, 0.5, 0.1, 0), "failure"),
        ((9, 0.5, 0.1, 0.1, "x"), "method"),
        ((9, 0.5, 1e-6, 0.1), "jax_enable_x64"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        search.find(jax.random.key(0), search.plan(*arguments), chance=lambda point: 0.5)
