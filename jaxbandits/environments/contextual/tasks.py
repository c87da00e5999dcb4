"""Tasks, which generate the arms and rewards of a `ContextualEnvironment`."""

from jaxbandits.environments.contextual.labelled import BreastCancer, Labelled
from jaxbandits.environments.contextual.ratings import Ratings
from jaxbandits.environments.contextual.synthetic import Cosine, Cubic, Function, Linear, Synthetic
from jaxbandits.environments.contextual.task import Task

__all__ = ["BreastCancer", "Cosine", "Cubic", "Function", "Labelled", "Linear", "Ratings", "Synthetic", "Task"]
