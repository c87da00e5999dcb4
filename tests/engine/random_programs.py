"""Random functions of JAX's primitives, for differential tests of the backends.

Floats are small integers, NaN or infinite, and are reduced after each operation. Every sum is then exact in any order,
so a backend must agree with `jax.jit` exactly.
"""

import random

import jax.numpy as jnp
import numpy as np
from jax import lax

SHAPES = [(), (3,), (6,), (40,), (2, 2), (6, 6), (5, 8), (3, 16)]
_SPECIAL_INTEGERS = np.array([-(2**31), 2**31 - 1, -1, 0, 32], np.int32)


def create_inputs(seed, run_count):
    """Return a float and an int array [run, ...] for each of `SHAPES`, with a few edge values."""
    generator, arrays = np.random.default_rng(seed), []
    for shape in SHAPES:
        integers, floats = generator.integers(-9, 10, (2, run_count, *shape))
        is_special = generator.random((2, run_count, *shape)) < 0.02
        special_floats = generator.choice([np.nan, np.inf, -np.inf], floats.shape)
        arrays.append(np.where(is_special[0], special_floats, floats).astype(np.float32))
        arrays.append(
            np.where(is_special[1], generator.choice(_SPECIAL_INTEGERS, floats.shape), integers).astype(np.int32)
        )
    return arrays


def create_function(seed, operation_count=14):
    """Return a function of one run's inputs. It is the same function each time that it is traced."""

    def function(*inputs):
        values = _Builder(random.Random(seed), list(inputs), depth=0).extend(operation_count)
        return values[-operation_count:]

    return function


def _reduce_range(array):
    return jnp.where(jnp.isfinite(array), lax.rem(array, np.float32(17)), array) if array.dtype.kind == "f" else array


class _Builder:
    def __init__(self, generator, values, depth):
        self.random, self.values, self.depth = generator, values, depth

    def extend(self, count):
        operations = [self.combine, self.combine, self.select, self.reduce, self.rearrange, self.gather, self.scatter]
        operations += [self.slice_dynamically, self.update_slice, self.accumulate]
        operations += [self.loop, self.branch] * (self.depth < 2)
        for _ in range(count):
            results = self.random.choice(operations)()
            self.values += results if isinstance(results, list) else [results]
        return self.values

    def pick(self, min_rank=0):
        candidates = [value for value in self.values if value.ndim >= min_rank]
        return self.random.choice(candidates[-4:] if self.random.random() < 0.6 else candidates)

    def pick_like(self, shape, dtype):
        """Return some value, converted to a shape and a dtype."""
        matching = [value for value in self.values if value.shape == shape]
        value = self.random.choice(matching[-3:]) if matching and self.random.random() < 0.7 else self.pick()
        if np.dtype(dtype).kind == "f" and value.dtype.kind == "i":
            value %= 17
        if value.shape != shape[len(shape) - value.ndim :]:
            value = jnp.resize(value, shape)
        return jnp.broadcast_to(value.astype(dtype), shape)

    def combine(self):
        left = self.pick()
        functions = [lax.add, lax.sub, lax.mul, lax.max, lax.min]
        if left.dtype.kind == "i":  # XLA folds x / x to 1, whatever x is.
            functions += [lambda x, y: lax.div(x, y ^ 1), lax.rem, lax.bitwise_xor, lax.shift_left]
        return _reduce_range(self.random.choice(functions)(left, self.pick_like(left.shape, left.dtype)))

    def select(self):
        value = self.pick()
        left, right, other = (self.pick_like(value.shape, value.dtype) for _ in range(3))
        return jnp.where(left < right, value, other) if self.random.random() < 0.7 else jnp.clip(value, left, right)

    def reduce(self):
        value = self.pick(min_rank=1)
        axis = self.random.choice([None, *range(value.ndim)])
        functions = [jnp.sum, jnp.max, jnp.min, jnp.argmax, lambda x, axis: (x > 5).any(axis).astype(x.dtype)]
        return _reduce_range(self.random.choice(functions)(value, axis))

    def accumulate(self):
        value = self.pick(min_rank=1)
        function = self.random.choice([lax.cumsum, lax.cummax])
        return _reduce_range(function(value, self.random.randrange(value.ndim), self.random.random() < 0.3))

    def rearrange(self):
        value = self.pick(min_rank=1)
        functions = [jnp.transpose, jnp.flip, jnp.ravel, lambda x: x[::2], lambda x: jnp.roll(x, 1, -1), jnp.sort]
        return self.random.choice(functions)(value)

    def _pick_indices(self):
        return self.pick_like(self.random.choice([(), (2,), (7,), (40,)]), jnp.int32)

    def gather(self):
        indexed = self.pick(min_rank=1).at[self._pick_indices()]
        mode = self.random.choice([None, "clip", "fill"])
        return indexed.get(mode=mode, fill_value=3 if mode == "fill" else None)

    def scatter(self, target=None):
        target, indices = self.pick(min_rank=1) if target is None else target, self._pick_indices()
        # With duplicate indices, which `set` wins is unspecified.
        name = self.random.choice(["add", "min", "max"] + ["set"] * (indices.ndim == 0))
        updates = self.pick_like(indices.shape + target.shape[1:], target.dtype)
        return _reduce_range(getattr(target.at[indices], name)(updates, mode=self.random.choice([None, "clip"])))

    def _pick_window(self, shape):
        return tuple(self.random.choice([1, length, self.random.randint(1, length)]) for length in shape)

    def slice_dynamically(self):
        value = self.pick(min_rank=1)
        return lax.dynamic_slice(
            value, [self.pick_like((), jnp.int32) for _ in value.shape], self._pick_window(value.shape)
        )

    def update_slice(self, target=None):
        target = self.pick(min_rank=1) if target is None else target
        update = self.pick_like(self._pick_window(target.shape), target.dtype)
        return lax.dynamic_update_slice(target, update, [self.pick_like((), jnp.int32) for _ in target.shape])

    def _create_body(self, carry):
        """Return a function that passes through, updates, swaps or replaces each carried value."""
        seed, outer = self.random.random(), list(self.values)

        def body(*carry):
            builder = _Builder(random.Random(seed), [*outer, *carry], self.depth + 1)
            builder.extend(builder.random.randint(0, 4))
            return tuple(builder.replace(value) for value in carry)

        return body

    def replace(self, value):
        choice = self.random.random()
        if choice < 0.25:
            return value
        if choice < 0.6 and value.ndim:
            return self.random.choice([self.scatter, self.update_slice])(value)
        other = self.pick_like(value.shape, value.dtype)
        return other if choice < 0.8 else _reduce_range(value + other)

    def loop(self):
        carry = tuple(self.pick() for _ in range(self.random.randint(1, 3)))
        body = self._create_body(carry)
        count = self.pick_like((), jnp.int32) % 4 if self.random.random() < 0.6 else 2
        return list(lax.fori_loop(0, count, lambda _, carry: body(*carry), carry))

    def branch(self):
        carry = tuple(self.pick() for _ in range(self.random.randint(1, 3)))
        bodies = [self._create_body(carry) for _ in range(self.random.randint(1, 2))]
        bodies.insert(self.random.randrange(2), lambda *carry: carry)
        return list(lax.switch(self.pick_like((), jnp.int32) % 3, bodies, *carry))
