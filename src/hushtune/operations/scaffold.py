"""`hushtune init`: a new workspace, from the one copy of its files."""

import shutil
from pathlib import Path

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.settings import edit_params, read_params
from hushtune.engine import dvc_file, templates
from hushtune.engine.pipeline import Pipeline
from hushtune.engine.versioning import run_dvc, run_git
from hushtune.engine.workspace import Workspace

PROFILES = ("laptop", "server")

IGNORED = ("/out/", "/private/", "/restricted/", "/.hushtune/", "/dvc_plots/", "__pycache__/")
DVC_SWITCHES = {"core.analytics": "false", "core.check_update": "false", "studio.offline": "true"}


def create_workspace(folder: Path, pipeline: Pipeline, profile: str) -> Path:
    """Write a new workspace of a pipeline into `folder`, set up Git and DVC there, and return the folder."""
    if profile not in PROFILES:
        raise BadInput(f"There is no profile {profile!r}. Choose from: {', '.join(PROFILES)}.")
    profile_file = templates.PACKAGE / "pipelines" / pipeline.name / f"{profile}.yaml"
    copies, texts = (
        templates.list_data_templates(pipeline) | templates.list_code_templates(pipeline),
        templates.render_prefect_files(pipeline),
    )
    if profile != "laptop" and not profile_file.exists():
        raise BadInput(f"The {pipeline.name} pipeline has no {profile} profile.")
    if taken := [name for name in ("dvc.yaml", *copies, *texts) if (folder / name).exists()]:
        raise BadInput(f"{folder} already has {taken[0]}, and init overwrites nothing.")
    if not shutil.which("git"):
        raise BadInput("A workspace needs Git, and git is not on the PATH.")
    try:
        for name, source in copies.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
        for name, text in texts.items():
            (folder / name).write_text(text, "utf-8")
    except OSError as error:
        raise BadInput(f"{folder} cannot be written: {error.strerror}.") from None
    if profile != "laptop":
        edit_params(folder / "params.yaml", read_params(profile_file, {}))
    (folder / "dvc.yaml").write_text(dvc_file.render_dvc_yaml(Workspace.load(folder)), "utf-8")
    ignore_in_git(folder / ".gitignore")
    _set_up_versioning(folder)
    return folder


def ignore_in_git(gitignore: Path) -> None:
    """Add to a .gitignore those of a workspace's private and generated folders that it does not list."""
    before = gitignore.read_bytes() if gitignore.exists() else b""
    lacking = [line for line in IGNORED if line.encode() not in before.splitlines()]
    separator = b"\n" if before and not before.endswith(b"\n") else b""
    gitignore.write_bytes(before + separator + "".join(f"{line}\n" for line in lacking).encode())


def _set_up_versioning(folder: Path) -> None:
    """Initialise Git and DVC in a new workspace where it lacks them, and turn off DVC's telemetry."""
    inside = run_git(folder, "rev-parse", "--show-toplevel")
    # DVC refuses a folder that the enclosing repository ignores, so that one gets its own.
    own_repository = (
        bool(inside.returncode) or run_git(folder, "check-ignore", "--quiet", "dvc.yaml").returncode == 0
    )
    steps = [run_git(folder, "init", "--quiet")] if own_repository else []
    if not (folder / ".dvc").exists():
        steps.append(
            run_dvc(folder, "init", "--quiet", *([] if (folder / ".git").exists() else ["--subdir"]))
        )
    steps += [run_dvc(folder, "config", key, value) for key, value in DVC_SWITCHES.items()]
    if failed := [step for step in steps if step.returncode]:
        raise HushtuneError(
            f"The files are written, but Git or DVC failed: {' '.join(failed[0].stderr.split())}"
        )
