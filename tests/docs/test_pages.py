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
REAL_DATA = re.compile(r"datasets\.(electricity|election|victoria|ontario|hadisst|ipsl|canada)\(")


def programs(page):
    """Group a page's examples: one that imports hsfd starts afresh, and the next ones go on."""
    text, groups = page.read_text("utf-8"), []
    examples = list(EXAMPLE.finditer(text))
    assert len(examples) == text.count("```python"), page
    for example in examples:
        if "import hsfd" in example[1] or not groups:
            groups.append([])
        # The padding makes a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, example.start(1))
        groups[-1].append(padding + textwrap.dedent(example[1]))
    for number, sources in enumerate(groups, 1):
        marks = [pytest.mark.realdata] if any(map(REAL_DATA.search, sources)) else []
        yield pytest.param(page, sources, marks=marks, id=f"{page.name}-{number}")


@pytest.mark.parametrize(("page", "sources"), [each for page in PAGES for each in programs(page)])
def test_examples_run_from_top_to_bottom(page, sources, tmp_path, monkeypatch, request):
    if request.node.get_closest_marker("realdata"):
        monkeypatch.setenv("HSFD_DATA", str(request.getfixturevalue("data_dir").resolve()))
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for source in sources:
        exec(compile(source, page, "exec"), namespace)
    plt.close("all")


def test_readme_and_index_list_every_page():
    readme, index = (path.read_text("utf-8") for path in (PAGES[0], ROOT / "docs/index.md"))
    pages = {page.stem for page in PAGES[1:]} - {"index"}
    assert set(re.findall(r"^\| \[.*\]\(docs/(.*)\.md\) \|", readme, re.MULTILINE)) == pages
    assert pages <= set(index.splitlines())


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
