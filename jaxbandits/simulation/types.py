"""Type aliases for the arguments of a job."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.contextual.algorithm import ContextualAlgorithm
from jaxbandits.algorithms.policies.policy import Policy
from jaxbandits.environments.contextual.environment import ContextualEnvironment
from jaxbandits.environments.environment import Environment

type RegretAlgorithm = Algorithm | Policy | ContextualAlgorithm
"""Anything that `simulate` can run."""

type EnvironmentSource = (
    Environment | ContextualEnvironment | Callable[[jax.Array], Environment | ContextualEnvironment]
)
"""An environment, or a function from a JAX key to an environment."""

type Environments = EnvironmentSource | Sequence[EnvironmentSource] | Mapping[Any, EnvironmentSource]
"""One environment, or several in a list or in a dict by label."""

type Devices = int | Sequence[jax.Device] | None
"""Local devices, their number, or None for all of them."""
