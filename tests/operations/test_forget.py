"""`hushtune forget`: what goes, what stays, and that the person stays out."""

import shutil
import sys

import pytest
from helpers import NAME, ROOT, Site, new_charges, spent, verify_vault, votes, write_jsonl
from table_helpers import ACROSS_SITES, stays, write_csv
from toy_helpers import TO_MEAN

import hushtune
from hushtune.base.formats import read_parquet
from hushtune.privacy.boundary import erasure, snapshots, vault
from hushtune.privacy.ledger import inputs, marks

FORGET = ("forget", NAME, "--user", "Zoë-4711")
HERS = [
    {"user_id": "Zoë-4711", "prompt": "My locker is quince?", "chosen": "Yes, quince.", "rejected": "No."}
]


def traces(folder, *texts):
    """Parquet is compressed, so it is searched as rows."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    contents = {
        p: repr(read_parquet(p)).encode() if p.suffix == ".parquet" else p.read_bytes() for p in files
    }
    return [p.name for p, content in contents.items() if any(text.encode() in content for text in texts)]


def is_gone(site):
    return not traces(site.vault, "-4711", "quince")


def refresh(site, command, seed, *options):
    write_jsonl(site.private, votes(4, seed), "a")
    command("approve", "--refresh", *options)
    command(*TO_MEAN)


def pay_for_two_snapshots(site, last_release):
    """Pay for the file with her records in it, and again after it has grown."""
    for rows in (HERS, votes(4, seed=1)):
        write_jsonl(site.private, rows, "a")
        hushtune.approve(refresh=True)
        hushtune.run(until=last_release)


@pytest.fixture
def paid(toy):
    pay_for_two_snapshots(toy, "mean")
    (vault.account_folder(vault.require_account(NAME)) / "private.log").write_text("KeyError: quince")
    assert len(traces(toy.vault, "quince")) == 3
    return toy


def test_her_embeddings_go_too(site, command):
    pay_for_two_snapshots(site.drop_dvc(), "reward")
    assert list(site.vault.rglob("vectors/*")) and list(site.vault.rglob("intermediates/*"))
    command(*FORGET)
    assert is_gone(site) and not [*site.vault.rglob("vectors"), *site.vault.rglob("intermediates")]


def test_she_goes_from_every_copy_at_no_charge_and_stays_out_of_later_releases(paid, command):
    before = paid.releases(), spent(), paid.private.read_bytes(), paid.json("hushtune.lock")
    said = command("forget", NAME, "--user", " Zoe\u0308-4711")
    assert "releases that were already made stay" in said and "Your own files stay" in said
    assert is_gone(paid) and not list(paid.vault.rglob("intermediates"))
    account = vault.require_account(NAME)
    assert [
        len(snapshots.read_verified_records(account, each)) for each in snapshots.list_snapshots(account)
    ] == [60, 64]
    assert "--refresh" not in command(*TO_MEAN)
    command("vault", "verify")
    assert (paid.releases(), spent(), paid.private.read_bytes(), paid.json("hushtune.lock")) == before
    command(*TO_MEAN, "--spend", "--set", "privacy.epsilon=1")
    refresh(paid, command, 2)
    assert is_gone(paid) and not traces(paid.root / ".hushtune", "-4711")


def test_someone_who_is_forgotten_before_they_arrive_is_in_no_batch(toy_finished, command):
    command(*FORGET)
    write_jsonl(toy_finished.private, HERS, "a")
    refresh(toy_finished, command, 1, "--new-only")
    assert is_gone(toy_finished)


def test_only_a_terminal_learns_whether_the_id_was_there(paid, command, capsys, monkeypatch):
    assert command("forget", NAME, "--user", "nobody") == command(*FORGET)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for user, is_warned in (("user-0-1", False), ("user-0-l", True)):
        hushtune.cli.main(["forget", NAME, "--user", user])
        assert ("Check its spelling" in capsys.readouterr().err) == is_warned


def test_the_next_runs_log_does_not_tell_whether_she_was_there(paid, command, tmp_path, monkeypatch):
    refresh(paid, command, 2, "--new-only")
    printed = set()
    for user in ("Zoë-4711", "nobody"):
        paid.copy(tmp_path / user).enter(monkeypatch)
        command("forget", NAME, "--user", user)
        printed.add(command(*TO_MEAN))
    assert len(printed) == 1


def test_a_paid_plan_is_finished_without_her(paid, command):
    command("run", "--until", "histogram", "--spend", "--set", "privacy.epsilon=1")
    command(*FORGET)
    paid.private.unlink()
    assert not new_charges(command, *TO_MEAN, "--set", "privacy.epsilon=1") and is_gone(paid)


@pytest.mark.parametrize(
    ("owner", "step"),
    [(inputs, "set_content"), (snapshots, "store"), (erasure, "delete_caches"), (marks, "mark_erased")],
)
def test_after_a_kill_the_next_run_finishes_it(paid, command, capsys, monkeypatch, owner, step):
    def killed(*given):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(owner, step, killed)
        command(*FORGET, status=130)
    assert "cut short" in verify_vault(capsys)
    assert not new_charges(command, *TO_MEAN) and is_gone(paid)
    assert len(list(paid.vault.rglob("*.parquet"))) == 2
    command("vault", "verify")


@pytest.mark.parametrize("witness", ["a later backup", "the list beside it", "the workspace"])
def test_it_outlives_a_restore(paid, command, tmp_path, witness):
    if witness != "a later backup":
        command("vault", "backup", tmp_path / "backup.zip")
    command(*FORGET)
    if witness == "a later backup":
        command("vault", "backup", tmp_path / "backup.zip")
    if witness == "the workspace":
        (tmp_path / "backup.zip.forgotten").unlink()
    else:
        shutil.rmtree(paid.root / ".hushtune")
    shutil.rmtree(paid.vault)
    command("vault", "restore", tmp_path / "backup.zip")
    refresh(paid, command, 2)
    assert is_gone(paid) and traces(paid.vault, "user-2-0")


def test_it_goes_with_a_move(paid, command, tmp_path, monkeypatch):
    command("run", "--until", "histogram", "--spend", "--set", "privacy.epsilon=1")
    command(*FORGET)
    shutil.rmtree(paid.root / ".hushtune")
    new = Site(paid.root, tmp_path / "new").enter(monkeypatch)
    target = command("vault", "id").strip()
    with paid.entered():
        command("vault", "export", NAME, tmp_path / "moved.zip", "--to", target)
    command("vault", "import", tmp_path / "moved.zip")
    refresh(new, command, 2)
    assert is_gone(new) and "there too" in paid.sh("hushtune", *FORGET)


def test_a_backup_of_format_1_does_not_bring_her_records_back(tmp_path, monkeypatch, command):
    folder = ROOT / "tests/formats/1-tuned"
    stored = Site(folder / "workspace", folder / "vault").copy(tmp_path).enter(monkeypatch)
    stored.vault.chmod(0o700)
    (copy,) = stored.vault.rglob("*.parquet")
    user = read_parquet(copy)[0]["user"]
    command("forget", NAME, "--user", user)
    copy.write_bytes(b"damaged")
    command("vault", "restore", folder / "backup.zip")
    assert (rows := read_parquet(copy)) and user not in {row["user"] for row in rows}


def test_sites_on_this_machine_forget_her_too(new_table, any_size, tmp_path, monkeypatch, command):
    site = new_table.copy(tmp_path).enter(monkeypatch).drop_dvc()
    site.set(ACROSS_SITES | {"privacy.unit": "user", "marginals.method": "flaim", "federation.rounds": 1})
    for seed, name in enumerate(["north", "south", "west"]):
        rows = [row | {"user_id": f"{name}-{n}"} for n, row in enumerate(stays(300, seed))]
        write_csv(site.root / f"private/sites/{name}.csv", rows)
    hushtune.open_budget(NAME, epsilon=8, delta=1e-5)
    command("run", "--until", "marginals", "--spend")
    assert traces(site.vault, "south-299")
    command("forget", NAME, "--user", "south-299")
    assert not traces(site.vault, "south-299") and not new_charges(command, "run", "--until", "marginals")
    command("approve", "--refresh")
    command("run", "--until", "marginals")
    assert not traces(site.vault, "south-299") and traces(site.vault, "south-298")


def test_what_cannot_be_forgotten_says_what_to_do(table, command):
    assert "vault purge" in command(*FORGET, status=2)
    hushtune.open_budget("people", epsilon=1, delta=1e-6, unit="user")
    assert "--user" in command("forget", "people", "--user", " ", status=2)
    assert "hushtune budget open" in command("forget", "other", "--user", "7", status=3)


@pytest.mark.parametrize("obstacle", ["a workspace that cannot be written", "an empty list of backups"])
def test_nothing_beside_the_vault_stops_the_erasure(paid, command, obstacle):
    if obstacle == "an empty list of backups":
        (paid.vault / "backups.json").write_text("")
    else:
        # Modes do not bind root, whom a container's tests run as.
        shutil.rmtree(paid.root / ".hushtune")
        (paid.root / ".hushtune").write_text("")
    assert "Erased" not in command(*FORGET) and is_gone(paid)
