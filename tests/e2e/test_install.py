"""hushtune as a user gets it: installed into a new environment, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv

import pytest
from helpers import NAME, PROMPTS, ROOT, SMALL, Site, computed, spent, votes, write_jsonl
from savers import CONTAINERS, saved


def installed(folder, monkeypatch, by_git):
    """The dependencies are borrowed from this environment, which saves minutes. hushtune is not."""
    source, env = folder / "source", folder / "env"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    for name in (*wheel["force-include"], "pyproject.toml", "README.md", "LICENSE"):
        saved(source, (ROOT / name).read_bytes(), name)
    venv.create(env)
    saved(next(env.glob("lib/python*/site-packages")), sysconfig.get_path("purelib"), "borrowed.pth")
    pip, tool = [env / "bin/python", "-m", "pip", "--quiet"], Site(source, folder / "vault")
    options = ["--no-deps", "--no-build-isolation", "--no-index"]
    if by_git:
        tool.sh("git", "init", "--quiet")
        tool.commit()
    else:
        tool.sh(*pip, "wheel", *options, "--wheel-dir", folder, ".")
    tool.sh(
        *pip,
        "install",
        "--ignore-installed",
        *options,
        f"git+{source.as_uri()}" if by_git else next(folder.glob("*.whl")),
    )
    shutil.rmtree(source)
    monkeypatch.setenv("PATH", str(env / "bin"), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    outside = Site(folder, folder / "vault")
    assert outside.sh("python", "-c", "import hushtune; print(hushtune.__file__)").startswith(str(env))
    outside.sh("hushtune", "init", "tuning")
    return Site(folder / "tuning", folder / "vault")


@pytest.mark.full
@pytest.mark.xdist_group("prefect")
def test_from_a_wheel_all_three_runners_work(tmp_path, monkeypatch, prefect, tiny_models):
    site = installed(tmp_path, monkeypatch, by_git=False)
    site.set(SMALL | tiny_models.preferences | {"data.private": "private/votes.xlsx"})
    saved(site.root, CONTAINERS["xlsx"](votes(60)), "private/votes.xlsx")
    write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": prompt} for prompt in PROMPTS])
    site.sh("hushtune", "budget", "open", NAME, "--epsilon", "8", "--delta", "1e-5")
    assert computed(site.sh("hushtune", "run", "--spend", "--until", "reward"))[-1] == "reward"
    assert computed(site.sh("python", "-m", "dvc", "repro", "pairs")) == ["candidates", "pairs"]
    site.sh("python", "-m", "flows.preferences")
    assert site.json("out/privacy.json")["epsilon"] == site.budget()["epsilon_spent"] == 2


@pytest.mark.full
def test_from_a_git_url(tmp_path, monkeypatch):
    site = installed(tmp_path, monkeypatch, by_git=True)
    site.sh("hushtune", "budget", "open", "sample-preferences", "--epsilon", "8", "--delta", "1e-5")
    assert json.loads(site.sh("hushtune", "plan", "--json"))["epsilon"] == 2


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hushtune", "run", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "hushtune.cli" in imported and not imported & {"torch", "numpy", "pydantic", "prefect", "dvc"}


def test_a_missing_extra_names_its_command_before_anything_is_spent(site, monkeypatch, command, no_noise):
    for module in ("opacus", "matplotlib"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install 'hushtune[finetune]'" in command(
        "run", "--spend", "--set", "finetune.epsilon=1", status=2
    )
    assert "pip install 'hushtune[plot]'" in command(
        "benchmark", "f", "--public", "--plot", "a.png", status=2
    )
    assert spent() == 0
