"""One section of the report, in Markdown."""

import collections
import dataclasses
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from scripts.replicate.findings import Exclusion, Finding

UNEXPLAINED = "The cause is unknown."


@dataclasses.dataclass
class Paper:
    """One paper's findings, which form one row of the report's summary."""

    citation: str
    summary: str
    findings: list[Finding] = dataclasses.field(default_factory=list)

    def format_counts(self) -> tuple[str, str, str]:
        """Return the matches among the counted values and among the counted claims, and the exclusions by reason."""

        def format_matches(is_claim: bool) -> str:
            counted = [finding for finding in self.findings if finding.is_claim == is_claim and not finding.exclusion]
            return f"{sum(finding.matches for finding in counted)} of {len(counted)}" if counted else "–"

        counts = collections.Counter(finding.exclusion for finding in self.findings)
        exclusions = "<br>".join(f"{reason}: {counts[reason]}" for reason in Exclusion if counts[reason])
        return format_matches(False), format_matches(True), exclusions or "–"


@dataclasses.dataclass
class Section:
    """Text and tables in order. Each finding that does not match points to its cause, below its table."""

    title: str
    papers: list[Paper] = dataclasses.field(default_factory=list)
    _blocks: list[str] = dataclasses.field(default_factory=list)

    def begin_paper(self, citation: str, summary: str) -> None:
        """Attribute the findings that are added from now on to another paper."""
        self.papers.append(Paper(citation, " ".join(summary.split())))

    def add_text(self, text: str) -> None:
        """Add a paragraph, a heading or an image."""
        self._blocks.append(text if text.startswith(("#", "!")) else _wrap(text))

    def add_list(self, header: str, findings: Mapping[str, Finding], expected_header: str = "Published") -> None:
        """Add a table with a row for each finding."""
        marks, notes = self._mark_findings(findings)
        rows = [(name, finding.published, finding.measured, marks[name]) for name, finding in findings.items()]
        self._blocks += [format_table([header, expected_header, "Measured", "Outcome"], rows), *notes]

    def add_grid(self, header: str, findings: Mapping[tuple[str, str], Finding]) -> None:
        """Add a table of findings by row and column. A cell has the published value, the measured one and a mark."""
        marks, notes = self._mark_findings(findings)
        cells = {key: f"{finding.published}<br>{finding.measured}<br>{marks[key]}" for key, finding in findings.items()}
        rows, columns = (dict.fromkeys(names) for names in zip(*findings, strict=True))
        body = [(row, *(cells.get((row, column), "") for column in columns)) for row in rows]
        self._blocks += [format_table([header, *columns], body), *notes]

    def add_table(self, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        """Add a table that has no findings."""
        self._blocks.append(format_table(header, rows))

    def add_measurements(self, header: str, estimates: Mapping[str, Any]) -> None:
        """Add a table of measurements that have no published counterpart."""
        self.add_table([header, "Measured"], estimates.items())

    def _mark_findings(self, findings: Mapping[Any, Finding]) -> tuple[dict[Any, str], list[str]]:
        self.papers[-1].findings += findings.values()
        causes = {key: finding.cause or UNEXPLAINED for key, finding in findings.items() if not finding.matches}
        numbers = {cause: number for number, cause in enumerate(dict.fromkeys(causes.values()), 1)}
        marks = {
            key: _format_mark(finding, numbers[causes[key]] if key in causes else None)
            for key, finding in findings.items()
        }
        notes = "\n".join(_wrap(f"{number}. {cause}", "   ") for cause, number in numbers.items())
        return marks, [notes] if notes else []

    def __str__(self) -> str:
        return "\n\n".join([f"## {self.title}", *self._blocks])


def format_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Write cells that are Markdown already."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [header, ["---"] * len(header), *rows])


def _format_mark(finding: Finding, note_number: int | None) -> str:
    if finding.exclusion is None:
        return "✓" if finding.matches else f"**✗** note {note_number}"
    if finding.exclusion is Exclusion.NOT_TESTABLE:
        return f"*{finding.exclusion}*"
    return (
        f"*{finding.exclusion}: inside*" if finding.matches else f"*{finding.exclusion}: outside*, note {note_number}"
    )


def _wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(" ".join(text.split()), 120, subsequent_indent=indent, break_on_hyphens=False)
