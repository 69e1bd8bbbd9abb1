"""Real Ray clusters on loopback. Run as a script, this file is one with two nodes."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from huggingface_hub import constants
from prefect_server import free_port

from hushtune.base.processes import start_child

# Ray reads the token once in a process, so all the clusters that it meets share one.
_TOKEN = secrets.token_hex(32)


@contextmanager
def ray_cluster(far_home=None):
    """Its address and its process. The head has two workers.

    With `far_home` there is a second node, with the resource "far", that home folder, and a vault in it.
    """
    port = free_port()
    # Ray's sockets need a short path.
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("RAY_AUTH_TOKEN", _TOKEN)
        # Ray then binds to loopback, and does not look for a route to the outside.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # Without this file Ray asks the clouds' metadata addresses where it runs, even with its reports off.
        for home in filter(None, (folder, far_home)):
            Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        command = ["ray", "start", "--block", "--head", "--node-ip-address=127.0.0.1", "--num-cpus=2"]
        command += [f"--port={port}", "--include-dashboard=false", f"--temp-dir={folder}"]
        command += ["--disable-usage-stats", "--object-store-memory=100000000"]
        if far_home:
            command = [sys.executable, __file__, str(port), folder, str(far_home)]
        env = {**os.environ, "HOME": folder, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
        with start_child(
            command, env=env | {"RAY_USAGE_STATS_ENABLED": "0"}, stdout=subprocess.PIPE, text=True
        ) as head:
            assert any("runtime started" in line for line in head.stdout)
            yield f"127.0.0.1:{port}", psutil.Process(head.pid)


def is_site(process, home):
    try:
        return process.cmdline()[0].startswith("ray::SiteActor") and process.parent().environ()[
            "HOME"
        ] == str(home)
    except (psutil.Error, IndexError):
        return False


def _two_nodes(port, folder, far_home):
    """`ray start` would look for the machine's outer address before it added a node."""
    from ray.cluster_utils import Cluster

    os.environ["RAY_TMPDIR"] = folder
    cluster = Cluster()
    cluster.add_node(gcs_server_port=int(port), include_dashboard=False)
    os.environ |= {"HOME": far_home, "HUSHTUNE_HOME": f"{far_home}/vault"}
    cluster.add_node(resources={"far": 1})
    print("runtime started", flush=True)
    signal.pause()


if __name__ == "__main__":
    _two_nodes(*sys.argv[1:])
