"""The uniformly random baseline."""

from jax import Array

from jaxbandits.algorithms.policies.policy import RandomizedPolicy, View
from jaxbandits.ops import count_true


class Uniform(RandomizedPolicy):
    """Pull each arm of the agent's arm set with equal probability, regardless of the rewards."""

    needs_light_tails = False

    def probabilities(self, view: View) -> Array:
        return view.allowed.astype(float) / count_true(view.allowed).astype(float)
