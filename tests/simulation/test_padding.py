import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import jaxbandits as jb
from jaxbandits.processes.binding import bind_algorithm, prepare_instance
from jaxbandits.results.dimensions import mask_padding
from jaxbandits.simulation.instances import EnvironmentVariant, Instances
from tests.helpers import create_bernoulli_environment, mark_slow

SMALL = create_bernoulli_environment([0.2, 0.8], num_agents=2)
LARGE = create_bernoulli_environment([0.1, 0.5, 0.9], num_agents=3)
OPTIONS = {"horizon": 12, "runs": 4, "record": "final"}


class LastArm(jb.Policy):
    def choose(self, view):
        return jnp.int32(len(view.arms) - 1)


def count_pulls(snapshot):
    return snapshot.pulls


def test_user_code_gets_unpadded_shapes_and_missing_entries_are_nan():
    result = jb.simulate(LastArm(), [SMALL, LARGE], metrics=count_pulls, **OPTIONS)
    run = result.data.isel(algorithm=0, run=0, time=-1)
    np.testing.assert_array_equal(run.arm_pulls, [[0, 24, np.nan], [0, 0, 36]])
    np.testing.assert_array_equal(run.agent_regret, [[0, 0, np.nan], [0, 0, 0]])
    np.testing.assert_array_equal(run.count_pulls[0], [[0, 12, np.nan], [0, 12, np.nan], [np.nan] * 3])
    assert result.summary("agent_pulls")["mean"].tolist() == [12] * 5
    assert len(result.table(["arm_pulls"])) == len(result.tails("arm_pulls")) == 5
    assert [len(axes.lines[0].get_xdata()) for axes in result.plot("agent_pulls").axes] == [2, 3]


@pytest.mark.parametrize(
    ("algorithm", "environment", "metrics", "expected_shape"),
    [
        (jb.UCB(), SMALL, (), (3, 3)),
        (jb.Cooperative(LastArm(), jb.protocols.Broadcast()), SMALL, (), (2, 2)),
        (jb.UCB(), SMALL, (("pulls", count_pulls),), (2, 2)),
        (jb.UCB(), SMALL.replace(activity=jb.activity.Function(lambda time: jnp.ones(2, bool))), (), (2, 2)),
    ],
)
def test_only_built_in_code_is_padded(algorithm, environment, metrics, expected_shape):
    variants = [EnvironmentVariant("", environment, 9), EnvironmentVariant("", LARGE, 9)]
    instances = Instances.from_variants(variants, 0, range(1), metrics)
    assert instances.select(algorithm, [0])[0].spec.shape == expected_shape


def test_agent_statistics_skip_runs_without_that_agent():
    regret = np.random.default_rng(0).random((2, 40, 3))
    agent_counts = xr.Variable("run", np.tile([2, 3], 20))
    data = xr.Dataset({"agent_regret": (("algorithm", "run", "agent"), regret)}, {"algorithm": ["a", "b"]})
    data = mask_padding(data.assign_coords(run=range(40), agent=range(3)), {"num_agents": agent_counts})
    padded, complete = jb.Result(data.sel(agent=[2])), jb.Result(data.sel(agent=[2], run=slice(1, None, 2)))
    for method in ("summary", "tails", "compare"):
        actual, expected = (getattr(result, method)(metric="agent_regret") for result in (padded, complete))
        pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    "bound",
    [
        jb.theory.broadcast_messages,
        jb.theory.on_demand_messages,
        lambda pulls: jb.theory.lf_relay_leader_pulls(pulls, 10**6, 10**6),
    ],
)
def test_bounds_ignore_padded_agents(bound):
    np.testing.assert_array_equal(
        bound([[9e5, 40, np.nan], [9e5, 40, 7]]), [bound([900_000, 40]), bound([900_000, 40, 7])]
    )


def draw_environment(key):
    return LARGE if jax.random.bernoulli(key) else SMALL


@pytest.mark.parametrize("running_statistics", [mark_slow(False), mark_slow(True)])
def test_single_runs_with_drawn_sizes_merge_into_the_full_job(running_statistics):
    options = OPTIONS | {"metrics": [count_pulls, "agent_pulls"], "running_statistics": running_statistics, "tile": 4}
    expected = jb.simulate(LastArm(), draw_environment, **options | {"runs": 6})
    assert set(expected.data.num_agents.values) == {2, 3}
    results = [jb.simulate(LastArm(), draw_environment, **options | {"runs": 1, "first_run": run}) for run in range(6)]
    xr.testing.assert_allclose(jb.merge(results).data, expected.data)


@pytest.mark.parametrize("field", [jb.parameter(axes=("arm",)), None])
def test_labelled_policy_parameters_are_aligned_with_each_instance(field):
    class Biased(LastArm):
        bonus: object = field

    instances = [
        prepare_instance(create_bernoulli_environment(means), 9)
        for means in ({"a": 0.1, "b": 0.2}, {"b": 0.2, "a": 0.1})
    ]
    processes = bind_algorithm(Biased(pd.Series({"b": 5.0, "a": 3.0})), instances)
    assert [process.algorithm.policy.bonus.tolist() for process in processes] == [[3, 5], [5, 3]]
