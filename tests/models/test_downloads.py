"""Models come from the hub once, whole, and without a listing of their files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mock_hub import serving
from prefect_server import HOOKS

from hushtune.models import hub
from hushtune.pipelines.preferences.settings import Embed

FETCH = "import pathlib, sys; from hushtune.models import hub; print(hub.fetch(sys.argv[1], pathlib.Path()))"


@pytest.fixture(scope="module")
def files():
    folder = hub.fetch(Embed().model, Path())
    paths = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def fetched(tmp_path, endpoint):
    """The process, and whether it made a connection."""
    (hosts := tmp_path / "hosts.log").write_text("")
    env = {"HF_HUB_CACHE": tmp_path / "cache", "HF_ENDPOINT": endpoint, "NO_PROXY": "127.0.0.1"}
    env |= {"PYTHONPATH": HOOKS, "HOSTS_LOG": hosts}
    command = [sys.executable, "-c", FETCH, "team/embedder"]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    return done, bool(hosts.read_text())


def test_a_model_comes_whole_from_a_mirror_with_no_listing_and_then_from_the_cache(files, tmp_path):
    with serving("team/embedder", files | {"pytorch_model.bin": b"a pickle"}, kind="") as endpoint:
        done, connected = fetched(tmp_path, endpoint)
        assert done.returncode == 0 and connected, done.stderr
        folder = Path(done.stdout.strip())
        assert json.loads((folder / "1_Pooling/config.json").read_text())["pooling_mode_mean_tokens"]
        assert not (folder / "pytorch_model.bin").exists()

        # As another program would have left it.
        (folder / ".hushtune-complete").unlink()
        again, connected = fetched(tmp_path, endpoint)
        assert again.stdout == done.stdout and not connected

        (folder / ".hushtune-complete").unlink()
        shutil.rmtree(folder / "1_Pooling")
        assert fetched(tmp_path, endpoint)[1] and (folder / "1_Pooling/config.json").exists()


def test_weights_that_are_a_pickle_are_refused(files, tmp_path):
    pickled = {name.replace("model.safetensors", "pytorch_model.bin"): file for name, file in files.items()}
    with serving("team/embedder", pickled, kind="") as endpoint:
        done, _ = fetched(tmp_path, endpoint)
    assert "BadInput" in done.stderr and "safetensors" in done.stderr.splitlines()[-1]
    assert not list(tmp_path.rglob("pytorch_model.bin"))
