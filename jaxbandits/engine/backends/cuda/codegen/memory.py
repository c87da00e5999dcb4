"""Placing buffers: the most used in registers, then in shared memory, and the rest in global memory."""

import collections
import math
from typing import NamedTuple

from jaxbandits.engine.backends.cuda.codegen.fusion import HOT_FREQUENCY
from jaxbandits.engine.backends.cuda.codegen.statements import (
    Access,
    Branch,
    Buffer,
    Code,
    Declaration,
    Loop,
    Space,
    Statement,
)

ALIGNMENT = 8
_REGISTER_BUDGET, _SINGLE_LANE_REGISTER_BUDGET = 48, 192
"""The array elements that one lane may hold in registers at a time."""
_MIN_ACCESSES_PER_ELEMENT = 2
"""With fewer per launch, an argument is not worth copying."""
_CONFLICTING_STRIDE = 8
"""If neighbouring lanes are a multiple of this apart, most of them hit the same shared-memory banks."""


class MemoryUse(NamedTuple):
    """The bytes that one run needs."""

    shared_bytes: int
    scratch_bytes: int


class _Arena:
    """First-fit allocation, in which buffers with disjoint lifetimes can overlap."""

    def __init__(self, capacity: float, alignment: int) -> None:
        self.peak, self._capacity, self._alignment = 0, capacity, alignment
        self._allocations: list[tuple[int, int, range]] = []

    def allocate(self, size: int, lifetime: range) -> int | None:
        offset, size = 0, -(-size // self._alignment) * self._alignment
        for start, stop, other in self._allocations:
            if other.start < lifetime.stop and lifetime.start < other.stop:
                if offset + size <= start:
                    break
                offset = max(offset, stop)
        if offset + size > self._capacity:
            return None
        self._allocations.append((offset, offset + size, lifetime))
        self._allocations.sort(key=lambda allocation: allocation[0])
        self.peak = max(self.peak, offset + size)
        return offset


def count_slots(buffer: Buffer, accesses: list[Access], lane_count: int) -> int:
    """Return the length of the array that holds a lane's part of a buffer in registers."""
    row_count = None if buffer.is_private or not accesses else accesses[0].row_count
    return buffer.size if row_count is None else -(-row_count // lane_count) * (buffer.size // row_count)


def find_accesses(statements: list[Statement]) -> tuple[dict[Buffer, list[Access]], dict[Buffer, range]]:
    """Return each declared buffer's accesses, and its lifetime as a range of statement numbers."""
    accesses: dict[Buffer, list[Access]] = {}
    positions: dict[Buffer, list[int]] = collections.defaultdict(list)
    counter = 0

    def visit(statements: list[Statement]) -> set[Buffer]:
        """Return the accessed buffers that are declared outside of the statements."""
        nonlocal counter
        accessed, declared = set[Buffer](), set[Buffer]()
        for statement in statements:
            start = counter = counter + 1
            match statement:
                case Declaration(buffer):
                    declared.add(buffer)
                    accesses[buffer] = []
                case Code():
                    for access in statement.accesses:
                        if access.buffer in accesses:
                            accesses[access.buffer].append(access)
                            positions[access.buffer].append(start)
                            accessed.add(access.buffer)
                case Loop() | Branch():
                    outer = set[Buffer]().union(*map(visit, statement.bodies))
                    accessed |= outer
                    for buffer in outer if isinstance(statement, Loop) else ():
                        positions[buffer] += [start, counter]
        return accessed - declared

    visit(statements)
    return accesses, {buffer: range(min(numbers), max(numbers) + 1) for buffer, numbers in positions.items()}


def measure_working_set(accesses: dict[Buffer, list[Access]], lifetimes: dict[Buffer, range]) -> int:
    """Return the peak bytes of the writable buffers of which a step accesses a large part."""
    arena = _Arena(math.inf, ALIGNMENT)
    for buffer, lifetime in lifetimes.items():
        if not (buffer.is_private or buffer.is_read_only) and _get_density(buffer, accesses) >= HOT_FREQUENCY:
            arena.allocate(buffer.byte_count, lifetime)
    return arena.peak


def _get_density(buffer: Buffer, accesses: dict[Buffer, list[Access]]) -> float:
    """Return the estimated accesses per element and launch."""
    return sum(access.frequency for access in accesses[buffer]) / buffer.size


def place_buffers(
    accesses: dict[Buffer, list[Access]], lifetimes: dict[Buffer, range], lane_count: int, max_shared_bytes: int
) -> MemoryUse:
    """Set each buffer's `space`, `offset` and `row_length`."""
    registers = _Arena(_SINGLE_LANE_REGISTER_BUDGET if lane_count == 1 else _REGISTER_BUDGET, 1)
    shared, scratch = _Arena(max_shared_bytes if lane_count > 1 else 0, ALIGNMENT), _Arena(math.inf, ALIGNMENT)
    densities = {buffer: _get_density(buffer, accesses) for buffer in lifetimes}

    def choose_space(buffer: Buffer) -> Space:
        if buffer.is_private:
            return Space.REGISTERS
        # The count includes the load and the store of the working copy itself.
        if buffer.base and densities[buffer] < _MIN_ACCESSES_PER_ELEMENT + 2:
            return Space.ARGUMENT
        is_static = all(access.slot is not None for access in accesses[buffer])
        # A single lane may index dynamically. The compiler then uses local memory, whose accesses are coalesced.
        fits_registers = is_static or (lane_count == 1 and not buffer.is_read_only)
        if fits_registers and len({access.row_count for access in accesses[buffer]}) == 1:
            slot_count = count_slots(buffer, accesses[buffer], lane_count)
            if slot_count == 1 or registers.allocate(slot_count, lifetimes[buffer]) is not None:
                return Space.REGISTERS
        if buffer.is_read_only:
            return Space.ARGUMENT
        strides = [access.lane_stride for access in accesses[buffer] if access.lane_stride % _CONFLICTING_STRIDE == 0]
        buffer.row_length = next((stride for stride in strides if stride and buffer.size % stride == 0), 0)
        if (offset := shared.allocate(buffer.byte_count, lifetimes[buffer])) is not None:
            buffer.offset = offset
            return Space.SHARED
        buffer.row_length = 0
        if buffer.base:
            return Space.ARGUMENT
        # Without a barrier between them, the compiler may reorder accesses of different types to the same bytes.
        buffer.offset = scratch.allocate(buffer.byte_count, lifetimes[buffer] if lane_count > 1 else range(1)) or 0
        return Space.SCRATCH

    for buffer in accesses:
        buffer.space = Space.REGISTERS if buffer.is_private else Space.ARGUMENT
    for buffer in sorted(lifetimes, key=lambda buffer: -densities[buffer] / buffer.dtype.itemsize):
        buffer.space = choose_space(buffer)
    return MemoryUse(shared.peak, scratch.peak)
