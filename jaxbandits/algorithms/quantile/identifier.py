"""Base classes of best-arm identification: `Identifier` runs on the host, and the `Learner` it prepares is traced."""

import abc
from typing import ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.pytree import Struct
from jaxbandits.environments.arms import Distributions
from jaxbandits.environments.feedback import OneBitFeedback
from jaxbandits.ops import WideCounter

BITS_PER_REWARD = 32
"""The communication cost that we assign to a full reward: one float32."""


class StoppingState(Struct):
    """The termination status and the current answer of a run."""

    is_found: Array
    """Whether the stopping rule has accepted `answer`."""
    is_budget_exhausted: Array
    """Whether the next step would exceed the budget of pulls."""
    answer: Array
    """The accepted arm, or the current leader if none is accepted."""
    arm_pulls: WideCounter
    """[K]: the number of pulls of each arm."""

    @classmethod
    def create_initial(cls, num_arms: int) -> Self:
        """Return the state before the first pull. A single arm is accepted without any pull."""
        return cls(jnp.bool_(num_arms == 1), jnp.bool_(False), jnp.int32(0), WideCounter.zeros((num_arms,)))

    @property
    def is_running(self) -> Array:
        """Whether the run has not terminated."""
        return ~self.is_found & ~self.is_budget_exhausted


class InstanceAnalysis(NamedTuple):
    """Properties of an instance that are computed from the true distributions. The learner never receives them."""

    acceptable: np.ndarray
    """bool [K]: the correct answers. The array is empty if the distributions are unknown."""
    warning: str | None = None
    needs_float64: bool = False


class Learner[StateT](Struct):
    """The traced steps of an `Identifier`, for a fixed number of arms and a fixed budget.

    The state must have a field `stopping` that holds a `StoppingState`.
    """

    has_searches: ClassVar[bool] = False
    """Whether `is_step_valid` tests the searches of a step, which the result reports as `searches_good`."""
    has_divergent_loops: ClassVar[bool] = False
    """Whether a step loops under a `lax.cond` for a count that varies, so that a CPU should execute runs separately."""
    has_long_steps: ClassVar[bool] = False
    """Whether a step is a whole round of many pulls."""

    @property
    @abc.abstractmethod
    def max_pulls(self) -> int:
        """The budget of pulls. It can be read only on the host."""

    @abc.abstractmethod
    def init(self) -> StateT:
        """Return the state before the first pull."""

    @abc.abstractmethod
    def step(self, state: StateT, feedback: OneBitFeedback, time: Array) -> StateT:
        """Return the state after the step with index `time`. The state of a terminated run must not change.

        `feedback` is a `FullFeedback` if `Identifier.sees_rewards` is true.
        """

    def get_required_capacity(self, state: StateT) -> Array | None:
        """Return a positive value if the next step requires larger buffers, else 0; None if buffers never grow."""
        return None

    def grow_capacity(self, required_capacity: int) -> Self:
        """Return a learner whose buffer capacity is at least `required_capacity`."""
        raise NotImplementedError(f"{type(self).__name__} implements get_required_capacity, but not grow_capacity")

    def is_step_valid(self, state: StateT, arms: Distributions, time: Array) -> Array | None:
        """Return whether step `time`, which produced `state`, met its accuracy guarantee; None if it has none.

        Only the simulator calls this, because it reads the true distributions.
        """
        return None

    def report(self, state: StateT) -> dict[str, Array]:
        """Return additional result variables by name, which are recorded at the end of a run."""
        return {}


class Identifier(Struct):
    """Base class of algorithms for `identify`, which pull arms until they can return a near-optimal one."""

    sees_rewards: ClassVar[bool] = True
    """Whether a pull returns the full reward. Otherwise it returns one bit."""
    is_collaborative: ClassVar[bool] = False
    """Whether the algorithm supports several agents."""

    @abc.abstractmethod
    def get_default_budget(self, pull_by_pull: bool) -> int:
        """Return a budget of pulls that one run on an unsolvable instance exhausts in about a second."""


class QuantileIdentifier[LearnerT: Learner](Identifier):
    """Base class of algorithms for `identify` that compare a quantile of the arms."""

    @abc.abstractmethod
    def prepare(self, num_arms: int, budget: int, pull_by_pull: bool) -> LearnerT:
        """Validate the parameters and return the learner. `pull_by_pull` is true if every reward is drawn."""

    @abc.abstractmethod
    def analyze_instance(self, arms: Distributions, learner: LearnerT) -> InstanceAnalysis:
        """Analyze arms with known distributions. Raise ValueError if they violate the algorithm's assumptions."""

    def analyze_unknown_instance(self) -> InstanceAnalysis:
        """Return the analysis for arms that can only be sampled."""
        return InstanceAnalysis(np.zeros(0, bool))


def exceeds_float32_resolution(arms: Distributions, quantile: float, *other_lengths: float) -> bool:
    """Return whether float32 rounding near `quantile` is significant, compared with the lengths to be resolved.

    These are each arm's spread around the quantile, the distance between the two best quantiles, and `other_lengths`.
    """
    half_width = min(quantile, 1 - quantile) / 2
    low, middle, high = (
        arms.compute_quantiles(quantile + shift, upper=False) for shift in (-half_width, 0, half_width)
    )
    lengths = np.concatenate([high - low, np.diff(np.unique(middle)[-2:]), other_lengths])
    magnitude = np.abs(middle).max()
    min_length = lengths[lengths > 0].min(initial=np.inf)
    is_out_of_range = half_width < 1e-3 or magnitude > 1e30 or min_length < 1e-30
    return bool(is_out_of_range or magnitude * 2.0**-24 > 1e-4 * min_length)
