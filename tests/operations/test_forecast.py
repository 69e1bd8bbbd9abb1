"""The forecast, what `plan` shows of it, and the refusal of a hopeless plan."""

import json

import pytest
from federate_helpers import PRIVATE, small_site
from helpers import NAME, Site, spent, votes, write_jsonl

import hushtune

ORDER = ["hopeless", "weak", "useful", "good", "untested"]


@pytest.fixture
def opened(unopened):
    """A preferences workspace with a budget. Unlike `site`, it leaves the refusal of too few units on."""
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
    return unopened.drop_dvc()


def test_it_needs_no_workspace_and_no_vault(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HUSHTUNE_HOME", str(tmp_path / "vault"))
    found = json.loads(command("forecast", "--units", "300", "--epsilon", "2", "--json"))
    outlooks = {each["pipeline"]: each["outlook"] for each in found}
    assert outlooks == {"preferences": "useful", "tables": "hopeless", "text": "useful", "federate": "useful"}
    assert found[1]["figures"]["fewest_rows"] == pytest.approx(174, abs=1) and not list(tmp_path.iterdir())
    assert "Expect one shared taste" in command("forecast", "--units", "240")


def test_more_units_or_epsilon_never_look_worse(tmp_path):
    by_size = [
        [ORDER.index(each.outlook) for each in hushtune.forecast(n, workspace=tmp_path)]
        for n in (1, 50, 1000, 10**9)
    ]
    assert set(by_size[0]) == {0} and all(
        list(ranks) == sorted(ranks) for ranks in zip(*by_size, strict=True)
    )
    assert all(ranks[n : n + 5] == sorted(ranks[n : n + 5]) for ranks in by_size for n in range(0, 20, 5))


@pytest.mark.parametrize(
    "arguments", [["0"], ["-3"], ["many"], ["9", "--epsilon", "0"], ["9", "--epsilon", "nan"]]
)
def test_a_wrong_number(command, arguments):
    assert command("forecast", "--units", *arguments, status=2)


def test_the_plan_shows_the_forecast_and_times_that_ignore_the_private_file(site, command):
    shown = command("plan")
    assert "from chance" in shown and "for each 1,000 records" in shown and "taste_moment" not in shown
    write_jsonl(site.private, votes(4000))
    assert command("plan") == shown
    small, large = (hushtune.plan(overrides={"align.rounds": rounds}).stages for rounds in (1, 3))
    assert [b.duration.fixed / a.duration.fixed for a, b in zip(small, large, strict=True) if a != b] == [
        pytest.approx(3)
    ]


def test_five_pairs_are_refused_unless_that_is_waived(opened, command):
    write_jsonl(opened.private, votes(5))
    assert "[too-few-units]" in command("run", "--spend", status=3) and spent() == 0
    command("approve", "--allow", "too-few-units", "--reason", "a trial")
    command("run", "--until", "pca")
    assert spent() == 2


def test_it_is_users_that_count_and_not_their_votes(opened, command):
    command("approve")
    write_jsonl(opened.private, [row | {"user_id": number % 9} for number, row in enumerate(votes(2000))])
    assert "[too-few-units]" in command("approve", status=3)


def test_a_table_is_refused_where_its_values_would_be_lost(new_table, tmp_path, monkeypatch, command):
    new_table.copy(tmp_path).enter(monkeypatch)
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit="record")
    command("approve")
    assert "[too-few-units]" in command(
        "approve", "--set", "data.schema=null", "--set", "privacy.epsilon=0.1", status=3
    )


def test_few_texts_are_refused(tiny_models, tmp_path, monkeypatch, command):
    site = Site(hushtune.init(tmp_path / "workspace", pipeline="text"), tmp_path / "vault").enter(monkeypatch)
    site.set({"embed.model": tiny_models.embedder, "generators": [tiny_models.chat]})
    labels = ["appointments", "billing", "prescriptions", "test_results"] * 3
    write_jsonl(tmp_path / "texts.jsonl", [{"text": f"Note {n}", "label": x} for n, x in enumerate(labels)])
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5, unit="record")
    assert "[too-few-units]" in command(
        "approve", "--set", f"data.name={NAME}", "--set", "data.private=../texts.jsonl", status=3
    )


def test_small_sites_are_refused(built_once, tmp_path, monkeypatch, command):
    small_site(built_once).copy(tmp_path).enter(monkeypatch).set(PRIVATE)
    hushtune.open_budget(hushtune.plan().data_set, epsilon=8, delta=1e-5)
    assert "[too-few-units]" in command("approve", status=3)
