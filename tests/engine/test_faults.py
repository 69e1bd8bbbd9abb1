"""Kills, full disks and races. Each faulty run is a real process, forked from this one."""

import errno
import hashlib
import io
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from helpers import NAME, Site, spent
from toy_helpers import RELEASES

import hushtune
from hushtune import cli
from hushtune.operations import upkeep
from hushtune.privacy.accounting import calibrate_events
from hushtune.privacy.boundary import vault
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import Bill, Release

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def approved(toy):
    """Measured and approved, so that the next step is the charge."""
    hushtune.approve()
    hushtune.run(until="measure")
    return toy


def release_all():
    return next((status for name in RELEASES if (status := cli.main(["stage", name]))), 0)


def start(work):
    def child():
        try:
            os._exit(work())
        finally:
            # A traceback would otherwise end with 1, as a clean error does.
            os._exit(99)

    process = FORK.Process(target=child)
    process.start()
    return process


def exit_status(process):
    process.join(300)
    return process.exitcode


def with_fault_at(step, fault):
    """Steps are the moments before and after each sync, rename and ledger commit."""
    counter, transaction = itertools.count(1), database.transaction

    def tick():
        if next(counter) == step:
            fault()

    def ticking(function):
        def call(*arguments):
            tick()
            return function(*arguments)

        return call

    @contextmanager
    def ticking_transaction(path, write=False):
        with transaction(path, write) as db:
            yield db
            if write:
                tick()
        if write:
            tick()

    os.fsync, Path.replace, database.transaction = (
        ticking(os.fsync),
        ticking(Path.replace),
        ticking_transaction,
    )
    return release_all()


def exported(site):
    """Whatever reached out/releases, half-written files included."""
    return {path.read_bytes() for path in (site.root / "out/releases").glob("*safetensors*")}


def check_recovery(site):
    budget, before = hushtune.show_budget(NAME), exported(site)
    assert budget.epsilon_spent in (0, 2)
    assert {hashlib.sha256(content).hexdigest() for content in before} <= {
        r["sha256"] for r in budget.releases
    }
    assert release_all() == 0
    budget = hushtune.show_budget(NAME)
    assert (budget.epsilon_spent, len(budget.charges), len(budget.releases)) == (2, 1, 3)
    assert before <= exported(site) and len(site.releases()) == 6


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(("fault", "status"), [(kill, -signal.SIGKILL), (fill_disk, 1)])
def test_a_fault_at_every_step_from_charge_to_export(approved, tmp_path, monkeypatch, fault, status):
    states = set()
    for step in itertools.count(1):
        toy = approved.copy(tmp_path / "attempt").enter(monkeypatch)
        result = exit_status(start(lambda step=step: with_fault_at(step, fault)))
        if result == 0:
            break
        assert result == status
        states.add((spent(), sum(bool(r["sha256"]) for r in hushtune.show_budget(NAME).releases)))
        check_recovery(toy)
        monkeypatch.chdir(tmp_path)
        shutil.rmtree(tmp_path / "attempt")
    assert states == {(0, 0), (2, 0), (2, 1), (2, 2), (2, 3)} and step > 40


@pytest.mark.parametrize("room", [0, 5_000, 40_000, 60_000])
def test_writes_that_the_system_really_refuses(approved, room):
    def cramped():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        # The limit would also stop the message, where pytest captures output in a file.
        sys.stdout = sys.stderr = io.StringIO()
        return release_all()

    assert exit_status(start(cramped)) == 1
    check_recovery(approved)


def test_a_killed_spend_leaves_no_approval_for_a_schedule(approved, command, monkeypatch):
    approved.set({"privacy.epsilon": 1})

    def killed_at_the_charge():
        monkeypatch.setattr("hushtune.privacy.ledger.accounts.Account.charge", lambda *_: kill())
        return cli.main(["run", "--spend"])

    assert exit_status(start(killed_at_the_charge)) == -signal.SIGKILL
    assert "hushtune approve" in command("stage", "histogram", status=3) and spent() == 0


def race(works):
    barrier = FORK.Barrier(len(works))

    def ready(work):
        barrier.wait()
        return work()

    return [exit_status(process) for process in [start(lambda work=work: ready(work)) for work in works]]


def colleagues(site, tmp_path):
    return [Site(Path(shutil.copytree(site.root, tmp_path / f"desk-{n}")), site.vault) for n in range(8)]


def at(desk):
    return lambda: os.chdir(desk.root) or release_all()


@pytest.mark.parametrize("one_workspace", [False, True])
def test_eight_race_for_one_release(approved, tmp_path, one_workspace):
    desks = [approved] * 8 if one_workspace else colleagues(approved, tmp_path)
    assert race([at(desk) for desk in desks]) == [0] * 8
    assert spent() == 2 and all(desk.releases() == desks[0].releases() for desk in desks)
    assert upkeep.verify() == []


def test_eight_race_for_the_last_of_the_budget(approved, tmp_path):
    desks = colleagues(approved, tmp_path)
    for number, desk in enumerate(desks):
        desk.set({"privacy.epsilon": 7, "histogram.bins": 2 + number})
        hushtune.approve(desk.root)
    statuses = race([at(desk) for desk in desks])
    assert sorted(statuses) == [0] + [3] * 7 and spent() == 7
    assert [bool(exported(desk)) for desk in desks] == [status == 0 for status in statuses]


def test_the_ledger_keeps_the_cap_even_without_the_vaults_lock(approved):
    account, snapshot = vault.require_account(NAME), approved.json("out/receipts/ingest.json")["id"]
    events = [event.to_json() for event in calibrate_events(lambda m: [GaussianEvent("sum", m)], 5, 1e-6)]
    bills = [
        Bill(f"{n}", snapshot, "user_id", 5, 1e-6, [Release(f"{n}", f"{n}", {"events": events})])
        for n in range(8)
    ]
    for bill in bills:
        account.approve(bill)

    def charge(bill):
        try:
            account.charge(bill)
        except hushtune.Refused:
            return 3
        return 0

    assert sorted(race([lambda bill=bill: charge(bill) for bill in bills])) == [0] * 2 + [3] * 6
    assert spent() == pytest.approx(7.25, abs=0.1)


def test_a_mechanism_that_skips_its_noise_releases_nothing(approved, command, monkeypatch):
    monkeypatch.setattr("toy_pipeline.pipeline.release_histogram", lambda job: job.inputs["measure"])
    command("stage", "histogram", status=1)
    assert spent() == 2 and not exported(approved) and not list(approved.vault.rglob("releases/*"))


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-1] + b"\xff")]
)
def test_a_lost_release_is_never_redrawn(toy_finished, command, no_noise, harm):
    (path,) = toy_finished.vault.rglob(f"{toy_finished.json('out/releases/count.json')['id']}.safetensors")
    harm(path)
    for arguments in ([], ["--set", "mean.steps=50"]):
        assert "never drawn again" in command("run", "--spend", *arguments, status=3)
    assert "never drawn again" in hushtune.plan().refusal and spent() == 2
    shutil.copyfile(toy_finished.root / "out/releases/count.safetensors", path)
    command("run")


@pytest.mark.parametrize("store", ["snapshots", "intermediates"])
def test_damaged_private_files_are_made_again_for_free(approved, store, command):
    for path in approved.vault.rglob("intermediates/*"):
        path.write_bytes(b"damaged")
    for path in approved.vault.rglob(f"{store}/*"):
        path.write_bytes(b"damaged")
    if store == "snapshots":
        assert command("stage", "histogram", status=3).endswith("Run: hushtune approve\n")
        command("approve")
    assert release_all() == 0 and spent() == 2 and upkeep.verify() == []


def test_a_damaged_or_deleted_ledger_starts_no_new_budget(toy_finished, command, no_noise):
    ledger, arguments = toy_finished.vault / "ledger.sqlite", ("run", "--spend", "--set", "privacy.epsilon=1")
    ledger.write_bytes(b"damaged" * 1000)
    assert "cannot be used" in command(*arguments, status=3)
    ledger.unlink()
    command("budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
    assert "Another ledger" in command(*arguments, status=3)


def test_a_newer_ledger_is_refused_untouched(toy_finished, command, no_noise):
    ledger = toy_finished.vault / "ledger.sqlite"
    sqlite3.connect(ledger, isolation_level=None).execute("PRAGMA user_version = 99").connection.close()
    before = ledger.read_bytes()
    for arguments in (
        "run",
        f"budget show {NAME}",
        "budget open new --epsilon 1 --delta 1e-6",
        "vault verify",
    ):
        assert "format 99" in command(*arguments.split(), status=3)
    assert ledger.read_bytes() == before


@pytest.mark.parametrize("name", ["hushtune.lock", "out/receipts/scores.json"])
def test_a_newer_workspace_file_is_refused_untouched(toy_finished, command, name):
    path = toy_finished.root / name
    path.write_text(newer := path.read_text().replace('"format": 1', '"format": 99'))
    assert "format 99" in command("run", status=3)
    assert path.read_text() == newer
