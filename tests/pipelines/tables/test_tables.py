"""The tables pipeline through the runner, the ledger, DVC and Prefect."""

import csv
import json
import runpy
import shutil
import warnings

import pyarrow.parquet as pq
import pytest
from helpers import NAME, ROOT, Site, charged, computed, spent, stages_of
from ruamel.yaml import YAML
from table_helpers import ACROSS_SITES, SCHEMA, released, stays, write_csv

import hushtune
from hushtune.base.settings import list_keys
from hushtune.pipelines.tables.cells.schema import parse_schema
from hushtune.pipelines.tables.recipes.aim.private import count_marginals
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.boundary.statement import AMONG_SITES
from hushtune.privacy.ledger.accounts import Account

UNTIL = ("run", "--spend", "--until", "marginals")
HERE_AND_THERE = {"a": {"file": "west.csv"}, "b": {"file": "west.csv", "node": "b"}}
METHODS = {
    "aim": {},
    "estimated": {"data.schema": None},
    "flaim": ACROSS_SITES,
    "distaim": ACROSS_SITES | {"marginals.method": "distaim"},
}


@pytest.fixture(scope="session")
def sample_site(built_once):
    def build(folder):
        site = Site(hushtune.init(folder / "workspace", pipeline="tables"), folder / "vault")
        with site.entered():
            hushtune.open_budget("sample-tables", epsilon=8, delta=1e-5)
            hushtune.run()
        site.publish(folder / "remote")

    return built_once("sample-table", build)


@pytest.fixture
def sample(sample_site, tmp_path, monkeypatch):
    return sample_site.copy(tmp_path).enter(monkeypatch)


def test_the_sample_comes_back_under_its_own_names_and_types(sample):
    with (sample.root / "out/rows.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert ",".join(rows[0]) == (sample.root / "data/sample_table.csv").read_text().split()[0]
    assert abs(len(rows) - 6000) < 100 and 0.08 < sum(row["bmi"] == "" for row in rows) / 6000 < 0.16
    assert not any(row["ward"] == "" or not 18 <= int(row["age"]) <= 97 for row in rows)
    assert sum((row["ward"], row["sex"]) == ("maternity", "male") for row in rows) < 40
    types = list(map(str, pq.read_schema(sample.root / "out/rows.parquet").types))
    assert types == ["int64", "string", "string", "double", "string", "date32[day]", "int64", "string"]
    metrics = sample.json("out/metrics.json")
    assert metrics["auc"] > 0.72 and metrics["workload_error"] < 0.22 and metrics["bytes_sent"] == 0


def test_the_docs_recompute_its_epsilon(sample, capsys):
    exec((ROOT / "docs/explanation/privacy.md").read_text().split("```python")[1].split("```")[0], {})
    assert [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()] == [
        pytest.approx(2, abs=0.01)
    ] * 2


def test_more_rows_and_a_new_fit_are_free(sample, command, no_noise):
    sample.drop_dvc()
    printed = command("run", "--set", "rows.count=12345", "--set", "fit.steps=100", "--set", "seed=1")
    assert computed(printed) == ["fit", "rows", "report"] and sample.json("out/metrics.json")["rows"] == 12345
    assert hushtune.show_budget("sample-tables").epsilon_spent == 2


def test_a_colleague_without_the_vault_gets_the_same_rows(sample, command, tmp_path, monkeypatch):
    colleague = sample.clone(tmp_path / "clone", tmp_path / "no-vault")
    colleague.sh("dvc", "pull")
    (colleague.root / "out/rows.csv").unlink()
    colleague.drop_dvc().enter(monkeypatch)
    assert computed(command("run")) == ["rows"]
    assert (colleague.root / "out/rows.csv").read_bytes() == (sample.root / "out/rows.csv").read_bytes()


def test_a_key_follows_the_schemas_content_and_not_its_path(sample):
    text = (sample.root / "data/sample_table_schema.yaml").read_text()
    (sample.root / "moved.yaml").write_text(f"{text}# A comment\n")
    assert hushtune.plan(overrides={"data.schema": "moved.yaml", "federation.rounds": 3}).epsilon == 0
    (sample.root / "data/sample_table_schema.yaml").write_text(text.replace("max: 97", "max: 99"))
    assert hushtune.plan().epsilon == 2


@pytest.mark.full
def test_dvc_repro_sees_a_change_to_the_schemas_file(sample):
    schema = sample.root / "data/sample_table_schema.yaml"
    schema.write_text(f"{schema.read_text()}rules: [{{never: {{ward: surgery, sex: male}}}}]\n")
    sample.sh("dvc", "repro")
    pairs = {(row["ward"], row["sex"]) for row in pq.read_table(sample.root / "out/rows.parquet").to_pylist()}
    assert ("surgery", "female") in pairs and ("surgery", "male") not in pairs
    assert len(hushtune.show_budget("sample-tables").charges) == 1
    schema.write_text(schema.read_text().replace("max: 97", "max: 99"))
    sample.sh("dvc", "repro", "marginals")
    assert [charge["epsilon"] for charge in hushtune.show_budget("sample-tables").charges] == [2, 2]


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_the_flow_is_all_cached_and_has_the_pipelines_graph(sample, prefect):
    sample.sh("python", "flows/tables.py")
    prefect.check_graph(stages_of(), off=["schema"])
    pages = prefect.query("artifacts", flow_runs={"id": {"any_": [prefect.last_flow_run()["id"]]}})
    assert "AUC" in {page["key"]: page["data"] for page in pages}["rows"]
    assert sample.sh("git", "status", "--porcelain") == ""


def test_dvc_knows_what_each_stage_needs_and_writes(table):
    stages = YAML(typ="safe").load(table.root / "dvc.yaml")["stages"]
    assert list(stages) == ["ingest", "schema", "marginals", "fit", "rows", "report"]
    release = ["out/releases/marginals.safetensors", "out/releases/marginals.json"]
    model, rows = ["out/model.safetensors", "out/schema.yaml"], ["out/rows.csv", "out/rows.parquet"]
    report = ["out/metrics.json", "out/summary.json", "out/privacy.json", "out/report.html"]
    assert {name: entry.get("deps", []) for name, entry in stages.items()} == {
        "ingest": [],
        "schema": ["out/receipts/ingest.json"],
        "marginals": ["out/receipts/ingest.json", "out/schema"],
        "fit": release,
        "rows": model,
        "report": ["out/schema", *release, *rows, "hushtune.lock"],
    }
    outs = {
        "ingest": ["out/receipts/ingest.json"],
        "schema": ["out/schema"],
        "marginals": [*release, "out/receipts/marginals.json"],
        "fit": [*model, "out/receipts/fit.json"],
        "rows": [*rows, "out/receipts/rows.json"],
        "report": [*report, "out/receipts/report.json"],
    }
    for name, paths in outs.items():
        assert stages[name]["outs"] == [{path: {"persist": True}} for path in paths]
    params = {
        "ingest": "data.name data.private data.user_column data.schema data.target data.record_column "
        "privacy.unit federation.sites marginals.method marginals.workload",
        "schema": "data.schema data.holdout privacy estimate",
        "marginals": "data.schema data.target data.holdout privacy marginals federation.colluders "
        "federation.rounds federation.rate federation.local_steps federation.measured_by",
        "fit": "fit",
        "rows": "seed rows",
        "report": "seed data.public_test data.target marginals.workload rows.given",
    }
    for name, keys in params.items():
        assert set(stages[name]["params"]) == set(keys.split())
    # DVC does not watch the private table, or the schema's file with its rules.
    assert [name for name, entry in stages.items() if entry.get("always_changed")] == ["ingest", "rows"]


def test_a_new_workspace_states_the_defaults_but_for_the_samples_files():
    params = YAML(typ="safe").load(ROOT / "src/hushtune/pipelines/tables/workspace/params.yml")
    stated = {
        f"{section}.{key}" if key else section
        for section, inner in params.items()
        for key in (inner if isinstance(inner, dict) else [""])
    }
    assert set(list_keys(Settings)) - stated == {"compute.devices", "compute.requests", "compute.ray_private"}
    sample = {key: params["data"][key] for key in ("name", "private", "schema", "target", "public_test")}
    required = {"pipeline": "tables", "data": sample, "privacy": {"epsilon": 2}}
    assert Settings.model_validate(required) == Settings.model_validate(params)


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample_table.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text


def test_an_estimated_schema_is_charged_and_nothing_rare_or_active_gets_out(table, command):
    markup, formula = "<script>alert(1)</script>", "=cmd|x"
    rows = [{**row, "ward": markup if row["ward"] == "east" else formula} for row in stays(3001)]
    rows[0] |= {"ward": "Planted", "age": "987654321"}
    write_csv(table.root / "private/rows.csv", rows)
    printed = command("run", "--spend", "--set", "data.schema=null")
    assert computed(printed)[1:3] == ["schema", "marginals"]
    assert spent() == 2 and len(hushtune.show_budget(NAME).charges) == 1
    files = [path for path in table.root.rglob("*") if path.is_file() and "private" not in path.parts]
    assert not any(b"Planted" in path.read_bytes() or b"987654321" in path.read_bytes() for path in files)
    assert markup not in (page := (table.root / "out/report.html").read_text()) and "&lt;script" in page
    assert f'"\'{formula}"' in (table.root / "out/rows.csv").read_text()
    assert "names and order" in " ".join(table.json("out/privacy.json")["not_covered"])
    assert 0 < hushtune.plan(overrides={"data.schema": None, "marginals.model_mb": 1}).epsilon < 2
    shutil.copy(table.root / "out/schema.yaml", table.root)
    with warnings.catch_warnings():
        # The planted value is outside that schema, which the preflight may mention.
        warnings.simplefilter("ignore")
        assert hushtune.plan(overrides={"data.schema": "schema.yaml"}).epsilon == 2


def test_a_user_counts_once(table, command):
    rows = [row | {"user_id": f"u{number}"} for number, row in enumerate(stays(1000))]
    write_csv(table.root / "private/rows.csv", rows + [row | {"user_id": "busy"} for row in stays(2000, 1)])
    hushtune.open_budget("users", epsilon=8, delta=1e-5, unit="user")
    table.set({"data.name": "users", "privacy.unit": "user", "marginals.method": "independent"})
    command(*UNTIL)
    assert [m.counts.sum() for m in released(table).measurements] == [pytest.approx(1001, abs=50)] * 4


def kill_at_round(monkeypatch, number):
    """Once the round is drawn, and before the ledger has it."""
    add_round = Account.add_round

    def dying(self, part):
        if part.description["round"] == number:
            monkeypatch.setattr(Account, "add_round", add_round)
            raise KeyboardInterrupt
        add_round(self, part)

    monkeypatch.setattr(Account, "add_round", dying)


def stored_rounds():
    return [release for release in hushtune.show_budget(NAME).releases if "round" in release]


@pytest.mark.parametrize("method", METHODS)
def test_a_killed_run_keeps_its_rounds_and_pays_once(table, command, monkeypatch, method):
    table.set(METHODS[method])
    command("approve")
    kill_at_round(monkeypatch, 3)
    command("run", "--until", "marginals", status=130)
    before, sent = stored_rounds(), {path: path.read_bytes() for path in table.vault.rglob("*.sent")}
    assert len(before) == 2 and bool(sent) == ("data.private" in METHODS[method])
    assert "unfinished, 2 rounds" in command("budget", "show", NAME)
    command("vault", "purge", NAME)
    assert not list(table.vault.rglob("*.snapshot"))
    # Only an operator may copy a purged snapshot again.
    command("run", "--until", "marginals", status=3)
    command("approve")
    command("run", "--until", "marginals")
    assert spent() == 2 and stored_rounds()[:2] == before and len(stored_rounds()) > 2
    assert {path: path.read_bytes() for path in table.vault.rglob("*.sent")} == sent
    assert not any(facts["lost_sums"] for facts in released(table).facts.get("rounds", ()))
    command("vault", "purge", NAME)
    command("vault", "verify")
    assert not list(table.vault.rglob("*.sent"))
    if not sent:
        # After the four columns, and three beside the target, a tenth of each share pays for the pick.
        whole = table.json("out/releases/marginals.json")["events"][0]["noise_multiplier"]
        shares = [(whole / m.sigma) ** 2 for m in released(table).measurements]
        assert sum(shares[:7]) + sum(shares[7:]) / 0.9 == pytest.approx(1)


@pytest.mark.parametrize("method", ["aim", "flaim"])
def test_columns_may_change_places_before_a_resume(table, command, monkeypatch, method):
    table.set(METHODS[method])
    kill_at_round(monkeypatch, 3)
    command(*UNTIL, status=130)
    table.set({"data.schema": None})
    table.set({"data.schema": (schema := dict(reversed(SCHEMA.items())))})
    command("run", "--until", "marginals")
    exact, release = count_marginals(stays(3000), parse_schema(schema)), released(table)
    assert list(release.facts["schema"]) == list(schema) and spent() == 2
    assert all(abs(m.counts - exact[m.clique]).max() < 100 + 5 * m.sigma for m in release.measurements)


def test_only_the_operator_hears_whether_values_fit(table, command):
    table.set({"data.schema": SCHEMA | {"ward": SCHEMA["coin"]}})
    assert "ward" in command("plan", status=2) and "ward" in command("approve", status=2)
    assert "ward" not in command("run", status=3) + command("stage", "ingest", status=3)


def test_sites_may_share_neither_a_user_nor_a_file(table, command):
    hushtune.open_budget("users", epsilon=8, delta=1e-5, unit="user")
    for name in "ab":
        write_csv(table.root / f"private/months/{name}.csv", [row | {"user_id": "7"} for row in stays(9)])
    table.set(ACROSS_SITES | {"data.name": "users", "privacy.unit": "user", "data.private": "private/months"})
    assert "Sites a and b have a user in common" in command(*UNTIL, status=2)
    (table.root / "private/months/c.csv").hardlink_to(table.root / "private/months/b.csv")
    assert "Sites b and c share a file" in command("plan", status=2)


def test_a_second_budget_for_the_sites_rows_is_noticed(table, command):
    table.set(ACROSS_SITES)
    command(*UNTIL)
    hushtune.open_budget("second", epsilon=8, delta=1e-5, unit="record")
    (table.root / "hushtune.lock").unlink()
    assert "[second-budget]" in hushtune.plan(overrides={"data.name": "second"}).refusal
    command("vault", "purge", NAME)
    assert "[second-budget]" in hushtune.plan(overrides={"data.name": "second"}).refusal


def test_a_lost_round_is_not_drawn_again(table, command, monkeypatch, tmp_path):
    kill_at_round(monkeypatch, 3)
    command(*UNTIL, status=130)
    command("vault", "backup", tmp_path / "backup.zip", "--now")
    next(table.vault.rglob(f"{stored_rounds()[1]['id']}*")).unlink()
    assert "Round 2 of the marginals release is missing" in command(*UNTIL, status=3)
    command("vault", "restore", tmp_path / "backup.zip")
    command("run", "--until", "marginals")
    assert spent() == 2


def test_sites_run_to_a_report_and_a_restored_vault_still_knows_them(table, command, tmp_path):
    write_csv(table.root / "test.csv", stays(500, 9))
    table.set(ACROSS_SITES | {"data.public_test": "test.csv"})
    printed, metrics = command("run", "--spend"), table.json("out/metrics.json")
    assert metrics["federation"]["sites"] == 3 and f"{metrics['bytes_sent']:,}" in printed
    assert metrics["auc"] > 0.8 and metrics["bytes_sent"] > metrics["federation"]["bytes_from_sites"] > 0
    assert set(AMONG_SITES) <= set(table.json("out/privacy.json")["not_covered"])
    command("vault", "backup", tmp_path / "backup.zip")
    shutil.rmtree(table.vault)
    command("vault", "restore", tmp_path / "backup.zip")
    assert "changed" not in command("run") and spent() == 2


def test_a_changed_or_absent_site_leaves_the_run_on_its_snapshot(table, command):
    table.set(
        ACROSS_SITES | {"federation.sites": {name: {"file": f"{name}.csv"} for name in ("north", "west")}}
    )
    command(*UNTIL)
    write_csv(table.root / "private/sites/west.csv", stays(2000, 7))
    assert "has changed" not in command(*UNTIL) and "has changed" in command("plan")
    assert released(table).measurements[0].counts.sum() == pytest.approx(2000, abs=300)
    command("approve", "--refresh")
    command("run", "--until", "marginals")
    assert released(table).measurements[0].counts.sum() == pytest.approx(3000, abs=300)
    (table.root / "private/sites/west.csv").unlink()
    assert computed(command(*UNTIL)) == [] and charged() == 4


def test_going_from_one_site_to_many_and_back_pays_for_each_once(table, command):
    for method in ("aim", "distaim", "aim"):
        printed = command(
            *UNTIL, "--set", "data.private=private/sites", "--set", f"marginals.method={method}"
        )
        assert ("trusted aggregator" in printed) == (method == "distaim") and "changed" not in printed
    assert charged() == 4


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"data.target": "il"}, "Did you mean 'ill'"),
        ({"data.target": "il", "data.schema": None}, "no such column. To list them"),
        ({"marginals.workload": [["age", "wart"]]}, "Did you mean 'ward'"),
        ({"marginals.workload": [[]]}, "1 to 5 columns"),
        ({"data.schema": "nowhere.yaml"}, "no such file"),
        ({"data.schema": "private/rows.csv"}, "is the private file"),
        ({"data.schema": SCHEMA | {"height": SCHEMA["age"]}}, "no column 'height'"),
        ({"data.schema": SCHEMA | {"ward": SCHEMA["coin"]}}, "column 'ward' has many cells"),
        ({"data.public_test": "data/sample_table_test.csv"}, "no column 'coin'"),
        ({"data.public_test": "private/rows.csv"}, "is the private file"),
        (ACROSS_SITES | {"data.schema": None}, "common data.schema"),
        (ACROSS_SITES | {"data.schema": SCHEMA | {"ward": SCHEMA["coin"]}}, "column 'ward' has many cells"),
        (ACROSS_SITES | {"data.schema": SCHEMA | {"height": SCHEMA["age"]}}, "Site north"),
        (
            ACROSS_SITES
            | {"compute.ray": "auto", "federation.sites": HERE_AND_THERE, "federation.colluders": 0},
            "colluders to at least 1",
        ),
        (ACROSS_SITES | {"federation.sites": {"a": {"file": "east.csv"}}}, "Site a"),
        (ACROSS_SITES | {"federation.sites": {n: {"file": "west.csv"} for n in "ab"}}, "count twice"),
        (ACROSS_SITES | {"federation.sites": {"a": {"file": "west.csv", "node": "x"}}}, "needs compute.ray"),
        ({"federation.sites": {"a": {"file": "west.csv"}}}, "aim is for one site"),
    ],
)
def test_bad_input_names_its_cause_and_spends_nothing(table, command, no_noise, changes, cause):
    table.set(changes)
    assert cause in command("run", "--spend", status=2) and spent() == 0


@pytest.mark.parametrize("changes", [{}, ACROSS_SITES])
def test_a_samples_budget_takes_no_other_table(table, command, changes):
    hushtune.open_budget("sample-tables", epsilon=8, delta=1e-5)
    table.set(changes | {"data.name": "sample-tables"})
    assert "not the bundled sample" in command("run", status=3)


def test_a_missing_extra_is_named_before_the_charge(table, command, monkeypatch):
    monkeypatch.setattr("hushtune.base.extras.find_spec", lambda name: None)
    assert "hushtune[tables]" in command("run", "--spend", status=2) and spent() == 0


def test_check_counts_what_is_outside_the_schema(table, command):
    write_csv(table.root / "odd.csv", [*stays(5), {"age": "140", "ward": "East", "coin": "2", "ill": "no"}])
    lines = {line.split()[0]: line.split()[1:] for line in command("check", "odd.csv").splitlines() if line}
    assert "DO" in lines and lines["age"] == ["integer", "0", "1", "0"]
    assert lines["coin"][3:] == ["1", "'2'", "a", "bin", "at", "random"]
    assert "is for preference pairs" in command("score", "odd.csv", status=2)


def test_split_writes_private_files_and_overwrites_nothing(table, command):
    split = ("split", "private/rows.csv")
    assert "DO NOT SHARE" in command(
        *split, "private/study", "--sites", "12", "--by", "label", "--label", "ill"
    )
    files = sorted((table.root / "private/study").iterdir())
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert sorted(map(str, rows)) == sorted(map(str, stays(3000))) and files[0].name == "site-01.jsonl"
    assert "not an empty folder" in command(*split, "private/study", "--sites", "2", status=2)
    assert "published" in command(*split, "out/study", "--sites", "2", status=2)
    assert "needs --label" in command(*split, "private/more", "--sites", "2", "--by", "label", status=2)


def test_a_library_that_a_later_release_lacks_is_found_before_the_charge(table, command, monkeypatch):
    table.set({"data.schema": None})
    monkeypatch.setattr("hushtune.base.extras.is_installed", lambda extra: False)
    assert "[tables]" in command("run", "--spend", "--until", "schema", status=2)
    assert hushtune.show_budget(NAME).charges == []
