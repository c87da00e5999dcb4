"""The C expression of one element of a value, computed from the operations that a loop has fused."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from jax import lax

from jaxbandits.engine.backends.cuda.codegen.blocks import Constant, Operation
from jaxbandits.engine.backends.cuda.codegen.fusion import is_aligned
from jaxbandits.engine.backends.cuda.codegen.index import Atom, Index, ravel_index, unravel_index
from jaxbandits.engine.backends.cuda.codegen.scalar_math import C_TYPES, ELEMENTWISE, format_literal, format_operation
from jaxbandits.engine.ir.program import Value

_INT = np.dtype(np.int32)


class ElementEvaluator:
    """Appends the statements of one loop iteration to `lines`, computing each element at most once.

    Args:
        producers: The operations to evaluate here.
        load: Returns the expression of an element of any other value.
    """

    def __init__(self, producers: Mapping[Value, Operation], load: Callable[[Value, Index], str]) -> None:
        self.lines: list[str] = []
        self._producers, self._load = producers, load
        self._elements: dict[tuple[Value, Index], str] = {}
        self._temporaries: dict[tuple[str, np.dtype], str] = {}

    def evaluate(self, value: Value, index: Index) -> str:
        """Return a variable or a literal that holds an element, given its row-major index."""
        index = index if value.size > 1 else Index()
        if isinstance(value, Constant):
            *others, last = (format_literal(number, value.dtype) for number in value.array)
            cases = "".join(f"{index} == {position} ? {literal} : " for position, literal in enumerate(others))
            return self.define(cases + last, value.dtype)
        if (value, index) not in self._elements:
            operation = self._producers.get(value)
            expression = self._load(value, index) if operation is None else self._compute(operation, index)
            self._elements[value, index] = self.define(expression, value.dtype)
        return self._elements[value, index]

    def define(self, expression: str, dtype: np.dtype) -> str:
        """Return a variable that holds an expression. The C type of the variable converts the value."""
        if (expression, dtype) not in self._temporaries:
            name = f"t{len(self.lines)}"
            self.lines.append(f"const {C_TYPES[dtype]} {name} = {expression};")
            self._temporaries[expression, dtype] = self._temporaries[name, dtype] = name
        return self._temporaries[expression, dtype]

    def locate_update(self, operation: Operation, index: Index) -> tuple[Index, list[str]]:
        """Return the element that one new value of a scatter or slice update goes to, and the conditions for that."""
        if operation.name == "dynamic_update_slice":
            return self._locate_slice(operation, 2, operation.shapes[1], index), []
        coordinates, conditions = self._locate_window(operation, operation.shapes[2], index)
        is_clipped = operation.params["mode"] == lax.GatherScatterMode.CLIP
        return ravel_index(coordinates, operation.shapes[0]), [] if is_clipped else conditions

    def _read(self, operation: Operation, input_index: int, coordinates: Sequence[Index]) -> str:
        shape = operation.shapes[input_index]
        return self.evaluate(operation.inputs[input_index], ravel_index(coordinates, shape) if shape else Index())

    def _compute(self, operation: Operation, index: Index) -> str:
        (output,), name, params = operation.outputs, operation.name, operation.params
        coordinates = unravel_index(index, output.shape)
        if name in ELEMENTWISE:
            operands = [
                self.evaluate(value, index)
                if value.size == output.size
                else self._read(operation, position, coordinates)
                for position, value in enumerate(operation.inputs)
            ]
            return format_operation(name, params, operands, operation.inputs[0].dtype, output.dtype)
        match name:
            case "iota":
                return str(coordinates[params["dimension"]])
            case "broadcast_in_dim":
                return self._read(operation, 0, [coordinates[axis] for axis in params["broadcast_dimensions"]])
            case "transpose":
                return self._read(operation, 0, [coordinates[axis] for axis in np.argsort(params["permutation"])])
            case "slice":
                steps = zip(
                    coordinates, params["strides"] or [1] * len(coordinates), params["start_indices"], strict=True
                )
                return self._read(operation, 0, [i * int(stride) + int(start) for i, stride, start in steps])
            case "rev":
                for axis in params["dimensions"]:
                    length = output.shape[axis]
                    coordinates[axis] = coordinates[axis].derive(f"({length - 1} - ({coordinates[axis]}))", length)
                return self._read(operation, 0, coordinates)
            case "concatenate":
                return self._concatenate(operation, coordinates)
            case "pad":
                return self._pad(operation, coordinates)
            case "dynamic_slice":
                return self.evaluate(operation.inputs[0], self._locate_slice(operation, 1, output.shape, index))
            case "gather":
                source, conditions = self._locate_window(operation, output.shape, index)
                if params["mode"] != lax.GatherScatterMode.FILL_OR_DROP or not conditions:
                    return self._read(operation, 0, source)
                fill = format_literal(params["fill_value"], output.dtype)
                return f"{' && '.join(conditions)} ? {self._read(operation, 0, source)} : {fill}"
            case "random_wrap":
                low, high = (self.evaluate(operation.inputs[0], index * 2 + word) for word in range(2))
                return f"{low} | (uint64){high} << 32"
        assert name == "random_unwrap", name
        return f"{self._read(operation, 0, coordinates[:-1])} >> 32 * ({coordinates[-1]})"

    def _concatenate(self, operation: Operation, coordinates: list[Index]) -> str:
        """Read every operand at a clamped index, and select."""
        axis, start, cases = operation.params["dimension"], 0, []
        position = coordinates[axis]
        for input_index, shape in enumerate(operation.shapes):
            if start < position.bound and position.offset < start + shape[axis]:
                coordinates[axis] = position.derive(
                    f"clamp_index({position} - {start}, {shape[axis] - 1})", shape[axis]
                )
                cases.append((start + shape[axis], self._read(operation, input_index, coordinates)))
            start += shape[axis]
        return "".join(f"{position} < {stop} ? {element} : " for stop, element in cases[:-1]) + cases[-1][1]

    def _pad(self, operation: Operation, coordinates: list[Index]) -> str:
        conditions, source = [], []
        configuration = zip(coordinates, operation.params["padding_config"], operation.shapes[0], strict=True)
        for position, (low, high, interior), length in configuration:
            if low or high or interior:
                shifted, last = f"{position} - ({low})", (length - 1) * (interior + 1)
                conditions += [f"is_in_range({shifted}, {last})" if length else "false"]
                conditions += [f"({shifted}) % {interior + 1} == 0"] * bool(interior)
                position = position.derive(f"div_index(clamp_index({shifted}, {last}), {interior + 1})", length)
            source.append(position)
        element, padding = self._read(operation, 0, source), self._read(operation, 1, [])
        return f"{' && '.join(conditions) or 'true'} ? {element} : {padding}"

    def _clamp_start(self, start: str, last: int) -> Index:
        return (
            Index.from_atom(Atom(self.define(f"clamp_index({start}, {last})", _INT), last + 1)) if last > 0 else Index()
        )

    def _locate_slice(self, operation: Operation, first_start: int, window: tuple[int, ...], index: Index) -> Index:
        shape = operation.shapes[0]
        starts = [
            self._clamp_start(self.evaluate(start, Index()), length - extent) if extent < length else Index()
            for start, length, extent in zip(operation.inputs[first_start:], shape, window, strict=True)
        ]
        if window[1:] == shape[1:]:  # Whole rows are contiguous.
            return ravel_index(starts, shape) + index
        return ravel_index(starts, shape) + ravel_index(unravel_index(index, window), shape)

    def _locate_window(
        self, operation: Operation, shape: tuple[int, ...], index: Index
    ) -> tuple[list[Index], list[str]]:
        """Map an element of a gather's result, or of a scatter's updates, to clamped coordinates in the operand.

        Also return the conditions under which no clamping was needed.
        """
        window_axes, collapsed_axes, start_axes, batch_axes, index_batch_axes = operation.params["dimension_numbers"][
            :5
        ]
        operand_shape, coordinates = operation.shapes[0], unravel_index(index, shape)
        outer = [coordinate for axis, coordinate in enumerate(coordinates) if axis not in window_axes]
        sliced_axes = [axis for axis in range(len(operand_shape)) if axis not in (*collapsed_axes, *batch_axes)]
        source, extents, conditions = [Index()] * len(operand_shape), [1] * len(operand_shape), []
        for axis, window_axis in zip(sliced_axes, window_axes, strict=True):
            source[axis], extents[axis] = coordinates[window_axis], shape[window_axis]
        for axis, index_axis in zip(batch_axes, index_batch_axes, strict=True):
            source[axis] = outer[index_axis]
        for component, axis in enumerate(start_axes):
            if is_aligned(operation, 1):
                start = self.evaluate(operation.inputs[1], index)
            else:
                start = self._read(operation, 1, [*outer, Index(offset=component)])
            last = operand_shape[axis] - extents[axis]
            source[axis] += self._clamp_start(start, last)
            conditions.append(f"is_in_range({start}, {last})")
        return source, conditions
