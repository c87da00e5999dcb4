"""Noisy binary search.

Points 0..N have unknown probabilities p_0 ≤ ... ≤ p_N of giving a 1, with p_0 = 0 and p_N = 1. With probability at
least 1 - `failure`, a search returns an index i with p_i < level + margin and p_(i+1) > level - margin. It
queries points in blocks, and a block reads high if enough of its queries give a 1. The cost is known in advance.

The idea of `walk` is Karp and Kleinberg's (SODA 2007), and that of `bisect` is in Lau and Scarlett (ALT 2025). The
blocks, the votes and the constants are ours.

Examples:
    >>> from jaxbandits.ops import search
    >>> plan = search.plan(size=1000, level=0.5, margin=0.1, failure=0.01)
    >>> def toss(key, index):
    ...     return jax.random.bernoulli(key, jnp.where(index > 682, 0.6, 0.4))
    >>> int(search.find(jax.random.key(0), plan, toss=toss)), int(plan.cost)
    (682, 2590)
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax, nn
from numpy.typing import ArrayLike

from jaxbandits.core.pytree import Struct, static
from jaxbandits.core.validation import MAX_INT32, Domain, Validator, validate_integer
from jaxbandits.ops.choice import count_true
from jaxbandits.ops.random import RandomStream, is_key
from jaxbandits.ops.samplers import beta_logit

__all__ = ["Plan", "bisect", "block", "find", "plan", "run", "walk"]

METHODS = ("auto", "walk", "bisect")
MAX_SIZE = 2**30
MAX_FLOAT32_QUERIES = 1e9

Reader = Callable[[Array, Array], Array]
"""Takes points and a block index, and returns whether a new block of queries at each point reads high."""

_WALK_CONFIDENCE = 2.5
_QUERY_CHUNK_SIZE, _VOTE_CHUNK_SIZE = 1024, 16
_PROBABILITY = Domain(float, (("above", 0), ("below", 1)), ("entry",))


class Plan(Struct):
    """The constants of one search, or of an array of searches over the same points."""

    size: Any
    """N, the index of the last point."""
    depth: Any
    """L = ceil(log2 N)."""
    queries: Any
    """m, the queries in a block. It is an integer stored as a float, since it can exceed 2^31."""
    needed: Any
    """r, the minimum number of ones with which a block reads high."""
    steps: Any
    """The steps of `walk`, or 0 where `bisect` is used."""
    method: str = static()
    most_steps: int = static()
    """A static upper bound on `steps`."""

    @property
    def cost(self) -> np.ndarray:
        """The exact number of queries. Read it on the host, from what `plan` returned."""
        return self.queries * np.where(self.steps > 0, 2 * self.steps, self.depth)


def block(level: Any, margin: Any, confidence: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the size m and the threshold r of a block, on the host. The arguments broadcast.

    Args:
        level: The target probability τ.
        margin: The half-width h of the interval around τ in which either reading is correct.
        confidence: A point outside that interval is misread with probability at most Φ(-confidence).
    """
    worst_probability = np.clip(0.5, level - margin, level + margin)
    queries = round_up(confidence**2 * worst_probability * (1 - worst_probability) / margin**2 + 2 / margin)
    return queries, round_up(queries * level)


def plan(size: int, level: ArrayLike, margin: ArrayLike, failure: ArrayLike, method: str = "auto") -> Plan:
    """Compute the constants of a search, on the host. `level`, `margin` and `failure` broadcast.

    Args:
        size: The index N of the last point, from 2 to 2^30.
        level: The target probability τ, between 0 and 1.
        margin: The tolerance h, at most τ and 1 - τ.
        failure: The allowed failure probability d, between 0 and 1.
        method: "walk" costs of order log(N / d) / h², and "bisect" of order L log(L / d) / h², but with a smaller
            constant. "auto" takes the cheaper.

    Returns:
        A plan for `find` or `run`.
    """
    from scipy.special import ndtri  # Importing SciPy takes a while.

    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, but is {method!r}")
    size, arguments = (
        validate_integer("size", size, 2, MAX_SIZE),
        {"level": level, "margin": margin, "failure": failure},
    )
    arrays = (
        Validator().validate_array(name, np.ravel(value), _PROBABILITY).reshape(np.shape(value))
        for name, value in arguments.items()
    )
    tau, h, d = np.broadcast_arrays(*arrays)
    if (h > np.minimum(tau, 1 - tau) + 1e-15).any():
        raise ValueError("margin must be at most level and at most 1 - level")
    depth = (size - 1).bit_length()
    steps = np.ceil(1.27 * depth - 2.03 * np.log(d)).astype(np.int32)
    walk_block, bisect_block = block(tau, h, _WALK_CONFIDENCE), block(tau, h, np.maximum(-ndtri(d / depth), 0))
    uses_walk = (
        2 * steps * walk_block[0] < depth * bisect_block[0] if method == "auto" else np.full(d.shape, method == "walk")
    )
    queries, needed = np.where(uses_walk, walk_block, bisect_block)
    max_steps = -(-int(steps.max()) // 64) * 64
    return Plan(np.int32(size), np.int32(depth), queries, needed, steps * uses_walk, method, max_steps)


def bisect(is_high: Reader, depth: Array, shape: tuple[int, ...] = ()) -> Array:
    """Bisect the points 0..2^depth with one block per level, for searches of `shape`, and return the indices."""

    def halve(level: Array, start: Array) -> Array:
        middle = start + (1 << (depth - 1 - level))
        return jnp.where(is_high(middle, level), start, middle)

    return lax.fori_loop(jnp.int32(0), depth, halve, jnp.zeros(shape, jnp.int32))


def walk(is_high: Reader, depth: Array, steps: Array, most_steps: int, longest: Array | None = None) -> Array:
    """Walk the tree of intervals with two blocks per step, backtracking after errors, and return the median vote.

    Args:
        is_high: Reads a block.
        depth: The tree covers the points 0..2^depth.
        steps: The number of steps of each search.
        most_steps: A static upper bound on `steps`.
        longest: A bound that all runs of a batch share, which saves masking. By default, the largest of `steps`.
    """

    def move(step: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, width, votes = carry
        middle = start + (width >> 1)
        is_left = is_high(middle, 2 * step)
        end = jnp.where(is_left, start, start + width)
        is_wrong = is_high(end, 2 * step + 1) == is_left
        is_leaf = width == 1
        vote = jnp.where((step < steps) & (is_wrong | is_leaf), jnp.where(is_wrong, end, start), MAX_INT32)
        start = jnp.where(is_wrong, start & -(2 * width), jnp.where(is_left, start, middle))
        width = jnp.where(is_wrong, 2 * width, jnp.maximum(width >> 1, 1))
        return start, width, lax.dynamic_update_index_in_dim(votes, vote, step, 0, allow_negative_indices=False)

    def count_votes_below(points: Array) -> Array:
        def add(chunk: Array, total: Array) -> Array:
            vote_chunk = lax.dynamic_slice_in_dim(
                votes, chunk * _VOTE_CHUNK_SIZE, _VOTE_CHUNK_SIZE, allow_negative_indices=False
            )
            return total + count_true(vote_chunk < points[None], 0)

        return lax.fori_loop(jnp.int32(0), -(-length // _VOTE_CHUNK_SIZE), add, zeros)

    zeros, length = jnp.zeros(steps.shape, jnp.int32), steps.max() if longest is None else longest
    rows = -(-most_steps // _VOTE_CHUNK_SIZE) * _VOTE_CHUNK_SIZE
    start = zeros, zeros + (1 << depth), jnp.full((rows, *steps.shape), MAX_INT32, jnp.int32)
    votes = lax.fori_loop(jnp.int32(0), length, move, start)[2]
    half = (count_votes_below(zeros + MAX_INT32) - 1) // 2
    # The median is where the count of lower votes passes half, which bisection finds sooner than a sort.
    return bisect(lambda points, _: count_votes_below(points) > half, depth, steps.shape)


def run(plan: Plan, is_high: Reader, longest: Array | None = None, halves: Any = True) -> Array:
    """Execute `plan` with the reader `is_high`, and return the index that each search finds.

    The readings at the two end points are known, but their blocks still count towards the cost.
    `longest` is as for `walk`. If `halves` is false, no search of an "auto" plan may use `bisect`.
    """

    def read(points: Array, block_index: Array) -> Array:
        return (points >= plan.size) | ((points > 0) & is_high(jnp.minimum(points, plan.size), block_index))

    def run_walk(_: Array) -> Array:
        return jnp.minimum(walk(read, plan.depth, plan.steps, plan.most_steps, longest), plan.size - 1)

    if plan.method == "walk":
        return run_walk(plan.steps)
    bisect_result = bisect(read, jnp.where(halves, plan.depth, 0), plan.steps.shape)
    if plan.method == "bisect":
        return bisect_result
    uses_walk = (plan.steps.max() if longest is None else longest) > 0
    return jnp.where(plan.steps > 0, lax.cond(uses_walk, run_walk, lambda result: result, bisect_result), bisect_result)


def sample_block_outcome(bits: tuple[Array, Array], probabilities: Array, queries: Array, needed: Array) -> Array:
    """Simulate a block in one draw: r of m uniforms are at most p when the r-th smallest, a Beta variable, is."""
    return (nn.sigmoid(beta_logit(bits, needed, queries + 1 - needed)) < probabilities) | (probabilities >= 1)


def count_ones(toss: Callable[[Array], Array], queries: Array) -> Array:
    """Return the number of ones in the first `queries` queries. `toss` maps query indices [n, ...] to bits."""

    def add(chunk: Array, total: Array) -> Array:
        shape = (_QUERY_CHUNK_SIZE, *queries.shape)
        query_indices = chunk * _QUERY_CHUNK_SIZE + lax.broadcasted_iota(jnp.int32, shape, 0)
        return total + count_true(toss(query_indices) & (query_indices < queries[None]), 0)

    return lax.fori_loop(jnp.int32(0), -(-queries.max() // _QUERY_CHUNK_SIZE), add, jnp.zeros(queries.shape, jnp.int32))


def find(
    key: Array,
    plan: Plan,
    *,
    toss: Callable[[Array, Array], Any] | None = None,
    chance: Callable[[Array], Any] | None = None,
) -> Array:
    """Search with a user-defined comparison. It is compiled, and arrays of keys or plans give arrays of searches.

    Args:
        key: A JAX key for each search.
        plan: From `plan`.
        toss: Maps a key and a point to one noisy bit. It is called for every query.
        chance: Instead, maps a point to its p. A whole block is then simulated in one draw.

    Returns:
        The index that each search finds, as int32, in the broadcast shape of `key` and `plan`.
    """
    if (toss is None) == (chance is None):
        raise ValueError("find needs either toss or chance")
    if not isinstance(plan.queries, jax.core.Tracer) and np.max(plan.queries) > (
        MAX_INT32 // 2 if toss else _get_max_queries()
    ):
        remedy = "pass chance instead of toss" if toss else "turn on jax_enable_x64"
        raise ValueError(
            f"blocks of {np.max(plan.queries):,.0f} queries are too large here; {remedy}, or widen the margin"
        )
    convert_count = (lambda value: value.astype(np.int32)) if toss else (lambda value: value)
    return _find(
        key, plan.replace(queries=convert_count(plan.queries), needed=convert_count(plan.needed)), toss, chance
    )


@functools.partial(jax.jit, static_argnums=(2, 3))
def _find(keys: Array, plans: Plan, toss: Any, chance: Any) -> Array:
    def find_one(key: Array, queries: Array, needed: Array, steps: Array) -> Array:
        draws = RandomStream.from_key(key, "search")

        def is_high(point: Array, block_index: Array) -> Array:
            if toss is None:
                return sample_block_outcome(
                    draws.select_round(block_index).bits("block"), jnp.asarray(chance(point), float), queries, needed
                )
            query_batch = jax.vmap(
                lambda query: jnp.asarray(toss(draws.select_round(block_index).select_agent(query).key(), point), bool)
            )
            return count_ones(query_batch, queries) >= needed

        return run(plans.replace(steps=steps), is_high, plans.steps.max(), (plans.steps == 0).any())

    keys = keys if is_key(keys) else jax.random.wrap_key_data(keys)
    shape = jnp.broadcast_shapes(keys.shape, plans.steps.shape)
    columns = (jnp.broadcast_to(array, shape).ravel() for array in (keys, plans.queries, plans.needed, plans.steps))
    return jax.vmap(find_one)(*columns).reshape(shape)


def _get_max_queries() -> float:
    """Return the block size above which rounding is not negligible against a block's standard deviation."""
    return MAX_FLOAT32_QUERIES if jnp.result_type(float) == jnp.float32 else 2.0**53


def round_up(values: Any) -> np.ndarray:
    """Round up, except that a value within rounding error of an integer gives that integer."""
    return np.ceil(values * (1 - 1e-15))
