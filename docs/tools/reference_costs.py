"""Working out which settings can cost budget, from the stages that each recipe builds.

A release is charged again when its key changes. The key holds the settings that the release and its private
parents read, their variants, and the ids of the releases that it builds on. A setting can also act without
being read: it may select a recipe, switch a stage on or fill in another setting. Those are found by trying
other values, and comparing the keys.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args, get_origin

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import get_setting, read_params, validate
from hushtune.engine.pipeline import Pipeline
from hushtune.engine.settings import CoreSettings
from hushtune.engine.stage import INGEST, PrivateStage, ReleaseStage, Stage, Stages
from hushtune.engine.templates import list_data_templates, template_folder


class Case(NamedTuple):
    """A configuration whose releases read other settings than the rest do."""

    label: str
    changes: Json
    """What differs from a new workspace."""
    refines: str | None = None
    """The label of the recipe that this is a special case of. None for a recipe itself."""


_SITES = {"federation.sites": {"north": {"file": "north.jsonl"}}}
CASES = {
    "preferences": [
        Case("under `tuned`", {"data.rater_column": None}),
        Case("when `tuned` clusters raters", {}, "under `tuned`"),
        Case("under `paper`", {"reward.recipe": "paper"}),
        Case("with `finetune.epsilon` set", {"finetune.epsilon": 1}, "when `tuned` clusters raters"),
    ],
    "tables": [
        Case("at one site", {}),
        Case("without a schema", {"data.schema": None}, "at one site"),
        Case("under `independent`", {"marginals.method": "independent"}, "at one site"),
        Case("across sites", {"marginals.method": "flaim"}),
    ],
    "text": [
        Case("under `centroids`", {"recipe": "centroids"}),
        Case("if it makes `recipe: auto` select `wasp`", {"recipe": "auto"}, "under `centroids`"),
        Case("across sites", {"recipe": "centroids", **_SITES}, "under `centroids`"),
        Case("under `wasp`", {"recipe": "wasp"}),
        Case("under `wasp` with `weights.thrift`", {"recipe": "wasp", "weights.thrift": 1}, "under `wasp`"),
    ],
    "federate": [
        Case("under `heads`", {"privacy.epsilon": 1, "recipe": "heads"}),
        Case("under `full`", {"privacy.epsilon": 1, "recipe": "full"}),
    ],
}

_IF_RECORDS_CHANGE = "Only if it changes the records"
_FIXED = "Fixed by the first charge"
# The ledger and the reader decide these, and no release's key does.
_SPECIAL = {
    "pipeline": "Fixed for a workspace",
    "data.name": "Names another budget",
    "data.encoding": _IF_RECORDS_CHANGE,
    "data.user_column": _FIXED,
    "privacy.unit": _FIXED,
    "privacy.by_passage": _FIXED,
}
# Values to try where the type does not suggest a valid one.
_EXAMPLES: dict[str, list[Any]] = {
    "method": ["isolated"],
    "data.rater_column": ["user_id"],
    "federation.sites": [_SITES["federation.sites"]],
}


@dataclass(frozen=True)
class Configuration:
    """A new workspace's settings with some changes, and the stages that they build."""

    pipeline: Pipeline
    changes: Json

    @cached_property
    def settings(self) -> CoreSettings:
        """The settings as a run would see them. Raises `BadInput` if they are not valid."""
        params = read_params(list_data_templates(self.pipeline)["params.yaml"], self.changes)
        return self.pipeline.resolve_settings(validate(self.pipeline.schema, params), template_folder())

    @cached_property
    def stages(self) -> Stages:
        """The stages that are switched on."""
        return self.pipeline.build_stages(self.settings)

    def list_keyed_stages(self, release: Stage) -> list[Stage]:
        """Return a release and those of its private parents whose settings are part of its key."""
        parents = self.stages.parents(release)
        return [release, *(p for p in parents if isinstance(p, PrivateStage) and p.name != INGEST)]

    def describe_releases(self) -> dict[str, Any]:
        """Return, by release, what its key holds of the settings and of the releases that it builds on."""
        described: dict[str, Any] = {}
        for release in self.stages.of(ReleaseStage):
            own = [(s.mechanism, s.keyed_settings(self.settings)) for s in self.list_keyed_stages(release)]
            described[release.name] = own, [described[name] for name in release.after if name in described]
        return described

    def find_charged_releases(self, key: str, annotation: Any) -> set[str]:
        """Return the releases that a change to one setting can make the user pay for."""
        charged: set[str] = set()
        for release in self.stages.of(ReleaseStage):
            is_read = any(reads_setting(stage, key) for stage in self.list_keyed_stages(release))
            if is_read or charged.intersection(release.after):
                charged.add(release.name)
        if "[]" in key:
            return charged
        before = self.describe_releases()
        for value in self.suggest_values(key, annotation):
            with suppress(BadInput):
                after = Configuration(self.pipeline, self.changes | {key: value}).describe_releases()
                charged.update(name for name in after if after[name] != before.get(name))
        return charged

    def suggest_values(self, key: str, annotation: Any) -> Iterator[Any]:
        """Yield other values that a setting might take. Some of them may be invalid."""
        yield from _EXAMPLES.get(key, ())
        yield from (variant[key] for variant in self.pipeline.variants if key in variant)
        for option in (annotation, *get_args(annotation)):
            if get_origin(option) is Literal:
                yield from get_args(option)
        value = get_setting(self.settings, key)
        if isinstance(value, bool):
            yield not value
        elif isinstance(value, int | float):
            yield from (1, value * 2)
        else:
            yield from (None, "other") if value else (1, 0.1, "other")


def reads_setting(stage: Stage, key: str) -> bool:
    """Return whether a stage reads a setting or a part of it. In `key`, `[]` stands for any list item."""
    names = (re.sub(r"\.\d+(?=\.)", "[]", name) for name in stage.reads)
    return any(name == key or name.startswith((f"{key}.", f"{key}[]")) for name in names)


class Costs:
    """Says for each setting of one pipeline whether a change to it can cost budget."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.cases = CASES[pipeline.name]
        self.configurations = {case.label: Configuration(pipeline, case.changes) for case in self.cases}
        settings = self.configurations[self.cases[0].label].settings
        self.running_order = [stage.name for stage in pipeline.choose_recipe(settings).stages(settings)]

    def describe(self, key: str, annotation: Any) -> str:
        """Return the table cell for one setting: no, or when it costs and which releases are drawn again."""
        if key in _SPECIAL:
            return _SPECIAL[key]
        charged = {
            label: configuration.find_charged_releases(key, annotation)
            for label, configuration in self.configurations.items()
        }
        is_read_by_ingest = any(reads_setting(c.stages[INGEST], key) for c in self.configurations.values())
        if not any(charged.values()):
            return _IF_RECORDS_CHANGE if is_read_by_ingest else "No"
        names = sorted(set().union(*charged.values()), key=self.running_order.index)
        releases = ", ".join(f"`{name}`" for name in names)
        if all(charged[case.label] for case in self.cases if case.refines is None):
            return f"**Yes**: {releases}"
        labels = [
            case.label for case in self.cases if charged[case.label] and not charged.get(case.refines or "")
        ]
        otherwise = f". Otherwise {_IF_RECORDS_CHANGE.lower()}" if is_read_by_ingest else ""
        return f"**Yes**, {', or '.join(labels)}: {releases}{otherwise}"
