"""Printing statements as the source of a kernel, once their buffers can be placed."""

import re
from collections.abc import Iterator
from importlib import resources
from typing import NamedTuple

from jaxbandits.engine.backends.cuda.codegen import memory
from jaxbandits.engine.backends.cuda.codegen.barriers import insert_barriers, is_redundant
from jaxbandits.engine.backends.cuda.codegen.blocks import MAX_REDUCED_ARRAY_COUNT
from jaxbandits.engine.backends.cuda.codegen.distribution import WARP_SIZE, Geometry
from jaxbandits.engine.backends.cuda.codegen.scalar_math import C_TYPES
from jaxbandits.engine.backends.cuda.codegen.statements import (
    Access,
    Branch,
    Buffer,
    Code,
    Declaration,
    Loop,
    Space,
    Statement,
    walk_statements,
)

KERNEL_NAME = "run_program"

_PRELUDE = resources.files(__package__).joinpath("prelude.cuh").read_text(encoding="utf-8")
_BANK_BYTES, _BANK_COUNT = 4, 32
_TICKET_BYTES, _TICKETS_PER_LANE = 4, 4


class PrintedKernel(NamedTuple):
    """The source, the shared memory of a block, and the scratch memory of a run."""

    code: str
    shared_bytes: int
    scratch_bytes: int


def print_kernel(statements: list[Statement], parameters: list[str], geometry: Geometry) -> PrintedKernel:
    """Lay out a run's shared memory as its buffers, the tickets of `update_in_order`, and a reduction workspace."""
    lane_count, bank_row_bytes = geometry.lane_count, _BANK_COUNT * _BANK_BYTES
    lines = [line for code in walk_statements(statements) if isinstance(code, Code) for line in code.lines]
    has_tickets = any("update_in_order" in line for line in lines)
    ticket_count = has_tickets * _TICKETS_PER_LANE << (lane_count - 1).bit_length()
    workspace_bytes = lane_count // WARP_SIZE * memory.ALIGNMENT * MAX_REDUCED_ARRAY_COUNT * (lane_count > WARP_SIZE)
    reserved_bytes = _TICKET_BYTES * ticket_count + workspace_bytes
    accesses, lifetimes = memory.find_accesses(statements)
    max_buffer_bytes = geometry.shared_bytes - reserved_bytes - bank_row_bytes
    buffer_bytes, scratch_bytes = memory.place_buffers(accesses, lifetimes, lane_count, max_buffer_bytes)
    if lane_count > 1:
        insert_barriers(statements)
    run_bytes = buffer_bytes + reserved_bytes
    if run_bytes and geometry.runs_per_block > 1:  # Each run's banks start where those of the previous one end.
        lane_bytes = -(-lane_count * _BANK_BYTES // memory.ALIGNMENT) * memory.ALIGNMENT
        run_bytes += (lane_bytes - run_bytes) % bank_row_bytes

    tickets = [
        f"constexpr int TICKET_COUNT = {ticket_count};",
        f"int* const tickets = (int*)(shared + {buffer_bytes});",
        "for (int i = lane; i < TICKET_COUNT; i += LANE_COUNT) tickets[i] = 0;",
        "sync_lanes();",
    ]
    bounds = f"{geometry.block_size}, {1 if lane_count == 1 else geometry.blocks_per_multiprocessor}"
    body = [
        f'extern "C" __global__ void __launch_bounds__({bounds}) {KERNEL_NAME}(',
        "    int64 run_count, const int* __restrict__ process_indices, char* all_scratch,",
        f"    {', '.join(parameters)}) {{",
        "extern __shared__ __align__(16) char all_shared[];",
        "const int lane = get_lane();",
        "const int64 run = (int64)blockIdx.x * RUNS_PER_BLOCK + get_run_in_block();",
        "if (get_run_in_block() >= RUNS_PER_BLOCK || run >= run_count) return;",
        "const int64 process = process_indices[run];",
        f"char* const shared = all_shared + get_run_in_block() * {run_bytes};",
        f"char* const workspace = shared + {buffer_bytes + _TICKET_BYTES * ticket_count};",
        f"char* const scratch = all_scratch + run * {scratch_bytes};",
        *(tickets if has_tickets else []),
        *_print_statements(statements, accesses, lane_count),
        "}",
    ]
    code = "\n".join([f"constexpr int LANE_COUNT = {lane_count};", _PRELUDE, *_indent(body), ""])
    return PrintedKernel(code, run_bytes * geometry.runs_per_block, scratch_bytes)


def _print_statements(
    statements: list[Statement], accesses: dict[Buffer, list[Access]], lane_count: int
) -> Iterator[str]:
    for statement in statements:
        match statement:
            case Declaration(buffer) if buffer.space is Space.REGISTERS:
                # Without an initial value, a register that only some lanes write would stay live around a loop.
                extent = f"[{memory.count_slots(buffer, accesses[buffer], lane_count)}]" * (buffer.size > 1)
                yield f"{C_TYPES[buffer.dtype]} {buffer.name}{extent} = {{}};"
            case Declaration(buffer) if buffer.space is not Space.ARGUMENT:
                c_type = C_TYPES[buffer.dtype]
                yield f"{c_type}* const {buffer.name} = ({c_type}*)({buffer.space.name.lower()} + {buffer.offset});"
            case Code() if not is_redundant(statement):
                yield from ["sync_lanes();"] * statement.needs_barrier
                yield from _print_code(statement)
            case Loop(condition, [head, body]):
                yield from (
                    "#pragma unroll 1",
                    "while (true) {",
                    "const int lane = reload_lane();",
                    *_print_statements(head, accesses, lane_count),
                )
                yield from (f"if (!{condition.name}) break;", *_print_statements(body, accesses, lane_count), "}")
            case Branch(selector, bodies):
                for number, body in enumerate(bodies):
                    test = f"if ({selector.name} <= {number}) " * (number < len(bodies) - 1)
                    yield f"{'} else ' * bool(number)}{test}{{"
                    yield from _print_statements(body, accesses, lane_count)
                yield "}"


def _print_code(code: Code) -> list[str]:
    text = "\n".join(code.lines)
    return re.sub(r"@(\d+)@", lambda match: _print_access(code.accesses[int(match[1])]), text).splitlines()


def _print_access(access: Access) -> str:
    buffer, index, size = access.buffer, access.index, access.buffer.size
    if buffer.space is Space.REGISTERS and size == 1:
        return buffer.name
    if buffer.space is Space.REGISTERS and not buffer.is_private and access.slot is not None:
        return f"{buffer.name}[{access.slot}]"
    if buffer.row_length:
        index, size = index + divmod(index, buffer.row_length)[0], size + size // buffer.row_length
    return f"{buffer.base if buffer.space is Space.ARGUMENT else buffer.name}[CHECKED({index}, {size})]"


def _indent(lines: list[str]) -> Iterator[str]:
    depth = 0
    for line in lines:
        depth -= line.startswith("}")
        yield "  " * depth + line
        depth += line.endswith("{")
