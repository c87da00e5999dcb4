"""Invariants of the epoch algorithms, and of steps that cover many rounds."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandits as jb
from jaxbandits import adversaries
from jaxbandits.ops import CompensatedSum, RandomStream, Tally
from tests import cases
from tests.helpers import (
    SIGNIFICANCE_LEVEL,
    assert_mean,
    create_bernoulli_environment,
    simulate_final_values,
)

MEANS = np.array([0.9, 0.6, 0.5, 0.2])
RUN_COUNT, STEP_COUNT = 16, 40


def run_noise_free_epochs(algorithm, environment, horizon):
    """Return each epoch's length and probabilities, and the regret, if pulls and rewards equal their expectations."""
    process = jb.Simulation(algorithm, environment, horizon).process
    algorithm, spec, gaps = process.algorithm, process.instance.spec, np.asarray(process.instance.gaps)

    @jax.jit
    def start_next_epoch(epoch):
        expected_samples = Tally(epoch.expected_pulls, CompensatedSum(epoch.expected_pulls * MEANS[None]))
        memory = algorithm.update_memory(epoch.replace(seen=expected_samples), spec)
        return algorithm._start_epoch(memory, epoch.number + 1, epoch.end, spec)

    epoch = jax.jit(lambda: algorithm.init(spec, RandomStream.from_key(jb.run_key(0, 0), "")))()
    lengths, probabilities, regret = [], [], 0
    while (start := np.asarray(epoch.start).item()) < horizon:
        lengths.append(np.asarray(epoch.end).item() - start)
        probabilities.append(np.asarray(epoch.probabilities))
        regret += min(lengths[-1], horizon - start) * (probabilities[-1] * gaps).sum()
        epoch = start_next_epoch(epoch)
    return lengths, probabilities, regret


@pytest.mark.parametrize(
    ("algorithm", "arm_sets", "horizon", "expected_lengths", "number", "expected_probabilities", "expected_regret"),
    [
        (
            jb.DRAA(lam=25),
            [[1, 1, 1, 0], [0, 1, 1, 1]],
            8500,
            [100, 400, 1600, 6400],
            2,
            [[0.993931, 0.003986, 0.002083, 0], [0, 0.986292, 0.011056, 0.002652]],
            44.4753,
        ),
        (
            jb.BARBAR(lam=25),
            [[1] * 4],
            2000,
            [100, 362, 986, 2132],
            3,
            [[0.405725, 0.351087, 0.186487, 0.0567]],
            415.9655,
        ),
        (
            jb.MABARBAT(lam=25),
            [[1] * 4] * 2,
            2000,
            [50, 200, 800, 3200],
            3,
            [[0.580251, 0.25, 0.13207, 0.037679]] * 2,
            465.0268,
        ),
    ],
    ids=["DRAA", "BARBAR", "MA-BARBAT"],
)
def test_noise_free_epochs_match_expected_values(
    algorithm, arm_sets, horizon, expected_lengths, number, expected_probabilities, expected_regret
):
    environment = create_bernoulli_environment(MEANS, arm_sets=arm_sets)
    lengths, probabilities, regret = run_noise_free_epochs(algorithm, environment, horizon)
    assert lengths == expected_lengths
    np.testing.assert_allclose(probabilities[number - 1], expected_probabilities, atol=2e-6)
    assert regret == pytest.approx(expected_regret, rel=1e-5)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0))
def _scan_steps(simulation, run):
    key = jb.run_key(0, run)

    def step(state, _):
        next_state, info = simulation.step(state, key)
        return next_state, (state.learner, next_state.time, info)

    final_state, outputs = jax.lax.scan(step, simulation.init(key), length=STEP_COUNT)
    return final_state.done, outputs


def record_epoch_steps(algorithm, environment, horizon):
    """Return the `EpochState` before each multi-round step, the time after it, and its info, as [run, step, ...]."""
    simulation = jb.Simulation(algorithm, environment, horizon, round_by_round=False)
    is_done, outputs = jax.tree.map(np.asarray, _scan_steps(simulation, np.arange(RUN_COUNT)))
    assert is_done.all()
    return outputs


def compute_draa_epoch_ends(multiplier, horizon, epoch_count):
    """Return the ends of the epochs for 5 agents and 10 arms with 3 holders each."""
    lam = multiplier * np.log(8 * 10 * 5 * np.log(horizon) / 0.1)
    return np.ceil(lam * 10 / 3 * 4.0 ** np.arange(epoch_count)).cumsum()


def test_draa_probabilities_are_normalized_and_epoch_lengths_ignore_corruption():
    environment = cases.create_corruption_b(True).replace(adversary=adversaries.Flip(3000, 0.3))
    epochs, _, _ = record_epoch_steps(jb.DRAA(4), environment, 2 * 10**9)
    probabilities, arm_sets = epochs.probabilities, environment.arm_sets
    np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-6)
    assert ((probabilities > 0) == arm_sets).all()
    np.testing.assert_allclose(probabilities[:, 0], np.broadcast_to(arm_sets / 6, (RUN_COUNT, 5, 10)), rtol=1e-6)
    inactive_totals = np.where(probabilities < probabilities.max(-1, keepdims=True), probabilities, 0).sum(-1)
    assert (inactive_totals <= 4.0 ** -epochs.number[..., None] * (1 + 1e-6)).all()
    np.testing.assert_allclose(np.unique(epochs.end)[:12], compute_draa_epoch_ends(4, 2e9, 12), rtol=1e-6)


def test_one_step_covers_a_whole_epoch():
    _, times, infos = record_epoch_steps(jb.DRAA(4), cases.create_corruption_b(True, 0), 1000)
    expected_times = [*compute_draa_epoch_ends(4, 1000, 2), 1000, 1000]
    assert (times[:, :4] == expected_times).all()
    assert (infos.rounds[:, :4] == np.diff(expected_times, prepend=0)[:, None]).all()
    np.testing.assert_array_equal(infos.pulls.sum(-1), infos.rounds)


@pytest.mark.slow
def test_barbar_plans_a_uniform_epoch_after_an_erased_epoch():
    """The first epoch has 100 rounds. The second then has the maximum length that Lemma 2 of the paper allows."""
    environment = create_bernoulli_environment(MEANS, adversary=adversaries.Erase(0, 100))
    epochs, _, _ = record_epoch_steps(jb.BARBAR(lam=25), environment, 10**6)
    lengths, numbers = (epochs.end - epochs.start)[..., 0], epochs.number[..., 0]
    assert (lengths[numbers == 2] == 400).all()
    assert (epochs.probabilities[numbers == 2] == 0.25).all()
    assert ((lengths >= 25 * 4.0 ** (numbers - 1)) & (lengths <= 100 * 4.0 ** (numbers - 1))).all()


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
def test_estimation_lemmas_hold_with_the_theoretical_multipliers():
    """Each lemma allows a failure probability of 0.1, but the multipliers are so conservative that no run fails."""
    epochs, _, _ = record_epoch_steps(jb.BARBAR(jb.BARBAR.THEORY), create_bernoulli_environment(MEANS), 10**9)
    gaps, has_estimates = MEANS.max() - MEANS, epochs.number[..., 0] > 1
    resolutions, estimates = 2.0 ** (1 - epochs.number[has_estimates]), epochs.memory[has_estimates][:, 0]
    assert ((gaps / 2 - 0.75 * resolutions <= estimates) & (estimates <= 2 * (gaps + resolutions))).all()

    environment = create_bernoulli_environment(MEANS, num_agents=8)
    epochs, _, _ = record_epoch_steps(jb.DRAA(jb.DRAA.THEORY), environment, 2 * 10**9)
    assert epochs.number[:, :3].tolist() == [[1, 2, 3]] * RUN_COUNT
    assert (abs(epochs.memory.means[:, 1:3] - MEANS) <= epochs.memory.gaps[:, :2, 0] / 16).all()


@pytest.mark.slow
def test_draa_estimators_are_unbiased_and_agree_on_equal_arm_sets():
    algorithms = {name: jb.DRAA(lam=30, estimator=name) for name in ("weighted", "naive")}
    environments = [
        create_bernoulli_environment(MEANS, arm_sets=arm_sets)
        for arm_sets in ([[1, 1, 1, 1], [0, 1, 0, 1]], np.ones((2, 4)))
    ]
    metrics = {"estimates": lambda snapshot: snapshot.learner.memory.means}
    estimates = jb.simulate(
        algorithms, environments, horizon=120, runs=63, record="final", metrics=metrics
    ).data.estimates
    for algorithm_index, arm in np.ndindex(2, 4):
        assert_mean(estimates[algorithm_index, 0, :, -1, arm], MEANS[arm])
    assert not np.allclose(estimates[0, 0], estimates[1, 0])
    np.testing.assert_allclose(estimates[0, 1], estimates[1, 1], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "adversary"),
    [
        (jb.BARBAR(), adversaries.Flip(40, 0.3, budget=900, victims=[0, 2, 3])),
        (jb.RepairedDRAA(0.5), adversaries.Suppress(budget=333)),
        (jb.DRAA(1), adversaries.Flip(100, 0.4)),
        (jb.CBARC(1), adversaries.Lure(budget=400)),
        (jb.MABARBAT(), adversaries.Erase(30, 200)),
        (jb.CooperativeTsallisINF(), adversaries.Flip(50, 0.1, budget=500)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_multi_round_steps_equal_single_rounds_in_distribution(algorithm, adversary):
    environment = cases.create_corruption_b(not algorithm.needs_equal_arm_sets).replace(adversary=adversary)
    options = {"horizon": 1500, "runs": 2048, "record": [150, 600]}
    by_epoch = jb.simulate(algorithm, environment, round_by_round=False, **options).data
    by_round = jb.simulate(algorithm, environment, round_by_round=True, **options).data
    for name in "regret", "corruption", "messages":
        for index in range(3):
            assert stats.ks_2samp(by_epoch[name][0, :, index], by_round[name][0, :, index]).pvalue > SIGNIFICANCE_LEVEL
    final_regret = by_round.regret[0, :, -1].values
    assert_mean(by_epoch.regret[0, :, -1], final_regret.mean(), stats.sem(final_regret))
    assert (by_epoch.agent_pulls == 1500).all()
    assert max(by_epoch.corruption.max(), by_round.corruption.max()) <= (adversary.budget or np.inf)


@pytest.mark.slow
def test_counts_are_exact_over_a_billion_rounds():
    environment = cases.create_corruption_b(True).replace(adversary=adversaries.Flip(10**9, budget=2**32 + 7))
    data = simulate_final_values(jb.RepairedDRAA(), environment, 10**9)
    assert (data.agent_pulls == 10**9).all()
    assert (data.corruption == 2**32 + 7).all()


@pytest.mark.slow
def test_theoretical_multipliers_never_finish_the_first_epoch_and_warn():
    environment = cases.create_corruption_a(False, seed=0)
    algorithms = {"DRAA": jb.DRAA(jb.DRAA.THEORY), "BARBAR": jb.BARBAR(jb.BARBAR.THEORY)}
    with pytest.warns(UserWarning, match="first epoch outlasts the horizon in 100%") as caught_warnings:
        data = simulate_final_values(algorithms, environment, 150_000, 64)
    assert len(caught_warnings) == 2
    assert not data.messages.any()
    means = environment.arms.means.draw()
    for regret in data.regret:
        assert_mean(regret, 1_500_000 * (means.max() - means.mean()))


def test_co_ucb_with_one_agent_equals_ucb():
    algorithms = {"CO-UCB": jb.COUCB(), "UCB": jb.UCB(clock="round")}
    data = simulate_final_values(algorithms, create_bernoulli_environment(MEANS), 300)
    np.testing.assert_array_equal(data.arm_pulls[0], data.arm_pulls[1])
    assert not data.messages.any()


@pytest.mark.parametrize(
    ("algorithm", "components", "message"),
    [
        (jb.CBARC(), {"arm_sets": np.eye(2)}, "same arms"),
        (jb.MABARBAT(), {"arm_sets": np.eye(2)}, "same arms"),
        (jb.DRAA(), {"graph": np.zeros((2, 2))}, "not complete"),
        (jb.COUCB(), {"graph": np.zeros((2, 2))}, "complete graph"),
        (jb.BARBAR(), {"activity": jb.activity.Random(0.5)}, "every round"),
        (jb.CooperativeTsallisINF(), {"arms": jb.arms.Gaussian([0, 1])}, r"rewards in \[0, 1\]"),
        (jb.DRAA(0), {}, "DRAA.multiplier"),
        (jb.DRAA(estimator="plain"), {}, "DRAA.estimator"),
        (jb.COAAE(-1), {}, "COAAE.alpha"),
    ],
)
def test_simulation_rejects_invalid_arguments(algorithm, components, message):
    with pytest.raises(ValueError, match=message):
        jb.Simulation(algorithm, create_bernoulli_environment([0.4, 0.6]).replace(**components), 10)
