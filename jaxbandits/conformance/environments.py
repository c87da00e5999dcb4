"""Small standard environments, for `check` and for the table of supported combinations."""

import networkx as nx
import numpy as np

from jaxbandits.environments import activity, adversaries, arms, channels, graphs
from jaxbandits.environments.contextual import tasks
from jaxbandits.environments.contextual.environment import ContextualEnvironment
from jaxbandits.environments.environment import Environment

_MEANS = np.array([0.35, 0.9, 0.1, 0.6])
_AGENT_COUNT = 3


def create_k_armed_environments() -> dict[str, Environment]:
    """Return K-armed environments by name. Each differs from "baseline" in one field."""
    bernoulli_arms, path_graph = arms.Bernoulli(_MEANS), nx.path_graph(_AGENT_COUNT)
    baseline = Environment(bernoulli_arms, _AGENT_COUNT)
    return {
        "baseline": baseline,
        "random activity": baseline.replace(activity=activity.Random([0.9, 0.6, 0.3])),
        "unequal arm sets": baseline.replace(arm_sets=~np.eye(_AGENT_COUNT, len(_MEANS), dtype=bool)),
        "incomplete graph": baseline.replace(graph=path_graph),
        "lossy links": baseline.replace(graph=graphs.Lossy(path_graph, 0.2)),
        "changing graph": baseline.replace(graph=graphs.EdgeMarkov(path_graph, 0.2, 0.3)),
        "directed graph": baseline.replace(graph=nx.cycle_graph(_AGENT_COUNT, nx.DiGraph)),
        "delays": baseline.replace(channel=channels.RandomDelay([0.2, 0.3, 0.5])),
        "quantization": baseline.replace(channel=channels.Quantize(2)),
        "private noise": baseline.replace(channel=channels.PrivateNoise(2.0)),
        "Byzantine agents": baseline.replace(channel=channels.Byzantine(1)),
        "reward delay": baseline.replace(reward_delay=channels.RandomDelay([0.2, 0.3, 0.5])),
        "adversary": baseline.replace(adversary=adversaries.Flip(5, 0.1, budget=30)),
        "post-action adversary": baseline.replace(adversary=adversaries.OracleAttack(budget=30)),
        "means per agent": baseline.replace(
            arms=arms.Bernoulli([np.roll(_MEANS, agent) for agent in range(_AGENT_COUNT)])
        ),
        "collisions": baseline.replace(collisions="sensing"),
        "changing means": baseline.replace(arms=arms.Changing(bernoulli_arms, [_MEANS[::-1]], [40])),
        "Gaussian arms": baseline.replace(arms=arms.Gaussian(_MEANS, 0.3)),
        "heavy tails": baseline.replace(arms=arms.Pareto(3, _MEANS / 2)),
    }


def create_contextual_environment() -> ContextualEnvironment:
    """Return a contextual environment with the same numbers of agents and arms."""
    return ContextualEnvironment(tasks.Cosine(2, len(_MEANS)), _AGENT_COUNT)
