import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.engine.runtime.batch import Batch
from jaxbandits.processes.binding import bind_algorithm, prepare_instance
from tests.helpers import (
    assert_mean,
    create_bernoulli_environment,
    mark_slow,
    run_python,
    scan_steps,
    select_xla_for_gpu,
    simulate_final_values,
)
from tests.simulation.helpers import ON_DEMAND_UCB, TWO_AGENTS, TWO_ARMS, FirstArm


def assert_same_counts(actual, expected):
    for name in ("arm_pulls", "agent_pulls", "messages", "contacts", "scalars"):
        np.testing.assert_array_equal(actual[name], expected[name])


def test_run_is_independent_of_other_runs_tile_size_label_and_other_algorithms():
    def simulate(algorithms=ON_DEMAND_UCB, runs=64, **options):
        return simulate_final_values(algorithms, TWO_AGENTS, 300, runs, **{"seed": 9, "tile": 8} | options)

    expected = simulate()
    assert len(np.unique(expected.arm_pulls, axis=0)) > 60
    assert_same_counts(simulate(runs=1, first_run=7, tile=None), expected.sel(run=[7]))
    assert_same_counts(simulate(tile=5, cores=1), expected)
    both = simulate({"other": jb.UCB(), "renamed": ON_DEMAND_UCB})
    assert_same_counts(both.sel(algorithm="renamed"), expected)
    np.testing.assert_array_equal(both.agent_pulls[0], both.agent_pulls[1])
    assert (simulate(seed=9 + 2**32).arm_pulls != expected.arm_pulls).any()


SUBPROCESS_CODE = """
import json, os
import jax, matplotlib, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

def get_global_state():
    return dict(jax.config.values), dict(dict.items(matplotlib.rcParams)), dict(os.environ)

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_default_prng_impl", "rbg")
jax.config.update("jax_disable_most_optimizations", True)
state_before_import = get_global_state()
import jaxbandits as jb, jaxbandits.cli
is_state_unchanged = get_global_state() == state_before_import
jax.config.update("jax_num_cpu_devices", 4)  # Raises, or has no effect, if the import has initialised a backend.

from tests.helpers import scan_steps, simulate_final_values
from tests.simulation.helpers import TWO_AGENTS

simulation = jb.Simulation(jb.UCB(), TWO_AGENTS, 300)
runs = jax.device_put(np.arange(8), NamedSharding(Mesh(np.array(jax.devices()), ("run",)), PartitionSpec("run")))
sharded = jax.jit(jax.vmap(lambda run: scan_steps(simulation, jb.run_key(9, run), 300)[0].pulls.sum(0)))(runs)
print(json.dumps({
    "is_state_unchanged": is_state_unchanged,
    "device_count": len(sharded.devices()),
    "sharded_pulls": sharded.tolist(),
    "simulated_pulls": simulate_final_values(jb.UCB(), TWO_AGENTS, 300, seed=9).arm_pulls.values.tolist(),
}))
"""


@pytest.fixture(scope="module")
def subprocess_report():
    return json.loads(run_python(SUBPROCESS_CODE))


def test_import_changes_no_setting_and_initializes_no_backend(subprocess_report):
    assert subprocess_report["is_state_unchanged"]
    assert subprocess_report["device_count"] == 4


def test_run_is_independent_of_sharding_and_default_generator(subprocess_report):
    expected = simulate_final_values(jb.UCB(), TWO_AGENTS, 300, seed=9).arm_pulls.values.tolist()
    assert subprocess_report["sharded_pulls"] == subprocess_report["simulated_pulls"] == expected


def test_result_has_exactly_the_requested_runs_when_the_last_tile_is_partial():
    data = jb.simulate(jb.UCB(), TWO_ARMS, horizon=50, runs=101, tile=8, first_run=10).data
    assert data.run.values.tolist() == list(range(10, 111))
    assert (data.arm_pulls.sum("arm") == 50).all()
    assert data.regret.dims == ("algorithm", "run", "time")
    assert (data.messages.dtype, data.regret.dtype) == (np.int64, np.float64)


@pytest.mark.parametrize(
    ("record", "expected_times"),
    [
        (4, [250, 500, 750, 1000]),
        (3, [334, 667, 1000]),
        ([700, 0, 5, 5], [0, 5, 700, 1000]),
        ("final", [1000]),
        (5000, range(1, 1001)),
    ],
)
def test_values_are_independent_of_recording_times(record, expected_times):
    dense = jb.simulate(ON_DEMAND_UCB, TWO_AGENTS, horizon=1000, runs=8, record=np.arange(1001)).data
    sparse = jb.simulate(ON_DEMAND_UCB, TWO_AGENTS, horizon=1000, runs=8, record=record).data
    xr.testing.assert_equal(sparse, dense.sel(time=list(expected_times)))


def test_log_recording_times_span_the_horizon():
    times = jb.simulate(ON_DEMAND_UCB, TWO_AGENTS, horizon=1e4, runs=8, record="log").data.time
    assert times[[0, 1, -1]].values.tolist() == [1, 2, 10_000]
    assert 100 < len(times) <= 200


def test_progress_bar_ends_once_at_100_percent_and_does_not_affect_results(capsys):
    with_bar = simulate_final_values(ON_DEMAND_UCB, TWO_AGENTS, 300, 64, tile=8, progress=True)
    output = capsys.readouterr().err
    assert output.count("\n") == 1
    assert "100%" in output.split("\r")[-1]
    assert "left" in output
    xr.testing.assert_equal(with_bar, simulate_final_values(ON_DEMAND_UCB, TWO_AGENTS, 300, 64, tile=8, progress=False))
    assert not capsys.readouterr().err


def compute_optimal_fraction(snapshot):
    return jnp.where(snapshot.gaps == 0, snapshot.pulls, 0).sum() / jnp.maximum(snapshot.pulls.sum(), 1)


def test_requested_metrics_are_recorded_as_curves():
    metrics = ["agent_regret", "arm_pulls", compute_optimal_fraction]
    data = jb.simulate(jb.UCB(), TWO_AGENTS, horizon=90, runs=8, metrics=metrics).data
    assert data.agent_regret.dims == ("algorithm", "run", "time", "agent")
    np.testing.assert_allclose(data.agent_regret.sum("agent"), data.regret, rtol=1e-6)
    expected = data.arm_pulls[..., 1] / data.arm_pulls.sum("arm").clip(1)
    np.testing.assert_allclose(data.compute_optimal_fraction, expected, rtol=1e-6)


@pytest.mark.parametrize("runs", [8, mark_slow(64)])
def test_listed_instances_are_labelled_and_match_separate_jobs(runs):
    alternating = jb.activity.Function(lambda time: jnp.array([time % 2, 1]))
    environments = {
        "small": TWO_ARMS,
        "large": create_bernoulli_environment([0.3, 0.6, 0.1], num_agents=3),
        "gaussian": jb.Environment(jb.arms.Gaussian([0.0, 1.0, 0.5]), num_agents=3),
        "alternating": create_bernoulli_environment([0.3, 0.6], activity=alternating),
    }
    data = simulate_final_values(jb.UCB(), environments, 100, runs)
    assert data.instance.values.tolist() == list(environments)
    assert data.num_agents.values.tolist() == [1, 3, 3, 2]
    np.testing.assert_array_equal(data.means[0], [0.4, 0.6, np.nan])
    for label in ("small", "gaussian", "alternating"):
        expected = simulate_final_values(jb.UCB(), environments[label], 100, runs)
        np.testing.assert_allclose(data.regret.sel(instance=label), expected.regret)


def draw_with_jax(key):
    return create_bernoulli_environment(jax.random.uniform(key, (2,)))


def draw_with_numpy(key):
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    return create_bernoulli_environment(generator.random(generator.integers(2, 5)), num_agents=generator.integers(1, 3))


@pytest.mark.parametrize("draw_environment", [draw_with_jax, draw_with_numpy])
def test_environment_function_draws_an_instance_per_run(draw_environment):
    data = simulate_final_values(jb.UCB(), draw_environment, 100, 200, tile=8)
    assert data.means.dims == ("run", "arm")
    assert_mean(data.means[:, 0], 0.5)
    gaps = data.means.max("arm") - data.means
    np.testing.assert_allclose(data.regret, (data.arm_pulls * gaps).sum("arm"), rtol=1e-5)
    single = simulate_final_values(jb.UCB(), draw_environment, 100, 1, first_run=77, tile=8)
    np.testing.assert_array_equal(single.arm_pulls[0], data.arm_pulls[77, : single.sizes["arm"]])


def test_new_parameters_means_horizon_and_seed_do_not_recompile(compilations):
    simulate_final_values(jb.UCB(2), TWO_ARMS, 10)
    means = jnp.array([0.1, 0.9])
    compilations.clear()
    algorithms = {value: jb.UCB(value) for value in [2.0, *np.linspace(0, 1, 18), np.float32(3)]}
    regret = simulate_final_values(algorithms, create_bernoulli_environment(means), 200, seed=4).regret
    assert not compilations
    assert regret.sel(algorithm=3).mean() > regret.sel(algorithm=1).mean()


def test_traced_program_is_independent_of_the_horizon():
    def trace_job(horizon):
        processes = bind_algorithm(ON_DEMAND_UCB, [prepare_instance(TWO_AGENTS, horizon)])
        return Batch(processes, np.zeros(1, int), np.arange(1), np.array([horizon]), select_xla_for_gpu).traced

    assert trace_job(10**3) is trace_job(10**6)


def test_user_code_recompiles_exactly_when_its_globals_change(compilations):
    variables = {"arm": 0, "active": np.array([True, False])}

    class GlobalArm(jb.Policy):
        def choose(self, view):
            return jnp.int32(variables["arm"])

    activity = jb.activity.Function(lambda time: variables["active"])
    environment = create_bernoulli_environment([0.1, 0.9], activity=activity)

    def count_pulls():
        data = simulate_final_values(GlobalArm(), environment, 10)
        return data.arm_pulls[0].values.tolist(), data.agent_pulls[0].values.tolist()

    assert count_pulls() == ([10, 0], [10, 0])
    compilations.clear()
    assert count_pulls() == ([10, 0], [10, 0])
    assert not compilations
    variables["arm"] = 1
    assert count_pulls() == ([0, 10], [10, 0])
    assert compilations
    variables["active"] = np.array([False, True])
    assert count_pulls() == ([0, 10], [0, 10])


def test_pull_outside_the_arm_set_raises_with_the_algorithm_label():
    environment = create_bernoulli_environment([0.8, 0.9], arm_sets=[[0, 1]])
    with pytest.raises(ValueError, match="'custom': FirstArm chose an arm outside"):
        simulate_final_values({"UCB": jb.UCB(), "custom": FirstArm()}, environment, 10)


def test_regret_has_no_accumulated_rounding_error():
    data = simulate_final_values(FirstArm(), create_bernoulli_environment([0.8, 0.9], num_agents=10), 10**6, 1)
    assert data.regret == pytest.approx(1e6, rel=1e-6)


def test_message_counts_are_exact_beyond_32_bits():
    algorithm = jb.Cooperative(FirstArm(), jb.protocols.Broadcast())
    data = simulate_final_values(algorithm, create_bernoulli_environment([0.5], num_agents=1001), 4999, 1)
    assert (data.messages.item(), data.scalars.item()) == (1001 * 1000 * 4999, 2 * 1001 * 1000 * 4999)


def test_fast_forward_reaches_the_maximum_horizon_with_exact_pull_counts():
    horizon, environment = 2 * 10**9 - 1, create_bernoulli_environment([0.1, 0.9], num_agents=3)
    data = jb.simulate(jb.Elimination(), environment, horizon=horizon, runs=8).data
    assert (data.arm_pulls.sum("arm") == 3 * horizon).all()
    assert (data.regret == data.regret.isel(time=0)).all()


@pytest.mark.parametrize("activity", [mark_slow(None), jb.activity.Random([0.9, 0.02])], ids=["constant", "random"])
def test_fast_forward_matches_stepping(activity):
    algorithm = jb.Cooperative(jb.Elimination(0.3), jb.protocols.Broadcast())
    environment = create_bernoulli_environment([0.1, 0.9], num_agents=2, activity=activity)
    simulation = jb.Simulation(algorithm, environment, 400)

    def scan_run(run):
        state, _ = scan_steps(simulation, jb.run_key(0, run), 400)
        return simulation.process.can_fast_forward(state), state.pulls.sum(0), state.counters.contacts

    can_fast_forward, arm_pulls, contacts = jax.device_get(jax.jit(jax.vmap(scan_run))(np.arange(8)))
    assert can_fast_forward.all()
    data = jb.simulate(algorithm, environment, horizon=400, runs=8).data.isel(algorithm=0, time=-1)
    np.testing.assert_array_equal(data.arm_pulls, arm_pulls)
    np.testing.assert_array_equal(data.contacts, contacts.exact())
