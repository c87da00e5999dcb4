"""Reward distributions. A per-arm parameter is an array of shape [K], or a scalar that applies to all K arms.

In an `Environment`, a parameter of `Bernoulli`, `Gaussian`, `Uniform`, `Pareto` or `LogNormal` may also have the shape
[M, K], which gives each of the M agents its own distributions.
"""

from jaxbandits.environments.arms.base import Arms, Distributions
from jaxbandits.environments.arms.changing import Changing
from jaxbandits.environments.arms.composite import LowerBoundInstance, Mixture, SideBySide
from jaxbandits.environments.arms.conversion import AsBounded, AsSubGaussian
from jaxbandits.environments.arms.families import Bernoulli, Cauchy, Gaussian, LogNormal, Pareto, Uniform
from jaxbandits.environments.arms.sampled import Sampled
from jaxbandits.environments.arms.tables import Constant, Discrete, Empirical

__all__ = [
    "Arms",
    "AsBounded",
    "AsSubGaussian",
    "Bernoulli",
    "Cauchy",
    "Changing",
    "Constant",
    "Discrete",
    "Distributions",
    "Empirical",
    "Gaussian",
    "LogNormal",
    "LowerBoundInstance",
    "Mixture",
    "Pareto",
    "Sampled",
    "SideBySide",
    "Uniform",
]
