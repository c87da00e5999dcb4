"""Functions that every backend must get right, of a float array [5, 23], an int in 0..3 and a shared array."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxbandits.ops import get_row, set_row
from tests.helpers import mark_slow


def reduce_arrays(x, n, shared):
    return x.sum(), x.max(0), x.min(1), (x > 2).any(1), (x < 3).all(), x[:, :3].prod(), x.argmax(1), x[:0].sum(0)


def reduce_long_axes(x, n, shared):
    flat = jnp.tile(x.ravel(), 9)
    return [jnp.exp(flat[:length]).sum() for length in (17, 37, 64, 257, 1000)], flat.argmin()


def rearrange_arrays(x, n, shared):
    return x.T.reshape(-1)[::-3], jnp.stack([x, shared]), jnp.pad(x, 1), jnp.sort(x), jnp.cumsum(x, 1), jnp.split(x, 5)


def index_arrays(x, n, shared):
    picks = np.array([[3, 0], [1, 1]])
    return (
        x[n], shared[n], x[picks], x[:, picks], x.at[n, 2].add(1.0), shared.at[n].set(x[0]),
        lax.dynamic_update_slice(shared, x[:2], (shared.argmax() % 3, 0)), lax.dynamic_slice_in_dim(x, n, 2),
        get_row(x, n.astype(jnp.int8) * 2),
    )  # fmt: skip


def access_rows(x, n, shared):
    """Whole rows are read and written, out of range too, and under a branch and a loop that only some runs take."""

    def write(table):
        return set_row(table, 2 * n, 2 * get_row(table, n) + get_row(shared, n))

    looped = lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, write(c[1])), (0, x))
    return write(x), write(shared), get_row(x[0], 9 * n), lax.cond(n > 1, write, lambda same: same, x), looped


def access_entries(x, n, shared):
    """Every mix of shared and varying operands and positions. Some positions are out of range."""
    varying, fixed = (x[0] * 20).astype(jnp.int32), (shared[0] * 20).astype(jnp.int32)
    results = []
    for vector in x[1], shared[1]:
        for positions in varying, fixed:
            at, far = vector.at[positions], vector.at[positions * 2**24]
            results += [
                at.get(mode="fill", fill_value=7),
                at.get(mode="clip"),
                at.get(),
                at.add(x[2]),
                at.min(shared[2]),
            ]
            results += [at.max(x[2], mode="clip"), at.set(n.astype(float)), far.add(1.0)]
    return results, x.at[varying[:4]].add(x[1]), x.at[fixed[:4]].add(x[1]), x.at[:, fixed].max(shared)


def apply_arithmetic(x, n, shared):
    smooth = jax.checkpoint(jax.nn.relu)(x) + jnp.clip(shared, -1, x.mean())
    return smooth, jnp.matmul(x, shared.T, precision="highest"), jax.grad(lambda y: jnp.tanh(y).sum())(x), n**2 % 3


def use_random_keys(x, n, shared):
    first, second = jax.random.split(jax.random.fold_in(jax.random.key(0), n))
    return jax.random.normal(first, (3,)), jax.random.categorical(second, x[0])


def sample_by_rejection(x, n, shared):
    return [jax.random.beta(jax.random.fold_in(jax.random.key(0), n), 2.0, 3.0)]


def run_loops(x, n, shared):
    varying = lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] + shared, c[2]), (0, shared, x))
    # The second value varies only from the second pass on, and the third from the third.
    late = lax.while_loop(lambda c: c[0] < 4, lambda c: (c[0] + 1, x, c[1], c[2]), (0, shared, shared, shared))
    scanned = lax.scan(lambda c, row: ((c[0] + row, c[1] + 1), c[0] * x[0]), (shared[0], 0), x, reverse=True)
    # Under vmap, a loop's condition is an array.
    per_row = jax.vmap(lambda row: lax.while_loop(lambda r: r[0] < n.astype(float), lambda r: r + 0.5, row))(x)
    return varying, late, scanned, per_row


def take_branches(x, n, shared):
    swap = lax.cond(n > 1, lambda a, b: (b + 1, a, b), lambda a, b: (a, b, a), x, shared)
    never = lax.cond(n > 99, lambda a: a * 2, lambda a: a, x)
    several = lax.switch(n, [lambda a: a, lambda a: -a, lambda a: shared], x)
    together = [
        lax.cond(shared[0, 0] > limit, jnp.sin, other, x) for limit in (-9, 9) for other in (jnp.cos, lambda a: a)
    ]
    return swap, never, several, together


FUNCTIONS = [
    reduce_arrays,
    reduce_long_axes,
    rearrange_arrays,
    index_arrays,
    access_entries,
    apply_arithmetic,
    use_random_keys,
]
FUNCTIONS += [mark_slow(sample_by_rejection), run_loops, take_branches, access_rows]
