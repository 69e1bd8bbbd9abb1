"""Generating `dvc.yaml` from the stages, so that it holds for every variant that settings can select."""

import io
from collections.abc import Iterable
from pathlib import Path

from ruamel.yaml import YAML

from hushtune.base.errors import BadInput
from hushtune.base.files import Json
from hushtune.base.settings import list_keys, parse_yaml
from hushtune.engine.stage import INGEST, PublicStage, Stage, UnprotectedStage
from hushtune.engine.templates import StageVariant, describe_stage, describe_variants, list_stage_variants
from hushtune.engine.workspace import LOCK_FILE, Workspace
from hushtune.readers.sources import is_single_path

_HEADER = """\
# `hushtune upgrade` generates the stages that call `hushtune stage`, and keeps any others. The private file
# is no dependency, because dvc.lock would publish its hash and size: a stage that reads it is always called,
# and the runner skips what is done. `persist` keeps the last results until new ones replace them.
"""
_LISTS = ("deps", "params", "outs")


def render_dvc_yaml(workspace: Workspace) -> str:
    """Return the text of the workspace's dvc.yaml, keeping whatever the user added to the present file."""
    path, generated = workspace.root / "dvc.yaml", _build_entries(workspace)
    document = (parse_yaml(path.read_text("utf-8"), path.name) if path.exists() else None) or {}
    listed = document.get("stages", {}) if isinstance(document, dict) else None
    if not isinstance(listed, dict):
        raise BadInput("dvc.yaml does not list its stages by name. Mend it, or delete it.")
    for name, entry in listed.items():
        if isinstance(entry, dict) and name in generated:
            generated[name] = _merge_entry(name, generated[name], entry)
    outputs = [name for stage in workspace.stages for name in stage.outputs]
    shown: Json = {
        "metrics": [name for name in outputs if name == "out/summary.json"],
        "plots": [{name: _describe_loss_plot(name)} for name in outputs if name.startswith("out/plots/")],
    }
    if shown["metrics"] and isinstance(document.get("metrics"), list):
        # The whole of metrics.json gave DVC's tables dozens of columns.
        others = [name for name in document["metrics"] if name not in ("out/metrics.json", *shown["metrics"])]
        document["metrics"] = shown["metrics"] + others
    stages = generated | {name: entry for name, entry in listed.items() if name not in generated}
    yaml = YAML()
    yaml.default_flow_style, yaml.width = None, 110
    yaml.indent(sequence=4, offset=2)
    sections = {key: some for key, some in shown.items() if some}
    text = io.StringIO()
    # The first operand only puts the stages at the top of the file.
    yaml.dump({"stages": {}} | sections | document | {"stages": stages}, text)
    return _HEADER + "".join(f"{line.rstrip()}\n" for line in text.getvalue().splitlines())


def _merge_entry(name: str, generated: Json, entry: Json) -> Json:
    """Return a stage's generated entry in dvc.yaml, with the user's additions to its present `entry`.

    A user may have added options, files outside out/, and the keys of other parameter files.
    """
    if not str(entry.get("cmd")).endswith(generated["cmd"]):
        raise BadInput(f"dvc.yaml has a stage {name} with a command of your own. Rename that stage.")
    own = {key: value for key, value in entry.items() if key not in ("desc", "always_changed", *_LISTS)}
    for key in _LISTS:
        if added := [item for item in entry.get(key) or () if _is_added_by_user(key, item)]:
            own[key] = [*generated.get(key, ()), *added]
    return generated | own


def _is_added_by_user(key: str, item: str | Json) -> bool:
    """Return whether an item under a stage's `deps`, `params` or `outs` was added by the user."""
    if key == "params":
        return isinstance(item, dict)
    path = next(iter(item), "") if isinstance(item, dict) else item
    return not str(path).startswith(("out/", "${data.", LOCK_FILE))


def read_listed_stages(root: Path) -> Json:
    """Return the stages that dvc.yaml lists, by name.

    There are none if the file cannot be read: DVC itself says what is wrong with it.
    """
    try:
        return dict(parse_yaml((root / "dvc.yaml").read_text("utf-8"), "dvc.yaml")["stages"])
    except (OSError, BadInput, ValueError, TypeError, KeyError):
        return {}


def list_remarks(workspace: Workspace) -> list[str]:
    """Return a warning if dvc.yaml is out of date for the settings, and else nothing.

    A run with overrides gets none, since DVC reads only params.yaml.
    """
    listed = {} if workspace.overrides else read_listed_stages(workspace.root)
    if not listed or all(
        _covers_entry(listed.get(name), entry) for name, entry in _build_entries(workspace).items()
    ):
        return []
    return [
        "dvc.yaml does not fit these settings, so dvc repro may fail or miss a change. Run: hushtune upgrade"
    ]


def _covers_entry(listed: object, entry: Json) -> bool:
    """Return whether a stage that dvc.yaml lists has every dependency and output of the generated entry."""
    if not isinstance(listed, dict) or ("always_changed" in entry and not listed.get("always_changed")):
        return False
    named = [item for key in _LISTS for item in listed.get(key) or ()]
    params = [key for key in entry["params"] if key.partition(".")[0] not in named]
    return all(item in named for item in (*entry.get("deps", ()), *params, *entry["outs"]))


def _build_entries(workspace: Workspace) -> Json:
    """Return the generated entry of each stage in dvc.yaml, by name."""
    variants, recipe = list_stage_variants(workspace.pipeline), workspace.recipe
    descriptions = {name: describe_variants(forms) for name, forms in variants.items()}
    for stage in recipe.stages(workspace.settings):
        is_same_in_all = descriptions.get(stage.name) == describe_stage(stage)
        # With its recipe's name, the description stays true when params.yaml selects another.
        descriptions[stage.name] = describe_stage(stage, [] if is_same_in_all else [recipe.name])
        variants[stage.name].append(StageVariant(stage, recipe.name, {}))
    return {name: {"desc": descriptions[name]} | _build_entry(workspace, variants, name) for name in variants}


def _build_entry(workspace: Workspace, variants: dict[str, list[StageVariant]], name: str) -> Json:
    """Return one stage's command, dependencies and outputs in dvc.yaml, which cover all its variants."""
    stages = [variant.stage for variant in variants[name]]
    first, files = stages[0], workspace.public_files(stages[-1])
    # DVC has no optional dependency, so the lock file stands for these.
    optional = {f"data.{field_name}" for field_name in workspace.settings.data.optional_files}
    files = {key: source for key, source in files.items() if key not in optional}
    is_unprotected = any(isinstance(stage, UnprotectedStage) for stage in stages)
    is_always_run = (
        name == INGEST
        or is_unprotected
        or not all(map(is_single_path, files.values()))
        or (isinstance(first, PublicStage) and first.is_always_called)
    )
    parents = [variants[parent][0].stage for stage in stages for parent in stage.after]
    deps = [path for parent in parents for path in _as_dvc_paths(parent, parent.products)]
    if not is_always_run:
        deps += [f"${{{key}}}" for key in files]
        if isinstance(first, PublicStage) and (first.states_budget or optional & set(first.files)):
            deps.append(LOCK_FILE)
    entry = {
        "cmd": f"hushtune stage {name}",
        "always_changed": is_always_run,
        "deps": list(dict.fromkeys(deps)),
        "params": _select_params(workspace, _list_watched_keys(variants[name]), is_unprotected),
        "outs": [{path: {"persist": True}} for path in _as_dvc_paths(first, (*first.outputs, first.receipt))],
    }
    return {key: value for key, value in entry.items() if value or key == "params"}


def _list_watched_keys(variants: list[StageVariant]) -> list[str]:
    """Return the settings that any form of a stage reads, that switch it on, or that select a form."""
    keys: list[str] = []
    for stage, _, changes in variants:
        keys += stage.reads
        if stage.switch:
            keys += stage.switch.keys
        if stage.mechanism != variants[0].stage.mechanism:
            keys += changes
    return keys


def _as_dvc_paths(stage: Stage, paths: Iterable[str]) -> Iterable[str]:
    """Return the paths by which DVC knows a stage's files: its folder if it has one, and else the files."""
    return [f"out/{stage.name}"] if stage.has_folder else paths


def _select_params(workspace: Workspace, reads: list[str], whole_sections: bool) -> list[str]:
    """Return the keys and sections of params.yaml that DVC should watch for a stage with these `reads`.

    DVC fails on a key that params.yaml leaves out, so its section stands for it.
    """
    known, params = list_keys(workspace.pipeline.schema), []
    keys = [key for key in known if any(f"{read}.".startswith(f"{key}.") for read in reads)]
    for section in dict.fromkeys(key.partition(".")[0] for key in keys):
        if section in workspace.params:
            every = [key for key in known if key.partition(".")[0] == section]
            own = [key for key in every if key in keys]
            is_whole = (
                whole_sections
                or own == every
                or any(k.partition(".")[2] not in workspace.params[section] for k in own)
            )
            params += [section] if is_whole else own
    return params


def _describe_loss_plot(path: str) -> Json:
    """Return DVC's definition of a plot of the loss by step."""
    return {"x": "step", "y": "loss", "title": f"{Path(path).stem.upper()} loss"}
