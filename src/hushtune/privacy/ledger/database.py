"""The ledger's SQLite file: its tables, its format version and its transactions."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hushtune.base.errors import HushtuneError, Refused
from hushtune.base.files import check_format, hash_json, random_id

# Epsilons and deltas are decimal text, so that charges add up to a cap exactly.
TABLES = (
    "CREATE TABLE vault (id TEXT NOT NULL, restored INTEGER NOT NULL)",
    """CREATE TABLE data_sets (
        id TEXT PRIMARY KEY, name TEXT NOT NULL UNIQUE, unit TEXT NOT NULL, epsilon_cap TEXT NOT NULL,
        delta_cap TEXT NOT NULL, rule TEXT NOT NULL, secret TEXT NOT NULL, state TEXT NOT NULL,
        user_column TEXT)""",
    """CREATE TABLE snapshots (
        id TEXT PRIMARY KEY, data_set TEXT NOT NULL REFERENCES data_sets, fingerprint TEXT NOT NULL,
        UNIQUE (data_set, fingerprint))""",
    """CREATE TABLE models (
        data_set TEXT NOT NULL REFERENCES data_sets, name TEXT NOT NULL, revision TEXT NOT NULL,
        PRIMARY KEY (data_set, name))""",
    """CREATE TABLE approvals (
        plan TEXT PRIMARY KEY, data_set TEXT NOT NULL REFERENCES data_sets,
        snapshot TEXT NOT NULL REFERENCES snapshots)""",
    """CREATE TABLE charges (
        id TEXT PRIMARY KEY, data_set TEXT NOT NULL REFERENCES data_sets,
        snapshot TEXT REFERENCES snapshots, epsilon TEXT NOT NULL, delta TEXT NOT NULL,
        events TEXT NOT NULL, charged_at TEXT NOT NULL)""",
    """CREATE TABLE releases (
        id TEXT PRIMARY KEY, data_set TEXT NOT NULL REFERENCES data_sets,
        charge TEXT NOT NULL REFERENCES charges, key TEXT NOT NULL UNIQUE, description TEXT NOT NULL,
        sha256 TEXT)""",
    """CREATE TABLE log (
        data_set TEXT NOT NULL REFERENCES data_sets, at TEXT NOT NULL, action TEXT NOT NULL,
        detail TEXT NOT NULL)""",
)
VERSION = 3
# A new ledger is made as version 1 was, and migrated, so that all ledgers are alike.
_TO_VERSION_2 = (
    "ALTER TABLE charges ADD COLUMN batch TEXT",
    "ALTER TABLE snapshots ADD COLUMN content TEXT",
    "ALTER TABLE snapshots ADD COLUMN batch TEXT",
    "ALTER TABLE approvals ADD COLUMN terms TEXT",
    "ALTER TABLE approvals ADD COLUMN days INTEGER",
    """CREATE TABLE units (
        snapshot TEXT PRIMARY KEY REFERENCES snapshots, data_set TEXT NOT NULL REFERENCES data_sets,
        marks BLOB NOT NULL, sha256 TEXT NOT NULL)""",
    """CREATE TABLE forgotten (
        data_set TEXT NOT NULL, mark BLOB NOT NULL, erased INTEGER NOT NULL, PRIMARY KEY (data_set, mark))""",
    "PRAGMA user_version = 2",
)
_TO_VERSION_3 = (
    "ALTER TABLE snapshots ADD COLUMN key TEXT",
    "ALTER TABLE snapshots ADD COLUMN replaces TEXT",
    "ALTER TABLE units ADD COLUMN id_digests BLOB",
    "ALTER TABLE approvals ADD COLUMN reading TEXT",
    # Version 2 knew a user by id, and a record only by its content.
    "UPDATE snapshots SET key = 'user' WHERE data_set IN (SELECT id FROM data_sets WHERE unit = 'user')",
    # It also had one chain for each data set.
    """UPDATE snapshots SET replaces = (
        SELECT earlier.id FROM snapshots AS earlier JOIN charges ON charges.snapshot = earlier.id
        WHERE earlier.data_set = snapshots.data_set AND earlier.rowid < snapshots.rowid
        ORDER BY earlier.rowid DESC LIMIT 1) WHERE batch IS NULL""",
    "UPDATE snapshots SET batch = json_remove(batch, '$.after') WHERE batch IS NOT NULL",
    "PRAGMA user_version = 3",
)
_MIGRATIONS = {1: _TO_VERSION_2, 2: _TO_VERSION_3}


@contextmanager
def transaction(path: Path, write: bool = False) -> Iterator[sqlite3.Connection]:
    """Open the ledger, migrate it if need be, and yield a transaction that commits on leaving.

    Writers take turns, so what one reads still holds when it commits.
    """
    try:
        with closing(sqlite3.connect(path, timeout=120, isolation_level=None)) as db:
            db.row_factory = sqlite3.Row
            # EXTRA also syncs the journal's removal, so a power cut cannot undo a committed charge.
            db.execute("PRAGMA synchronous = EXTRA")
            # On macOS a plain sync stops at the drive's cache.
            db.execute("PRAGMA fullfsync = ON")
            db.execute("PRAGMA foreign_keys = ON")
            db.execute("BEGIN IMMEDIATE" if write or _version(db) in _MIGRATIONS else "BEGIN")
            check_format(_version(db), path, VERSION)
            _migrate(db)
            yield db
            db.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise HushtuneError(f"The ledger {path} cannot be written ({error}). Is the disk full?") from None
        raise Refused(f"The ledger {path} cannot be used: {error}. See: hushtune vault verify") from None


def create(path: Path) -> None:
    """Create an empty ledger, unless there is one."""
    with transaction(path, write=True) as db:
        if _version(db) == 0:
            for table in TABLES:
                db.execute(table)
            db.execute("INSERT INTO vault VALUES (?, 0)", (_with_check_digits(random_id()[:16]),))
            db.execute("PRAGMA user_version = 1")
            _migrate(db)
    path.chmod(0o600)


def _migrate(db: sqlite3.Connection) -> None:
    """Bring the ledger's tables up to the present format."""
    while changes := _MIGRATIONS.get(_version(db)):
        for change in changes:
            db.execute(change)


def exists(path: Path) -> bool:
    """Return whether there is a ledger at `path`."""
    if not path.is_file():
        return False
    with transaction(path) as db:
        return _version(db) > 0


def find_damage(path: Path) -> str | None:
    """Return what SQLite's checks find wrong with the ledger, or None."""
    with transaction(path) as db:
        if (verdict := db.execute("PRAGMA integrity_check").fetchone()[0]) != "ok":
            return " ".join(verdict.split())
        return (
            "a row refers to one that is gone" if db.execute("PRAGMA foreign_key_check").fetchone() else None
        )


def copy(path: Path, target: Path) -> None:
    """Write a consistent copy of the ledger to `target`."""
    # SQLite cannot copy from within the transaction that migrates.
    exists(path)
    with transaction(path) as db, closing(sqlite3.connect(target)) as other:
        db.backup(other)


def read_vault_id(path: Path) -> str:
    """Return the id of the vault whose ledger is at `path`."""
    with transaction(path) as db:
        return query_vault_id(db)


def query_vault_id(db: sqlite3.Connection) -> str:
    """Return the vault's id, in an open transaction."""
    return str(db.execute("SELECT id FROM vault").fetchone()[0])


def is_vault_id(text: str) -> bool:
    """Return whether the text is a vault's id, going by its check digits.

    A data set that was moved to a mistyped id could never be opened again.
    """
    return text == _with_check_digits(text[:16])


def _with_check_digits(body: str) -> str:
    """Return an id with the digits that show a typing mistake."""
    return f"{body}-{hash_json(body)[:6]}"


def _version(db: sqlite3.Connection) -> int:
    """Return the ledger's format version, which is 0 for an empty file."""
    return int(db.execute("PRAGMA user_version").fetchone()[0])
