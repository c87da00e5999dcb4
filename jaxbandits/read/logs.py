"""Activity logs."""

import datetime
import numbers
import re
import warnings
from typing import Any, Unpack

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from jaxbandits.core.files import PathLike
from jaxbandits.core.name_matching import match_name
from jaxbandits.core.validation import MAX_INT32
from jaxbandits.environments.activity import Log
from jaxbandits.read.table import AGENT_NAMES, Options, Table

_ROLES = {
    "agent": f"{AGENT_NAMES} | name | id",
    "time": "round rounds | timestamp timestamps datetime | time times t ts step slot tick when | date day month hour",
    "date": "date | day month year",
    "active": "active isactive online awake",
}
_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"


def activity(
    path: PathLike,
    *,
    step: str | float | datetime.timedelta | None = None,
    repeat: bool = False,
    unit: str | None = None,
    time_format: str | None = None,
    **options: Unpack[Options],
) -> Log:
    """Read an event log that records which agents are active in each round. The earliest event is in round 0.

    Args:
        path: A table with a row for each event, and the columns "agent" and "time". An optional "date" column is
            combined with a time of day, and an optional "active" column excludes the rows in which it is false.
        step: The length of a round: a duration such as "15min", or a number in the log's unit (seconds for dates). If
            None, integer times below 10^8 are round numbers, and for any other times each distinct value is a round.
        repeat: Whether the log restarts after its last event.
        unit: The unit of numeric times: "ns", "us", "ms", "s", "min", "h" or "d". Unix timestamps need none.
        time_format: A `strptime` pattern for the times. By default it is detected.
        **options: `columns`, `header` and `decimal`, which `jaxbandits.read` describes.

    Returns:
        An `activity.Log`, for the `activity` of an environment.
    """
    table = Table(path, _ROLES, **options)
    length = None if step is None else _parse_step(step)
    table.cells = table.cells[table.parse_flags(table.find_column("active"))]
    if table.cells.empty:
        table.raise_error("has no event")
    agent_index, time_index = _select_columns(table)
    cells = table.cells[time_index]
    first = cells.iloc[0]
    is_named_round = table.match_columns("round rounds", [time_index])
    is_time_of_day = re.match(r"\d+:\d", first) or (len(first) < 9 and not is_named_round)
    date_index = table.find_column("date") if is_time_of_day or "date" in table.requested_columns else None
    if date_index not in (None, time_index):
        cells = table.cells[date_index] + " " + cells
    if time_format is None and cells.name == time_index and _has_numeric_times(table, time_index, unit):
        times = table.parse_numbers(time_index)
        are_rounds = (times % 1 == 0).all() and (abs(times).max() < 10**8 or table.match_columns("round", [time_index]))
        if length and not isinstance(step, numbers.Real):
            length /= (unit_length := _get_unit_length(table, times, unit))
            # Spreadsheets round a time of day to a few decimals of a day.
            times = np.round(times * 86400) / 86400 if unit_length == 86400 else times
    else:
        times, are_rounds = _parse_dates(table, cells, time_format), False
        length = length and round(length * 10**9)  # Dates are in nanoseconds.
    # The tolerance keeps 0.3 / 0.1 in round 3.
    elapsed = times - times.min() + (4 * np.spacing(abs(times).max()) if length and times.dtype == float else 0)
    rounds = elapsed // length if length else elapsed if are_rounds else np.unique(times, return_inverse=True)[1]
    if rounds.max() >= MAX_INT32:
        table.raise_error(f"spans {rounds.max():,.0f} rounds, which exceeds the limit of 2^31; set a longer step")
    return Log(rounds.astype(np.int32), np.asarray(table.parse_labels(table.cells[agent_index], "agent")), repeat)


def _select_columns(table: Table) -> list[int]:
    """Return the indices of the agent and time columns."""
    if table.find_column("agent") is None and table.find_column("time") is None:
        indices = sorted(table.data_columns, key=lambda index: table.cells[index].iloc[0][:1].isdigit())
        agents, times = table.cells[indices[0]], table.cells[indices[-1]]
        if len(indices) == 2 and not agents.iloc[0][:1].isdigit():
            return indices
        if agents.nunique() > times.nunique():
            table.select_single_column(indices, "agent")
    return table.select_columns("agent", "time", ignore=_ROLES["active"])


def _has_numeric_times(table: Table, index: int, unit: str | None) -> bool:
    """Distinguish numbers from dates such as 20270130 and 30.01.2027."""
    cells, is_named_date = table.cells[index], bool(table.match_columns("date", [index]))
    is_numeric = table.is_numeric(index) and cells.iloc[0].count(".") < 2
    if unit or not is_numeric or table.match_columns("round rounds", [index]):
        return is_numeric
    is_date = all(re.fullmatch(_COMPACT_DATE, text) for text in cells.unique())
    is_ambiguous = not is_named_date if is_date else is_named_date and len(cells.iloc[0].split(".")[0]) < 9
    table.validate_cells(
        not is_ambiguous, cells, 'could be a date or a number; set time_format, such as "%Y%m%d", or unit'
    )
    return not is_date


def _get_unit_length(table: Table, times: np.ndarray, unit: str | None) -> float:
    """Return the seconds per unit. Unix timestamps lie between 1985 and 2096 in at most one unit."""
    plausible_units = [
        length for length in (1, 1e-3, 1e-6, 1e-9) if 5e8 <= times.min() * length <= times.max() * length < 4e9
    ]
    if not (unit or plausible_units):
        table.raise_error(
            f"has times in an unknown unit, such as {times[0]:g}; set unit to one of {list(_SECONDS_PER_UNIT)}"
        )
    return _SECONDS_PER_UNIT[match_name(unit, _SECONDS_PER_UNIT, "unit")] if unit else plausible_units[0]


def _parse_dates(table: Table, cells: pd.Series, time_format: str | None) -> np.ndarray:
    """Return nanoseconds since 1970, in UTC."""
    codes, texts = pd.factorize(cells)
    texts = texts if time_format else texts.str.replace(r"\s*(UTC|GMT|(?<=\d)Z)$", "+00:00", regex=True)
    has_offset = texts.str.contains(r":\d\d(?:\.\d+)? ?[-+]\d\d")[codes]
    table.validate_cells(
        has_offset == has_offset[0], cells, "must have a time zone if and only if the first row has one"
    )
    formats = [time_format] if time_format else _guess_formats(texts[0])
    candidates = [pd.to_datetime(texts, format=pattern, errors="coerce", utc=True) for pattern in formats]
    best, *others = sorted(candidates, key=lambda times: times.isna().sum())
    table.validate_cells(best.notna()[codes], cells, "is not a time in the expected format; set time_format or columns")
    if re.fullmatch(r"(%[yYmdHMS]| ){2,}", formats[0]):  # strptime reads 081109 without its leading 0 as 1981.
        table.validate_cells(
            (best.strftime(formats[0]) == texts)[codes], cells, f"has too few digits for {formats[0]!r}"
        )
    for other in (other for other in others if other.notna().all()):
        table.validate_cells((other == best)[codes], cells, "could start with the day or the month; set time_format")
    return best.as_unit("ns").asi8[codes]


def _guess_formats(text: str) -> list[str]:
    """Return the candidate date formats of `text`."""
    if re.match(r"\d{4}-|(19|20)\d{6}( |T|$)", text):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # pandas warns about a date that fits only one order.
        guesses = [guess_datetime_format(text, dayfirst) for dayfirst in (False, not text[:4].isdigit())]
    return [guess for guess in guesses if guess and "%Y" in guess] or ["%H:%M:%S.%f", "%H:%M:%S", "%H:%M"]


def _parse_step(step: Any) -> float:
    """Return a duration in seconds, or a number unchanged. pandas would read the text "15" as nanoseconds."""
    duration = pd.NaT if str(step).isdigit() else pd.to_timedelta(step, errors="coerce")
    length = float(step) if isinstance(step, numbers.Real) else duration / pd.Timedelta(seconds=1)
    if not 1e-9 <= length < 1e18:
        raise ValueError(f'step must be a positive number or a duration such as "15min", but is {step!r}')
    return length
