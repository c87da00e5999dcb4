import numpy as np
import pytest
import xarray as xr

import jaxbandits as jb
from tests.helpers import create_bernoulli_environment, mark_slow

pytestmark = pytest.mark.filterwarnings("error:this replay differs")


@pytest.fixture(scope="module")
def result():
    environment = create_bernoulli_environment(
        {"low": 0.1, "high": 0.9}, activity=jb.activity.Random({"first": 0.9, "second": 0.3})
    )
    # Both algorithms sweep the same field, so they share a compilation.
    algorithms = {"swept": jb.SEAACODC(jb.Sweep([1.5, 3]), 0.5), "other": jb.SEAACODC(jb.Sweep([2, 4], "base"), 0.5)}
    return jb.simulate(algorithms, environment, horizon=300, runs=8, first_run=100, record=10, seed=4)


def test_replayed_steps_sum_to_the_recorded_run(result):
    replay = jb.replay(result, 107, algorithm="swept", alpha=3)
    steps, run = replay.data, result.data.sel(algorithm="swept", alpha=3, base=2, run=107)
    for name in ("regret", "messages", "contacts", "scalars"):
        np.testing.assert_allclose(steps[name].cumsum().values[29::30], run[name], rtol=1e-5)
    xr.testing.assert_equal(steps.active.sum("time"), run.agent_pulls.reset_coords(drop=True))
    assert np.bincount(steps.arms.values[steps.active]).tolist() == run.arm_pulls.values.tolist()
    assert steps.touched.any("agent").values.tolist() == (steps.messages > 0).values.tolist()
    assert steps.rewards.where(steps.arms == 1).mean() > 0.8


def test_rounds_selects_a_window_of_the_full_replay(result):
    steps = jb.replay(result, 107, algorithm="swept", alpha=3).data
    window = jb.replay(result, 107, rounds=(20, 50), algorithm="swept", alpha=3)
    xr.testing.assert_equal(window.data, steps.sel(time=slice(20, 49)))
    figure = window.plot()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["first", "second"]
    assert [label.get_text() for label in figure.axes[-1].get_yticklabels()] == ["low", "high"]


def test_labels_are_required_only_where_they_affect_the_run(result):
    assert jb.replay(result, 100, algorithm="other", base=4).data.title == "other, base = 4, run 100"
    with pytest.raises(ValueError, match=r"specify which alpha to replay, out of \[1.5, 3\]"):
        jb.replay(result, 100, algorithm="swept")
    with pytest.raises(ValueError, match="run must be from 100 to 107"):
        jb.replay(result, 7, algorithm="other", base=4)


def test_replay_warns_if_it_differs_from_the_result(result):
    altered = jb.Result(result.data.assign(regret=result.data.regret + 1))
    with pytest.warns(UserWarning, match="this replay differs"):
        jb.replay(altered, 100, algorithm="other", base=4)


CORRUPTED = create_bernoulli_environment(jb.RandomMeans(3), num_agents=2, adversary=jb.adversaries.Flip(50, 0.1))
CONTEXTUAL = jb.ContextualEnvironment(jb.tasks.Cosine(3, 5), 2)


@pytest.mark.parametrize(
    ("algorithm", "environment", "horizon"),
    [
        mark_slow(jb.DRAA(1), CORRUPTED, 10**7),
        mark_slow(jb.BARBAR(1), CORRUPTED, 10**5),
        mark_slow(jb.AsyncKernelUCB(0.1, 20), CONTEXTUAL, 300),
        mark_slow(jb.FedLinUCB(), CONTEXTUAL, 300),
    ],
)
def test_replay_supports_epoch_steps_and_growing_buffers(algorithm, environment, horizon):
    result = jb.simulate(algorithm, environment, horizon=horizon, runs=4, record=7)
    replay, run = jb.replay(result, 3), result.data.isel(algorithm=0, run=3, time=-1)
    assert replay.data.sizes["time"] <= 300
    assert replay.data.regret.values.sum() == pytest.approx(run.regret.item(), rel=1e-4)
    assert replay.data.messages.sum() == run.messages
    assert len(replay.plot().axes) == 4


@pytest.mark.parametrize("algorithm", [mark_slow(jb.OneBitQuantile()), mark_slow(jb.QLUCB())])
def test_best_arm_replay_matches_pulls_and_answer(algorithm):
    result = jb.identify(algorithm, jb.Environment(jb.arms.Cauchy([0.2, 0.9, 0.5], 0.2)), runs=4)
    replay, run = jb.replay(result, 2), result.data.isel(algorithm=0, run=2)
    assert replay.data.pulls.sum("step").values.tolist() == run.arm_pulls.values.tolist()
    assert replay.data.leader[-1] == run.answer
    if isinstance(algorithm, jb.QLUCB):
        assert replay.data.sizes["step"] == run.pulls
    assert replay.plot().axes[0].get_xlabel() == "step"
