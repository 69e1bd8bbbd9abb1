"""The hand-written pages: their links, the paths and names that they give, and the README's length."""

import re
from pathlib import Path

import pytest
from helpers import ROOT

from hushtune.base.settings import list_keys
from hushtune.engine.pipeline import PIPELINES, load_pipeline

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "data/README.md", *sorted(DOCS.rglob("*.md"))]
PACKAGE = ROOT / "src/hushtune"


def read_prose(page: Path) -> str:
    """Return a page without its code blocks."""
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def list_anchors(page: Path) -> set[str]:
    """Return the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", read_prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page: Path) -> list[tuple[Path, str]]:
    """Return the file and the anchor of each relative link and picture in a page."""
    targets = [link.partition("#") for link in re.findall(r"\]\(([^)\s]+)\)", read_prose(page))]
    return [
        ((page.parent / path).resolve() if path else page, anchor)
        for path, _, anchor in targets
        if "://" not in path
    ]


def find_broken_links(page: Path) -> list[str]:
    return [
        f"{page.name}: {target}#{anchor}"
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]


def test_every_relative_link_and_anchor_resolves():
    assert [link for page in PAGES for link in find_broken_links(page)] == []


@pytest.mark.parametrize(("link", "count"), [("#a-title", 0), ("#other", 1), ("missing.md", 1)])
def test_a_broken_link_would_be_found(tmp_path, link, count):
    page = tmp_path / "page.md"
    page.write_text(f"# A `title`\n\nSee [this]({link}).\n")
    assert len(find_broken_links(page)) == count


def test_the_index_lists_every_page_and_every_picture_is_shown():
    listed = {target for target, _ in list_links(DOCS / "README.md")}
    assert set(DOCS.rglob("*.md")) - listed == {DOCS / "README.md"}
    shown = {target for page in PAGES for target, _ in list_links(page)}
    assert set((DOCS / "images").iterdir()) <= shown


def test_every_source_path_that_the_docs_name_exists():
    """A path starts at the repository or at the package. `NAME` stands for any pipeline or recipe."""
    layers = [path.name for path in PACKAGE.iterdir() if path.is_dir()]
    starts = "|".join(["src", "tests", "docs", "benchmarks", "flows", "tasks", r"\.ci", *layers])
    named = {
        path.removesuffix(".")
        for page in PAGES
        for path in re.findall(rf"(?<=[` ])(?:{starts})/[\w./-]*", page.read_text("utf-8"))
        # A site's model is a result, and so is the vault's folder of sites.
        if path not in ("models/SITE/", "sites/")
    }
    assert len(named) > 30
    patterns = {path: path.replace("NAME", "*").rstrip("/") for path in named}
    missing = [path for path, each in patterns.items() if not [*ROOT.glob(each), *PACKAGE.glob(each)]]
    assert missing == []


def test_every_setting_that_the_docs_name_exists():
    keys = {key for name in PIPELINES for key in list_keys(load_pipeline(name).schema)}
    sections = "|".join({key.partition(".")[0] for key in keys if "." in key})
    named = {
        key for page in PAGES for key in re.findall(rf"`((?:{sections})\.\w+)(?=`|: )", read_prose(page))
    }
    files = {key for key in named if re.search(r"\.(jsonl?|csv|xlsx|parquet|safetensors|py)$", key)}
    # The changelog also names a key of metrics.json in this form.
    assert named - files - keys <= {"reward.win_rate"}


def test_every_make_target_that_the_docs_name_exists():
    targets = set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
    pages = [page for page in PAGES if page.name != "CHANGELOG.md"]
    named = {name for page in pages for name in re.findall(r"(?m)(?:^|`)make ([\w-]+)", page.read_text())}
    assert {"run", "test"} <= named <= targets


def test_the_readme_is_short():
    assert len((ROOT / "README.md").read_text("utf-8").split()) <= 1100
