"""Stochastic gradient descent on the offsets of parameters, followed by a line search around its end."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.types import PyTree
from jaxbandits.ops.random import split_seed
from jaxbandits.simulation.options import JobOptions
from jaxbandits.tuning.estimation import estimate_gradients, get_final_values
from jaxbandits.tuning.host_trial import run_host_trial
from jaxbandits.tuning.objective import Objective
from jaxbandits.tuning.parameters import ParameterSpace, is_integer
from jaxbandits.tuning.problem import Curves, Problem, Trial

if TYPE_CHECKING:
    import optax

_PAIRS_PER_STEP = 8
_MAX_STEP, _MAX_OFFSET = 1.5, 16.0
_MIN_INTEGER_SMOOTHING = 0.4
"""The minimum σ of an integer, in its own units. With less, both sides of a pair mostly round to the same value."""
_LINE_SEARCH_OFFSETS = np.outer(np.arange(16) / 25, [1, -1]).ravel()[1:]
"""0, ±0.04, ..., ±0.6. Epochs and thresholds make an objective jagged, and smoothing hides those local minima."""
_FINALIST_COUNT = 4


@dataclasses.dataclass
class GradientDescent:
    """The state of a search. Each trial has a new seed, but all draw their instances from `options.seed`."""

    problem: Problem
    space: ParameterSpace
    objective: Objective
    options: JobOptions
    offset_history: list[np.ndarray] = dataclasses.field(default_factory=list)
    """The offsets [coordinate] of each step."""
    metric_history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    """The means of the objective's metrics in each step."""
    total_run_count: int = 0
    _trial_count: int = 0
    _cost_gradient: np.ndarray | None = None

    def run_steps(
        self, optimizer: "optax.GradientTransformation | None", sigmas: np.ndarray, on_step: Callable[[], object]
    ) -> None:
        """Take one gradient step for each smoothing σ in `sigmas`, and call `on_step` after each estimate."""
        import optax  # Deferred, because importing it is slow.

        schedule = optax.cosine_decay_schedule(0.4, len(sigmas), alpha=0.1)
        optimizer = optax.with_extra_args_support(optimizer or optax.adam(schedule, b1=0.5, b2=0.95))
        offsets, run_count = np.zeros(self.space.coordinate_count), self.options.run_count
        state, compute_update = optimizer.init(jnp.asarray(offsets)), jax.jit(functools.partial(_update, optimizer))
        integer_mask = self.space.repeat_per_coordinate(is_integer(entry.field_ref) for entry in self.space.parameters)
        for sigma in sigmas:
            jacobian = self.space.compute_jacobian(offsets)
            min_sigmas = _MIN_INTEGER_SMOOTHING / np.maximum(abs(jacobian), _MIN_INTEGER_SMOOTHING)
            estimate = estimate_gradients(
                self.problem,
                self.space,
                offsets,
                self._run_trial,
                seed_words=split_seed(self._derive_trial_seed()),
                run_count=run_count,
                smoothing=np.maximum(sigma, min_sigmas * integer_mask),
                get_frame_count=lambda dimension: max(1, min(_PAIRS_PER_STEP, run_count) // dimension),
            )
            on_step()
            if np.isnan(list(estimate.means.values())).any():  # The values are invalid, so undo half of the step.
                offsets = (offsets + (self.offset_history[-1] if self.offset_history else 0)) / 2
                continue
            self.offset_history.append(offsets)
            self.metric_history.append({metric: float(estimate.means[metric]) for metric in self.objective.metrics})
            if self.objective.budget is not None:
                self._cost_gradient = estimate.gradients[self.objective.cost_metric].mean
            update, state = compute_update(state, offsets, *self.objective.compute_log_gradient(estimate))
            update = np.clip(np.nan_to_num(np.asarray(update, float)), -_MAX_STEP, _MAX_STEP)
            offsets = np.clip(offsets + update, -_MAX_OFFSET, _MAX_OFFSET)

    def select_offsets(self) -> np.ndarray:
        """Return the tuned offsets [coordinate].

        The candidates are the mean of the last quarter of the steps, points on a line through it, the best step and
        the start. A short trial on shared runs selects finalists, and a longer trial on new runs selects one of them.
        """
        if not self.offset_history:
            raise ValueError(
                "the algorithm rejected all sampled values around the initial ones; "
                "give bounds in parameters, or reduce smoothing"
            )
        history = np.array(self.offset_history)
        tail_mean = history[-max(1, len(history) // 4) :].mean(0)
        direction = tail_mean - history[len(history) // 2] if self._cost_gradient is None else self._cost_gradient
        direction = direction / np.linalg.norm(direction) if direction.any() else np.eye(len(tail_mean))[0]
        line = tail_mean + _LINE_SEARCH_OFFSETS[:, None] * direction
        best_step = history[np.argmin([self.objective.combine_metrics(means) for means in self.metric_history])]
        candidates = np.array([*line, best_step, 0 * tail_mean])
        run_count = self.options.run_count
        ranking = self.objective.rank_candidates(self._evaluate_candidates(candidates[1:], max(2, run_count // 2)))
        finalists = candidates[[0, *ranking[:_FINALIST_COUNT] + 1]]
        return finalists[self.objective.select_candidate(self._evaluate_candidates(finalists, 2 * run_count))]

    def _evaluate_candidates(self, offsets: np.ndarray, run_count: int) -> dict[str, np.ndarray]:
        """Return the objective's metrics [candidate, run] at `offsets` [candidate, coordinate], on shared runs."""
        curves = self._run_trial(Trial(self.space.compute_values(offsets), np.zeros(len(offsets), int), run_count))
        return {metric: get_final_values(curves, metric) for metric in self.objective.metrics}

    def _derive_trial_seed(self) -> int:
        return int(np.random.SeedSequence([self.options.seed, self._trial_count]).generate_state(1, np.uint64)[0])

    def _run_trial(self, trial: Trial) -> Curves:
        checkpoint = self.options.checkpoint and Path(self.options.checkpoint) / f"trial-{self._trial_count}"
        options = dataclasses.replace(self.options, seed=self._derive_trial_seed(), checkpoint=checkpoint)
        self._trial_count += 1
        self.total_run_count += trial.variant_count * trial.run_count * len(self.problem.environments)
        return run_host_trial(self.problem, trial, options, instance_seed=self.options.seed, skips_invalid=True)


def _update(
    optimizer: "optax.GradientTransformationExtraArgs", state: PyTree, offsets: Array, value: Array, gradient: Array
) -> tuple[Array, PyTree]:
    """Return the optimizer's update and its next state."""

    def evaluate_quadratic_model(point: Array) -> Array:
        """Stand in for the objective in a line search, since the true objective is noisy and runs on the host."""
        return value + ((gradient + (point - offsets) / 2) * (point - offsets)).sum()

    with jax.numpy_dtype_promotion("standard"):  # optax mixes its integer step count with floats.
        return optimizer.update(gradient, state, offsets, value=value, grad=gradient, value_fn=evaluate_quadratic_model)
