"""The manual's generated pages are current, and its links and its list of variables are whole."""

import re
from pathlib import Path

import pytest

from scripts import api_reference, command_reference, config_reference

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


@pytest.mark.parametrize("script", [api_reference, command_reference, config_reference])
def test_a_generated_page_is_current(script):
    is_current = script.PAGE.read_text(encoding="utf-8") == script.render()
    assert is_current, f"{script.PAGE.name} is out of date. Run: make docs"


def test_every_variable_that_the_package_reads_is_listed():
    source = "".join(file.read_text(encoding="utf-8") for file in (ROOT / "src").rglob("*.py"))
    used = {*re.findall(r"ASRKIT_[A-Z_]+", source), *re.findall(r"""environ[.\w(\[]+["'](\w+)""", source)}
    listed = re.findall(r"`([A-Z][A-Z0-9_]+)`", (ROOT / "docs/environment.md").read_text(encoding="utf-8"))
    assert "TF_CONFIG" in used and used - set(listed) == set()


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_within_the_manual_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose(page)):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
