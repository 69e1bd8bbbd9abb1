"""The wheel at the newest libraries that it admits. Only `make test-full` collects this file."""

import sys
from importlib import metadata
from pathlib import Path

import pytest
from helpers import Site
from packaging.version import Version
from requirement_helpers import declared_requirements

import hushtune

# Sizes only. The method keeps its defaults: topics, no SFT, and guarded rounds.
SMALL_SIZES = {
    "prompts.count": 12,
    "candidates.max_tokens": 12,
    "judge.max_prompts": 4,
    "judge.max_tokens": 12,
}


def sample_site(folder, pipeline):
    site = Site(folder, folder / "vault")
    site.sh("hushtune", "init", "workspace", "--pipeline", pipeline)
    site.root = folder / "workspace"
    site.sh("hushtune", "budget", "open", f"sample-{pipeline}", "--epsilon", "8", "--delta", "1e-5")
    return site


def test_hushtune_comes_from_the_wheel():
    assert Path(hushtune.__file__).is_relative_to(sys.prefix)


def test_no_cap_admits_a_release_series_that_is_not_tested_here():
    for requirement in declared_requirements():
        (cap,) = (Version(each.version).release for each in requirement.specifier if each.operator == "<")
        last_series = (*cap[:-1], cap[-1] - 1)
        assert Version(metadata.version(requirement.name)).release[: len(cap)] == last_series, requirement


def test_the_main_job_reaches_its_report_by_the_default_method(tmp_path):
    site = sample_site(tmp_path, "preferences")
    site.set(SMALL_SIZES)
    site.sh("hushtune", "run")
    alignment = site.json("out/model/rounds.json")
    assert alignment["sft_epochs"] == 0 and alignment["checks"][0]["round"] == 1
    assert (site.root / "out/topics/topics.safetensors").exists() and (site.root / "out/report.html").exists()
    assert site.json("out/privacy.json")["epsilon"] == 2


@pytest.mark.usefixtures("prefect")
def test_the_tables_sample_reaches_its_report_through_dvc_and_prefect(tmp_path):
    site = sample_site(tmp_path, "tables")
    site.sh("dvc", "repro", "fit")
    site.sh("python", "-m", "flows.tables")
    assert (site.root / "out/rows.csv").exists() and (site.root / "out/report.html").exists()
    assert site.json("out/privacy.json")["epsilon"] == 2
