"""Turning fused blocks into statements. A buffer is reused in place once the values in it are dead."""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence

from jaxbandits.engine.backends.cuda.codegen.blocks import MAPS, MAX_PRIVATE_SIZE, UPDATES, Operation
from jaxbandits.engine.backends.cuda.codegen.fusion import FusedBlock, Group, find_branch_origins
from jaxbandits.engine.backends.cuda.codegen.loop_writer import write_loop
from jaxbandits.engine.backends.cuda.codegen.statements import Branch, Buffer, Code, Declaration, Loop, Statement
from jaxbandits.engine.ir.program import Value


class BlockEmitter:
    """Emits one block into `statements`.

    Args:
        lane_count: The threads per run.
        frequency: The estimated executions of the block per launch.
        parent: The emitter of the enclosing block.
    """

    def __init__(self, lane_count: int, frequency: float = 1, parent: "BlockEmitter | None" = None) -> None:
        self.statements: list[Statement] = []
        self.buffers: collections.ChainMap[Value, Buffer] = (
            parent.buffers.new_child() if parent else collections.ChainMap()
        )
        self._lane_count, self._frequency = lane_count, frequency
        self._numbers: itertools.count[int] = parent._numbers if parent else itertools.count()
        self._writable: set[Buffer] = set()
        self._last_reads: dict[Value, float] = {}
        self._busy_until: dict[Buffer, float] = {}
        """The last step that reads a value in the buffer."""
        self._preferred: dict[Value, Buffer] = {}
        """The target that a value ends up in, through in-place updates."""
        self._step = 0

    def allocate(self, value: Value, is_private: bool | None = None) -> Buffer:
        """Declare a new buffer for a value. By default it is private if it is small."""
        is_private = value.size <= MAX_PRIVATE_SIZE if is_private is None else is_private
        buffer = Buffer(f"b{next(self._numbers)}", value.shape, value.dtype, is_private)
        self.statements.append(Declaration(buffer))
        self._writable.add(buffer)
        return buffer

    def copy(self, source: Value | Buffer, target: Buffer) -> Code:
        """Emit a copy, and return its code."""
        original, duplicate = Value(target.shape, target.dtype), Value(target.shape, target.dtype)
        buffers = self.buffers.new_child({duplicate: target})
        if isinstance(source, Buffer):
            buffers[original] = source
        else:
            original = source
        operation = Operation("convert_element_type", {}, [original], [target.shape], [duplicate])
        group = Group(target.shape, operations=[operation], stored=[duplicate], instruction_count=1)
        self.statements.append(code := write_loop(group, {}, buffers, self._lane_count, self._frequency))
        return code

    def emit(self, fused: FusedBlock, targets: Sequence[Buffer], donated: Iterable[Buffer] = ()) -> list[Statement]:
        """Emit a block that leaves its results in `targets`, and may also overwrite the `donated` buffers."""
        self._writable = {*targets, *donated}
        for step, group in enumerate(fused.groups):
            updated = [operation.inputs[0] for operation in group.operations if operation.name in UPDATES]
            self._last_reads |= dict.fromkeys([*group.reads, *updated], step)
        self._last_reads |= dict.fromkeys(fused.block.results, math.inf)
        for value in [*fused.block.parameters, *fused.block.find_captures()]:
            if value in self._last_reads:
                self._bind(value, self.buffers[value])
        self._preferred = dict(zip(fused.origins, targets, strict=True))
        for self._step, group in enumerate(fused.groups):
            if not group.bodies:
                self._emit_loop_nest(group, fused)
            elif group.operations[0].name == "while":
                self._emit_while(group)
            else:
                self._emit_cond(group)
        self._move_results(fused.block.results, targets)
        return self.statements

    def _bind(self, value: Value, buffer: Buffer) -> None:
        self.buffers[value] = buffer
        self._busy_until[buffer] = max(self._last_reads.get(value, self._step + 0.5), self._busy_until.get(buffer, -1))

    def _can_overwrite(self, buffer: Buffer | None, conflicts: Iterable[Value], is_private: bool | None = None) -> bool:
        """Return whether the current step may write to a buffer, given the values that it reads meanwhile."""
        if buffer not in self._writable or self._busy_until.get(buffer, -1) > self._step:
            return False
        assert buffer is not None
        is_suitable = buffer.is_private == (buffer.size <= MAX_PRIVATE_SIZE if is_private is None else is_private)
        return is_suitable and all(self.buffers.get(value) is not buffer for value in conflicts)

    def _acquire(self, value: Value, output: Value, conflicts: list[Value], is_private: bool | None = None) -> Buffer:
        """Bind `output` to a writable buffer with the contents of `value`, copying only if necessary."""
        buffer = self.buffers.get(value)
        if buffer is None or not self._can_overwrite(buffer, conflicts, is_private):
            self.copy(value, buffer := self.allocate(output, is_private))
        self._bind(output, buffer)
        return buffer

    def _emit_loop_nest(self, group: Group, fused: FusedBlock) -> None:
        unaligned = [value for value, is_aligned in group.reads.items() if not is_aligned]
        updates = [operation for operation in group.operations if operation.name in UPDATES]
        for operation in updates:
            # If lanes share the updates, they must share the array too, however small it is.
            is_private = False if group.size > MAX_PRIVATE_SIZE and self._lane_count > 1 else None
            self._acquire(operation.inputs[0], operation.outputs[0], list(group.reads), is_private)
        for operation in group.operations:
            for output in operation.outputs if operation not in updates else ():
                if output in group.stored:
                    conflicts, preferred = (
                        unaligned if operation.name in MAPS else group.reads,
                        self._preferred.get(output),
                    )
                    is_free = preferred is not None and self._can_overwrite(preferred, conflicts)
                    self._bind(output, preferred if preferred and is_free else self.allocate(output))
        self.statements.append(write_loop(group, fused.inlined, self.buffers, self._lane_count, self._frequency))

    def _emit_while(self, group: Group) -> None:
        (operation,), (condition, body) = group.operations, group.bodies
        captures = operation.find_captures()
        carry = [self._acquire(*pair, captures) for pair in zip(operation.inputs, operation.outputs, strict=True)]
        flag, bodies = self.allocate(condition.block.results[0]), []
        for fused, targets in ((condition, [flag]), (body, carry)):
            emitter = BlockEmitter(self._lane_count, fused.frequency, self)
            emitter.buffers.update(zip(fused.block.parameters, carry, strict=True))
            bodies.append(emitter.emit(fused, targets))
        self.statements.append(Loop(flag, bodies))

    def _emit_cond(self, group: Group) -> None:
        (operation,) = group.operations
        self.copy(operation.inputs[0], selector := self.allocate(operation.inputs[0]))
        captured = [self.buffers[value] for value in operation.find_captures()]
        donated = [buffer for buffer in captured if self._can_overwrite(buffer, [])]
        for output, origin in zip(operation.outputs, find_branch_origins(operation), strict=True):
            candidates = origin and self.buffers[origin], self._preferred.get(output)
            free = [buffer for buffer in candidates if buffer and self._can_overwrite(buffer, [])]
            self._bind(output, free[0] if free else self.allocate(output))
        targets = [self.buffers[output] for output in operation.outputs]
        bodies = [BlockEmitter(self._lane_count, b.frequency, self).emit(b, targets, donated) for b in group.bodies]
        self.statements.append(Branch(selector, bodies))

    def _move_results(self, results: Sequence[Value], targets: Sequence[Buffer]) -> None:
        """Assign in parallel: a source that is also a target is saved first."""
        moves = [pair for pair in zip(results, targets, strict=True) if self.buffers.get(pair[0]) is not pair[1]]
        overwritten, sources = {target for _, target in moves}, list[Value | Buffer]()
        for value, _ in moves:
            sources.append(value)
            if self.buffers.get(value) in overwritten:
                sources[-1] = saved = self.allocate(value)
                self.copy(value, saved)
        for source, (_, target) in zip(sources, moves, strict=True):
            self.copy(source, target)
