"""Running a private stage. Its result, such as embeddings, never leaves the vault."""

import hmac
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hushtune.base.arrays import Arrays
from hushtune.base.cache import Cache
from hushtune.base.context import Context, using
from hushtune.base.errors import BadInput
from hushtune.base.files import digest_of, replacing
from hushtune.base.formats import mapped_arrays, write_arrays
from hushtune.base.ray_cluster import cluster_at
from hushtune.engine import ingest
from hushtune.engine.plan import RunPlan
from hushtune.engine.receipts import write_receipt
from hushtune.engine.stage import PrivateStage, StageResult
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.guard import guarded


def run(plan: RunPlan, stage: PrivateStage) -> StageResult:
    # With every release that is made from it stored, nothing will read the result.
    readers = (r for name, r in plan.releases.items() if stage.name in plan.workspace.stages[name].after)
    cached = all(release.sha256 for release in readers) or ensure(plan, stage)
    write_receipt(plan.workspace, stage, id=_id_of(plan, stage))
    return StageResult(stage.name, cached)


def path_of(plan: RunPlan, stage: PrivateStage) -> Path:
    return vault.stored_path(plan.account, "intermediates", f"{_id_of(plan, stage)}.safetensors")


def ensure(plan: RunPlan, stage: PrivateStage) -> bool:
    """Computes the result unless the vault has it. Returns whether it had."""
    if (path := path_of(plan, stage)).exists():
        return True
    plan.workspace.check_inputs([stage])
    models = plan.models(stage)

    def store() -> None:
        with _private_context(plan), replacing(path, mode=0o600) as file:
            write_arrays(file, _blocks(plan, stage, models), path.parent)

    guarded(plan.account, stage.name, store)
    return False


def load(plan: RunPlan, stage: PrivateStage) -> Arrays:
    ensure(plan, stage)
    try:
        return mapped_arrays(path := path_of(plan, stage))
    except BadInput:
        # Unlike a release, a damaged intermediate is free to make again.
        path.unlink()
    ensure(plan, stage)
    return mapped_arrays(path)


def _blocks(plan: RunPlan, stage: PrivateStage, models: dict[str, Path]) -> Iterable[Arrays]:
    assert stage.run is not None
    records = ingest.records_of(plan.workspace, plan.account, plan.snapshot)
    return stage.run(plan.workspace.settings_for(stage), records, models)


@contextmanager
def _private_context(plan: RunPlan) -> Iterator[None]:
    """Nobody hears of a stage's progress, and it caches in the vault only."""
    compute, vectors = plan.workspace.settings.compute, Cache(vault.folder_of(plan.account) / "vectors")
    with (
        cluster_at(compute.ray if compute.ray_private else None, public=False) as cluster,
        using(Context(vectors, cluster, embeds_on_cluster=True)),
    ):
        yield


def _id_of(plan: RunPlan, stage: PrivateStage) -> str:
    """Made from the snapshot's random id and public settings, and from nothing in the data."""
    made_from = digest_of([plan.snapshot.id, stage.name, plan.identity(stage)])
    return hmac.digest(bytes.fromhex(plan.account.secret), made_from.encode(), "sha256").hex()[:32]
