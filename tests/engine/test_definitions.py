"""A stage is defined once. Whatever restates it must not drift."""

import runpy
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import replace

import pytest
from helpers import ROOT
from ruamel.yaml import YAML

import hushtune
from hushtune.base import extras
from hushtune.base.settings import get_setting, list_keys, restrict_settings
from hushtune.engine import dvc_file, templates
from hushtune.engine.pipeline import PIPELINES, load_pipeline
from hushtune.engine.receipts import compute_stage_key
from hushtune.engine.stage import PrivateStage, PublicStage
from hushtune.engine.workspace import Workspace
from hushtune.pipelines.preferences.settings import Settings

KEYS = list_keys(Settings)
ALL_ON = {"control.enabled": True, "finetune.epsilon": 1, "data.holdout": 0.1, "pairs.cluster": 0}
ALL_ON |= {"data.columns.prompt": "ask", "data.prompt_column": "ask", "data.about": "ferns"}
VARIANTS = [
    Workspace.load(ROOT, ALL_ON | changes)
    for changes in ({}, {"privacy.unit": "record"}, {"reward.recipe": "paper"})
]
STAGES = VARIANTS[0].stages
each_stage = pytest.mark.parametrize("name", [stage.name for stage in STAGES])


def copies_of(pipeline):
    return templates.list_data_templates(pipeline) | templates.list_code_templates(pipeline)


def test_the_repositorys_files_are_those_that_the_stages_generate():
    """To bring them up to date: hushtune upgrade"""
    texts = {"dvc.yaml": dvc_file.render_dvc_yaml(Workspace.load(ROOT))}
    for name in reversed(PIPELINES):
        texts |= templates.render_prefect_files(load_pipeline(name))
    assert texts == {name: (ROOT / name).read_text() for name in texts}


@pytest.mark.parametrize("name", PIPELINES)
def test_loading_a_pipeline_imports_no_heavy_library(name):
    program = f"import sys, hushtune.api, hushtune.pipelines.{name}.pipeline; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert not {"torch", "numba", "jax", "sklearn", "faiss", "scipy.stats"} & set(loaded.split())


def with_value(section, key, value):
    head, _, rest = key.partition(".")
    return section.model_copy(
        update={head: with_value(getattr(section, head), rest, value) if rest else value}
    )


@each_stage
@pytest.mark.parametrize("workspace", VARIANTS, ids=["raters", "records", "paper"])
def test_a_key_follows_exactly_the_settings_that_the_stage_can_read(name, workspace, tmp_path):
    # Away from the lock file that `make run` leaves in the repository.
    workspace = replace(workspace, root=tmp_path)
    stage = workspace.stages[name]
    view, before = restrict_settings(workspace.settings, stage.reads), compute_stage_key(workspace, stage)
    for key in KEYS:
        changed = replace(workspace, settings=with_value(workspace.settings, key, "other"))
        assert (compute_stage_key(changed, stage) != before) == (key in stage.reads), key
        if key not in stage.reads:
            with pytest.raises(AttributeError):
                get_setting(view, key)


def test_public_stages_are_handed_nothing_private():
    for stage in STAGES.of(PublicStage):
        assert "data.private" not in stage.reads
        assert all(not isinstance(parent, PrivateStage) for parent in STAGES.parents(stage))
    without_topics = Workspace.load(ROOT, ALL_ON | {"topics.share": None}).stages
    assert [stage.name for stage in without_topics.until("control")] == ["prompts", "candidates", "control"]
    assert "reward" not in [stage.name for stage in STAGES.until("control")]
    assert "reward" not in STAGES["judge"].after


def test_params_yaml_shows_every_setting_at_its_default():
    params = YAML(typ="safe").load(ROOT / "params.yaml")
    shown = {
        f"{a}.{b}" if b else a
        for a, inner in params.items()
        for b in (inner if isinstance(inner, dict) else [""])
    }
    assert shown == set(KEYS)
    required = {"data": params["data"], "privacy": {"epsilon": 2, "unit": "user"}, "topics": {"share": 0.1}}
    required["embed"] = {"prompt": "auto"}
    assert Settings.model_validate(required) == Workspace.load(ROOT).settings


def test_the_sample_is_what_its_script_writes():
    for name, text in runpy.run_path(ROOT / "data/make_sample.py")["files"]().items():
        assert (ROOT / "data" / name).read_text() == text


def test_the_server_profile_has_the_papers_models(tmp_path):
    folder = hushtune.init(tmp_path / "server", profile="server")
    settings = Workspace.load(folder).settings
    assert (settings.embed.encoder, settings.judge.backend) == ("BAAI/bge-large-en-v1.5", "openai")
    assert "# the data set whose budget pays" in (folder / "params.yaml").read_text()
    assert (folder / ".dvc/config").read_text() == (ROOT / ".dvc/config").read_text()


def test_init_inside_a_repository_keeps_its_ignores(tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    (folder := tmp_path / "team/tuning").mkdir(parents=True)
    (folder / ".gitignore").write_text("*.log")
    hushtune.init(folder)
    assert (folder / ".gitignore").read_text().split()[:2] == ["*.log", "/out/"]
    assert (folder / ".dvc").is_dir() and not (folder / ".git").exists()


def test_the_wheel_carries_the_workspace(tmp_path, monkeypatch):
    from hatchling.build import build_wheel

    monkeypatch.chdir(ROOT)
    zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))).extractall(tmp_path / "site")
    package = tmp_path / "site/hushtune"
    carried = {str(p.relative_to(package / "template")) for p in package.glob("template/**/*") if p.is_file()}
    sources = [path for name in PIPELINES for path in copies_of(load_pipeline(name)).values()]
    assert carried == {
        str(path.relative_to(ROOT)) for path in sources if "src" not in path.relative_to(ROOT).parts
    }
    assert (package / "engine/reports/base.html.jinja").exists() and (
        package / "pipelines/tables/evaluation/report.html.jinja"
    ).exists()
    beside = ("report/report.html.jinja", "card.md.jinja", "server.yaml", "../../py.typed")
    assert all((package / "pipelines/preferences" / name).exists() for name in beside)
    assert list(package.parent.glob("hushtune-*.dist-info/licenses/LICENSE"))
    monkeypatch.setattr(templates, "PACKAGE", package)
    sources = [path for name in PIPELINES for path in copies_of(load_pipeline(name)).values()]
    assert all(path.is_file() and path.is_relative_to(package) for path in sources)


def test_every_dependency_is_pinned():
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    lines = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if "==" in line]
    pins = {canonicalize_name(line.split("==")[0]): line.split("==")[1] for line in lines}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    optional = [line for extra in extras.MODULES for line in project["optional-dependencies"][extra]]
    for wanted in map(Requirement, project["dependencies"] + optional):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier


def test_a_cached_stage_imports_no_heavy_library(finished):
    program = (
        "import sys, hushtune\n"
        f"assert all(hushtune.run_stage(name).cached for name in {[s.name for s in STAGES]})\n"
        "print({'torch', 'prefect', 'dvc', 'flows', 'tasks'} & set(sys.modules))"
    )
    assert finished.sh(sys.executable, "-c", program).strip() == "set()"
