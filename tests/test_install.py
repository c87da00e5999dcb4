"""The package works when installed outside its checkout."""

import json
import os
import shutil
import subprocess
import sys
import types
import venv
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from jaxbandits.experiments import experiment
from scripts.notebooks import FIRST_CELL
from tests.helpers import ROOT

COLAB_PINS = ROOT / ".ci" / "colab.txt"
MOCK_COLAB_FILES = """
from pathlib import Path

def upload():
    wheel = Path({wheel!r})
    return {{wheel.stem + " (1).whl": wheel.read_bytes()}}
"""
"""A mock of `google.colab.files`. It renames the wheel as Colab does on a second upload."""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"]))


def test_the_wheel_contains_exactly_the_package(wheel):
    files = [path for path in (ROOT / "jaxbandits").rglob("*") if path.is_file() and path.suffix != ".pyc"]
    packaged = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    assert packaged == {path.relative_to(ROOT).as_posix() for path in files}


@pytest.fixture(scope="module")
def colab_environment(tmp_path_factory):
    """A virtual environment with the versions that Colab ships."""
    if sys.version_info >= (3, 14):
        pytest.skip("Colab's libraries need an older Python")
    directory = tmp_path_factory.mktemp("colab")
    venv.create(directory, with_pip=True)
    run_program([directory / "bin" / "pip", "install", "--no-compile", "ipython", "-r", COLAB_PINS], directory)
    return directory


def run_program(command, directory, input_text=None):
    """Return the output of `command`, which cannot import from the checkout."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"JAXBANDITS_CACHE": ""}
    completed = subprocess.run(command, cwd=directory, env=variables, input=input_text, capture_output=True, text=True)
    assert completed.returncode == 0, completed.stderr
    return completed.stdout


def create_repository(directory):
    """Commit the package's current files to a new git repository, and return its URL."""
    shutil.copytree(ROOT / "jaxbandits", directory / "jaxbandits", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, directory)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Add the package"]):
        run_program([*git, *arguments], directory)
    return directory.as_uri()


@pytest.fixture(scope="module", params=["wheel", "git"])
def installation(request, colab_environment, wheel, tmp_path_factory):
    """Execute the first cell in an environment without the package, and answer its prompt as a user would."""
    directory = tmp_path_factory.mktemp("content")
    (directory / "google" / "colab").mkdir(parents=True)
    (directory / "google" / "colab" / "files.py").write_text(MOCK_COLAB_FILES.format(wheel=wheel))
    (directory / "google" / "colab" / "output.py").touch()  # On Colab, JAX imports this module and IPython.

    def run(program, *arguments, input_text=None):
        return run_program([colab_environment / "bin" / program, *arguments], directory, input_text)

    def get_versions():
        return {package["name"]: package["version"] for package in json.loads(run("pip", "list", "--format=json"))}

    run("pip", "uninstall", "--yes", "jaxbandits")
    initial_versions = get_versions()
    answer = "" if request.param == "wheel" else create_repository(tmp_path_factory.mktemp("repository"))
    output = run("python", "-c", FIRST_CELL + "\nprint(jb.__file__)", input_text=answer + "\n")
    return types.SimpleNamespace(
        run=run, output_lines=output.splitlines(), initial_versions=initial_versions, versions=get_versions()
    )


@pytest.mark.slow
def test_the_first_cell_installs_the_package_and_keeps_colabs_versions(installation, colab_environment):
    version_line, device_line, package_path = installation.output_lines
    assert version_line.endswith("JAX 0.7.2")
    assert device_line == "device: cpu, backend: xla"
    assert package_path.startswith(str(colab_environment))
    assert installation.versions.items() > installation.initial_versions.items()


@pytest.mark.slow
@pytest.mark.parametrize("installation", ["wheel"], indirect=True, scope="module")
@pytest.mark.parametrize("name", experiment.list_bundled_experiments())
def test_a_bundled_experiment_runs_after_the_installation(name, installation, tmp_path):
    installation.run("jaxbandits", "run", name, "--runs", "4", "--out", tmp_path)
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
