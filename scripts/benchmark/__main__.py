"""Print the benchmark. Run `python -m scripts.benchmark --help` from the repository's root.

Each measurement gets a fresh process, so that compilation is cold and peak memory is per measurement.
"""

import argparse
import concurrent.futures
import functools
import multiprocessing
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from jaxbandits.engine.devices import count_usable_cores
from scripts.benchmark import disassembly, gpu, interfaces, public, scaling
from scripts.benchmark.profile import profile_row
from scripts.benchmark.rows import ALGORITHMS, ROWS, SIZES
from scripts.benchmark.timing import REPEAT_COUNT, describe_machine, has_gpu, measure_row

_CONTEXT = multiprocessing.get_context("spawn")
_MAX_GPU_PROCESSES = 12
_MEASUREMENT_GROUPS = {
    "scaling": scaling.MEASUREMENTS,
    "interfaces": interfaces.MEASUREMENTS,
    "public": public.MEASUREMENTS,
}


def call_in_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process. This process must not use the device, since JAX would reserve its memory."""
    with concurrent.futures.ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(function, *arguments).result()


def print_table(
    names: list[str], headings: Iterable[str], get_cells: Callable[[str], Iterable[Any]], process_count: int
) -> None:
    """Print a Markdown table, computing several rows at a time."""
    headings = list(headings)
    print(f"| Job | {' | '.join(headings)} |\n| --- |{' ---: |' * len(headings)}")
    with concurrent.futures.ThreadPoolExecutor(min(process_count, count_usable_cores())) as pool:
        for name, cells in zip(names, pool.map(get_cells, names), strict=True):
            print(f"| {name} | {' | '.join(map(_format_cell, cells))} |", flush=True)
    print()


def print_cpu_timings(names: list[str]) -> None:
    """Time rows against their scalar loops."""
    ratios = []

    def get_cells(name: str) -> list[Any]:
        timing = call_in_process(measure_row, name)
        ratios.append(ratio := timing.rate / timing.reference_rate)
        target = f"{timing.target:g}{'' if ratio >= timing.target else ', missed'}"
        return [
            timing.rate / 1e6,
            timing.reference_rate / 1e6,
            ratio,
            target,
            timing.compile_seconds,
            timing.peak_bytes // 10**6,
        ]

    print_table(
        names,
        ["jaxbandits (M pulls/s)", "Loop (M pulls/s)", "Ratio", "Target ratio", "Compilation (s)", "Peak memory (MB)"],
        get_cells,
        2,
    )
    print(f"Ratios: geometric mean {statistics.geometric_mean(ratios):.2f}, median {statistics.median(ratios):.2f}.\n")


def print_gpu_timings(names: list[str]) -> None:
    """Time jobs against `jax.vmap`. Processes compile at the same time, and use the GPU one at a time."""

    def get_cells(name: str) -> list[Any]:
        timing = call_in_process(gpu.measure_job, name, lock)
        rates = timing.rate / 1e6, timing.baseline_rate / 1e6, timing.rate / timing.baseline_rate
        return [*rates, timing.seconds, f"{timing.kernel_share:.0%}", timing.compile_seconds]

    with _CONTEXT.Manager() as manager:
        lock = manager.Lock()
        print_table(
            names,
            ["jaxbandits (M pulls/s)", "vmap (M pulls/s)", "Ratio", "Time (s)", "Time in kernels", "Compilation (s)"],
            get_cells,
            _MAX_GPU_PROCESSES,
        )


def print_kernels(names: list[str]) -> None:
    """Describe each row's generated kernel."""
    print_table(names, disassembly.HEADINGS, functools.partial(call_in_process, disassembly.inspect_row), 16)


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        value = float(np.format_float_positional(value, 3, fractional=False))
    return value if isinstance(value, str) else f"{value:,}".removesuffix(".0")


def main() -> None:
    """Print the chosen parts."""
    tables = {
        "algorithms": (ALGORITHMS, print_cpu_timings),
        "sizes": (SIZES, print_cpu_timings),
        "kernels": (gpu.ROW_NAMES, print_kernels),
        "gpu": (gpu.JOBS, print_gpu_timings),
    }
    parser = argparse.ArgumentParser(description="Time jaxbandits.")
    parser.add_argument(
        "parts", nargs="*", help=f"out of {', '.join([*tables, *_MEASUREMENT_GROUPS])}; by default, all that apply"
    )
    parser.add_argument(
        "--only", nargs="+", default=[""], help="select the rows whose name contains one of these words"
    )
    parser.add_argument("--profile", metavar="ROW", choices=ROWS, help="only show where this row's time goes under XLA")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*tables, *_MEASUREMENT_GROUPS}:
        parser.error(f"{unknown.pop()} is not a part of the benchmark")
    if options.profile:
        print(profile_row(options.profile))
        return
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share a GPU.
    uses_gpu = call_in_process(has_gpu)
    if "gpu" in options.parts and not uses_gpu:
        parser.error("the part gpu needs a GPU")
    print(f"{call_in_process(describe_machine)}. Best of up to {REPEAT_COUNT} repetitions.\n")
    for part in options.parts or (
        ["kernels", "gpu"] if uses_gpu else ["algorithms", "sizes", "kernels", *_MEASUREMENT_GROUPS]
    ):
        with tempfile.TemporaryDirectory() as cache:
            # Rows that share a reference compile it once. Kernels are always compiled.
            os.environ |= {"NUMBA_CACHE_DIR": cache, "JAXBANDITS_CACHE": ""}
            os.environ["JAX_PLATFORMS"] = "" if part == "gpu" else "cpu"
            entries, print_rows = tables.get(part, (_MEASUREMENT_GROUPS.get(part), None))
            selected = [
                entry for entry in entries if any(word in getattr(entry, "__name__", entry) for word in options.only)
            ]
            if print_rows and selected:
                print_rows(selected)
            for measure in selected if part in _MEASUREMENT_GROUPS else ():
                print(f"- {call_in_process(measure)}", flush=True)


if __name__ == "__main__":
    main()
