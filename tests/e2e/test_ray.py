"""A real Ray cluster on loopback, with two workers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from helpers import write_jsonl
from prefect_server import free_port, wait_for
from ray_nodes import ray_cluster

import hushtune
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.readers.layouts.prompts import read_prompts

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("prefect")]


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster() as head:
        yield head


def at_work(head):
    def is_busy(process):
        try:
            return process.cmdline()[0].startswith(("ray::shard", "ray::_call"))
        except (psutil.Error, IndexError):
            return False

    return list(filter(is_busy, head.children(recursive=True)))


def test_in_a_flow_every_prompt_arrives_once_though_a_worker_is_killed(site, cluster, prefect):
    address, head = cluster
    prompts = write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": f"Count to {n}."} for n in range(15)])
    site.set({"compute.ray": address})
    hushtune.approve(inputs=True)
    program = "import tasks.preferences as t, prefect; prefect.flow(lambda: t.candidates('.'), name='f')()"
    with ThreadPoolExecutor() as pool:
        run = pool.submit(site.sh, "python", "-c", program)
        wait_for(lambda: len(at_work(head)) == 2 or run.done())
        assert not run.done(), run.result()
        at_work(head)[0].kill()
        ours = {"id": {"any_": [prefect.last_flow_run()["id"]]}}
        (bar,) = prefect.query("artifacts", flow_runs=ours)
        run.result()
    rows = read_parquet(site.root / "out/candidates.parquet")
    assert [row["prompt"] for row in rows] == read_prompts(prompts).tuning
    assert all(len(row["replies"]) == 3 for row in rows)
    flow_run = prefect.last_flow_run()
    assert sum(name.startswith("shard") for name in prefect.task_runs(flow_run, 7)) == 6
    assert bar["description"] == "Writing replies" and prefect.query("artifacts", flow_runs=ours) == []


def test_private_text_goes_there_only_by_its_own_setting(site, cluster, command):
    def embedded():
        command("approve")
        command("stage", "embed")
        (path,) = site.vault.rglob("intermediates/*")
        rows = read_arrays(path)["differences"]
        command("vault", "purge", "clinic")
        return rows

    site.set({"compute.ray": f"127.0.0.1:{free_port()}"})
    here = embedded()
    site.set({"compute.ray_private": True})
    command("approve")
    assert "No Ray cluster answers" in command("stage", "embed", status=1)
    site.set({"compute.ray": cluster[0]})
    np.testing.assert_allclose(embedded(), here, atol=0.01)
