"""Fit the polynomial behind `jaxbandits.ops.samplers`, and print its coefficients and its error.

If G is the Gamma(a) quantile at the probability of a standard normal z, then ln(G / a) is a smooth
function of x = z / sqrt(a) and w = 1 / a. We fit it for a >= 1 over the range of our normals.
"""

import numpy as np
from scipy import special

DEGREES = (13, 11, 7, 3)
"""The degree in x of the coefficient of each power of w."""
MAX_NORMAL = 5.45
"""The largest magnitude of z."""


def main() -> None:
    """Fit by least squares, reweighting so that the worst error shrinks."""
    z, w = (
        axis.ravel() for axis in np.meshgrid(np.linspace(-MAX_NORMAL, MAX_NORMAL, 301), np.linspace(0.01, 1, 100) ** 2)
    )
    a, x = 1 / w, z * np.sqrt(w)
    gamma = np.where(z < 0, special.gammaincinv(a, special.ndtr(z)), special.gammainccinv(a, special.ndtr(-z)))
    # The leading term, x, is fixed, so that the fit becomes exact as a grows.
    powers = [(i, j) for j, degree in enumerate(DEGREES) for i in range(degree + 1) if j or i > 1]
    basis = np.stack([x**i * w**j for i, j in powers], axis=1)
    target = np.log(gamma / a) - x
    # This turns an error in ln G into the shift of z that would cause it.
    to_z = np.exp(a * np.log(gamma) - gamma - special.gammaln(a) + z**2 / 2) * np.sqrt(2 * np.pi)
    weights, norms = to_z * np.exp(-(z**2) / 8), np.linalg.norm(basis, axis=0)
    importance = weights.copy()
    for _ in range(40):
        fit = np.linalg.lstsq(basis / norms * weights[:, None], target * weights)[0] / norms
        error = np.abs(basis @ fit - target)
        weights = weights * np.sqrt(error * importance / (error * importance).max() + 1e-3)
        weights /= weights.max()

    table = dict(zip(powers, fit, strict=True)) | {(0, 0): 0.0, (1, 0): 1.0}
    for j, degree in enumerate(DEGREES):
        print("(" + ", ".join(f"{table[i, j]:.8g}" for i in range(degree + 1)) + "),")
    shift = error * to_z
    print(f"largest error of the distribution function: {(shift * np.exp(-(z**2) / 2)).max() / np.sqrt(2 * np.pi):.1e}")
    print(f"largest relative error of a tail probability: {(shift * np.maximum(np.abs(z), 1)).max():.1e}")


if __name__ == "__main__":
    main()
