"""Writing the loop nest of one fused group."""

import math
from collections.abc import Mapping

from jaxbandits.engine.backends.cuda.codegen.blocks import MAPS, SCATTER_COMBINERS, UPDATES, Operation
from jaxbandits.engine.backends.cuda.codegen.distribution import Level, distribute, is_unrolled
from jaxbandits.engine.backends.cuda.codegen.elements import ElementEvaluator
from jaxbandits.engine.backends.cuda.codegen.fusion import Group, get_update_index
from jaxbandits.engine.backends.cuda.codegen.index import Atom, Index, ravel_index, unravel_index
from jaxbandits.engine.backends.cuda.codegen.scalar_math import C_TYPES, format_operation
from jaxbandits.engine.backends.cuda.codegen.statements import Access, Buffer, Code
from jaxbandits.engine.ir.program import Value

_ATOMICS = {"add": "atomicAdd", "sub": "atomicSub", "min": "atomicMin", "max": "atomicMax"}
_PARTIAL_UNROLL_INSTRUCTIONS = 80


def write_loop(
    group: Group, inlined: Mapping[Value, Operation], buffers: Mapping[Value, Buffer], lane_count: int, frequency: float
) -> Code:
    """Return the code of a group. `buffers` must hold the values that it reads and stores."""
    return _LoopWriter(group, inlined, buffers, lane_count, frequency).write()


def _may_collide(operation: Operation) -> bool:
    """Return whether two iterations of a scatter can update the same element."""
    if operation.name not in SCATTER_COMBINERS or operation.params["unique_indices"]:
        return False
    return math.prod(operation.shapes[1][:-1]) > 1


def _is_atomic(operation: Operation) -> bool:
    """Return whether the hardware has an atomic instruction for a scatter, whose result is independent of order."""
    return SCATTER_COMBINERS[operation.name] in _ATOMICS and operation.outputs[0].dtype.name in ("int32", "uint32")


class _LoopWriter:
    def __init__(
        self,
        group: Group,
        inlined: Mapping[Value, Operation],
        buffers: Mapping[Value, Buffer],
        lane_count: int,
        frequency: float,
    ) -> None:
        self._group, self._buffers, self._lane_count, self._frequency = group, buffers, lane_count, frequency
        self._accesses: list[Access] = []
        ordered = [operation for operation in group.operations if _may_collide(operation) and not _is_atomic(operation)]
        self._nest = nest = distribute(group, lane_count, bool(ordered))
        self._ordered = [] if nest.is_replicated else ordered
        self._is_unrolled = is_unrolled(group, nest)
        self._outer, self._inner = (
            Atom(name, level.iteration_count, self._is_unrolled and level.lane_count == 1)
            for name, level in (("i", nest.outer), ("j", nest.inner))
        )
        fused = {operation.outputs[0]: operation for operation in group.operations if operation.name in MAPS}
        self._evaluator = ElementEvaluator({**inlined, **fused}, self._load)

    def write(self) -> Code:
        nest, evaluate, index = self._nest, self._evaluator.evaluate, self._get_element_index()
        # All loads precede all stores, since an output may reuse the buffer of an input.
        declarations, initializations, stores, collectives, conclusions = (list[str]() for _ in range(5))
        for number, operation in enumerate(self._group.operations):
            output = operation.outputs[0]
            if operation.name in MAPS:
                element = evaluate(output, index)
                stores += [self._store(output, index, element)] if output in self._group.stored else []
            elif operation in self._ordered:
                stages = self._write_ordered_update(operation, index, number)
                for lines, line in zip((initializations, stores, collectives), stages, strict=True):
                    lines.append(line)
            elif operation.name in UPDATES:
                stores.append(self._write_update(operation, index))
            else:
                declaration, initialization, step, conclusion = self._write_reduction(operation, index, number)
                declarations, initializations = declarations + declaration, initializations + initialization
                stores, conclusions = stores + step, conclusions + conclusion

        lanes = "lane", "lane"
        if nest.outer.lane_count > 1 and nest.inner.lane_count > 1:
            lanes = f"div_index(lane, {nest.inner.lane_count})", f"mod_index(lane, {nest.inner.lane_count})"
        body = _guard(self._format_bound_check(nest.inner, "j"), self._evaluator.lines + stores)
        body = _guard(self._format_bound_check(nest.outer, "i"), self._write_level(nest.inner, "j", lanes[1], body))
        if nest.is_per_output or self._ordered:
            body = self._write_level(nest.outer, "i", lanes[0], initializations + body + collectives + conclusions)
        else:
            body = initializations + self._write_level(nest.outer, "i", lanes[0], body) + conclusions
        return Code(["{", *declarations, *body, "}"], self._accesses)

    def _get_element_index(self) -> Index:
        outer, inner = Index.from_atom(self._outer), Index.from_atom(self._inner)
        if not self._nest.is_per_output:
            return outer * self._inner.bound + inner
        shape, reduced = self._group.shape, self._group.axes or ()
        kept = [axis for axis in range(len(shape)) if axis not in reduced]
        if [*kept, *reduced] == list(range(len(shape))):
            return outer * self._inner.bound + inner
        coordinates = dict(zip(kept, unravel_index(outer, [shape[axis] for axis in kept]), strict=True))
        coordinates |= zip(reduced, unravel_index(inner, [shape[axis] for axis in reduced]), strict=True)
        return ravel_index([coordinates[axis] for axis in range(len(shape))], shape)

    def _write_level(self, level: Level, variable: str, lane: str, body: list[str]) -> list[str]:
        counter = variable if level.lane_count == 1 else f"{variable}_pass"
        if level.lane_count > 1:
            start = f"{counter} * {level.lane_count} + " * (level.pass_count > 1)
            body = [f"const int {variable} = {start}{lane};", *body]
        if level.pass_count == 1:
            return body
        is_innermost = variable == "j" or self._nest.inner.pass_count == 1
        count = min(8, _PARTIAL_UNROLL_INSTRUCTIONS // (self._group.instruction_count + 1)) if is_innermost else 1
        pragma = "#pragma unroll" if self._is_unrolled else f"#pragma unroll {max(1, count)}"
        return [pragma, f"for (int {counter} = 0; {counter} < {level.pass_count}; ++{counter}) {{", *body, "}"]

    @staticmethod
    def _format_bound_check(level: Level, variable: str) -> list[str]:
        return [f"{variable} < {level.iteration_count}"] if level.iteration_count % level.lane_count else []

    def _access(self, buffer: Buffer, index: Index, is_write: bool, count: int) -> str:
        """Record an access to `count` elements, and return its placeholder."""
        outer, factors = self._nest.outer, dict(index.terms)
        stride = factors.pop(self._outer, 0) if outer.lane_count == self._lane_count > 1 else 0
        rest = Index(tuple(factors.items()), index.offset)
        row_count, slot = None, index if self._lane_count == 1 and index.is_static else None
        if stride * outer.iteration_count == buffer.size and rest.bound <= stride:
            row_count = outer.iteration_count
            if self._is_unrolled and rest.is_static:
                slot = Index.from_atom(Atom("i_pass", outer.pass_count, True)) * stride + rest
        self._accesses.append(Access(buffer, index, is_write, self._frequency * count, row_count, slot, stride))
        return f"@{len(self._accesses) - 1}@"

    def _load(self, value: Value, index: Index) -> str:
        return self._access(self._buffers[value], index, False, self._group.size)

    def _store(self, value: Value, index: Index, expression: str, conditions: tuple[str, ...] = ()) -> str:
        buffer = self._buffers[value]
        statement = f"{self._access(buffer, index, True, value.size)} = {expression};"
        return _guard_line([*conditions, *self._select_writer(buffer)], statement)

    def _select_writer(self, buffer: Buffer) -> list[str]:
        """Return the conditions under which a lane writes what all lanes have computed."""
        return ["lane == 0"] if self._nest.is_replicated and self._lane_count > 1 and not buffer.is_private else []

    def _format_update(self, operation: Operation, cell: Index, element: str) -> str:
        (output,), combiner = operation.outputs, SCATTER_COMBINERS.get(operation.name)
        target = self._access(self._buffers[output], cell, True, self._group.size)
        if combiner and _may_collide(operation) and _is_atomic(operation) and not self._nest.is_replicated:
            return f"{_ATOMICS[combiner]}(&{target}, {element});"
        if combiner:
            element = format_operation(combiner, {}, [target, element], output.dtype, output.dtype)
        return f"{target} = {element};"

    def _write_update(self, operation: Operation, index: Index) -> str:
        cell, conditions = self._evaluator.locate_update(operation, index)
        element = self._evaluator.evaluate(operation.inputs[get_update_index(operation)], index)
        conditions += self._select_writer(self._buffers[operation.outputs[0]])
        return _guard_line(conditions, self._format_update(operation, cell, element))

    def _write_ordered_update(self, operation: Operation, index: Index, number: int) -> tuple[str, str, str]:
        """Return the lines before, inside and after the bounds check. All lanes must reach the last."""
        (output,), cell_name, element_name = operation.outputs, f"cell{number}", f"element{number}"
        cell, conditions = self._evaluator.locate_update(operation, index)
        element = self._evaluator.evaluate(operation.inputs[2], index)
        update = self._format_update(operation, Index.from_atom(Atom(cell_name, output.size)), element_name)
        return (
            f"int {cell_name} = -1; {C_TYPES[output.dtype]} {element_name} = 0;",
            _guard_line(conditions, f"{cell_name} = {cell}, {element_name} = {element};"),
            f"update_in_order<TICKET_COUNT>({cell_name} >= 0, {cell_name}, tickets, [&] {{ {update} }});",
        )

    def _write_reduction(self, operation: Operation, index: Index, number: int) -> tuple[list[str], ...]:
        """Return the declarations, and the lines before, inside and after the loop over the terms."""
        outputs, (combiner,), team_size = operation.outputs, operation.blocks, self._nest.team_size
        c_type, total, combine = f"Total{number}", f"total{number}", f"combine{number}"
        fields = [f"v{position}" for position in range(len(outputs))]
        arguments = dict(zip(combiner.parameters, [f"{side}.{f}" for side in "ab" for f in fields], strict=True))
        scalar_evaluator = ElementEvaluator(
            {step.outputs[0]: step for step in combiner.operations}, lambda value, _: arguments[value]
        )
        results = [scalar_evaluator.evaluate(value, Index()) for value in combiner.results]
        members = " ".join(f"{C_TYPES[value.dtype]} {field};" for value, field in zip(outputs, fields, strict=True))
        start_evaluator = ElementEvaluator({}, self._load)
        starts = [start_evaluator.evaluate(value, Index()) for value in operation.inputs[len(outputs) :]]
        declarations = [f"struct {c_type} {{ {members} }};", f"const auto {combine} = []({c_type} a, {c_type} b) {{"]
        declarations += [*scalar_evaluator.lines, f"return {c_type}{{{', '.join(results)}}};", "};"]
        before = [f"{c_type} {total};", "{", *start_evaluator.lines, f"{total} = {{{', '.join(starts)}}};", "}"]
        terms = [self._evaluator.evaluate(value, index) for value in operation.inputs[: len(outputs)]]
        step = [f"{total} = {combine}({total}, {c_type}{{{', '.join(terms)}}});"]
        if operation.name == "accumulate":
            return declarations, before, [*step, self._store(outputs[0], index, f"{total}.v0")], []

        after, names = [], [step.name for step in combiner.operations]
        if team_size == self._lane_count > 1 and names in (["or"], ["and"]) and outputs[0].dtype.kind == "b":
            negation = "!" * (names == ["and"])
            after.append(f"{total}.v0 = {negation}any_lane({negation}{total}.v0);")
        elif team_size > 1:
            after.append(f"{total} = reduce_lanes<{team_size}>({total}, {combine}, workspace);")
        position, conditions = Index(), []
        if self._nest.is_per_output:
            position, conditions = Index.from_atom(self._outer), self._format_bound_check(self._nest.outer, "i")
        for output, field in zip(outputs, fields, strict=True):
            is_shared = team_size > 1 and not self._buffers[output].is_private
            first_lane = [f"mod_index(lane, {team_size}) == 0"] * is_shared
            after.append(self._store(output, position, f"{total}.{field}", (*conditions, *first_lane)))
        return declarations, before, step, after


def _guard(conditions: list[str], lines: list[str]) -> list[str]:
    return [f"if ({' && '.join(conditions)}) {{", *lines, "}"] if conditions else lines


def _guard_line(conditions: list[str], line: str) -> str:
    return f"if ({' && '.join(conditions)}) {line}" if conditions else line
