"""Parameters, and the unconstrained offsets through which they are varied."""

import dataclasses
import itertools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from jaxbandits.core.fields import FieldPath, FieldRef
from jaxbandits.core.types import Leaf
from jaxbandits.core.validation import Domain, get_array_module
from jaxbandits.environments.random_specs import RandomSpec

type Bounds = tuple[float | None, float | None]
"""(low, high), with None for no bound."""


@dataclasses.dataclass(frozen=True)
class Parameter:
    """A scalar or array field, as a function of an unconstrained offset from its initial value.

    The offset is on a logit scale if both bounds are finite, on a log scale if one is, and otherwise on a linear scale.
    An integer is varied like a real number and then rounded.
    """

    name: str
    field_ref: FieldRef
    low: float
    high: float

    @classmethod
    def from_field(
        cls, field_ref: FieldRef, name: str | None = None, bounds: Bounds | None = None, keeps_sign: bool = True
    ) -> Self:
        """Return the parameter whose range is the field's domain, intersected with `bounds`.

        If it has neither, `keeps_sign` decides whether its range ends at 0.
        """
        domain, low, high = field_ref.field.metadata.get("domain"), -np.inf, np.inf
        if domain is not None:
            low = max([low, *(bound for relation, bound in domain.bounds if relation in ("above", "at least"))])
            high = min([high, *(bound for relation, bound in domain.bounds if relation in ("below", "at most"))])
        elif bounds is None and keeps_sign:
            low = min(1, field_ref.value) if is_integer(field_ref) else 0
        if bounds is not None:
            low, high = _intersect_bounds(field_ref, low, high, bounds)
        elif low < 0:
            low, high = -np.inf, np.inf  # A domain with a negative bound only guards against overflow.
        rounding_margin = 0.5 * is_integer(field_ref)
        return cls(name or field_ref.full_name, field_ref, low - rounding_margin, high + rounding_margin)

    @property
    def initial_value(self) -> Leaf:
        """The value at offset 0, as a float array."""
        return get_array_module(self.field_ref.value).asarray(self.field_ref.value, float)

    @property
    def scale(self) -> str:
        """One of "linear", "log" and "logit"."""
        return ("linear", "log", "logit")[math.isfinite(self.low) + math.isfinite(self.high)]

    @property
    def entry_names(self) -> list[str]:
        """The name of each entry, such as `means_1`."""
        return ["_".join(map(str, (self.name, *index))) for index in np.ndindex(self.initial_value.shape)]

    def apply_offsets(self, offsets: Leaf) -> tuple[Leaf, Leaf]:
        """Return the flattened values at `offsets` [..., entry], and their derivatives, which are 0 on a bound."""
        xp = get_array_module(self.field_ref.value, offsets)
        initial = xp.broadcast_to(self.initial_value.ravel(), offsets.shape)
        if self.scale == "linear":
            return initial + offsets, xp.ones_like(offsets)
        if self.scale == "logit":
            above, below = (initial - self.low) * xp.exp(offsets), self.high - initial
            fraction, width = above / (above + below), self.high - self.low
            return self.low + width * fraction, width * fraction * (1 - fraction)
        bound, sign = (self.low, 1) if math.isfinite(self.low) else (self.high, -1)
        distance = (initial - bound) * xp.exp(sign * offsets)
        return bound + distance, xp.where(xp.isfinite(distance), sign * distance, 0)

    def validate_interior(self) -> None:
        """Raise a ValueError if the concrete initial value is on a bound, where no offset changes it."""
        if not self.apply_offsets(np.zeros(self.initial_value.size))[1].any():
            raise ValueError(
                f"{self.field_ref.full_name} is {self.field_ref.value}, on the boundary of its range, "
                "where it cannot be differentiated or tuned; start from an interior value"
            )


@dataclasses.dataclass(frozen=True)
class ParameterSpace:
    """Several parameters as one vector of offsets, with a coordinate for each entry of each parameter."""

    parameters: Sequence[Parameter]

    @property
    def coordinate_names(self) -> list[str]:
        """The name of each coordinate."""
        return [name for parameter in self.parameters for name in parameter.entry_names]

    @property
    def coordinate_count(self) -> int:
        """The number of coordinates."""
        return sum(self._sizes)

    def repeat_per_coordinate(self, values: Iterable[bool | str]) -> np.ndarray:
        """Expand one value per parameter to one value per coordinate."""
        return np.repeat(list(values), self._sizes)

    def split_coordinates(self, array: Leaf) -> list[Leaf]:
        """Split an array [..., coordinate] into one array [..., entry] per parameter."""
        return [array[..., start:stop] for start, stop in itertools.pairwise(np.cumsum([0, *self._sizes]))]

    def compute_values(self, offsets: Leaf) -> dict[FieldPath, Leaf]:
        """Return each parameter's values [variant, ...] at `offsets` [variant, coordinate]."""
        values = {}
        for parameter, entries in zip(self.parameters, self.split_coordinates(offsets), strict=True):
            value = parameter.apply_offsets(entries)[0].reshape(len(entries), *parameter.initial_value.shape)
            if is_integer(parameter.field_ref):
                value = np.ceil(value - 0.5).clip(parameter.low + 0.5).astype(int)
            values[parameter.field_ref.path] = value
        return values

    def compute_jacobian(self, offsets: Leaf) -> Leaf:
        """Return the diagonal [coordinate] of the Jacobian of the values with respect to `offsets` [coordinate]."""
        pairs = zip(self.parameters, self.split_coordinates(offsets), strict=True)
        derivatives = [parameter.apply_offsets(entries)[1] for parameter, entries in pairs]
        return get_array_module(derivatives).concatenate(derivatives)

    @property
    def _sizes(self) -> list[int]:
        return [parameter.initial_value.size for parameter in self.parameters]


def is_integer(field_ref: FieldRef) -> bool:
    """Return whether a field takes only integers or booleans."""
    if field_ref.field.metadata.get("static"):
        return isinstance(field_ref.value, numbers.Integral) or "int" in str(field_ref.field.type)
    return field_ref.field.metadata.get("domain", Domain()).kind is not float


def get_untraceable_reason(field_ref: FieldRef) -> str | None:
    """Return why a field's value cannot be traced, or None if it can."""
    if field_ref.field.metadata.get("static"):
        return "fixes a shape or selects a code path"
    return "is used on the host" if isinstance(field_ref.owner, RandomSpec) or field_ref.field.name == "graph" else None


def validate_differentiable(field_ref: FieldRef) -> None:
    """Raise a TypeError if a field has no gradient."""
    if reason := get_untraceable_reason(field_ref) or (is_integer(field_ref) and "is an integer or a boolean"):
        raise TypeError(f"{field_ref.full_name} {reason}, so it has no gradient; vary it with tune or Sweep")


def _intersect_bounds(field_ref: FieldRef, low: float, high: float, bounds: Any) -> tuple[float, float]:
    """Validate a user's `bounds`, and intersect them with [low, high]."""
    name, value = field_ref.full_name, np.asarray(field_ref.value)
    if np.shape(bounds) != (2,) or not all(isinstance(bound, numbers.Real | None) for bound in bounds):
        raise ValueError(f"the bounds of {name} must be a pair (low, high), with None for no bound, but are {bounds!r}")
    low = low if bounds[0] is None else max(low, bounds[0])
    high = high if bounds[1] is None else min(high, bounds[1])
    if not np.all((low <= value) & (value <= high)):
        raise ValueError(f"{name} starts at {field_ref.value}, outside its bounds [{low:g}, {high:g}]")
    return (np.ceil(low), np.floor(high)) if is_integer(field_ref) else (low, high)
