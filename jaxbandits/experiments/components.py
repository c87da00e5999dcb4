"""The components that an experiment file can name: the registered ones, and user-defined ones."""

from collections.abc import Mapping

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.contextual.algorithm import ContextualAlgorithm
from jaxbandits.algorithms.policies.policy import Policy
from jaxbandits.algorithms.protocols import Protocol
from jaxbandits.algorithms.quantile.identifier import Identifier
from jaxbandits.core.pytree import Struct
from jaxbandits.environments.activity import Activity
from jaxbandits.environments.adversaries import Adversary, PostActionAdversary
from jaxbandits.environments.arms import Changing, Distributions
from jaxbandits.environments.channels import ChannelPart
from jaxbandits.environments.contextual import tasks
from jaxbandits.environments.contextual.arrivals import Arrivals
from jaxbandits.environments.contextual.response_times import ResponseTimes
from jaxbandits.environments.graphs import GraphComponent, RandomGraph
from jaxbandits.environments.random_specs import RandomArmSets, RandomLocalMeans, RandomMeans
from jaxbandits.ops.kernels import Kernel
from jaxbandits.serialization.registry import REGISTRY

BASE_CLASSES: dict[str, tuple[type[Struct], ...]] = {
    "algorithm": (Policy, Algorithm, ContextualAlgorithm, Identifier),
    "policy": (Policy,),
    "protocol": (Protocol,),
    "arms": (Distributions, Changing),
    "means": (RandomMeans, RandomLocalMeans),
    "arm_sets": (RandomArmSets,),
    "graph": (GraphComponent, RandomGraph),
    "activity": (Activity,),
    "adversary": (Adversary, PostActionAdversary),
    "channel": (ChannelPart,),
    "task": (tasks.Task,),
    "arrivals": (Arrivals,),
    "response_times": (ResponseTimes,),
    "kernel": (Kernel,),
}
"""The roles that an experiment file fills by name. A component of a role derives from one of its base classes."""


def find_components(role: str, code: Mapping[str, object] | None = None) -> dict[str, type[Struct]]:
    """Return the component classes of `role` by name. A class in `code` replaces a built-in one of the same name."""
    user_classes = {
        name: cls for name, cls in (code or {}).items() if isinstance(cls, type) and issubclass(cls, BASE_CLASSES[role])
    }
    return REGISTRY[role] | user_classes
