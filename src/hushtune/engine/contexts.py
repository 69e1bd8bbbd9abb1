"""The context of each kind of stage. Private work gets no listener, and caches in the vault only."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from hushtune.base.cache import Cache
from hushtune.base.context import Context, OnProgress, using
from hushtune.base.files import remove
from hushtune.base.ray_cluster import cluster_at
from hushtune.base.settings import value_of
from hushtune.engine import site_budget
from hushtune.engine.site_setup import sites_of
from hushtune.engine.stage import Stage
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.boundary import vault
from hushtune.privacy.boundary.releases import StoredRounds
from hushtune.privacy.ledger.accounts import Account, Release
from hushtune.privacy.ledger.reconciliation import public_part


@contextmanager
def for_public(
    workspace: Workspace, stage: Stage, key: str, on_progress: OnProgress | None
) -> Iterator[None]:
    compute = workspace.settings.compute
    checkpoints = workspace.scratch / "checkpoints" / stage.name / f"{key}-{compute.devices}"
    context = Context(
        Cache(workspace.scratch), checkpoints, None, on_progress, compute.devices, compute.requests
    )
    with cluster_at(compute.ray, public=True) as cluster, using(replace(context, cluster=cluster)):
        yield
    # Those of the stage's abandoned runs go too.
    remove(checkpoints.parent)


@contextmanager
def for_private(workspace: Workspace, account: Account) -> Iterator[None]:
    compute = workspace.settings.compute
    address, vectors = (
        compute.ray if compute.ray_private else None,
        Cache(vault.folder_of(account) / "vectors"),
    )
    with (
        cluster_at(address, public=False) as cluster,
        using(Context(vectors, cluster=cluster, embeds_on_cluster=True)),
    ):
        yield


@contextmanager
def for_release(
    workspace: Workspace, account: Account, stage: Stage, release: Release, models: dict[str, Path]
) -> Iterator[None]:
    """No cluster: noise is drawn on the vault's host, or by each site on its own."""
    checkpoints = vault.stored_path(account, "checkpoints", release.id)
    rounds = StoredRounds(account, release, lambda: workspace.update_pin(**public_part(account)))
    charge = next(charge for charge in account.budget().charges if charge["id"] == release.charge)
    if stage.at_sites:
        site_budget.note_payers(workspace, charge)
    with (
        sites_of(workspace, vault.folder_of(account), stage, release.id, models, charge)
        if stage.at_sites
        else nullcontext() as sites,
        using(Context(checkpoints=checkpoints, rounds=rounds, sites=sites)),
    ):
        yield
    remove(checkpoints)


@contextmanager
def for_unprotected(workspace: Workspace, folder: Path, stage: Stage, checkpoints: Path) -> Iterator[None]:
    if not workspace.pipeline.has_sites:
        yield
        return
    models = {k: hub.fetch(value_of(workspace.settings, k), workspace.root) for k in stage.site_models}
    with (
        sites_of(workspace, folder, stage if stage.at_sites else None, stage.name, models) as sites,
        using(Context(checkpoints=checkpoints, sites=sites)),
    ):
        yield
