"""A directory from which a job can resume.

`job.json` identifies the job. Each `.log` file holds the outputs since the previous log, and each `.tile` file holds
the state of an unfinished tile. Every file is written atomically, and logs are immutable.
"""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from jaxbandits.core import distributed
from jaxbandits.core.files import PathLike, write_atomically
from jaxbandits.core.json_diff import describe_differences
from jaxbandits.engine.runtime.outputs import OutputDispatcher, TileOutput, TileRange
from jaxbandits.engine.runtime.packing import read_outputs, write_outputs

SECONDS_BETWEEN_SAVES = 2.0
_MAX_SECONDS_BETWEEN_SAVES = 120.0
_INTERVAL_TO_AGE_RATIO = 0.02
"""A long job saves less often, which limits its number of files."""
_MAX_SAVING_TIME_FRACTION = 0.02
_BACKLOG_BYTES = 8 * 10**6
_FORMAT = 1
_IDENTITY_FILE, _LOG_PATTERN, _TILE_PATTERN = "job.json", "[0-9]" * 8 + "-*.log", "[0-9]*-*-*-*.tile"
_TEMPORARY_PATTERN = "." + "[0-9a-f]" * 32 + ".*"


class Machine(NamedTuple):
    """The device and backends that computed some runs."""

    device: str
    backends: tuple[str, ...]
    """The name of each batch's backend."""

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """Read a saved machine. Version 0.1.0 saved only the device's name, and always used XLA."""
        return cls(fields, ("xla",)) if isinstance(fields, str) else cls(fields[0], tuple(fields[1]))


class SavedTileState(NamedTuple):
    """The state of a tile between two calls to the device."""

    recorded_count: int
    capacities: Sequence[int]
    """The capacities that it has grown to, in order."""
    arrays: Sequence[np.ndarray]


class Checkpoint:
    """The checkpoint directory of one job. Opening the directory of a different job raises a ValueError.

    Args:
        directory: Created if it does not exist.
        identity: Everything that determines the job's results, as JSON values.
        machine: Saved tile states and sizes are reused only if they were saved on an equal machine.
    """

    def __init__(self, directory: PathLike, identity: dict[str, Any], machine: Machine) -> None:
        self.directory, self._machine = Path(directory).expanduser(), machine
        self.machines = {machine}
        """Every machine that has contributed runs."""
        self.tile_sizes: dict[int, int] = {}
        """The last size of each batch's tiles."""
        self.saved_tiles: list[TileRange] = []
        self._unsaved_outputs: list[TileOutput] = []
        self._open_tiles: set[TileRange] = set()
        self._lock, self._start_time, self._log_number = threading.Lock(), time.monotonic(), 0
        self._validate_or_write_identity(json.loads(json.dumps({"checkpoint format": _FORMAT} | identity)))

    def restore(self, dispatcher: OutputDispatcher) -> None:
        """Dispatch the saved outputs, and from then on collect the new ones."""
        for path in sorted(self.directory.glob(_LOG_PATTERN)):
            outputs, fields = self._read_file(path)
            self.machines.add(machine := Machine.from_json(fields))
            self._log_number = int(path.name[:8])
            for output in outputs:
                dispatcher.dispatch(output)
                if machine == self._machine:
                    self.tile_sizes[output.tile.batch_index] = output.tile.tile_size
        for path in sorted(self.directory.glob(_TILE_PATTERN)):
            with contextlib.suppress(FileNotFoundError):  # Another host has just finished that tile.
                ((tile, _, _),), (fields, recorded_count, _) = self._read_file(path)
                if (
                    Machine.from_json(fields) == self._machine
                    and dispatcher.recorded_counts.get(tile, 0) >= recorded_count
                ):
                    self.saved_tiles.append(tile)
                    self.tile_sizes.setdefault(tile.batch_index, tile.tile_size)
        self._unsaved_outputs = dispatcher.subscribe()

    def load_tile(self, tile: TileRange) -> SavedTileState:
        """Return one of the `saved_tiles`."""
        (output,), (_, recorded_count, capacities) = self._read_file(self._get_tile_path(tile))
        self._open_tiles.add(tile)
        return SavedTileState(recorded_count, capacities, list(output.arrays.values()))

    def get_next_save_time(self, last_save_seconds: float = 0) -> float:
        """Return the `time.monotonic` of a worker's next save, given the duration of its last one."""
        current_time = time.monotonic()
        age_interval = min(_INTERVAL_TO_AGE_RATIO * (current_time - self._start_time), _MAX_SECONDS_BETWEEN_SAVES)
        return current_time + max(SECONDS_BETWEEN_SAVES, age_interval, last_save_seconds / _MAX_SAVING_TIME_FRACTION)

    @property
    def has_backlog(self) -> bool:
        """Whether the unsaved outputs are large enough that writing them should overlap with the runs."""
        return (
            sum(array.nbytes for output in self._unsaved_outputs[:] for array in output.arrays.values())
            > _BACKLOG_BYTES
        )

    def save_outputs(self) -> None:
        """Write the new outputs, and then remove the states of tiles that they finish."""
        with self._lock:
            outputs = self._unsaved_outputs[:]
            if not outputs:
                return
            self._log_number += 1
            with self._open_for_writing(self.directory / f"{self._log_number:08}-{uuid.uuid4().hex[:8]}.log") as file:
                write_outputs(file, outputs, self._machine)
            del self._unsaved_outputs[: len(outputs)]
            for tile in self._open_tiles.intersection(output.tile for output in outputs if output.slots is None):
                self._get_tile_path(tile).unlink(missing_ok=True)
                self._open_tiles.remove(tile)

    def save_tile(self, tile: TileRange, saved: SavedTileState) -> None:
        """Write a tile's state. Its outputs must have been saved."""
        output = TileOutput(tile, None, {str(index): leaf for index, leaf in enumerate(saved.arrays)})
        with self._open_for_writing(self._get_tile_path(tile)) as file:
            write_outputs(file, [output], [self._machine, saved.recorded_count, saved.capacities])
        with self._lock:
            self._open_tiles.add(tile)

    def _validate_or_write_identity(self, identity: dict[str, Any]) -> None:
        path = self.directory / _IDENTITY_FILE
        if self.directory.is_file():
            raise NotADirectoryError(f"checkpoint must be a directory, but {self.directory} is a file")
        if path.exists():
            try:
                saved = json.loads(path.read_text(encoding="utf-8"))
            except ValueError as error:
                raise ValueError(f"{path} is corrupt or truncated, so the checkpoint's job is unknown") from error
            if differences := describe_differences(saved, identity):
                raise ValueError(
                    f"{self.directory} is the checkpoint of another job: {differences}. "
                    "Rerun that job to finish it, pass a different checkpoint directory, or delete this one"
                )
        elif any(self.directory.glob(_LOG_PATTERN)) or any(self.directory.glob(_TILE_PATTERN)):
            raise ValueError(f"{self.directory} lacks {_IDENTITY_FILE}, so the checkpoint's job is unknown")
        elif distributed.is_primary_process():
            with self._open_for_writing(path) as file:
                file.write(json.dumps(identity).encode())
        for temporary_path in self.directory.glob(_TEMPORARY_PATTERN) if distributed.is_primary_process() else ():
            temporary_path.unlink(missing_ok=True)  # Left by a process that was killed.

    def _get_tile_path(self, tile: TileRange) -> Path:
        return self.directory / f"{'-'.join(map(str, tile))}.tile"

    def _read_file(self, path: Path) -> tuple[list[TileOutput], Any]:
        try:
            return read_outputs(path.read_bytes())
        except ValueError as error:
            raise ValueError(
                f"{path} is corrupt or truncated. Delete it and rerun the job, which recomputes only its runs"
            ) from error

    @contextlib.contextmanager
    def _open_for_writing(self, path: Path) -> Iterator[Any]:
        try:
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                yield file
        except OSError as error:
            raise OSError(
                f"the checkpoint in {self.directory} could not be written: {error.strerror or error}. "
                "Its earlier contents are intact, so the job can resume from them"
            ) from error


def has_saved_work(directory: Path) -> bool:
    """Return whether `directory` or a nested checkpoint holds any saved runs."""
    return any(directory.rglob(_LOG_PATTERN)) or any(directory.rglob(_TILE_PATTERN))


def delete_checkpoint(directory: Path) -> None:
    """Delete the checkpoint files in `directory` and its subdirectories, and no other file."""
    for pattern in (_TILE_PATTERN, _LOG_PATTERN, _TEMPORARY_PATTERN, _IDENTITY_FILE):
        for path in list(directory.rglob(pattern)):
            path.unlink(missing_ok=True)
    for path in [*sorted(directory.rglob("*/"), reverse=True), directory]:
        with contextlib.suppress(OSError):
            path.rmdir()
