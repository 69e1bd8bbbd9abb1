"""Private records in what the settings declare public. Only an operator's command looks for them.

Whoever can edit a public input could ask, run by run, whether a guess is among the records. So the command
logs each comparison and pins the content that passed, and every other run uses pinned content alone.
"""

import hmac
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json, hash_json, make_folder
from hushtune.base.records import hash_records
from hushtune.base.settings import get_setting
from hushtune.engine.findings import PreflightFinding, PrivateData
from hushtune.engine.preflight import budgets
from hushtune.engine.preflight.quotes import holds_private_text
from hushtune.engine.preflight.shared_ids import shares_ids
from hushtune.engine.preflight.similarity import shares_table
from hushtune.engine.samples import is_as_bundled
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.checks import PUBLIC_INPUT
from hushtune.privacy.ledger import amendments
from hushtune.privacy.ledger.accounts import Account, get_operator
from hushtune.readers.sources import Source, list_local_files, resolve_source

PINS = "cleared"
_WAY_OUT = (
    "Replace all of it with data from another source. Waive this only if it was public first, as when raters "
    "voted on public prompts."
)
_SAME_PEOPLE = (
    "has ids that the private data has too, as when one export is split in two, and it is not protected. Set "
    "it to null, and judge by data.holdout where the pipeline has one. Waive this only if the two files "
    "number different people alike."
)


@dataclass(frozen=True)
class PublicInput:
    """The content of a setting that is declared public, such as a file of prompts."""

    key: str
    scope: str
    """A name for its content, which a waiver is tied to."""
    records: list[Json] = field(repr=False)
    source: Source | None

    @property
    def is_test(self) -> bool:
        """Whether it is a test set, whose texts are not published."""
        return self.key.endswith("public_test")


def read_inputs(workspace: Workspace, secret: str, needed: Collection[str] = ()) -> list[PublicInput]:
    """Read the public inputs. One that cannot be read is passed over, unless its setting is `needed`."""
    inputs = []
    for key, reader in workspace.pipeline.layout.public(workspace.settings, workspace.root).items():
        try:
            records = reader()
        except BadInput:
            if key in needed:
                raise
            continue
        # Keyed, since the content may turn out to be private.
        content = hash_json([key, hash_records(records)]).encode()
        scope = hmac.digest(secret.encode(), content, "sha256").hex()[:16]
        inputs.append(PublicInput(key, scope, records, _locate_input(workspace, key)))
    # What hushtune itself ships is public, whatever the records hold.
    return [each for each in inputs if not (each.source and is_as_bundled(each.source))]


def find_private_content(
    workspace: Workspace,
    inputs: Sequence[PublicInput],
    held: Sequence[PrivateData],
    with_budgets: bool = True,
) -> Iterator[PreflightFinding]:
    """Yield a finding for each public input that holds private text, rows or ids.

    Inputs are compared with the files in `held`, and with every budget's copies in the vault: rows that have
    left a file are private still. Without `with_budgets`, only with the files.
    """
    if not inputs:
        return
    for each in inputs:
        if isinstance(each.source, Path) and each.source.resolve().is_relative_to(workspace.root / "private"):
            yield PreflightFinding(
                PUBLIC_INPUT, f"{each.key} lies in private/, and is not protected. {_WAY_OUT}", each.scope
            )
    parts = budgets.with_their_union([data.records for data in held])
    compared = ", ".join(f"{each.key} {each.scope}" for each in inputs)
    accounts = vault.list_real_accounts() if with_budgets else []
    for account in accounts:
        amendments.append_to_log(
            account, "compare", f"{compared}, of {workspace.settings.data.name}, by {get_operator()}"
        )
        if account.name in workspace.settings.payers():
            parts += budgets.read_copies(account)
        else:
            copies = list(budgets.read_copies(account))
            yield from _find_shared(workspace, inputs, copies, f"records of {account.name}")
    yield from _find_shared(workspace, inputs, parts, "private records")
    for each in inputs:
        if each.is_test and each.source and shares_ids(workspace, each.source, held, parts):
            yield PreflightFinding(PUBLIC_INPUT, f"{each.key} {_SAME_PEOPLE}", each.scope)


def select_unpinned(
    workspace: Workspace, account: Account, inputs: Sequence[PublicInput]
) -> list[PublicInput]:
    """Return those of the inputs whose present content no operator has cleared for this data set."""
    path = vault.account_folder(account) / PINS
    marks = path.read_bytes().split() if path.exists() else []
    return [each for each in inputs if _compute_pin(workspace, each) not in marks]


def pin_inputs(workspace: Workspace, account: Account, inputs: Sequence[PublicInput]) -> None:
    """Record these inputs as cleared, so that later runs use them whatever the private file comes to hold."""
    make_folder(vault.account_folder(account))
    for each in select_unpinned(workspace, account, inputs):
        amendments.append_to_log(account, "pin", f"{each.key} {each.scope}, by {get_operator()}")
        with (vault.account_folder(account) / PINS).open("ab") as file:
            file.write(_compute_pin(workspace, each) + b"\n")


def require_pinned(workspace: Workspace, account: Account | None, needed: Collection[str] = ()) -> None:
    """Raise `Refused` if a public input has not been cleared. It reads no private data.

    `needed` are the settings whose files a stage is about to read, which it might read more leniently.
    A sample has nothing to protect, and a colleague has no private data to compare with.
    """
    if workspace.is_sample:
        return
    if account and select_unpinned(workspace, account, read_inputs(workspace, account.secret, needed)):
        raise Refused(
            "A public input is new or has changed, or the settings name another private file. Only an "
            f"operator may compare the two. To do so, at no cost: {workspace.command('approve', inputs=True)}"
        )
    is_owner = not workspace.read_lock_entry().get("budget_id") and any(
        map(list_local_files, workspace.all_private)
    )
    if account is None and is_owner and read_inputs(workspace, "", needed):
        name = workspace.settings.data.name
        raise Refused(
            f"No budget is open for {name}, so its public inputs have not been compared with it. Run "
            f"hushtune budget open {name} --epsilon 8 --delta 1e-5, and then: hushtune approve --inputs"
        )


def _compute_pin(workspace: Workspace, given: PublicInput) -> bytes:
    """Return a hash of a public input's content together with the names of the private files.

    Once the vault holds that hash, unattended runs may use the input without comparing it again.
    """
    return hash_json([given.scope, workspace.settings.private_names()]).encode()


def _find_shared(
    workspace: Workspace, inputs: Sequence[PublicInput], parts: Sequence[Sequence[Json]], whose: str
) -> Iterator[PreflightFinding]:
    """Yield a finding for each input that shares rows or text with any of the sets of records in `parts`."""
    for each in inputs:
        if workspace.pipeline.layout.is_table:
            is_shared = any(shares_table(each.records, part) for part in parts)
        else:
            # A test's texts are not published, and published splits do have a few texts in common.
            is_shared = holds_private_text(each.records, chain.from_iterable(parts), not each.is_test)
        if is_shared:
            text = f"{each.key} holds {whose}, or text from them, and it is not protected. {_WAY_OUT}"
            yield PreflightFinding(PUBLIC_INPUT, text, each.scope)


def _locate_input(workspace: Workspace, key: str) -> Source | None:
    """Return the file that a setting names in params.yaml, or None if it names none.

    It goes by what was written, since loading a workspace may put a file's content in place of its name.
    """
    name = get_setting(workspace.params, key)
    return resolve_source(name, workspace.root) if isinstance(name, str) else None
