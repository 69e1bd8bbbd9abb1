"""`hushtune check` and `hushtune convert`: what they say of a file."""

import json

import pytest
from helpers import votes, write_jsonl
from savers import delimited, saved

from hushtune import cli


# Outside a workspace it counts tokens as the default embedder does.
@pytest.mark.parametrize("in_workspace", [True, pytest.param(False, marks=pytest.mark.full)])
def test_it_says_how_the_file_is_read_and_counts(new_site, tmp_path, monkeypatch, command, in_workspace):
    monkeypatch.chdir(new_site.root if in_workspace else tmp_path)
    long = "word " * 300
    rows = [["é", "x", "y", "A"], ["q", "x", "y", "tie"], ["q", "x", "y", ""], ["q", "x", "x", "B"]]
    rows += [
        ["q", "", "y", "B"],
        [long, "x", "y", "A"],
        ["q", f"{long}yes", f"{long}no", "A"],
        ["q", long, "y", "A"],
    ]
    cells = [
        ["Week 3"],
        ["Question", "Answer A", "Answer B", "Winner", "Rater"],
        *([*row, 1] for row in rows),
    ]
    printed = command(
        "check", saved(tmp_path, delimited(cells, ";").encode("cp1252")), "--encoding", "cp1252"
    )
    for fact in (
        "CSV with semicolons, with its header on line 2",
        "prompt 'Question'; winner 'Winner'; replies 'Answer A', 'Answer B'",
        "8 records; 1 ties and 1 unjudged",
        "6 pairs; 1 with equal replies; 1 with an empty reply",
        "1 pairs' prompts and 2 pairs' replies; in 1 the replies differ only after the cut",
        "If 'Rater' names the users",
    ):
        assert fact in printed
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_it_warns_of_public_prompts_in_the_private_file(site, command):
    assert "Warning" not in command("check", site.private)
    turn = {"prompt": "Human: Hi\n\nAssistant: Hello\n\nHuman: describe  RAIN."}
    write_jsonl(site.private, [votes(1)[0] | turn], "a")
    for file in (site.private, "data/prompts.jsonl"):
        printed = command("check", file)
        assert (
            "1 of 5 public prompts also occur in the private file" in printed and "Describe rain." in printed
        )
    assert "also occur" not in command("run", "--until", "ingest", "--spend")


def test_a_mapping_comes_from_flags_or_from_the_workspace(site, command):
    other = write_jsonl(site.root / "other.jsonl", votes(2))
    write_jsonl(site.private, [{"ask": "Q", "kept": "Yes", "cut": "No"}])
    assert "'ask', 'kept', 'cut'" in command("check", site.private, status=2)
    flags = ("--column", "prompt=ask", "--column", "chosen=kept", "--column", "rejected=cut")
    converted = command("convert", site.private, *flags)
    assert json.loads(converted) == {"prompt": "Q", "chosen": "Yes", "rejected": "No"}
    site.set({"data.columns": {"prompt": "ask", "chosen": "kept", "rejected": "cut"}})
    assert command("convert", site.private) == converted
    assert "2 pairs" in command("check", other)


def test_convert_prints_nothing_from_a_broken_file(tmp_path, capsys):
    assert cli.main(["convert", str(write_jsonl(tmp_path / "f", [*votes(3), {"chosen": "a"}]))]) == 2
    printed = capsys.readouterr()
    assert not printed.out and "line 4" in printed.err


def test_convert_warns_that_it_parts_a_record(tmp_path, capsys):
    assert (
        cli.main(["convert", str(write_jsonl(tmp_path / "f", [{"prompt": "Q", "ranked": list("abc")}]))]) == 0
    )
    printed = capsys.readouterr()
    assert len(printed.out.splitlines()) == 3 and "run on the original file" in printed.err


def test_convert_as_prompts(tmp_path, command):
    path = write_jsonl(tmp_path / "f", [{"instruction": "Add.", "input": "1 2"}])
    assert json.loads(command("convert", "--as-prompts", path)) == {"prompt": "Add.\n\n1 2"}
