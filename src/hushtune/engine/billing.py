"""Which releases a run needs, which of them the ledger already has, and what the rest would cost."""

from collections.abc import Iterable
from decimal import Decimal

from hushtune.base.files import Json, digest_of, random_id
from hushtune.base.settings import value_of
from hushtune.engine import private_stage
from hushtune.engine.stage import INGEST, Kind, Stage, imported
from hushtune.engine.workspace import Workspace
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger.accounts import Account, Bill, Release


def needed_releases(workspace: Workspace, account: Account, snapshot: Snapshot) -> dict[str, Release]:
    """By stage. Those that the ledger lacks have no charge and no events yet."""
    releases: dict[str, Release] = {}
    charged = {release.key: release for release in account.releases()}
    for stage in workspace.pipeline.of_kind(Kind.RELEASE):
        description = _describe(workspace, account, stage, releases)
        key = digest_of([account.id, snapshot.fingerprint, description])
        releases[stage.name] = charged.get(key) or Release(random_id(), key, description)
    return releases


def bill_for(workspace: Workspace, account: Account, snapshot: Snapshot) -> Bill | None:
    """The plan: every release that the run lacks, with its events. None when nothing is lacking."""
    releases = needed_releases(workspace, account, snapshot)
    lacking = {name: release for name, release in releases.items() if release.charge is None}
    if not lacking:
        return None
    events = planned_events(workspace)
    priced = [
        Release(
            release.id, release.key, {**release.description, "events": [e.to_json() for e in events[name]]}
        )
        for name, release in lacking.items()
    ]
    epsilon = cost_of(workspace, events, list(lacking))
    delta = workspace.settings.privacy.delta
    digest = _plan_digest(account, snapshot, priced, epsilon, delta)
    return Bill(
        digest,
        snapshot.id,
        workspace.user_column,
        epsilon,
        delta,
        priced,
        advice=workspace.command("approve"),
    )


def planned_events(workspace: Workspace) -> dict[str, list[GaussianEvent]]:
    events: dict[str, list[GaussianEvent]] = imported(workspace.pipeline.events)(workspace.settings)
    return events


def _describe(workspace: Workspace, account: Account, stage: Stage, earlier: dict[str, Release]) -> Json:
    parents = workspace.pipeline.parents(stage)
    return {
        "stage": stage.name,
        "mechanism": f"{workspace.pipeline.name}.{stage.mechanism}",
        "settings": private_stage.identity(workspace, account, stage)["settings"],
        # The snapshot stands in the key as its fingerprint, so ingest adds nothing.
        "inputs": {
            p.name: private_stage.identity(workspace, account, p)
            for p in parents
            if p.kind is Kind.PRIVATE and p.name != INGEST
        },
        "parents": {p.name: earlier[p.name].id for p in parents if p.kind is Kind.RELEASE},
    }


def cost_of(workspace: Workspace, events: dict[str, list[GaussianEvent]], lacking: list[str]) -> float:
    """A whole run is charged the epsilon that was asked for, so that runs add up to a cap exactly."""
    from hushtune.privacy.accounting import epsilon_of, round_up

    def epsilon(stages: Iterable[str], near: float) -> float:
        together = [event for name in stages for event in events[name]]
        return epsilon_of(together, workspace.settings.privacy.delta, near)

    costs = []
    for key in {workspace.pipeline.stage(name).epsilon for name in lacking}:
        asked = value_of(workspace.settings, key)
        group = [name for name in events if workspace.pipeline.stage(name).epsilon == key]
        if epsilon(group, asked) > asked:
            raise RuntimeError(f"the pipeline's events cost more than {key}")
        due = [name for name in group if name in lacking]
        costs.append(asked if due == group else min(round_up(epsilon(due, asked)), asked))
    total = float(sum(Decimal(repr(cost)) for cost in costs))
    # The groups share one delta, so their epsilons need not add up. Nearly always the sum is the greater.
    return max(total, round_up(epsilon(lacking, total))) if len(costs) > 1 else total


def _plan_digest(
    account: Account, snapshot: Snapshot, releases: list[Release], epsilon: float, delta: float
) -> str:
    # Ids that are not in the ledger yet differ each time the plan is made, so they stand aside.
    new_ids = {release.id for release in releases}
    descriptions = [
        {**r.description, "parents": sorted(set(r.description["parents"].values()) - new_ids)}
        for r in releases
    ]
    return digest_of([account.id, snapshot.fingerprint, descriptions, epsilon, delta])
