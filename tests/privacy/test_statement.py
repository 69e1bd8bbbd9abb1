"""`out/privacy.json`, and the program in the docs that recomputes it without hushtune."""

import html
import re
import sys

import pytest
from helpers import ROOT

from hushtune.privacy.boundary.statement import NOT_COVERED, statement

DOCS = (ROOT / "docs/privacy.md").read_text()


def recomputed(site):
    (program,) = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
    assert "hushtune" not in program
    return [float(number) for number in re.findall(r"epsilon (\S+)", site.sh(sys.executable, "-c", program))]


def test_anyone_can_recompute_the_epsilons(finished, command):
    command("run", "--until", "reward", "--spend", "--set", "privacy.epsilon=0.5")
    command("run")
    privacy = finished.json("out/privacy.json")
    assert (privacy["unit"], privacy["epsilon"], privacy["budget"]["epsilon_spent"]) == ("user", 2, 2.5)
    output, total = recomputed(finished)
    assert 1.98 < output <= 2 and 2.48 < total <= 2.5


def test_the_report_shows_the_statement(finished):
    page, privacy = (finished.root / "out/report.html").read_text(), finished.json("out/privacy.json")
    assert all(text in html.unescape(page) for text in (privacy["neighbours"], *NOT_COVERED))
    assert all(event["name"] in page for event in privacy["charges"][0]["events"])


@pytest.fixture
def excerpts(finished):
    return [finished.json(f"out/releases/{stage}.json") for stage in ("pca", "cluster", "reward")]


def test_releases_from_two_charges_add_up(excerpts):
    excerpts[2]["charge"] = {**excerpts[2]["charge"], "id": "later", "epsilon": 1.97}
    stated = statement(excerpts, None)
    assert (stated["epsilon"], stated["delta"]) == (3.97, 2e-6)


def test_a_total_from_before_the_charge_is_not_quoted(excerpts):
    assert statement(excerpts, {"epsilon_spent": 0, "charges": []})["budget"] is None
