"""Running the passes that turn a program into a kernel."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxbandits.engine.backends.base import UnsupportedError
from jaxbandits.engine.backends.cuda.codegen import distribution, memory
from jaxbandits.engine.backends.cuda.codegen.blocks import Block, build_block, convert_value
from jaxbandits.engine.backends.cuda.codegen.distribution import WARP_SIZE, Geometry, Target
from jaxbandits.engine.backends.cuda.codegen.emitter import BlockEmitter
from jaxbandits.engine.backends.cuda.codegen.fusion import FusedBlock, fuse
from jaxbandits.engine.backends.cuda.codegen.optimization import optimize
from jaxbandits.engine.backends.cuda.codegen.printer import print_kernel
from jaxbandits.engine.backends.cuda.codegen.scalar_math import C_TYPES
from jaxbandits.engine.backends.cuda.codegen.statements import Buffer, Statement
from jaxbandits.engine.ir.program import Program, Value

MAX_ARRAY_COUNT = 500
"""A kernel's parameters are limited to 4 KB."""


class Scope(enum.Enum):
    """Which runs share an input. Other than `JOB`, its array has a leading axis."""

    JOB = ""
    PROCESS = "process"
    RUN = "run"
    CARRY = "carry"
    """Like `RUN`, but the corresponding output overwrites it. Such inputs correspond to the first outputs, in order."""


class KernelSource(NamedTuple):
    """A kernel's code, and how to launch it.

    Its parameters are: the run count, as 64 bits; each run's process index, as int32; the scratch memory; and an array
    for each input, each output that is not carried, and each of `tables`.

    Attributes:
        shared_bytes: Per block.
        scratch_bytes: Per run.
        tables: Constants of the program.
        step_instruction_count: An estimate for one lane.
    """

    code: str
    shared_bytes: int
    scratch_bytes: int
    tables: list[np.ndarray]
    geometry: Geometry
    step_instruction_count: float


class _Array(NamedTuple):
    """A kernel parameter."""

    value: Value
    scope: Scope
    is_written: bool


def generate_kernel(
    program: Program, scopes: Sequence[Scope], target: Target, lane_count: int | None = None
) -> KernelSource:
    """Translate a program, given each input's scope. By default a cost model chooses `lane_count`.

    Raises:
        UnsupportedError: If the program contains something that has no translation.
    """
    block, all_tables = build_block(program)
    optimize(block)
    tables = {value: all_tables[value] for value in block.find_captures()}
    arrays = [_Array(value, s, s is Scope.CARRY) for value, s in zip(block.parameters, scopes, strict=True)]
    arrays += [_Array(convert_value(value), Scope.RUN, True) for value in program.outputs[scopes.count(Scope.CARRY) :]]
    arrays += [_Array(value, Scope.JOB, False) for value in tables]
    if len(arrays) > MAX_ARRAY_COUNT:
        raise UnsupportedError(f"the process has {len(arrays):,} arrays, more than its limit of {MAX_ARRAY_COUNT}")
    written = [array for array in arrays if array.is_written]
    block.results = [result for result, array in zip(block.results, written, strict=True) if array.value.size]
    fused = fuse(block, [value if scope is Scope.CARRY else None for value, scope, _ in written if value.size])

    # The buffers and their use hardly depend on the lane count.
    working_bytes = memory.measure_working_set(*memory.find_accesses(_emit_kernel_body(fused, arrays, WARP_SIZE)))
    geometry = distribution.choose_geometry(fused, working_bytes, target, lane_count)
    lane_count, parameters = geometry.lane_count, []
    for number, (value, _, is_written) in enumerate(arrays):
        # With `__restrict__`, the compiler could move an access across a barrier that orders it with another lane's.
        qualifier = " __restrict__" * (lane_count == 1 or not is_written)
        parameters.append(f"{'const ' * (not is_written)}{C_TYPES[value.dtype]}*{qualifier} array{number}")
    printed = print_kernel(_emit_kernel_body(fused, arrays, lane_count), parameters, geometry)
    instruction_count = distribution.estimate_step_instructions(fused, lane_count)
    return KernelSource(*printed, list(tables.values()), geometry, instruction_count)


def _emit_kernel_body(fused: FusedBlock, arrays: list[_Array], lane_count: int) -> list[Statement]:
    """Load a working copy of each input, execute the block, and store the outputs."""
    emitter, homes = BlockEmitter(lane_count), {}
    used = Block([], fused.block.operations, fused.block.results).find_captures()
    for number, (value, scope, is_written) in enumerate(arrays):
        is_loaded = value in used or scope is Scope.CARRY
        if value.size and (is_loaded or is_written):
            row = {Scope.JOB: None, Scope.PROCESS: "process"}.get(scope, "run")
            buffer = emitter.buffers[value] = emitter.allocate(value)
            buffer.base = f"(array{number} + {row} * {value.size})" if row else f"array{number}"
            buffer.is_read_only = not is_written
            home = Buffer("", value.shape, value.dtype, False, buffer.base, buffer.is_read_only)
            if is_loaded:
                emitter.copy(home, buffer).transfers = buffer
            if is_written:
                homes[buffer] = home
    emitter.emit(fused, list(homes))
    for buffer, home in homes.items():
        emitter.copy(buffer, home).transfers = buffer
    return emitter.statements
