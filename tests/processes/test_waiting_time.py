"""The waiting time of contextual syncs, from the environment's response times to results and their tables."""

from math import exp, log

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxbandits as jb
from jaxbandits.experiments.experiment import read_experiment
from jaxbandits.processes.counters import WaitingTime
from tests.cases import CONTEXTUAL_CASES
from tests.helpers import assert_datasets_close, mark_slow, scan_steps_jitted, simulate_final_values
from tests.reference.draws import ReferenceDraws, draw_normal, draw_uniform
from tests.serialization.helpers import round_trip

HORIZON, SEED, RUN_COUNT = 60, 3, 4
TIMES = [1.0, 32.0, 0.25]
TASK = jb.tasks.Linear(2, 3)
ENVIRONMENT = jb.ContextualEnvironment(TASK, response_times=TIMES)
Exponential, LogNormal = jb.response_times.Exponential, jb.response_times.LogNormal


class ScriptedSyncs(jb.ContextualAlgorithm):
    """Reports a sync with client 0 in `learn` of each even round, and a global sync in `sync` of each third round."""

    def init(self, spec):
        return jnp.bool_(False)

    def predict(self, state, context, arms, pool_indices):
        return jb.Prediction(arms[:, 0], jnp.zeros(len(arms)))

    def radius(self, state, context):
        return 0.0

    def learn(self, state, context, pull):
        touched = jnp.arange(context.facts.num_agents) == 0
        return context.time % 3 == 0, jb.SyncTraffic.from_transfers(touched, (1 - context.time % 2, 1))

    def pending(self, state):
        return state

    def sync(self, state, context):
        return jnp.bool_(False), jb.SyncTraffic.from_transfers(jnp.ones(context.facts.num_agents, bool), (1, 1))


def run_rounds(algorithm, environment):
    simulation = jb.Simulation(algorithm, environment, HORIZON)
    state, info = scan_steps_jitted(simulation, jb.run_key(SEED, 0), HORIZON)
    return simulation.metrics(state), jax.tree.map(np.asarray, info)


def prepare_instance(response_times, **fields):
    return jb.ContextualEnvironment(TASK, response_times=response_times, **fields).prepare(HORIZON)


def draw_exponential(draws, time, client):
    return 0.5 - TIMES[client] * log(draw_uniform(draws, "response time", time, client, 0))


def draw_log_normal(draws, time, client):
    return TIMES[client] * exp(2 * draw_normal(draws, "response time", time, client, 0))


@pytest.mark.parametrize(
    ("distribution", "draw_time"),
    [(Exponential(TIMES, shift=0.5), draw_exponential), mark_slow(LogNormal(TIMES, 2), draw_log_normal)],
)
def test_user_algorithm_matches_scalar_reference_on_the_same_draws(distribution, draw_time):
    metrics, info = run_rounds(ScriptedSyncs(), ENVIRONMENT.replace(response_times=distribution))
    draws, expected = ReferenceDraws(SEED, 0), []
    for time, client in enumerate(info.agent):
        times = [draw_time(draws, time, index) for index in range(len(TIMES))]
        expected.append((time % 2 == 0) * max(times[0], times[client]) + (time % 3 == 0) * max(times))
    np.testing.assert_allclose(info.waiting_time, expected, rtol=1e-5)
    assert metrics["waiting_time"] == pytest.approx(sum(expected), rel=1e-5)


@pytest.mark.parametrize("name", [name if name == "AsyncLinUCB" else mark_slow(name) for name in CONTEXTUAL_CASES])
def test_builtin_algorithm_waits_for_the_active_or_the_slowest_client(name):
    _, info = run_rounds(CONTEXTUAL_CASES[name], ENVIRONMENT)
    is_sync = info.messages > 0
    is_asynchronous = name in ("AsyncKernelUCB", "AsyncLinUCB", "FedLinUCB", "LinTS")
    durations = np.take(TIMES, info.agent) if is_asynchronous else max(TIMES)
    np.testing.assert_array_equal(info.waiting_time, is_sync * durations)
    assert set(info.agent[is_sync]) == (set() if name.startswith("N") else {0, 1, 2})
    if name == "AsyncLinUCB":  # A sync of another client has pushed a download to both others, and so to the slowest.
        assert ((info.messages >= 3) & (info.agent != 1)).any()


@pytest.mark.slow
def test_exact_kernel_algorithm_on_a_pool_waits_for_the_slowest_client():
    task = jb.tasks.Cosine(num_arms=3, pool=np.random.default_rng(0).uniform(-1, 1, (5, 2)))
    metrics, _ = run_rounds(jb.DisKernelUCB(1), ENVIRONMENT.replace(task=task))
    assert metrics["waiting_time"] == max(TIMES) * int(metrics["syncs"]) > 0


@pytest.mark.optimized
def test_total_is_accurate_after_more_syncs_than_float32_can_count():
    sync_count, duration = 2**25, jnp.float32(0.1)

    def add_sync(_, waiting_time):
        return waiting_time.begin_round().add_sync(jnp.ones(1, bool), duration[None])

    waiting_time = jax.lax.fori_loop(0, sync_count, add_sync, WaitingTime.zeros())
    assert waiting_time.total.value == pytest.approx(sync_count * float(duration), rel=1e-6)
    assert waiting_time.in_round == duration


@pytest.fixture(scope="module")
def swept_result():
    environment = ENVIRONMENT.replace(response_times={"a": 1, "b": jb.Sweep([1, 32], "straggler"), "c": 0.25})
    return jb.simulate(jb.DisLinUCB(1), environment, horizon=HORIZON, runs=RUN_COUNT, seed=SEED, record=3)


def test_sweep_changes_only_the_waiting_time(swept_result):
    data = swept_result.data
    assert data.syncs.isel(time=-1).all()
    assert (data.waiting_time == data.syncs * data.straggler).all()
    first, second = (data.drop_vars("waiting_time").isel(straggler=index, drop=True) for index in (0, 1))
    assert first.equals(second)


def test_table_plot_and_file_include_the_waiting_time(swept_result, tmp_path):
    swept_result.save(tmp_path / "result.nc")
    result = jb.load(tmp_path / "result.nc")
    assert result.data.waiting_time.equals(swept_result.data.waiting_time)
    assert "waiting_time" in result.table().columns
    assert result.plot().axes[-1].get_ylabel() == "waiting time"
    assert jb.arguments(result)["environment"].response_times["b"].values == [1, 32]


@pytest.mark.slow
def test_replay_shows_the_waiting_time_of_each_round(swept_result):
    steps = jb.replay(swept_result, run=2, straggler=32).data
    np.testing.assert_array_equal(steps.waiting_time, 32 * steps.syncs)
    assert steps.waiting_time.sum() == swept_result.data.waiting_time.sel(run=2, straggler=32, time=HORIZON).item()


@pytest.mark.slow
def test_drawn_and_padded_instances_keep_the_pulls_of_an_environment_without_response_times():
    def draw_environment(key):
        return ENVIRONMENT.replace(response_times=np.full(3, jax.random.uniform(key)))

    environments = {
        "none": jb.ContextualEnvironment(TASK, 3),
        "random": ENVIRONMENT.replace(response_times=Exponential(TIMES)),
        "drawn": draw_environment,
        "padded": jb.ContextualEnvironment(TASK, 2, response_times=3),
    }
    result = jb.simulate(jb.FedLinUCB(), environments, horizon=HORIZON, runs=RUN_COUNT, record="final")
    none, random, drawn, padded = (result.data.sel(instance=label).squeeze() for label in environments)
    for data in (random, drawn):
        assert_datasets_close(data, none.drop_vars("waiting_time"))
    assert none.waiting_time.isnull().all()
    assert len(np.unique((drawn.waiting_time / drawn.syncs).round(4))) == RUN_COUNT
    assert (padded.waiting_time == 3 * padded.syncs).all()
    assert len(result.table()) == len(result.plot().axes) / 4 == len(environments)


@pytest.mark.slow
def test_frontier_trades_regret_against_waiting_time():
    algorithm, environment = (
        jb.DisLinUCB(jb.Sweep([1, np.inf])),
        ENVIRONMENT.replace(response_times={"a": 1e-3, "b": 0, "c": 0}),
    )
    result = jb.frontier(algorithm, environment, horizon=HORIZON, runs=RUN_COUNT, cost="waiting_time")
    costs = result.points().waiting_time.to_numpy()
    np.testing.assert_allclose(costs, [1e-3 * result.data.syncs.isel(point=0).mean(), 0], rtol=1e-6)
    (axes,) = result.plot().axes
    assert axes.get_xlabel() == "waiting time"
    assert -costs[0] < axes.get_xlim()[0] < 0 < costs[0] < axes.get_xlim()[1] < 1
    assert len(axes.get_xticks()) > 1


@pytest.mark.parametrize("environment", [jb.ContextualEnvironment(TASK), lambda key: jb.ContextualEnvironment(TASK)])
def test_frontier_rejects_an_environment_without_response_times(environment):
    with pytest.raises(ValueError, match="with response_times, but environment 1 has none"):
        jb.frontier(jb.DisLinUCB(jb.Sweep([1, 2])), [ENVIRONMENT, environment], horizon=HORIZON, cost="waiting_time")


def test_labelled_response_times_follow_the_order_of_the_arrivals():
    arrivals, times = jb.arrivals.Weighted({"fast": 3, "slow": 1}), {"slow": 20, "fast": 1}
    for value in (times, pd.Series(times)):
        assert prepare_instance(value, arrivals=arrivals).response_times.times.tolist() == [1, 20]
    distribution = prepare_instance(Exponential(times, shift=2), arrivals=arrivals).response_times
    assert (distribution.scale.tolist(), distribution.shift.tolist()) == ([1, 20], [2, 2])
    assert prepare_instance(times).labels == ("slow", "fast")


def test_response_times_determine_the_number_of_clients_before_a_trace_does():
    assert prepare_instance(TIMES, arrivals=jb.arrivals.Trace([0, 1], repeat=True)).spec.num_agents == len(TIMES)
    assert prepare_instance(2, arrivals=jb.arrivals.Trace([0, 1], repeat=True)).response_times.times.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("response_times", "error", "message"),
    [
        ([1, -1, 1], ValueError, r"response_times must be finite, at least 0, but is -1 at \[1\]"),
        (np.inf, ValueError, "response_times must be finite"),
        ([1, 2], ValueError, "number of agents is 2 in response_times but 3 in num_agents"),
        ({"slow": 20}, ValueError, "response_times names 'slow', which is not an agent"),
        ("slow", ValueError, "response_times must be numeric"),
        (Exponential(-1), ValueError, "Exponential.scale must be finite, at least 0"),
        (Exponential, TypeError, "response_times must be a component such as"),
        (jb.arms.LogNormal(0, 1), TypeError, "response_times must be a component such as"),
    ],
)
def test_invalid_response_times_are_rejected(response_times, error, message):
    with pytest.raises(error, match=message):
        prepare_instance(response_times, num_agents=3)


class ScalarResponseTimes(jb.response_times.ResponseTimes):
    def sample(self, time, draws):
        return 1.0


class NegativeResponseTimes(jb.response_times.ResponseTimes):
    def sample(self, time, draws):
        return jnp.full(3, jnp.where(time == 6, -1, 1))


@pytest.mark.parametrize(
    ("response_times", "metrics", "message"),
    [
        (ScalarResponseTimes(), (), "ScalarResponseTimes.sample must return one entry for each of num_agents=3"),
        (1, {"waiting_time": lambda snapshot: snapshot.time}, "records 'waiting_time'; rename the metric"),
        mark_slow(NegativeResponseTimes(), (), "a waiting time .* is not finite in round 6 of run 0"),
    ],
)
def test_invalid_user_code_raises_an_error(response_times, metrics, message):
    environment = jb.ContextualEnvironment(TASK, 3, response_times=response_times)
    with pytest.raises(ValueError, match=message):
        simulate_final_values(ScriptedSyncs(), environment, HORIZON, 1, metrics=metrics)


def test_invalid_traced_response_time_gives_nan():
    def get_initial_waiting_time(response_time):
        simulation = jb.Simulation(ScriptedSyncs(), ENVIRONMENT.replace(response_times=response_time), HORIZON)
        return simulation.metrics(simulation.init(jb.run_key(0, 0)))["waiting_time"]

    np.testing.assert_array_equal(jax.jit(jax.vmap(get_initial_waiting_time))(jnp.array([1.0, -1.0])), [0, np.nan])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.5", 2.5),
        ("[1, 20]", [1, 20]),
        ("{ fast = 1, slow = 20 }", {"fast": 1, "slow": 20}),
        ('{ file = "clients.csv" }', pd.Series({"fast": 1.0, "slow": 20.0})),
        ('"Exponential"', Exponential()),
        ('{ type = "LogNormal", median = { fast = 1, slow = 20 } }', LogNormal({"fast": 1, "slow": 20})),
    ],
)
def test_experiment_file_and_settings_keep_each_form_of_response_times(text, expected, tmp_path):
    (tmp_path / "clients.csv").write_text("agent,age,response_time\nfast,30,1\nslow,40,20\n")
    (tmp_path / "job.toml").write_text(
        'horizon = 10\nalgorithms.fed = "FedLinUCB"\n'
        f'[environment]\ntask = {{ type = "Linear", dim = 2 }}\nresponse_times = {text}'
    )
    environment = read_experiment(tmp_path / "job.toml").jobs[""].environment
    for actual in (environment, round_trip({"environment": environment})["environment"]):
        assert repr(actual.prepare(10).response_times) == repr(prepare_instance(expected).response_times)
