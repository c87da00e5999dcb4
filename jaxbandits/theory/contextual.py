"""Information gain, and the bounds for distributed linear and kernel bandits that depend on it."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxbandits.core.jax_compat import use_precision
from jaxbandits.core.validation import Domain, Validator, validate_integer
from jaxbandits.ops.kernels import Kernel

MAX_POINTS = 10_000

_POSITIVE = Domain(float, (("above", 0),))
_OPEN_UNIT_INTERVAL = Domain(float, (("above", 0), ("below", 1)))


def information_gain(kernel: Kernel, points: ArrayLike, ridge: float = 1.0) -> float:
    """Return ½ log det(I + G / ridge), where G is the Gram matrix of `points`.

    Args:
        kernel: A kernel from `jaxbandits.kernels`.
        points: At most 10,000 points [n, d].
        ridge: The regularization λ, above 0.

    Examples:
        >>> from jaxbandits import kernels
        >>> round(information_gain(kernels.Gaussian(), [[0.0], [0.0], [0.0]]), 4)  # ½ ln 4
        0.6931
    """
    gram = _compute_scaled_gram(kernel, points, ridge)
    return float(np.linalg.slogdet(np.eye(len(gram)) + gram)[1] / 2)


def max_information_gain(
    kernel: Kernel, candidates: ArrayLike, horizon: int, ridge: float = 1.0
) -> tuple[float, float]:
    """Bound γ_T, the maximum `information_gain` of T points selected from `candidates` with replacement.

    The lower bound is the gain of greedily selecting the candidate with the largest posterior variance. The gain is
    submodular, so γ_T is at most the gain of any greedy prefix plus T times the next greedy increment. The upper bound
    is the minimum of those sums. For a continuous domain, the lower bound still holds, and the upper bound requires
    dense candidates.

    Args:
        kernel: A kernel from `jaxbandits.kernels`.
        candidates: At most 10,000 points [n, d].
        horizon: T, from 1 to 10^7.
        ridge: The regularization λ, above 0.

    Returns:
        The lower and the upper bound.
    """
    from scipy.linalg.blas import dger  # Imported lazily, because importing SciPy is slow.

    horizon = validate_integer("horizon", horizon, 1, 10**7)
    covariance = np.asfortranarray(_compute_scaled_gram(kernel, candidates, ridge))
    greedy_gain, upper_bound = 0.0, math.inf
    for _ in range(horizon):
        index = covariance.diagonal().argmax()
        column = covariance[:, index].copy()
        increment = math.log1p(column[index]) / 2
        upper_bound = min(upper_bound, greedy_gain + horizon * increment)
        greedy_gain += increment
        # Condition on the selected point, by a rank-one update in place.
        covariance = dger(-1 / (1 + column[index]), column, column, a=covariance, overwrite_a=True)
    return greedy_gain, upper_bound


class AsyncKernelTheory(NamedTuple):
    """The parameters that the analysis of Async-KernelUCB requires, and the bounds that it proves."""

    oversampling: float
    alpha: float
    dictionary: float
    """A bound on the dictionary size, which holds with probability 1 - δ."""
    syncs: float
    """A bound on the number of syncs, which holds on the same event."""


def async_kernel_ucb_theory(
    gain: float,
    horizon: int,
    num_agents: int,
    threshold: float,
    *,
    accuracy: float = 0.5,
    delta: float = 0.05,
    ridge: float = 1.0,
    norm: float = 1.0,
    noise_scale: float = 1.0,
) -> AsyncKernelTheory:
    """Return the constants in the analysis of Async-KernelUCB by Li et al. (ICLR 2023).

    The formulas are recalled, so they may be inexact. Their values are too large to use in a simulation.

    Args:
        gain: The maximum information gain γ_T.
        horizon: T.
        num_agents: The number of clients N.
        threshold: The communication threshold D. The paper's regret bound takes D = 1 / N².
        accuracy: ε, the relative error that the dictionary may introduce into the covariance, between 0 and 1.
        delta: The failure probability δ, between 0 and 1.
        ridge: The regularization λ.
        norm: A bound on the norm of the reward function in the kernel's Hilbert space.
        noise_scale: The sub-Gaussian constant of the noise.

    Returns:
        A named tuple with the parameters `oversampling` and `alpha` of `AsyncKernelUCB`, and with bounds on the size of
        the `dictionary` and on the number of `syncs`, which hold together with probability 1 - δ.
    """
    _validate_numbers(
        _POSITIVE, gain=gain, horizon=horizon, num_agents=num_agents, threshold=threshold, ridge=ridge, norm=norm
    )
    _validate_numbers(_OPEN_UNIT_INTERVAL, accuracy=accuracy, delta=delta)
    beta = (1 + accuracy) / (1 - accuracy)
    oversampling = 4 * beta * (1 + accuracy / 3) * math.log(2 * math.sqrt(2) * horizon / delta) / accuracy**2
    staleness = math.sqrt(1 + num_agents * threshold * beta) + num_agents * math.sqrt(2 * threshold * beta)
    bias = (1 + 1 / math.sqrt(1 - accuracy)) * math.sqrt(ridge) * norm
    return AsyncKernelTheory(
        oversampling=oversampling,
        alpha=bias + 2 * noise_scale * staleness * math.sqrt(gain - math.log(delta)),
        dictionary=12 * beta * (1 + beta * threshold) * oversampling * gain,
        syncs=2 * gain * (num_agents + 4 * beta / threshold),
    )


class Orders(NamedTuple):
    """Orders of growth, without constant factors. `scalars` also omits logarithmic factors."""

    regret: float
    scalars: float


def linear_orders(dim: int, horizon: int, num_agents: int, *, asynchronous: bool = True) -> Orders:
    """Return the orders for distributed linear bandits, as the slides of Li et al. (ICLR 2023) list them.

    Args:
        dim: The number of features d.
        horizon: T.
        num_agents: The number of clients N.
        asynchronous: True for `AsyncLinUCB` and `FedLinUCB`, and false for `DisLinUCB`.

    Returns:
        A named tuple with the `regret` d sqrt(T) ln T, and the communicated `scalars` up to logarithmic factors: d³ N²
        if `asynchronous`, and otherwise d³ N^1.5.
    """
    _validate_numbers(_POSITIVE, dim=dim, horizon=horizon, num_agents=num_agents)
    return Orders(dim * math.sqrt(horizon) * math.log(horizon), dim**3 * num_agents ** (2 if asynchronous else 1.5))


def kernel_orders(gain: float, horizon: int, num_agents: int) -> Orders:
    """Return the orders for `AsyncKernelUCB` and `ApproxDisKernelUCB` in the slides of Li et al. (ICLR 2023).

    Args:
        gain: The maximum information gain γ_T.
        horizon: T.
        num_agents: The number of clients N.

    Returns:
        A named tuple with the `regret` sqrt(T) γ_T, and the communicated `scalars` γ_T³ N² up to logarithmic factors.
    """
    _validate_numbers(_POSITIVE, gain=gain, horizon=horizon, num_agents=num_agents)
    return Orders(math.sqrt(horizon) * gain, gain**3 * num_agents**2)


def _validate_numbers(domain: Domain, **values: float) -> None:
    for name, value in values.items():
        Validator().validate_array(name, value, domain)


def _compute_scaled_gram(kernel: Kernel, points: ArrayLike, ridge: float) -> np.ndarray:
    """Return the float64 Gram matrix [n, n] of `points`, divided by `ridge`."""
    _validate_numbers(_POSITIVE, ridge=ridge)
    valid_points = Validator().validate_array("points", points, Domain(axes=("point", "dimension")))
    if len(valid_points) > MAX_POINTS:
        raise ValueError(f"there are {len(valid_points):,} points, but the limit is {MAX_POINTS:,}")
    with use_precision(x64=True):
        point_array = jnp.asarray(valid_points)
        return np.asarray(Validator().validate_component(kernel)(point_array, point_array)) / ridge
