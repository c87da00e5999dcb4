"""Resolving the `parameters` argument of `gradient` and `tune` to fields."""

import numbers
from collections.abc import Iterable, Mapping

import numpy as np

from jaxbandits.core.fields import FieldPath, FieldRef, find_fields, find_inside_field
from jaxbandits.core.name_matching import suggest_name
from jaxbandits.core.pytree import Struct
from jaxbandits.tuning.parameters import Bounds, Parameter, ParameterSpace, is_integer
from jaxbandits.tuning.score import get_smooth_path

type ParameterNames = str | Iterable[str] | Mapping[str, Bounds | None] | None
"""One name, several names, a dict from names to bounds, or None for the default parameters."""


def select_parameters(
    roots: Mapping[FieldPath, object], requested: ParameterNames, allows_integers: bool
) -> ParameterSpace:
    """Find parameters by name among the numeric fields of some components.

    Args:
        roots: The components, by path. The default parameters are those of the first one.
        requested: The names. Each is a field's name, `Class.field`, or the end of a dotted path. The name of a
            smooth parameter that is a pytree selects all of its arrays.
        allows_integers: Whether the default is the integer fields if there is no real one.
    """
    algorithm = roots.get(("algorithm",))
    leaves = (ref for path, root in roots.items() for ref in find_fields(root, _is_leaf_value, path))
    fields = [entry for ref in leaves for entry in _expand_pytree(ref, algorithm) if _is_numeric(entry)]

    def create_parameter(ref: FieldRef, name: str | None = None, bounds: Bounds | None = None) -> Parameter:
        # A scalar field is usually a scale, such as a temperature. The weights of a network must be able to cross 0.
        path = get_smooth_path(ref, algorithm)
        is_weight = path is not None and (len(path) > 1 or np.ndim(ref.value) > 0)
        return Parameter.from_field(ref, name or _get_shortest_name(ref, fields), bounds, keeps_sign=not is_weight)

    if requested is None:
        root_path = next(iter(roots))
        tunable = [ref for ref in fields if ref.path[: len(root_path)] == root_path and _is_tuned_by_default(ref)]
        selected = [ref for ref in tunable if not is_integer(ref)] or (tunable if allows_integers else [])
        if not selected:
            choices = ", ".join(_get_shortest_name(ref, fields) for ref in fields) or "none"
            raise ValueError(f"there is no default parameter to vary; pass parameters, whose choices are: {choices}")
        return ParameterSpace(list(map(create_parameter, selected)))
    if not isinstance(requested, Mapping):
        requested = dict.fromkeys([requested] if isinstance(requested, str) else requested)
    parameters = []
    for name, bounds in requested.items():
        paths = {ref.path: get_smooth_path(ref, algorithm) or () for ref in fields}
        arrays = [ref for ref in fields if len(paths[ref.path]) > 1 and paths[ref.path][0] == name]
        parameters += [create_parameter(ref, None, bounds) for ref in arrays] or [
            create_parameter(_find_field(name, fields), name, bounds)
        ]
    if not parameters or len({parameter.field_ref.path for parameter in parameters}) < len(parameters):
        raise ValueError(f"parameters must name one or more distinct parameters, but is {list(requested)}")
    return ParameterSpace(parameters)


def _is_leaf_value(value: object) -> bool:
    """Return whether `value` is neither a component nor a list that holds one."""
    return not any(isinstance(entry, Struct) for entry in (value if isinstance(value, list | tuple) else [value]))


def _expand_pytree(ref: FieldRef, algorithm: object) -> Iterable[FieldRef]:
    """Return the arrays and numbers inside a smooth parameter that declares no domain, or else only `ref`."""
    if "domain" in ref.field.metadata or ref.field.metadata.get("static") or get_smooth_path(ref, algorithm) is None:
        return [ref]
    return find_inside_field(ref, lambda value: isinstance(value, numbers.Real) or hasattr(value, "dtype"))


def _is_numeric(ref: FieldRef) -> bool:
    if "domain" in ref.field.metadata:
        return ref.field.metadata["domain"].kind is not bool
    is_scalar = isinstance(ref.value, numbers.Real) and not isinstance(ref.value, bool)
    is_float_array = getattr(ref.value, "dtype", np.dtype(bool)).kind == "f"
    return (is_scalar or is_float_array) and not ref.field.metadata.get("choices") and ref.field.name != "seed"


def _is_tuned_by_default(ref: FieldRef) -> bool:
    is_set = ref.value is not None and bool(np.isfinite(ref.value).all())
    return (
        is_set and ref.field.metadata.get("tuned", True) and ref.name not in getattr(ref.owner, "unused_parameters", ())
    )


def _get_names(ref: FieldRef) -> list[str]:
    """Return the names that refer to a field, from the shortest to the full path, which is unique."""
    path = [str(key) for key in ref.path]
    return [ref.name, ref.full_name, *(".".join(path[start:]) for start in reversed(range(len(path))))]


def _get_shortest_name(ref: FieldRef, fields: list[FieldRef]) -> str:
    """Return the first name of `ref` that refers to no other of `fields`."""
    return next(name for name in _get_names(ref) if sum(name in _get_names(other) for other in fields) == 1)


def _find_field(name: str, fields: list[FieldRef]) -> FieldRef:
    matches = [ref for ref in fields if name in _get_names(ref)]
    if len(matches) > 1:
        choices = " or ".join(_get_shortest_name(ref, fields) for ref in matches)
        raise ValueError(f"parameters: {name!r} is ambiguous; use {choices}")
    if not matches:
        shortest_names = {alias: _get_shortest_name(ref, fields) for ref in fields for alias in _get_names(ref)}
        raise ValueError(f"parameters: {name!r} is unknown; {suggest_name(str(name), shortest_names)}")
    if matches[0].value is None:
        raise ValueError(f"{matches[0].full_name} is not set; give it an initial value")
    return matches[0]
