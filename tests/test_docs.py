"""Every Python snippet of the manual runs, in the order of its page."""

import re
from pathlib import Path

import pytest

import symprop
import symprop.adapters

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return list(re.finditer(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda p: p.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for snippet in snippets(page):
        padding = "\n" * snippet.string.count("\n", 0, snippet.start(1))
        exec(compile(padding + snippet[1], str(page), "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text()
    names = {*symprop.__all__, *symprop.adapters.__all__}
    for kind in (symprop.Model, symprop.Fit, symprop.Result, symprop.Estimate, symprop.Budget):
        names |= {name for name in vars(kind) if not name.startswith("_")}
    assert sorted(name for name in names if not re.search(rf"[`.]{name}\b", text)) == []
