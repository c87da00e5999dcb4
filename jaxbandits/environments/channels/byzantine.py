"""Agents that send false reports."""

import numbers
from dataclasses import KW_ONLY
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.padding import pad_array
from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, is_traced, parameter, validate_integer
from jaxbandits.environments.agent_masks import build_agent_mask
from jaxbandits.environments.channels.part import ChannelPart
from jaxbandits.environments.labels import AxisLabels
from jaxbandits.ops import RandomStream, count_true, find_first_max, gather


class Report(Struct):
    """One number that a Byzantine agent is about to send, as passed to the hooks of `Byzantine`.

    The hooks are elementwise: `value`, `arm`, `count`, `sender`, `receiver` and `time` are arrays of one shape.
    """

    value: Array
    """float: the reward, mean reward or `payloads.Value` that an honest agent would send. It is 0 in `falsify_arm`."""
    arm: Array
    """int32: the arm that `value` describes, or -1 if there is none. In `falsify_arm` it is the true arm."""
    count: Array
    """float: the number of samples behind `value`, which the receiver obtains unaltered."""
    sender: Array
    """int32: the Byzantine agent."""
    receiver: Array
    """int32: the agent that receives the number."""
    time: Array
    """int32: the round in which the message is sent."""
    low: Array
    """The lowest value that an honest agent would send. For unbounded rewards, the lowest mean minus 3 noise scales."""
    high: Array
    """The counterpart of `low`."""
    means: Array
    """float [K]: the true means, averaged over the agents if each has its own."""
    arm_mask: Array
    """bool [K]: the arms that are in some agent's arm set."""
    draws: RandomStream
    """A random stream. Its `uniform(purpose)` and `normal(purpose)` give an independent number for each element."""

    @property
    def worst_arm(self) -> Array:
        """int32 scalar: the arm with the lowest mean."""
        return find_first_max(-self.means, self.arm_mask)[0]


class Byzantine(ChannelPart):
    """Some agents falsify the real values and the recommended arms in the messages that they send or forward.

    They choose and pull arms as the algorithm prescribes, and know the true means. Counts, the arm that a sample
    belongs to, and the times of messages stay true. Regret is reported for the honest agents only.

    For another attack, define a subclass that overrides `falsify_value`, `falsify_arm` or both.

    Args:
        agents: The Byzantine agents: a list of indices or labels, a bool mask [M], or a number n for the last n agents.
        attack: With "flip", a value is mirrored within its range. With "lure", a value of the worst arm becomes the
            highest possible, and any other the lowest. Both recommend the worst arm. With "random", values and
            recommended arms are uniform, and independent for each receiver.
        probability: The probability that one copy of a message is falsified.
    """

    agents: Leaf
    attack: str = static("flip", choices=("flip", "lure", "random"))
    _: KW_ONLY
    probability: Leaf = parameter(1.0, at_least=0, at_most=1)

    def falsify_value(self, report: Report) -> ArrayLike:
        """Return the number to send in place of `report.value`. Under `Quantize` it is then clipped and rounded."""
        if self.attack == "flip":
            return report.low + report.high - report.value
        if self.attack == "lure":
            return jnp.where(report.arm == report.worst_arm, report.high, report.low)
        return report.low + (report.high - report.low) * report.draws.uniform("value")

    def falsify_arm(self, report: Report) -> ArrayLike:
        """Return the arm to send in place of `report.arm`, for a `payloads.Arm`. It is clipped to 0 to K - 1."""
        if self.attack != "random":
            return report.worst_arm
        ranks = report.draws.randint("arm", count_true(report.arm_mask))
        return gather(jnp.argsort(~report.arm_mask, stable=True).astype(jnp.int32), ranks)


class Attackers(Struct):
    """A validated `Byzantine`. It is part of the instance, and not of the spec that algorithms receive."""

    rule: Byzantine
    """The component without its `agents`."""
    mask: Leaf
    """bool [M]: the Byzantine agents."""

    @classmethod
    def from_part(cls, part: Byzantine, agent_labels: AxisLabels, num_agents: int, validator: Validator) -> Self:
        """Validate `part` on the host."""
        name, agents = f"{type(part).__name__}.agents", part.agents
        if agents is None or is_traced(agents):
            raise TypeError(f"{name} must be a number, a list of agents or a mask on the host, but is {agents!r:.60}")
        if isinstance(agents, numbers.Number):
            mask = np.arange(num_agents) >= num_agents - validate_integer(name, agents, 0, num_agents)
        else:
            mask = build_agent_mask(name, agent_labels.resolve_selection(agents, name), num_agents, validator)
        if mask.all():
            raise ValueError(f"{name} selects all {num_agents} agents, but regret needs at least one honest agent")
        return cls(validator.validate_component(part.replace(agents=None)), mask)

    def pad(self, num_agents: int) -> Self:
        """Pad to `num_agents` with honest agents."""
        return self.replace(mask=pad_array(self.mask, (num_agents,)))
