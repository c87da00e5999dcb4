import networkx as nx
import numpy as np
import optax
import pytest

import jaxbandits as jb
from tests.helpers import assert_mean, create_bernoulli_environment, mark_slow, simulate_final_values

BENCHMARK = [create_bernoulli_environment([0.6, 0.4]), create_bernoulli_environment([0.4, 0.6])]
FOUR_AGENTS = create_bernoulli_environment([0.2, 0.5, 0.8], num_agents=4)


@pytest.mark.slow
def test_tuned_soft_elim_reaches_the_benchmark_optimum():
    tuning = jb.tune(jb.SoftElim(1.0), BENCHMARK, horizon=200, fresh_runs=16_384)
    regret = tuning.data.regret.isel(time=-1).mean("instance")
    assert 0.2 <= tuning.algorithm.temperature == tuning.parameters["temperature"] <= 0.4
    assert regret.sel(algorithm="tuned").mean() < 5.0
    assert_mean(regret.sel(algorithm="start"), 7.18, 0.06)


@pytest.mark.slow
def test_benchmark_optimum_is_reached_for_every_seed():
    tunings = (jb.tune(jb.SoftElim(1.0), BENCHMARK, horizon=200, seed=seed) for seed in range(40))
    temperatures = [tuning.algorithm.temperature for tuning in tunings]
    print(f"from {min(temperatures):.3f} to {max(temperatures):.3f}")
    assert 0.2 <= min(temperatures) <= max(temperatures) <= 0.4


def test_tuning_survives_save_and_load(tmp_path):
    tuning = jb.tune(jb.SoftElim(1.0), BENCHMARK, horizon=200, steps=4)
    tuning.save(tmp_path / "tuning.nc")
    loaded = jb.load(tmp_path / "tuning.nc")
    assert repr(loaded) == repr(tuning)
    assert {"temperature", "95% interval of regret", "q99"} <= set(loaded.table().columns)
    assert loaded.history.temperature[0] == 1
    assert jb.arguments(loaded)["algorithms"]["tuned"].temperature == tuning.algorithm.temperature
    np.testing.assert_array_equal(loaded.plot().axes[1].lines[0].get_ydata(), loaded.history.temperature)


@pytest.mark.parametrize("optimizer", [optax.sgd(1e6), mark_slow(optax.lbfgs()), mark_slow(optax.adamw(0.3))])
def test_optimizer_stays_within_bounds(optimizer):
    options = {"horizon": 200, "optimizer": optimizer, "steps": 12}
    tuning = jb.tune(jb.SoftElim(1.0), BENCHMARK, parameters={"temperature": (0.6, 3)}, **options)
    assert tuning.history.temperature.between(0.6, 3).all()
    assert 0.6 <= tuning.algorithm.temperature < 0.8


@pytest.mark.slow
def test_budget_is_met_with_near_minimal_feasible_regret():
    algorithm = jb.SEAACODC(1.2, jb.SEAACODC.THEORY)

    def tune_alpha(**options):
        return jb.tune(algorithm, FOUR_AGENTS, horizon=3000, parameters="alpha", **options).algorithm.alpha

    alphas = [tune_alpha(budget=150), *np.geomspace(1.1, 10, 63)]
    means = simulate_final_values(algorithm.replace(alpha=jb.Sweep(alphas)), FOUR_AGENTS, 3000, 512).mean("run")
    print(f"regret {means.regret[0]:.1f} with {means.messages[0]:.0f} messages")
    assert means.messages[0] <= 150 < means.messages[means.regret.argmin("alpha")]
    assert means.regret[0] <= 1.05 * means.regret.where(means.messages <= 150).min()
    with pytest.warns(UserWarning, match="over budget=1;"):
        tune_alpha(budget=1)


@pytest.mark.slow
@pytest.mark.parametrize(("weight", "initial_ttl"), [(0.0, 1), (0.1, 4)])
def test_static_integer_parameter_is_tuned(weight, initial_ttl):
    def create_flooding_ucb(ttl):
        return jb.Cooperative(jb.UCB(), jb.protocols.Flooding(ttl))

    environment = create_bernoulli_environment([0.3, 0.5, 0.7], graph=nx.path_graph(5))
    tuning = jb.tune(
        create_flooding_ucb(initial_ttl), environment, horizon=300, parameters={"ttl": (0, 4)}, weight=weight, steps=15
    )
    data = simulate_final_values(create_flooding_ucb(jb.Sweep(range(5))), environment, 300, 1024)
    objectives = (data.regret + weight * data.messages).mean("run")
    assert (
        objectives.sel(ttl=tuning.algorithm.protocol.ttl) <= 1.05 * objectives.min() < objectives.sel(ttl=initial_ttl)
    )


@pytest.mark.slow
def test_best_arm_tuning_avoids_invalid_values():
    arms = jb.Environment(jb.arms.Cauchy([0.7, 0.5, 0.3], 0.3))
    tuning = jb.tune(jb.OneBitQuantile(epsilon=0.05, upper=500), arms, parameters="upper", runs=64)
    pulls = tuning.summary()["mean"]
    assert tuning.algorithm.upper >= 0.7
    assert pulls["tuned"] < 0.8 * pulls["start"]
    assert "error rate" in repr(tuning)
    assert tuning.plot().axes[0].get_ylabel() == "pulls"


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        (jb.UCB(), {"parameters": "exploraton"}, "did you mean 'exploration'"),
        (jb.Thompson(), {}, "no default parameter"),
        (jb.SEAACODC(), {"parameters": "lookahead"}, "lookahead is not set"),
        (jb.UCB(), {"parameters": {"exploration": (3, None)}}, "outside its bounds"),
        (jb.UCB(0), {}, "on the boundary"),
        (jb.UCB(-1), {}, "exploration must be"),
        (jb.UCB(jb.Sweep([1, 2])), {}, "is a Sweep"),
        (jb.UCB(), {"cost": "bytes"}, "cost must be"),
        (jb.UCB(), {"weight": -1}, "weight must be"),
        (jb.UCB(), {"smoothing": (0.5, 0.2, 0.1)}, "smoothing must be one number or two"),
        (jb.UCB(), {"optimizer": "adam"}, "optimizer must be an optax optimizer"),
        (jb.QLUCB(), {}, "horizon does not apply"),
    ],
)
def test_tune_rejects_invalid_argument(algorithm, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.tune(algorithm, FOUR_AGENTS, horizon=10, **options)


def test_frontier_has_one_point_for_an_algorithm_without_a_sweep():
    algorithms = {"swept": jb.UCB(jb.Sweep([0.1, 2])), "fixed": jb.UCB()}
    points = jb.frontier(algorithms, BENCHMARK[0], horizon=10, runs=8).points()
    assert points.groupby("algorithm").size().to_dict() == {"swept": 2, "fixed": 1}


@pytest.mark.slow
def test_frontier_enumerates_each_algorithms_sweeps_separately(tmp_path):
    algorithms = {
        "one": jb.SEAACODC(jb.Sweep([1.5, 3, 6]), 2.0),
        "two": jb.SEAACODC(jb.Sweep([2, 4]), jb.Sweep([0.5, 8])),
        "point": jb.SEAACODC(2, 2.0),
    }
    jb.frontier(algorithms, FOUR_AGENTS, horizon=500, runs=32).save(tmp_path / "frontier.nc")
    frontier = jb.load(tmp_path / "frontier.nc")
    points, expected = frontier.points(), simulate_final_values(jb.SEAACODC(4, 0.5), FOUR_AGENTS, 500, 32)
    assert points.groupby("algorithm").size().to_dict() == {"one": 3, "two": 4, "point": 1}
    point = points.loc["two"].iloc[2]
    assert (point.regret, point.messages) == (pytest.approx(expected.regret.mean()), expected.messages.mean())
    assert point.regret_low < point.regret < point.regret_high
    assert point.messages_low <= point.messages <= point.messages_high
    for row in points.itertuples():
        dominates = (points.regret <= row.regret) & (points.messages <= row.messages)
        dominates &= (points.regret < row.regret) | (points.messages < row.messages)
        assert (row.best, row.efficient) == (not dominates.any(), not dominates[row.Index[0]].any())
    assert len(frontier.plot().axes[0].collections) == 2 * len(algorithms)
