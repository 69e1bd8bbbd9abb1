"""A real Prefect server on loopback."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

HOOKS = Path(__file__).parent / "hooks"


@dataclass
class Server:
    url: str
    home: Path
    auth: tuple | None = None

    def query(self, kind, **body):
        """Return the server's objects of one kind that match a filter."""
        return httpx.post(
            f"{self.url}/{kind}/filter", json=body, auth=self.auth, timeout=60, trust_env=False
        ).json()

    def last_flow_run(self):
        return self.query("flow_runs", sort="EXPECTED_START_TIME_DESC", limit=1)[0]

    def check_graph(self, stages, off=()):
        """Assert that the last flow run did no work, and that its tasks waited as the stages do."""
        runs = self.task_runs(self.last_flow_run(), len(stages) + 1)
        name_of = {run["id"]: name for name, run in runs.items()}
        for stage in stages.values():
            waited = {name_of[i["id"]] for i in runs[stage.name]["task_inputs"].get("wait_for", [])}
            assert runs[stage.name]["state_name"] == (
                "Off" if stage.name in off else "Cached"
            ) and waited == set(stage.after)

    def task_runs(self, flow_run, count):
        """Wait for so many finished tasks, which the server records with a delay, and return them by name."""

        def finished():
            runs = self.query("task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})
            final = {run["name"]: run for run in runs if run["state_type"] in ("COMPLETED", "FAILED")}
            return final if len(final) >= count else None

        return wait_for(finished)


def wait_for(result, seconds=240):
    """Call `result` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := result()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.5)
    return value


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_server(home):
    """Run a Prefect server that keeps its state in `home`, and yield it once it answers."""
    port = free_port()
    url = f"http://127.0.0.1:{port}/api"
    command = ["prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
    (home / "hosts.log").touch()
    watched = {"PREFECT_HOME": str(home), "PYTHONPATH": str(HOOKS), "HOSTS_LOG": str(home / "hosts.log")}
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | watched, stdout=log, stderr=log)

    def healthy():
        assert process.poll() is None, (home / "server.log").read_text()
        try:
            return httpx.get(f"{url}/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    try:
        wait_for(healthy)
        yield Server(url, home)
    finally:
        process.terminate()
        process.wait(60)
