"""`hushtune serve`, with its real server and a real schedule."""

import re
import subprocess

import httpx
import psutil
import pytest
from helpers import stages_of, votes, write_jsonl
from markdown_it import MarkdownIt
from prefect_server import Server, free_port, wait_for

from hushtune.base import telemetry
from hushtune.base.processes import is_listening, start_child
from hushtune.engine.reports.text import escape_markdown


@pytest.mark.full
def test_a_scheduled_run_fires_and_spends_nothing(toy_in_dvc, tmp_path):
    before, port = (toy_in_dvc.releases(), toy_in_dvc.budget()), free_port()
    write_jsonl(toy_in_dvc.private, votes(10, seed=1), "a")
    password = toy_in_dvc.vault / "prefect-password"
    env = toy_in_dvc.env | {
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
    }
    command, server = (
        ["hushtune", "serve", "--port", str(port), "--cron", "* * * * *"],
        Server(f"http://127.0.0.1:{port}/api", tmp_path),
    )
    with (
        (tmp_path / "log").open("w") as log,
        start_child(command, env=env, stdout=log, stderr=subprocess.STDOUT) as serve,
    ):

        def ended():
            assert serve.poll() is None, (tmp_path / "log").read_text()
            if not is_listening("127.0.0.1", port):
                return []
            server.auth = tuple(password.read_text().strip().split(":"))
            runs = server.query("flow_runs")
            return [run for run in runs if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")]

        run = wait_for(ended, 400)[0]
        assert run["auto_scheduled"] and run["state_type"] == "COMPLETED", (tmp_path / "log").read_text()
        tasks = server.task_runs(run, len(stages_of()) + 1)
        assert {tasks[stage]["state_name"] for stage in stages_of() if stage != "longest"} == {"Cached"}
        assert httpx.post(f"{server.url}/deployments/filter", trust_env=False).status_code == 401
        (verdict,) = [page["data"] for page in server.query("artifacts") if page["key"] == "verdict"][:1]
        link = re.search(r"\((http://127\.0\.0\.1:\d+)(/.*?)\)", verdict)
        assert (
            httpx.get(link[1] + link[2], trust_env=False).content
            == (toy_in_dvc.root / "out/report.html").read_bytes()
        )
        assert httpx.get(f"{link[1]}/report.html", trust_env=False).status_code == 404
        assert password.stat().st_mode & 0o777 == 0o600
        assert server.auth[1] not in (tmp_path / "log").read_text()
        children = psutil.Process(serve.pid).children()
        sockets = [c for child in children for c in child.net_connections() if c.status == "LISTEN"]
        assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
        foreign = httpx.get(
            f"{server.url}/health", headers={"Origin": "http://other.invalid"}, trust_env=False
        )
        assert "access-control-allow-origin" not in foreign.headers
    assert serve.returncode == 0 and not psutil.wait_procs(children, timeout=30)[1]
    assert (toy_in_dvc.releases(), toy_in_dvc.budget()) == before


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--host", "0.0.0.0"], "AUTH_STRING"), (["--cron", "weekly"], "not a schedule")]
)
def test_what_is_unsafe_or_wrong_starts_nothing(unopened, command, arguments, cause):
    assert cause in command("serve", *arguments, status=2)


def test_a_server_that_is_started_by_hand_in_a_workspace_phones_nobody(unopened, monkeypatch):
    for switch in telemetry.SWITCHES:
        monkeypatch.delenv(switch)
    program = (
        "from prefect.settings import get_current_settings as settings; server = settings().server\n"
        "print(server.analytics_enabled, server.api.cors_allowed_origins)"
    )
    assert unopened.sh("python", "-c", program).split() == ["False", "http://127.0.0.1:4200"]


@pytest.mark.parametrize("start", ["#", "-", "+", "12.", ">", "---"])
def test_a_models_text_stays_text(start):
    text = (
        f"{start} ![x](http://other.invalid) <img src=x> `a` **b** ```www.other.invalid a@b.invalid &amp; \\"
    )
    (paragraph,) = [
        token for token in MarkdownIt().parse(escape_markdown(f"    {text}\n\n- c")) if token.children
    ]
    assert "".join(part.content for part in paragraph.children) == f"{text} - c"
    assert all(
        part.type == ("code_inline" if "invalid" in part.content else "text") for part in paragraph.children
    )
