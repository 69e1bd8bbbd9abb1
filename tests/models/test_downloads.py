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
from sentence_transformers import SentenceTransformer

# The libraries read the hub's address when they are imported, so the fetches run in a process of their own.
FETCH_EACH_LINE = """
import json, pathlib, sys
from hushtune import BadInput
from hushtune.models import hub

for name in sys.stdin:
    try:
        result = {"folder": str(hub.fetch(name.strip(), pathlib.Path()))}
    except BadInput as error:
        result = {"error": str(error)}
    print(json.dumps(result), flush=True)
"""

pytestmark = pytest.mark.xdist_group("downloads")


class Mirror:
    """A mock of the hub that serves `files` as team/embedder, and a process that fetches from it."""

    def __init__(self, folder, files, process):
        self.cache, self._hosts = folder / "cache", folder / "hosts.log"
        self.files, self._process = files, process

    def fetch(self):
        """Return the model's `folder` or an `error`, and whether the process `connected` to anything."""
        self._hosts.write_text("")
        print("team/embedder", file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline()) | {"connected": bool(self._hosts.read_text())}


@pytest.fixture(scope="module")
def model_files(tiny_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("embedder")
    SentenceTransformer(tiny_models.embedder, device="cpu").save(str(folder), create_model_card=False)
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def running_mirror(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("mirror"), {}
    with serving("team/embedder", files, kind="") as endpoint:
        env = {"HF_HUB_CACHE": folder / "cache", "HF_ENDPOINT": endpoint, "NO_PROXY": "127.0.0.1"}
        env |= {"HF_HUB_OFFLINE": "0", "HOSTS_LOG": folder / "hosts.log"}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HOOKS), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-c", FETCH_EACH_LINE]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | env, text=True, **pipes) as process:
            yield Mirror(folder, files, process)


@pytest.fixture
def mirror(running_mirror, model_files):
    """The mirror with the whole model, and an empty cache."""
    shutil.rmtree(running_mirror.cache, ignore_errors=True)
    running_mirror.files.clear()
    running_mirror.files.update(model_files)
    return running_mirror


def test_a_model_comes_whole_from_a_mirror_with_no_listing_and_then_from_the_cache(mirror):
    mirror.files["pytorch_model.bin"] = b"a pickle"
    first = mirror.fetch()
    folder = Path(first["folder"])
    pooling = folder / "1_Pooling/config.json"
    assert first["connected"] and pooling.read_bytes() == mirror.files["1_Pooling/config.json"]
    assert not (folder / "pytorch_model.bin").exists()

    # As another program would have left it.
    (folder / ".hushtune-complete").unlink()
    assert mirror.fetch() == first | {"connected": False}

    (folder / ".hushtune-complete").unlink()
    shutil.rmtree(pooling.parent)
    assert mirror.fetch() == first and pooling.exists()


def test_weights_that_are_a_pickle_are_refused(mirror):
    mirror.files["pytorch_model.bin"] = mirror.files.pop("model.safetensors")
    assert "safetensors" in mirror.fetch()["error"]
    assert not list(mirror.cache.rglob("pytorch_model.bin"))
