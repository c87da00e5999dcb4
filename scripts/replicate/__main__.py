"""Reproduce the papers' experiments. Run `python -m scripts.replicate --help` from the repository's root."""

import argparse
import importlib
import sys
from pathlib import Path

from jaxbandits.engine import devices
from jaxbandits.engine.runtime import checkpoint
from jaxbandits.serialization.encode import describe_device
from scripts.replicate.findings import MAX_RELATIVE_TOLERANCE, STANDARD_ERRORS, Exclusion
from scripts.replicate.runner import Runner
from scripts.replicate.section import Section, format_table

PAPERS = ("asynchronous", "networks", "corruption", "contextual", "quantile")
_ROOT = Path(__file__).parents[2]


def format_page(sections: list[Section]) -> str:
    """Return docs/replication.md."""
    rows = [
        (f"[{paper.citation}](#{section.title.lower().replace(' ', '-')})", *paper.format_counts(), paper.summary)
        for section in sections
        for paper in section.papers
    ]
    header = ["Paper", "Values that match", "Claims that match", "Comparisons not counted", "Summary"]
    exclusions = {
        Exclusion.FITTED: "We chose the instance or a parameter to fit the published plots.",
        Exclusion.UNKNOWN_INSTANCE: "The value depends on arm means or a schedule that the authors did not publish.",
        Exclusion.RECALLED: "The claim or the algorithm was written from memory, without the paper's text.",
        Exclusion.THEOREM_CHECK: "The paper has no such experiment. We derived the range from its theorems.",
        Exclusion.NOT_TESTABLE: (
            f"The value is within its tolerance, but that exceeds {MAX_RELATIVE_TOLERANCE:.0%} of the value, "
            "or would also accept the value published for another algorithm."
        ),
    }
    head = f"""# Replication

This page compares the simulator with published results: those of the five papers whose algorithms it implements, and
those of the papers that their baselines come from. `make replicate` runs the experiments and writes the page and its
figures, in roughly 30 CPU minutes. These results are from seed 0, on {describe_device(devices.get_default_device())}.

{format_table(header, rows)}

The comparisons within a paper share their runs, so they are not independent tests.

## How to read the tables

A **run** is one independent repetition of an experiment, and an **instance** is one problem, with fixed arm means.
**Regret** is the expected reward that all agents together lose by not pulling their best arms, in units of reward. A
**message** is one transmission from one sender to one receiver. The [glossary](glossary.md) defines the other terms.

A measured result is a mean over runs, or a ratio of two means over the same runs, followed by its 95% confidence
interval in brackets. A result without an interval was the same in every run. Where a cell has three lines, they are the
published result, the measured result and the outcome.

- A **value** is a number that a paper prints or plots. It is shown with its tolerance, as in 900 ± 90 (10%), and
  matches (✓) if the measured result is within that tolerance. Unless the text says otherwise, the tolerance is
  {STANDARD_ERRORS} standard errors of the difference, plus the error from rounding the value or reading it off a plot.
- A **claim** is a qualitative statement, such as "A has less regret than B". We translate it into a range, and it
  matches if the whole confidence interval lies in that range.
- A result that does not match (✗) refers to a numbered note below its table.

A comparison that is weak evidence is not counted above. Its outcome is in italics, and gives one of the following
reasons and whether the measured result is inside or outside the tolerance or range.

{format_table(["Reason", "Meaning"], exclusions.items())}"""
    return "\n\n".join([head, *map(str, sections)]) + "\n"


def main() -> None:
    """Write the report, or print some of its sections."""
    parser = argparse.ArgumentParser(description="Reproduce the papers' experiments, and write docs/replication.md.")
    parser.add_argument("papers", nargs="*", help=f"only print these, out of {', '.join(PAPERS)}")
    selected = parser.parse_args().papers
    if unknown := set(selected) - set(PAPERS):
        parser.error(f"{unknown.pop()} is not one of {', '.join(PAPERS)}")
    runner = Runner(_ROOT / "results" / "replication.checkpoint", _ROOT / ("results" if selected else "docs"))
    sections = []
    for paper in selected or PAPERS:
        print(f"[{paper}]", file=sys.stderr)
        sections.append(importlib.import_module(f"scripts.replicate.{paper}").build_section(runner))
        print(sections[-1], end="\n\n", flush=True)
    if not selected:
        (_ROOT / "docs" / "replication.md").write_text(format_page(sections), encoding="utf-8")
    checkpoint.delete_checkpoint(runner.checkpoint_directory)


if __name__ == "__main__":
    main()
