"""The weights of the scores: each run's remaining cost, minus a regression on its control variates.

The regression goes backward through the intervals. The target of an interval is its cost plus the remaining cost, from
which the noise of the later intervals has been removed. The predictors are the state features at its start and its own
noise terms. Its choice noise is correlated with its score, so that term is removed only for the earlier intervals.

The runs are divided into folds, and each fold's coefficients are fitted to the other folds. They are therefore
independent of the scores that they multiply, which keeps the gradient unbiased for any number of runs from 2 on.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import get_array_module, is_traced
from jaxbandits.tuning.controls import STATE_FEATURE_COUNT

_FOLD_COUNT, _MAX_TRAINING_RUNS = 8, 4096
_MIN_RIDGE, _RIDGE_RUNS = 1e-3, 8
"""With n training runs, the ridge is `_MIN_RIDGE + (_RIDGE_RUNS / n)^2`, relative to each predictor's variance."""
_PRIOR_RUNS = 3
"""The ridge also has the weight of this many runs with the predictor's mean variance over all intervals.

Late in a run of a nearly greedy policy, a predictor is almost 0 in most runs. Without this term, its coefficient would
be fitted to those runs, and would multiply the variance of the rare run that is still exploring.
"""


class _Fit(NamedTuple):
    """A linear regression for each fold, instance and interval. The leading axes are omitted below."""

    predictor_means: Leaf
    """[1, control]."""
    target_means: Leaf
    """[1, metric]."""
    coefficients: Leaf
    """[control, metric]."""


def compute_advantages(costs: Leaf, controls: Leaf) -> Leaf:
    """Return the weight of the score of each interval between recording times, [instance, run, time, metric].

    Args:
        costs: The curves of the metrics, [instance, run, time, metric]. They need not be monotone.
        controls: The curves of `Controls.compute_values`, [instance, run, time, control].
    """
    xp, run_count = get_array_module(costs, controls), costs.shape[1]
    costs, controls = (xp.moveaxis(array, 2, 0) for array in (costs, controls))
    previous_costs, previous_controls = (xp.concatenate([0 * array[:1], array[:-1]]) for array in (costs, controls))
    is_state_feature = (np.arange(controls.shape[-1]) < STATE_FEATURE_COUNT)[None, None, None]
    predictors = xp.where(is_state_feature, previous_controls, controls - previous_controls)

    fold_count = min(_FOLD_COUNT, run_count)
    folds = np.arange(run_count) * fold_count // run_count
    subset = np.s_[:: math.ceil(run_count / _MAX_TRAINING_RUNS)]
    is_training = folds[subset][None] != np.arange(fold_count)[:, None]
    fits = _fit_backward((costs - previous_costs)[:, :, subset], predictors[:, :, subset], is_training)

    advantages = []
    for fold, runs in enumerate(np.split(np.arange(run_count), np.flatnonzero(np.diff(folds)) + 1)):
        fit, rows = _Fit(*(array[:, fold] for array in fits)), np.s_[:, :, runs[0] : runs[-1] + 1]
        baseline, reward_noise, choice_noise = _predict_terms(fit, predictors[rows])
        remaining_noise = xp.cumsum((reward_noise + choice_noise)[::-1], 0)[::-1] - choice_noise
        advantages.append(costs[rows][-1:] - previous_costs[rows] - baseline - remaining_noise)
    return xp.moveaxis(xp.concatenate(advantages, 2), 0, 2)


def _fit_backward(increments: Leaf, predictors: Leaf, is_training: np.ndarray) -> _Fit:
    """Return fits [time, fold, instance, ...] to arrays [time, instance, run, ...], given a mask [fold, run]."""
    xp = get_array_module(increments, predictors)

    weights = xp.asarray(is_training[:, None, :, None], float)
    first_moments, second_moments = (_average_runs(weights[None], predictors[:, None] ** power) for power in (1, 2))
    prior = _PRIOR_RUNS * xp.maximum(second_moments - first_moments**2, 0).mean(0)

    def fit_interval(remaining_costs: Leaf, interval: tuple[Leaf, Leaf]) -> tuple[Leaf, _Fit]:
        targets, interval_predictors = remaining_costs + interval[0][None], interval[1][None]
        fit = _fit_ridge(interval_predictors, targets, weights, prior)
        _, reward_noise, choice_noise = _predict_terms(fit, interval_predictors)
        return targets - reward_noise - choice_noise, fit

    remaining_costs = xp.zeros((len(is_training), *increments.shape[1:]))
    if is_traced(increments, predictors):
        return jax.lax.scan(fit_interval, remaining_costs, (increments, predictors), reverse=True)[1]
    fits = []
    for interval in zip(increments[::-1], predictors[::-1], strict=True):
        remaining_costs, fit = fit_interval(remaining_costs, interval)
        fits.append(fit)
    return _Fit(*map(np.stack, zip(*reversed(fits), strict=True)))


def _fit_ridge(predictors: Leaf, targets: Leaf, weights: Leaf, prior: Leaf) -> _Fit:
    """Regress `targets` on `predictors`, both [fold, instance, run, ...], and add `prior` to each predictor's ridge."""
    xp, run_count = get_array_module(predictors, targets), weights.sum(2, keepdims=True)
    predictor_means, target_means = _average_runs(weights, predictors), _average_runs(weights, targets)
    centered = weights * (predictors - predictor_means)
    # The second term keeps the rounding error of a constant predictor from being scaled up.
    scales = xp.sqrt(
        (centered**2).sum(2, keepdims=True) + 1e-6 * run_count * predictor_means**2 + 1e-12 * prior + 1e-24
    )
    normalized = centered / scales
    ridge = (_MIN_RIDGE + (_RIDGE_RUNS / run_count) ** 2 + prior / scales**2) * xp.eye(predictors.shape[-1])[None, None]
    solution = xp.linalg.solve(normalized.mT @ normalized + ridge, normalized.mT @ (targets - target_means))
    return _Fit(predictor_means, target_means, solution / scales.mT)


def _average_runs(weights: Leaf, values: Leaf) -> Leaf:
    """Return the mean [..., 1, column] of `values` [..., run, column] over the runs whose weight [..., run, 1] is 1."""
    return weights.mT @ values / weights.sum(-2, keepdims=True)


def _predict_terms(fit: _Fit, predictors: Leaf) -> tuple[Leaf, Leaf, Leaf]:
    """Return the baseline, and the parts of the cost that the reward noise and the choice noise explain."""
    centered = predictors - fit.predictor_means
    state, reward_noise, choice_noise = (
        centered[..., columns] @ fit.coefficients[..., columns, :]
        for columns in (np.s_[:STATE_FEATURE_COUNT], np.s_[STATE_FEATURE_COUNT:-1], np.s_[-1:])
    )
    return fit.target_means + state, reward_noise, choice_noise
