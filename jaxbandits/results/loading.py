"""Loading a result file as the matching result class."""

import os

from jaxbandits.core.files import PathLike
from jaxbandits.results import storage
from jaxbandits.results.frontier import FRONTIER, Frontier
from jaxbandits.results.identification import Identification
from jaxbandits.results.result import Result
from jaxbandits.results.status import is_identification
from jaxbandits.results.tuning import TUNING, Tuning


def load(path: PathLike) -> Result:
    """Read a result that `Result.save` wrote. No code from the file is executed.

    Args:
        path: The result file.

    Returns:
        A `Result`, `Identification`, `Frontier` or `Tuning`: the class that was saved.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If the file is damaged, is not a result file, or has a newer format.
    """
    data = storage.read_dataset(path)
    if TUNING in data.attrs:
        return Tuning(data)
    if FRONTIER in data.attrs:
        return Frontier(data)
    return Identification(data) if is_identification(data) else Result(data)


def as_result(result: Result | PathLike) -> Result:
    """Return `result` unchanged, or load it if it is a path."""
    if not isinstance(result, Result | str | os.PathLike):
        raise TypeError(f"expected a result or the path of a result file, but got {result!r:.60}")
    return result if isinstance(result, Result) else load(result)
