"""A table whose columns are identified by role and converted to labels or numbers, with errors that name the line."""

import dataclasses
import itertools
import re
import statistics
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jaxbandits.core.files import PathLike
from jaxbandits.core.name_matching import match_name
from jaxbandits.environments.labels import argsort_naturally
from jaxbandits.read import parsing
from jaxbandits.read.parsing import MISSING, NUMBER, SAMPLE_SIZE, are_integers, normalize_header, parse_number

AGENT_NAMES = "agent agents agentid agentname | client clientid user userid node nodeid device deviceid worker"
ARM_NAMES = "arm arms armid armname | action item option variant treatment"
_DAMAGED_LABEL = re.compile(rf"|NaN|n/a|{parsing.CELL_ERROR}|\d[.,]\d+E\+[1-9]\d|[(\[][^)\]]*|[^(\[]*[)\]]|-[->]|\*\w+")
_MAX_TITLE_ROWS = 50

type Column = str | int
"""The name or the 0-based index of a column."""


class Options(TypedDict, total=False):
    """The options that resolve an ambiguous table. The reader's error message names the option that is needed."""

    columns: dict[str, Column] | None
    """The column of each listed role, or False if no column has that role."""
    header: bool | None
    decimal: str | None


@dataclasses.dataclass
class Table:
    """A file's `cells` by line number and column index, and its column `names`, which are empty without a header."""

    path: PathLike
    roles: parsing.Roles
    columns: dict[str, Column] | None = None
    header: bool | None = None
    decimal: str | None = None
    allow_long_rows: bool = False
    text: str = ""  # The file's contents, if they were already read.

    def __post_init__(self) -> None:
        columns = self.columns or {}
        if self.header not in (None, True, False) or self.decimal not in (None, *".,") or not isinstance(columns, dict):
            raise ValueError(f'header must be true or false, decimal "." or ",", and columns a dict of {[*self.roles]}')
        self.requested_columns = {match_name(role, self.roles, "columns"): value for role, value in columns.items()}
        roles = {**self.roles, **{role: normalize_header(name) for role, name in self.requested_columns.items()}}
        text = self.text or parsing.read_text(Path(self.path).expanduser())
        try:
            cells, self.separator = parsing.parse_cells(text, {} if self.header is False else roles)
        except pd.errors.ParserError as error:
            self.raise_error(f"has an unclosed quote, or a row that is longer than the others: {error}")
        except ValueError as error:
            self.raise_error(str(error))
        start, has_header = self._find_start(cells.iloc[:SAMPLE_SIZE].to_numpy().tolist(), cells.index, roles)
        cells = cells.iloc[start:].loc[:, lambda table: (table != "").any()]
        self.cells, self.names = cells.set_axis(range(cells.shape[1]), axis=1), [""] * cells.shape[1]
        self.data_columns = list(self.cells)
        if self.header or (self.header is None and (has_header or self._has_numbered_header())):
            self.pop_header()

    def pop_header(self) -> None:
        """Move the first row to `names`, drop its repeats, and exclude a row index from `data_columns`."""
        self.header, self.names, cells = True, self.cells.iloc[0].tolist(), self.cells.iloc[1:]
        self.cells = cells = cells if _is_numeric(self.names) else cells[(cells != self.names).any(axis=1)]
        if cells.empty:
            self.raise_error("has a header, but no rows")
        # R's write.table writes no header cell above the row names. Lists below "arms" have the same shape.
        has_row_names = cells[0].is_unique and (self.separator == r"\s+" or cells.iloc[0, 0] == "1")
        if has_row_names and not self.names[-1] and cells.iloc[:, -1].all() and "arms" not in str(self.names).lower():
            self.raise_error(
                "has one more column than its header; name it, or write the file from R with row.names=FALSE"
            )
        if len(self.names) > 1 and normalize_header(self.names[0]) in ("", "index", "unnamed0"):
            self.data_columns.remove(0)
        for index in (index for index in self.data_columns if not (self.names[index] or self.allow_long_rows)):
            self.validate_cells(
                cells[index] == "", cells[index], "is beyond the last named column; is a comma not quoted?"
            )

    def get_column_index(self, column: Column) -> int:
        """Return the index of a column that is specified by name or by a possibly negative index."""
        matches = [index for index, name in enumerate(self.names) if column in (name, index, index - len(self.names))]
        matches = matches or (
            self.match_columns(normalize_header(column), self.cells) if isinstance(column, str) else []
        )
        if len(matches) != 1:
            self.raise_error(
                f"has {len(matches) or 'no'} columns {column!r}; its columns are {self.describe_columns(self.cells)}"
            )
        return matches[0]

    def match_columns(self, names: str, indices: Iterable[int] | None = None) -> list[int]:
        """Return the columns, by default among `data_columns`, that have one of the space-separated `names`."""
        indices = self.data_columns if indices is None else indices
        return [index for index in indices if normalize_header(self.names[index]) in names.split()]

    def find_column(self, role: str) -> int | None:
        """Return the column of `role`, from the option `columns` or else from the header, or None."""
        if role in self.requested_columns:
            column = self.requested_columns[role]
            return None if column is False else self.get_column_index(column)
        matches = next(filter(None, map(self.match_columns, self.roles[role].split("|"))), None)
        return self.select_single_column(matches, role) if matches else None

    def select_columns(self, *roles: str, ignore: str = "", allow_extra: bool = False) -> list[int]:
        """Return a column for each role: by name, else the only unused one, else by position if there is no header."""
        indices = [self.find_column(role) for role in roles]
        unused = [index for index in self.data_columns if index not in indices + self.match_columns(ignore)]
        if len({*indices, *unused} - {None}) < len(roles):
            self.raise_error(f"must have a separate column for each of {', '.join(roles)}")
        if None in indices and (self.header or (len(unused) > indices.count(None) and not allow_extra)):
            self.select_single_column(unused, roles[indices.index(None)])
        return [unused.pop(0) if index is None else index for index in indices]

    def select_single_column(self, candidates: list[int], role: str) -> int:
        """Return the only candidate for a role, or list the candidates and the option that selects one."""
        if len(candidates) != 1:
            option = {"value": "column=...", "label": "label=..."}.get(role, f'columns={{"{role}": ...}}')
            name = self.roles[role].split()[0] if role == "value" else role
            description = self.describe_columns(candidates or self.cells)
            self.raise_error(f'has several columns or none called "{name}"; select one of {description} with {option}')
        return candidates[0]

    def describe_columns(self, indices: Iterable[int]) -> str:
        """Format columns for an error message, by name or else by 0-based index."""
        return f"{[self.names[index] or index for index in indices]!r:.300}"

    def is_numeric(self, index: int) -> bool:
        """Return whether most of a column's first values are numbers."""
        return _is_numeric(self.cells[index].iloc[:SAMPLE_SIZE])

    def parse_labels(self, cells: pd.Series, role: str) -> pd.Categorical:
        """Convert cells to labels, whose categories are in natural order."""
        codes, texts = pd.factorize(cells)
        are_numbers, spellings = 2 * sum(map(str.isdecimal, texts)) > len(texts), dict[str, str]()
        for text in () if all(texts) and are_integers(texts) else texts:
            first_spelling = spellings.setdefault(unicodedata.normalize("NFKC", text).casefold().rstrip("."), text)
            if _DAMAGED_LABEL.fullmatch(text):
                self.validate_cells(
                    cells != text, cells, f"must name the {role}, but is missing, rounded or incomplete"
                )
            if are_numbers and not text.isdecimal() and (not text[0].isalpha() or text.casefold() in {*MISSING, "inf"}):
                self.validate_cells(cells != text, cells, f"is neither an integer, like the other {role}s, nor a name")
            if first_spelling != text and role != "id":
                message = f"and {first_spelling!r} differ only in letter case, Unicode form or trailing dots"
                self.validate_cells(cells != text, cells, message)
        if re.fullmatch("(grand)?totals?|sum|average", normalize_header(last := cells.iloc[cells.index.argmax()])):
            is_valid = (cells != last) | cells.duplicated(keep=False)
            self.validate_cells(is_valid, cells, "looks like a summary row instead of a label; delete that row")
        label_codes, labels = pd.factorize(np.array(parsing.parse_labels(texts), object))
        order = argsort_naturally(labels)
        return pd.Categorical.from_codes(np.argsort(order)[label_codes][codes], labels[order].tolist())

    def parse_numbers(self, index: int, allow_missing: bool = False) -> np.ndarray:
        """Convert a column to finite floats. Missing values become NaN if they are allowed."""
        codes, texts = pd.factorize(cells := self.cells[index])
        values, is_missing = np.asarray(pd.to_numeric(texts, errors="coerce"), float), texts.str.lower().isin(MISSING)
        # Locales that separate cells by semicolons write a thousand as 1.000.
        if self.decimal == "," or self.separator == ";" or np.isnan(values[~is_missing]).any():
            sample = set(self.cells.iloc[:SAMPLE_SIZE].to_numpy().ravel())
            dots, commas = ({text for text in sample if parse_number(text, mark) is not None} for mark in ".,")
            marks = self.decimal or ("." if dots > commas else "," if commas > dots else ".,")
            candidates = [np.array([parse_number(text, mark) for text in texts], float) for mark in marks]
            values, *others = sorted(candidates, key=lambda candidate: np.isnan(candidate).sum())
            for other in (other for other in others if (np.isnan(other) == np.isnan(values)).all()):
                is_equal = (other == values) | np.isnan(values)
                self.validate_cells(
                    is_equal[codes], cells, "could contain a decimal mark or a thousands separator; set decimal=..."
                )
        is_valid = np.isfinite(values) | (is_missing & allow_missing)
        self.validate_cells(is_valid[codes], cells, "must be a finite number")
        return values[codes]

    def parse_flags(self, index: int | None) -> np.ndarray:
        """Convert a column to bool. An absent column is true in every row."""
        if index is None:
            return np.ones(len(self.cells), bool)
        cells = self.cells[index]
        is_true, is_false = (cells.str.fullmatch(pattern, case=False) for pattern in (parsing.TRUE, parsing.FALSE))
        self.validate_cells(is_true | is_false, cells, "must be a flag, such as 1 or 0")
        return is_true.to_numpy(bool)

    def validate_cells(self, is_valid: ArrayLike, cells: pd.Series, message: str) -> None:
        """Raise a ValueError with the line and column of the first of `cells` for which `is_valid` is false."""
        if not np.all(is_valid):
            row = np.argmin(np.asarray(is_valid))
            column = "" if cells.name is None else f", column {self.names[cells.name] or cells.name + 1!r}"
            raise ValueError(f"{self.path}, line {cells.index[row]}{column}: {cells.iloc[row]!r:.60} {message}")

    def validate_first_row(self, could_be_header: bool) -> None:
        """Reject a first row that could be data or a header, unless `header` is set."""
        if could_be_header and self.header is None and len(self.cells) > 1:
            self.raise_error(
                f"may or may not start with a header, in line {self.cells.index[0]}; set header=true or false"
            )

    def raise_error(self, message: str) -> NoReturn:
        """Raise a ValueError that consists of the file's path and `message`."""
        raise ValueError(f"{self.path} {message}")

    def _find_start(self, rows: list[list[str]], lines: pd.Index, roles: parsing.Roles) -> tuple[int, bool]:
        """Return the index of the first row below any title, and whether it is a header."""
        first = np.argmax(np.array(rows[-1]) != "")  # A header's cell above a row index is empty.
        filled_rows = [[cell for index, cell in enumerate(row) if cell or index == first] for row in rows]
        width = statistics.mode(map(len, reversed(filled_rows)))
        # In a table of names, a node or an agent may be called "u" or "user", so a header must name two roles.
        min_roles, title_width = (2, 1) if self.allow_long_rows else (1, width // 2)
        counts = [parsing.count_roles(row, roles) * (len(row) > title_width) for row in filled_rows[:_MAX_TITLE_ROWS]]
        for index in sorted(range(len(counts)), key=lambda index: -counts[index]):
            row = filled_rows[index]
            is_prose = self.separator == r"\s+" and len(row) > len(filled_rows[-1]) + 1
            is_header = counts[index] >= min_roles and not (is_prose or any(map(NUMBER.match, row)))
            if (
                is_header
                and self.header is not False
                and all(other == row or not {*row} & {*other} for other in filled_rows)
            ):
                return index, True
        for index, (row, next_row) in enumerate(itertools.pairwise([*filled_rows[:_MAX_TITLE_ROWS], [""]])):
            is_title = len(row) <= title_width if width > 1 else _is_name(row[0]) and _is_name(next_row[0])
            if NUMBER.fullmatch(row[0]) or not is_title:
                columns = zip(*rows[index : index + 100], strict=True)
                has_header = any(_is_name(name) and _is_numeric(cells) for name, *cells in columns)
                if has_header and self.header is None and any(map(NUMBER.fullmatch, row)) and not counts[index]:
                    self.raise_error(
                        f"has a header or a mistyped number in line {lines[index]}; if a header, set header=true"
                    )
                if index and not (has_header or self.header) and lines[index] == lines[index - 1] + 1:
                    self.raise_error(
                        f"has a title or an incomplete row in line {lines[index - 1]}; start a title with #"
                    )
                return index, has_header
        return 0, False

    def _has_numbered_header(self) -> bool:
        """Detect the column names 0, 1, 2 and so on, which pandas writes by default."""
        first, others = [cell for cell in self.cells.iloc[0] if cell], self.cells.iloc[1:100]
        if others.empty or first not in ([str(index + start) for index in range(len(first))] for start in (0, 1)):
            return False
        is_header = not self.cells.iloc[0, 0] or (len(first) > 2 and not any(map(are_integers, others.iloc[0])))
        self.validate_first_row(not is_header and first[0] == "0" and not are_integers(others))
        return is_header


def _is_name(text: str) -> bool:
    """Distinguish a column name from a missing or mistyped number."""
    return bool(re.match(r"[^\W\d](?!(.* \d+)?[.,]\d)", text)) and text.casefold() not in {*MISSING, "inf"}


def _is_numeric(texts: Iterable[str]) -> bool:
    matches = [bool(NUMBER.fullmatch(text)) for text in texts if text.casefold() not in MISSING]
    return 2 * sum(matches) > len(matches)
