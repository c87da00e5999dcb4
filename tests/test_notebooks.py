"""The notebooks run from top to bottom, are stored with their outputs, and install the package on Colab."""

import json
import re
import subprocess
import sys
import types
from pathlib import Path
from urllib.request import url2pathname

import jax
import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync

from scripts import notebooks
from scripts.notebooks import FIRST_CELL, get_code_cells

REDUCED_SIZES = "RUNS = 8\nSTEPS = 2\nif 'HORIZON' in globals(): HORIZON = min(HORIZON, 300)"
"""Overrides the sizes in the second code cell, so that a notebook executes the same code in less time."""
MAX_FILE_BYTES = 200_000
WHEEL_NAME = "jaxbandits-1.0-py3-none-any.whl"

parametrize_notebooks = pytest.mark.parametrize("path", notebooks.NOTEBOOK_PATHS.values(), ids=lambda path: path.stem)


def assert_each_figure_appears_once(notebook):
    for cell in get_code_cells(notebook):
        figure_count = sum("image/png" in output.get("data", ()) for output in cell.outputs)
        assert figure_count == (".plot" in cell.source), cell.source


@pytest.fixture(scope="module")
def kernel_manager(tmp_path_factory):
    """The notebooks share a kernel, and so its imports and compiled programs."""
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(cwd=tmp_path_factory.mktemp("notebooks"))
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


@pytest.mark.example
@parametrize_notebooks
def test_a_notebook_draws_each_figure_once_without_warnings(path, kernel_manager):
    notebook = nbformat.read(path, 4)
    get_code_cells(notebook)[1].source += f"\n{REDUCED_SIZES}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    notebooks.execute_notebook(notebook, kernel_manager)
    assert_each_figure_appears_once(notebook)


@parametrize_notebooks
def test_a_notebook_has_the_shared_first_cell_and_requests_a_gpu(path):
    notebook = nbformat.read(path, 4)
    first_cell, second_cell, *_ = get_code_cells(notebook)
    assert first_cell.source == FIRST_CELL, "run `make notebooks`"
    assert re.search(r'^RUNS = \w+ if jax.default_backend\(\) == "gpu" else \w+', second_cell.source, re.MULTILINE)
    assert notebook.metadata == notebooks.METADATA


@parametrize_notebooks
def test_a_notebook_stores_the_outputs_of_one_cpu_run(path):
    notebook = nbformat.read(path, 4)
    cells = get_code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert cells[0].outputs[0].text.endswith("device: cpu, backend: xla\n")
    assert_each_figure_appears_once(notebook)
    assert path.stat().st_size < MAX_FILE_BYTES
    for output in (output for cell in cells for output in cell.outputs):
        data = dict(output.get("data") or {"text/plain": output.text})
        data.pop("image/png", None)
        assert set(data) <= {"text/plain", "text/html"}
        assert not re.search(r"(?<![\w<])/[\w.-]+/", json.dumps(data)), "an output contains an absolute path"


@pytest.fixture
def run_first_cell(monkeypatch):
    """Return a function that executes the first cell without the package, and returns the arguments of pip."""
    packages = [types.SimpleNamespace(name=name, version="0.7.2") for name in ("jax", "jaxlib", "numpy")]
    monkeypatch.setattr("importlib.metadata.distributions", lambda: packages)

    def run(answer, uploads=None, return_code=0):
        commands = []

        def run_pip(command, **options):
            assert not options.get("shell")
            commands.append(command)
            return subprocess.CompletedProcess(command, return_code, "", "the error message of pip")

        colab = types.SimpleNamespace(files=types.SimpleNamespace(upload=lambda: uploads))
        with monkeypatch.context() as patch:
            patch.setitem(sys.modules, "google.colab", None if uploads is None else colab)
            patch.setattr(subprocess, "run", run_pip)
            patch.setattr(jax, "default_backend", lambda: "cpu")
            exec(FIRST_CELL, {"input": lambda _: answer})
        (command,) = commands
        return command[command.index("--no-input") + 1 :]

    return run


@pytest.mark.parametrize(
    ("answer", "expected_url"),
    [
        (" https://example.invalid/lab/jaxbandits.git ", "git+https://example.invalid/lab/jaxbandits.git"),
        ("git+https://example.invalid/lab/jaxbandits@v1", "git+https://example.invalid/lab/jaxbandits@v1"),
        ("git@example.invalid:lab/jaxbandits.git", "git+ssh://git@example.invalid/lab/jaxbandits.git"),
        (f"https://example.invalid/{WHEEL_NAME}", f"https://example.invalid/{WHEEL_NAME}"),
        (f"/content/My Drive/{WHEEL_NAME}", f"file:///content/My%20Drive/{WHEEL_NAME}"),
    ],
)
def test_the_first_cell_passes_the_answer_as_one_argument_and_pins_jax(answer, expected_url, run_first_cell):
    assert run_first_cell(answer) == [f"jaxbandits @ {expected_url}", "jax==0.7.2", "jaxlib==0.7.2"]


def test_the_first_cell_restores_the_name_of_an_uploaded_wheel(run_first_cell, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    requirement, *_ = run_first_cell("", {WHEEL_NAME.replace(".whl", " (1).whl"): b"content"})
    path = Path(url2pathname(requirement.removeprefix("jaxbandits @ file://")))
    assert (path.name, path.read_bytes()) == (WHEEL_NAME, b"content")


@pytest.mark.parametrize(
    ("answer", "uploads", "message"),
    [
        ("jaxbandits", None, "Expected a git URL or a .whl file"),
        ("--upgrade jax", None, "Expected a git URL or a .whl file"),
        ("", None, "Uploading needs Colab"),
        ("", {}, "Expected one wheel, but got 0 files"),
    ],
)
def test_the_first_cell_rejects_any_other_source(answer, uploads, message, run_first_cell):
    with pytest.raises(ValueError, match=message):
        run_first_cell(answer, uploads)


def test_the_first_cell_reports_a_failure_of_pip(run_first_cell):
    with pytest.raises(RuntimeError, match="the error message of pip"):
        run_first_cell(WHEEL_NAME, return_code=1)


@pytest.mark.slow
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="the CUDA backend must be unavailable")
def test_the_first_cell_prints_why_a_gpu_falls_back_to_xla(monkeypatch, capsys):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    exec(FIRST_CELL, {})
    assert "backend: xla (it needs an NVIDIA GPU" in capsys.readouterr().out
