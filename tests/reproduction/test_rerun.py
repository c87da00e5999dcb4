import jax
import pytest
import xarray as xr

import jaxbandits as jb
from tests.helpers import create_bernoulli_environment, mark_slow

ENVIRONMENT = create_bernoulli_environment([0.4, 0.6])


def simulate_ucb(environment=ENVIRONMENT, exploration=2.0, **options):
    options = {"horizon": 200, "runs": 8, "record": 10, "tile": 8} | options
    return jb.simulate(jb.UCB(exploration), environment, **options)


def test_extended_result_is_identical_to_a_single_job(tmp_path):
    simulate_ucb(runs=1000, tile=None).save(tmp_path / "first.nc")
    xr.testing.assert_identical(jb.extend(tmp_path / "first.nc", 2000).data, simulate_ucb(runs=3000, tile=None).data)


def sample_two_or_three_arms(key):
    return create_bernoulli_environment([0.5, 0.2, 0.8][: 2 + int(jax.random.bernoulli(key, 0.1))])


@pytest.mark.parametrize(
    "run_job",
    [
        pytest.param(
            lambda **options: simulate_ucb(exploration=jb.Sweep([1, 2]), running_statistics=True, **options),
            id="running statistics",
        ),
        mark_slow(lambda **options: simulate_ucb(sample_two_or_three_arms, **options), id="sampled instances"),
        mark_slow(
            lambda **options: jb.identify(jb.OneBitQuantile(), jb.Environment(jb.arms.Cauchy([0.2, 0.7])), **options),
            id="identify",
        ),
        mark_slow(
            lambda **options: jb.frontier(jb.UCB(jb.Sweep([1, 2])), ENVIRONMENT, horizon=9, **options), id="frontier"
        ),
    ],
)
def test_run_ranges_merge_into_the_full_result_in_any_order(run_job):
    expected = run_job(runs=24)
    last, first, middle = (run_job(first_run=start, runs=count) for start, count in ((9, 15), (0, 1), (1, 8)))
    noncontiguous = jb.merge([last, first])
    for merged in (jb.merge([last, first, middle]), jb.extend(first, 23, tile=8), jb.merge([noncontiguous, middle])):
        assert (type(merged), merged.data.attrs) == (type(expected), expected.data.attrs)
        xr.testing.assert_allclose(merged.data, expected.data, rtol=1e-12)
    xr.testing.assert_allclose(jb.rerun(noncontiguous, tile=8).data, noncontiguous.data, rtol=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"first_run": 7}, "result 1 and result 2 both hold run 7"),
        ({"first_run": 8, "seed": 1}, "come from different jobs: seed was 0 and is now 1"),
        (
            {"first_run": 8, "environment": create_bernoulli_environment([0.4, 0.7])},
            r"means\[1\] was 0.6 and is now 0.7",
        ),
        ({"first_run": 8, "record": 4}, "the recording times"),
    ],
)
def test_merge_rejects_overlapping_runs_and_different_settings(changes, message):
    with pytest.raises(ValueError, match=message):
        jb.merge([simulate_ucb(), simulate_ucb(**changes)])


def test_extend_rejects_a_selection_and_a_changed_setting():
    with pytest.raises(ValueError, match="cannot extend a selection: the result has 1 of the job's 2 combinations"):
        jb.extend(simulate_ucb(exploration=jb.Sweep([1, 2])).sel(exploration=1), 8)
    with pytest.raises(TypeError, match="does not accept seed"):
        jb.extend(simulate_ucb(), 8, seed=1)


def test_rerun_of_a_file_requires_the_user_code(tmp_path):
    def sample_environment(key):
        return ENVIRONMENT

    result = simulate_ucb(sample_environment)
    result.save(tmp_path / "custom.nc")
    with pytest.raises(ValueError, match="user-defined 'sample_environment', and code in a result file is never"):
        jb.rerun(tmp_path / "custom.nc")
    for repeated in (jb.rerun(result), jb.rerun(tmp_path / "custom.nc", code=[sample_environment])):
        xr.testing.assert_identical(repeated.data, result.data)


def test_save_replaces_a_different_result_only_with_overwrite(tmp_path):
    path = tmp_path / "out.nc"
    for _ in range(2):
        simulate_ucb().save(path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        simulate_ucb(seed=1).save(path)
    assert jb.load(path).settings["seed"] == 0
    simulate_ucb(seed=1).save(path, overwrite=True)
    assert jb.load(path).settings["seed"] == 1
