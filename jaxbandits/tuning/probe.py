"""The interface through which a gradient estimator changes the processes of a trial."""

import abc
from typing import ClassVar

import numpy as np

from jaxbandits.core.pytree import Struct, iter_fields
from jaxbandits.engine.process import Process


class Probe(abc.ABC):
    """Replaces a process by one whose metrics have the same distribution, and which may record further curves."""

    output_names: ClassVar[tuple[str, ...]] = ()
    """The names of the further curves."""

    @abc.abstractmethod
    def attach(self, process: Process) -> Process:
        """Return the process to run instead of `process`."""

    def get_recording_times(self, horizon: int) -> np.ndarray:
        """Return the recording times, of which the last is `horizon`."""
        return np.array([horizon])


def convert_to_subclass[T: Struct](struct: Struct, subclass: type[T], **added_fields: object) -> T:
    """Return an instance of `subclass` with the fields of `struct` and `added_fields`."""
    return subclass(**{field.name: value for field, value in iter_fields(struct)}, **added_fields)
