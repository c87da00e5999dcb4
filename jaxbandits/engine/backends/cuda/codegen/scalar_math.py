"""C types, literals and elementwise operations, with XLA's results for NaN, overflow and division by zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

C_TYPES = {
    np.dtype(name): c_type
    for name, c_type in {
        "bool": "bool",
        "int8": "int8",
        "int16": "short",
        "int32": "int",
        "int64": "int64",
        "uint8": "uint8",
        "uint16": "uint16",
        "uint32": "unsigned",
        "uint64": "uint64",
        "float32": "float",
        "float64": "double",
    }.items()
}

_ARITHMETIC = {"add": "+", "add_any": "+", "sub": "-", "mul": "*"}
_OPERATORS = {"and": "&", "or": "|", "xor": "^", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LIBRARY_NAMES = """acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh erf erfc exp exp2 expm1 floor fma
lgamma log log1p log2 nextafter pow rsqrt sin sinh tan tanh"""
_LIBRARY_FUNCTIONS = {name: name for name in _LIBRARY_NAMES.split()} | {"erf_inv": "erfinv", "fmuladd": "fma"}
_PRELUDE_FUNCTIONS = {
    "abs": "absolute",
    "clz": "count_leading_zeros",
    "div": "divide",
    "is_finite": "is_finite",
    "max": "maximum",
    "min": "minimum",
    "not": "invert",
    "population_count": "count_ones",
    "rem": "remainder_of",
    "shift_left": "shift_left",
    "shift_right_arithmetic": "shift_right_arithmetic",
    "shift_right_logical": "shift_right_logical",
    "sign": "sign_of",
    "sqrt": "square_root",
}
_SPECIAL_FORMS = ("bitcast_convert_type", "convert_element_type", "neg", "round", "select_n")
ELEMENTWISE = frozenset([*_ARITHMETIC, *_OPERATORS, *_LIBRARY_FUNCTIONS, *_PRELUDE_FUNCTIONS, *_SPECIAL_FORMS])

_INSTRUCTION_COUNTS = dict.fromkeys(_LIBRARY_FUNCTIONS, 25) | {"div": 9, "rem": 20, "sqrt": 7, "rsqrt": 2}
_INSTRUCTION_COUNTS |= dict.fromkeys(("ceil", "floor", "fma", "fmuladd"), 1)


def estimate_instructions(name: str) -> int:
    """Return the approximate cost of an elementwise operation."""
    return _INSTRUCTION_COUNTS.get(name, 1)


def format_literal(number: Any, dtype: np.dtype) -> str:
    """Return a C expression of exactly that value and type."""
    scalar = np.asarray(number, dtype)[()]
    if dtype.kind == "b":
        return str(scalar).lower()
    if dtype.kind == "f" and np.isfinite(scalar):
        return f"{scalar!s}{'f' * (dtype.itemsize == 4)}"
    if dtype == np.uint32 or (dtype == np.int32 and scalar >= 0):
        return f"{scalar}{'u' * (dtype.kind == 'u')}"
    bits = f"{scalar.view(f'u{dtype.itemsize}'):#x}{'ull' if dtype.itemsize == 8 else 'u'}"
    return f"bit_cast<{C_TYPES[dtype]}>({bits})" if dtype.kind == "f" else f"({C_TYPES[dtype]}){bits}"


def format_operation(
    name: str, params: dict[str, Any], operands: Sequence[str], operand_dtype: np.dtype, dtype: np.dtype
) -> str:
    """Return the C expression of an `ELEMENTWISE` operation, given the dtypes of its first operand and its result."""
    c_type, suffix, first = C_TYPES[dtype], "f" * (dtype == np.float32), operands[0]
    # Signed overflow is undefined in C, and narrow unsigned types are promoted to int.
    wrapping_type = "uint64" if dtype.itemsize == 8 else "unsigned"
    if name in _ARITHMETIC:
        is_direct = operand_dtype == dtype and (dtype.kind == "f" or c_type == wrapping_type)
        cast = "" if is_direct else f"({c_type if dtype.kind == 'f' else wrapping_type})"
        return f"{cast}{first} {_ARITHMETIC[name]} {cast}{operands[1]}"
    if name in _OPERATORS:
        return f"{first} {_OPERATORS[name]} {operands[1]}"
    if name in _LIBRARY_FUNCTIONS:
        return f"{_LIBRARY_FUNCTIONS[name]}{suffix}({', '.join(operands)})"
    match name:
        case "select_n" if operand_dtype.kind == "b":
            return f"{first} ? {operands[-1]} : {operands[1]}"
        case "select_n":
            return (
                "".join(f"{first} <= {index} ? {case} : " for index, case in enumerate(operands[1:-1])) + operands[-1]
            )
        case "convert_element_type":
            is_saturating = operand_dtype.kind == "f" and dtype.kind in "iu"
            return f"saturating_cast<{c_type}>({first})" if is_saturating else f"({c_type}){first}"
        case "bitcast_convert_type":
            return f"bit_cast<{c_type}>({first})"
        case "neg":
            return f"-({first})" if dtype.kind == "f" else f"0u - ({wrapping_type}){first}"
        case "round":
            is_even = params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
            return f"{'rint' if is_even else 'round'}{suffix}({first})"
    return f"{_PRELUDE_FUNCTIONS[name]}({', '.join(operands)})"
