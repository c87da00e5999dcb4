"""Base classes of the algorithms that identify the best mean."""

import abc
from typing import ClassVar, NamedTuple

import numpy as np
from jax import Array

from jaxbandits.algorithms.quantile.identifier import Identifier, InstanceAnalysis, Learner
from jaxbandits.core.types import Leaf
from jaxbandits.environments.best_mean_spec import BestMeanSpec

MAX_PULLS = 10**9
"""The largest budget. Any count of pulls, and the sum of two, then fits in int32."""
TIE_WARNING = "this instance is unsolvable, because its best arms tie, so runs are likely to exhaust their budget"

_TIE_TOLERANCE = 1e-12
"""Means that differ by less than this fraction of their magnitude are equal, as 0.1 + 0.2 and 0.3 are."""
_MIN_RESOLVABLE_GAP = 1e-4
"""`MAX_PULLS` rewards cannot resolve a gap below this fraction of their spread."""


class AgentUsage(NamedTuple):
    """What one agent of each of the G groups of a `BestMeanSpec` has spent."""

    pulls: Array
    """int32 [G]."""
    summaries: Array
    """int32 [G]: the number of arm summaries that the agent has contributed to all exchanges."""
    exchanges: Array
    """int32: how often the agents have pooled their summaries."""


class MeanLearner[StateT](Learner[StateT]):
    """The traced steps of a `MeanIdentifier`, which receive a `MeanFeedback`.

    The state must also have a field `tie_order`, which the process replaces with a random order after `init`.
    """

    spec: BestMeanSpec
    budget: Leaf

    @property
    def max_pulls(self) -> int:
        return int(self.budget)

    @abc.abstractmethod
    def get_usage(self, state: StateT) -> AgentUsage:
        """Return the pulls and the communication so far."""


class MeanIdentifier[LearnerT: MeanLearner](Identifier):
    """Base class of algorithms for `identify` that compare the arms' means."""

    needs_light_tails: ClassVar[bool] = True
    """Whether the algorithm uses the noise scale, and so rejects heavy-tailed arms."""

    @property
    def tolerance(self) -> float:
        """An answer is correct if its mean is within this distance of the largest mean."""
        return 0.0

    @abc.abstractmethod
    def create_learner(self, spec: BestMeanSpec, budget: int) -> LearnerT:
        """Validate the parameters against `spec`, and return the learner."""

    @abc.abstractmethod
    def find_budget_risk(self, gap: float, learner: LearnerT) -> str | None:
        """Return a warning if runs may exhaust their budget when the two largest means differ by `gap`."""

    def prepare(self, spec: BestMeanSpec, budget: int) -> LearnerT:
        """Return the learner, or raise ValueError if the algorithm does not support `spec` or `budget`."""
        name = type(self).__name__
        if budget > MAX_PULLS:
            raise ValueError(f"{name} requires a budget of at most {MAX_PULLS:,} pulls, but it is {budget:,}")
        if self.needs_light_tails and spec.rewards.family == "heavy-tailed":
            raise ValueError(
                f"{name} assumes light tails, but the arms are heavy-tailed; "
                "to run it anyway, wrap them in arms.AsSubGaussian(arms, noise_scale)"
            )
        return self.create_learner(spec, budget)

    def analyze_means(self, means: np.ndarray, spread: float, learner: LearnerT) -> InstanceAnalysis:
        """Analyze an instance with the true `means` [K], whose rewards deviate from them by about `spread`."""
        magnitude, gaps = np.abs(means).max(), means.max() - means
        is_best = gaps <= _TIE_TOLERANCE * magnitude
        min_gap = gaps[~is_best].min(initial=np.inf)
        return InstanceAnalysis(
            acceptable=gaps <= self.tolerance + _TIE_TOLERANCE * magnitude,
            warning=self.find_budget_risk(min_gap if is_best.sum() == 1 else 0, learner) if len(means) > 1 else None,
            needs_float64=bool(magnitude * 2.0**-24 > 1e-3 * max(min_gap, _MIN_RESOLVABLE_GAP * spread)),
        )
