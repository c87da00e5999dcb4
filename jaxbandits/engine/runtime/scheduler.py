"""Distributing tiles over cores or devices, within memory, with progress, checkpoints and interruption."""

import collections
import contextlib
import enum
import functools
import io
import threading
import time
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from jaxbandits.core import distributed
from jaxbandits.core.user_warnings import warn_user
from jaxbandits.engine.backends.base import Backend, Executable
from jaxbandits.engine.devices import count_usable_cores, format_bytes, is_out_of_memory, isolate_jax_config
from jaxbandits.engine.runtime.checkpoint import Checkpoint
from jaxbandits.engine.runtime.executor import CHUNK_SECONDS, TileExecutor
from jaxbandits.engine.runtime.outputs import OutputDispatcher, TileOutput, TileRange, find_true_ranges
from jaxbandits.engine.runtime.packing import read_outputs, write_outputs
from jaxbandits.engine.runtime.progress import ProgressBar
from jaxbandits.engine.runtime.signals import defer_termination
from jaxbandits.engine.tracing import TracedProcess
from jaxbandits.ops.random import split_seed


class _HostStatus(enum.IntEnum):
    """What hosts report to each other. The largest status decides what all of them do."""

    FINISHED = 0
    RUNNING = 1
    INTERRUPTED = 2
    FAILED = 3


class TileScheduler:
    """Executes the unfinished runs, lowest run numbers first, so that an interrupted job has complete runs.

    Each device has its own tiles, so none waits for another's slowest run.

    Args:
        dispatcher: The batches, and the destination of their outputs.
        devices: Where to run. They are of one kind.
        seed: The job's seed.
        tile_size: The runs per tile, or None to let the backend choose.
        core_count: The number of concurrent tiles on a CPU, or None for one per core.
        reserved_bytes: The main memory to leave for the results.
    """

    @isolate_jax_config()
    def __init__(
        self,
        dispatcher: OutputDispatcher,
        devices: Sequence[jax.Device],
        seed: int,
        *,
        tile_size: int | None = None,
        core_count: int | None = None,
        reserved_bytes: int = 0,
    ) -> None:
        self._dispatcher, self._batches = dispatcher, dispatcher.batches
        self._seed, self._tile_size, self._is_cpu = split_seed(seed), tile_size, devices[0].platform == "cpu"
        self._free_bytes = {
            backend: int(0.8 * (min(map(backend.get_free_bytes, devices)) - reserved_bytes * self._is_cpu))
            for backend in {batch.backend for batch in self._batches}
        }
        max_tile_count = core_count or max(count_usable_cores(), len(devices))
        for batch in self._batches:
            backend, free_bytes = batch.backend, self._free_bytes[batch.backend]
            tile_bytes = backend.estimate_memory(batch.traced) * backend.limit_tile_size(batch.traced, tile_size or 1)
            if tile_bytes > free_bytes:
                subject = f"tile={tile_size:,} runs need" if tile_size else "a single run of this algorithm needs"
                raise MemoryError(
                    f"{subject} about {format_bytes(tile_bytes)}, but only {format_bytes(free_bytes)} is free; "
                    f"use {'a smaller tile' if tile_size else 'fewer agents (num_agents), arms or dimensions'}"
                )
            max_tile_count = min(max_tile_count, free_bytes // tile_bytes)
        self._active_count = max_tile_count if self._is_cpu else len(devices)
        self._worker_devices = [devices[worker % len(devices)] for worker in range(self._active_count)]
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._queue: collections.deque[TileRange] = collections.deque()
        self._received_signals: list[int] = []
        self._saved_tiles: set[TileRange] = set()
        self._executors: dict[int, TileExecutor] = {}
        self._compiler_pool = futures.ThreadPoolExecutor(count_usable_cores())
        self._compilations: dict[tuple[Any, ...], futures.Future[Executable[Any]]] = {}

    @isolate_jax_config()
    def run(self, progress: bool | None = None, checkpoint: Checkpoint | None = None) -> None:
        """Compile and execute everything. With `progress=None` a bar shows in terminals and notebooks."""
        self._checkpoint, local_outputs = (
            checkpoint,
            self._dispatcher.subscribe() if distributed.get_process_count() > 1 else None,
        )
        if checkpoint is not None:
            checkpoint.restore(self._dispatcher)
        self._local_runs = [
            distributed.get_local_slice(len(batch.run_numbers), index) for index, batch in enumerate(self._batches)
        ]
        tiles = [tile for index in range(len(self._batches)) for tile in self._create_tiles(index)]
        self._queue.extend(sorted(tiles, key=lambda tile: self._batches[tile.batch_index].run_numbers[tile.runs].min()))

        round_count = sum(
            len(batch.run_numbers[runs]) * int(batch.recording_times[-1])
            for batch, runs in zip(self._batches, self._local_runs, strict=True)
        )
        bar_format = "{desc}{percentage:3.0f}%|{bar}| {elapsed} spent, {remaining} left"
        is_hidden = True if not distributed.is_primary_process() else None if progress is None else not progress
        options = {"bar_format": bar_format, "disable": is_hidden, "smoothing": 0.05, "desc": "compiling "}
        with contextlib.ExitStack() as stack:
            if checkpoint is not None or distributed.get_process_count() > 1:
                self._received_signals = stack.enter_context(defer_termination())
            bar = stack.enter_context(ProgressBar(total=round_count, initial=self._count_completed_rounds(), **options))
            # A compiler cannot be interrupted, so it runs in threads that Ctrl-C does not wait for.
            stack.callback(self._compiler_pool.shutdown, wait=False, cancel_futures=True)
            self._compile_all()
            bar.set_description_str("", refresh=False)
            bar.unpause()
            # LAPACK's threads would spin on the cores that other tiles are using.
            if self._is_cpu and any(batch.traced.key.process.workload.has_matrices for batch in self._batches):
                stack.enter_context(threadpool_limits(1, "blas"))
            self._run_workers(bar)
            if local_outputs is not None:
                self._exchange_outputs(local_outputs)

    def _exchange_outputs(self, outputs: list[TileOutput]) -> None:
        """Send this host's outputs to all other hosts, and dispatch theirs."""
        stream = io.BytesIO()
        write_outputs(stream, [output for output in outputs if self._is_local(output.tile)])
        for packed in distributed.exchange_bytes(stream.getbuffer()):
            for output in read_outputs(packed)[0]:
                self._dispatcher.dispatch(output)
        if (run := self._dispatcher.find_first_unfinished_run()) is not None:
            raise OSError(f"no process has all of run {run:,}; all must see the same checkpoint directory")

    def _is_local(self, tile: TileRange) -> bool:
        runs = self._local_runs[tile.batch_index]
        return tile.start < runs.stop and runs.start < tile.stop

    def _get_worker_bytes(self, backend: Backend) -> int:
        return self._free_bytes[backend] // (self._active_count if self._is_cpu else 1)

    def _create_tiles(self, batch_index: int) -> list[TileRange]:
        """Split this host's unfinished runs of a batch into tiles, like those of the checkpoint if possible."""
        batch, runs = self._batches[batch_index], self._local_runs[batch_index]
        is_pending, tiles = np.zeros(len(batch.run_numbers), bool), []
        is_pending[runs] = ~self._dispatcher.is_finished[batch_index][runs]
        if not is_pending.any():
            return []
        backend, free_bytes = batch.backend, self._get_worker_bytes(batch.backend)
        max_size = max(1, free_bytes // backend.estimate_memory(batch.traced))
        size = backend.choose_tile_size(batch.traced, runs.stop - runs.start, len(self._worker_devices), free_bytes)
        if self._checkpoint is not None:
            size = min(self._checkpoint.tile_sizes.get(batch_index, size), max_size)
            for tile in self._checkpoint.saved_tiles:
                if tile.batch_index == batch_index and tile.tile_size <= max_size and is_pending[tile.runs].all():
                    is_pending[tile.runs] = False
                    tiles.append(tile)
            self._saved_tiles.update(tiles)
        size = backend.limit_tile_size(batch.traced, self._tile_size or size)
        for start, stop in find_true_ranges(is_pending):
            tiles += TileRange(batch_index, start, stop, size).split(size)
        return tiles

    def _compile_all(self) -> None:
        shapes = dict.fromkeys((self._batches[tile.batch_index], tile.tile_size) for tile in self._queue)
        compilations = [
            self._start_compilation(batch.backend, batch.traced, tile_size, device)
            for batch, tile_size in shapes
            for device in dict.fromkeys(self._worker_devices[: len(self._queue)])
        ]

        def check_compilation(future: futures.Future[Any]) -> None:
            if (error := future.exception()) and not is_out_of_memory(error):  # A worker retries with a smaller tile.
                raise error

        if error := self._wait_for_all_hosts(set(compilations), check_compilation):
            raise error

    def _run_workers(self, bar: ProgressBar) -> None:
        def report_progress() -> None:
            if self._checkpoint is not None and self._checkpoint.has_backlog:
                self._save_progress(self._checkpoint.save_outputs)
            if not bar.disable:
                bar.update(max(0, self._count_completed_rounds() - bar.n))

        pool = futures.ThreadPoolExecutor(len(self._worker_devices))
        first_tiles = [self._pop_tile() for _ in self._worker_devices]
        self._save_times = [self._checkpoint.get_next_save_time() if self._checkpoint else np.inf for _ in first_tiles]
        try:
            running = {pool.submit(self._run_worker, worker, tile) for worker, tile in enumerate(first_tiles)}
            error = self._wait_for_all_hosts(running, futures.Future.result, report_progress)
        finally:
            self._stop.set()
            pool.shutdown()
            if self._checkpoint is not None:
                self._save_progress(self._checkpoint.save_outputs)
        distributed.barrier()  # JAX aborts all processes when process 0 exits, so none may exit before all have saved.
        if error is not None:
            raise error

    def _wait_for_all_hosts(
        self,
        pending: set[futures.Future[Any]],
        check_future: Callable[[futures.Future[Any]], None],
        on_poll: Callable[[], None] = lambda: None,
    ) -> BaseException | None:
        """Wait for the futures of all hosts. If one host fails or receives a signal, all return an error together."""
        error = None
        while True:  # Hosts poll each other, since one long wait for the slowest would time out.
            status = _HostStatus.RUNNING if pending else _HostStatus.FINISHED
            status = _HostStatus.FAILED if error else _HostStatus.INTERRUPTED if self._received_signals else status
            statuses = distributed.gather_statuses(status)
            match max(statuses):
                case _HostStatus.FINISHED:
                    return None
                case _HostStatus.INTERRUPTED:
                    return KeyboardInterrupt()
                case _HostStatus.FAILED:
                    return error or OSError(f"process {statuses.index(_HostStatus.FAILED)} failed; see its output")
            try:
                finished, pending = futures.wait(pending, CHUNK_SECONDS, futures.FIRST_EXCEPTION)
                for future in finished:
                    check_future(future)
                on_poll()
            except Exception as failure:
                error = failure

    def _save_progress(self, save: Callable[[], None]) -> None:
        """Write to the checkpoint. Once the job is ending, a failed write must not discard the runs in memory."""
        try:
            save()
        except OSError as error:
            if not self._stop.is_set() and self._dispatcher.find_first_unfinished_run() is not None:
                raise
            warn_user(str(error))

    def _count_completed_rounds(self) -> int:
        batches = zip(self._batches, self._dispatcher.is_finished, self._local_runs, strict=True)
        count = sum(int(flags[runs].sum()) * int(batch.recording_times[-1]) for batch, flags, runs in batches)
        executors = [executor for executor in list(self._executors.values()) if not executor.is_finished]
        return count + sum(executor.tile.run_count * executor.mean_time for executor in executors)

    def _pop_tile(self) -> TileRange | None:
        """Return a worker's next tile, or None after marking the worker as inactive."""
        with self._lock:
            if self._queue and not self._stop.is_set():
                return self._queue.popleft()
            self._active_count -= 1
            return None

    @isolate_jax_config()
    def _run_worker(self, worker: int, tile: TileRange | None) -> None:
        while tile is not None:
            batch = self._batches[tile.batch_index]
            try:
                # These two settings are thread-local, so the caller's do not apply here.
                with jax.default_device(self._worker_devices[worker]), batch.traced.key.use_precision():
                    run_bytes = self._run_tile(worker, tile)
                if run_bytes is not None and self._retire_worker(tile):
                    return
                if run_bytes is not None:  # Leave memory for further growth.
                    self._requeue(tile, max(1, min(tile.tile_size, self._free_bytes[batch.backend] // run_bytes // 4)))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if tile.tile_size > 1:
                    self._requeue(tile, -(-tile.tile_size // 2))
                elif self._retire_worker(tile):
                    return
                else:
                    raise MemoryError(f"the device ran out of memory for a single run: {error}") from error
            finally:
                self._executors.pop(worker, None)
            tile = self._pop_tile()

    def _retire_worker(self, tile: TileRange) -> bool:
        """Requeue a tile and release this worker's share of the memory, if another worker can use it."""
        with self._lock:
            if self._is_cpu and self._active_count > 1:
                self._queue.appendleft(tile)
                self._active_count -= 1
                return True
            return False

    def _requeue(self, failed_tile: TileRange, tile_size: int) -> None:
        """Restart a tile with a smaller size, and split the other unstarted tiles of its batch likewise."""
        with self._lock:
            tiles = [failed_tile, *self._queue]
            self._queue.clear()
            for tile in tiles:
                is_too_large = tile.batch_index == failed_tile.batch_index and tile.tile_size > tile_size
                self._queue.extend(tile.split(tile_size) if is_too_large and tile not in self._saved_tiles else [tile])

    def _run_tile(self, worker: int, tile: TileRange) -> int | None:
        """Execute a tile. If it outgrows the worker's memory, abandon it and return the bytes that a run needs."""
        is_saved = tile in self._saved_tiles
        self._saved_tiles.discard(tile)  # If loading it exhausts the memory, it is split like any other tile.
        saved = self._checkpoint.load_tile(tile) if self._checkpoint and is_saved else None
        executor = self._executors[worker] = TileExecutor(self._batches[tile.batch_index], tile, self._seed, saved)
        backend, executable = executor.batch.backend, None
        while not executor.is_finished and not self._stop.is_set():
            if executor.required_capacity:
                run_bytes, free_bytes = backend.estimate_memory(executor.traced), self._free_bytes[backend]
                if run_bytes > free_bytes:
                    raise MemoryError(
                        f"capacity {executor.required_capacity:,} requires {format_bytes(run_bytes)} per run, but "
                        f"{format_bytes(free_bytes)} is available; "
                        "set capacity, or reduce budget, num_agents or horizon"
                    )
                if tile.tile_size * run_bytes > self._get_worker_bytes(backend):
                    return run_bytes
            if executable is None or executor.required_capacity:
                executable = self._wait_for_executable(backend, executor.traced, tile, self._worker_devices[worker])
            for output in executor.advance(executable) if executable else ():
                self._dispatcher.dispatch(self._dispatcher.sink.condense(output))
            if self._checkpoint and (self._stop.is_set() or time.monotonic() > self._save_times[worker]):
                self._save_progress(functools.partial(self._save_tile, self._checkpoint, worker))
        return None

    def _save_tile(self, checkpoint: Checkpoint, worker: int) -> None:
        """Save all outputs and the state of a worker's tile, and schedule that worker's next save."""
        checkpoint.save_outputs()
        executor, start_time = self._executors[worker], time.monotonic()
        if (saved := executor.export_state()) is not None:
            checkpoint.save_tile(executor.tile, saved)
        self._save_times[worker] = checkpoint.get_next_save_time(time.monotonic() - start_time)

    def _wait_for_executable(
        self, backend: Backend, traced: TracedProcess, tile: TileRange, device: jax.Device
    ) -> Executable[Any] | None:
        """Return a tile's machine code, or None if the job is stopped first."""
        future = self._start_compilation(backend, traced, tile.tile_size, device)
        while not futures.wait([future], CHUNK_SECONDS).done:
            if self._stop.is_set():
                return None
        return future.result()

    def _start_compilation(
        self, backend: Backend, traced: TracedProcess, tile_size: int, device: jax.Device
    ) -> futures.Future[Executable[Any]]:
        key = traced, tile_size, device
        with self._lock:
            if key not in self._compilations:
                self._compilations[key] = self._compiler_pool.submit(isolate_jax_config()(backend.compile), *key)
            return self._compilations[key]
