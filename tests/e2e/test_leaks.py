"""A secret and a telltale row count go in. Nothing that leaves the vault may hold them."""

import hashlib
import json
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
from helpers import NAME, write_jsonl
from mock_judge import mock_judge
from prefect_server import HOOKS

from hushtune.base import telemetry
from hushtune.base.formats import read_arrays, read_parquet
from hushtune.base.records import hash_records
from hushtune.readers.layouts.pairs import read_pairs

pytestmark = pytest.mark.xdist_group("prefect")

SECRET, ROWS = "xylophonic-quokka", 23_117
FLOW = ("python", "-m", "flows.preferences")


def needles(contents, pairs, vault):
    with closing(sqlite3.connect(vault / "ledger.sqlite")) as ledger:
        query = "SELECT fingerprint FROM snapshots UNION SELECT secret FROM data_sets"
        keyed = [row[0] for row in ledger.execute(query)]
    hashes = [
        hashlib.new(name, content).hexdigest() for name in ("md5", "sha1", "sha256") for content in contents
    ]
    counts = [ROWS, f"{ROWS:,}", ROWS + 1, 2 * ROWS, *map(len, contents)]
    return {SECRET, hash_records(pairs), *hashes, *keyed}, {str(count) for count in counts}


def readable(path):
    """The file's bytes, and what they decode to: a compressed or binary value would hide from a search."""
    content, decoded = path.read_bytes(), ""
    if content.startswith(b"PAR1"):
        decoded = str(read_parquet(path))
    elif content.startswith(b"SQLite format"):
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
            decoded = "\n".join(db.iterdump())
    elif content[8:10] == b'{"' and b"hushtune_format" in content[:200]:
        decoded = str({name: array.tolist() for name, array in read_arrays(path).items()})
    elif b'"merges"' in content and b'"pre_tokenizer"' in content:
        # A public tokenizer's vocabulary lists every number up to its size.
        return ""
    return f"{content.decode('latin-1')}\n{decoded}"


def holds_number(text, number):
    """Not as part of a hash, an id, a longer number or a decimal."""
    if number not in text:
        return False
    text = re.sub(r"[0-9a-f-]{24,}", " ", text)
    return bool(re.search(rf"(?<![\d.a-f]){number}(\.0+)?(?![\da-f]|\.\d)", text))


def found(needles, texts):
    strings, numbers = needles
    hits = {(place, string) for place, text in texts.items() for string in strings if string in text}
    return hits | {(place, n) for place, text in texts.items() for n in numbers if holds_number(text, n)}


def texts_under(*folders, but=None):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file() and path != but]
    return {
        str(path): readable(path) for path in files if not path.name.endswith(("-wal", "-shm", "-journal"))
    }


@pytest.mark.parametrize("text", ["n={}", r'"a\n{}"', "\x1b[1;36m{}\x1b[0m", "batch-{}", "{}it", "[{}.0]"])
def test_the_search_finds_a_count_however_it_is_dressed(text):
    assert holds_number(text.format(ROWS), str(ROWS))


@pytest.mark.full
def test_nothing_else_leaves(site, prefect, tmp_path, monkeypatch):
    rows = [
        {
            "user_id": f"{SECRET}-{n // 3}",
            "prompt": f"{SECRET} {n % 7}?",
            "chosen": f"Yes {n % 3}",
            "rejected": SECRET,
        }
        for n in range(ROWS)
    ]
    good = write_jsonl(site.private, rows).read_bytes()
    bad_bytes = good + f'{{"prompt": "{SECRET} '.encode() + b'\xff"}\n'
    bad_row = good + f'{{"{SECRET}": 1}}\n'.encode()
    hosts, outside = tmp_path / "hosts.log", {}
    monkeypatch.setenv("HOSTS_LOG", str(hosts))
    monkeypatch.setenv("PYTHONPATH", str(HOOKS), prepend=os.pathsep)
    # The product has to turn these off by itself.
    for switch in telemetry.SWITCHES:
        monkeypatch.delenv(switch)

    def watch(*command, status=0):
        """Keeps what the command printed, and the workspace as it left it."""
        step = len(outside)
        outside[f"{step} {command}"] = site.sh(*command, status=status)
        outside.update(
            {f"{step} {name}": text for name, text in texts_under(site.root, but=site.private).items()}
        )

    watch("dvc", "repro", status=None)
    watch("hushtune", "approve")
    monkeypatch.setenv("BREAK_TOKENIZER", "1")
    for content in (bad_bytes, bad_row):
        site.private.write_bytes(content)
        watch("dvc", "repro", status=None)
        watch(*FLOW, status=None)
    monkeypatch.delenv("BREAK_TOKENIZER")
    site.private.write_bytes(good)
    watch("dvc", "repro")
    site.commit()
    with mock_judge() as judge:
        site.set(
            {
                "embed.max_tokens": 128,
                "topics.share": 0.1,
                "data.holdout": 0.1,
                "judge.backend": "compatible",
                "judge.model": "m",
                "judge.url": judge.url,
            }
        )
        watch("hushtune", "approve")
        watch(*FLOW)
    site.sh("dvc", "remote", "add", "--default", "shared", tmp_path / "remote")
    site.commit()
    watch("dvc", "push", "--all-commits", "--run-cache")
    watch("hushtune", "budget", "show", NAME, "--json")
    prefect.task_runs(prefect.last_flow_run(), 16)

    objects = subprocess.run(
        ["git", "cat-file", "--batch-all-objects", "--batch"], capture_output=True, check=True
    )
    outside |= texts_under(tmp_path / "remote", prefect.home, Path(site.env["DVC_SITE_CACHE_DIR"]))
    outside |= {"git": objects.stdout.decode("latin-1"), "judge": json.dumps(judge.requests)}
    planted = needles((good, bad_bytes, bad_row), read_pairs(site.private, "user_id"), site.vault)
    assert found(planted, outside) == set()
    assert set((hosts.read_text() + (prefect.home / "hosts.log").read_text()).split()) == {"127.0.0.1"}

    # The search can find, and it looked where the runs and their failures were recorded.
    for path in site.vault.rglob("intermediates/*"):
        path.unlink()
    inside = {(Path(place).suffix, needle) for place, needle in found(planted, texts_under(site.vault))}
    assert {(".parquet", SECRET), (".log", SECRET), (".log", str(ROWS))} <= inside
    assert "The embed stage failed" in outside[str(prefect.home / "prefect.db")]
    assert (
        judge.requests
        and "out/receipts/ingest.json" in outside["git"]
        and sum(charge["epsilon"] for charge in site.budget()["charges"]) == 4
    )
