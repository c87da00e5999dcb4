"""The options that every job has."""

import dataclasses
from typing import Self

import jax

from jaxbandits.core import distributed
from jaxbandits.core.files import PathLike
from jaxbandits.core.validation import validate_integer
from jaxbandits.engine.backends.selection import BackendName, validate_backend_name
from jaxbandits.engine.devices import select_devices
from jaxbandits.simulation.types import Devices

DEFAULT_RUNS = 100
MAX_RUNS = 2**32


@dataclasses.dataclass(frozen=True)
class JobOptions:
    """Which runs to compute, and where. `simulate` documents the arguments that the fields come from."""

    seed: int
    run_numbers: range
    progress: bool | None
    tile_size: int | None
    core_count: int | None
    devices: list[jax.Device]
    checkpoint: PathLike | None
    backend: BackendName
    is_trial: bool = False
    """Whether the job is one of many that differ only in parameter values; see `trial_batches`."""

    @classmethod
    def from_arguments(
        cls,
        *,
        runs: object,
        seed: object,
        first_run: object = 0,
        progress: bool | None = False,
        tile: object = None,
        cores: object = None,
        devices: Devices = None,
        checkpoint: PathLike | None = None,
        backend: object = "auto",
    ) -> Self:
        """Validate a user's arguments."""
        seed = validate_integer("seed", seed, 0, 2**64 - 1)
        start = validate_integer("first_run", first_run, 0, MAX_RUNS - 1)
        run_numbers = range(start, start + validate_integer("runs", runs, 1, MAX_RUNS - start))
        tile_size = None if tile is None else validate_integer("tile", tile, 1, MAX_RUNS)
        core_count = None if cores is None else validate_integer("cores", cores, 1, 2**16)
        selected_devices = select_devices(devices)
        backend_name = validate_backend_name(backend, selected_devices[0])
        return cls(seed, run_numbers, progress, tile_size, core_count, selected_devices, checkpoint, backend_name)

    @property
    def first_run(self) -> int:
        """The number of the first run."""
        return self.run_numbers.start

    @property
    def run_count(self) -> int:
        """The number of runs."""
        return len(self.run_numbers)

    @property
    def needs_job_identity(self) -> bool:
        """Whether the job must be compared with a checkpoint or with the job of other hosts."""
        return self.checkpoint is not None or distributed.get_process_count() > 1
