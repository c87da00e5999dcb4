"""Readers of data files: UTF-8 text of up to 2 GB.

A reader detects the separator and the header, ignores titles, comments, padding spaces and empty rows, and matches
column names in any letter case. Each column that it needs has a role, such as "agent". If a file is invalid or has more
than one plausible reading, the reader raises a ValueError that names the line, or the option that resolves the
ambiguity. All readers accept these options:

- `columns`: a dict from a role to a column's name or 0-based index, or to False if no column has that role.
- `header`: whether the first row is a header.
- `decimal`: the decimal mark, "." or ",".
"""

from jaxbandits.read.arms import means, samples
from jaxbandits.read.logs import activity
from jaxbandits.read.networks import arm_sets, edges
from jaxbandits.read.tasks import labelled, ratings

__all__ = ["activity", "arm_sets", "edges", "labelled", "means", "ratings", "samples"]
