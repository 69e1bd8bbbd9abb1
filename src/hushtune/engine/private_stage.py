"""Running a private stage. Its result, such as embeddings, never leaves the vault."""

import hmac
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.cache import Cache
from hushtune.base.context import Context, activate
from hushtune.base.errors import BadInput
from hushtune.base.files import hash_json, open_atomically
from hushtune.base.formats import map_arrays, write_arrays
from hushtune.base.ray_cluster import open_cluster
from hushtune.engine import ingest
from hushtune.engine.plan import RunPlan
from hushtune.engine.receipts import write_receipt
from hushtune.engine.stage import PrivateStage, StageResult
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import run_guarded


def run(plan: RunPlan, stage: PrivateStage) -> StageResult:
    """Run a private stage unless its result is stored or no longer needed, and write its receipt."""
    # With every release that is made from it stored, nothing will read the result.
    readers = (r for name, r in plan.releases.items() if stage.name in plan.workspace.stages[name].after)
    cached = all(release.sha256 for release in readers) or ensure_result(plan, stage)
    write_receipt(plan.workspace, stage, id=_compute_result_id(plan, stage))
    return StageResult(stage.name, cached)


def result_path(plan: RunPlan, stage: PrivateStage) -> Path:
    """Return the path of a private stage's result in the vault."""
    return vault.stored_path(plan.account, "intermediates", f"{_compute_result_id(plan, stage)}.safetensors")


def ensure_result(plan: RunPlan, stage: PrivateStage) -> bool:
    """Compute and store a private stage's result unless the vault has it. Return whether it had."""
    if result_path(plan, stage).exists():
        return True
    _store_result(plan, stage)
    return False


def ensure_result_for_new_charge(plan: RunPlan, stage: PrivateStage) -> None:
    """Compute and store a private stage's result, unless the vault has one with all of today's arrays."""
    if ensure_result(plan, stage) and not set(stage.later_arrays) <= load_result(plan, stage).keys():
        _store_result(plan, stage)


def _store_result(plan: RunPlan, stage: PrivateStage) -> None:
    """Compute a private stage's result, and put it in place of any that is stored."""
    plan.workspace.check_inputs([stage])
    path, models = result_path(plan, stage), plan.fetch_models(stage)

    def compute_and_store() -> None:
        with _private_context(plan), open_atomically(path, mode=0o600) as file:
            write_arrays(file, _compute_blocks(plan, stage, models), path.parent)

    run_guarded(plan.account, stage.name, compute_and_store)


def load_result(plan: RunPlan, stage: PrivateStage) -> Arrays:
    """Return a private stage's arrays, computing them first if they are missing or damaged."""
    ensure_result(plan, stage)
    path = result_path(plan, stage)
    try:
        return map_arrays(path)
    except BadInput:
        # Unlike a release, a damaged intermediate is free to make again.
        path.unlink()
    ensure_result(plan, stage)
    return map_arrays(path)


def _compute_blocks(plan: RunPlan, stage: PrivateStage, models: dict[str, Path]) -> Iterable[Arrays]:
    """Run the stage's function on the snapshot's records, and return its result in blocks of rows."""
    assert stage.run is not None
    records = ingest.load_snapshot_records(plan.workspace, plan.account, plan.snapshot)
    return stage.run(plan.workspace.settings_for(stage), records, models)


@contextmanager
def _private_context(plan: RunPlan) -> Iterator[None]:
    """Give the models a context for private work: no progress is reported, and caches lie in the vault."""
    compute, vectors = plan.workspace.settings.compute, Cache(vault.account_folder(plan.account) / "vectors")
    with (
        open_cluster(compute.ray if compute.ray_private else None, public=False) as cluster,
        activate(Context(vectors, cluster, embeds_on_cluster=True)),
    ):
        yield


def _compute_result_id(plan: RunPlan, stage: PrivateStage) -> str:
    """Return the id of a private stage's result, for its file name and its receipt.

    It is made from the snapshot's random id and public settings, and from nothing in the data.
    """
    made_from = hash_json([plan.snapshot.id, stage.name, plan.describe_stage(stage)])
    return hmac.digest(bytes.fromhex(plan.account.secret), made_from.encode(), "sha256").hex()[:32]
