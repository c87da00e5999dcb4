"""The algorithms for the best mean: same-draws comparisons with the references, their guarantees, and bad input."""

import itertools
import math

import jax
import networkx as nx
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import arms, channels
from jaxbandits.algorithms.best_mean.identifier import MeanIdentifier
from jaxbandits.algorithms.best_mean.optimal_weights import solve_optimal_weights
from jaxbandits.algorithms.best_mean.sequential_halving import select_largest
from jaxbandits.experiments import components
from jaxbandits.processes.best_arm import BestArmInstance
from jaxbandits.processes.binding import BestArmBinder
from jaxbandits.processes.exchange_costs import ExchangeCosts
from tests.cases import BEST_MEAN_CASES
from tests.helpers import (
    SIGNIFICANCE_LEVEL,
    assert_datasets_close,
    create_bernoulli_environment,
    find_cuda_custom_calls,
    mark_slow,
    run_gpu_program,
)
from tests.reference import best_mean
from tests.reference.draws import ReferenceDraws, draw_normal, draw_uniform

RUN_COUNT, SEED = 8, 3
MEANS = np.array([0.45, 0.7, 0.2, 0.55, 0.3])
ARM_SETS = np.array([[1, 1, 0, 0, 1], [0, 1, 1, 0, 0], [1, 1, 0, 1, 1], [0, 0, 1, 1, 1]], bool)
AGENT_MEANS = np.column_stack([0.2 + 0.7 * np.eye(4), np.full(4, 0.6)])
"""Arm 4 has the best average, but is no agent's best arm."""
DIRECTED_GRAPH = nx.DiGraph([(0, 1), (1, 2), (2, 3), (3, 0), (1, 0)])


def identify_runs(algorithm, environment, runs=RUN_COUNT, **options):
    return jb.identify(algorithm, environment, runs=runs, **{"seed": SEED} | options).data.isel(algorithm=0)


def iter_runs(data, num_arms=5):
    """Yield the data, the draws and the tie ranks of each run."""
    for run in data.run.values.tolist():
        draws = ReferenceDraws(SEED, run)
        yield data.sel(run=run), draws, draws.draw_tie_ranks(0, num_arms)


def create_pull_function(draws, means, scale=None, agent=0):
    """Bernoulli rewards, or Gaussian ones if `scale` is given."""

    def pull(arm, index):
        address = "reward", index, arm + (agent << 16), arm
        if scale is None:
            return draw_uniform(draws, *address) < means[arm]
        return means[arm] + scale * draw_normal(draws, *address)

    return pull


def draw_sum(draws, round_index, agent, arm, count, mean, scale):
    """The sum of `count` rewards from one draw. The binomial sampler inverts the upper tail of the rarer outcome."""
    address = "reward", round_index, agent, arm
    if scale is not None:
        return count * mean + scale * math.sqrt(count) * draw_normal(draws, *address)
    rare_count = stats.binom.isf(draw_uniform(draws, *address), count, min(mean, 1 - mean))
    return rare_count if mean <= 0.5 else count - rare_count


def create_block_function(draws, means, scale=None, is_pooled=False, level_count=None):
    """One draw per agent and arm, or per arm if `is_pooled`. With `level_count`, each report is quantized."""

    def pull_block(round_index, pulls):
        pulls = pulls.sum(0, keepdims=True) if is_pooled else pulls
        sums, agent_means = np.zeros(pulls.shape[1]), np.broadcast_to(means, pulls.shape)
        for agent, arm in np.argwhere(pulls).tolist():
            count = pulls[agent, arm]
            total = draw_sum(draws, round_index, agent, arm, count, agent_means[agent, arm], scale)
            if level_count:
                level, fraction = divmod(total / count * (level_count - 1), 1)
                level += draw_uniform(draws, "channel rounding", round_index, agent, arm) < fraction
                total = count * level / (level_count - 1)
            sums[arm] += total
        return sums

    return pull_block


def create_summing_function(draws, agent_means):
    """One draw per pull."""
    pull_counts = np.zeros(agent_means.shape, int)

    def pull_block(round_index, pulls):
        sums = np.zeros(pulls.shape[1])
        for (agent, arm), count in np.ndenumerate(pulls):
            pull = create_pull_function(draws, agent_means[agent], agent=agent)
            sums[arm] += sum(pull(arm, pull_counts[agent, arm] + index) for index in range(count))
            pull_counts[agent, arm] += count
        return sums

    return pull_block


def assert_matches_team(run, answer, team):
    assert (run.answer, run.status) == (answer, jb.Status.FOUND)
    assert run.arm_pulls.values.tolist() == team.pulls.sum(0).tolist()
    assert run.agent_pulls.values.tolist() == team.pulls.sum(1).tolist()
    assert run.max_agent_pulls == team.pulls.sum(1).max()
    assert {name: run[name].item() for name in team.totals} == team.totals


def create_complete_team(num_agents, pull_block):
    return best_mean.Team(nx.complete_graph(num_agents), np.ones((num_agents, 5), bool), pull_block)


@pytest.mark.parametrize(
    ("means", "expected"),
    [
        ([0.5, 0.45, 0.43, 0.4], [0.417, 0.390, 0.136, 0.057]),
        mark_slow([0.3, 0.21, 0.2, 0.19, 0.18], [0.336, 0.251, 0.177, 0.132, 0.104]),
    ],
)
def test_optimal_weights_equal_the_published_ones(means, expected):
    np.testing.assert_allclose(jb.theory.compute_optimal_weights(means), expected, atol=5.1e-4)


@pytest.mark.parametrize("family", ["bernoulli", mark_slow("gaussian")])
def test_optimal_weights_match_nested_root_searches(family):
    generator, kl = np.random.default_rng(0), getattr(best_mean, f"compute_{family}_kl")
    corners = [[1, 0, 0, 0], [1, 0.99, 0.5, 0], [0.001, 0, 0, 0], [0.5, 0.5, 0.2, 0.1], [0.3] * 4]
    for means in np.vstack([corners, generator.random((20, 4)), generator.beta(0.3, 0.3, (20, 4)).round(3)]):
        actual = jb.theory.compute_optimal_weights(means, family)
        np.testing.assert_allclose(actual, best_mean.solve_weights(means.tolist(), kl), atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("num_arms", [2, 5, 200])
def test_float32_weights_stay_accurate_for_near_ties_and_extreme_means(num_arms):
    generator = np.random.default_rng(0)
    uniform = generator.random((100, num_arms))
    table = np.vstack([uniform, 1e-6 * uniform, 1 - 1e-4 * uniform, 0.5 + 1e-6 * uniform, uniform.round(), uniform])
    table[-100:, 0] = table[-100:, 1:].max(1) + 1e-7
    table = table.astype(np.float32)
    actual = jax.jit(jax.vmap(lambda means: solve_optimal_weights(means, True)))(table)
    np.testing.assert_allclose(actual, [jb.theory.compute_optimal_weights(means) for means in table], atol=5e-5)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("scale", "threshold"), [(None, "practical"), mark_slow(0.4, "proved")])
def test_track_and_stop_matches_reference(scale, threshold):
    means = np.array([0.45, 0.9, 0.1, 0.55, 0.3]) - (scale is not None)
    environment = jb.Environment(arms.Bernoulli(means) if scale is None else arms.Gaussian(means, scale))
    kl = best_mean.compute_bernoulli_kl if scale is None else lambda p, q: ((p - q) / scale) ** 2 / 2
    for run, draws, tie_ranks in iter_runs(identify_runs(jb.TrackAndStop(0.1, threshold), environment)):
        pull = create_pull_function(draws, means, scale)
        answer, counts = best_mean.run_track_and_stop(pull, tie_ranks, 0.1, kl, threshold == "proved")
        assert (run.answer, run.arm_pulls.values.tolist()) == (answer, counts.tolist())
        assert (run.max_agent_pulls, run.messages, run.correct) == (counts.sum(), 0, answer == 1)


@pytest.mark.usefixtures("float64")
def test_track_and_stop_spends_exactly_its_budget_on_tied_arms():
    with pytest.warns(UserWarning, match="best arms tie"):
        data = identify_runs(jb.TrackAndStop(), create_bernoulli_environment([1, 0, 1, 0, 0]), budget=400)
    assert (data.status == jb.Status.BUDGET).all()
    assert (data.pulls == 400).all()
    assert (data.arm_pulls.isel(arm=1) == 18).all()  # The least integer above sqrt(400) - 5 / 2.
    assert data.correct.all()
    assert set(data.answer.values.tolist()) == {0, 2}


def identify_on_directed_graph(algorithm, means=MEANS, **options):
    environment = create_bernoulli_environment(means, arm_sets=ARM_SETS, graph=DIRECTED_GRAPH)
    return identify_runs(algorithm, environment, **options)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("epsilon", [0, 0.25])
def test_collaborative_elimination_matches_reference(epsilon):
    for run, draws, tie_ranks in iter_runs(identify_on_directed_graph(jb.CollaborativeElimination(epsilon, 0.2))):
        team = best_mean.Team(DIRECTED_GRAPH, ARM_SETS, create_block_function(draws, MEANS))
        assert_matches_team(run, best_mean.run_collaborative_elimination(team, tie_ranks, epsilon, 0.2), team)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("epsilon", [2, 0.5, 0.3, 0.01, 0.001])
def test_collaborative_elimination_on_tied_arms_takes_its_maximum_of_rounds(epsilon):
    data = identify_on_directed_graph(jb.CollaborativeElimination(epsilon), [0.5, 0.5, 0.5, 0.5, 0.5])
    assert (data.rounds == max(1, 1 + math.ceil(math.log2(1 / epsilon)))).all()
    assert ((data.status == jb.Status.FOUND) & (data.correct == 1)).all()


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("second_mean", "budget", "message"),
    [(0.1 + 0.2, None, "best arms tie"), (0.299, 10**5, "may require more than budget=100,000")],
)
def test_collaborative_elimination_warns_and_stays_within_its_budget(second_mean, budget, message):
    with pytest.warns(UserWarning, match=message):
        data = identify_on_directed_graph(jb.CollaborativeElimination(), [0.3, second_mean, 0, 0, 0], budget=budget)
    assert (data.status == jb.Status.BUDGET).all()
    assert ((data.pulls <= (budget or 10**9)) & (data.pulls > (budget or 10**9) / 5)).all()
    assert (data.agent_pulls.sum("agent") == data.pulls).all()


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("agent_budget", [15, 100])
def test_sequential_halving_matches_reference(agent_budget):
    """The budget of 15 gives few rewards, whose means often tie."""
    data = identify_runs(jb.SequentialHalving(agent_budget), create_bernoulli_environment(MEANS, num_agents=3))
    for run, draws, tie_ranks in iter_runs(data):
        team = create_complete_team(3, create_block_function(draws, MEANS, is_pooled=True))
        assert_matches_team(run, best_mean.run_sequential_halving(team, tie_ranks, agent_budget), team)
    assert (data.correct == (data.answer == 1)).all()


@pytest.mark.usefixtures("float64")
def test_sequential_halving_divides_the_budget_of_the_job_and_reports_communication(tmp_path):
    environment = create_bernoulli_environment(MEANS, num_agents=3)
    result = jb.identify(jb.SequentialHalving(), environment, runs=RUN_COUNT, budget=271)
    assert result.table().iloc[0].tolist()[:5] == ["270", "90", "3", "18", str(6 * 3 * (5 + 3 + 2))]
    result.save(tmp_path / "result.nc")
    assert_datasets_close(jb.rerun(tmp_path / "result.nc").data, result.data)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_sequential_halving_with_unequal_arm_sets_matches_reference():
    for run, draws, tie_ranks in iter_runs(identify_on_directed_graph(jb.SequentialHalving(40))):
        team = best_mean.Team(DIRECTED_GRAPH, ARM_SETS, create_block_function(draws, MEANS))
        assert_matches_team(run, best_mean.run_sequential_halving(team, tie_ranks, 40), team)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_collaborative_elimination_scales_to_gaussian_noise():
    means = 10 * MEANS - 20
    data = identify_runs(jb.CollaborativeElimination(0.5), jb.Environment(arms.Gaussian(means, 3), num_agents=4))
    for run, draws, tie_ranks in iter_runs(data):
        team = create_complete_team(4, create_block_function(draws, means, scale=3, is_pooled=True))
        assert_matches_team(run, best_mean.run_collaborative_elimination(team, tie_ranks, 0.5, 0.05, span=6), team)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_quantized_reports_match_reference():
    environment = create_bernoulli_environment(MEANS, num_agents=3, channel=channels.Quantize(2))
    for run, draws, tie_ranks in iter_runs(identify_runs(jb.CollaborativeElimination(0.01), environment)):
        team = create_complete_team(3, create_block_function(draws, MEANS, level_count=4))
        assert_matches_team(run, best_mean.run_collaborative_elimination(team, tie_ranks, 0.01, 0.05), team)
        assert run.message_bits == run.scalars / 3 * (2 + 3 + 32)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("scale", [None, 0.5])
def test_means_per_agent_match_reference_and_are_judged_by_their_average(scale):
    distributions = arms.Bernoulli(AGENT_MEANS) if scale is None else arms.Gaussian(AGENT_MEANS, scale)
    data = identify_runs(jb.CollaborativeElimination(), jb.Environment(distributions, personalization=0))
    for run, draws, tie_ranks in iter_runs(data):
        team = create_complete_team(4, create_block_function(draws, AGENT_MEANS, scale))
        assert_matches_team(run, best_mean.run_collaborative_elimination(team, tie_ranks, 0, 0.05), team)
    assert ((data.answer == 4) & (data.correct == 1)).all()


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("means", "arm_sets"), [(MEANS, ARM_SETS), (AGENT_MEANS, np.ones((4, 5), bool))])
def test_rewards_that_are_drawn_pull_by_pull_match_reference(means, arm_sets):
    environment = create_bernoulli_environment(means, arm_sets=arm_sets, graph=DIRECTED_GRAPH, personalization=0)
    data = identify_runs(jb.CollaborativeElimination(), environment, runs=3, pull_by_pull=True)
    for run, draws, tie_ranks in iter_runs(data):
        team = best_mean.Team(DIRECTED_GRAPH, arm_sets, create_summing_function(draws, np.broadcast_to(means, (4, 5))))
        assert_matches_team(run, best_mean.run_collaborative_elimination(team, tie_ranks, 0, 0.05), team)


@pytest.mark.slow
@pytest.mark.parametrize("distributions", [arms.Bernoulli(MEANS), arms.Gaussian(MEANS, [1, 2, 0.5, 1, 3])])
def test_single_draws_and_separate_pulls_give_the_same_distribution_of_answers(distributions):
    environment = jb.Environment(distributions, num_agents=2)
    answers = [
        identify_runs(jb.SequentialHalving(45), environment, 4096, pull_by_pull=flag, seed=int(flag)).answer
        for flag in (False, True)
    ]
    table = np.array([np.bincount(values, minlength=5) for values in answers])
    assert stats.chi2_contingency(table[:, table.sum(0) > 20]).pvalue > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize(
    "graph", [nx.complete_graph(4), nx.star_graph(4), nx.cycle_graph(7), nx.lollipop_graph(3, 3), nx.empty_graph(1)]
)
def test_exchange_costs_match_literal_flooding(graph):
    team = best_mean.Team(graph, np.ones((len(graph), 1), bool), lambda *_: 0)
    team.run_round(0, [0])
    is_complete = graph.number_of_edges() == math.comb(len(graph), 2)
    for explicit_graph in [graph, None] if is_complete else [graph]:
        spec = create_bernoulli_environment([0.5], num_agents=len(graph), graph=explicit_graph).prepare(1).spec
        costs = ExchangeCosts.from_spec(spec, 1)
        assert [1, costs.rounds, costs.messages, 3 * costs.report_copies.item()] == list(team.totals.values())


@pytest.mark.slow
def test_counts_of_many_agents_are_exact_beyond_32_bits():
    data = identify_runs(jb.SequentialHalving(15), create_bernoulli_environment(MEANS, num_agents=60_000), runs=1)
    assert (data.messages.item(), data.scalars.item()) == (3 * 60_000 * 59_999, 30 * 60_000 * 59_999)


@pytest.mark.slow
@pytest.mark.parametrize("size", [7, 300])
def test_select_largest_breaks_ties_by_order(size):
    generator = np.random.default_rng(0)
    values, tie_order = generator.integers(-2, 3, size).astype(np.float32), generator.permutation(size).astype(np.int32)
    for count in 1, size // 2, size:
        expected = np.sort(np.lexsort([tie_order, -values])[:count])
        np.testing.assert_array_equal(np.flatnonzero(jax.jit(select_largest)(values, tie_order, count)), expected)


def test_every_mean_identifier_has_a_case():
    expected = {cls for cls in components.find_components("algorithm").values() if issubclass(cls, MeanIdentifier)}
    assert {type(algorithm) for algorithm, _ in BEST_MEAN_CASES.values()} == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", BEST_MEAN_CASES)
def test_results_are_independent_of_batching_and_new_values_do_not_recompile(name, monkeypatch, compilations):
    algorithm, environment = BEST_MEAN_CASES[name]
    expected = identify_runs(algorithm, environment, 16)
    assert (expected.status == jb.Status.FOUND).all()

    compilations.clear()
    shifted = identify_runs(algorithm, environment, 16, first_run=8, budget=10**7)
    changes = {"agent_budget": 77} if isinstance(algorithm, jb.SequentialHalving) else {"delta": 0.01}
    reversed_arms = jax.tree.map(np.flip, environment.arms, is_leaf=np.iterable)
    identify_runs(algorithm.replace(**changes), environment.replace(arms=reversed_arms), 16, seed=1)
    assert not compilations

    assert_datasets_close(shifted.isel(run=slice(8)), expected.isel(run=slice(8, 16)))
    assert_datasets_close(run_gpu_program(monkeypatch, algorithm, environment, 16, run=identify_runs), expected)
    (process,) = BestArmBinder(None, False)(algorithm, [BestArmInstance.from_environment(environment)])
    assert not find_cuda_custom_calls(process)


@pytest.mark.slow
def test_padding_labels_replay_and_extension():
    named = jb.Environment(arms.Bernoulli({"low": 0.2, "high": 0.7}), graph=nx.path_graph(["a", "b", "c"]))
    algorithm, environments = (
        jb.CollaborativeElimination(),
        {"named": named, "single": jb.Environment(arms.Bernoulli(MEANS))},
    )
    alone, result = identify_runs(algorithm, named), jb.identify(algorithm, environments, runs=RUN_COUNT, seed=SEED)
    assert alone.agent.values.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(result.data.agent_pulls.isel(algorithm=0, instance=0), alone.agent_pulls)
    assert result.data.agent_pulls.sel(instance="single").count() == RUN_COUNT
    replay = jb.replay(result, 2, instance="named")
    np.testing.assert_array_equal(replay.data.pulls.sum("step"), alone.arm_pulls.sel(run=2))
    assert jb.extend(result, runs=RUN_COUNT).data.sizes["run"] == 2 * RUN_COUNT


@pytest.mark.slow
def test_mean_and_quantile_algorithms_in_one_job_are_judged_by_their_own_criteria():
    distributions = arms.Discrete([0, 0.5, 1], [[0.3, 0.7, 0], [0.55, 0, 0.45]])
    algorithms = {"median": jb.QLUCB(), "mean": jb.TrackAndStop(1e-4), "halving": jb.SequentialHalving()}
    result = jb.identify(algorithms, jb.Environment(distributions), runs=RUN_COUNT)
    assert result.data.answer.values.tolist() == [[answer] * RUN_COUNT for answer in (0, 1, 1)]
    assert result.data.correct.all()
    assert list(result.table().columns[:2]) == ["pulls", "bits"]
    assert len(result.plot().axes) == 2


@pytest.mark.slow
def test_tuning_a_named_parameter_reduces_the_pulls():
    environment = create_bernoulli_environment(MEANS, num_agents=3)
    tuning = jb.tune(jb.CollaborativeElimination(), environment, parameters="delta", steps=4, runs=32)
    assert tuning.algorithm.delta > 0.05
    assert "max_agent_pulls" in tuning.table()


@pytest.mark.slow
def test_track_and_stop_is_invariant_to_the_range_of_the_rewards():
    probabilities = [[0.3, 0.7], [0.6, 0.4]]
    environments = [jb.Environment(arms.Discrete(values, probabilities)) for values in ([0, 1], [-4, 12])]
    pulls = identify_runs(jb.TrackAndStop(), environments).arm_pulls
    np.testing.assert_array_equal(pulls[0], pulls[1])


@pytest.mark.slow
@pytest.mark.unoptimized
def test_single_arm_is_returned_without_pulls():
    algorithms = {name: algorithm for name, (algorithm, _) in itertools.islice(BEST_MEAN_CASES.items(), 3)}
    data = jb.identify(algorithms, create_bernoulli_environment([0.5]), runs=1).data
    assert (data.pulls.sum(), data.status.max(), data.correct.min()) == (0, jb.Status.FOUND, 1)


class NanArms(arms.Arms):
    family = "gaussian"

    def noise_scale(self):
        return 1.0

    def sample(self, arms, draws):
        return draws.normal("reward", arms) * np.nan


@pytest.mark.slow
@pytest.mark.unoptimized
@pytest.mark.filterwarnings("ignore:algorithm ")
@pytest.mark.parametrize("algorithm", [jb.TrackAndStop(), jb.CollaborativeElimination(), jb.SequentialHalving()])
def test_nan_rewards_raise(algorithm):
    with pytest.raises(ValueError, match="mean reward was NaN"):
        jb.identify(algorithm, jb.Environment(NanArms([0.0, 1.0, 2.0])), runs=1, budget=1000)


@pytest.mark.parametrize(
    ("algorithm", "changes", "message"),
    [
        (jb.TrackAndStop(), {"num_agents": 2}, "TrackAndStop has one learner .* num_agents"),
        (jb.QLUCB(), {"graph": nx.path_graph(2)}, "QLUCB has one learner .* graph"),
        (jb.QLUCB(), {"arms": arms.Bernoulli(AGENT_MEANS), "personalization": 0}, "one learner .* means per agent"),
        (jb.TrackAndStop(threshold="tight"), {}, "threshold must be one of"),
        (jb.TrackAndStop(), {"budget": 10**10}, "at most 1,000,000,000 pulls"),
        (jb.TrackAndStop(), {"arms": arms.Pareto([2, 3])}, "assumes light tails"),
        (jb.SequentialHalving(), {"arms": arms.Pareto([2, 1])}, "arm 1 has no mean"),
        (jb.SequentialHalving(), {"arms": arms.Cauchy([0, 1]), "num_agents": 2}, "arm 0 has no mean"),
        (jb.SequentialHalving(14), {}, "needs 15 pulls per agent .* agent_budget is 14"),
        (jb.SequentialHalving(), {"num_agents": 3, "budget": 44}, "budget=44 gives each 14"),
        (jb.SequentialHalving(100), {"num_agents": 3, "budget": 299}, "exceeds budget=299"),
        (jb.CollaborativeElimination(-1), {}, "epsilon must be"),
        *[
            (jb.CollaborativeElimination(), changes, message)
            for changes, message in [
                ({"activity": jb.activity.Random([0.5, 0.5])}, "activity, because"),
                ({"adversary": jb.adversaries.Flip(5)}, "adversary, because"),
                ({"num_agents": 2, "collisions": True}, "collisions, because"),
                ({"arms": arms.Changing(arms.Bernoulli(MEANS), [MEANS[::-1]], [5])}, "Changing arms, because"),
                ({"arms": arms.Bernoulli(AGENT_MEANS)}, "require personalization=0"),
                ({"arms": arms.Bernoulli(AGENT_MEANS), "personalization": 0.5}, "require personalization=0"),
                (
                    {"arms": arms.Bernoulli(AGENT_MEANS), "personalization": 0, "arm_sets": ARM_SETS},
                    "needs every agent",
                ),
                ({"reward_delay": 2}, "reward_delay, because"),
                ({"num_agents": 2, "common_rewards": True}, "common_rewards, because"),
                ({"num_agents": 2, "channel": channels.Delay(1)}, "channel with a delay"),
                ({"num_agents": 3, "channel": channels.Byzantine(1)}, "channel with Byzantine agents"),
                ({"graph": jb.graphs.Lossy(nx.path_graph(3), 0.1)}, "graph is Lossy or EdgeMarkov"),
                ({"graph": nx.path_graph(3, nx.DiGraph)}, "no path from agent 1 to agent 0"),
                ({"graph": nx.path_graph(4097)}, "up to 4,096 agents"),
                ({"arm_sets": np.eye(4, 5, dtype=bool)}, "arm 4 is in none of the arm_sets"),
            ]
        ],
    ],
)
def test_invalid_input_raises_before_compilation(algorithm, changes, message, compilations):
    fields = {"arms": arms.Bernoulli(MEANS), **changes}
    budget = fields.pop("budget", None)
    with pytest.raises(ValueError, match=message):
        jb.identify(algorithm, jb.Environment(**fields), budget=budget)
    assert not compilations
