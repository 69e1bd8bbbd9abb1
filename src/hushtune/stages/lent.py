"""The means that each kind of stage is lent. Private work gets no listener, and caches in the vault only."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from hushtune.files import remove
from hushtune.means import Means, OnProgress, lending
from hushtune.models import hub
from hushtune.orchestration.ray_cluster import cluster_at
from hushtune.privacy.ledger import Account, Release
from hushtune.privacy.witness import testimony
from hushtune.settings import value_of
from hushtune.stages import own_budget, vault
from hushtune.stages.federated import sites_of
from hushtune.stages.memo import Memo
from hushtune.stages.rounds import StoredRounds
from hushtune.stages.stage import Stage
from hushtune.stages.workspace import Workspace


@contextmanager
def for_public(
    workspace: Workspace, stage: Stage, key: str, on_progress: OnProgress | None
) -> Iterator[None]:
    compute = workspace.settings.compute
    checkpoints = workspace.scratch / "checkpoints" / stage.name / f"{key}-{compute.devices}"
    means = Means(Memo(workspace.scratch), checkpoints, None, on_progress, compute.devices, compute.requests)
    with cluster_at(compute.ray, public=True) as cluster, lending(replace(means, cluster=cluster)):
        yield
    # Those of the stage's abandoned runs go too.
    remove(checkpoints.parent)


@contextmanager
def for_private(workspace: Workspace, account: Account) -> Iterator[None]:
    compute = workspace.settings.compute
    address, vectors = (
        compute.ray if compute.ray_private else None,
        Memo(vault.folder_of(account) / "vectors"),
    )
    with (
        cluster_at(address, public=False) as cluster,
        lending(Means(vectors, cluster=cluster, embeds_on_cluster=True)),
    ):
        yield


@contextmanager
def for_release(
    workspace: Workspace, account: Account, stage: Stage, release: Release, models: dict[str, Path]
) -> Iterator[None]:
    """No cluster: noise is drawn on the vault's host, or by each site on its own."""
    checkpoints = vault.stored_path(account, "checkpoints", release.id)
    rounds = StoredRounds(account, release, lambda: workspace.update_pin(**testimony(account)))
    charge = next(charge for charge in account.budget().charges if charge["id"] == release.charge)
    if stage.at_sites:
        own_budget.note_payers(workspace, charge)
    with (
        sites_of(workspace, vault.folder_of(account), stage, release.id, models, charge)
        if stage.at_sites
        else nullcontext() as sites,
        lending(Means(checkpoints=checkpoints, rounds=rounds, sites=sites)),
    ):
        yield
    remove(checkpoints)


@contextmanager
def for_unprotected(workspace: Workspace, folder: Path, stage: Stage, checkpoints: Path) -> Iterator[None]:
    if not workspace.pipeline.is_federated:
        yield
        return
    models = {k: hub.fetch(value_of(workspace.settings, k), workspace.root) for k in stage.site_models}
    with (
        sites_of(workspace, folder, stage if stage.at_sites else None, stage.name, models) as sites,
        lending(Means(checkpoints=checkpoints, sites=sites)),
    ):
        yield
