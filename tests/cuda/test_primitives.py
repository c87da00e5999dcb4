"""Each primitive gives in a generated kernel what it gives under plain `jax.jit`, at its edge values too."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbandits.core.jax_compat import use_precision
from jaxbandits.engine.backends.base import UnsupportedError
from tests.cuda.helpers import LANE_COUNTS, run_kernel
from tests.engine.programs import FUNCTIONS
from tests.helpers import assert_leaves_close, mark_slow, run_jitted

INTEGER_DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGER_DTYPES, "float32", "float64"]

ANY_UNARY = [lax.neg, lax.sign, lax.square, *(functools.partial(lax.integer_pow, y=y) for y in (0, 3, 6))]
FLOAT_NAMES = """abs acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erf_inv erfc exp exp2 expm1 floor is_finite
lgamma log log1p logistic round rsqrt sin sinh sqrt tan tanh"""
FLOAT_UNARY = [getattr(lax, name) for name in FLOAT_NAMES.split()]
FLOAT_UNARY += [jnp.rint, jnp.log2, jnp.signbit, jnp.trunc, jax.nn.softplus, functools.partial(lax.integer_pow, y=-2)]
COMPARISONS = [lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge, lax.max, lax.min]
ARITHMETIC = [lax.add, lax.sub, lax.mul, lax.div, lax.rem, jnp.floor_divide, jnp.mod]
BITWISE = [lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor]
SHIFTS = [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]


def get_edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "float" in dtype:
        magnitudes = [0, 1e-30, 0.3, 0.5, 1, 1.5, 2.5, 7, 200.5, 2**31, 2**32, 1e19, 3e38, np.inf]
        return np.array([*magnitudes, *(-float(value) for value in magnitudes), np.nan], dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 7, limits.bits - 1, limits.bits, 100, limits.max - 1, limits.max, limits.min, limits.min + 1]
    return np.array(values + [-1, -7] * (limits.min < 0), dtype)


def list_elementwise_functions(dtype):
    """Return (name, function of two scalars) for all that is defined on a dtype."""
    kind, unary, binary = np.dtype(dtype).kind, [], list(COMPARISONS)
    if kind != "b":
        unary, binary = unary + ANY_UNARY, binary + ARITHMETIC
    if kind == "f":
        # A floor or a remainder of an inexact quotient of huge numbers is all rounding.
        unary, binary = unary + FLOAT_UNARY, [*binary[:-2], lax.atan2, lax.pow, lax.nextafter, jnp.copysign]
    else:
        unary, binary = [*unary, lax.bitwise_not], binary + BITWISE
    if kind in "iu":
        unary, binary = unary + [lax.clz, lax.population_count] + [lax.abs] * (kind == "i"), binary + SHIFTS
    functions = [(f, lambda x, _, f=f: f(x)) for f in unary] + [(f, f) for f in binary]
    functions += [
        (f"as {target}", lambda x, _, target=target: lax.convert_element_type(x, target)) for target in DTYPES
    ]
    if kind != "b":
        functions.append(("bitcast", lambda x, _: lax.bitcast_convert_type(x, f"uint{8 * x.dtype.itemsize}")))
        functions.append(("clamp", lambda x, y: lax.clamp(x, y, np.array(2, dtype))))
    return [*functions, ("select", lambda x, y: lax.select(x < y, x, y))]


@pytest.mark.parametrize("dtype", DTYPES)
def test_elementwise_primitives_on_all_pairs_of_edge_values(gpu, dtype):
    names, functions = zip(*list_elementwise_functions(dtype), strict=True)
    left, right = map(np.array, zip(*itertools.product(get_edge_values(dtype), repeat=2), strict=True))

    def apply_all(x, y):
        return [function(x, y) for function in functions]

    with use_precision(x64=True), jax.numpy_dtype_promotion("standard"):
        actual = run_kernel(gpu, apply_all, [left, right], lane_count=1)
        expected = [leaf[0] for leaf in run_jitted(apply_all, [left[None], right[None]])]
    assert_leaves_close(actual, expected, 1e-5 if dtype == "float32" else 1e-11, names)


def test_float_division_and_square_root_round_like_ieee_arithmetic(gpu):
    """One Newton step from a 23-bit estimate misses the nearest float with a probability of about 2^-20."""
    random = np.random.default_rng(0)
    left, right = (random.uniform(1, 2, (2, 64, 512)) * 2.0 ** random.integers(-40, 40, (2, 64, 512))).astype("f4")
    whole = random.integers(1, 4096, left.shape).astype("f4")
    *actual, exact = run_kernel(gpu, lambda x, y, n: (x / y, jnp.sqrt(x), n * 3001 / n), [left, right, whole], 32)
    assert (exact == 3001).all()
    for computed, expected in zip(actual, (left / right, np.sqrt(left)), strict=True):
        np.testing.assert_array_max_ulp(computed, expected, 1)
        assert (computed != expected).sum() <= 2


def special_values(x, n, shared):
    """NaN, infinities, signed zeros and ties, in everything that compares."""
    y = (
        jnp.round(x)
        .at[1, 4:6]
        .set(np.nan)
        .at[2, n]
        .set(np.inf)
        .at[3]
        .set(-np.inf)
        .at[0, :2]
        .set(np.array([0.0, -0.0], "f4"))
    )
    extremes = y.max(1), y.min(0), y.max(), y.argmax(1), y.argmin(1), y.argmax(), (y > 0).argmax(0), y[:, :2].min(0)
    ordered = jnp.sort(y), jnp.argsort(y, 0), jnp.lexsort((x[0], y[4])), lax.top_k(y, 3), jnp.median(x)
    return extremes, ordered, lax.cummax(y, 1), lax.cummin(y, 0, True), jnp.searchsorted(jnp.sort(y[1]), y[2])


def reductions_of_other_kinds(x, n, shared):
    bits, long = (x * 1000).astype(jnp.int32), jnp.tile(x.ravel(), 3)
    pair = lax.reduce((x, bits), (np.float32(0), np.int32(0)), lambda a, b: (a[0] + b[0], a[1] ^ b[1]), (1,))
    cube = long.reshape(3, 5, 23)
    return (
        pair, jnp.bitwise_and.reduce(bits | 1023, 0), bits.astype(jnp.uint8).max(1), cube.sum((0, 2)), cube.max(1),
        jnp.cumsum(long), lax.cummax(long, 0, True), jnp.cumprod(x[:, :4], 0), x[:1, :1].sum(0), x[0, :3].sum(),
    )  # fmt: skip


def layouts(x, n, shared):
    padded = lax.pad(x, n.astype(float), [(2, -1, 1), (-3, 1, 2)]), lax.pad(x[:0], 1.5, [(1, 1, 0), (0, 0, 0)])
    joined = (
        jnp.concatenate([x[:, :3], x[:, :0], shared, x[:, 5:6]], 1),
        jnp.stack([n, n + 1, n * n]),
        jnp.roll(x, n, 1),
    )
    moved = lax.reshape(x, (23, 5), (1, 0)), x[::2, 1::3], jnp.repeat(x[:2], 3, 0), jnp.unstack(x[:, :2], axis=1)
    return padded, joined, moved, jnp.tril(x), x[:0] + 1, np.arange(23, dtype="f4") ** 2 * x[0], jnp.ldexp(x, n)


def colliding_scatters(x, n, shared):
    """Many updates per element, into arrays small enough to be private and not."""
    results, indices = [], (jnp.abs(x) * 5).astype(jnp.int32) - 1
    for size in (1, 3, 9):
        for updates in x, (x * 99).astype(jnp.int32), (x * 20).astype(jnp.int8):
            at = jnp.ones(size, updates.dtype).at[indices]
            results += [at.add(updates), at.subtract(updates), at.set(updates), at.min(updates), at.max(updates)]
    rows = indices[0, :7]
    batched = jax.vmap(lambda row, i: row.at[i].add(1.0)[i[::-1]])(x, indices)
    return results, shared.at[rows].multiply(0.5), jnp.zeros(9, bool).at[indices].max(x > 1), batched, x[rows, rows]


def linear_algebra(x, n, shared):
    with jax.default_matmul_precision("highest"):
        gram, square = x @ x.T + jnp.eye(5), x[:, :5] + 4 * jnp.eye(5)[::-1]
        products = jnp.einsum("bij,bjk->bki", x[:4, :6].reshape(2, 3, 4), x[:4, :6].reshape(2, 4, 3)), x[0] @ shared[1]
        solves = [
            lax.linalg.triangular_solve(
                gram, x[:, :5], left_side=left, lower=lower, transpose_a=transposed, unit_diagonal=False
            )
            for left, lower, transposed in itertools.product([False, True], repeat=3)
        ]
        factors = jnp.linalg.cholesky(jnp.stack([gram, -gram, gram - 25 * jnp.eye(5)]))
        return (
            products,
            solves,
            factors,
            jnp.linalg.solve(square, x[:, 0]),
            jnp.linalg.inv(gram),
            jnp.linalg.slogdet(square),
        )


def distributions(x, n, shared):
    keys = jax.random.split(jax.random.key(n), 8)
    draws = (
        jax.random.uniform(keys[0], (2, 3)),
        jax.random.randint(keys[1], (5,), -3, 40),
        jax.random.bits(keys[2], (3,), "u1"),
    )
    draws += (
        jax.random.permutation(keys[3], 9),
        jax.random.gamma(keys[4], np.array([0.3, 1, 7], "f4")),
        jax.random.exponential(keys[5]),
    )
    return (
        draws,
        jax.vmap(jax.random.bernoulli)(keys),
        jax.random.key_data(lax.cond(n > 1, lambda: keys[6], lambda: keys[7])),
    )


def in_place_hazards(x, n, shared):
    """Loop bodies that read a carried array at other indices than they write, or that swap and duplicate arrays."""

    def step(index, carry):
        a, b, c, small, square = carry
        updated = a.at[index].set(a[(index + 1) % 5, ::-1] + b[0])
        swapped = lax.cond(index == n, lambda: (c, b.at[0, 0].add(1.0)), lambda: (b, c))
        return updated + a[:, :1], *swapped, small[::-1] + small.sum(), square.T + square

    return lax.fori_loop(0, n + 2, step, (x, x, shared, x[0, :3], x[:, :5]))


OTHER_FUNCTIONS = [special_values, reductions_of_other_kinds, layouts, colliding_scatters, linear_algebra]
OTHER_FUNCTIONS += [distributions, in_place_hazards]


@pytest.mark.parametrize("function", FUNCTIONS + OTHER_FUNCTIONS)
@pytest.mark.parametrize("lane_counts", [LANE_COUNTS[1:2], mark_slow(LANE_COUNTS[:1] + LANE_COUNTS[2:])], ids=str)
def test_array_primitives(gpu, function, lane_counts):
    random = np.random.default_rng(0)
    x, shared = random.normal(size=(12, 5, 23)).astype("f4"), [random.normal(size=(5, 23)).astype("f4")]
    arrays = [x, np.arange(12, dtype="i4") % 4]
    expected = run_jitted(function, arrays, shared)
    for lane_count in lane_counts:
        assert_leaves_close(run_kernel(gpu, function, arrays, lane_count, shared), expected, 5e-5)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: jnp.linalg.eigvalsh(x), "the primitive eigh"),
        (lambda x: x.astype(jnp.bfloat16), "the dtype bfloat16"),
        (lambda x: jax.debug.print("{}", x) or x, "calls back into Python"),
        (lambda x: jnp.sort(jnp.tile(x.ravel(), 200)), "sorts at most 1,024 elements, but the step sorts 1,800"),
        (lambda x: jax.random.normal(jax.random.key(0, impl="rbg"), (3,)) + x[0], "the dtype key<rbg>"),
    ],
)
def test_what_has_no_translation_is_named(gpu, function, reason):
    with pytest.raises(UnsupportedError, match=reason):
        run_kernel(gpu, function, [np.ones((1, 3, 3), "f4")], 1)
