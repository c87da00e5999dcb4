"""Symbolic array indices, as sums of bounded terms.

The bounds remove most divisions, and show which lane accesses an element.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple


class Atom(NamedTuple):
    """A C expression of type int, in the range [0, bound)."""

    code: str
    bound: int
    is_static: bool = False
    """Whether it is a constant once the loops are unrolled."""


@dataclasses.dataclass(frozen=True)
class Index:
    """`offset` plus a positive multiple of each atom."""

    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @staticmethod
    def from_atom(atom: Atom) -> "Index":
        """Return the index that equals an atom."""
        return Index(((atom, 1),) if atom.bound > 1 else ())

    @property
    def bound(self) -> int:
        """An exclusive upper bound."""
        return 1 + self.offset + sum((atom.bound - 1) * factor for atom, factor in self.terms)

    @property
    def is_static(self) -> bool:
        """Whether the index is a constant once the loops are unrolled."""
        return all(atom.is_static for atom, _ in self.terms)

    def derive(self, code: str, bound: int) -> "Index":
        """Return an index with the given code, which is a function of this index only."""
        return Index.from_atom(Atom(code, bound, self.is_static))

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        return Index(tuple(sorted(factors.items())), self.offset + other.offset)

    def __mul__(self, scale: int) -> "Index":
        return Index(tuple((atom, factor * scale) for atom, factor in self.terms if scale), self.offset * scale)

    def __divmod__(self, divisor: int) -> tuple["Index", "Index"]:
        multiples = tuple((atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0)
        quotient = Index(multiples, self.offset // divisor)
        rest = Index(tuple(term for term in self.terms if term[1] % divisor), self.offset % divisor)
        if rest.bound <= divisor:
            return quotient, rest
        carry = rest.derive(f"div_index({rest}, {divisor})", (rest.bound - 1) // divisor + 1)
        return quotient + carry, rest.derive(f"mod_index({rest}, {divisor})", divisor)

    def __str__(self) -> str:
        summands = [atom.code if factor == 1 else f"{atom.code} * {factor}" for atom, factor in self.terms]
        return " + ".join(summands + [str(self.offset)] * bool(self.offset or not summands))


def unravel_index(flat: Index, shape: Sequence[int]) -> list[Index]:
    """Return the coordinates of a row-major index."""
    coordinates: list[Index] = []
    for axis in reversed(range(len(shape))):
        if math.prod(shape[:axis]) == 1:
            return [Index()] * axis + [flat] + coordinates
        flat, coordinate = divmod(flat, shape[axis])
        coordinates.insert(0, coordinate)
    return coordinates


def ravel_index(coordinates: Sequence[Index], shape: Sequence[int]) -> Index:
    """Return the row-major index of coordinates. That of an axis of length 1 is ignored, as in broadcasting."""
    flat = Index()
    for coordinate, length in zip(coordinates, shape, strict=True):
        flat = flat * length + coordinate if length > 1 else flat
    return flat
