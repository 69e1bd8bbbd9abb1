"""The generated reference: that it is current, complete, and right about what costs budget."""

import importlib
import re

import pytest
from helpers import ROOT

import hushtune
from hushtune.base.settings import list_keys
from hushtune.engine.pipeline import PIPELINES, load_pipeline

REFERENCE = ROOT / "docs/reference"


@pytest.fixture(scope="module")
def pages():
    """Return each page as the code would generate it, by its path under docs/reference/."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "docs/tools")
        rendered = importlib.import_module("generate_reference").render_pages()
    return {path.relative_to(REFERENCE).as_posix(): text for path, text in rendered.items()}


def find_cells(pages, pipeline, key):
    """Return a setting's default, meaning and any cost."""
    (row,) = re.findall(rf"(?m)^\| `{re.escape(key)}` \| (.*) \|$", pages[f"settings/{pipeline}.md"])
    return row.split(" | ")


def test_the_reference_is_current(pages):
    stale = [name for name, text in pages.items() if (REFERENCE / name).read_text("utf-8") != text]
    assert not stale, "Run: python docs/tools/generate_reference.py"


def test_every_setting_command_flag_and_name_has_a_description(pages):
    undocumented = [
        f"{name}: {line if line.startswith('|') else section.splitlines()[0]}"
        for name, text in pages.items()
        for section in text.split("\n#")
        for line in section.splitlines()
        if "**Undocumented.**" in line
    ]
    assert undocumented == []


def test_every_setting_and_name_is_listed(pages):
    for pipeline in PIPELINES:
        for key in list_keys(load_pipeline(pipeline).schema):
            is_unused = pipeline == "datastore" and key.startswith(("privacy.", "data.user_column"))
            assert is_unused or find_cells(pages, pipeline, key)
    assert all(f"### hushtune.{name}\n" in pages["python.md"] for name in hushtune.__all__)
    assert "## hushtune budget open\n" in pages["commands.md"]


def test_a_new_workspaces_value_is_shown_where_it_is_not_the_default(pages):
    assert re.findall(r"`(.*?)`", find_cells(pages, "preferences", "topics.share")[0]) == ["null", "0.1"]
    assert find_cells(pages, "preferences", "tuned.steps")[0] == "`60`"


@pytest.mark.parametrize(
    ("pipeline", "key", "releases"),
    [
        ("preferences", "embed.model", "pca cluster reward topics"),  # is read by a private parent
        ("preferences", "data.holdout", "pca cluster reward topics"),  # is out of the key while null
        ("preferences", "data.rater_column", "pca cluster reward topics"),  # only selects the stages
        ("preferences", "cluster.iterations", "cluster reward"),
        ("preferences", "finetune.epsilon", "finetune"),  # switches a release on
        ("preferences", "align.model", "finetune"),
        ("preferences", "candidates.model", ""),
        ("preferences", "seed", ""),
        ("tables", "estimate.bins", "schema marginals"),
        ("tables", "rows.count", ""),
        ("text", "generators[].model", "votes"),
        ("text", "generators[].url", ""),
        ("federate", "method", "assign contrast"),  # only fills in other settings
        ("federate", "contrast.probes", "contrast"),
        ("federate", "model.beams", ""),
    ],
)
def test_a_settings_cost_names_the_releases_that_it_draws_again(pages, pipeline, key, releases):
    cost = find_cells(pages, pipeline, key)[-1]
    assert re.findall(r"`(\w+)`", cost.rpartition(": ")[2]) == releases.split()
    assert (cost == "No") == (not releases)
