"""`out/privacy.json`, and the program in the docs that recomputes it without hushtune."""

import html
import re
import sys

import pytest
from helpers import NAME, ROOT

from hushtune.privacy.boundary.statement import NOT_COVERED, build_statement

DOCS = (ROOT / "docs/explanation/privacy.md").read_text()


def recomputed(site):
    (program,) = re.findall(r"```python\n(.*?)```", DOCS, re.DOTALL)
    assert "hushtune" not in program
    return [float(number) for number in re.findall(r"epsilon (\S+)", site.sh(sys.executable, "-c", program))]


def test_anyone_can_recompute_the_epsilons(finished, command):
    command("approve", "--new-only")
    command("run", "--until", "reward")
    command("approve", "--refresh", "--set", "privacy.epsilon=1")
    command("run", "--until", "reward", "--set", "privacy.epsilon=1")
    finished.sh("git", "checkout", "hushtune.lock")
    command("run")
    privacy = finished.json("out/privacy.json")
    assert (privacy["unit"], privacy["epsilon"], len(privacy["charges"])) == ("user", 2, 1)
    (output, total), stated = recomputed(finished), privacy["budget"]["epsilon_spent"]
    assert 1.98 < output <= 2 and 2.1 < stated - 0.01 < total <= stated


def test_the_report_shows_the_statement(finished):
    page, privacy = (finished.root / "out/report.html").read_text(), finished.json("out/privacy.json")
    assert all(text in html.unescape(page) for text in (privacy["neighbours"], *NOT_COVERED))
    assert all(event["name"] in page for event in privacy["charges"][0]["events"])


@pytest.fixture
def excerpts(finished):
    return [finished.json(f"out/releases/{stage}.json") for stage in ("pca", "cluster", "reward")]


def test_releases_from_two_charges_compose(excerpts):
    excerpts[2]["charge"] = {**excerpts[2]["charge"], "id": "later"}
    stated = build_statement(excerpts, None)
    assert (stated["epsilon"], stated["delta"]) == (pytest.approx(2.83, abs=0.01), 2e-6)


def test_a_total_from_before_the_charge_is_not_quoted(excerpts):
    assert build_statement(excerpts, {"epsilon_spent": 0, "charges": []})["budget"] is None


def test_the_statement_gives_mu_and_every_cap_and_claims_no_cap_that_followed_results(table, command):
    table.set({"marginals.method": "independent"})
    command("budget", "raise", NAME, "--epsilon", "9", "--reason", "Before any result")
    command("run", "--spend")
    first = table.json("out/privacy.json")
    assert first["mu"] == first["budget"]["mu_spent"] == pytest.approx(0.4483, abs=1e-3)
    assert "holds even if they did" in first["composition"]
    command("budget", "raise", NAME, "--epsilon", "12", "--reason", "Results were poor")
    command("run")
    privacy = table.json("out/privacy.json")
    caps = [(cap["epsilon"], cap["delta"], cap["after_charges"]) for cap in privacy["budget"]["caps"]]
    assert caps == [(8, 1e-5, 0), (9, 1e-5, 0), (12, 1e-5, 1)]
    assert "holds even if" not in privacy["composition"] and "was changed after" in privacy["composition"]
    assert "The cap was raised" in (table.root / "out/report.html").read_text()
