"""Small real workspaces: tiny models, real Git and DVC, and made-up pairs."""

import io
import json
import os
import random
import re
import shutil
import subprocess
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import hushtune
from hushtune import cli
from hushtune.base.settings import set_value
from hushtune.engine import findings
from hushtune.engine.workspace import Workspace

ROOT = Path(__file__).parents[1]
NAME = "clinic"
RELEASES = ["pca", "cluster", "reward"]
STAGES = ["ingest", "embed", *RELEASES, "candidates", "pairs", "align", "judge", "report"]
SWITCHED_OFF = ["embed_prompts", "topics", "prompts", "finetune", "control"]

SMALL = {
    "data.name": NAME,
    "data.private": "private/votes.jsonl",
    "data.prompts": "data/prompts.jsonl",
    "topics.share": None,
    "candidates.per_prompt": 3,
    "candidates.max_tokens": 6,
    "pairs.min_confidence": 0.5,
    "align.lora_rank": 2,
    # One plain round, since measuring the drift and anchoring take many more passes.
    "align.rounds": 1,
    "align.max_drift": None,
    "align.sft_epochs": 1,
    # Wild, so that one step changes the replies and the judge has something to judge.
    "align.sft_learning_rate": 0.05,
    "judge.max_tokens": 6,
}
PROMPTS = ["Name a fruit.", "Say hello.", "Describe rain.", "What is a cat?", "Suggest a hobby."]


def votes(count, seed=0):
    """Return made-up preference pairs, two for each user. Each seed has users of its own."""
    rng = random.Random(seed)
    return [
        {
            "user_id": f"user-{seed}-{number // 2}",
            "prompt": f"How do I {rng.choice(['cook', 'swim', 'save', 'rest'])}?",
            "chosen": rng.choice(["Gladly! Start small.", "What a nice idea! Take your time."]),
            "rejected": rng.choice(["No.", "Look it up."]),
        }
        for number in range(count)
    ]


def public_votes(count, seed):
    """Return pairs like `votes`, with prompts that no private pair has."""
    return [
        row | {"prompt": row["prompt"].replace("How do I", "Where can one")} for row in votes(count, seed)
    ]


def write_jsonl(path, rows, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open(mode) as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)
    return path


def accept_any_size(monkeypatch):
    """Turn the too-few-units refusal off in this process. A test requests the fixture `any_size` instead."""
    monkeypatch.setattr(findings, "REFUSED_OUTLOOK", None)


@dataclass
class Site:
    """A workspace, and the vault of whoever works in it."""

    root: Path
    vault: Path

    @classmethod
    def create(cls, folder, rows, tiny_models):
        """Write a preferences workspace on the tiny models, with these private rows."""
        site = cls(hushtune.init(folder / "workspace"), folder / "vault")
        site.set(SMALL | tiny_models.preferences)
        write_jsonl(site.private, rows)
        write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": prompt} for prompt in PROMPTS])
        return site

    @property
    def private(self):
        return self.root / SMALL["data.private"]

    @property
    def env(self):
        return {**os.environ, "HUSHTUNE_HOME": str(self.vault)}

    def copy(self, folder):
        """Copy the workspace and its vault into the folder, and return the copy."""
        copy = type(self)(folder / "workspace", folder / "vault")
        shutil.copytree(self.root, copy.root)
        if self.vault.exists():
            shutil.copytree(self.vault, copy.vault)
        return copy

    def enter(self, monkeypatch):
        """Make this the process's working folder and vault, until the test ends."""
        monkeypatch.setenv("HUSHTUNE_HOME", str(self.vault))
        monkeypatch.chdir(self.root)
        return self

    @contextmanager
    def entered(self):
        """Work in this site inside a `with` block, as a session fixture must. It yields the monkeypatch."""
        with pytest.MonkeyPatch.context() as monkeypatch:
            self.enter(monkeypatch)
            yield monkeypatch

    def set(self, changes):
        """Change keys of params.yaml, which are given by their dotted names."""
        params = YAML().load(self.root / "params.yaml")
        for key, value in changes.items():
            set_value(params, key, value)
        YAML().dump(params, self.root / "params.yaml")

    def sh(self, *command, status=0):
        """Run a program in the workspace, and return all that it printed. A status of None is any failure."""
        done = subprocess.run(
            [str(part) for part in command],
            cwd=self.root,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode != 0 if status is None else done.returncode == status, done.stdout
        return done.stdout

    def commit(self):
        self.sh("git", "add", "--all")
        self.sh("git", "commit", "--quiet", "--allow-empty", "--message", "Run")

    def drop_dvc(self):
        """Take DVC out of the workspace. A run then starts no `dvc commit`, which costs a second."""
        shutil.rmtree(self.root / ".dvc")
        return self

    def publish(self, remote):
        """Commit the workspace, and push its outputs to a new DVC remote in that folder."""
        self.sh("dvc", "remote", "add", "--default", "shared", remote)
        self.commit()
        self.sh("dvc", "push")

    def clone(self, folder, vault):
        """Clone the workspace with Git, and return it as a site with the given vault."""
        self.sh("git", "clone", "--quiet", ".", folder)
        return type(self)(folder, vault)

    def releases(self):
        """Return the content of each file in out/releases, by name."""
        files = {path.name: path.read_bytes() for path in (self.root / "out/releases").iterdir()}
        assert len(files) == 2 * len(RELEASES)
        return files

    def budget(self):
        """Return what `hushtune budget show --json` prints for this site's vault."""
        with self.entered(), redirect_stdout(io.StringIO()) as printed:
            assert cli.main(["budget", "show", NAME, "--json"]) == 0
        return json.loads(printed.getvalue())

    def json(self, name):
        """Read a JSON file of the workspace."""
        return json.loads((self.root / name).read_text())


def spent():
    """Return the total epsilon that the data set has spent."""
    return hushtune.show_budget(NAME).epsilon_spent


def charged():
    """Return the plain sum of the charges' epsilons, which is more than they compose to."""
    return pytest.approx(sum(charge["epsilon"] for charge in hushtune.show_budget(NAME).charges))


def new_charges(command, *arguments):
    """Run a command that must succeed, and return the charges that it added to the ledger."""
    before = len(hushtune.show_budget(NAME).charges)
    command(*arguments)
    return hushtune.show_budget(NAME).charges[before:]


def pays_for_a_batch(command, *arguments):
    """Run a command that must succeed, and return whether it paid for a batch of new units."""
    return any("batch" in charge for charge in new_charges(command, *arguments))


def verify_vault(capsys):
    """Run `hushtune vault verify`, which must find a problem, and return all that it printed."""
    capsys.readouterr()
    assert cli.main(["vault", "verify"]) == 3
    return "".join(capsys.readouterr())


def computed(log):
    """Return the stages that did work, going by what a run printed."""
    return re.findall(r"(?m)^(\w+) +done(?: in \d+ s)?$", log)


def stages_of(root=".", overrides=None):
    """Return a workspace's stages by name, with those that are switched off."""
    workspace = Workspace.load(root, overrides)
    return {stage.name: stage for stage in workspace.recipe.stages(workspace.settings)}
