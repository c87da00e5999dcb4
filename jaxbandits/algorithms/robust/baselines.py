"""CO-UCB and CO-AAE: cooperative baselines that are not robust to corruption."""

from jaxbandits.algorithms.algorithm import Algorithm
from jaxbandits.algorithms.cooperative import Cooperative
from jaxbandits.algorithms.policies.elimination import Elimination
from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.protocols import ToHolders
from jaxbandits.core.validation import parameter
from jaxbandits.environments.spec import ProblemSpec


class COUCB(Algorithm):
    """`UCB` with `clock="round"`, in which each sample is sent to the other agents that hold its arm.

    This is recalled from Yang et al. (arXiv 2201.09353). It requires a complete graph.

    Args:
        alpha: At least 0. The confidence radius after n samples in round t is sqrt(alpha · ln t / 2n). The default,
            which gives UCB1, is our choice.
    """

    alpha: float = parameter(4.0, at_least=0)

    def prepare(self, spec: ProblemSpec) -> Algorithm:
        return Cooperative(UCB(self.alpha / 2, "round"), ToHolders()).prepare(spec)


class COAAE(Algorithm):
    """`Elimination` with `clock="round"`, in which each sample is sent to the agents that still explore its arm.

    An agent explores an arm while that arm and at least one other are among its candidates. This is recalled from Yang
    et al. (arXiv 2201.09353). It requires a complete graph.

    Args:
        alpha: Above 0. The confidence radius after n samples in round t is sqrt(alpha · ln t / 2n). The default is our
            choice.
    """

    alpha: float = parameter(4.0, above=0)

    def prepare(self, spec: ProblemSpec) -> Algorithm:
        return Cooperative(Elimination(self.alpha / 2, "round"), ToHolders()).prepare(spec)
