"""Activity schedules, which determine the agents that are active in each round.

Rounds are numbered from 0, and algorithms never see the activity of future rounds. A per-agent parameter is an array
of shape [M], or a scalar that applies to all M agents.
"""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf, PyTree
from jaxbandits.core.validation import (
    MAX_INT32,
    Domain,
    Validator,
    is_traced,
    parameter,
    trace_output_shape,
    validate_sequence_length,
)
from jaxbandits.environments.labels import AxisLabels, argsort_naturally
from jaxbandits.ops.random import RandomStream

__all__ = ["Activity", "Always", "Function", "Log", "Periodic", "Random", "Spells", "Trace", "Window"]


def _declare_probabilities(*default: float) -> Leaf:
    """Declare a field that holds one probability per agent."""
    return parameter(*default, at_least=0, at_most=1, axes=("agent",))


def _declare_integers(*default: int, at_least: int = 0) -> Leaf:
    """Declare a field that holds one integer per agent."""
    return parameter(*default, at_least=at_least, kind=int, axes=("agent",))


class Activity(Struct):
    """Base class of activity schedules.

    A stateless schedule implements `awake`. A stateful schedule implements `init` and `step` instead. Declare a
    per-agent field with `jaxbandits.parameter(axes=("agent",))`. It is then validated, aligned with the agent labels
    and broadcast to shape [M], and its length determines the number of agents.

    Examples:
        >>> class Fading(Activity):
        ...     half_life: float = parameter(above=0, axes=("agent",))
        ...
        ...     def awake(self, time, draws):
        ...         return draws.uniform("activity") < 0.5 ** (time / self.half_life)
    """

    constant: ClassVar[bool] = False
    """Whether the same agents are active in every round, which lets the simulator fast-forward many rounds at once."""

    def resolve_labels(self, agents: AxisLabels) -> "Activity":
        """Return the schedule with agent labels converted to agent indices. It is called on the host."""
        return self

    def check(self, validator: Validator, horizon: int) -> None:
        """Validate conditions that the domains of the individual fields do not cover. It is called on the host.

        Args:
            validator: Its `validate_condition(condition, message)` also accepts a traced condition.
            horizon: The number of rounds.

        Raises:
            ValueError: If the schedule is invalid.
        """

    def init(self) -> PyTree:
        """Return the schedule's state before round 0, which is None for a stateless schedule."""
        return None

    def step(self, state: PyTree, time: Array, draws: RandomStream) -> tuple[PyTree, Array]:
        """Advance the schedule by one round. The default calls `awake`.

        Args:
            state: The value that `init` or the previous `step` returned.
            time: The round, an int32 scalar.
            draws: The random stream of this round and all agents. Each draw has shape [M].

        Returns:
            The next state, and the mask of active agents, a bool array that broadcasts to [M].
        """
        return state, self.awake(time, draws)

    def has_failed(self, state: PyTree) -> Array | None:
        """Return whether the schedule has produced a NaN rate, or None if it cannot produce one."""
        return None

    def awake(self, time: Array, draws: RandomStream) -> Array:
        """Return the mask of active agents, a bool array that broadcasts to [M].

        Args:
            time: The round, an int32 scalar.
            draws: The random stream of this round and all agents. Each draw has shape [M].
        """
        raise NotImplementedError(f"{type(self).__name__} must implement awake or step")


class Always(Activity):
    """Every agent is active in every round."""

    constant = True

    def awake(self, time: Array, draws: RandomStream) -> Array:
        return jnp.bool_(True)


class Random(Activity):
    """Each agent is active with a fixed probability, independently in each round.

    Args:
        rates: The probability that each agent is active, [M].
    """

    rates: Leaf = _declare_probabilities()

    def awake(self, time: Array, draws: RandomStream) -> Array:
        return draws.uniform("activity") < self.rates


class Spells(Activity):
    """Each agent alternates between online and offline periods of geometric length, and is active only while online.

    Args:
        rates: The probability of being active in a round while online, [M].
        turn_off: The probability of going offline before each round except round 0, [M].
        turn_on: The probability of going online before each round except round 0, [M].
        online: Whether each agent is online in round 0, [M].
    """

    rates: Leaf = _declare_probabilities(1.0)
    turn_off: Leaf = _declare_probabilities(0.01)
    turn_on: Leaf = _declare_probabilities(0.01)
    online: Leaf = parameter(True, kind=bool, axes=("agent",))

    def init(self) -> Array:
        return jnp.asarray(self.online)

    def step(self, state: Array, time: Array, draws: RandomStream) -> tuple[Array, Array]:
        # One uniform draw decides both events. Values below `p_switch` switch the state, and the intervals below and
        # above `p_switch` are each split in proportion to `rates`.
        uniform = draws.uniform("activity")
        p_switch = jnp.where(time > 0, jnp.where(state, self.turn_off, self.turn_on), 0)
        switches = uniform < p_switch
        online = state ^ switches
        threshold = jnp.where(switches, p_switch * self.rates, p_switch + (1 - p_switch) * self.rates)
        return online, online & (uniform < threshold)


class Periodic(Activity):
    """Each agent is active for `duration` consecutive rounds in every `period` rounds.

    Args:
        period: The length of each agent's cycle in rounds, [M].
        duration: The number of active rounds per cycle, [M].
        offset: A round in which an active interval starts, [M].
    """

    period: Leaf = _declare_integers(at_least=1)
    duration: Leaf = _declare_integers(1)
    offset: Leaf = _declare_integers(0)

    def awake(self, time: Array, draws: RandomStream) -> Array:
        return (time - self.offset) % self.period < self.duration


class Window(Activity):
    """Agents join and leave: an agent can be active only in the rounds t with `join <= t < leave`.

    Args:
        join: The first round of each agent's window, [M].
        leave: The first round after the window, [M].
        rates: The probability of being active in a round of the window, [M].
    """

    join: Leaf = _declare_integers(0)
    leave: Leaf = _declare_integers(MAX_INT32)
    rates: Leaf = _declare_probabilities(1.0)

    def check(self, validator: Validator, horizon: int) -> None:
        if not is_traced(self) and np.any(self.leave < self.join):
            raise ValueError("Window.leave must be at least Window.join for every agent")

    def awake(self, time: Array, draws: RandomStream) -> Array:
        return (self.join <= time) & (time < self.leave) & (draws.uniform("activity") < self.rates)


class Function(Activity):
    """A schedule that is a function of the round.

    Args:
        function: Maps the round, a traced int32 scalar, to a bool mask [M] or to activity probabilities [M], using
            `jax.numpy`. Probabilities are clipped to [0, 1], and NaN is an error.

    Examples:
        >>> sinusoidal = Function(lambda t: jnp.sin(jnp.arange(1, 11) / 5 + t / 30))
    """

    function: Callable[[Array], ArrayLike] = static()

    def check(self, validator: Validator, horizon: int) -> None:
        if not callable(self.function):
            raise TypeError(f"Function.function must be a function of the round, but is {self.function!r:.60}")
        message = (
            "Function.function receives the round as a traced value, so it must use jax.numpy and no Python `if`; "
            "to compute a schedule with NumPy, pass the array to activity.Trace"
        )
        shape = trace_output_shape(self.function, jax.ShapeDtypeStruct((), jnp.int32), error_message=message)
        validator.validate_array("the result of Function.function", np.zeros(shape), Domain(axes=("agent",)))

    def init(self) -> Array:
        return jnp.bool_(False)  # The state records whether `function` has returned NaN.

    def step(self, state: Array, time: Array, draws: RandomStream) -> tuple[Array, Array]:
        uniform = draws.uniform("activity")
        values = jnp.broadcast_to(self.function(time), uniform.shape)
        return state | jnp.isnan(values).any(), values if values.dtype == bool else uniform < values.astype(float)

    def has_failed(self, state: Array) -> Array:
        return state


class Trace(Activity):
    """A schedule that is read from an array.

    Args:
        active: Whether each agent is active in each round, bool [round, M].
        repeat: Whether to restart from row 0 after the last row. If False, `active` must cover the horizon.
    """

    active: Leaf = parameter(kind=bool, axes=("time", "agent"))
    repeat: bool = static(False, choices=(False, True))

    def check(self, validator: Validator, horizon: int) -> None:
        validate_sequence_length("Trace.active", len(self.active), horizon, self.repeat)

    def awake(self, time: Array, draws: RandomStream) -> Array:
        return jnp.asarray(self.active)[time % len(self.active)]


class Log(Activity):
    """A schedule that is a list of (round, agent) events, in any order.

    Its memory use is proportional to the number of events, and independent of the number of rounds.

    Args:
        rounds: The round of each event.
        agents: The label or index of the agent that is active in each event.
        repeat: Whether to restart from round 0 after the last event. If False, the log must cover the horizon.
    """

    rounds: Leaf
    agents: Leaf
    repeat: bool = static(False, choices=(False, True))

    def resolve_labels(self, agents: AxisLabels) -> Activity:
        rounds = Validator().validate_array(
            "Log.rounds", self.rounds, Domain(int, (("at least", 0), ("below", MAX_INT32)), ("event",))
        )
        # NumPy would round a list of integers on both sides of 2^63 to floats.
        event_labels = np.asarray(self.agents, object if isinstance(self.agents, list | tuple) else None)
        if event_labels.shape != rounds.shape or not rounds.ndim or pd.isna(event_labels).any():
            raise ValueError("Log.agents must name one agent for each entry of Log.rounds")
        codes, labels = pd.factorize(event_labels)
        order = argsort_naturally(labels.tolist())
        agent_indices = agents.get_indices(labels[order], "the activity log", is_complete=False)[np.argsort(order)]
        # An event is encoded as `agent << 32 | round`, so that sorting groups the events by agent.
        sentinels = np.arange(agents.size or 0) << 32 | MAX_INT32
        events = np.unique(np.concatenate([agent_indices[codes] << 32 | rounds, sentinels]))
        start_indices = np.searchsorted(events, sentinels - MAX_INT32)
        repeat = Validator().validate_component(self).repeat
        return _SortedLog((events & MAX_INT32).astype(np.int32), start_indices, rounds.max() + 1, repeat)


class _SortedLog(Activity):
    """A `Log` in compressed sparse form. Its state is each agent's cursor into `rounds`."""

    rounds: Leaf
    """The active rounds, sorted by agent and then by round. Each agent's segment ends with the sentinel `MAX_INT32`."""
    start_indices: Leaf = _declare_integers()
    """[M]: the index in `rounds` at which each agent's segment starts."""
    length: Leaf = parameter(kind=int)
    """The number of rounds that the log covers."""
    repeat: bool = static()

    def check(self, validator: Validator, horizon: int) -> None:
        validate_sequence_length("the activity log", int(self.length), horizon, self.repeat)

    def init(self) -> Array:
        return jnp.asarray(self.start_indices)

    def step(self, state: Array, time: Array, draws: RandomStream) -> tuple[Array, Array]:
        time = time % self.length
        cursors = jnp.where(time == 0, self.start_indices, state)
        active = jnp.asarray(self.rounds)[cursors] == time
        return cursors + active.astype(jnp.int32), active
