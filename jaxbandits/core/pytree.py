"""Frozen dataclasses that JAX can trace."""

import abc
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Self, dataclass_transform

import jax


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(dataclasses.field,))
class Struct(abc.ABC):  # noqa: B024
    """The base class of every component and state. A subclass becomes a frozen dataclass and a JAX pytree.

    Declare fields as in a dataclass. They are traced, so new values do not cause recompilation, unless they are
    declared with `static`.

    Examples:
        >>> class Counter(Struct):
        ...     total: float = 0.0
        ...     window: int = static(10)
        >>> jax.tree.leaves(Counter().replace(total=2.5))
        [2.5]
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _register_pytree(dataclasses.dataclass(frozen=True, eq=False)(cls))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced."""
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


def _register_pytree(cls: Any) -> None:
    """Register `cls` as a pytree node whose structure includes the class.

    With `register_dataclass`, JAX 0.10 and later treat two classes with the same fields as equal structures.
    """
    static_names = [field.name for field in dataclasses.fields(cls) if field.metadata.get("static")]
    traced_names = [field.name for field in dataclasses.fields(cls) if field.name not in static_names]
    keys = [jax.tree_util.GetAttrKey(name) for name in traced_names]

    def flatten(struct: Any) -> tuple[list[Any], tuple[Any, ...]]:
        return [getattr(struct, name) for name in traced_names], (
            cls,
            *[getattr(struct, name) for name in static_names],
        )

    def flatten_with_keys(struct: Any) -> tuple[Any, tuple[Any, ...]]:
        children, static_values = flatten(struct)
        return list(zip(keys, children, strict=True)), static_values

    def unflatten(static_values: tuple[Any, ...], children: Any) -> Any:
        return cls(**dict(zip(static_names + traced_names, (*static_values[1:], *children), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)


def static(default: Any = dataclasses.MISSING, *, choices: tuple[Any, ...] = ()) -> Any:
    """Declare a field of a `Struct` that is not traced, because it sets an array shape or selects a code path.

    Each distinct value causes one compilation, and must be hashable.

    Args:
        default: The default value. Without one, the field is required.
        choices: The allowed values, which are checked before a job runs. If empty, any value is allowed.

    Returns:
        A `dataclasses.field`.
    """
    return dataclasses.field(default=default, metadata={"static": True, "choices": choices})


def get_fields(struct: Any) -> tuple[dataclasses.Field[Any], ...]:
    """Return the fields of a `Struct` or of a subclass."""
    return dataclasses.fields(struct)


def iter_fields(struct: Any) -> Iterator[tuple[dataclasses.Field[Any], Any]]:
    """Yield `(field, value)` for each field of a `Struct`, in declaration order. Any other value has no fields."""
    for field in get_fields(struct) if isinstance(struct, Struct) else ():
        yield field, getattr(struct, field.name)


def map_fields[T](struct: T, function: Callable[[dataclasses.Field[Any], Any], Any]) -> T:
    """Return `struct` with each field set to `function(field, value)`, or `struct` itself if no value changes."""
    changes = {field.name: new for field, old in iter_fields(struct) if (new := function(field, old)) is not old}
    return dataclasses.replace(struct, **changes) if changes else struct  # type: ignore[type-var]


def is_builtin(code: Any) -> bool:
    """Return whether a class or a function is defined in this package."""
    return str(getattr(code, "__module__", "")).startswith("jaxbandits.")


def has_user_code(value: Any) -> bool:
    """Return whether `value` contains a function or an instance of a `Struct` that is defined outside this package."""
    if isinstance(value, Struct):
        return not is_builtin(type(value)) or any(has_user_code(child) for _, child in iter_fields(value))
    if isinstance(value, tuple | list | dict):
        return any(map(has_user_code, value.values() if isinstance(value, dict) else value))
    return callable(value) and not isinstance(value, type) and not is_builtin(value)


def count_bytes(tree: Any) -> int:
    """Return the total bytes of a pytree of arrays or of `ShapeDtypeStruct`s."""
    return sum(leaf.size * leaf.dtype.itemsize if hasattr(leaf, "dtype") else 8 for leaf in jax.tree.leaves(tree))
