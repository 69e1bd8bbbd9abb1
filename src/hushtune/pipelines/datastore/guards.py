"""The checks that a store must pass before it answers a question."""

from hushtune.base.errors import Refused
from hushtune.engine import budgeted_data
from hushtune.engine.same_text import hash_text
from hushtune.engine.templates import template_folder
from hushtune.pipelines.datastore.documents import read_documents
from hushtune.pipelines.datastore.settings import Data
from hushtune.pipelines.datastore.store import Store


def check_only_sample(store: Store, data: Data) -> None:
    """Raise `Refused` if a store with a sample's name holds anything but the bundled documents.

    Every workspace with the sample can ask such a store.
    """
    if not data.name.startswith("sample-"):
        return
    bundled = read_documents(
        template_folder() / "data/sample_documents.jsonl", Data(name=data.name, private=".")
    )
    stored_digests = {entry.digest for entry in store.catalogue.iter_entries()}
    if stored_digests - {document.digest for document in bundled}:
        raise Refused(
            f"The store of {data.name} holds documents that are not the sample's. To empty it: hushtune "
            f"vault purge {data.name}"
        )


def check_no_budgeted_text(store: Store) -> None:
    """Raise `Refused` if the store holds a text of a data set that has a privacy budget.

    A budget may have been opened on the same texts after they were stored. A pass is recorded in the
    catalogue, so the texts are compared again only when the vault's budgets have changed.
    """
    budgets = budgeted_data.digest_budgets()
    if store.catalogue.get_fact("budgets") == budgets:
        return
    budgeted_data.log_comparison("a datastore")
    owners = budgeted_data.index_budgeted_texts()
    if owners:
        for entry in store.catalogue.iter_entries():
            if name := owners.get(hash_text(store.read_text(entry))):
                raise budgeted_data.unprotected_use_error(
                    f"The stored document {entry.id!r} is a text of {name}, which has"
                )
    store.catalogue.set_facts(budgets=budgets)
    store.commit()
