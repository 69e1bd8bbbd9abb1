"""What cannot be made again, as one zip file: a ledger, its releases, and the records of removals."""

import json
import os
import re
import shutil
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import FORMAT, Json, check_format, make_folder, open_atomically
from hushtune.engine.preflight.public_inputs import PINS
from hushtune.operations import upkeep
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.vault import find_enclosing_tree, vault_home
from hushtune.privacy.ledger import database
from hushtune.privacy.ledger.accounts import NAME_PATTERN, Account, list_accounts

Removals = dict[str, list[str]]

_KEPT = ("releases/*.safetensors", PINS, "sites/*/secret", "sites/*/*.journal", "shelves/" + "?" * 64)
_REMOVALS = "removals.json"
_ID = "[0-9a-f]{32}"
_AT_A_SITE = rf"secret|{_ID}\.(snapshot|journal)|{_ID}-{_ID}\.sent|checkpoints/{_ID}/\d{{5}}-{_ID}"
_STORED = rf"(releases|snapshots)/{_ID}\.[a-z]+|sites/{_ID}/({_AT_A_SITE})|shelves/{_ID}{_ID}|{PINS}"
_MEMBER = re.compile(rf"ledger\.sqlite|removals\.json|data_sets/{_ID}/({_STORED})")


def check_target(archive: Path) -> None:
    """Raise `BadInput` unless an archive can be written at this path, outside any Git tree or workspace."""
    if archive.exists():
        raise BadInput(f"{archive} exists, and is not overwritten.")
    if not (archive.parent.is_dir() and os.access(archive.parent, os.W_OK)):
        raise BadInput(f"{archive.parent} is not a folder that can be written.")
    if tree := find_enclosing_tree(archive):
        raise BadInput(f"{archive} would hold private data, inside the Git tree or workspace {tree}.")


def write_archive(archive: Path, kind: str, ledger: Path, files: Iterable[Path], removals: Removals) -> None:
    """Write a zip file with a ledger, the records of removals, and `files`, which lie in the vault."""
    with (
        open_atomically(archive, mode=0o600) as file,
        zipfile.ZipFile(file, "w", strict_timestamps=False) as zipped,
    ):
        zipped.writestr("manifest.json", json.dumps({"format": FORMAT, "kind": kind}))
        zipped.writestr(_REMOVALS, json.dumps(removals))
        zipped.write(ledger, "ledger.sqlite")
        for path in files:
            zipped.write(path, path.relative_to(vault_home()).as_posix())


def list_lasting_files(account: Account) -> list[Path]:
    """Return the account's files that an archive keeps: its releases, pins, and what its sites need.

    No copy of a record is among them: an archive is beyond the reach of a purge. It warns of a lost release.
    """
    lost = upkeep.list_lost_releases(account)
    for path in lost:
        warnings.warn(f"{path} is missing or damaged, and is not in the archive.", stacklevel=2)
    return sorted(
        p for pattern in _KEPT for p in vault.account_folder(account).glob(pattern) if p not in lost
    )


def list_unfinished_files(account: Account) -> list[Path]:
    """Return the files that another vault needs to finish the paid releases. They include the records."""
    if not (runs := upkeep.list_unfinished_releases(account)):
        return []
    sent = (pattern for run in runs for pattern in (f"{run.id}-*.sent", f"checkpoints/{run.id}/{'?' * 38}"))
    patterns = ("snapshots/*.parquet", *(f"sites/*/{name}" for name in ("*.snapshot", *sent)))
    return sorted(path for pattern in patterns for path in vault.account_folder(account).glob(pattern))


def read_removals(ledger: Path) -> Removals:
    """Return the removed documents, by datastore, of the unpacked archive that `ledger` lies in."""
    path = ledger.with_name(_REMOVALS)
    removals: Removals = json.loads(path.read_bytes()) if path.exists() else {}
    if not all(re.fullmatch(NAME_PATTERN, name) for name in removals):
        raise BadInput("The archive's record of removals was not written by hushtune.")
    return removals


@contextmanager
def unpack_archive(archive: Path, kind: str) -> Iterator[Path]:
    """Unpack an archive of this kind into a scratch vault, check it, and yield the path of its ledger."""
    with vault.scratch_folder() as folder:
        manifest = _extract(archive, folder)
        if manifest.get("kind") != kind:
            raise BadInput(f"{archive} is a {manifest.get('kind')}, and this command takes a {kind}.")
        ledger = folder / "ledger.sqlite"
        if not database.exists(ledger) or database.find_damage(ledger):
            raise BadInput(f"The ledger in {archive} is missing or damaged.")
        if not all(re.fullmatch("[0-9a-f]{32}", account.id) for account in list_accounts(ledger)):
            raise BadInput(f"The ledger in {archive} was not written by hushtune.")
        yield ledger


def _extract(archive: Path, folder: Path) -> Json:
    """Extract those members of an archive that hushtune writes into `folder`, and return its manifest."""
    if not archive.is_file():
        raise BadInput(f"{archive} is not a file.")
    try:
        with zipfile.ZipFile(archive) as zipped:
            manifest: Json = json.loads(zipped.read("manifest.json"))
            check_format(manifest["format"], archive)
            for name in filter(_MEMBER.fullmatch, zipped.namelist()):
                make_folder((folder / name).parent)
                with zipped.open(name) as source, (folder / name).open("wb") as target:
                    shutil.copyfileobj(source, target)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError, NotImplementedError):
        raise BadInput(f"{archive} is damaged, or is not an archive of a vault.") from None
    return manifest
