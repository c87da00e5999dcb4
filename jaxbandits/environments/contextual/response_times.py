"""Response times, which determine how long a sync waits for each client. Their unit is the user's.

They affect only the result variable `waiting_time`. For fixed times, pass numbers to `ContextualEnvironment` instead.
"""

import abc

import jax.numpy as jnp
from jax import Array

from jaxbandits.core.pytree import Struct
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import parameter
from jaxbandits.ops import RandomStream

__all__ = ["Exponential", "LogNormal", "ResponseTimes"]


class ResponseTimes(Struct):
    """Base class of the distributions of the clients' response times.

    A subclass implements `sample`. A field declared with `parameter(axes=("agent",))` accepts a number, an array [N] or
    a dict by client label, and is an array [N] in `sample`.

    Examples:
        >>> class Timeouts(ResponseTimes):
        ...     probability: float = parameter(0.01, at_least=0, at_most=1, axes=("agent",))
        ...
        ...     def sample(self, time, draws):
        ...         return jnp.where(draws.uniform("timeout") < self.probability, 30.0, 1.0)
    """

    @abc.abstractmethod
    def sample(self, time: Array, draws: RandomStream) -> Array:
        """Return each client's response time in this round, float [N], finite and at least 0.

        Args:
            time: The round, an int32 scalar.
            draws: The random stream of this round, with all clients selected, so that each draw is an array [N].
        """


class FixedResponseTimes(ResponseTimes):
    """The prepared form of response times that are given as numbers."""

    times: Leaf = parameter(at_least=0, axes=("agent",))

    def sample(self, time: Array, draws: RandomStream) -> Array:
        return self.times


class Exponential(ResponseTimes):
    """A response time is `shift` plus an exponential variable, drawn independently for each client and round.

    Each argument is a number, an array [N] or a dict by client label.

    Args:
        scale: The mean of the exponential variable, at least 0.
        shift: The minimum response time, at least 0.
    """

    scale: Leaf = parameter(1.0, at_least=0, axes=("agent",))
    shift: Leaf = parameter(0.0, at_least=0, axes=("agent",))

    def sample(self, time: Array, draws: RandomStream) -> Array:
        return self.shift - self.scale * jnp.log(draws.uniform("response time"))


class LogNormal(ResponseTimes):
    """A response time is `median` · exp(`log_scale` · Z), with an independent standard normal Z per client and round.

    Each argument is a number, an array [N] or a dict by client label.

    Args:
        median: The median response time, at least 0.
        log_scale: The standard deviation of the logarithm of the response time, at least 0.
    """

    median: Leaf = parameter(1.0, at_least=0, axes=("agent",))
    log_scale: Leaf = parameter(1.0, at_least=0, axes=("agent",))

    def sample(self, time: Array, draws: RandomStream) -> Array:
        return self.median * jnp.exp(self.log_scale * draws.normal("response time"))
