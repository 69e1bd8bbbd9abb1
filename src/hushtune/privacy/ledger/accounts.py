"""A data set's budget: its cap, its approvals, its charges, and the releases that they paid for."""

import getpass
import json
import math
import os
import re
import secrets
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json, random_id
from hushtune.privacy import composition
from hushtune.privacy.composition import Cost
from hushtune.privacy.ledger import database

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
UNITS = ("record", "user")
OPEN = "open"
_WAIVER = re.compile(r"(\S+) for (\w+), by (.*?): (.*)")
_CAP = re.compile(r"epsilon (?:\S+ to )?([^\s,]+), delta (?:\S+ to )?([^\s,:]+)")


@dataclass(frozen=True)
class Release:
    """The ledger's entry for one noisy result of a stage."""

    id: str
    key: str
    description: Json
    """Public facts: the stage, the mechanism's version, settings, parents and events."""
    charge: str | None = None
    """None until it is paid for."""
    sha256: str | None = None
    """None until its bytes are stored."""


@dataclass(frozen=True)
class Bill:
    """What a plan asks of the ledger. An approval covers one `digest`, once."""

    digest: str
    snapshot: str | None
    """None for a site that pays for its part in the run of another data set."""
    user_column: str | None
    epsilon: float
    delta: float
    releases: Sequence[Release]
    granted: bool = False
    """The operator approved it for this very process. That is never stored, so no later run inherits it."""
    advice: str = "hushtune approve"
    """The command that approves it."""
    batch: Json | None = None
    """For new units only: the charges that it is `apart_from`, those that it `adds_to`, and its `key`."""
    terms: str = ""
    """A digest of the settings alone, if a standing approval on those terms would be due to pay."""
    other_events: Sequence[Json] = ()
    """What it pays for besides releases."""
    reading: str = ""
    """A digest of the settings by which the run reads the file. An approval is for those alone."""

    def as_charge(self) -> Json:
        """Return the charge that paying the bill would enter, without an id."""
        events = [event for release in self.releases for event in release.description["events"]]
        events += self.other_events
        batch = {"batch": self.batch} if self.batch else {}
        return {"id": "", "epsilon": self.epsilon, "delta": self.delta, "events": events, **batch}


class Waiver(NamedTuple):
    """An operator's decision to go on despite a check, as the ledger's log holds it."""

    check: str
    scope: str
    by: str
    reason: str
    at: str

    @property
    def detail(self) -> str:
        """The text of the waiver's entry in the log."""
        return f"{self.check} for {self.scope}, by {self.by}: {self.reason}"


@dataclass(frozen=True)
class Budget:
    """A data set's cap and all that it has spent. Nothing in it comes from the private data."""

    name: str
    """The data set's name, as in `data.name`."""
    id: str
    """The data set's id in the ledger."""
    unit: str
    """What is protected: `user` or `record`."""
    user_column: str | None
    """Fixed by the first charge: epsilons for different kinds of user do not add up."""
    rule: str
    """The name of the rule by which the charges add up under the cap."""
    state: str
    """`open`, or the vault to which the data set has moved."""
    epsilon_cap: float
    """The most epsilon that the data set may spend."""
    delta_cap: float
    """The most delta that the data set may spend."""
    epsilon_spent: float
    """The epsilon of all charges together."""
    delta_spent: float
    """The delta at which `epsilon_spent` holds."""
    charges: list[Json]
    """Every charge, with its cost and its events."""
    releases: list[Json]
    """Every release that was charged."""
    log: list[Json]
    """The ledger's log, with each entry's time, action and detail."""
    mu_spent: float | None = None
    """The total as Gaussian DP, which holds but for a chance of `mu_slack`."""
    mu_slack: float = 0.0
    """The probability with which `mu_spent` may fail to hold."""

    def count_charges_before(self, action: str, detail: str = "") -> list[int]:
        """Count the charges before each entry of the log that has this action, and starts with `detail`."""
        counts, charges = [], 0
        for entry in self.log:
            if entry["action"] == action and entry["detail"].startswith(detail):
                counts.append(charges)
            if entry["action"] in ("charge", "reconcile"):
                charges += 1
        return counts

    @property
    def caps(self) -> list[Json]:
        """Every cap that the data set has had, with its day and the number of charges before it."""
        entries = [entry for entry in self.log if entry["action"] in ("open", "raise")]
        caps = []
        for entry, charges in zip(entries, [0, *self.count_charges_before("raise")], strict=True):
            found = _CAP.match(entry["detail"])
            assert found is not None
            cap = {"epsilon": float(found[1]), "delta": float(found[2])}
            caps.append(cap | {"set_at": entry["at"][:10], "after_charges": charges})
        return caps

    @property
    def moves(self) -> list[Json]:
        """The log's entries for each export to, and import from, another vault."""
        return [entry for entry in self.log if entry["action"] in ("export", "import")]

    @property
    def waivers(self) -> list[Waiver]:
        """Every waiver in the log, oldest first."""
        details = ((_WAIVER.fullmatch(e["detail"]), e["at"]) for e in self.log if e["action"] == "waive")
        return [Waiver._make([*found.groups(), at]) for found, at in details if found]


@dataclass(frozen=True)
class Account:
    """One data set's part of the ledger at `path`."""

    path: Path
    id: str
    name: str
    unit: str
    secret: str = field(repr=False)
    """Keys the fingerprints of snapshots."""

    @property
    def is_sample(self) -> bool:
        """Whether it is the budget of a bundled sample, which needs no approval."""
        return self.name.startswith("sample-")

    @property
    def is_unit_asked_for(self) -> bool:
        """Whether someone named the unit, and did not just take a workspace's."""
        return any(
            e["detail"].startswith(f"{self.unit}, asked") for e in self.budget().log if e["action"] == "unit"
        )

    def budget(self) -> Budget:
        """Read the cap, the charges, the releases and the log, and compute the totals."""
        with database.transaction(self.path) as db:
            row = self.row(db)
            charges = self._charges(db)
            releases = [_release_json(release) for release in self.rows(db, "releases")]
            entries = [
                {key: entry[key] for key in ("at", "action", "detail")} for entry in self.rows(db, "log")
            ]
        terms, cap = (self.unit, row["user_column"], row["rule"], row["state"]), _read_cap(row)
        spent, mu = composition.compute_total(charges, cap), composition.compute_total_mu(charges)
        return Budget(self.name, self.id, *terms, *cap, *spent, charges, releases, entries, *mu)

    def releases(self) -> list[Release]:
        """Read the entry of every release that was charged, oldest first."""
        with database.transaction(self.path) as db:
            rows = self.rows(db, "releases")
        return [
            Release(r["id"], r["key"], json.loads(r["description"]), r["charge"], r["sha256"]) for r in rows
        ]

    def approve(self, bill: Bill) -> None:
        """Record an approval of the bill. Raise `Refused` if it does not fit under the cap."""
        with database.transaction(self.path, write=True) as db:
            self._check_cap(db, bill)
            row = (bill.digest, self.id, bill.snapshot, bill.reading)
            db.execute("INSERT OR REPLACE INTO approvals VALUES (?, ?, ?, NULL, NULL, ?)", row)
            log(db, self.id, "approve", _describe_approval(bill))

    def has_approved(self, bill: Bill) -> bool:
        """Return whether an approval of this bill, or a standing one, would pay for it."""
        with database.transaction(self.path) as db:
            return self._has_approved(db, bill)

    def check_unit(self, unit: str, user_column: str | None) -> None:
        """Raise `Refused` unless the budget protects this unit, by this column of users."""
        if unit != self.unit:
            change = f"Or, as it has spent nothing: {self.opening_command}"
            if self.budget().charges:
                change = "The first charge fixed it."
            elif unit == "record" and self.is_unit_asked_for:
                change += " --unit record"
            raise Refused(
                f"privacy.unit is {unit}, but the budget of {self.name} protects each {self.unit}. Set "
                f"privacy.unit to {self.unit}. {change}"
            )
        self._check_user_column(self.budget().user_column, user_column)

    @property
    def opening_command(self) -> str:
        """The command that opens this budget with its present cap."""
        budget = self.budget()
        return (
            f"hushtune budget open {self.name} --epsilon {budget.epsilon_cap!r} --delta {budget.delta_cap!r}"
        )

    def _check_user_column(self, fixed: str | None, asked: str | None) -> None:
        """Raise `Refused` if the first charge fixed another column of users."""
        if fixed not in (None, asked):
            raise Refused(
                f"data.user_column is {asked!r}, but the budget of {self.name} protects the users in "
                f"{fixed!r}, and that is fixed. Set data.user_column to {fixed}."
            )

    def check_cap(self, bill: Bill, after: Sequence[Bill] = ()) -> None:
        """Raise `Refused` unless the bill fits under the cap, once those of `after` are paid too."""
        with database.transaction(self.path) as db:
            self._check_cap(db, bill, after)

    def check(self, bill: Bill) -> None:
        """Raise what `charge` would raise, and change nothing."""
        with database.transaction(self.path) as db:
            self._check_cap(db, bill)
            self._check_approval(db, bill)

    def charge(self, bill: Bill) -> None:
        """Check the cap, use up the approval and record the whole plan, in one transaction."""
        charge = random_id()
        with database.transaction(self.path, write=True) as db:
            rule = self._check_cap(db, bill)
            self._check_approval(db, bill)
            db.execute("DELETE FROM approvals WHERE plan = ?", (bill.digest,))
            if rule != self.row(db)["rule"] and self.rows(db, "charges"):
                log(db, self.id, "rule", f"from {self.row(db)['rule']} to {rule}")
            query = "UPDATE data_sets SET user_column = ?, rule = ? WHERE id = ?"
            db.execute(query, (bill.user_column, rule, self.id))
            # The day only: this is published, and the hour would tell how long embedding took.
            add_charge(
                db, self.id, bill.snapshot, bill.as_charge() | {"id": charge, "charged_at": now()[:10]}
            )
            add_releases(db, self.id, charge, bill.releases)
            if bill.granted and bill.snapshot:
                log(db, self.id, "approve", _describe_approval(bill))
            whom = ", new units" if bill.batch else ""
            log(db, self.id, "charge", f"epsilon {bill.epsilon}, delta {bill.delta}{whom}")

    def mark_stored(self, release: Release, sha256: str) -> None:
        """Record a release's digest. From then on it may leave the vault, and is never drawn again."""
        with database.transaction(self.path, write=True) as db:
            self.check_open(self.row(db))
            query = "UPDATE releases SET sha256 = ? WHERE id = ? AND sha256 IS NULL"
            if db.execute(query, (sha256, release.id)).rowcount != 1:
                raise Refused(f"Release {release.id} is not a charged release that awaits its result.")

    def add_round(self, part: Release) -> None:
        """Record a stored round of a release that is charged and not finished."""
        with database.transaction(self.path, write=True) as db:
            self.check_open(self.row(db))
            query = "SELECT 1 FROM releases WHERE id = ? AND charge = ? AND sha256 IS NULL"
            if not db.execute(query, (part.description["of"], part.charge)).fetchone():
                raise Refused(
                    f"Release {part.description['of']} is not a charged release that awaits a round."
                )
            row = (part.id, self.id, part.charge, part.key, json.dumps(part.description), part.sha256)
            db.execute("INSERT INTO releases VALUES (?, ?, ?, ?, ?, ?)", row)

    def row(self, db: sqlite3.Connection) -> sqlite3.Row:
        """Return the data set's row, with its caps and state, as the open transaction sees it."""
        return db.execute("SELECT * FROM data_sets WHERE id = ?", (self.id,)).fetchone()

    def check_open(self, row: sqlite3.Row) -> None:
        """Raise `Refused` if the data set has moved to another vault, or adds up by an unknown rule."""
        if row["state"] != OPEN:
            raise Refused(f"{self.name} was {row['state']}, and is closed here.")
        if row["rule"] not in composition.RULES:
            raise Refused(
                f"The budget of {self.name} adds up by {row['rule']}, unknown here. Upgrade hushtune."
            )

    def _check_cap(self, db: sqlite3.Connection, bill: Bill, after: Sequence[Bill] = ()) -> str:
        """Raise `Refused` unless the bill fits under the cap. Return the rule by which it fits."""
        row = self.row(db)
        self.check_open(row)
        if row["unit"] != self.unit:
            raise Refused(f"The unit of {self.name} was changed during this run. Run again.")
        self._check_user_column(row["user_column"], bill.user_column)
        cap, charges, new = _read_cap(row), self._charges(db), bill.as_charge()
        charges += [each.as_charge() | {"id": f"planned-{number}"} for number, each in enumerate(after)]
        rule = composition.choose_rule(charges or [new], cap)
        if composition.fits_under_cap([new], cap, composition.BASIC) and composition.fits_under_cap(
            [*charges, new], cap, rule
        ):
            return rule
        spent = composition.compute_total(charges, cap)
        raise Refused(
            f"This plan costs epsilon {bill.epsilon:g} at delta {bill.delta:g}, which is more than "
            f"{self.name} has left of its cap: epsilon {spent.epsilon:g} of {cap.epsilon:g} is spent, at "
            f"delta {spent.delta:g} of {cap.delta:g}. Lower privacy.epsilon or privacy.delta, go back to the "
            f"settings of a stored release (hushtune budget show {self.name}), or have the cap raised: "
            f"hushtune budget raise {self.name} --epsilon NEW --delta NEW --reason TEXT"
        )

    def _check_approval(self, db: sqlite3.Connection, bill: Bill) -> None:
        """Raise `Refused` unless the bill is approved, or needs no approval."""
        if not (self._has_approved(db, bill) or bill.granted or self.is_sample):
            raise self.build_unapproved_error(bill)

    def build_unapproved_error(self, bill: Bill) -> Refused:
        """Return the refusal of a bill that nobody has approved."""
        return Refused(
            f"This run would spend epsilon {bill.epsilon:g} of the budget of {self.name}, and that is "
            f"not approved. To see the plan and approve it: {bill.advice}"
        )

    def _has_approved(self, db: sqlite3.Connection, bill: Bill) -> bool:
        """Return whether the open transaction sees an approval that would pay for the bill."""
        return any(
            (row["plan"] == bill.digest and row["reading"] in (None, bill.reading))
            or (bill.terms and row["terms"] == bill.terms)
            for row in self.rows(db, "approvals")
        )

    def _charges(self, db: sqlite3.Connection) -> list[Json]:
        """Return the charges as they must be counted, oldest first."""
        return composition.recount([_charge_json(row) for row in self.rows(db, "charges")], self.unit)

    def rows(self, db: sqlite3.Connection, table: str) -> list[sqlite3.Row]:
        """Return the data set's rows in one of the ledger's tables, oldest first."""
        return db.execute(f"SELECT * FROM {table} WHERE data_set = ? ORDER BY rowid", (self.id,)).fetchall()


def list_accounts(path: Path) -> list[Account]:
    """Return the account of every data set in the ledger at `path`."""
    if not database.exists(path):
        return []
    with database.transaction(path) as db:
        rows = db.execute("SELECT * FROM data_sets ORDER BY rowid").fetchall()
    return [Account(path, row["id"], row["name"], row["unit"], row["secret"]) for row in rows]


def find_account(path: Path, name: str) -> Account | None:
    """Return the account of the data set with this name, or None."""
    return next((account for account in list_accounts(path) if account.name == name), None)


def open_account(path: Path, name: str, epsilon: float, delta: float, unit: str) -> Account:
    """Create a data set's budget with its cap. Asking again is harmless, but for another cap is refused."""
    check_terms(name, epsilon, delta, unit)
    database.create(path)
    with database.transaction(path, write=True) as db:
        row = (
            random_id(),
            name,
            unit,
            repr(epsilon),
            repr(delta),
            composition.FILTER,
            secrets.token_hex(32),
            OPEN,
        )
        if db.execute("INSERT OR IGNORE INTO data_sets VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", row).rowcount:
            log(db, row[0], "open", f"epsilon {epsilon}, delta {delta}, unit {unit}")
    account = find_account(path, name)
    assert account is not None
    budget = account.budget()
    if budget.state != OPEN:
        raise Refused(f"{name} was {budget.state}, and cannot be opened again here.")
    if (budget.epsilon_cap, budget.delta_cap) != (epsilon, delta) or (budget.charges and budget.unit != unit):
        raise Refused(
            f"{name} already has a budget (epsilon {budget.epsilon_cap:g}, delta {budget.delta_cap:g}, unit "
            f"{budget.unit}), and a budget is never reset. To see it: hushtune budget show {name}"
        )
    return account


def check_terms(name: str, epsilon: float, delta: float, unit: str) -> None:
    """Raise `BadInput` unless the name, cap and unit are valid for a budget."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise BadInput(f"{name!r} cannot name a data set: use up to 64 letters, digits, '.', '_' and '-'.")
    if not 0 < epsilon < math.inf:
        raise BadInput(f"epsilon must be a finite number above 0, not {epsilon}.")
    if not 0 < delta < 1:
        raise BadInput(f"delta must lie between 0 and 1, not {delta}.")
    if unit not in UNITS:
        raise BadInput(f"The unit must be 'record' or 'user', not {unit!r}.")


def log(db: sqlite3.Connection, data_set: str, action: str, detail: str) -> None:
    """Add an entry to the data set's log, in the open transaction."""
    db.execute("INSERT INTO log VALUES (?, ?, ?, ?)", (data_set, now(), action, detail))


def validate_reason(reason: str | None) -> str:
    """Return an operator's reason on one line, or raise `BadInput` if the log could not hold it."""
    try:
        return " ".join((reason or "").encode().decode().split())
    except UnicodeError:
        raise BadInput("The reason is not text in UTF-8. Check the terminal's encoding.") from None


def add_charge(db: sqlite3.Connection, data_set: str, snapshot: str | None, charge: Json) -> None:
    """Insert a charge into the ledger, in the open transaction and with no check."""
    cost = repr(float(charge["epsilon"])), repr(float(charge["delta"])), json.dumps(charge["events"])
    batch = json.dumps(charge["batch"]) if "batch" in charge else None
    row = (charge["id"], data_set, snapshot, *cost, charge["charged_at"], batch)
    db.execute("INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)


def add_releases(db: sqlite3.Connection, data_set: str, charge: str, releases: Sequence[Release]) -> None:
    """Insert the releases that a charge pays for, in the open transaction. None has a result yet."""
    rows = [(r.id, data_set, charge, r.key, json.dumps(r.description)) for r in releases]
    db.executemany("INSERT INTO releases VALUES (?, ?, ?, ?, ?, NULL)", rows)


def _read_cap(row: sqlite3.Row) -> Cost:
    """Return the cap in a data set's row."""
    return Cost(float(row["epsilon_cap"]), float(row["delta_cap"]))


def _charge_json(row: sqlite3.Row) -> Json:
    """Return a charge's row as it is published."""
    return {
        "id": row["id"],
        "charged_at": row["charged_at"],
        "epsilon": float(row["epsilon"]),
        "delta": float(row["delta"]),
        "events": json.loads(row["events"]),
        **({"batch": json.loads(row["batch"])} if row["batch"] else {}),
    }


def _release_json(row: sqlite3.Row) -> Json:
    """Return a release's row as it is published."""
    return {
        "id": row["id"],
        **json.loads(row["description"]),
        "charge": row["charge"],
        "sha256": row["sha256"],
    }


def get_operator() -> str:
    """Return the login of whoever runs this, through sudo too."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


def _describe_approval(bill: Bill) -> str:
    """Return the log's text for an approval of the bill."""
    return f"epsilon {bill.epsilon}, delta {bill.delta}, by {get_operator()}"


def now() -> str:
    """Return the present time in UTC, in ISO format."""
    return datetime.now(UTC).isoformat(timespec="seconds")
