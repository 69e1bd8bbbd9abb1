"""`hushtune init`: a new workspace, from the one copy of its files."""

import io
import shutil
from pathlib import Path

from ruamel.yaml import YAML

from hushtune.base.errors import BadInput, HushtuneError
from hushtune.base.settings import assign, parse_yaml
from hushtune.engine.stage import Pipeline
from hushtune.engine.versioning import dvc, git

PROFILES = ("laptop", "server")

_SHARED = ("prefect.toml", "flows/__init__.py", "tasks/__init__.py", "tasks/common.py")
# The repository's root has these for preferences. Another pipeline keeps its own in its workspace/ folder,
# under names that DVC does not look for.
_OWN = {
    "dvc.yaml": "dvc.yml",
    "params.yaml": "params.yml",
    "prefect.yaml": "prefect.yml",
    "data/README.md": "data.md",
}

IGNORED = ("/out/", "/private/", "/restricted/", "/.hushtune/", "/dvc_plots/", "__pycache__/")
DVC_SWITCHES = {"core.analytics": "false", "core.check_update": "false", "studio.offline": "true"}

_PACKAGE = Path(__file__).parents[1]


def create(folder: Path, pipeline: Pipeline, profile: str) -> Path:
    if profile not in PROFILES:
        raise BadInput(f"There is no profile {profile!r}. Choose from: {', '.join(PROFILES)}.")
    profile_file, files = _PACKAGE / "pipelines" / pipeline.name / f"{profile}.yaml", files_of(pipeline)
    if profile != "laptop" and not profile_file.exists():
        raise BadInput(f"The {pipeline.name} pipeline has no {profile} profile.")
    if taken := [name for name in files if (folder / name).exists()]:
        raise BadInput(f"{folder} already has {taken[0]}, and init overwrites nothing.")
    if not shutil.which("git"):
        raise BadInput("A workspace needs Git, and git is not on the PATH.")
    try:
        for name, source in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
    except OSError as error:
        raise BadInput(f"{folder} cannot be written: {error.strerror}.") from None
    if profile != "laptop":
        _apply_profile(folder / "params.yaml", profile_file)
    _ignore(folder / ".gitignore")
    _set_up_versioning(folder)
    return folder


def files_of(pipeline: Pipeline) -> dict[str, Path]:
    """Where each file of a new workspace comes from."""
    own, code = (
        _PACKAGE / "pipelines" / pipeline.name / "workspace",
        [f"{part}/{pipeline.name}.py" for part in ("flows", "tasks")],
    )
    names = [*_OWN, *_SHARED, *code, *(f"data/{name}" for name in pipeline.samples)]
    return {
        name: own / _OWN[name] if name in _OWN and own.is_dir() else template_folder() / name
        for name in names
    }


def template_folder() -> Path:
    """In a wheel, the copy that it carries. In a checkout, the repository's root."""
    carried = _PACKAGE / "template"
    return carried if carried.is_dir() else _PACKAGE.parents[1]


def _apply_profile(params_file: Path, profile_file: Path) -> None:
    yaml = YAML()  # This mode keeps the comments.
    yaml.representer.add_representer(
        type(None), lambda writer, _: writer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    params = yaml.load(params_file.read_text("utf-8"))
    for key, value in parse_yaml(profile_file.read_text("utf-8"), profile_file.name).items():
        assign(params, key, value)
    yaml.dump(params, text := io.StringIO())
    params_file.write_text(text.getvalue(), "utf-8")


def _ignore(gitignore: Path) -> None:
    before = gitignore.read_bytes() if gitignore.exists() else b""
    lacking = [line for line in IGNORED if line.encode() not in before.splitlines()]
    separator = b"\n" if before and not before.endswith(b"\n") else b""
    gitignore.write_bytes(before + separator + "".join(f"{line}\n" for line in lacking).encode())


def _set_up_versioning(folder: Path) -> None:
    inside = git(folder, "rev-parse", "--show-toplevel")
    # DVC refuses a folder that the enclosing repository ignores, so that one gets its own.
    own_repository = (
        bool(inside.returncode) or git(folder, "check-ignore", "--quiet", "dvc.yaml").returncode == 0
    )
    steps = [git(folder, "init", "--quiet")] if own_repository else []
    if not (folder / ".dvc").exists():
        steps.append(dvc(folder, "init", "--quiet", *([] if (folder / ".git").exists() else ["--subdir"])))
    steps += [dvc(folder, "config", key, value) for key, value in DVC_SWITCHES.items()]
    if failed := [step for step in steps if step.returncode]:
        raise HushtuneError(
            f"The files are written, but Git or DVC failed: {' '.join(failed[0].stderr.split())}"
        )
