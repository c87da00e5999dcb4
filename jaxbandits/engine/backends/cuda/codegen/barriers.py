"""Inserting a barrier wherever one lane could access memory that another has accessed since the last barrier."""

from typing import NamedTuple

from jaxbandits.engine.backends.cuda.codegen.statements import Branch, Buffer, Code, Loop, Space, Statement


class _Footprint(NamedTuple):
    buffer: Buffer
    is_write: bool
    row_count: int | None

    def conflicts_with(self, other: "_Footprint") -> bool:
        first, second = self.buffer, other.buffer
        if not (self.is_write or other.is_write) or first.space is not second.space:
            return False
        if first is second:
            return self.row_count is None or self.row_count != other.row_count
        overlaps = first.offset < second.offset + second.byte_count and second.offset < first.offset + first.byte_count
        return overlaps and first.space is not Space.ARGUMENT


def insert_barriers(statements: list[Statement], pending: frozenset[_Footprint] = frozenset()) -> frozenset[_Footprint]:
    """Set `Code.needs_barrier`, given the accesses since the last barrier. Return those at the end."""
    for statement in statements:
        match statement:
            case Code() if not is_redundant(statement):
                footprints = frozenset(
                    _Footprint(access.buffer, access.is_write, access.row_count)
                    for access in statement.accesses
                    if access.buffer.space is not Space.REGISTERS and not access.buffer.is_read_only
                )
                statement.needs_barrier |= any(new.conflicts_with(old) for new in footprints for old in pending)
                pending = footprints if statement.needs_barrier else pending | footprints
            case Branch():
                pending = frozenset[_Footprint]().union(*(insert_barriers(body, pending) for body in statement.bodies))
            case Loop(_, [condition, body]):
                # The second pass adds the barriers between iterations.
                pending |= insert_barriers(body, insert_barriers(condition, pending))
                pending = insert_barriers(condition, pending)
                insert_barriers(body, pending)
    return pending


def is_redundant(code: Code) -> bool:
    """Return whether code transfers a working copy that has stayed in its kernel argument."""
    return code.transfers is not None and code.transfers.space is Space.ARGUMENT
