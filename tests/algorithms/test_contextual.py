"""Equivalences between contextual algorithms, and their invariants, capacity limits and precision."""

from math import inf

import jax
import numpy as np
import pytest

import jaxbandits as jb
from jaxbandits import kernels, tasks
from jaxbandits.core.jax_compat import use_precision
from jaxbandits.engine import devices
from jaxbandits.engine.backends.xla.tile_program import TileProgram
from jaxbandits.engine.tracing import TracedProcess
from jaxbandits.ops import nystrom
from tests.algorithms.contextual_helpers import (
    COSINE_ENVIRONMENT,
    DIM,
    HORIZON,
    LINEAR_CLIENT_COUNT,
    LINEAR_ENVIRONMENT,
    LINEAR_HORIZON,
    record_linear_rounds,
    run_rounds,
    set_async_initial_capacity,
)
from tests.helpers import assert_datasets_close, mark_slow, run_gpu_program, simulate_final_values

SEED = 3
KEEP_ALL_POINTS = {"threshold": 0, "oversampling": inf, "tolerance": 1e-10}

# With 8 features, nearly every arm extends the dictionary past its initial capacity of 128.
GROWTH_ENVIRONMENT = jb.ContextualEnvironment(tasks.Cosine(8, 4), arrivals=jb.arrivals.Weighted([9, 1]))
GROWTH_HORIZON = 180


def get_class_name(value):
    return type(value).__name__


def record_infos(algorithm, environment=COSINE_ENVIRONMENT, horizon=HORIZON):
    return run_rounds(algorithm, environment, horizon, SEED)[1]


def assert_same_decisions(actual, expected):
    np.testing.assert_array_equal(actual.choice, expected.choice)
    np.testing.assert_allclose([actual.mean, actual.variance], [expected.mean, expected.variance], atol=1e-6)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("algorithm", "baseline"),
    [
        (jb.DisLinUCB(0), jb.OneLinUCB()),
        (jb.AsyncLinUCB(1, 1), jb.OneLinUCB()),
        mark_slow(jb.DisLinUCB(inf), jb.NLinUCB()),
    ],
    ids=get_class_name,
)
def test_linear_algorithm_with_extreme_threshold_equals_baseline(algorithm, baseline):
    assert_same_decisions(record_linear_rounds(algorithm, SEED)[1], record_linear_rounds(baseline, SEED)[1])


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("algorithm", "baseline", "client_count"),
    [
        (jb.ApproxDisKernelUCB(**KEEP_ALL_POINTS), jb.OneKernelUCB(), 4),
        (jb.AsyncKernelUCB(**KEEP_ALL_POINTS), jb.OneKernelUCB(), 1),
        (jb.DisKernelUCB(inf), jb.NKernelUCB(), 4),
    ],
    ids=get_class_name,
)
def test_kernel_algorithm_with_extreme_threshold_equals_baseline(algorithm, baseline, client_count):
    environment = COSINE_ENVIRONMENT.replace(num_agents=client_count)
    assert_same_decisions(record_infos(algorithm, environment, 100), record_infos(baseline, environment, 100))


@pytest.mark.usefixtures("float64")
def test_dis_kernel_ucb_with_linear_kernel_equals_dis_lin_ucb():
    infos = record_infos(jb.DisKernelUCB(2, kernel=kernels.Linear(), alpha=0.5), LINEAR_ENVIRONMENT)
    _, linear_infos = record_linear_rounds(jb.DisLinUCB(2), SEED)
    assert_same_decisions(infos, jax.tree.map(lambda leaf: leaf[:HORIZON], linear_infos))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_async_kernel_ucb_clients_predict_from_stale_models():
    assert (record_infos(jb.AsyncKernelUCB(**KEEP_ALL_POINTS)).choice != record_infos(jb.OneKernelUCB()).choice).any()


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("algorithm", [jb.AsyncKernelUCB(inf), jb.FedLinUCB(inf)], ids=get_class_name)
def test_frozen_model_with_infinite_threshold_never_communicates_or_learns(algorithm):
    infos = record_infos(algorithm)
    assert not infos.messages.any()
    assert not infos.mean.any()


@pytest.mark.usefixtures("float64")
def test_async_kernel_ucb_variances_are_bounded_and_client_models_change_only_in_syncs():
    # The buffer is never reached. It gives the algorithm the same structure as in the comparison with the reference.
    algorithm, client = jb.AsyncKernelUCB(0.8, 1.5, buffer=1000), 2
    states, infos = run_rounds(algorithm, COSINE_ENVIRONMENT, HORIZON, SEED, records_states=True)
    test_arms = np.random.default_rng(0).uniform(-0.5, 0.5, (5, DIM))

    @jax.jit
    @jax.vmap
    def predict_test_arms(learner):
        _, server_variances = nystrom.posterior(learner.dictionary, learner.statistics.model, test_arms)
        prediction = algorithm.predict(learner, jb.ClientContext(None, None, client, None), test_arms)
        return server_variances, prediction.means + prediction.variances

    server_variances, client_predictions = map(np.asarray, predict_test_arms(states.learner))
    assert states.learner.variance_sums.max() <= algorithm.threshold
    assert np.diff(server_variances, axis=0).max() < 1e-12
    assert (server_variances >= 1 / (2 + np.arange(HORIZON))[:, None]).all()
    has_changed = np.abs(np.diff(client_predictions, axis=0)).max(1) > 1e-10
    np.testing.assert_array_equal(has_changed, ((infos.agent == client) & (infos.messages > 0))[1:])


@pytest.mark.usefixtures("float64")
def test_dictionary_of_linear_kernel_is_a_basis():
    algorithm = jb.AsyncKernelUCB(kernel=kernels.Linear(), **KEEP_ALL_POINTS)
    state, infos = run_rounds(algorithm, COSINE_ENVIRONMENT, HORIZON, SEED)
    assert state.learner.dictionary.size == DIM
    actual = nystrom.posterior(state.learner.dictionary, state.learner.statistics.model, infos.arm)
    solved = np.linalg.solve(np.eye(DIM) + infos.arm.T @ infos.arm, infos.arm.T)
    np.testing.assert_allclose(actual, [infos.reward @ infos.arm @ solved, (infos.arm.T * solved).sum(0)], atol=1e-9)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("algorithm", [jb.AsyncLinUCB(1.5, 2), jb.FedLinUCB(0.5), jb.DisLinUCB(1)], ids=get_class_name)
def test_linear_syncs_conserve_samples_and_count_contacts(algorithm):
    states, infos = record_linear_rounds(algorithm, SEED)
    server, unsent = states.learner.server.sums, states.learner.unsent.sums
    moments = infos.arm[:, :, None] * np.column_stack([infos.reward, infos.arm])[:, None]
    np.testing.assert_allclose(server.value + (unsent.value + unsent.compensation).sum(1), moments.cumsum(0), atol=1e-9)

    # A contact is a round whose active client has had traffic since its previous round.
    has_traffic_by_round = np.diff(states.learner.bases.count, axis=0, prepend=0) > 0
    has_uncounted_traffic, contact_count = np.zeros(LINEAR_CLIENT_COUNT, bool), 0
    for client, has_traffic in zip(infos.agent, has_traffic_by_round, strict=True):
        has_uncounted_traffic |= has_traffic
        contact_count += has_uncounted_traffic[client]
        has_uncounted_traffic[client] = False
    assert states.counters.contacts[-1] == contact_count > 0


def test_delta_selects_the_theoretical_radius():
    algorithm = jb.FedLinUCB(delta=0.1, ridge=0.25)

    @jax.jit
    def compute_radius(spec):
        state = algorithm.init(spec)
        state = state.replace(bases=state.bases.replace(count=np.int32([0, 30, 0, 0])))
        return algorithm.radius(state, jb.ClientContext(spec, None, np.int32(1), None))

    radius = compute_radius(COSINE_ENVIRONMENT.prepare(HORIZON).spec)
    assert float(radius) == pytest.approx(0.1 * np.sqrt(3 * np.log(41) + 2 * np.log(10)) + 0.5)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    "algorithm",
    [jb.AsyncKernelUCB(2, inf), jb.ApproxDisKernelUCB(20, inf), jb.DisKernelUCB(900), jb.NKernelUCB()],
    ids=get_class_name,
)
def test_growing_capacity_equals_full_initial_capacity(algorithm, monkeypatch):
    growth_count, embed_state = 0, TracedProcess.embed_state

    def count_growth(*arguments):
        nonlocal growth_count
        growth_count += 1
        return embed_state(*arguments)

    monkeypatch.setattr(TracedProcess, "embed_state", count_growth)
    set_async_initial_capacity(monkeypatch)
    result = jb.simulate(
        algorithm, GROWTH_ENVIRONMENT, horizon=GROWTH_HORIZON, runs=2, seed=SEED, record=GROWTH_HORIZON
    )
    assert growth_count >= 2
    data, infos = result.data.isel(algorithm=0), record_infos(algorithm, GROWTH_ENVIRONMENT, GROWTH_HORIZON)
    np.testing.assert_allclose(data.regret[0], infos.regret.cumsum(), rtol=1e-9)
    np.testing.assert_array_equal(data.messages[0], infos.messages.cumsum())
    assert not data.get("refused", np.zeros(1)).any()


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("algorithm", [jb.DisKernelUCB(900, buffer=50), jb.ApproxDisKernelUCB(20, inf, 150)])
@pytest.mark.filterwarnings("ignore:.*in . of . runs")
def test_gpu_program_grows_a_whole_tile_up_to_the_limit(algorithm, monkeypatch):
    arguments = algorithm, GROWTH_ENVIRONMENT, GROWTH_HORIZON, 3
    assert_datasets_close(run_gpu_program(monkeypatch, *arguments), simulate_final_values(*arguments))


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_tile_that_outgrows_memory_is_split(monkeypatch):
    arguments = jb.AsyncKernelUCB(2, inf), GROWTH_ENVIRONMENT, GROWTH_HORIZON, 8
    expected = simulate_final_values(*arguments)
    set_async_initial_capacity(monkeypatch)
    tile_sizes, lower = [], TileProgram.lower

    def record_tile_size(program, tile_size, device):
        tile_sizes.append(tile_size)
        return lower(program, tile_size, device)

    monkeypatch.setattr(TileProgram, "lower", record_tile_size)
    monkeypatch.setattr(devices, "get_free_device_bytes", lambda _: 7 * 10**7)
    assert_datasets_close(run_gpu_program(monkeypatch, *arguments, cores=1), expected)
    assert tile_sizes[0] == 8 > tile_sizes[-1]


def create_near_duplicate_pool():
    generator = np.random.default_rng(0)
    points = generator.uniform(-0.7, 0.7, (6, 2))
    return np.concatenate([points, points, points + 1e-6, points + 1e-3 * generator.normal(size=(6, 2))])


class ReplayedChoiceTask(tasks.Task):
    """Offers only the arm that another run chose in the same round."""

    task: tasks.Task
    choices: jax.Array

    def prepare(self, validator):
        task, spec = self.task.prepare(validator)
        return self.replace(task=task), spec

    def init(self, draws):
        return self.task.init(draws)

    def offer(self, task_state, draws):
        return jax.tree.map(lambda leaf: leaf[self.choices[draws.time]][None], self.task.offer(task_state, draws))

    def reward(self, mean, draws):
        return self.task.reward(mean, draws)


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [
        jb.AsyncKernelUCB(inf, 20, buffer=37),
        jb.ApproxDisKernelUCB(1, 20),
        jb.OneKernelUCB(),
        jb.DisKernelUCB(),
        jb.NKernelUCB(),
        jb.DisLinUCB(),
        jb.OneLinUCB(),
        jb.FedLinUCB(),
        jb.AsyncLinUCB(),
    ],
    ids=get_class_name,
)
def test_float32_predictions_match_float64_on_duplicate_arms(algorithm):
    """The float64 run replays the choices of the float32 run, because one near-tie would make them diverge."""
    horizon, key = 10**5, jb.run_key(SEED, 0)
    environment = jb.ContextualEnvironment(tasks.Cosine(num_arms=12, pool=create_near_duplicate_pool()), 3)
    state, single = run_rounds(algorithm, environment, horizon, SEED)
    assert np.isfinite(single.regret).all()
    assert single.variance.min() > 0
    if hasattr(state.learner, "dictionary"):
        assert state.learner.dictionary.size <= 6

    with use_precision(x64=True):
        process = jb.Simulation(algorithm, environment, horizon).process
        task = ReplayedChoiceTask(process.instance.task, jax.numpy.asarray(single.choice))
        process = process.replace(instance=process.instance.replace(task=task))
        _, double = jax.lax.scan(lambda state, _: process.step(state, key, horizon), process.init(key), length=horizon)
    double = jax.tree.map(np.asarray, double)
    errors = np.maximum(abs(single.mean - double.mean), abs(np.sqrt(single.variance) - np.sqrt(double.variance)))
    print(f"{(single.messages != double.messages).sum()} rounds differ in syncs;", np.quantile(errors, [0.999, 1]))
    assert abs(np.count_nonzero(single.messages) - np.count_nonzero(double.messages)) <= 1
    # Rounding can shift a sync by a few rounds, which changes the predictions for rarely pulled arms in between.
    assert np.quantile(errors, 1 if (single.messages == double.messages).all() else 0.99) < 1e-3


def test_ill_conditioned_job_runs_in_float64():
    algorithm = jb.OneLinUCB(ridge=1e-9)
    data = simulate_final_values(algorithm, LINEAR_ENVIRONMENT, LINEAR_HORIZON, 1, seed=SEED)
    assert data.attrs["precision"] == "float64"
    with use_precision(x64=True):
        _, infos = record_linear_rounds(algorithm, SEED)
    assert data.regret.item() == pytest.approx(infos.regret.sum(), rel=1e-12)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jb.Simulation(algorithm, LINEAR_ENVIRONMENT, LINEAR_HORIZON)


class FirstFeatureGreedy(jb.ContextualAlgorithm):
    """Implements only the required hooks. Its state counts the rounds."""

    def init(self, spec):
        return np.int32(0)

    def predict(self, state, context, arms, pool_indices=None):
        return jb.Prediction(arms[:, 0], 0 * arms[:, 0])

    def radius(self, state, context):
        return 0.0

    def learn(self, state, context, pull):
        return state + 1, None


def test_subclass_without_pending_and_sync_runs():
    state, infos = run_rounds(FirstFeatureGreedy(), LINEAR_ENVIRONMENT, 10, SEED)
    assert state.learner == 10
    np.testing.assert_array_equal(infos.mean, infos.arm[:, 0])
    assert not infos.messages.any()


@pytest.mark.parametrize(("implemented", "missing"), [("pending", "sync"), ("sync", "pending")])
def test_subclass_with_only_one_of_pending_and_sync_is_rejected(implemented, missing):
    hooks = {"pending": lambda self, state: state > 5, "sync": lambda self, state, context: (state, None)}
    algorithm = type("Incomplete", (FirstFeatureGreedy,), {implemented: hooks[implemented]})()
    with pytest.raises(
        NotImplementedError, match=f"Incomplete implements {implemented}, so it must also implement {missing}"
    ):
        run_rounds(algorithm, LINEAR_ENVIRONMENT, 10, SEED)


K_ARMED_ENVIRONMENT = jb.Environment(jb.arms.Bernoulli([0, 1]))
HIGH_DIMENSIONAL_ENVIRONMENT = COSINE_ENVIRONMENT.replace(task=tasks.Cosine(4000))


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        (jb.AsyncKernelUCB(ridge=0), {}, "ridge must be finite, above 0"),
        (jb.FedLinUCB(ridge=-1), {}, "ridge must be finite, above 0"),
        (jb.AsyncKernelUCB(np.nan), {}, "threshold must be a number"),
        (jb.AsyncKernelUCB(capacity=0), {}, "capacity must be an integer"),
        (jb.AsyncKernelUCB(kernel="rbf"), {}, "kernel must be a component"),
        (jb.NKernelUCB(kernel=kernels.Matern(smoothness=2)), {}, "smoothness must be one of"),
        (jb.AsyncLinUCB(0.5), {}, "upload_threshold must be a number, at least 1"),
        (jb.NLinUCB(alpha=1, delta=0.1), {}, "either alpha or delta"),
        (jb.OneKernelUCB(), {"horizon": 10**5}, "stores every sample, so horizon must be at most 32,768"),
        (jb.NKernelUCB(), {"horizon": 10**6}, "horizon / num_agents must be at most 32,768"),
        (jb.NLinUCB(), {"environment": COSINE_ENVIRONMENT.replace(matrix_format="dense")}, "'triangle' or 'full'"),
        (jb.UCB(), {}, "UCB needs an Environment"),
        (jb.NLinUCB(), {"metrics": "arm_pulls"}, "not defined here"),
        (jb.NLinUCB(), {"environment": K_ARMED_ENVIRONMENT}, "needs a ContextualEnvironment"),
        (jb.NLinUCB(), {"environment": [COSINE_ENVIRONMENT, K_ARMED_ENVIRONMENT]}, "mixes"),
        (jb.AsyncKernelUCB(), {"environment": HIGH_DIMENSIONAL_ENVIRONMENT, "horizon": 10**9}, "is free"),
    ],
)
def test_simulate_rejects_invalid_arguments(algorithm, options, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        jb.simulate(algorithm, **({"environment": COSINE_ENVIRONMENT, "horizon": 10} | options))


def test_simulation_that_exceeds_memory_suggests_a_capacity():
    with pytest.raises(MemoryError, match="set a capacity"):
        jb.Simulation(jb.AsyncKernelUCB(), COSINE_ENVIRONMENT.replace(num_agents=1000), 30_000)
