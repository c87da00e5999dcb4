"""Grouping a block's operations into loops, and deciding which values are stored between them."""

import collections
import dataclasses
import math
from typing import NamedTuple

from jaxbandits.engine.backends.cuda.codegen.blocks import MAPS, MAX_PRIVATE_SIZE, UPDATES, VIEWS, Block, Operation
from jaxbandits.engine.backends.cuda.codegen.optimization import find_cheap_operations
from jaxbandits.engine.backends.cuda.codegen.scalar_math import ELEMENTWISE, estimate_instructions
from jaxbandits.engine.ir.program import Value

_LOOP_FREQUENCY, _BRANCH_FREQUENCY = 16, 0.25
"""The assumed number of executions of a nested block, per execution of its parent."""
STEP_FREQUENCY = _LOOP_FREQUENCY**2
"""A step lies in the loop over rounds, inside the loop over recording times."""
HOT_FREQUENCY = STEP_FREQUENCY * _BRANCH_FREQUENCY


@dataclasses.dataclass(eq=False)
class Group:
    """Operations that share one loop over the elements of `shape`, or a single control-flow operation.

    Attributes:
        axes: The axes that the loop reduces or accumulates, or None.
        reads: The stored values that the loop reads, each with whether it reads only the current element.
        stored: The outputs that other groups read.
        instruction_count: An estimate for one element.
        bodies: The fused blocks of a control-flow operation.
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...] | None = None
    operations: list[Operation] = dataclasses.field(default_factory=list)
    reads: dict[Value, bool] = dataclasses.field(default_factory=dict)
    stored: list[Value] = dataclasses.field(default_factory=list)
    instruction_count: int = 0
    bodies: list["FusedBlock"] = dataclasses.field(default_factory=list)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def contains(self, names: frozenset[str] | set[str]) -> bool:
        """Return whether any operation has one of the names."""
        return any(operation.name in names for operation in self.operations)


class FusedBlock(NamedTuple):
    """A block as a list of groups in execution order."""

    block: Block
    groups: list[Group]
    inlined: dict[Value, Operation]
    """The values that are recomputed wherever they are read."""
    origins: list[Value]
    """For each result, the value at the start of the chain of in-place updates that produces it."""
    frequency: float
    """An estimate of the executions per launch."""


class _Use(NamedTuple):
    position: int
    """The reading group's distance from the end of the block."""
    is_aligned: bool


def get_update_index(operation: Operation) -> int:
    """Return the position of the new values among the inputs of one of `UPDATES`."""
    return 1 if operation.name == "dynamic_update_slice" else 2


def is_aligned(operation: Operation, input_index: int) -> bool:
    """Return whether iteration i of the operation's loop reads exactly element i of an input."""
    has_loop_size = operation.inputs[input_index].size == math.prod(_get_loop_shape(operation))
    if operation.name == "gather" or operation.name.startswith("scatter"):
        is_index_vector = input_index == 1 and operation.shapes[1][-1] == 1
        return has_loop_size and (is_index_vector or input_index == 2)
    if operation.name == "dynamic_update_slice":
        return input_index == 1
    return has_loop_size and (operation.name in ELEMENTWISE or operation.name in ("reduce", "accumulate"))


def fuse(block: Block, replaced: list[Value | None], frequency: float = 1) -> FusedBlock:
    """Group a block's operations, going backwards and joining the last compatible group that precedes all consumers.

    Args:
        block: It is not modified.
        replaced: For each result, the value whose buffer it will overwrite, if any. The readers of such a value are
            kept in front of its replacement, so that no copy is needed.
        frequency: See `FusedBlock`.
    """
    origins = _find_origins(block)
    overwritten = {new: old for new, old in zip(origins, replaced, strict=True) if old is not None and old is not new}
    fuser = _Fuser(block, overwritten, frequency)
    for operation in reversed(_delay_overwrites(block.operations, overwritten)):
        fuser.add(operation)
    for value, uses in fuser.uses.items():
        for position, aligned in uses if value not in fuser.inlined else ():
            if position != fuser.definitions.get(value):
                reads = fuser.groups[position].reads
                reads[value] = aligned and reads.get(value, True)
    return FusedBlock(block, fuser.groups[::-1], fuser.inlined, origins, frequency)


def find_branch_origins(operation: Operation) -> list[Value | None]:
    """Return for each output of a "cond" an outer value that some branch passes through or updates in place."""
    captures = set(operation.find_captures())
    columns = zip(*map(_find_origins, operation.blocks), strict=True)
    return [next((value for value in column if value in captures), None) for column in columns]


class _Fuser:
    """The state of `fuse`. `groups` are in reverse order."""

    def __init__(self, block: Block, overwritten: dict[Value, Value], frequency: float) -> None:
        self.groups: list[Group] = []
        self.inlined: dict[Value, Operation] = {}
        self.definitions: dict[Value, int] = {}
        # Dicts serve as ordered sets, so that the generated source is the same in every process.
        self.uses: dict[Value, dict[_Use, None]] = collections.defaultdict(dict)
        self._overwritten, self._frequency = overwritten, frequency
        self._cheap = find_cheap_operations(block.operations)
        self._needs_buffer = set(block.results)
        self._overwrites: dict[Value, _Use] = {}
        """Where a value's buffer is overwritten, and whether the same group may still read the current element."""
        self._update_positions: dict[Value, int] = {}
        """The position of the first of `UPDATES` on a value, which does not count among its `uses`."""

    def add(self, operation: Operation) -> None:
        if self._can_inline(operation):
            self.inlined[operation.outputs[0]] = operation
            self._record_reads(operation, list(self.uses[operation.outputs[0]]))
            return
        position = self._find_position(operation)
        group = self.groups[position]
        group.operations.insert(0, operation)
        if operation.name in ("reduce", "accumulate"):
            group.shape, group.axes = _get_reduction_space(operation)
        for output in operation.outputs:
            self.definitions[output] = position
            is_temporary = operation.name in MAPS and all(use == (position, True) for use in self.uses[output])
            if output in self._needs_buffer or not is_temporary:
                group.stored.append(output)
            if output in self._overwritten:
                self._overwrites[self._overwritten[output]] = _Use(position, operation.name in MAPS)
        self._record_reads(operation, [_Use(position, True)])
        if operation.name in UPDATES:
            self._needs_buffer.add(updated := operation.inputs[0])
            self._overwrites[updated] = _Use(position, False)
            self._update_positions[updated] = max(position, self._update_positions.get(updated, 0))
        elif operation.is_control_flow:
            self._add_bodies(operation, position)

    def _add_bodies(self, operation: Operation, position: int) -> None:
        replaced: list[Value | None]
        if operation.name == "while":
            (condition, body), frequency = operation.blocks, self._frequency * _LOOP_FREQUENCY
            bodies = [fuse(condition, [None], frequency), fuse(body, list(body.parameters), frequency)]
            replaced = list(operation.inputs)
        else:
            replaced = find_branch_origins(operation)
            bodies = [fuse(branch, replaced, self._frequency * _BRANCH_FREQUENCY) for branch in operation.blocks]
        self.groups[position].bodies = bodies
        self._overwrites |= {value: _Use(position, False) for value in replaced if value is not None}
        for value in operation.inputs + operation.find_captures():
            self._needs_buffer.add(value)
            self.uses[value][_Use(position, False)] = None

    def _record_reads(self, operation: Operation, contexts: list[_Use]) -> None:
        cost = 0 if operation.name in VIEWS else estimate_instructions(operation.name)
        cost += sum(len(block.operations) for block in operation.blocks if not operation.is_control_flow)
        for position, aligned in contexts:
            self.groups[position].instruction_count += cost
            for index, value in enumerate(operation.inputs):
                if index or operation.name not in UPDATES:
                    self.uses[value][_Use(position, aligned and is_aligned(operation, index))] = None

    def _get_deadline(self, operation: Operation, aligned: bool = True) -> int:
        """Return the lowest position at which the operation's inputs have not been overwritten."""
        deadline = 0
        for index, value in enumerate(operation.inputs + operation.find_captures()):
            if value in self._overwrites and value.size > MAX_PRIVATE_SIZE:
                position, is_elementwise = self._overwrites[value]
                can_share = is_elementwise and aligned and operation.name in MAPS and is_aligned(operation, index)
                deadline = max(deadline, position + (not can_share))
        return deadline

    def _can_inline(self, operation: Operation) -> bool:
        output = operation.outputs[0]
        if operation not in self._cheap or output in self._needs_buffer or output.size == 1:
            return False
        if operation.name in VIEWS and all(value.size < output.size for value in operation.inputs):
            return True  # Storing a broadcast would cost more than copying its operand.
        return all(position >= self._get_deadline(operation, aligned) for position, aligned in self.uses[output])

    def _find_position(self, operation: Operation) -> int:
        first = self._get_deadline(operation)
        for output in operation.outputs:
            first = max(first, self._update_positions.get(output, -1) + 1)
            for position, aligned in self.uses[output]:
                first = max(first, position + (not aligned or operation.name not in MAPS))
        for position in range(first, len(self.groups)):
            if self._is_compatible(operation, position):
                return position
        self.groups.append(Group(() if operation.is_control_flow else _get_loop_shape(operation)))
        return len(self.groups) - 1

    def _is_compatible(self, operation: Operation, position: int) -> bool:
        group, exclusive = self.groups[position], {"while", "cond", "accumulate"}
        if operation.name in exclusive or group.operations[-1].name in exclusive:
            return False
        if group.size != math.prod(_get_loop_shape(operation)):
            return False
        if operation.name in UPDATES:
            return group.axes is None and all(use.position != position for use in self.uses[operation.inputs[0]])
        if operation.name == "reduce":
            is_same_space = group.axes is None or (group.shape, group.axes) == _get_reduction_space(operation)
            return is_same_space and not group.contains(UPDATES)
        return True


def _delay_overwrites(operations: list[Operation], overwritten: dict[Value, Value]) -> list[Operation]:
    """Reorder operations so that each overwrite of an array follows all its readers that are independent of it."""
    operands = {operation: {*operation.inputs, *operation.find_captures()} for operation in operations}
    for writer in list(operations):
        old = {overwritten[value] for value in writer.outputs if value in overwritten}
        old |= operands[writer] if writer.is_control_flow else set(writer.inputs[: writer.name in UPDATES])
        if not (old := {value for value in old if value.size > MAX_PRIVATE_SIZE}):
            continue
        start, new, others = operations.index(writer), set(writer.outputs), []
        for operation in operations[:start]:
            old.update(operation.outputs if operation.name in VIEWS and old & operands[operation] else ())
        for operation in operations[start + 1 :]:
            if new.isdisjoint(operands[operation]):
                others.append(operation)
            else:
                new.update(operation.outputs)
        reader_count = max((n for n, other in enumerate(others, 1) if not old.isdisjoint(operands[other])), default=0)
        moved = set(others[:reader_count])
        rest = [operation for operation in operations[start:] if operation not in moved]
        operations = operations[:start] + others[:reader_count] + rest
    return operations


def _get_loop_shape(operation: Operation) -> tuple[int, ...]:
    if operation.name in UPDATES:
        return operation.shapes[get_update_index(operation)]
    return operation.shapes[0] if operation.name in ("reduce", "accumulate") else operation.outputs[0].shape


def _get_reduction_space(operation: Operation) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the operand's shape and the reduced axes, without axes of length 1."""
    kept = [axis for axis, length in enumerate(operation.shapes[0]) if length > 1]
    reduced = tuple(kept.index(axis) for axis in operation.params["axes"] if axis in kept)
    return tuple(operation.shapes[0][axis] for axis in kept), reduced


def _find_origins(block: Block) -> list[Value]:
    origins: dict[Value, Value] = {}
    for operation in block.operations:
        sources = find_branch_origins(operation) if operation.name == "cond" else []
        if operation.name == "while" or operation.name in UPDATES:
            sources = list(operation.inputs)
        for output, source in zip(operation.outputs, sources, strict=False):
            if source is not None:
                origins[output] = origins.get(source, source)
    return [origins.get(value, value) for value in block.results]
