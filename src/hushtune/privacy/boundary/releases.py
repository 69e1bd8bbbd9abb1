"""A release is drawn under its charge and stored before anything uses it. It is never drawn again."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.errors import Refused
from hushtune.base.files import Json, hash_json, hash_path
from hushtune.base.formats import decode_arrays, encode_arrays
from hushtune.privacy.boundary import id_check, snapshots, vault
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger import inputs
from hushtune.privacy.ledger.accounts import Account, Release
from hushtune.privacy.mechanisms.gaussian import Gaussian, spending
from hushtune.privacy.noise import Noise


def is_intact(account: Account, release: Release) -> bool:
    """Return whether the vault's copy of the release has the digest that the ledger holds."""
    path = release_path(account, release)
    return path.is_file() and hash_path(path) == release.sha256


def read_stored_bytes(account: Account, release: Release) -> bytes:
    """Return a stored release. Raise `Refused` if it is missing or damaged."""
    path, stage = release_path(account, release), release.description["stage"]
    if not is_intact(account, release):
        raise Refused(
            f"The stored {stage} release is missing or damaged, and it is never drawn again for free. Copy a "
            f"workspace's {stage}.safetensors, from out/, to {path}, or: hushtune vault restore BACKUP"
        )
    return path.read_bytes()


def release_path(account: Account, release: Release) -> Path:
    """Return where the vault keeps a release."""
    return vault.stored_path(account, "releases", f"{release.id}.safetensors")


def draw(account: Account, release: Release, compute: Callable[[dict[str, Gaussian]], Arrays]) -> Release:
    """Run `compute` with the noise that the ledger has charged for, and store the result as the release.

    Only a release that is marked as stored can be read, so a kill before that shows nothing.
    """

    def stored() -> str:
        content = encode_arrays(spending(parse_events(release), Noise(), compute))
        vault.store(release_path(account, release), content)
        return hashlib.sha256(content).hexdigest()

    sha256 = run_guarded(account, release.description["stage"], stored)
    account.mark_stored(release, sha256)
    return replace(release, sha256=sha256)


def build_excerpt(account: Account, release: Release) -> Json:
    """Return what the ledger says of the release. It is published beside it, and never changes."""
    budget = account.budget()
    data_set = {"name": budget.name, "budget_id": budget.id, "unit": budget.unit}
    snapshot = snapshots.find(account, inputs.read_charged_snapshots(account)[release.charge or ""])
    key = (snapshot and snapshot.key) or ""
    record_column = {"record_column": key.removeprefix("record:")} if key.startswith("record:") else {}
    charges, earlier = (
        {charge["id"]: charge for charge in budget.charges},
        _list_earlier_releases(account, release),
    )
    # That a scheduled batch was drawn at all shows what the noisy check of ids answered.
    before = budget.charges[: list(charges).index(release.charge)] if earlier else []
    checks = [charge for charge in before if any(e["name"] == id_check.EVENT for e in charge["events"])]
    return {
        "id": release.id,
        **release.description,
        "sha256": release.sha256,
        "data_set": data_set | {"user_column": budget.user_column} | record_column,
        "charge": charges[release.charge],
        **({"earlier_charges": [charges[each.charge] for each in earlier]} if earlier else {}),
        **({"checks": checks} if checks else {}),
    }


def _list_earlier_releases(account: Account, release: Release) -> list[Release]:
    """Return the releases that a batch's release was merged with, oldest first."""
    by_id, earlier = {each.id: each for each in account.releases()}, []
    while "follows" in release.description:
        release = by_id[release.description["follows"]]
        earlier.append(release)
    return earlier[::-1]


class StoredRounds:
    """The rounds of a release. Each is stored under the same charge before anything uses it."""

    def __init__(self, account: Account, whole: Release, on_stored: Callable[[], None]) -> None:
        self._account, self._whole, self._number = account, whole, 0
        self._on_stored = on_stored
        self._stored = {release.key: release for release in account.releases()}

    def next(self, draw: Callable[[], Arrays]) -> Arrays:
        """Return the next round as it was stored, or else draw and store it first."""
        self._number += 1
        key = hash_json([self._whole.id, self._number])
        path = vault.stored_path(self._account, "releases", f"{key[:32]}.safetensors")
        if key not in self._stored:
            content = encode_arrays(draw())
            vault.store(path, content)
            self._account.add_round(self._release(key, content))
            self._on_stored()
            return decode_arrays(content)
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self._stored[key].sha256:
            raise Refused(
                f"Round {self._number} of the {self._whole.description['stage']} release is missing or "
                f"damaged ({path}), and it is never drawn again for free. To get it back: hushtune vault "
                "restore BACKUP"
            )
        return decode_arrays(content)

    def _release(self, key: str, content: bytes) -> Release:
        """Return the ledger's entry for the present round."""
        named = {name: self._whole.description[name] for name in ("stage", "mechanism")}
        # Its cost is among the events of the whole.
        facts = {**named, "round": self._number, "of": self._whole.id, "settings": {}, "events": []}
        sha256 = hashlib.sha256(content).hexdigest()
        return replace(self._whole, id=key[:32], key=key, description=facts, sha256=sha256)


def parse_events(release: Release) -> list[GaussianEvent]:
    """Return the events that a release was charged for."""
    return [GaussianEvent.from_json(event) for event in release.description["events"]]
