"""The manual's examples run, its links resolve, and its reference pages are complete."""

import dataclasses
import re

import jax
import pytest
import typer

from jaxbandits.cli.commands import app
from jaxbandits.experiments import experiment
from jaxbandits.experiments.job_spec import TUNING_KEYS, JobSpec
from tests.helpers import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(language):
    pages = [page for page in PAGES if read_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.mark.example
@parametrize_pages("python")
def test_python_examples_run(page, tmp_path, monkeypatch):
    # Compilation dominates the cost, so examples reuse algorithms, environment shapes and run counts across pages.
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        exec("\n".join(read_code_blocks(page, "python")), {"__name__": __name__})


@parametrize_pages("toml")
def test_toml_examples_are_valid_experiment_files(page, tmp_path):
    path = tmp_path / "experiment.toml"
    for text in read_code_blocks(page, "toml"):
        path.write_text(text, encoding="utf-8")
        assert experiment.read_experiment(path).jobs[""].algorithms


def test_command_reference_lists_every_option():
    text = (DOCS / "command.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#)", text, re.DOTALL | re.MULTILINE))
    commands = typer.main.get_command(app).commands
    assert sections.keys() == commands.keys()
    for name, command in commands.items():
        options = {option for parameter in command.params for option in parameter.opts if option.startswith("--")}
        assert set(re.findall(r"--[a-z][a-z-]*", sections[name])) == options, name


def test_experiment_reference_lists_every_key():
    documented_keys = set(re.findall(r"`(\w+)`", (DOCS / "experiment-keys.md").read_text(encoding="utf-8")))
    fields = [*dataclasses.fields(JobSpec), *dataclasses.fields(experiment.PanelSpec)]
    assert {*(field.name for field in fields), *TUNING_KEYS} <= documented_keys


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
