import csv
import io
import json
import re

import datasets
import pytest
from huggingface_hub import DatasetCard
from hypothesis import given
from hypothesis import strategies as st
from savers import saved
from trl import is_conversational

import hushtune
from hushtune.pipelines.preferences.export import to_code_span
from hushtune.readers.layouts.exports import FORMATS, format_csv
from hushtune.readers.layouts.pairs import read_pairs

PAIR = {"prompt": "System: S\n\nHuman: A\n\nAssistant: B\n\nHuman: Q", "chosen": "Oui, été", "rejected": "No"}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_reads_back(tmp_path, name):
    pairs = [PAIR, {**PAIR, "prompt": "Q"}]
    assert read_pairs(saved(tmp_path, FORMATS[name].text(pairs))) == pairs


def test_turns_become_messages():
    row = json.loads(FORMATS["openai"].text([PAIR]))
    assert [(turn["role"], turn["content"]) for turn in row.pop("input")["messages"]] == [
        ("system", "S"),
        ("user", "A"),
        ("assistant", "B"),
        ("user", "Q"),
    ]
    assert row == {
        "preferred_output": [{"role": "assistant", "content": "Oui, été"}],
        "non_preferred_output": [{"role": "assistant", "content": "No"}],
    }
    assert is_conversational(json.loads(FORMATS["trl-conversational"].text([PAIR])))


@given(st.lists(st.sampled_from([*'=+-@\t\r\n ;,"x', "=SUM(1)", "-cmd|x"]), max_size=6).map("".join))
def test_text_cannot_become_a_formula_whichever_separator_is_assumed(text):
    written = format_csv(["a", "b"], [[text, text]]).removeprefix("\ufeff")
    for separator in ",;\t":
        cells = [
            cell for row in csv.reader(io.StringIO(written, newline=""), delimiter=separator) for cell in row
        ]
        risk = r"\s*[-=+@]" if separator == "," else r" *([=@]|[-+][^\r\n]*[(|])"
        # A sign alone is text to a spreadsheet, and may be a test's result.
        assert not any(re.match(risk, cell) for cell in cells if cell not in ("+", "-"))


def test_numbers_and_bullets_are_left_alone():
    assert format_csv(["a", "b"], [[-1.5, "List:\n- one"]]).endswith('-1.5,"List:\n- one"\r\n')


def test_a_name_stays_text_in_the_card():
    assert re.fullmatch(r"`[^`<\n]*`", to_code_span("a`\n# b <img src=x> [c](d)"))


def test_the_export_is_a_data_set_with_its_statement(finished, command, tmp_path, no_noise):
    command("export", folder := tmp_path / "share")
    assert (folder / "trl.jsonl").read_text() == (finished.root / "out/pairs.jsonl").read_text()
    assert json.loads((folder / "privacy.json").read_text()) == finished.json("out/privacy.json")
    card = DatasetCard.load(folder / "README.md")
    assert "**ε 2** and **δ 1e-06**, for each **user**" in card.text and "private/" not in card.content
    count = len(read_pairs(folder / "trl.jsonl"))
    for name in FORMATS.keys() - {"csv"}:
        assert (
            len(datasets.load_dataset(str(folder), name, split="train", cache_dir=tmp_path / "cache"))
            == count
        )
    assert "not empty" in command("export", folder, status=2)
    assert [path.name for path in hushtune.export(tmp_path / "one", formats=["csv"])] == [
        "pairs.csv",
        "README.md",
        "privacy.json",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["share", "--set", "privacy.epsilon=1"], "--until pairs"),
        (["share", "--format", "xml"], "'xml'"),
        (["out/share"], "out/"),
    ],
)
def test_an_export_that_would_mislead_writes_nothing(finished, command, arguments, cause):
    assert cause in command("export", *arguments, status=2)
    assert not (finished.root / arguments[0]).exists()


def test_the_card_counts_what_another_workspace_spent(finished, tmp_path):
    hushtune.run(
        finished.copy(tmp_path / "other").root, overrides={"privacy.epsilon": 1}, until="reward", spend=True
    )
    hushtune.export(tmp_path / "share")
    assert "the total was ε 2.2" in (tmp_path / "share/README.md").read_text()
