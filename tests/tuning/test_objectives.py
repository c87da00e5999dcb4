"""Objectives and costs other than mean regret and communication."""

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits.engine.backends.xla.backend import XlaBackend
from jaxbandits.results.tail_means import compute_tail_terms, compute_tail_threshold
from jaxbandits.tuning.metric_selection import MetricSelection
from tests.helpers import assert_mean, create_bernoulli_environment, simulate_final_values

TWO_ARMS = create_bernoulli_environment([0.6, 0.4])
TEAM = create_bernoulli_environment([0.2, 0.5, 0.8], graph=nx.path_graph(3))
BROADCAST = jb.Cooperative(jb.UCB(), jb.protocols.OneHop())
STRAGGLERS = jb.ContextualEnvironment(jb.tasks.Linear(2, 4, 0.3), response_times=[0.001, 0.002, 0.005])


def count_best_pulls(snapshot):
    return snapshot.pulls[:, snapshot.means.argmax()].sum()


def compute_top_mean(values, count):
    return np.sort(values, -1)[..., -count:].mean(-1)


@pytest.mark.parametrize(("fraction", "expected"), [(0.2, 8.0), (0.25, 7.8), (0.5, 6.2), (1.0, 4.1)])
def test_tail_mean_weights_a_partial_run_and_skips_nan(fraction, expected):
    values = np.array([3, 9, 0, 7, np.nan, 7, 1, 5, 3, 3, 3])
    terms = compute_tail_terms(values, compute_tail_threshold(values, fraction), fraction)
    assert np.nanmean(terms) == pytest.approx(expected)


def test_curve_is_finite_before_the_horizon_and_a_final_value_is_0_there():
    selection = MetricSelection({"ratio": "metrics", "report": "metrics"})
    outputs = {"ratio": np.array([[[[np.nan, 2, 3], [1, np.inf, np.nan]]]]), "report": np.array([[[4.0, 5]]])}
    curves = selection.compute_curves(outputs, time_count=3, is_mixture=False)
    np.testing.assert_array_equal(curves["ratio"][0, 0], [[0, 2, 3], [1, 0, np.nan]])
    np.testing.assert_array_equal(curves["report"][0, 0], [[0, 0, 4], [0, 0, 5]])


def test_standard_error_of_a_tail_mean_matches_its_spread():
    samples = np.random.default_rng(0).exponential(size=(2000, 1000))
    terms = compute_tail_terms(samples, compute_tail_threshold(samples, 0.1), 0.1)
    assert_mean(terms.var(1, ddof=1) / 1000, terms.mean(1).var(), terms.mean(1).var() * np.sqrt(2 / 2000))


def test_frontier_of_a_tail_mean_against_bits(tmp_path):
    algorithm = BROADCAST.replace(policy=jb.UCB(jb.Sweep([0.1, 2])))
    jb.frontier(algorithm, TEAM, horizon=50, runs=8, objective="max_agent_regret_tail25", cost="bits").save(
        tmp_path / "frontier.nc"
    )
    frontier = jb.load(tmp_path / "frontier.nc")
    data, points = frontier.data.isel(algorithm=0, time=-1), frontier.points()
    np.testing.assert_allclose(points.max_agent_regret_tail25, compute_top_mean(data.agent_regret.max("agent"), 2))
    np.testing.assert_array_equal(points.bits, 50 * 4 * 2 * 32)  # Rounds, directed links, scalars and bits.
    assert "max_agent_regret_tail25_se" in frontier.to_csv()
    assert "q95" not in frontier.summary("regret_tail50")
    (axes,) = frontier.plot().axes
    assert axes.get_xlabel() == "bits"
    assert axes.get_ylabel().endswith("regret\nin the worst 25% of runs")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "regert"}, "objective must be a metric that .* did you mean 'regret'"),
        (
            {"objective": "agent_regret"},
            r"objective must be one number per run, but 'agent_regret' has the shape \(3,\)",
        ),
        ({"cost": lambda snapshot: snapshot.means}, "cost must be one number per run"),
        ({"cost": lambda snapshot: snapshot.learner.missing}, "'cost' fails for every algorithm"),
        ({"cost": "waiting_time"}, "requires a ContextualEnvironment with response_times"),
        ({"objective": "regret_tail1", "runs": 100}, "requires runs of at least [24]00"),
        ({"objective": "regret_tail101"}, "at most 100"),
        ({"objective": 3}, "objective must be the name of a metric"),
    ],
)
@pytest.mark.parametrize(("function", "exploration"), [(jb.tune, 1.0), (jb.frontier, jb.Sweep([1, 2]))])
def test_invalid_metric_is_rejected_before_any_run(function, exploration, options, message, monkeypatch):
    monkeypatch.setattr("jaxbandits.simulation.job.TileScheduler", None)
    with pytest.raises((ValueError, TypeError), match=message):
        function(jb.UCB(exploration), TEAM, horizon=10, **options)


@pytest.mark.slow
def test_expected_returns_the_metrics_of_simulate_also_under_jit():
    environments = [TEAM, TEAM.replace(arms=jb.arms.Bernoulli([0.5, 0.1, 0.6]))]
    curves = ["max_agent_regret", "bits", "busiest_link", count_best_pulls]

    def compute_means(exploration):
        algorithm = BROADCAST.replace(policy=jb.UCB(exploration))
        return jb.expected(algorithm, environments, horizon=50, runs=32, metrics=[*curves, "regret_tail25"])

    data = simulate_final_values(BROADCAST, environments, 50, 32, metrics=curves)
    for result in compute_means(2.0), jax.jit(compute_means)(2.0):
        for name in "regret", "max_agent_regret", "bits", "busiest_link", "count_best_pulls":
            assert getattr(result, name) == pytest.approx(data[name].mean().item(), rel=1e-5)
        assert result.means["regret_tail25"] == pytest.approx(compute_top_mean(data.regret, 8).mean(), rel=1e-5)
        assert result.standard_errors["regret_tail25"] > 0


@pytest.mark.slow
def test_score_gradient_of_a_tail_mean_is_exact_for_binomial_regret():
    class Coin(jb.RandomizedPolicy):
        smooth_parameters = ("probability",)
        probability: float = jb.parameter(0.3, above=0, below=1)

        def probabilities(self, view):
            return jnp.stack([1 - self.probability, self.probability])

    def compute_tail_mean(probability):
        counts = np.arange(21)
        excess = np.maximum(counts - counts[:, None], 0) @ stats.binom.pmf(counts, 20, probability)
        return (counts + excess / 0.15).min()

    environment, metrics = create_bernoulli_environment([1.0, 0.0]), ["regret_tail15", count_best_pulls]
    row = jb.gradient(Coin(), environment, horizon=20, runs=16_384, metrics=metrics).iloc[0]
    slope = (compute_tail_mean(0.3001) - compute_tail_mean(0.2999)) / 0.0002
    assert abs(row.regret_tail15 - slope) < 4 * row.regret_tail15_se < 0.2 * slope
    assert abs(row.count_best_pulls + 20) < 4 * row.count_best_pulls_se + 1e-6


def test_score_gradient_rejects_a_metric_of_parameterized_memory():
    def sum_memory(snapshot):
        return sum(leaf.sum() for leaf in jax.tree.leaves(snapshot.learner.memories))

    with pytest.raises(ValueError, match="reads the memory of Exp3"):
        jb.gradient(jb.Exp3(0.1), TWO_ARMS, horizon=10, runs=8, metrics=sum_memory)


@pytest.mark.slow
def test_smoothed_gradient_of_a_tail_mean_matches_a_sweep():
    # A pair of perturbations has 4 runs, too few for a tail of its own.
    algorithm, options = jb.UCB(0.15), {"horizon": 200, "runs": 128, "metrics": "regret_tail10", "smoothing": 0.2}
    slopes = [jb.gradient(algorithm, TWO_ARMS, seed=seed, **options).regret_tail10.item() for seed in range(200)]
    noise = np.exp(0.2 * stats.norm.ppf((np.arange(64) + 0.5) / 64))
    terms = []
    for exploration in 0.15 * np.exp([-0.2, 0.2]):
        sweep = jb.UCB(jb.Sweep(exploration * noise))
        regrets = simulate_final_values(sweep, TWO_ARMS, 200, 4096).regret.values
        terms.append(compute_tail_terms(regrets, np.quantile(regrets, 0.9), 0.1).mean(0))
    differences = (terms[1] - terms[0]) / (0.4 * 0.15)
    print(
        f"{np.mean(slopes):.1f} ± {stats.sem(slopes):.1f} and {differences.mean():.1f} ± {stats.sem(differences):.1f}"
    )
    assert_mean(slopes, differences.mean(), stats.sem(differences))
    assert differences.mean() < -8 * stats.sem(slopes)


@pytest.mark.slow
def test_tuning_a_tail_mean_explores_more_than_tuning_the_mean():
    tunings = [jb.tune(jb.UCB(), TWO_ARMS, horizon=200, objective=name) for name in ("regret", "regret_tail5")]
    for_mean, for_tail = (tuning.summary("regret_tail5").loc["tuned"] for tuning in tunings)
    assert tunings[0].algorithm.exploration < tunings[1].algorithm.exploration
    assert for_tail.ci_high < for_mean.ci_low
    assert "95% interval of regret_tail5" in repr(tunings[1])
    assert tunings[1].plot().axes[0].get_ylabel() == "group regret\nin the worst 5% of runs"


@pytest.mark.slow
def test_negative_objective_reaches_the_optimum_of_regret():
    tuning = jb.tune(jb.SoftElim(1.0), TWO_ARMS, horizon=200, objective=lambda snapshot: -count_best_pulls(snapshot))
    assert 0.2 <= tuning.algorithm.temperature <= 0.4
    assert tuning.history.objective.max() < 0


@pytest.mark.slow
def test_budget_on_a_waiting_time_far_below_1_is_met():
    algorithm, options = jb.DisLinUCB(0.2), {"horizon": 200, "parameters": "threshold", "runs": 64}
    row = jb.gradient(algorithm, STRAGGLERS, metrics=["waiting_time", "syncs"], **options).iloc[0]
    assert row.waiting_time == pytest.approx(0.005 * row.syncs, rel=1e-3)
    assert row.waiting_time < -4 * row.waiting_time_se
    tuning = jb.tune(algorithm, STRAGGLERS, cost="waiting_time", budget=0.03, **options)
    thresholds = jb.Sweep([tuning.algorithm.threshold, *np.geomspace(0.2, 200, 31)])
    means = simulate_final_values(jb.DisLinUCB(thresholds), STRAGGLERS, 200, 512).mean("run")
    print(f"regret {means.regret[0]:.2f} with a waiting time of {means.waiting_time[0]:.4f}")
    assert means.waiting_time[0] <= 0.03 < means.waiting_time[1]
    assert means.regret[0] <= 1.05 * means.regret.where(means.waiting_time <= 0.03).min()


@pytest.mark.slow
def test_best_arm_search_takes_any_metric_and_compiles_one_program(monkeypatch):
    programs, compile_tile = set(), XlaBackend.compile

    def record_compilation(backend, traced, tile_size, device):
        programs.add((traced, tile_size))
        return compile_tile(backend, traced, tile_size, device)

    monkeypatch.setattr(XlaBackend, "compile", record_compilation)
    algorithm, arms = jb.OneBitQuantile(epsilon=0.05, upper=500), jb.Environment(jb.arms.Cauchy([0.7, 0.5, 0.3], 0.3))
    options = {"parameters": "upper", "objective": "bits_tail25", "cost": "rounds", "weight": 10, "backend": "xla"}
    tuning = jb.tune(algorithm, arms, runs=64, **options)
    assert len(programs) == 1
    assert list(tuning.history.columns) == ["bits_tail25", "rounds", "upper"]
    assert tuning.summary()["mean"]["tuned"] < 0.8 * tuning.summary()["mean"]["start"]
    assert "bits_tail25" in repr(tuning)
    np.testing.assert_array_equal(jb.rerun(tuning).data.pulls, tuning.data.pulls)
