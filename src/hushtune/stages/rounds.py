"""The rounds of a release. Each is stored as a release, under the same charge, before anything uses it."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

from hushtune.data.tables import Arrays, arrays_bytes, arrays_from
from hushtune.errors import Refused
from hushtune.files import digest_of
from hushtune.privacy.ledger import Account, Release
from hushtune.stages import vault


class StoredRounds:
    def __init__(self, account: Account, whole: Release, on_stored: Callable[[], None]) -> None:
        self._account, self._whole, self._number = account, whole, 0
        self._on_stored = on_stored
        self._stored = {release.key: release for release in account.releases()}

    def next(self, draw: Callable[[], Arrays]) -> Arrays:
        self._number += 1
        key = digest_of([self._whole.id, self._number])
        path = vault.stored_path(self._account, "releases", f"{key[:32]}.safetensors")
        if key not in self._stored:
            content = arrays_bytes(draw())
            vault.store(path, content)
            self._account.add_round(self._release(key, content))
            self._on_stored()
            return arrays_from(content)
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self._stored[key].sha256:
            raise Refused(
                f"Round {self._number} of the {self._whole.description['stage']} release is missing or "
                f"damaged ({path}), and it is never drawn again for free. To get it back: hushtune vault "
                "restore BACKUP"
            )
        return arrays_from(content)

    def _release(self, key: str, content: bytes) -> Release:
        named = {name: self._whole.description[name] for name in ("stage", "mechanism")}
        # Its cost is among the events of the whole.
        facts = {**named, "round": self._number, "of": self._whole.id, "settings": {}, "events": []}
        sha256 = hashlib.sha256(content).hexdigest()
        return replace(self._whole, id=key[:32], key=key, description=facts, sha256=sha256)
