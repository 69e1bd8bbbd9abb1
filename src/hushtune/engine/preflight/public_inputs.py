"""Private records in what the settings declare public. Such a file can change with no approval."""

import hmac
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from hushtune.base.errors import BadInput
from hushtune.base.files import Json, digest_of, make_folder
from hushtune.base.records import content_digest
from hushtune.base.settings import value_of
from hushtune.engine.findings import Finding, PrivateData
from hushtune.engine.preflight import budgets
from hushtune.engine.preflight.likeness import shares_table, shares_texts, texts_in
from hushtune.engine.preflight.samples import is_as_bundled, is_sample
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.checks import PUBLIC_INPUT
from hushtune.privacy.ledger.accounts import Account
from hushtune.readers.sources import Source, located

_CLEARED = "cleared"
_WAY_OUT = (
    "Replace all of it with data from another source. Waive this only if it was public first, as when raters "
    "voted on public prompts."
)


@dataclass(frozen=True)
class PublicInput:
    key: str
    scope: str
    """A name for its content, which a waiver is tied to."""
    records: list[Json] = field(repr=False)
    source: Source | None

    @property
    def is_bundled(self) -> bool:
        return self.source is not None and is_as_bundled(self.source)

    @property
    def is_test(self) -> bool:
        return self.key.endswith("public_test")


def read(workspace: Workspace, secret: str) -> list[PublicInput]:
    """One that cannot be read is left to its own stage, which says why."""
    inputs = []
    for key, reader in workspace.pipeline.preflight.public(workspace.settings, workspace.root).items():
        with suppress(BadInput):
            # Keyed, since the content may turn out to be private.
            content = digest_of([key, content_digest(records := reader())]).encode()
            scope = hmac.digest(secret.encode(), content, "sha256").hex()[:16]
            inputs.append(PublicInput(key, scope, records, _source_of(workspace, key)))
    # A sample's test comes from the same templates as its records, which people try under their own name.
    is_trial = _runs_sample(workspace)
    return [each for each in inputs if not ((each.is_test or is_trial) and each.is_bundled)]


def findings(
    workspace: Workspace, inputs: Sequence[PublicInput], held: Sequence[PrivateData]
) -> Iterator[Finding]:
    """Against the files, and every budget's copies in the vault: rows that have left are private still."""
    if not inputs:
        return
    for each in inputs:
        if isinstance(each.source, Path) and each.source.resolve().is_relative_to(workspace.root / "private"):
            yield Finding(
                PUBLIC_INPUT, f"{each.key} lies in private/, and is not protected. {_WAY_OUT}", each.scope
            )
    parts = budgets.with_their_union([] if _runs_sample(workspace) else [data.records for data in held])
    foreign = [each for each in inputs if not each.is_bundled]
    for account in vault.real_accounts():
        if account.name in workspace.settings.payers():
            parts += budgets.copies_of(account)
        elif foreign:
            yield from _shared(
                workspace, foreign, list(budgets.copies_of(account)), f"records of {account.name}"
            )
    yield from _shared(workspace, inputs, parts, "private records")


def uncleared(workspace: Workspace, account: Account, inputs: Sequence[PublicInput]) -> list[PublicInput]:
    path = vault.folder_of(account) / _CLEARED
    marks = path.read_bytes().split() if path.exists() else []
    return [each for each in inputs if _mark(workspace, each) not in marks]


def clear(workspace: Workspace, account: Account, inputs: Sequence[PublicInput]) -> None:
    """So a schedule does not stop when, one week, somebody types a public prompt."""
    make_folder(vault.folder_of(account))
    with (vault.folder_of(account) / _CLEARED).open("ab") as file:
        file.writelines(_mark(workspace, each) + b"\n" for each in uncleared(workspace, account, inputs))


def _runs_sample(workspace: Workspace) -> bool:
    return workspace.settings.data.name.startswith("sample-") and all(map(is_sample, workspace.all_private))


def _mark(workspace: Workspace, given: PublicInput) -> bytes:
    return digest_of([given.scope, workspace.settings.private_names()]).encode()


def _shared(
    workspace: Workspace, inputs: Sequence[PublicInput], parts: Sequence[Sequence[Json]], whose: str
) -> Iterator[Finding]:
    is_table = workspace.pipeline.preflight.is_table
    texts = None if is_table else texts_in(chain.from_iterable(parts))
    for each in inputs:
        if texts is None:
            is_shared = any(shares_table(each.records, part) for part in parts)
        else:
            # A test's texts are not published, and published splits do have a few texts in common.
            is_shared = shares_texts(texts_in(each.records).own, texts, one_is_enough=not each.is_test)
        if is_shared:
            text = f"{each.key} holds {whose}, or text from them, and it is not protected. {_WAY_OUT}"
            yield Finding(PUBLIC_INPUT, text, each.scope)


def _source_of(workspace: Workspace, key: str) -> Source | None:
    """As it was written, since loading a workspace may put a file's content in place of its name."""
    name = value_of(workspace.params, key)
    return located(name, workspace.root) if isinstance(name, str) else None
