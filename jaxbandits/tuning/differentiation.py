"""The gradient with respect to the values of parameters, which `expected` and `gradient` share."""

import dataclasses
import functools

import numpy as np

from jaxbandits.core.types import Leaf
from jaxbandits.core.user_warnings import warn_user
from jaxbandits.core.validation import get_array_module, is_traced
from jaxbandits.ops.random import split_seed
from jaxbandits.simulation.options import JobOptions
from jaxbandits.tuning.backpropagation import sum_weighted_scores
from jaxbandits.tuning.estimate import Estimate
from jaxbandits.tuning.estimation import GradientEstimate, estimate_gradients, uses_score_function
from jaxbandits.tuning.host_trial import run_host_trial
from jaxbandits.tuning.inline_trial import run_inline_trial
from jaxbandits.tuning.parameters import Parameter, ParameterSpace
from jaxbandits.tuning.problem import Problem, TrialRunner

DEFAULT_RUNS = 1024
DEFAULT_SMOOTHING = 0.1
_MAX_FRAME_COUNT, _MAX_PAIR_COUNT = 32, 256


def select_trial_runner(problem: Problem, seed: Leaf, options: JobOptions) -> TrialRunner:
    """Run trials on the host if all values are concrete, and otherwise inside the caller's trace."""
    if _is_concrete(problem, seed):
        return functools.partial(run_host_trial, problem, options=dataclasses.replace(options, seed=seed))
    if options.backend == "cuda":
        raise ValueError('backend="cuda" cannot run inside jax.jit or jax.vmap; use "auto", or call expected outside')
    return functools.partial(run_inline_trial, problem, seed=seed)


def differentiate_problem(
    problem: Problem,
    space: ParameterSpace,
    seed: Leaf,
    options: JobOptions,
    smoothing: float,
    warns_if_zero: bool = True,
) -> GradientEstimate:
    """Return the gradients with respect to the values of the parameters. They are NaN on a bound."""
    # The score function perturbs nothing, so a parameter without a declared range may be 0.
    space = ParameterSpace(
        [
            Parameter.from_field(entry.field_ref, entry.name, keeps_sign=False)
            if uses_score_function(problem, entry)
            else entry
            for entry in space.parameters
        ]
    )
    center, is_concrete = np.zeros(space.coordinate_count), _is_concrete(problem, seed)
    if is_concrete:
        problem.validate(seed, options.run_count)
        for parameter in space.parameters:
            parameter.validate_interior()

    def get_frame_count(dimension: int) -> int:
        return int(np.clip(min(options.run_count, _MAX_PAIR_COUNT) // dimension, 2, _MAX_FRAME_COUNT))

    estimate = estimate_gradients(
        problem,
        space,
        center,
        select_trial_runner(problem, seed, options),
        seed_words=seed if is_traced(seed) else split_seed(seed),
        run_count=options.run_count,
        smoothing=smoothing,
        get_frame_count=get_frame_count,
        sum_scores=None if is_concrete else functools.partial(sum_weighted_scores, problem, seed=seed),
    )
    if warns_if_zero and is_concrete and not any(np.any(value) for value in estimate.gradients.values()):
        warn_user(
            f"no run changed with {', '.join(parameter.name for parameter in space.parameters)}, so the gradient is 0; "
            "if that is unexpected, increase runs or smoothing"
        )
    jacobian = space.compute_jacobian(center)
    jacobian = get_array_module(jacobian).where(jacobian == 0, np.nan, jacobian)
    gradients = {
        metric: Estimate(mean / jacobian, standard_error / abs(jacobian))
        for metric, (mean, standard_error) in estimate.gradients.items()
    }
    return estimate._replace(gradients=gradients)


def _is_concrete(problem: Problem, seed: Leaf) -> bool:
    return not is_traced(list(problem.roots.values()), seed)
