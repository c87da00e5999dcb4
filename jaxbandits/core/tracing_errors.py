"""Diagnostics for common errors in user-defined components."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_ADVICE: dict[type[Exception], str] = {
    jax.errors.TracerBoolConversionError: (
        "uses a Python `if`, `while`, `and`, `or`, `not`, `min` or `max` on a traced value. The method is traced once "
        "for all runs and rounds, so the condition has no single value. Use jnp.where(condition, a, b), &, | and ~, "
        "or jnp.minimum; or declare a constant that picks a code path with jaxbandits.static(...)"
    ),
    jax.errors.TracerIntegerConversionError: (
        "uses a traced value as a Python int, as in range() or as a list's index. Use jnp.asarray(values)[index]; or "
        "declare a constant that sets a size with jaxbandits.static(...)"
    ),
    jax.errors.TracerArrayConversionError: (
        "passes a traced value to NumPy, or indexes a NumPy array with one. Use jax.numpy and jnp.asarray(table)[index]"
    ),
    jax.errors.NonConcreteBooleanIndexError: (
        "indexes with a mask, which would give each run a different shape. Use jnp.where(mask, values, filler)"
    ),
    jax.errors.ConcretizationTypeError: (
        "needs the value of a traced array, as float(), int(), `math` and shapes do. Use jax.numpy and .astype(); or "
        "declare a constant that sets a size with jaxbandits.static(...)"
    ),
}
_SIZE_ADVICE = "uses a traced value as a size. Take sizes from shapes, or declare the field with jaxbandits.static(...)"
_LIBRARIES = [Path(__file__).parents[1], Path(jax.__file__).parent, Path(np.__file__).parent, Path(contextlib.__file__)]


@contextlib.contextmanager
def translate_tracing_errors() -> Iterator[None]:
    """Replace JAX's errors about traced values with a TypeError that names the user's line and gives a fix."""
    try:
        yield
    except (TypeError, IndexError) as error:
        advice = next((text for error_type, text in _ADVICE.items() if isinstance(error, error_type)), None)
        advice = advice or (_SIZE_ADVICE if "Shapes must be" in str(error) else None)
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not _is_library(frame.filename)]
        if not advice or not frames:
            raise
        frame = frames[-1]
        line = f"\n    {frame.line}" if frame.line else ""
        raise TypeError(f"{frame.name} ({Path(frame.filename).name}, line {frame.lineno}) {advice}.{line}") from error


def validate_state_structure(before: Any, after: Any, component: Any, method: str) -> Any:
    """Return the state `after`, or raise a TypeError if its structure, shapes or dtypes differ from `before`."""
    caller, old, new = f"{type(component).__name__}.{method}", jax.tree.structure(before), jax.tree.structure(after)
    advice = (
        "A state must keep the structure and shapes that init returns, so preallocate there and update with .at[].set"
    )
    if len({old, new}) > 1:
        raise TypeError(f"{caller} changes the state's structure, from {old!s:.200} to {new!s:.200}. {advice}")
    for (path, old_leaf), new_leaf in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        name = f"state{jax.tree_util.keystr(path)}"
        if jnp.shape(old_leaf) != jnp.shape(new_leaf):
            raise TypeError(
                f"{caller} changes the shape of {name} from {jnp.shape(old_leaf)} to {jnp.shape(new_leaf)}. {advice}"
            )
        if old_leaf is not new_leaf and jnp.result_type(old_leaf) != jnp.result_type(new_leaf):
            raise TypeError(
                f"{caller} changes the type of {name} from {jnp.result_type(old_leaf)} to {jnp.result_type(new_leaf)}. "
                "Initialise it with that dtype in init, or convert it back with .astype()"
            )
    return after


def validate_choice(arms: Any, shape: tuple[int, ...], component: Any) -> jax.Array:
    """Return `arms`, the result of `component.choose`, as int32. Raise a TypeError unless it is integers of `shape`."""
    if arms is None or jnp.shape(arms) != shape or jnp.result_type(arms).kind not in "biu":
        expected = f"an arm index for each of the {shape[0]} agents" if shape else "one arm index, as view.best does"
        actual = "nothing" if arms is None else f"{jnp.result_type(arms)}{list(jnp.shape(arms))}"
        raise TypeError(f"{type(component).__name__}.choose must return {expected}, but returns {actual}")
    return jnp.asarray(arms).astype(jnp.int32)


def _is_library(filename: str) -> bool:
    return any(Path(filename).is_relative_to(directory) for directory in _LIBRARIES)
