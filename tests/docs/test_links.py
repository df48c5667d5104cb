"""Every link between the manual's pages leads to a file, and to a heading if it names one."""

import re

import pytest

from tests.docs.manual import DOCS

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def prose(path):
    return re.sub(r"```.*?```", "", path.read_text("utf-8"), flags=re.DOTALL)


def anchors(path):
    headings = re.findall(r"^#+ (.+)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(path):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(path)):
        target = path.parent / name if name else path
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_pages_that_the_source_names_exist():
    for source in (ROOT / "kernelmesh").rglob("*.py"):
        for name in re.findall(r"docs/[\w/-]+\.md", source.read_text("utf-8")):
            assert (ROOT / name).exists(), source


def test_files_that_the_architecture_names_exist():
    trees = (ROOT / name for name in ("kernelmesh", "node", "research", "tests"))
    files = [path.as_posix() for tree in trees for path in tree.rglob("*.py")]
    for name in re.findall(r"`([\w/]+\.py)`", prose(DOCS / "design/architecture.md")):
        assert any(each.endswith(f"/{name}") for each in files), name
