"""Digests of values that are the same in every process."""

import dataclasses
import functools
import hashlib
import inspect
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxbandits.core.pytree import Struct, get_fields, is_builtin, iter_fields


def compute_digest(value: Any) -> str:
    """Hash nested containers, `Struct`s and arrays by content. A function or a class contributes only its name."""
    digest = hashlib.sha256()
    for token in _serialize(value):
        digest.update(token)
    return digest.hexdigest()[:32]


def remove_addresses(text: str) -> str:
    """Delete the memory addresses from a `repr`."""
    return re.sub(r" at 0x[0-9a-fA-F]+", "", text)


def describe_callback(value: Any, ancestors: tuple[Any, ...] = ()) -> Any:
    """Return the bytecode of a host callback and the values that it refers to, since JAX cannot trace it."""
    if any(value is ancestor for ancestor in ancestors) or is_builtin(value):
        return value
    if isinstance(value, types.CodeType):
        references = [value.co_code, value.co_names, *value.co_consts]
    elif isinstance(value, types.FunctionType):
        variables = inspect.getclosurevars(value)
        references = [value.__code__, value.__defaults__, *variables.nonlocals.values()]
        if not str(value.__module__).startswith(("jax.", "numpy.", "scipy.")):  # Libraries' globals hold caches.
            references += [variables.globals[name] for name in sorted(variables.globals)]
    elif isinstance(value, types.MethodType):
        references = [value.__func__, type(value.__self__)]
    elif isinstance(value, functools.partial):
        references = [value.func, value.args, value.keywords]
    elif isinstance(value, list | tuple | dict):
        references = list(value.items() if isinstance(value, dict) else value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        references = [getattr(value, field.name) for field in get_fields(value)]
    else:
        return value
    return [describe_callback(reference, (*ancestors, value)) for reference in references]


def _serialize(value: Any) -> Iterator[bytes]:
    if isinstance(value, Struct):
        value = type(value), *(child for _, child in iter_fields(value))
    elif isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, set | frozenset):
        value = sorted(map(compute_digest, value))
    if isinstance(value, list | tuple):
        yield b"["
        for entry in value:
            yield from _serialize(entry)
        yield b"]"
    elif isinstance(value, types.ModuleType) or callable(value):
        yield f"<{getattr(value, '__name__', type(value).__name__)}>".encode()
    elif hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
        yield f"{array.dtype}{array.shape}".encode()
        yield array.tobytes()
    else:
        yield f"{remove_addresses(repr(value))},".encode()
