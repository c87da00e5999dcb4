"""Tallies of the samples of each agent and its neighbours, which are all that one hop can deliver."""

import jax.numpy as jnp

from jaxbandits.algorithms.samples import Samples
from jaxbandits.environments.spec import ProblemSpec
from jaxbandits.ops import Tally


def create_neighbourhood_tally(spec: ProblemSpec) -> Tally:
    """Return an empty tally [M, K], or [K] on a complete graph, where all neighbourhoods are equal."""
    return Tally.zeros(spec.shape[1:] if spec.graph is None else spec.shape, spec.rewards.dtype)


def pool_neighbourhood_samples(samples: Samples, spec: ProblemSpec) -> Tally:
    """Return the samples of each agent and its neighbours, in the shape of `create_neighbourhood_tally`."""
    num_agents, num_arms = spec.shape
    if spec.graph is None:
        return samples.pooled(num_arms)
    return samples.delivered(spec.links | jnp.eye(num_agents, dtype=bool), num_arms)
