"""Jobs that several test modules use, so that they share compilations."""

import jax.numpy as jnp

import jaxbandits as jb
from tests.helpers import create_bernoulli_environment

TWO_ARMS = create_bernoulli_environment([0.4, 0.6])
TWO_AGENTS = create_bernoulli_environment([0.3, 0.6, 0.5], activity=jb.activity.Random([0.9, 0.4]))
ON_DEMAND_UCB = jb.Cooperative(jb.UCB(), jb.protocols.OnDemand())
CONSTANT_ARMS = jb.Environment(jb.arms.Constant([0.32, 0.72]))
QUANTILE_SWEEP = jb.OneBitQuantile(jb.Sweep([0.5, 0.25]), 0.1, search="walk")


class FirstArm(jb.Policy):
    def choose(self, view):
        return jnp.int32(0)
