import re

import pytest

from flowdrift.reporting.reference import pages
from tests.conftest import ROOT


@pytest.mark.parametrize("name", ["tables.md", "settings.md"])
def test_the_reference_page_is_current_and_explains_every_entry(name):
    page = pages()[name]
    assert (ROOT / "docs" / name).read_text(encoding="utf-8") == page, "run `make docs`"
    assert "|  |" not in page


def test_links_between_the_pages_lead_somewhere():
    files = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        (file, link) for file in files for link in re.findall(r"\]\(([^):#]+)", file.read_text())
    ]
    assert links
    assert [
        link
        for file, link in links
        if not link.startswith("http") and not (file.parent / link).exists()
    ] == []
