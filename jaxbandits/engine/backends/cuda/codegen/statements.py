"""Generated code before buffers are placed: C text, with a placeholder for each memory access."""

import dataclasses
import enum
import math
from collections.abc import Iterator

import numpy as np

from jaxbandits.engine.backends.cuda.codegen.index import Index


class Space(enum.Enum):
    """Where a buffer is stored."""

    REGISTERS = enum.auto()
    SHARED = enum.auto()
    SCRATCH = enum.auto()
    """Global memory for temporaries."""
    ARGUMENT = enum.auto()
    """The global memory that the kernel is called with."""


@dataclasses.dataclass(eq=False)
class Buffer:
    """Storage for an array of one run. `memory` sets the last three fields.

    Attributes:
        is_private: Whether each lane has a complete copy.
        base: Of a kernel argument, or of a working copy of one: the C expression of this run's part of it.
        row_length: If not 0, an unused element follows each row of this length, to avoid shared-memory bank conflicts.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_private: bool
    base: str = ""
    is_read_only: bool = False
    space: Space = Space.ARGUMENT
    offset: int = 0
    row_length: int = 0

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def byte_count(self) -> int:
        """The size in memory, padding included."""
        return (self.size + (self.row_length and self.size // self.row_length)) * self.dtype.itemsize


@dataclasses.dataclass(frozen=True)
class Access:
    """One load or store in a loop.

    Attributes:
        frequency: The estimated number of elements accessed per launch.
        row_count: If not None, the buffer is seen as this many rows, and row i is accessed by lane i modulo the lane
            count only. Two accesses with the same `row_count` need no barrier between them.
        slot: The index among the elements of the lane, if that is a constant after unrolling.
        lane_stride: The distance between the elements that neighbouring lanes access, or 0 if unknown.
    """

    buffer: Buffer
    index: Index
    is_write: bool
    frequency: float
    row_count: int | None
    slot: Index | None
    lane_stride: int


@dataclasses.dataclass(eq=False)
class Code:
    """Straight-line code or a loop nest. In `lines`, `@n@` stands for `accesses[n]`."""

    lines: list[str]
    accesses: list[Access]
    transfers: Buffer | None = None
    """The working copy that this code loads from its kernel argument, or stores there."""
    needs_barrier: bool = False
    """Whether the lanes must synchronise first."""


@dataclasses.dataclass(eq=False)
class Declaration:
    """The start of a buffer's scope."""

    buffer: Buffer


@dataclasses.dataclass(eq=False)
class Loop:
    """Execute `bodies[0]`, exit unless the private scalar `condition` is set, execute `bodies[1]`, and repeat."""

    condition: Buffer
    bodies: list[list["Statement"]]


@dataclasses.dataclass(eq=False)
class Branch:
    """Execute the body that the private scalar `selector` indexes."""

    selector: Buffer
    bodies: list[list["Statement"]]


type Statement = Code | Declaration | Loop | Branch


def walk_statements(statements: list[Statement]) -> Iterator[Statement]:
    """Yield all statements in source order."""
    for statement in statements:
        yield statement
        for body in statement.bodies if isinstance(statement, Loop | Branch) else ():
            yield from walk_statements(body)
