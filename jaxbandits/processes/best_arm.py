"""The process for best-arm identification. A run ends when the stopping rule fires or the pull budget is spent."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jaxbandits.algorithms.quantile.identifier import Learner
from jaxbandits.core.padding import pad_array
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import PyTree
from jaxbandits.engine.process import Process, Workload
from jaxbandits.environments.alignment import align_labels
from jaxbandits.environments.arms import Distributions
from jaxbandits.environments.arms.base import draw_samples, validate_arms
from jaxbandits.environments.arms.conversion import as_distributions
from jaxbandits.environments.environment import validate_k_armed
from jaxbandits.environments.feedback import FullFeedback, OneBitFeedback
from jaxbandits.environments.labels import AxisLabels, Labels
from jaxbandits.environments.random_specs import sample_random_specs
from jaxbandits.environments.resolution import are_samples_resolved
from jaxbandits.ops import MAX_ARMS, RandomStream, WideCounter, run_key
from jaxbandits.processes.metrics import MetricValues

_PRECISION_SAMPLE_COUNT = 64
"""The samples per arm that decide whether float32 resolves a distribution that can only be sampled."""


class BestArmSpec(NamedTuple):
    """The member of `ProblemSpec` that padding reads from every instance."""

    shape: tuple[int, int]
    """(1, K)."""


class BestArmInstance(Struct):
    """A validated environment for `identify`, which consists of arms only."""

    arms: Distributions
    recorded_arm_count: int = static()
    """The length of the recorded per-arm arrays. It exceeds K if another instance of the job has more arms."""
    arm_labels: Labels = static(None)
    needs_float64: bool = static(False)
    """Whether float32 would distort sampled arms. For known distributions, `Identifier.analyze_instance` decides."""

    @classmethod
    def from_environment(cls, environment: object, horizon: None = None) -> Self:
        """Validate an `Environment` that has only `arms`. `horizon` matches the signature of `prepare_instance`."""
        environment = validate_k_armed(environment)
        for name in "activity", "arm_sets", "graph", "adversary", "channel", "reward_delay", "num_agents":
            value = getattr(environment, name)
            if value is not None and not (name == "num_agents" and value == 1):
                raise ValueError(
                    f"identify has one learner that may pull any arm, so it cannot use the environment's {name}"
                )
        if environment.collisions:
            raise ValueError("identify does not model collisions, so it cannot use the environment's collisions")
        arm_labels = AxisLabels("arm")
        aligned_arms = align_labels(sample_random_specs(environment).arms, arm_labels)
        arms = validate_arms("arms", as_distributions(aligned_arms))
        if arms.num_arms > MAX_ARMS:
            raise ValueError(f"the environment has {arms.num_arms:,} arms, but the limit is {MAX_ARMS:,}")
        is_resolved = arms.is_known or are_samples_resolved(draw_samples(arms, run_key(0, 0), _PRECISION_SAMPLE_COUNT))
        return cls(arms, arms.num_arms, arm_labels.labels, not is_resolved)

    @property
    def spec(self) -> BestArmSpec:
        """The numbers of agents and arms."""
        return BestArmSpec((1, self.arms.num_arms))

    def pad(self, num_agents: int, num_arms: int) -> Self:
        """Return an instance whose recorded arrays have `num_arms` entries. The arms themselves are not padded."""
        return self.replace(recorded_arm_count=num_arms)


class BestArmState(Struct):
    """The state of one run between two steps."""

    time: Array
    """int32: the number of steps. It keeps counting after the run has stopped, until its whole tile has."""
    learner: PyTree
    """The state of the `Learner`, which has a `StoppingState` in its field `stopping`."""
    all_steps_valid: Array
    """bool: whether `Learner.is_step_valid` has held in every step so far."""

    @property
    def done(self) -> Array:
        """Always False, as `lockstep` requires. A stopped run is fast-forwarded instead."""
        return jnp.bool_(False)


class BestArmProcess(Process[BestArmState]):
    """A prepared identification algorithm, bound to an instance."""

    lockstep = True

    learner: Learner
    instance: BestArmInstance
    sees_rewards: bool = static()
    """Whether a pull returns the reward. Otherwise it returns one bit."""
    pull_by_pull: bool = static()
    """Whether every reward is drawn. Otherwise a block of pulls is one draw with the same distribution."""
    learner_needs_float64: bool = static()

    @property
    def has_long_steps(self) -> bool:  # type: ignore[override]
        return self.learner.has_long_steps

    @property
    def workload(self) -> Workload:
        if not self.learner.has_long_steps:
            return Workload.LOOKUPS
        return Workload.LARGE_MATRICES if self.pull_by_pull else Workload.VECTORS

    @property
    def needs_float64(self) -> bool:
        return self.learner_needs_float64 or self.instance.needs_float64

    def init(self, key: Array) -> BestArmState:
        return BestArmState(jnp.int32(0), self.learner.init(), jnp.bool_(True))

    def advance(self, state: BestArmState, key: Array, until: Array) -> tuple[BestArmState, None]:
        arms, draws = self.instance.arms, RandomStream.from_key(key, "environment").select_round(state.time)
        feedback = (FullFeedback if self.sees_rewards else OneBitFeedback)(arms, draws, self.pull_by_pull)
        learner_state = self.learner.step(state.learner, feedback, state.time)
        is_valid = self.learner.is_step_valid(learner_state, arms, state.time) if arms.is_known else None
        is_valid_or_stopped = True if is_valid is None else is_valid | self.can_fast_forward(state)
        return BestArmState(state.time + 1, learner_state, state.all_steps_valid & is_valid_or_stopped), None

    def can_fast_forward(self, state: BestArmState) -> Array:
        return ~state.learner.stopping.is_running

    def fast_forward(self, state: BestArmState, key: Array, until: Array) -> BestArmState:
        return state.replace(time=until)

    def get_required_capacity(self, state: BestArmState) -> Array | None:
        return self.learner.get_required_capacity(state.learner)

    def grow_capacity(self, capacity: int) -> Self:
        return self.replace(learner=self.learner.grow_capacity(capacity))

    def get_metrics(self, state: BestArmState) -> MetricValues:
        return {}

    def get_final_metrics(self, state: BestArmState) -> MetricValues:
        stopping, shape = state.learner.stopping, (self.instance.recorded_arm_count,)
        arm_pulls = WideCounter(pad_array(stopping.arm_pulls.high, shape), pad_array(stopping.arm_pulls.low, shape))
        values = {"answer": stopping.answer, "is_found": stopping.is_found, "arm_pulls": arm_pulls}
        if self.learner.has_long_steps and self.instance.arms.is_known:
            values["searches_good"] = state.all_steps_valid
        return values | self.learner.report(state.learner)
