"""Contextual algorithms against their reference implementations, round by round on the same draws in float64."""

from math import inf

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import jaxbandits as jb
from jaxbandits import tasks
from jaxbandits.engine import devices
from jaxbandits.ops import RandomStream
from jaxbandits.ops.blocks import MAX_BLOCK_SIZE
from tests.algorithms.contextual_helpers import (
    CLIENT_COUNT,
    COSINE_ENVIRONMENT,
    DIM,
    HORIZON,
    LINEAR_CLIENT_COUNT,
    LINEAR_HORIZON,
    THETA,
    get_final_state,
    record_linear_rounds,
    run_rounds,
    set_async_initial_capacity,
)
from tests.helpers import mark_slow, simulate_final_values
from tests.reference import contextual
from tests.reference.draws import ReferenceDraws, draw_uniform

pytestmark = pytest.mark.usefixtures("float64")

SEED = 11
DRAWS = ReferenceDraws(SEED, 0)
POOL = np.random.default_rng(0).uniform(-1, 1, (9, DIM))
ENVIRONMENTS = {
    "fresh arms": COSINE_ENVIRONMENT,
    "pool": COSINE_ENVIRONMENT.replace(task=tasks.Cosine(num_arms=5, pool=POOL)),
}

LONG_HORIZON = 190
"""More than `MAX_BLOCK_SIZE`, so that Cholesky factors and histories span two blocks."""


@pytest.fixture(autouse=True)
def _limit_blas_threads():
    """The matrices of the references are so small that further threads would only spin."""
    with threadpool_limits(1, "blas"):
        yield


@jax.jit
def draw_offers(task, key, times):
    draws = RandomStream.from_key(key, "environment")
    return jax.vmap(lambda time: task.offer(task.init(draws), draws.select_round(time)))(times)


def create_reference_rounds(environment, horizon):
    """Return the clients, offers and noise of run 0, for a reference implementation."""
    clients = [contextual.draw_integer(DRAWS, "arrival", time, environment.num_agents) for time in range(horizon)]
    offers = draw_offers(environment.prepare(horizon).task, jb.run_key(SEED, 0), np.arange(horizon))
    noise = np.array([0.1 * DRAWS.draw_normal_pair("noise", time, 0, 0)[0] for time in range(horizon)])
    return contextual.RoundSequence(clients, np.asarray(offers.arms), np.asarray(offers.means), noise)


def draw_sampling_uniforms(horizon):
    return [draw_uniform(DRAWS, "keep", time, 0, 0) for time in range(horizon)]


def assert_matches_reference(infos, rounds, atol=1e-10):
    np.testing.assert_array_equal(infos.choice, rounds.choices)
    np.testing.assert_allclose(np.stack([infos.mean, infos.variance], 1), rounds.predictions, atol=atol)
    assert infos.regret.sum() == pytest.approx(rounds.regret)


def count_sums_entries(size):
    """Return the number of entries in the upper triangle of A and in b."""
    return len(np.triu_indices(size)[0]) + size


def get_traffic_totals(state):
    """Return the numbers of syncs, messages and scalars."""
    return int(state.counters.syncs), state.counters.messages.exact(), state.counters.scalars.exact()


@pytest.mark.parametrize(("threshold", "oversampling", "buffer"), [(0.7, 0.8, 1000), (3, 0.5, 1000), (inf, 0.5, 11)])
@pytest.mark.parametrize("arms", ENVIRONMENTS)
def test_async_kernel_ucb_matches_reference_with_symmetric_basis(arms, threshold, oversampling, buffer):
    algorithm = jb.AsyncKernelUCB(threshold, oversampling, buffer=buffer, ridge=0.8, alpha=0.7, tolerance=1e-10)
    states, infos = run_rounds(algorithm, ENVIRONMENTS[arms], HORIZON, SEED, records_states=True)
    state, rounds = get_final_state(states), create_reference_rounds(ENVIRONMENTS[arms], HORIZON)
    parameters = threshold, oversampling, algorithm.alpha, algorithm.ridge, buffer
    sizes = contextual.run_async_kernel(
        rounds, draw_sampling_uniforms(HORIZON), contextual.extend_symmetric_basis, *parameters
    )
    assert_matches_reference(infos, rounds)
    assert get_traffic_totals(state)[:2] == (len(sizes), 3 * len(sizes))
    assert state.learner.forced_sync_count == (len(sizes) if threshold == inf else 0)


def run_async_kernel_reference(algorithm, environment, horizon):
    """Return the reference's rounds, its totals of syncs, messages and scalars, and its final dictionary size."""
    rounds = create_reference_rounds(environment, horizon)
    extend_basis = contextual.create_cholesky_extender(algorithm.tolerance, algorithm.capacity or inf)
    parameters = algorithm.threshold, algorithm.oversampling, algorithm.alpha, algorithm.ridge, algorithm.buffer or inf
    sizes = contextual.run_async_kernel(rounds, draw_sampling_uniforms(horizon), extend_basis, *parameters)
    dim = rounds.arms.shape[2]
    scalars = sum(dim * new + count_sums_entries(old) + 2 * count_sums_entries(new) for old, new in sizes)
    return rounds, (len(sizes), 3 * len(sizes), scalars), sizes[-1][1]


@pytest.mark.parametrize(
    ("algorithm", "horizon"),
    [(jb.AsyncKernelUCB(1, 4, buffer=1000), HORIZON), mark_slow(jb.AsyncKernelUCB(1, 4, 256), 2500)],
)
def test_async_kernel_ucb_traffic_uses_unpadded_dictionary_sizes(algorithm, horizon):
    is_short = horizon == HORIZON  # The short case shares the compilation of the previous test.
    states, infos = run_rounds(algorithm, COSINE_ENVIRONMENT, horizon, SEED, records_states=is_short)
    state = get_final_state(states) if is_short else states
    rounds, totals, dictionary_size = run_async_kernel_reference(algorithm, COSINE_ENVIRONMENT, horizon)
    assert_matches_reference(infos, rounds, atol=1e-8)
    assert get_traffic_totals(state) == totals
    assert (state.learner.dictionary.size, state.learner.rejected_count) == (dictionary_size, 0)


def assert_result_matches_async_kernel_reference(data, algorithm, environment, horizon):
    rounds, totals, dictionary_size = run_async_kernel_reference(algorithm, environment, horizon)
    actual = data.isel(run=0)
    assert actual.regret.item() == pytest.approx(rounds.regret, rel=1e-9)
    assert (actual.syncs, actual.messages, actual.scalars, actual.dictionary) == (*totals, dictionary_size)


def test_async_kernel_ucb_enforces_and_reports_capacity_and_buffer_limits():
    algorithm = jb.AsyncKernelUCB(5, 4, capacity=12, buffer=3)
    message = r"capacity limit excluded points in 8 of 8 runs.*buffer limit forced syncs in 8 of 8 runs"
    with pytest.warns(UserWarning, match=message):
        data = simulate_final_values(algorithm, COSINE_ENVIRONMENT, HORIZON, seed=SEED)
    assert_result_matches_async_kernel_reference(data, algorithm, COSINE_ENVIRONMENT, HORIZON)
    assert (data.dictionary == 12).all()
    assert (data.refused > 0).all()
    assert (data.forced_syncs == data.syncs).all()


# With 8 features, nearly every arm extends the dictionary.
GROWTH_CASE = jb.AsyncKernelUCB(2, inf), COSINE_ENVIRONMENT.replace(task=tasks.Cosine(8, 4), num_agents=2), 180


def test_async_kernel_ucb_matches_reference_with_two_segments():
    data = simulate_final_values(*GROWTH_CASE, 2, seed=SEED)
    assert_result_matches_async_kernel_reference(data, *GROWTH_CASE)
    assert (data.dictionary > MAX_BLOCK_SIZE).all()
    assert not data.refused.any()


@pytest.mark.slow
def test_async_kernel_ucb_matches_reference_after_its_clients_fill_the_pool_of_blocks(monkeypatch):
    # The capacity suffices for the 9 points, but not for the stale models of 20 clients.
    set_async_initial_capacity(monkeypatch, 12)
    case = jb.AsyncKernelUCB(0.3, 5), ENVIRONMENTS["pool"].replace(num_agents=20), 1500
    assert_result_matches_async_kernel_reference(simulate_final_values(*case, 1, seed=SEED), *case)


@pytest.mark.slow
def test_run_that_outgrows_memory_raises_memory_error(monkeypatch):
    set_async_initial_capacity(monkeypatch)
    monkeypatch.setattr(devices, "get_free_device_bytes", lambda _: 10**7)
    with pytest.raises(MemoryError, match=r"capacity 256 requires.*set capacity"):
        simulate_final_values(*GROWTH_CASE, 2)


@pytest.mark.parametrize(
    ("arms", "capacity"), [("fresh arms", 16), mark_slow("fresh arms", None), mark_slow("pool", None)]
)
def test_approx_dis_kernel_ucb_matches_reference(arms, capacity):
    state, infos = run_rounds(
        jb.ApproxDisKernelUCB(1.5, 2, capacity, ridge=0.8), ENVIRONMENTS[arms], LONG_HORIZON, SEED
    )
    rounds = create_reference_rounds(ENVIRONMENTS[arms], LONG_HORIZON)
    extend_basis = contextual.create_cholesky_extender(capacity=capacity or inf)
    sizes = contextual.run_approx_dis_kernel(rounds, DRAWS, extend_basis, 1.5, 2, ridge=0.8)
    assert_matches_reference(infos, rounds, atol=1e-8)
    scalars = sum(DIM * sampled + CLIENT_COUNT * (DIM * size + 2 * count_sums_entries(size)) for sampled, size in sizes)
    assert get_traffic_totals(state) == (len(sizes), 4 * CLIENT_COUNT * len(sizes), scalars)
    assert (state.learner.rejected_count > 0) == (capacity is not None)


@pytest.mark.parametrize(
    ("algorithm", "threshold", "arms"),
    [
        (jb.DisKernelUCB(3), 3, "fresh arms"),
        (jb.DisKernelUCB(3), 3, "pool"),
        (jb.OneKernelUCB(), 0, "fresh arms"),
        (jb.NKernelUCB(), inf, "fresh arms"),
        mark_slow(jb.DisKernelUCB(3, buffer=5), 3, "pool"),
        mark_slow(jb.OneKernelUCB(), 0, "pool"),
        mark_slow(jb.NKernelUCB(), inf, "pool"),
    ],
)
def test_exact_kernel_algorithms_match_reference(algorithm, threshold, arms):
    state, infos = run_rounds(algorithm.replace(ridge=0.6), ENVIRONMENTS[arms], LONG_HORIZON, SEED)
    rounds = create_reference_rounds(ENVIRONMENTS[arms], LONG_HORIZON)
    buffer = getattr(algorithm, "buffer", None) or inf
    sync_count, shared_count = contextual.run_exact_kernel(rounds, threshold, ridge=0.6, buffer=buffer)
    # Factoring the kernel matrix of a pool takes the square root of rounding errors.
    assert_matches_reference(infos, rounds, atol=1e-8)
    scalars = shared_count * CLIENT_COUNT * (DIM + 1)
    assert get_traffic_totals(state) == (sync_count, 2 * CLIENT_COUNT * sync_count, scalars)


@pytest.mark.parametrize(
    ("algorithm", "variant", "thresholds"),
    [
        (jb.OneLinUCB(), contextual.SHARED, (0, 0)),
        (jb.DisLinUCB(2), contextual.DIS, (2, 0)),
        (jb.AsyncLinUCB(1.5, 2.5), contextual.ASYNC, (1.5, 2.5)),
        (jb.FedLinUCB(0.6), contextual.FED, (0.6, 0)),
        mark_slow(jb.NLinUCB(), contextual.INDEPENDENT, (0, 0)),
        mark_slow(jb.AsyncLinUCB(1, 1), contextual.ASYNC, (1, 1)),
        mark_slow(jb.AsyncLinUCB(inf, 2), contextual.ASYNC, (inf, 2)),
    ],
)
def test_linear_algorithms_match_reference(algorithm, variant, thresholds):
    algorithm = algorithm.replace(ridge=0.7)
    states, infos = record_linear_rounds(algorithm, SEED)
    state = get_final_state(states)
    problem = THETA, 3, 0.3, LINEAR_CLIENT_COUNT, LINEAR_HORIZON
    pulls, regret, messages, choices = contextual.run_linear(
        DRAWS, variant, *problem, 0.5, algorithm.ridge, *thresholds
    )
    np.testing.assert_array_equal(infos.choice, choices)
    np.testing.assert_array_equal(state.pulls, pulls)
    assert state.regret.value.sum() == pytest.approx(regret)
    assert get_traffic_totals(state)[1:] == (messages, count_sums_entries(DIM) * messages)
