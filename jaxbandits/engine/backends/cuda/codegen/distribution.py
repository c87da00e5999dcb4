"""Dividing loops among lanes, and choosing the number of lanes from a cost model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from jaxbandits.engine.backends.cuda.codegen.blocks import MAX_PRIVATE_SIZE
from jaxbandits.engine.backends.cuda.codegen.fusion import HOT_FREQUENCY, STEP_FREQUENCY, FusedBlock, Group

WARP_SIZE = 32
LANE_COUNTS = (1, 2, 3, 4, 5, 6, 8, 10, 16, 32, 64, 128, 256, 512)
"""Each count up to a warp is the largest that fits its number of runs in one."""

_MAX_UNROLLED_INSTRUCTIONS = 5000
_MAX_UNROLLED_PASSES, _MAX_UNROLLED_SINGLE_LANE_PASSES = 20, 32
"""More would spill registers. A single lane has twice as many."""
_SHUFFLE_INSTRUCTIONS, _BARRIER_INSTRUCTIONS = 6, 8
_MAX_SINGLE_LANE_BYTES = 1280
"""With one lane, the working set must fit in registers, or nearly."""
_TARGET_THREADS_PER_MULTIPROCESSOR = 512
"""This leaves 128 registers per thread."""
_ON_CHIP_FRACTION = 0.85
"""Of the working set. Its least used buffers go to global memory if one more block then fits."""
_RESERVED_SHARED_BYTES = 1024
"""What the driver takes of a multiprocessor's shared memory for each block."""
_TIME_MARGIN = 1.15
"""Within this factor of the best estimate, more lanes are preferred: they spill fewer registers, and suit few runs."""
_TYPICAL_RUN_COUNT = 10_000
"""The lane count fixes the order of float sums, so it must not depend on a job's actual number of runs."""


class Target(NamedTuple):
    """The properties of a GPU that the generated code depends on."""

    architecture: str
    """Such as "sm_90"."""
    multiprocessor_count: int
    shared_bytes: int
    """Per multiprocessor."""


class Level(NamedTuple):
    """One level of a loop nest. Iteration i runs in lane i modulo `lane_count`."""

    iteration_count: int
    lane_count: int

    @property
    def pass_count(self) -> int:
        """The iterations per lane."""
        return -(-self.iteration_count // self.lane_count)


class Distribution(NamedTuple):
    """A group's loop nest. If both levels have one lane, every lane executes all iterations.

    Attributes:
        is_per_output: Whether the outer level runs over a reduction's outputs, and the inner one over its terms.
            Otherwise the nest runs over the elements in row-major order.
    """

    outer: Level
    inner: Level
    is_per_output: bool = False

    @property
    def is_replicated(self) -> bool:
        """Whether every lane executes all iterations."""
        return self.outer.lane_count == self.inner.lane_count == 1

    @property
    def pass_count(self) -> int:
        """The iterations per lane."""
        return self.outer.pass_count * self.inner.pass_count

    @property
    def team_size(self) -> int:
        """The number of lanes that contribute to one output of a reduction."""
        return (self.inner if self.is_per_output else self.outer).lane_count


class Geometry(NamedTuple):
    """How runs are placed on a multiprocessor."""

    lane_count: int
    blocks_per_multiprocessor: int
    shared_bytes: int
    """The limit for one run."""

    @property
    def runs_per_block(self) -> int:
        """A block is one warp of several runs, or one run."""
        return max(1, WARP_SIZE // self.lane_count)

    @property
    def block_size(self) -> int:
        """The number of threads."""
        return max(WARP_SIZE, self.lane_count)


def distribute(group: Group, lane_count: int, is_ordered: bool = False) -> Distribution:
    """Return the loop nest with the fewest instructions per lane. With `is_ordered`, passes go in row-major order."""
    lane_count = 1 if group.size <= MAX_PRIVATE_SIZE else lane_count
    term_count = math.prod(group.shape[axis] for axis in group.axes or ())
    output_count = group.size // term_count
    if group.contains({"accumulate"}):
        return Distribution(Level(output_count, lane_count), Level(term_count, 1), True)
    if group.axes is None or output_count == 1:
        # Among equals prefer one lane per row, which is how a reduction over the last axis reads an array.
        axes = range(1, len(group.shape)) if lane_count > 1 and not is_ordered else ()
        counts = [*(math.prod(group.shape[:axis]) for axis in axes), group.size]
        candidates = [Distribution(Level(count, lane_count), Level(group.size // count, 1)) for count in counts]
        return min(candidates, key=lambda candidate: candidate.pass_count)
    team_sizes = [size for size in (1, 2, 4, 8, 16, 32) if lane_count % size == 0]
    candidates = [
        Distribution(Level(output_count, lane_count // size), Level(term_count, size), True)
        for size in ([lane_count] if output_count <= MAX_PRIVATE_SIZE else team_sizes)
    ]
    return min(candidates, key=lambda candidate: _estimate_loop_instructions(group, candidate))


def is_unrolled(group: Group, distribution: Distribution) -> bool:
    """Return whether a loop nest is short enough to unroll completely, which arrays in registers require."""
    count = distribution.pass_count
    max_count = _MAX_UNROLLED_SINGLE_LANE_PASSES if distribution.is_replicated else _MAX_UNROLLED_PASSES
    return count == 1 or (count <= max_count and count * group.instruction_count <= _MAX_UNROLLED_INSTRUCTIONS)


def choose_geometry(root: FusedBlock, working_bytes: int, target: Target, lane_count: int | None) -> Geometry:
    """Return the geometry with the lowest estimated time, or the one for a given `lane_count`.

    `working_bytes` is the size of the arrays of one run that should stay on the chip.
    """

    def create_geometry(lane_count: int) -> Geometry:
        geometry = Geometry(lane_count, 1, 0)
        block_bytes = int(_ON_CHIP_FRACTION * geometry.runs_per_block * working_bytes) + _RESERVED_SHARED_BYTES
        max_count = _TARGET_THREADS_PER_MULTIPROCESSOR // geometry.block_size
        block_count = max(1, min(target.shared_bytes // block_bytes, max_count))
        shared_bytes = (target.shared_bytes // block_count - _RESERVED_SHARED_BYTES) // geometry.runs_per_block
        return Geometry(lane_count, block_count, shared_bytes)

    def estimate_time(geometry: Geometry) -> float:
        """With this few warps, a multiprocessor's throughput is about proportional to their number."""
        block_count = _TYPICAL_RUN_COUNT / geometry.runs_per_block / target.multiprocessor_count
        wave_count = max(1, block_count / geometry.blocks_per_multiprocessor)
        return wave_count * estimate_step_instructions(root, geometry.lane_count)

    if lane_count is None and working_bytes <= _MAX_SINGLE_LANE_BYTES:
        step_loops = [group for group, frequency in _walk_loops(root) if frequency >= HOT_FREQUENCY]
        lane_count = 1 if step_loops and all(is_unrolled(group, distribute(group, 1)) for group in step_loops) else None
    geometries = map(create_geometry, LANE_COUNTS[1:] if lane_count is None else [lane_count])
    times = {geometry: estimate_time(geometry) for geometry in geometries}
    return max(geometry for geometry, time in times.items() if time <= _TIME_MARGIN * min(times.values()))


def estimate_step_instructions(root: FusedBlock, lane_count: int) -> float:
    """Return about how many instructions a lane executes for one step."""
    return sum(
        frequency / STEP_FREQUENCY * _estimate_loop_instructions(group, distribute(group, lane_count))
        for group, frequency in _walk_loops(root)
    )


def _walk_loops(block: FusedBlock) -> Iterator[tuple[Group, float]]:
    for group in block.groups:
        if not group.bodies:
            yield group, block.frequency
        for body in group.bodies:
            yield from _walk_loops(body)


def _estimate_loop_instructions(group: Group, distribution: Distribution) -> float:
    if distribution.is_replicated:
        return distribution.pass_count * group.instruction_count
    count = distribution.pass_count * (group.instruction_count + len(group.reads) + len(group.stored) + 1)
    shuffle_count = math.ceil(math.log2(distribution.team_size)) + (distribution.team_size > 1)
    output_count = sum(len(operation.outputs) for operation in group.operations if operation.name == "reduce")
    output_count *= distribution.outer.pass_count if distribution.is_per_output else 1
    return count + _SHUFFLE_INSTRUCTIONS * shuffle_count * output_count + _BARRIER_INSTRUCTIONS
