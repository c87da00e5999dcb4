"""A row's time per kernel, from XLA's profiler."""

import collections
import re
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import jax

from jaxbandits.algorithms.quantile.sequential import SequentialIdentifier
from jaxbandits.engine.backends.xla.backend import XlaBackend
from scripts.benchmark.rows import ROWS
from scripts.benchmark.timing import create_job, has_gpu

_CONTAINERS = ("while", "call", "conditional")
_CATEGORIES = {"scatter": "scatters", "gather": "gathers", "dot": "products", "custom-call": "library calls"}
_MAX_ROUNDS, _MAX_RUNS = 400, 512
"""A trace keeps every call of every kernel, so it must be short."""


def profile_row(name: str, kernel_count: int = 8) -> str:
    """Return the share of each category of kernel in a row's time, and the most expensive kernels."""
    row, compiled = ROWS[name](), set()
    limit = {"budget": _MAX_ROUNDS} if isinstance(row.algorithm, SequentialIdentifier) else {}
    job = create_job(
        row, min(row.runs, _MAX_RUNS), 1, row.horizon and min(row.horizon, _MAX_ROUNDS), backend="xla", **limit
    )

    def record_compilation(*arguments: Any, original: Any = XlaBackend.compile) -> Any:
        compiled.add(original(*arguments).advance_function)
        return original(*arguments)

    with mock.patch.object(XlaBackend, "compile", record_compilation):
        job()
    kernels = {key: kernel for program in compiled for key, kernel in _parse_kernels(program.as_text()).items()}
    times, calls, categories = collections.Counter(), collections.Counter(), collections.Counter()
    for event in _trace_events(job):
        if event.name in kernels:
            times[event.name] += event.duration_ns
            categories[kernels[event.name][0]] += event.duration_ns
            calls[event.name] += 1
    total = sum(times.values()) or float("nan")
    lines = [
        f"{name}: " + ", ".join(f"{category} {duration / total:.0%}" for category, duration in categories.most_common())
    ]
    for key, duration in times.most_common(kernel_count):
        lines.append(
            f"    {duration / total:4.0%} {calls[key]:9,} × {duration / calls[key]:9,.0f} ns  {key} {kernels[key][1]}"
        )
    return "\n".join(lines)


def _parse_kernels(text: str) -> dict[str, tuple[str, str]]:
    """Return the category and the shape of each kernel of a compiled program."""
    bodies = dict(re.findall(r"^%(\S+) \(.*?\{\n(.*?)^\}", text, re.DOTALL | re.MULTILINE))
    kernels = {}
    for name, shape, operation, rest in re.findall(r"%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*)", text):
        if operation not in _CONTAINERS:
            body = f" {operation}(" + "".join(bodies[callee] for callee in re.findall(r"calls=%([\w.\-]+)", rest))
            default = "copies" if operation == "copy" else "arithmetic"
            category = next((category for word, category in _CATEGORIES.items() if f" {word}(" in body), default)
            kernels[name] = category, re.sub(r"\{.*?\}", "", shape)
    return kernels


def _trace_events(job: Any) -> Any:
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory, profiler_options=options):
            job()
        trace = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.xplane.pb"))))
    planes = [plane for plane in trace.planes if plane.name.startswith("/device" if has_gpu() else "/host")]
    return (event for plane in planes for line in plane.lines for event in line.events)
