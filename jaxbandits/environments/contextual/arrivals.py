"""Arrival processes, which determine the client that acts in each round. Rounds and clients are numbered from 0."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Validator, get_array_module, is_traced, parameter, validate_sequence_length
from jaxbandits.ops import RandomStream, gather

__all__ = ["Arrivals", "RoundRobin", "Trace", "Uniform", "Weighted"]


class Arrivals(Struct):
    """Base class of arrival processes.

    A subclass implements `client`, or implements `prepare` to return another `Arrivals` that does.

    Examples:
        >>> class Bursts(Arrivals):
        ...     length: int = parameter(10, at_least=1, kind=int)
        ...
        ...     def client(self, time, draws, num_agents):
        ...         return time // self.length % num_agents
    """

    def prepare(self, validator: Validator, horizon: int) -> "Arrivals":
        """Return the arrival process to simulate, which is `self` by default.

        It is called on the host, after the individual fields have been validated.

        Args:
            validator: Its `validate_condition(condition, message)` also accepts a traced condition, and its
                `sizes["agent"]` is the number of clients, if an argument has determined it.
            horizon: The number of rounds.

        Raises:
            ValueError: If the process is invalid.
        """
        return self

    def client(self, time: Array, draws: RandomStream, num_agents: int) -> Array:
        """Return the index of the client that acts in this round, an int32 scalar from 0 to N - 1.

        Args:
            time: The round, an int32 scalar.
            draws: The random stream of this round.
            num_agents: The number of clients, N.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement client")


class Uniform(Arrivals):
    """The client of each round is drawn uniformly and independently."""

    def client(self, time: Array, draws: RandomStream, num_agents: int) -> Array:
        return draws.randint("arrival", num_agents)


class RoundRobin(Arrivals):
    """The client of round t is t modulo the number of clients."""

    def client(self, time: Array, draws: RandomStream, num_agents: int) -> Array:
        return time % num_agents


class Weighted(Arrivals):
    """The client of each round is drawn independently, with a probability proportional to its weight.

    Args:
        weights: The non-negative weight of each client, [N]. A small weight models a straggler.
    """

    weights: Leaf = parameter(at_least=0, axes=("agent",))

    def prepare(self, validator: Validator, horizon: int) -> Arrivals:
        if self.weights.ndim == 0:
            raise ValueError("Weighted.weights must hold one weight per agent, but is a scalar")
        validator.validate_condition(self.weights.sum() > 0, "Weighted.weights must not all be 0")
        totals = get_array_module(self.weights).cumsum(self.weights)
        return _CategoricalArrivals(totals / totals[-1])


class _CategoricalArrivals(Arrivals):
    cumulative_probabilities: Leaf
    """[N]."""

    def client(self, time: Array, draws: RandomStream, num_agents: int) -> Array:
        method = "compare_all" if num_agents <= 256 else "scan_unrolled"
        uniform = draws.uniform("arrival")
        return jnp.searchsorted(self.cumulative_probabilities, uniform, "right", method=method).astype(jnp.int32)


class Trace(Arrivals):
    """The client of each round is read from an array.

    Args:
        clients: The client index of each round. If `num_agents` is not set, it is the largest index plus 1.
        repeat: Whether to restart from entry 0 after the last entry. If False, `clients` must cover the horizon.
    """

    clients: Leaf = parameter(at_least=0, kind=int, axes=("time",))
    repeat: bool = static(False, choices=(False, True))

    def prepare(self, validator: Validator, horizon: int) -> Arrivals:
        validate_sequence_length("Trace.clients", self.clients.size, horizon, self.repeat)
        if "agent" not in validator.sizes and not is_traced(self):
            validator.register_size("Trace.clients", "agent", int(np.max(self.clients)) + 1)
        num_agents = validator.sizes.get("agent", 1)
        validator.validate_condition(
            (self.clients < num_agents).all(), f"Trace.clients must be below num_agents={num_agents:,}"
        )
        return self.replace(clients=self.clients.reshape(-1))

    def client(self, time: Array, draws: RandomStream, num_agents: int) -> Array:
        return gather(self.clients, time % len(self.clients))
