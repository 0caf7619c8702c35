"""Every notebook runs without a warning, and is stored small, with its figures."""

import re

import nbformat
import pytest

from tutorials.refresh import NOTEBOOKS, execute

NEEDS_DOWNLOAD = {"g-the-paper"}


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def count_figures(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


@pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, marks=[pytest.mark.realdata] if path.stem in NEEDS_DOWNLOAD else [])
        for path in NOTEBOOKS
    ],
    ids=lambda path: path.stem,
)
def test_notebook_runs_and_draws_its_figures(path, request, monkeypatch):
    if path.stem in NEEDS_DOWNLOAD:
        monkeypatch.setenv("HSFD_DATA", str(request.getfixturevalue("data_dir").resolve()))

    notebook = execute(path)

    errors = "".join(output.text for output in outputs(notebook) if output.get("name") == "stderr")
    assert not re.search(r"(User|Runtime)Warning", errors), errors
    assert count_figures(notebook) == count_figures(nbformat.read(path, as_version=4)) > 0


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_stored_notebook_is_small_and_clean(path):
    stored = outputs(nbformat.read(path, as_version=4))

    assert path.stat().st_size < 160_000
    assert not [out for out in stored if out.output_type == "error" or out.get("name") == "stderr"]
