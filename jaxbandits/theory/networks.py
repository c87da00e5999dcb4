"""The regret bounds of Lee, Schmid and Yun (OPODIS 2023), as their poster and their public code state them."""

from typing import NamedTuple

import networkx as nx
import numpy as np

from jaxbandits.algorithms.policies.ucb import UCB
from jaxbandits.algorithms.protocols import Flooding, FloodingWithAbsorption, OneHop, Protocol, Silent
from jaxbandits.core.validation import MAX_INT32, Validator, validate_integer
from jaxbandits.environments.environment import Environment, Instance
from jaxbandits.environments.reachability import iter_first_arrivals
from jaxbandits.theory.assumptions import prepare_standard_instance
from jaxbandits.theory.clique_cover import compute_clique_cover_size


class Covers(NamedTuple):
    """For each arm, a clique cover of the agents that can pull the arm and for which it is suboptimal."""

    sizes: np.ndarray
    """[K]: theta, the number of cliques. The agents in a clique receive each other's samples of the arm."""
    exact: np.ndarray
    """bool [K]: whether the size is known to be minimal. Otherwise it is a greedy upper bound."""
    gaps: np.ndarray
    """[K]: the smallest gap among those agents, or 0 if there are none."""

    @property
    def hardness(self) -> float:
        """The sum over arms of size / gap."""
        return float((self.sizes[self.gaps > 0] / self.gaps[self.gaps > 0]).sum())


class Quantity(NamedTuple):
    """A value that is computed from clique covers."""

    value: float
    exact: bool
    """Whether all the covers are known to be minimal."""


def clique_covers(environment: Environment, protocol: Protocol, *, greedy: bool = False) -> Covers:
    """Compute the clique cover number theta of each arm, on which the bounds of Lee, Schmid and Yun (2023) depend.

    An arm's graph has the agents that can pull the arm and for which it is suboptimal. Two agents are adjacent if they
    receive each other's samples of the arm. Connected components of up to 20 agents are covered exactly. Larger ones
    are covered as in the authors' code, by greedily colouring the complement graph in order of decreasing degree.

    Args:
        environment: An environment with fixed means, a fixed, reliable and undirected graph, agents that are always
            active, and neither an adversary nor a channel.
        protocol: `Flooding` or `FloodingWithAbsorption` without `echo` or `greedy_ttl`, `OneHop`, or `Silent`.
        greedy: Whether to cover the small components greedily too.

    Returns:
        A named tuple with the cover `sizes` [K], the flags `exact` [K] for sizes that are known to be minimal, and the
        smallest positive `gaps` [K], which are 0 for an arm with an empty graph. Its property `hardness` is the sum
        over arms of size / gap.

    Raises:
        ValueError: If `environment` or `protocol` is not supported, or a component has more than 2,000 agents.
    """
    instance, ttl = _prepare_instance(environment), _get_ttl(protocol)
    adjacency = instance.spec.get_explicit_graph("a clique cover").build_adjacency()
    absorbers = instance.spec.arm_sets if isinstance(protocol, FloodingWithAbsorption) else None
    rows = []
    for arm, gaps in enumerate(instance.gaps.T):
        agents = np.flatnonzero(gaps > 0)
        arm_graph = nx.empty_graph(agents.tolist())
        hops = iter_first_arrivals(adjacency, agents, ttl, arms=np.full_like(agents, arm), absorbers=absorbers)
        for messages, receivers, _ in hops:
            is_in_graph = gaps[receivers] > 0
            senders = agents[messages[is_in_graph]]
            arm_graph.add_edges_from(zip(senders.tolist(), receivers[is_in_graph].tolist(), strict=True))
        size, is_exact = compute_clique_cover_size(arm_graph, greedy=greedy)
        rows.append((size, is_exact, gaps[agents].min() if len(agents) else 0.0))
    return Covers(*map(np.array, zip(*rows, strict=True)))


def network_regret_constant(
    environment: Environment, protocol: Protocol, exploration: float = 3.0, *, greedy: bool = False
) -> Quantity:
    """Bound the limit of group regret / ln T for `UCB` by 4 · exploration · the sum over arms of theta / gap.

    Lee, Schmid and Yun (2023) write the factor as 8 alpha, and assume unit noise; we multiply by sigma² for Gaussian
    arms. The bound is asymptotic, and need not hold at a finite horizon. Greedy covers give a looser but valid bound.

    Args:
        environment: As for `clique_covers`, which computes theta.
        protocol: As for `clique_covers`.
        exploration: The parameter `UCB.exploration`.
        greedy: As for `clique_covers`.

    Returns:
        A named tuple with the `value`, and the flag `exact`, which is true if all covers are known to be minimal.

    Examples:
        >>> import jaxbandits as jb
        >>> path = jb.Environment(jb.arms.Gaussian([0.0, 0.5]), graph=nx.path_graph(4))
        >>> network_regret_constant(path, jb.protocols.OneHop())
        Quantity(value=48.0, exact=True)
    """
    covers = clique_covers(environment, protocol, greedy=greedy)
    bonus_scale = _prepare_instance(environment).spec.rewards.bonus_scale
    factor = 4 * Validator().validate_component(UCB(exploration)).exploration * bonus_scale**2
    return Quantity(float(factor * covers.hardness), bool(covers.exact.all()))


def absorption_price(environment: Environment, ttl: int = 4, *, greedy: bool = False) -> Quantity:
    """Return the delta of Lee, Schmid and Yun (2023), which measures the extra regret that absorption causes.

    It is the sum over arms of (theta under `FloodingWithAbsorption` - theta under `Flooding`) / gap.

    Args:
        environment: As for `clique_covers`, which computes theta.
        ttl: The time to live of a message under both protocols, in hops.
        greedy: As for `clique_covers`.

    Returns:
        A named tuple with the `value` and the flag `exact`. If `exact` is false, the value is a difference of two upper
        bounds, and so is neither an upper nor a lower bound.
    """
    absorption = clique_covers(environment, FloodingWithAbsorption(ttl), greedy=greedy)
    flooding = clique_covers(environment, Flooding(ttl), greedy=greedy)
    return Quantity(absorption.hardness - flooding.hardness, bool((absorption.exact & flooding.exact).all()))


def _prepare_instance(environment: Environment) -> Instance:
    """Prepare `environment`, or raise a ValueError if it violates the assumptions of the bounds."""
    instance = prepare_standard_instance(environment, 1)
    graph = instance.spec.graph
    is_stationary = instance.spec.always_active and instance.mean_schedule is None and instance.adversary is None
    if not is_stationary or not (graph is None or graph.is_reliable):
        raise ValueError(
            "the bound requires an environment with fixed means, a fixed and reliable graph, agents that are always "
            "active, and no adversary"
        )
    if instance.spec.is_directed or instance.spec.channel is not None:
        raise ValueError("the bound requires an environment with an undirected graph and no channel")
    if instance.spec.reward_delay is not None:
        raise ValueError("the bound requires an environment without a reward_delay")
    return instance


def _get_ttl(protocol: Protocol) -> int:
    """Return the number of hops that a message travels, or raise a ValueError for an unsupported `protocol`."""
    if isinstance(protocol, Silent | OneHop):
        return int(protocol.sends_messages)
    if not isinstance(protocol, Flooding | FloodingWithAbsorption) or protocol.echo or protocol.greedy_ttl is not None:
        raise ValueError(
            "protocol must be Flooding or FloodingWithAbsorption without echo or greedy_ttl, OneHop, or Silent, "
            f"but is {protocol!r:.80}"
        )
    return validate_integer("ttl", protocol.ttl, 0, MAX_INT32)
