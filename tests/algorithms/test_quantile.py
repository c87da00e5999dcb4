"""Best-quantile algorithms: comparison with reference implementations, edge cases and the paper's guarantees."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import arms, theory
from jaxbandits.algorithms.quantile.identifier import QuantileIdentifier
from jaxbandits.algorithms.quantile.sequential import SequentialLearner
from jaxbandits.core.validation import Validator
from jaxbandits.environments.feedback import FullFeedback, OneBitFeedback
from jaxbandits.experiments import components
from jaxbandits.ops import RandomStream
from jaxbandits.processes.best_arm import BestArmInstance, BestArmProcess
from tests import cases
from tests.cases import BEST_ARM_CASES, EASY_QUANTILE_ARMS
from tests.helpers import SIGNIFICANCE_LEVEL, assert_datasets_close, find_cuda_custom_calls, mark_slow, run_gpu_program
from tests.reference import quantile

SEED = 2**40 + 9
ROUND_COUNT, RUN_COUNT = 12, 64


def mix_with_shared_atoms(uniforms, atom_weight=0.3):
    return arms.Mixture([arms.Discrete([0, 1, 2], [0.5, 0.3, 0.2]), uniforms], [atom_weight, 1 - atom_weight])


def mix_with_one_atom(atoms, atom_weights, low=0.0, high=1.0):
    """Return 4 arms, each a mixture of an atom and a uniform distribution. All such instances share a compilation."""
    atoms, atom_weights, low, high = (np.zeros(4) + value for value in (atoms, atom_weights, low, high))
    weights = np.column_stack([atom_weights, 1 - atom_weights])
    return arms.Mixture([arms.Constant(atoms), arms.Uniform(low, high)], weights)


ARMS_WITH_ATOMS = mix_with_shared_atoms(arms.Uniform([0, 0.5, 0.1], [2, 3, 2]))
# Every reward is 0, 1 or 2, so bounds tie. The mixture has the shapes of `ARMS_WITH_ATOMS`, to share its compilation.
TIED_ARMS = arms.Mixture(
    [arms.Discrete([0, 1, 2], [[0.5, 0.3, 0.2], [0.3, 0.3, 0.4], [0.5, 0.25, 0.25]]), arms.Uniform(0, 1)], [1, 0]
)


def identify_best_arm(algorithm, distributions, runs=8, seed=SEED, **options):
    """Return the dataset of one algorithm."""
    return jb.identify(algorithm, jb.Environment(distributions), runs=runs, seed=seed, **options).data.isel(algorithm=0)


def create_process(algorithm, distributions, budget=10**6):
    instance = BestArmInstance.from_environment(jb.Environment(distributions))
    learner = Validator().validate_component(algorithm).prepare(instance.arms.num_arms, budget, False)
    return BestArmProcess(learner, instance, algorithm.sees_rewards, False, False)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _scan_rounds(process, run):
    key = jb.run_key(SEED, run)

    def step(state, _):
        state, _ = process.advance(state, key, 0)
        return state, state.learner

    final_state, states = jax.lax.scan(step, process.init(key), length=ROUND_COUNT)
    return states, process.get_final_metrics(final_state)["searches_good"]


def record_rounds(algorithm, distributions, first_run=0):
    """Return the learner's state after each round [run, round, ...], and whether all searches of a run succeeded."""
    process = create_process(algorithm, distributions, 10**15)
    return jax.tree.map(np.asarray, _scan_rounds(process, first_run + np.arange(RUN_COUNT)))


@functools.partial(jax.jit, static_argnums=2)
def _draw_rewards(distributions, run, pull_count):
    feedback = FullFeedback(distributions, RandomStream.from_key(jb.run_key(SEED, run), "environment"), True)
    all_arms = jnp.arange(distributions.num_arms, dtype=jnp.int32)
    return jax.vmap(lambda pull: feedback.pull_arms(all_arms, pull), out_axes=1)(jnp.arange(pull_count))


def assert_matches_reference(data, distributions, run_reference):
    """Give `run_reference` the reward sequences of each run in `data`, and compare its pulls and its answer."""
    pull_count = 1 << int(data.arm_pulls.max()).bit_length()  # A power of two, so that cases share a compilation.
    for run in range(data.sizes["run"]):
        rewards = np.asarray(_draw_rewards(distributions.validate(), run, pull_count)).tolist()
        assert run_reference(rewards) == (data.arm_pulls[run].values.tolist(), data.answer[run])


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("search", "methods", "delta"),
    [
        ("auto", [quantile.BISECT, quantile.WALK], 1e-9),
        mark_slow("walk", [quantile.WALK], 0.5),
        mark_slow("bisect", [quantile.BISECT], 0.9),
    ],
)
def test_one_bit_quantile_matches_reference(search, methods, delta):
    """The reference receives the same reading for each block of queries."""
    algorithm = jb.OneBitQuantile(0.4, 0.01, delta, 10**4, search, resolution=2)
    data, distributions = identify_best_arm(algorithm, EASY_QUANTILE_ARMS, 3), EASY_QUANTILE_ARMS.validate()

    @jax.jit
    def read_all_blocks(run, time, block_index, *query):
        draws = RandomStream.from_key(jb.run_key(SEED, run), "environment").select_round(time)
        feedback = OneBitFeedback(distributions, draws, pull_by_pull=False)
        return feedback.has_min_ones(*(jnp.full((2, 5), value, float) for value in query), block_index)

    def read_block(run, arm, threshold, queries, needed, address):
        time, block_index, side = np.int32(address)
        return np.asarray(read_all_blocks(run, time, block_index, needed, queries, threshold))[side, arm]

    for run in range(3):
        source, actual = functools.partial(read_block, run), data.isel(run=run)
        pulls, answer, round_count, *_ = quantile.run_one_bit(source, None, 5, methods, 0.4, 0.01, delta, 10**4, 2)
        assert (actual.arm_pulls.values.tolist(), actual.answer, actual.rounds) == (pulls.tolist(), answer, round_count)
    if search == "auto":
        is_walk = create_process(algorithm, EASY_QUANTILE_ARMS).learner.schedule.plans.steps[:4, 1:] > 0
        assert 0 < is_walk.mean() < 1, "the first rounds must use both methods"


@pytest.mark.usefixtures("float64")
def test_matched_quantile_matches_reference():
    """The reference receives the same order statistics."""
    algorithm, distributions = jb.MatchedQuantile(0.4, 0.02, 0.1, 2, resolution=2), cases.QUANTILE_B.arms.validate()
    data = identify_best_arm(algorithm, cases.QUANTILE_B.arms)

    @jax.jit
    def compare_order_statistics(run, time, ranks, sample_size, thresholds):
        draws = RandomStream.from_key(jb.run_key(SEED, run), "environment").select_round(time)
        is_at_most = FullFeedback(distributions, draws, False).sample_order_statistics(
            jnp.broadcast_to(jnp.array(ranks, float)[:, None], (2, 5)), jnp.full(5, sample_size, float)
        )
        return jax.vmap(lambda threshold: is_at_most(jnp.full((2, 5), threshold)))(thresholds)

    for run in range(data.sizes["run"]):

        def source(time, *arguments, run=run):
            return np.asarray(compare_order_statistics(run, np.int32(time), *arguments))

        pulls, answer, round_count = quantile.run_matched(source, 5, 0.4, 0.02, 0.1, 2, 2)
        actual = data.isel(run=run)
        assert (actual.arm_pulls.values.tolist(), actual.answer, actual.rounds) == (pulls.tolist(), answer, round_count)
    assert len(np.unique(data.pulls)) > 1


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("algorithm", "run_reference"),
    [
        (jb.QPAC(0.7, 0.1, slack=0.03), lambda rewards: quantile.run_qpac(rewards, 0.7, 0.1, 0.03)),
        (
            jb.QLUCB(0.7, 0.1, slack=0.03),
            lambda rewards: quantile.run_qlucb(rewards, 0.7, 0.1, 0.03, quantile.compute_stitched_radius),
        ),
        mark_slow(
            jb.QLUCB(0.4, radius="dkw"),
            lambda rewards: quantile.run_qlucb(rewards, 0.4, 0.05, 0, quantile.compute_dkw_radius),
        ),
        mark_slow(jb.QPAC(0.06), lambda rewards: quantile.run_qpac(rewards, 0.06, 0.05, 0)),
    ],
    ids=["QPAC", "QLUCB", "QLUCB, DKW", "QPAC, low quantile"],
)
def test_qpac_and_qlucb_match_reference(algorithm, run_reference):
    instances = [ARMS_WITH_ATOMS, TIED_ARMS] if algorithm.quantile > 0.1 else [arms.Uniform([0, 0.03, 0.01], 1)]
    for distributions in instances:
        assert_matches_reference(identify_best_arm(algorithm, distributions, 4), distributions, run_reference)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("budget", [2, 3, 101, 512, 1000])
def test_qlucb_stops_exactly_at_the_budget(budget):
    data = identify_best_arm(jb.QLUCB(0.7), ARMS_WITH_ATOMS, budget=budget)
    assert ((data.pulls == budget) & (data.status == jb.Status.BUDGET) & (data.bits == 32 * budget)).all()


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.usefixtures("float64")
def test_qlucb_matches_reference_after_its_windows_grow(monkeypatch):
    monkeypatch.setattr("jaxbandits.algorithms.quantile.sequential._INITIAL_CAPACITY", 512)
    capacities, grow_capacity = [], SequentialLearner.grow_capacity
    monkeypatch.setattr(
        SequentialLearner, "grow_capacity", lambda self, size: capacities.append(size) or grow_capacity(self, size)
    )
    distributions = arms.Uniform([0, 0.025, -0.2], [1, 1.025, 0.8])
    data = identify_best_arm(jb.QLUCB(radius="dkw"), distributions, 3)
    assert set(capacities) == {2048}
    assert_matches_reference(
        data, distributions, lambda rewards: quantile.run_qlucb(rewards, 0.5, 0.05, 0, quantile.compute_dkw_radius)
    )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("q", "distributions"),
    [
        (0.6, mix_with_shared_atoms(arms.Uniform([0, 0.5, 0.1] + [0] * 8, [2, 3, 2] + [1] * 8))),
        (0.1, mix_with_shared_atoms(arms.Uniform(np.array([3, 9, 0, 7, 1, 8, 10, 2, 6, 4, 5]) / 10, 2), 0.0)),
    ],
    ids=["atoms", "continuous"],
)
def test_quantile_elimination_matches_reference_and_budgets_whole_rounds(q, distributions):
    """With 11 arms, only a part of a block is tested at once."""
    data = identify_best_arm(jb.QuantileElimination(q), distributions, 2)
    assert_matches_reference(data, distributions, lambda rewards: quantile.run_elimination(rewards, q, 0.05))
    assert (identify_best_arm(jb.QuantileElimination(q), distributions, 2, budget=120).arm_pulls == 10).all()


def test_every_identifier_has_a_case():
    algorithms = components.find_components("algorithm")
    assert {name for name, cls in algorithms.items() if issubclass(cls, QuantileIdentifier)} == set(BEST_ARM_CASES)


@pytest.mark.parametrize("name", [name if name == "OneBitQuantile" else mark_slow(name) for name in BEST_ARM_CASES])
def test_results_are_independent_of_batching_and_new_values_do_not_recompile(name, monkeypatch, compilations):
    algorithm = BEST_ARM_CASES[name]
    expected = identify_best_arm(algorithm, EASY_QUANTILE_ARMS, 16)
    assert (expected.status == jb.Status.FOUND).all()
    assert (expected.answer == 1).all()

    compilations.clear()
    shifted = identify_best_arm(algorithm, EASY_QUANTILE_ARMS, 16, first_run=8, budget=2 * 10**6)
    other_arms = EASY_QUANTILE_ARMS.replace(loc=[0, 0.1, 0.2, 0.3, 0.9])
    identify_best_arm(algorithm.replace(delta=0.04, quantile=0.55), other_arms, 16, seed=1)
    assert not compilations

    assert_datasets_close(shifted.isel(run=slice(8)), expected.isel(run=slice(8, 16)))
    gpu_data = run_gpu_program(monkeypatch, algorithm, EASY_QUANTILE_ARMS, 16, run=identify_best_arm)
    assert_datasets_close(gpu_data, expected)
    assert not find_cuda_custom_calls(create_process(algorithm, EASY_QUANTILE_ARMS))


def test_one_bit_quantile_warns_about_a_small_budget_and_never_exceeds_it():
    with pytest.warns(UserWarning, match="rounds, which exceed budget=300,000"):
        data = identify_best_arm(jb.OneBitQuantile(), cases.QUANTILE_B.arms, 256, budget=300_000, tile=8)
    assert data.pulls.max() <= 300_000
    assert set(data.status.values) == set(jb.Status)


@pytest.mark.slow
def test_single_arm_is_returned_without_pulls():
    algorithms = {"one bit": jb.OneBitQuantile(), "QLUCB": jb.QLUCB()}
    data = jb.identify(algorithms, jb.Environment(arms.Constant(0.5)), runs=1).data
    assert (data.pulls.sum(), data.status.max(), data.correct.min()) == (0, jb.Status.FOUND, 1)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("algorithm_class", [jb.OneBitQuantile, jb.MatchedQuantile])
def test_invariants_and_lemmas_hold_on_random_instances_with_atoms(algorithm_class, monkeypatch):
    generator, spacing = np.random.default_rng(0), 0.025
    for q in [0.05, 0.3, 0.5, 0.9] * 2:
        atom_weights = generator.uniform(0, 0.5, 4)
        atoms, low, high = (generator.uniform(*limits, 4) for limits in ((0, 1), (0, 0.4), (0.6, 1)))
        mixture = mix_with_one_atom(atoms, atom_weights, low, high)
        algorithm = algorithm_class(q, epsilon=2 * spacing, delta=0.3)
        states, have_searches_succeeded = record_rounds(algorithm, mixture)

        # These invariants hold in every run.
        assert (np.diff(states.lower, axis=1) >= 0).all()
        assert (np.diff(states.upper, axis=1) <= 0).all()
        assert (np.diff(states.active.astype(int), axis=1) <= 0).all()
        assert states.active.any(2).all()
        assert (states.total_pulls.exact() == states.stopping.arm_pulls.exact().sum(2)).all()
        assert have_searches_succeeded.mean() >= 1 - algorithm.delta

        # The paper's lemmas hold in the runs in which every search succeeded.
        states = jax.tree.map(lambda leaf, mask=have_searches_succeeded: leaf[mask], states)
        gaps, first_width = theory.quantile_gaps(algorithm, mixture), min(q, 1 - q)
        is_pulled = np.diff(states.stopping.arm_pulls.exact(), axis=1, prepend=0) > 0
        widths = first_width / 2.0 ** np.arange(ROUND_COUNT)[:, None]
        lower, upper = spacing * states.lower, spacing * states.upper
        assert (lower <= mixture.quantile(q) + 1e-12).all()
        assert (upper >= mixture.upper_quantile(q) - 1e-12).all()
        assert (lower >= np.maximum(mixture.upper_quantile(q - widths), 0) - spacing - 1e-12)[is_pulled].all()
        assert (upper <= np.minimum(mixture.quantile(np.minimum(q + widths, 1)), 1) + spacing + 1e-12)[is_pulled].all()
        assert states.stopping.is_found[:, -1].all()
        assert gaps.acceptable[states.stopping.answer[:, -1]].all()
        assert (is_pulled.sum(1) <= np.floor(np.log2(first_width / np.maximum(gaps.arms, gaps.instance))) + 2).all()
        # The gaps of a mixture are expensive, so the bound reuses them.
        monkeypatch.setattr("jaxbandits.theory.quantile.quantile_gaps", lambda *_, gaps=gaps: gaps)
        assert states.total_pulls.exact().max() <= theory.quantile_upper_bound(algorithm, mixture)


@pytest.mark.optimized
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("values", "answer", "lower", "upper"),
    [
        ([0.32, 0.72, 0.32, 0.12], 1, [6, 14, 6, 2], [7, 15, 7, 3]),
        (0, 0, [0] * 4, [0] * 4),
        (1, 0, [19] * 4, [20] * 4),
    ],
)
def test_constant_arms_give_exact_intervals_in_one_round(values, answer, lower, upper):
    states, _ = record_rounds(jb.OneBitQuantile(0.5, 0.1, 0.05), mix_with_one_atom(values, 1))
    state = jax.tree.map(lambda leaf: leaf[0, -1], states)
    assert (state.stopping.is_found, state.stopping.answer, state.round_count) == (True, answer, 1)
    assert (state.lower.tolist(), state.upper.tolist()) == (lower, upper)
    # Both levels, 0.25 and 0.75, need the same number of pulls.
    plans = [
        quantile.plan_search(method, 22, 0.25, 0.25, 0.05 * 0.5 / 8) for method in (quantile.WALK, quantile.BISECT)
    ]
    assert state.total_pulls.exact() == 4 * 2 * min(plan[4] for plan in plans)


@pytest.mark.optimized
@pytest.mark.usefixtures("float64")
def test_identical_arms_stop_within_the_tolerance():
    algorithm, distributions, answers = jb.OneBitQuantile(epsilon=0.1), mix_with_one_atom(0, 0), set()
    for first_run in range(0, 512, RUN_COUNT):
        states, _ = record_rounds(algorithm, distributions, first_run)
        assert states.stopping.is_found[:, -1].all()
        assert states.round_count.max() <= 6
        answers.update(states.stopping.answer[:, -1])
    assert answers == {0, 1, 2, 3}


def test_unsolvable_instance_warns_and_pull_counts_do_not_overflow(tmp_path):
    algorithms = {"walk": jb.OneBitQuantile(epsilon=0.1, search="walk")}
    with pytest.warns(UserWarning, match="'walk': this instance is unsolvable"):
        result = jb.identify(algorithms, jb.Environment(arms.Bernoulli([0.5, 0.5])), runs=64, tile=8)
    data = result.data.isel(algorithm=0)
    data = data.isel(run=data.searches_good == 1)
    assert data.sizes["run"] >= 60
    assert (data.status == jb.Status.BUDGET).all()
    expected_pulls = sum(
        2 * quantile.plan_search(quantile.WALK, 22, 0.5 + sign * 0.5**t, 0.5**t, 0.05 * 0.5 ** (t + 1))[4]
        for t in range(2, 2 + data.rounds.max().item())
        for sign in (-1, 1)
    )
    assert (data.pulls == expected_pulls).all()
    assert 10**15 / 5 < expected_pulls <= 10**15

    result.save(tmp_path / "result.nc")
    loaded = jb.load(tmp_path / "result.nc")
    assert loaded.data.identical(result.data)
    assert np.isnan(loaded.summary()["mean"].item())
    assert "≥" in str(loaded)
    assert loaded.plot().axes[0].lines[0].get_ydata().max() == (result.data.status == jb.Status.FOUND).mean()


@pytest.mark.slow
def test_pulls_depend_only_on_the_cdf_between_zero_and_upper():
    def count_pulls(upper, low_outlier, high_outlier):
        uniforms = arms.Uniform(np.array([0, 0.1, 0.2]) * upper, upper)
        mixture = arms.Mixture([arms.Constant(low_outlier), uniforms, arms.Constant(high_outlier)], [0.2, 0.6, 0.2])
        return identify_best_arm(jb.OneBitQuantile(0.5, 0.02 * upper, 0.05, upper), mixture, 64).arm_pulls

    expected = count_pulls(1, -1, 2)
    assert len(np.unique(expected, axis=0)) > 1
    np.testing.assert_array_equal([count_pulls(1024, -1024, 2048), count_pulls(1, -1e6, 1e9)], [expected] * 2)


def sample_easy_arm(key, arm):
    locations, scales = jnp.asarray(EASY_QUANTILE_ARMS.loc), jnp.asarray(EASY_QUANTILE_ARMS.scale)
    return locations[arm] + scales[arm] * jax.random.cauchy(key)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "distributions"),
    [
        (jb.OneBitQuantile(epsilon=0.1, delta=0.5, search="bisect"), arms.Sampled(sample_easy_arm, 5)),
        (jb.OneBitQuantile(epsilon=0.1, delta=0.5, search="walk"), EASY_QUANTILE_ARMS),
        (jb.MatchedQuantile(epsilon=0.1, delta=0.5), EASY_QUANTILE_ARMS),
    ],
)
def test_pull_by_pull_equals_block_draws_in_distribution(algorithm, distributions):
    by_pull = identify_best_arm(algorithm, distributions, 400, pull_by_pull=True)
    by_block = identify_best_arm(algorithm, EASY_QUANTILE_ARMS, 4000)
    assert len(np.unique(by_pull.pulls)) > 1
    for name in "pulls", "rounds":
        assert stats.mannwhitneyu(by_pull[name], by_block[name]).pvalue > SIGNIFICANCE_LEVEL
    assert by_pull.correct.isnull().all() == isinstance(distributions, arms.Sampled)


@pytest.mark.slow
def test_sampled_arms_above_upper_cause_a_warning():
    with pytest.warns(UserWarning, match="in 2 runs the answer's quantile came out at 0 or at upper"):
        identify_best_arm(jb.OneBitQuantile(), arms.Sampled(lambda key, arm: 5 + jax.random.uniform(key), 2), 2)


@pytest.mark.parametrize(
    ("algorithm", "distributions"),
    [
        (jb.OneBitQuantile(epsilon=0.01, upper=2e6), arms.Gaussian(1e6 + np.array([0, 0.03]), 0.1)),
        (jb.OneBitQuantile(epsilon=1e-6), arms.Gaussian([0.001, 0.00102], 1)),
        (jb.OneBitQuantile(1 - 1e-7, upper=10), arms.Gaussian([0, 0.5], 1)),
        mark_slow(jb.QLUCB(), arms.Gaussian(1e7 + np.array([0, 0.1]), 0.1)),
    ],
    ids=["large offset", "tiny gap", "extreme quantile", "baseline"],
)
def test_instance_beyond_float32_resolution_runs_in_float64(algorithm, distributions):
    budget = 10**16 if isinstance(algorithm, jb.OneBitQuantile) else None
    with warnings.catch_warnings(action="ignore"):
        data = identify_best_arm(algorithm, distributions, 64, budget=budget, tile=8)
    assert data.attrs["precision"] == "float64"
    assert ((data.status == jb.Status.FOUND) & (data.answer == 1)).all()


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        (jb.OneBitQuantile(upper=0.5), {}, r"0.5-quantile of arm 1 is 0.9, outside \[0, upper=0.5\].*increase upper"),
        (jb.MatchedQuantile(0.1), {}, "outside.*shift the rewards"),
        (jb.OneBitQuantile(1), {}, "quantile must be finite, above 0, below 1"),
        (jb.QLUCB(0), {}, "quantile must be"),
        (jb.OneBitQuantile(delta=0), {}, "delta must be"),
        (jb.QPAC(delta=1), {}, "delta must be"),
        (jb.QPAC(0.9, slack=0.1), {}, r"quantile \+ slack below 1"),
        (jb.OneBitQuantile(epsilon=1), {}, "epsilon must be below upper"),
        (jb.OneBitQuantile(epsilon=1e-10), {}, r"below 2\^30"),
        (jb.OneBitQuantile(resolution=0), {}, "resolution must be"),
        (jb.OneBitQuantile(search="bayes"), {}, "search must be one of"),
        (jb.UCB(), {}, "identify needs an algorithm"),
        ({"a": {1: jb.QLUCB()}}, {}, "an entry for each instance"),
        (jb.QLUCB(), {"budget": 10**10}, "budget must be at most"),
        (jb.OneBitQuantile(), {"budget": 10**10, "pull_by_pull": True}, "budget must be at most"),
        (jb.QLUCB(), {"environment": jb.Environment(EASY_QUANTILE_ARMS, 3)}, "num_agents"),
        (
            jb.QLUCB(),
            {"environment": jb.Environment(arms.Sampled(lambda key, arm: jnp.log(arm - 1), 2))},
            "NaN for arm 0",
        ),
        (jb.QLUCB(), {"environment": jb.Environment(arms.Sampled(lambda key, arm: [0, 1][arm], 2))}, "traced arm"),
    ],
)
def test_identify_rejects_invalid_arguments(algorithm, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jb.identify(algorithm, **({"environment": jb.Environment(EASY_QUANTILE_ARMS)} | options))
