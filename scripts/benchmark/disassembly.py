"""The resource usage of a row's generated kernel, read from its machine code. This works without a GPU."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jaxbandits as jb
from jaxbandits.engine.backends.cuda import nvrtc
from jaxbandits.engine.backends.cuda.backend import CudaBackend
from jaxbandits.engine.backends.cuda.codegen.kernel import KernelSource
from jaxbandits.engine.tracing import CompilationKey
from scripts.benchmark.rows import ROWS, Row
from scripts.emulator.device import H100

HEADINGS = (
    "Threads per run",
    "Registers",
    "Stack (bytes)",
    "Shared memory per run (bytes)",
    "Instructions",
    "Compilation (s)",
)


class KernelStatistics(NamedTuple):
    """One value for each of `HEADINGS`."""

    lane_count: int
    register_count: int
    stack_bytes: int
    """Spilled registers, and arrays that a single thread indexes dynamically."""
    shared_bytes: int
    instruction_count: int
    """In the loop over rounds, counting each inner loop and branch once."""
    compile_seconds: float


class _KeyFoundError(Exception):
    """Stops a job once it has been bound."""


def get_compilation_key(row: Row) -> CompilationKey:
    """Return what `simulate` or `identify` would compile for a row."""

    def capture(_name: str, _device: object, key: CompilationKey, _run_count: int) -> None:
        raise _KeyFoundError(key)

    try:
        with mock.patch("jaxbandits.simulation.job.select_backend", capture):
            if row.horizon is None:
                jb.identify(row.algorithm, row.environment)
            else:
                jb.simulate(row.algorithm, row.environment, horizon=row.horizon)
    except _KeyFoundError as found:
        return found.args[0]
    raise AssertionError("the job selected no backend")


def inspect_row(name: str) -> KernelStatistics:
    """Trace a row, and compile it for an H100."""
    key, backend, start_time = get_compilation_key(ROWS[name]()), CudaBackend(H100), time.process_time()
    init, advance = backend.generate_sources(backend.trace(key))
    nvrtc.compile_cubin(init.code, H100.architecture)
    cubin = nvrtc.compile_cubin(advance.code, H100.architecture)
    return _read_statistics(advance, cubin, time.process_time() - start_time)


def run_cuobjdump(cubin: bytes, option: str) -> str:
    """Return the output of `cuobjdump`, from its wheel if that is installed and else from PATH."""
    wheels = [path for root in sys.path for path in Path(root).glob("nvidia/*/bin/cuobjdump")]
    environment = os.environ | ({"NVDISASM_PATH": str(wheels[0].parent)} if wheels else {})
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        command = [wheels[0] if wheels else "cuobjdump", option, file.name]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def _read_statistics(source: KernelSource, cubin: bytes, compile_seconds: float) -> KernelStatistics:
    usage = dict(re.findall(r"(REG|STACK):(\d+)", run_cuobjdump(cubin, "--dump-resource-usage")))
    instructions = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(.*?);", run_cuobjdump(cubin, "--dump-sass"))
    # Code after the last exit is for rare cases, and branches backwards without being a loop.
    end = max(index for index, (_, text) in enumerate(instructions) if text.split()[-1] == "EXIT")
    indices = {int(address, 16): index for index, (address, _) in enumerate(instructions)}
    starts = {
        start: index
        for index, (_, text) in enumerate(instructions[:end])
        if (match := re.search(r"BRA.* 0x([0-9a-f]+)", text)) and (start := indices[int(match[1], 16)]) <= index
    }
    # The longest loop is over the recording times, and the next one over the rounds.
    lengths = sorted(stop - start + 1 for start, stop in starts.items())
    geometry = source.geometry
    return KernelStatistics(
        geometry.lane_count,
        int(usage["REG"]),
        int(usage["STACK"]),
        source.shared_bytes // geometry.runs_per_block,
        lengths[-2:][0],
        compile_seconds,
    )
