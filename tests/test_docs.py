"""The manual's Python runs, its links lead somewhere, and it names all that is public."""

import re

import pytest

import pyops
from tests.support.checkout import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_examples_run(page):
    if page == "jax.md":
        pytest.importorskip("jax")  # which has left Python 3.10 behind
    if any("dask" in block for block in EXAMPLES[page]):
        pytest.importorskip("dask")
    names = {}
    for block in EXAMPLES[page]:
        exec(compile(block, page, "exec"), names)
    assert "pyops" in names


def _anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in _anchors(target), f"{path}#{anchor}"


def test_every_public_name_is_documented():
    named = set(re.findall(r"`(?:pyops\.)?(\w+)", "".join(page.read_text() for page in PAGES)))
    assert {*pyops.__all__, *pyops.registry.__all__} - named == set()
