"""The score-function estimate of a gradient: the mean over the runs of the sum of advantage × score."""

import dataclasses
from collections.abc import Callable

import jax
import numpy as np

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import get_array_module
from jaxbandits.tuning.advantages import compute_advantages
from jaxbandits.tuning.estimate import Estimate
from jaxbandits.tuning.problem import Curves, Problem, Trial, TrialRunner
from jaxbandits.tuning.score import CONTROLS, SCORE, ScoreProbe

type ScoreSummer = Callable[[Trial, dict[str, Leaf]], dict[str, Leaf]]
"""`sum_weighted_scores`, bound to a problem and a seed."""

_MAX_RECORDED_COORDINATES = 16
"""With more coordinates, a `ScoreSummer` is used if there is one."""
_MAX_RECORDED_ENTRIES = 2**24
"""The maximum size of the scores [instance, run, time, coordinate] of one trial on the host."""


def estimate_by_scores(
    problem: Problem, trial: Trial, coordinate_count: int, run_trial: TrialRunner, sum_scores: ScoreSummer | None
) -> tuple[dict[str, Estimate], Curves]:
    """Return the gradient [coordinate] of each metric, and the curves of the runs.

    The scores are recorded with the metrics if they are small. Otherwise the runs are simulated a second time, once
    their advantages are known.

    Args:
        problem: The algorithm and environments.
        trial: One variant, with a `ScoreProbe`.
        coordinate_count: The length of the score.
        run_trial: Runs a trial of `problem`.
        sum_scores: Under a caller's `jit`, the second pass for many coordinates. It gives no standard errors.
    """
    assert isinstance(trial.probe, ScoreProbe)
    run_count, instance_count = trial.run_count, len(problem.environments)
    if run_count < 2:
        raise ValueError(f"runs must be at least 2 for a gradient, but is {run_count}")
    entries_per_run = instance_count * len(problem.get_recording_times(trial)) * coordinate_count
    chunk_size = max(1, _MAX_RECORDED_ENTRIES // entries_per_run)
    is_single_pass = run_count <= chunk_size if sum_scores is None else coordinate_count <= _MAX_RECORDED_COORDINATES
    first_pass = dataclasses.replace(trial, probe=dataclasses.replace(trial.probe, records_score=is_single_pass))

    curves = run_trial(first_pass)
    if CONTROLS not in curves:  # `tune` has reached invalid values.
        return dict.fromkeys(problem.metrics, Estimate(*np.full((2, coordinate_count), np.nan))), curves
    xp = get_array_module(curves)
    costs = xp.stack([curves[metric][0] for metric in problem.metrics], -1)
    with jax.default_matmul_precision("highest"):
        weights = compute_advantages(costs, curves[CONTROLS][0]) / instance_count

    if is_single_pass:
        samples = _weight_scores(weights, curves[SCORE][0])
    elif sum_scores is not None:
        sums = sum_scores(first_pass, {metric: weights[..., index] for index, metric in enumerate(problem.metrics)})
        return {metric: Estimate(sums[metric] / run_count, sums[metric] * np.nan) for metric in problem.metrics}, curves
    else:
        samples = np.empty((run_count, len(problem.metrics), coordinate_count), np.float32)
        for start in range(0, run_count, chunk_size):
            start = min(start, run_count - chunk_size)  # Chunks of equal size share a compilation.
            chunk = dataclasses.replace(trial, first_runs=trial.first_runs + start, run_count=chunk_size)
            rows = slice(start, start + chunk_size)
            samples[rows] = _weight_scores(weights[:, rows], run_trial(chunk)[SCORE][0])
    return {metric: Estimate.from_samples(samples[:, index]) for index, metric in enumerate(problem.metrics)}, curves


def _weight_scores(weights: Leaf, cumulative_scores: Leaf) -> Leaf:
    """Return each run's gradient [run, metric, coordinate], given arrays [instance, run, time, ...]."""
    xp = get_array_module(weights, cumulative_scores)
    # Summation by parts, which spares a pass over the larger array.
    differences = -xp.diff(weights, axis=2, append=xp.zeros_like(weights[:, :, :1]))
    with jax.default_matmul_precision("highest"):
        return (differences.mT @ cumulative_scores).sum(0)
