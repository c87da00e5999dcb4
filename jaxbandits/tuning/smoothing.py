"""The gradient of an objective that is smoothed by Gaussian noise on its parameters. This estimator is ours.

With d parameters, take orthonormal directions e and radii r from the chi distribution with d + 2 degrees of freedom.
Then the sum over e of e · (f(x + σre) - f(x - σre)) / 2σr is unbiased for the gradient of E f(x + σu), for standard
normal u. Unlike weighting a difference by u, it is exact where f is linear, so a few directions are enough.
"""

import functools
from typing import NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Domain, Validator, get_array_module, is_traced
from jaxbandits.ops import RandomStream, indices, run_key

_SIGMA_DOMAIN = Domain(float, (("at least", 1e-4), ("at most", 10)))
_INVALID_PENALTY = 0.5
"""A variant with invalid parameters counts as worse than the other variant of its pair by this fraction."""


class AntitheticPerturbations(NamedTuple):
    """Pairs of opposite offsets. The two variants of a pair share their runs, and different pairs have disjoint runs.

    A frame is one orthonormal basis of directions. Each frame gives an independent estimate of the gradient.
    """

    directions: Leaf
    """[frame, direction, coordinate]."""
    radii: Leaf
    """[frame, direction]."""
    runs_per_pair: int

    @classmethod
    def from_seed(cls, seed_words: Leaf, dimension: int, frame_count: int, run_count: int) -> Self:
        """Draw `frame_count` frames of `dimension` directions, and divide `run_count` runs among the pairs."""
        normals = _draw_normals(seed_words, frame_count, dimension)
        normals = normals if is_traced(normals) else np.asarray(normals, float)
        xp = get_array_module(normals)
        radii = xp.linalg.norm(normals[..., dimension:], axis=-1)
        return cls(xp.linalg.qr(normals[..., :dimension])[0], radii, max(1, run_count // (frame_count * dimension)))

    @property
    def offsets(self) -> Leaf:
        """[variant, coordinate], in units of σ: the positive side of every pair, and then the negative side."""
        steps = (self.directions * self.radii[..., None]).reshape(self.radii.size, -1)
        return get_array_module(steps).concatenate([steps, -steps])

    @property
    def first_runs(self) -> np.ndarray:
        """[variant]: the number of each variant's first run."""
        return np.tile(self.runs_per_pair * np.arange(self.radii.size), 2)

    def compute_pair_means(self, final_values: Leaf) -> Leaf:
        """Average `final_values` [variant, instance, run] to [side, frame, direction]."""
        means = final_values.mean((1, 2)).reshape(2, *self.radii.shape)
        xp = get_array_module(means)
        return xp.where(xp.isnan(means), means[::-1] + _INVALID_PENALTY * abs(means[::-1]), means)

    def compute_gradients(self, pair_means: Leaf) -> Leaf:
        """Return each frame's estimate of the gradient [frame, coordinate], per unit of σ."""
        return (((pair_means[0] - pair_means[1]) / (2 * self.radii))[..., None] * self.directions).sum(1)


def validate_smoothing(smoothing: object) -> float:
    """Return the standard deviation σ as a float, or raise a ValueError if it is out of range."""
    return float(Validator().validate_array("smoothing", smoothing, _SIGMA_DOMAIN))


@functools.partial(jax.jit, static_argnums=(1, 2))
def _draw_normals(seed_words: Array, frame_count: int, dimension: int) -> Array:
    """Return standard normals [frame, direction, 2 * dimension + 2], for the direction and then for its radius."""
    stream = RandomStream.from_key(run_key(seed_words, 0), "smoothing")
    stream = stream.select_agent(indices(frame_count * dimension)[:, None])
    return stream.normal("probe", indices(2 * dimension + 2)[None, :]).reshape(frame_count, dimension, -1)
