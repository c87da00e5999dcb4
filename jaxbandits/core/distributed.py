"""Distributing a job with `jax.distributed`. Runs are independent, so processes exchange only results."""

import hashlib
import os
import re
import signal
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxbandits.core.validation import validate_integer

_CHUNK_BYTES = 2**22
_DISCONNECT_TIMEOUT_SECONDS = 1.0
_SLURM_VARIABLES = ("SLURM_JOB_ID", "SLURM_STEP_NODELIST", "SLURM_NTASKS", "SLURM_PROCID", "SLURM_LOCALID")


def join_hosts(
    address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    slurm: bool = False,
    local_device_ids: Sequence[int] | None = None,
) -> None:
    """Distribute all later jobs over several processes, which must all make the same calls.

    Call it before JAX computes anything. Every process receives the complete result, and only process 0 saves it. The
    cluster is detected automatically only with `slurm=True`.

    Args:
        address: The "host:port" of process 0, which listens only on that address.
        num_processes: The total number of processes.
        process_id: The index of this process, from 0.
        slurm: Whether to read those three values from the environment of `srun`, which gives each process one GPU.
        local_device_ids: The GPUs that this process uses. The default is all of them, or under Slurm its assigned one.

    Raises:
        ValueError: Unless either `slurm` or all of `address`, `num_processes` and `process_id` are given.
    """
    devices, arguments = (
        None if local_device_ids is None else list(local_device_ids),
        (address, num_processes, process_id),
    )
    if slurm and arguments == (None, None, None):
        if missing := [name for name in _SLURM_VARIABLES if name not in os.environ]:
            raise ValueError(f"{missing[0]} is not set, so this process was not started by srun")
        _initialize_distributed(cluster_detection_method="slurm", local_device_ids=devices)
        return
    if slurm or None in arguments or not re.fullmatch(r".+:\d+", str(address)):
        raise ValueError('pass either slurm, or an address "host:port" with the number of processes and the process_id')
    size = validate_integer("num_processes", num_processes, 1, 2**20)
    options: dict[str, Any] = {"cluster_detection_method": "deactivate", "coordinator_bind_address": address}
    _initialize_distributed(address, size, validate_integer("process_id", process_id, 0, size - 1), devices, **options)


def disconnect_hosts() -> None:
    """Disconnect before `os._exit`. JAX aborts the processes that are still connected when process 0 exits."""
    thread = threading.Thread(target=jax.distributed.shutdown, daemon=True)
    thread.start()
    thread.join(_DISCONNECT_TIMEOUT_SECONDS)  # The shutdown waits for all processes, and some may not be stopping.


def get_process_count() -> int:
    """Return the number of processes, which is 1 unless `join_hosts` was called."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def is_primary_process() -> bool:
    """Return whether this is process 0, which writes the results."""
    return get_process_count() == 1 or jax.process_index() == 0


def get_local_slice(run_count: int, batch_index: int) -> slice:
    """Return this process's slice of a batch's runs. Slices rotate with `batch_index` to spread small batches too."""
    share_index = (jax.process_index() + batch_index) % get_process_count() if get_process_count() > 1 else 0
    return slice(run_count * share_index // get_process_count(), run_count * (share_index + 1) // get_process_count())


def validate_same_job(identity: str) -> None:
    """Wait for all processes, and raise a ValueError unless they have the same job `identity`."""
    digests = _all_gather(np.frombuffer(hashlib.sha256(identity.encode()).digest(), np.uint8))
    if mismatches := np.flatnonzero((digests != digests[0]).any(1)).tolist():
        raise ValueError(f"all processes must run the same job, but process {mismatches[0]} differs from process 0")


def barrier() -> None:
    """Wait until every process has called this function."""
    gather_statuses(0)


def gather_statuses(status: int) -> list[int]:
    """Wait for all processes, and return the `status`, from 0 to 255, of each."""
    return _all_gather(np.array([status], np.uint8))[:, 0].tolist()


def exchange_bytes(data: memoryview) -> Iterator[bytes]:
    """Send `data` to all other processes, and yield the bytes that each of them sent."""
    raw = np.frombuffer(data, np.uint8)
    sizes = _all_gather(np.array([len(raw)], np.int64).view(np.uint8)).view(np.int64)[:, 0]
    received = [bytearray() for _ in sizes]
    for start in range(0, sizes.max(), _CHUNK_BYTES):
        chunk = raw[start : start + _CHUNK_BYTES]
        for buffer, chunk_of_process in zip(
            received, _all_gather(np.pad(chunk, (0, _CHUNK_BYTES - len(chunk)))), strict=True
        ):
            buffer += chunk_of_process.data
    for process, size in enumerate(sizes):
        packed = received.pop(0)
        if process != jax.process_index():
            yield bytes(packed[:size])


def _initialize_distributed(*arguments: Any, **options: Any) -> None:
    """Connect the processes, and keep the SIGTERM handler, which JAX's preemption service replaces in native code."""
    handler = signal.getsignal(signal.SIGTERM)
    jax.distributed.initialize(*arguments, **options)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _all_gather(values: np.ndarray) -> np.ndarray:
    """Return a vector from every process, as [process, entry]."""
    if get_process_count() == 1:
        return values[None]
    from jax.experimental import multihost_utils

    return np.ascontiguousarray(multihost_utils.process_allgather(values)).reshape(get_process_count(), -1)
