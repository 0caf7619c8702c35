"""The examples in the README and the manual run, and the reference covers the public names."""

import re
import textwrap
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import hsfd

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda p: p.name
)
def test_examples_run_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python")
    for example in examples:
        # The padding makes a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, example.start(1))
        exec(compile(padding + textwrap.dedent(example[1]), page, "exec"), namespace)
    plt.close("all")


def test_reference_covers_every_public_name():
    reference = (ROOT / "docs/api.md").read_text("utf-8")
    documented = set(re.findall(r"^\.\. auto\w+:: ([\w.]+)", reference, re.MULTILINE))
    public = {
        f"{module.__name__}.{name}"
        for module in (hsfd, hsfd.datasets)
        for name in module.__all__
        if callable(getattr(module, name))
    }
    assert public <= documented
