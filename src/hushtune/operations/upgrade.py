"""`hushtune upgrade`: a workspace's files, as this version would write them for its settings."""

from datetime import datetime
from pathlib import Path

from hushtune.base.files import Json, hold_lock, write_durably
from hushtune.base.settings import (
    dump_settings,
    edit_params,
    get_setting,
    is_stated,
    list_keys,
    read_params,
    validate,
)
from hushtune.engine import dvc_file, templates
from hushtune.engine.pipeline import PIPELINES, load_pipeline
from hushtune.engine.workspace import Workspace
from hushtune.operations.scaffold import ignore_in_git

# A vault that is not here may have paid under their former defaults.
_CHANGED_DEFAULTS = ("reward.recipe", "federation.colluders", "embed.encoder")


def upgrade(workspace: Workspace) -> list[Path]:
    """Rewrite the workspace's generated files, and add the keys that its params.yaml lacks.

    Return the files that changed, and the copies of what they held before.
    """
    root, params = workspace.root, workspace.root / "params.yaml"
    with hold_lock(workspace.scratch / "lock", "this workspace"):
        new_keys = _find_missing_keys(workspace) | _select_paid_keys(workspace)
        files = _generate_files(Workspace.load(root, new_keys))
        before = {path: path.read_bytes() for path in (params, *files) if path.exists()}
        changed = [path for path in files if before.get(path) != files[path]]
        if new_keys:
            changed.insert(0, params)
        kept = workspace.scratch / "replaced" / f"{datetime.now():%Y-%m-%d-%H%M%S-%f}"
        copies = {kept / path.relative_to(root): before[path] for path in changed if path in before}
        for path, content in (copies | {path: files[path] for path in changed if path in files}).items():
            write_durably(path, content)
        if new_keys:
            edit_params(params, new_keys)
        ignore_in_git(root / ".gitignore")
    return [*changed, *copies]


def _find_missing_keys(workspace: Workspace) -> Json:
    """Return the keys that params.yaml lacks, each at the value that it has while it is left out.

    Stating a privacy setting is the user's choice.
    """
    pipeline = workspace.pipeline
    template = read_params(templates.list_data_templates(pipeline)["params.yaml"], {})
    settings = validate(pipeline.schema, workspace.params)
    keys = (
        key
        for key in list_keys(pipeline.schema)
        if is_stated(template, key) and not is_stated(workspace.params, key)
    )
    keys = (key for key in keys if not key.startswith("privacy.") and key not in _CHANGED_DEFAULTS)
    values = dump_settings(settings.model_dump(mode="json"), keys)
    # Written out, a default of 8 would be read as 8.0, which the receipts in out/ do not know.
    return {key: value for key, value in values.items() if type(value) is type(get_setting(settings, key))}


def _select_paid_keys(workspace: Workspace) -> Json:
    """Return the paid values to write. There are none if the file also serves another data set."""
    if set(workspace.read_lock_entries()) - {workspace.settings.data.name}:
        return {}
    return {each.key: each.value for each in workspace.paid_values if not each.objection}


def _generate_files(workspace: Workspace) -> dict[Path, bytes]:
    """Return the content of each generated file of the workspace, as this version writes it."""
    root, texts = workspace.root, dict[str, str]()
    for name in (name for name in PIPELINES if (root / f"tasks/{name}.py").exists()):
        texts |= templates.render_prefect_files(load_pipeline(name))
    texts |= templates.render_prefect_files(workspace.pipeline) | {
        "dvc.yaml": dvc_file.render_dvc_yaml(workspace)
    }
    # It holds the user's schedules.
    if (root / "prefect.yaml").exists():
        del texts["prefect.yaml"]
    copies = {
        root / name: source.read_bytes()
        for name, source in templates.list_code_templates(workspace.pipeline).items()
    }
    return copies | {root / name: text.encode() for name, text in texts.items()}
