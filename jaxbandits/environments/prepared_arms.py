"""Validation of `Environment.arms`, and its conversion to the arms and the mean schedule of an instance."""

from jaxbandits.core.padding import resize_component
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, is_traced, validate_type
from jaxbandits.environments.alignment import align_labels
from jaxbandits.environments.arms import Arms, Changing, Distributions
from jaxbandits.environments.arms.agent_arms import (
    flatten_agent_arms,
    has_agent_parameters,
    mix_means,
    unflatten_agent_arms,
    validate_agent_parameters,
)
from jaxbandits.environments.arms.changing import MeanSchedule
from jaxbandits.environments.arms.conversion import convert_to_arms
from jaxbandits.environments.arms.families import preserve_rare_outcomes
from jaxbandits.environments.labels import AxisLabels
from jaxbandits.environments.limits import validate_problem_size
from jaxbandits.environments.resolution import validate_resolution


class ArmsPreparation:
    """Prepares arms in two stages. The constructor registers their sizes, and `complete` needs those of all fields.

    Attributes:
        has_agent_axis: Whether the parameters differ between agents.
    """

    def __init__(self, value: object, agent_labels: AxisLabels, arm_labels: AxisLabels, validator: Validator) -> None:
        self.has_agent_axis = has_agent_parameters(value)
        self._validator = self._arms_validator = validator
        if self.has_agent_axis:
            value = validate_agent_parameters(value, agent_labels, arm_labels, validator)
            validate_problem_size(validator.sizes["agent"], validator.sizes["arm"])
        value = align_labels(value, arm_labels)
        if self.has_agent_axis:
            # The flattened arms have M * K entries along the arm axis, so they need a validator of their own.
            value, self._arms_validator = flatten_agent_arms(value, validator), Validator()
        self._arms, self._changing = _validate_arms(value, self._arms_validator)

    def complete(self, shape: tuple[int, int], personalization: Leaf) -> tuple[Arms, MeanSchedule | None]:
        """Return the initial arms of a problem of `shape` (M, K), and the schedule if their means change."""
        validator = self._arms_validator
        arms = resize_component(self._arms, {"agent": shape[0], "arm": validator.sizes["arm"]})
        if not is_traced(arms):
            arms.check()
        schedule = None if self._changing is None else self._changing.replace(arms=arms).build_schedule(validator)
        if not arms.binary:
            validate_resolution("the arms' means", (schedule or arms).means, arms.get_spread(), validator)
        if schedule is None:
            arms = preserve_rare_outcomes(arms)
        if not self.has_agent_axis:
            return arms, schedule
        self._validator.valid &= validator.valid
        self._validator.needs_float64 |= validator.needs_float64
        arms, schedule = unflatten_agent_arms(arms, shape[0]), unflatten_agent_arms(schedule, shape[0])
        if schedule is not None:
            means = mix_means(schedule.means, personalization)
            schedule = schedule.replace(global_gaps=means.max(-1, keepdims=True) - means)
        return arms, schedule


def _validate_arms(distributions: object, validator: Validator) -> tuple[Arms, Changing | None]:
    """Return the validated initial arms, and the validated `Changing` component if `distributions` is one."""
    changing = validator.validate_component(distributions) if isinstance(distributions, Changing) else None
    if changing is not None and isinstance(changing.arms, Distributions) and not isinstance(changing.arms, Arms):
        raise TypeError(f"Changing.arms must be Bernoulli or Gaussian, but is {type(changing.arms).__name__}")
    arms = convert_to_arms(distributions) if changing is None else changing.arms
    arms = validator.validate_component(validate_type("arms", arms, Arms, "arms.Bernoulli(means)"))
    if arms.means.ndim == 0:
        raise ValueError(f"{type(arms).__name__}.means must hold one mean per arm, but is a scalar")
    return arms, changing
