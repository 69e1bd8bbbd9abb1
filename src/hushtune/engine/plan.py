"""A run's plan: which releases it needs, which of them the ledger has, and what the rest would cost."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from hushtune.base.files import Json, hash_json, random_id
from hushtune.base.settings import dump_settings, get_setting
from hushtune.engine import stamps
from hushtune.engine.stage import INGEST, PrivateStage, ReleaseStage, Stage
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.privacy.accounting import compute_epsilon, round_up
from hushtune.privacy.boundary import newcomers, snapshots
from hushtune.privacy.boundary.guard import run_guarded
from hushtune.privacy.boundary.newcomers import UsedUnits
from hushtune.privacy.boundary.snapshots import Snapshot
from hushtune.privacy.events import GaussianEvent
from hushtune.privacy.ledger import inputs, standing
from hushtune.privacy.ledger.accounts import Account, Bill, Release

COST_KEYS = ("privacy.epsilon", "privacy.delta")
"""The only settings that may differ between batches."""


@dataclass(frozen=True)
class RunPlan:
    """The releases that a run needs on one snapshot, and the bill for those that the ledger lacks.

    `plan` shows it, `approve` and the preflight judge it, and the runner carries it out. Each part is derived
    once, when it is first needed. Whoever acts on a plan holds the data set's lock from before making it, and
    the charge checks the cap and the approval again in its own transaction.
    """

    workspace: Workspace
    account: Account
    snapshot: Snapshot
    is_granted: bool = False
    """Whether the operator approved it for this very process, by --spend."""

    @cached_property
    def releases(self) -> dict[str, Release]:
        """The release of each stage, by its name. One that the ledger lacked has no charge and no events."""
        releases: dict[str, Release] = {}
        charged = self._index_charged_releases()
        for stage in self.workspace.stages.of(ReleaseStage):
            if self.base_releases and stage.frozen_across_batches:
                releases[stage.name] = self.base_releases[stage.name]
                continue
            follows = {"follows": self.base_releases[stage.name].id} if self.base_releases else {}
            description = self._describe_release(stage, releases) | follows
            key = self._compute_release_key(description)
            paid = charged.get(key) or charged.get(self._compute_release_key(_with_floats(description)))
            releases[stage.name] = paid or Release(random_id(), key, description)
        return releases

    @cached_property
    def base_releases(self) -> dict[str, Release]:
        """The releases that a batch of new units adds to, by stage.

        There are none for a whole file, or for settings that they do not suit.
        """
        batch = self.snapshot.batch
        if not (batch and self.workspace.stages.takes_batches):
            return {}
        by_id = {release.id: release for release in self.account.releases()}
        earlier = {name: by_id[release] for name, release in batch.releases.items() if release in by_id}
        for stage in self.workspace.stages.of(ReleaseStage):
            if stage.name not in earlier:
                return {}
            ours, theirs = self._describe_release(stage, earlier), earlier[stage.name].description
            if _describe_method(ours, but=COST_KEYS) != _describe_method(theirs, but=COST_KEYS):
                return {}
        return earlier

    @cached_property
    def used_units(self) -> UsedUnits:
        """The units that the snapshots before this batch have used."""
        assert self.snapshot.batch is not None
        last = snapshots.trace_chain(self.account, self.snapshot)[1]
        return run_guarded(self.account, INGEST, lambda: newcomers.collect_used_units(self.account, last))

    @cached_property
    def settings_digest(self) -> str:
        """A digest of all that the settings say of the file and the releases, for a standing approval."""
        methods = [
            _describe_method(self._describe_release(s, self.releases))
            for s in self.workspace.stages.of(ReleaseStage)
        ]
        return hash_json([self.account.id, stamps.digest_reading(self.workspace), methods])

    @cached_property
    def bill(self) -> Bill | None:
        """The bill for every release that the ledger lacked, with its events, or None if it lacked none."""
        lacking = {name: release for name, release in self.releases.items() if release.charge is None}
        if not lacking:
            return None
        workspace = self.workspace
        list_events = workspace.recipe.batch_events if self.base_releases else workspace.recipe.events
        events = list_events(workspace.settings)
        priced = [
            replace(
                release, description=release.description | {"events": [e.to_json() for e in events[name]]}
            )
            for name, release in lacking.items()
        ]
        cost = compute_cost(workspace, events, list(lacking)), workspace.settings.privacy.delta
        terms = self._digest_bill(priced, *cost), self.snapshot.id, workspace.user_column
        bill = Bill(*terms, *cost, priced, self.is_granted, workspace.command("approve"))
        bill = replace(bill, reading=stamps.digest_reading(workspace))
        if not self.base_releases:
            return bill
        approval = standing.find_approval(self.account)
        is_due = approval is not None and standing.is_due(self.account, approval, self.snapshot_ids)
        batch = newcomers.build_batch_terms(self.account, self.used_units, self.snapshot.key)
        return replace(bill, batch=batch, terms=self.settings_digest if is_due else "")

    @property
    def snapshot_ids(self) -> set[str]:
        """The ids of the plan's snapshot and of those before it in its chain of batches."""
        return {snapshot.id for snapshot in snapshots.trace_chain(self.account, self.snapshot)}

    def find_in_ledger(self, stage: str) -> Release | None:
        """Return the stage's release as the ledger has it now, or None if it has not been charged."""
        return next((r for r in self.account.releases() if r.id == self.releases[stage].id), None)

    def is_unpaid(self) -> bool:
        """Return whether the ledger now lacks any of the plan's releases."""
        if all(release.charge for release in self.releases.values()):
            return False
        charged = {release.id for release in self.account.releases()}
        return any(release.id not in charged for release in self.releases.values())

    def describe_stage(self, stage: Stage) -> Json:
        """Return all that fixes a stage's result besides the snapshot: its version, variant and settings.

        A model stands as its revision.
        """
        keyed, unused = stage.keyed_settings(self.workspace.settings), self._unused_keys[stage.name]
        settings = {key: value for key, value in keyed.items() if key not in unused}
        settings |= {key: self._revisions[key] for key in self._name_models(stage)}
        return {
            "version": stage.version,
            **({"variant": stage.variant} if stage.variant else {}),
            "settings": settings,
        }

    def pin_models(self, stage: Stage) -> None:
        """Record the revisions of the stage's models in the ledger, so that later ones are ignored."""
        names, root = self._name_models(stage), self.workspace.root
        on_hub = {
            name: self._revisions[key] for key, name in names.items() if not hub.find_local_folder(name, root)
        }
        if on_hub:
            inputs.add_revisions(self.account, on_hub)

    def fetch_models(self, stage: Stage) -> dict[str, Path]:
        """Fetch the stage's models at their pinned revisions, and return their folders by setting."""
        self.pin_models(stage)
        return {
            key: hub.fetch(name, self.workspace.root, self._revisions[key])
            for key, name in self._name_models(stage).items()
        }

    def _name_models(self, stage: Stage) -> dict[str, str]:
        """Return the name of each model that the stage uses, by setting."""
        keys = [key for key in stage.models if key not in self._unused_keys[stage.name]]
        return dump_settings(self.workspace.settings, keys)

    @cached_property
    def _unused_keys(self) -> dict[str, Collection[str]]:
        """The settings that each stage may read but that have no effect on it, by the stage's name."""
        settings, root = self.workspace.settings, self.workspace.root
        return {s.name: s.find_unused(settings, root) if s.find_unused else () for s in self.workspace.stages}

    @cached_property
    def _revisions(self) -> dict[str, str]:
        """The revision of each model that a private or release stage uses, by setting."""
        stages, pinned = self.workspace.stages, inputs.read_revisions(self.account)
        return {
            key: pinned.get(name) or hub.resolve_revision(name, self.workspace.root)
            for stage in (*stages.of(PrivateStage), *stages.of(ReleaseStage))
            for key, name in self._name_models(stage).items()
        }

    def _index_charged_releases(self) -> dict[str, Release]:
        """Return the ledger's releases by key, and also by the key that each has with its integers as floats.

        A default such as 8 becomes 8.0 once params.yaml states it, which must cost nothing.
        """
        by_key, by_float_key = {release.key: release for release in self.account.releases()}, {}
        for release in by_key.values():
            description = {name: part for name, part in release.description.items() if name != "events"}
            if self._compute_release_key(description) == release.key:
                by_float_key[self._compute_release_key(_with_floats(description))] = release
        return by_float_key | by_key

    def _compute_release_key(self, description: Json) -> str:
        """Return the key of a release with this description, on this account and snapshot."""
        return hash_json([self.account.id, self.snapshot.fingerprint, description])

    def _describe_release(self, stage: Stage, earlier: dict[str, Release]) -> Json:
        """Return the description that keys a stage's release: mechanism, settings, inputs and parents."""
        # The snapshot stands in the key as its fingerprint, so ingest adds nothing.
        parents = [parent for parent in self.workspace.stages.parents(stage) if parent.name != INGEST]
        return {
            "stage": stage.name,
            "mechanism": f"{self.workspace.pipeline.name}.{stage.mechanism}",
            "settings": self.describe_stage(stage)["settings"],
            "inputs": {p.name: self.describe_stage(p) for p in parents if isinstance(p, PrivateStage)},
            "parents": {p.name: earlier[p.name].id for p in parents if isinstance(p, ReleaseStage)},
        }

    def _digest_bill(self, releases: list[Release], epsilon: float, delta: float) -> str:
        """Return the digest of these releases and their cost, which an approval is tied to."""
        # Ids that are not in the ledger yet differ each time the plan is made, so they stand aside.
        new_ids = {release.id for release in releases}
        descriptions = [
            {**r.description, "parents": sorted(set(r.description["parents"].values()) - new_ids)}
            for r in releases
        ]
        return hash_json([self.account.id, self.snapshot.fingerprint, descriptions, epsilon, delta])


def _with_floats(description: Json) -> Json:
    """Return a release's description with the integers among its settings turned into floats."""
    settings = {key: float(v) if type(v) is int else v for key, v in description["settings"].items()}
    return description | {"settings": settings}


def _describe_method(description: Json, but: Collection[str] = ()) -> Json:
    """Return the part of a release's description that says how it is computed, less the settings in `but`."""
    settings = {key: value for key, value in _with_floats(description)["settings"].items() if key not in but}
    return {"settings": settings, "mechanism": description["mechanism"], "inputs": description["inputs"]}


def compute_cost(
    workspace: Workspace, events: Mapping[str, list[GaussianEvent]], lacking: list[str]
) -> float:
    """Return the epsilon to charge for the releases named in `lacking`, from each release's events.

    A whole run is charged the epsilon that was asked for, so that runs add up to a cap exactly.
    """

    def epsilon(stages: Iterable[str], near: float) -> float:
        """Return the epsilon of these stages' events together, which is expected to be about `near`."""
        together = [event for name in stages for event in events[name]]
        return compute_epsilon(together, workspace.settings.privacy.delta, near)

    costs, caps = [], {stage.name: stage.epsilon for stage in workspace.stages.of(ReleaseStage)}
    for key in {caps[name] for name in lacking}:
        asked, group = get_setting(workspace.settings, key), [name for name in events if caps[name] == key]
        if epsilon(group, asked) > asked:
            raise RuntimeError(f"the pipeline's events cost more than {key}")
        due = [name for name in group if name in lacking]
        costs.append(asked if due == group else min(round_up(epsilon(due, asked)), asked))
    total = float(sum(Decimal(repr(cost)) for cost in costs))
    # The groups share one delta, so their epsilons need not add up. Nearly always the sum is the greater.
    return max(total, round_up(epsilon(lacking, total))) if len(costs) > 1 else total
