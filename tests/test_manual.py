import re

import pytest

from support.programs import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def matches(pattern):
    return [
        pytest.param(page, found, id=page.name)
        for page in PAGES
        for found in re.findall(pattern, page.read_text(encoding="utf-8"), re.DOTALL)
    ]


@pytest.mark.parametrize(("page", "code"), matches(r"```python\n(.*?)```"))
def test_the_code_prints_a_result(page, code):
    assert "[[0." in python("-c", code, cwd=ROOT)


@pytest.mark.parametrize(("page", "link"), matches(r"\]\(([\w./-]+(?:#[\w-]+)?)\)"))
def test_the_links_lead_somewhere(page, link):
    path, _, anchor = link.partition("#")
    text = (page.parent / path).read_text(encoding="utf-8")
    headings = re.findall(r"^#+ (.+)", text.lower(), re.MULTILINE)
    assert not anchor or anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_page_of_operators_is_current():
    page = (ROOT / "docs" / "operators.md").read_text(encoding="utf-8")
    assert python(ROOT / "scripts" / "operators_page.py") == page
