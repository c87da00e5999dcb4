"""Estimating the gradients of a problem's expected metrics, with the estimator that suits each parameter."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import get_array_module
from jaxbandits.tuning.coupling import CouplingProbe
from jaxbandits.tuning.estimate import Estimate
from jaxbandits.tuning.parameters import Parameter, ParameterSpace
from jaxbandits.tuning.problem import Curves, Problem, Trial, TrialRunner
from jaxbandits.tuning.score import ScoreProbe, get_smooth_path
from jaxbandits.tuning.score_estimator import ScoreSummer, estimate_by_scores
from jaxbandits.tuning.smoothing import AntitheticPerturbations

_MAX_SMOOTHED_COORDINATES = 2048


class GradientEstimate(NamedTuple):
    """The gradients of all metrics with respect to the offsets of a `ParameterSpace`."""

    gradients: dict[str, Estimate]
    """[coordinate], by metric."""
    means: dict[str, Leaf]
    """The mean of each metric over the perturbed runs, or over the unperturbed runs if there are no others."""
    center_curves: Curves | None
    """The unperturbed runs, if the score-function estimator needed them."""
    sample_counts: np.ndarray
    """[coordinate]: the number of samples from which each standard error was computed."""


def get_final_values(curves: Curves, metric: str) -> Leaf:
    """Return a metric's final values [variant, run], averaged over the instances."""
    return curves[metric][..., -1].mean(1)


def uses_score_function(problem: Problem, parameter: Parameter) -> bool:
    """Return whether `parameter` lies in one of the `smooth_parameters` of the problem's policy."""
    return get_smooth_path(parameter.field_ref, problem.algorithm) is not None


def describe_estimator(problem: Problem, parameter: Parameter, smoothing: float | str) -> str:
    """Return the description of the estimator that a parameter gets."""
    if uses_score_function(problem, parameter):
        return "score function, unbiased"
    return f"smoothing, σ = {smoothing} on a {parameter.scale} scale"


def estimate_gradients(
    problem: Problem,
    space: ParameterSpace,
    center: np.ndarray,
    run_trial: TrialRunner,
    *,
    seed_words: Leaf,
    run_count: int,
    smoothing: float | np.ndarray,
    get_frame_count: Callable[[int], int],
    sum_scores: ScoreSummer | None = None,
) -> GradientEstimate:
    """Estimate the gradient by the score function for a policy's smooth parameters, and by smoothing for all others.

    Args:
        problem: The algorithm and environments.
        space: The parameters to differentiate by.
        center: The offsets [coordinate] at which to differentiate.
        run_trial: Runs a trial of `problem`.
        seed_words: The `split_seed` from which the smoothing directions are drawn.
        run_count: The number of runs at `center` for the score function. Smoothing takes twice as many around it.
        smoothing: σ, for each coordinate or for all.
        get_frame_count: Returns the number of frames of directions, given the number of smoothed coordinates.
        sum_scores: As for `estimate_by_scores`.
    """
    scored_flags = [uses_score_function(problem, parameter) for parameter in space.parameters]
    is_scored, sigmas = space.repeat_per_coordinate(scored_flags), np.broadcast_to(smoothing, len(center))
    estimates: dict[str, list[Estimate]] = {metric: [] for metric in problem.metrics}
    means, center_curves, sample_counts = {}, None, np.full(len(center), run_count)
    if (smoothed_count := (~is_scored).sum()) > _MAX_SMOOTHED_COORDINATES:
        raise ValueError(
            f"a gradient can have at most {_MAX_SMOOTHED_COORDINATES:,} entries outside a policy's smooth_parameters, "
            f"but has {smoothed_count:,}"
        )

    if is_scored.any():
        paths = (get_smooth_path(parameter.field_ref, problem.algorithm) for parameter in space.parameters)
        # Without `values`, all runs share one copy of the parameters.
        values = space.compute_values(center[None]) if center.any() else {}
        trial = Trial(values, np.zeros(1, int), run_count, ScoreProbe(tuple(filter(None, paths))))
        scored, center_curves = estimate_by_scores(problem, trial, int(is_scored.sum()), run_trial, sum_scores)
        jacobian = space.compute_jacobian(center)[np.flatnonzero(is_scored)]
        for metric, (mean, standard_error) in scored.items():
            estimates[metric].append(Estimate(mean * jacobian, standard_error * abs(jacobian)))
            means[metric] = get_final_values(center_curves, metric).mean()

    if smoothed := np.flatnonzero(~is_scored).tolist():
        frame_count = sample_counts[smoothed] = get_frame_count(len(smoothed))
        perturbations = AntitheticPerturbations.from_seed(seed_words, len(smoothed), frame_count, run_count)
        columns = np.cumsum(~is_scored) - 1
        offsets = center[None] + perturbations.offsets[:, columns] * (sigmas * ~is_scored)[None]
        values = space.compute_values(offsets)
        if not center.any():
            values = {
                entry.field_ref.path: values[entry.field_ref.path]
                for entry in space.parameters
                if not uses_score_function(problem, entry)
            }
        curves = run_trial(Trial(values, perturbations.first_runs, perturbations.runs_per_pair, CouplingProbe()))
        for metric in problem.metrics:
            pair_means = perturbations.compute_pair_means(curves[metric][..., -1])
            samples = perturbations.compute_gradients(pair_means) / sigmas[None, smoothed]
            estimates[metric].append(Estimate.from_samples(samples))
            means[metric] = pair_means.mean()

    # The estimates list the scored coordinates first. Restore the order of `space`.
    order, xp = np.argsort(np.argsort(~is_scored, kind="stable")), get_array_module(estimates)
    gradients = {
        metric: Estimate(*(xp.concatenate(arrays)[order] for arrays in zip(*by_estimator, strict=True)))
        for metric, by_estimator in estimates.items()
    }
    return GradientEstimate(gradients, means, center_curves, sample_counts)
