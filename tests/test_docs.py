"""The manual's snippets run and print what it shows, and its reference is complete."""

import inspect
import re

import matplotlib.pyplot as plt
import pytest

import symprop
import symprop.adapters
from docs.snippets import PAGES, ROOT, run, snippets


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=name_of)
def test_snippets_run_and_print_what_the_page_shows(page, tmp_path):
    for snippet, printed in run(page, tmp_path):
        if snippet["output"] is not None:
            assert printed == snippet["output"], "python docs/snippets.py rewrites the outputs"
        if snippet["picture"]:
            assert plt.get_fignums(), f"The snippet above {snippet['picture']} draws nothing"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_snippet_is_found(page):
    fences = page.read_text(encoding="utf-8").count("```python")
    assert sum(snippet["code"] is not None for snippet in snippets(page)) == fences


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"^   ([\w.]+)$", (ROOT / "docs" / "api.md").read_text(), re.MULTILINE))
    names = {*symprop.__all__, *symprop.adapters.__all__}
    for kind in (symprop.Model, symprop.Fit, symprop.Result, symprop.Estimate, symprop.Budget):
        # A fit's inherited members are listed under Model, and a result's are those of any mapping.
        inherited = {"Fit": dir(symprop.Model), "Result": dir(dict)}.get(kind.__name__, [])
        names |= {
            f"{kind.__name__}.{name}"
            for name, _ in inspect.getmembers(kind)
            if not name.startswith("_") and name not in inherited
        }
    assert sorted(names - listed) == []
