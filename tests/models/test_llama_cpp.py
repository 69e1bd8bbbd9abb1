"""A real llama.cpp server, if `llama-server` is on the PATH. It serves the small chat model under Qwen3's
template, which thinks unless it is told not to."""

import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import trl
from gguf_file import write_gguf
from prefect_server import free_port, wait_for

from hushtune.base.processes import is_listening, start_child
from hushtune.models import hub
from hushtune.models.endpoints import JUDGE, Endpoint
from hushtune.models.replies import Sampling
from hushtune.models.served import ServedWriter
from hushtune.pipelines.preferences.settings import SMALL_CHAT_MODEL

pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="llama.cpp is not installed"),
    pytest.mark.xdist_group("llama"),
]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("llama"), free_port()
    write_gguf(hub.fetch(SMALL_CHAT_MODEL, Path()), folder / "model.gguf")
    chat = Path(trl.__file__).parent / "chat_templates/qwen3_5_think.jinja"
    command = ["llama-server", "-m", folder / "model.gguf", "--host", "127.0.0.1", "--port", port, "--jinja"]
    command += ["--chat-template-file", chat, "--parallel", 2, "--ctx-size", 4096, "--threads", 1]
    with (
        (folder / "log").open("w") as log,
        start_child(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT) as server,
    ):
        wait_for(lambda: is_listening("127.0.0.1", port) or server.poll() is not None)
        wait_for(lambda: httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success)
        yield f"http://127.0.0.1:{port}/v1"
    (folder / "model.gguf").unlink()


def test_left_to_itself_the_server_spends_the_tokens_on_thinking(url):
    request = {"messages": [{"role": "user", "content": "Name a fruit."}], "max_tokens": 8, "temperature": 0}
    reply = httpx.post(f"{url}/chat/completions", json=request, timeout=60, trust_env=False).json()
    assert (
        reply["choices"][0]["message"]["reasoning_content"] and not reply["choices"][0]["message"]["content"]
    )


def test_it_writes_more_replies_than_it_has_slots_and_none_is_a_thought(url):
    writer = ServedWriter("small", url, Sampling(12, 5, 0.9))
    (replies,) = next(writer.written(["Name a fruit."])).values()
    assert len(replies) == 5 and len(set(replies)) > 1 and all(replies) and not writer.failures
    (answer,) = Endpoint(JUDGE, "small", url).ask(
        [{"role": "user", "content": "Name a fruit."}], 8, temperature=0
    )
    assert answer.text and not answer.thought
