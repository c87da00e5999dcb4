"""Parsing text: a file into cells, and cells into column names, numbers and labels."""

import io
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbandits.core.name_matching import normalize_name

Roles = Mapping[str, str]
"""For each role, the recognized column names, separated by spaces. "|" separates groups, in order of precedence."""

MAX_BYTES = 2 * 10**9
SAMPLE_SIZE = 2000
MISSING = frozenset(["", "na", "n/a", "nan", "null", "none", "?", "-", "#n/a"])
NUMBER = re.compile(r"[-+−(]?[\d.,'\s]*\d[.,]?([eE][-+]?\d+)?\s*[%)]?")
TRUE, FALSE = r"1([.,]0+)?(e\+00)?|true|yes|y|x", r"0([.,]0+)?(e\+00)?|false|no|n|"
CELL_ERROR = r"#N/A|#[A-Z/0]+[!?]"
_COMMENT = re.compile(rf"(?!#\d|{CELL_ERROR})(#|%|sep=|```)")
_DECIMAL = r"[-+]?([1-9]\d{0,2}(,\d{3})+|\d+|(?=\.\d))(\.\d*)?([eE][-+]?\d+)?"


def read_text(path: Path) -> str:
    """Return the contents of a UTF-8 file."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} exceeds the size limit of {MAX_BYTES // 10**9} GB")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text; save it again as CSV in UTF-8") from error


def parse_cells(text: str, roles: Roles) -> tuple[pd.DataFrame, str]:
    """Return the stripped cells of all non-empty rows by line number, and the separator.

    A comment is dropped unless it precedes the table and names all `roles`, as "# FromNodeId ToNodeId" does.
    """
    lines = text.split("\n", SAMPLE_SIZE)[:SAMPLE_SIZE]
    content = [line for line in lines if line.strip(' \t,;|"\xa0') and not _COMMENT.match(line)]
    if not content or "\0" in text:
        raise ValueError("contains no text table; save it as CSV in UTF-8")
    separator, start = _detect_separator(content, roles), lines.index(content[0])
    widths = [len(re.split(separator, re.sub(r'"[^"]*"', "x", line.strip()))) for line in content]
    comments = [re.split(separator, line.strip("# ")) for line in lines[:start]]
    headers = [row for row, names in enumerate(comments) if len(names) <= max(widths) and count_roles(names, roles) > 1]
    preamble = "\n".join(line.lstrip("# ") if row in headers else "" for row, line in enumerate([*lines[:start], ""]))
    if {*widths[1:]} == {widths[0] + 1} and all(line[0] == '"' for line in content):
        preamble += '""' + separator.strip("[]").replace(r"\s+", " ")  # R writes no header cell above its row names.
    text = re.sub(r"(?m)^(# |```).*", "", preamble + text.split("\n", start)[-1])
    text = text.replace('\n""\n', "\nNA\n")  # A missing value in a single column, as pandas writes it.
    # The C parser takes a single character, or whitespace.
    text, sep = (text.replace("::", "\x1f"), "\x1f") if separator == "::" else (text, separator.strip("[]"))
    options = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": len(sep) == 1, "index_col": False}
    cells = pd.read_csv(io.BytesIO(text.encode()), sep=sep, names=range(max(widths) + 2), dtype=object, **options)
    for index, (codes, texts) in enumerate(map(pd.factorize, cells.to_numpy().T)):
        stripped = np.array([unicodedata.normalize("NFC", cell.strip()) for cell in texts], object)
        cells[index] = pd.Series(stripped[codes], dtype=object)
    return cells.set_axis(cells.index + 1)[cells.to_numpy().any(axis=1).astype(bool)], separator


def _detect_separator(lines: list[str], roles: Roles) -> str:
    """Return the separator as a regular expression. For a single column, return one that does not occur in text."""
    last_text = next((line for line in reversed(lines) if not re.fullmatch(r"\s*-?\d+(,\d+)?\s*", line)), "")
    if re.fullmatch(r"[\w ]+", last_text) and count_roles([last_text], roles):
        return "\x1f"  # Below the header "mean", "0,25" is one number.
    unquoted = [re.sub(r'"[^"]*"', "x", line).strip(" \xa0") for line in lines[-200:]]
    for separator in ("::", "\t", ";", "[|]", ",", r"\s+"):
        is_split = [bool(re.search(separator, line)) for line in unquoted]
        # Some rows may have one cell, such as a title or an isolated node.
        if 2 * sum(is_split) >= len(is_split) and (is_split[-1] or len(is_split) > 2):
            return separator
    return "\x1f"


def count_roles(row: Collection[str], roles: Roles) -> int:
    """Return the number of `roles` for which `row` contains a recognized column name."""
    return sum(not set(names.split()).isdisjoint(map(normalize_header, row)) for names in roles.values())


def normalize_header(name: object) -> str:
    """Reduce a column name to its lowercase letters and digits, without a unit in brackets."""
    return normalize_name(re.sub(r"[(\[].*", "", str(name)))


def parse_number(text: str, decimal: str) -> float | None:
    """Parse a number with the given decimal mark, and optional thousands separators and percent sign."""
    digits = re.sub(r"(?<=\d)[\s'’](?=\d{3}\b)|\s*%$", "", text).translate(
        str.maketrans(f"−.{decimal}", f"-{decimal}.")
    )
    return float(digits.replace(",", "")) / (100 if "%" in text else 1) if re.fullmatch(_DECIMAL, digits) else None


def parse_labels(texts: Collection[str]) -> Sequence[int | str]:
    """Return labels as integers if all are, such as "3" or "3.0", and fit in int64. Otherwise keep the text."""
    numbers = [Decimal(text.replace(",", ".")) for text in texts if _is_integer(text)]
    is_exact = len(numbers) == len(texts) and all(abs(number) < 2**63 for number in numbers)
    return list(map(int, numbers)) if is_exact else list(texts)


def are_integers(cells: ArrayLike) -> bool:
    """Return whether all non-empty cells of an array are integers."""
    return all(map(_is_integer, set(np.ravel(cells)) - {""}))


def _is_integer(text: str) -> bool:
    # ",000" and ".000" could be thousands, and a spreadsheet rounds an id that it writes with a larger exponent.
    is_match = re.fullmatch(r"[-+]?\d+([.,](00?|0{4,}))?|\d(\.\d+)?[eE]\+(0\d|10)", text)
    return bool(is_match) and float(text.replace(",", ".")).is_integer()
