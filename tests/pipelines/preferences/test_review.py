"""The blind sheet for people, and their verdicts in the report."""

import csv
import io

import openpyxl
import pytest

from hushtune.base.errors import BadInput
from hushtune.base.formats import read_parquet
from hushtune.pipelines.preferences import review_sheet

CONTEST = [{"prompt": f"Why {n}?", "aligned": f"Gladly,\nsee {n}.", "base": f"={n}+1"} for n in range(40)]


def parse(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def fill(rows, likes, spellings="AB"):
    return [row | {"better": spellings[not likes(row["reply_a"])]} for row in rows]


def save(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([rows[0], *(row.values() for row in rows)])
    return path


def is_tuned(reply):
    return reply.startswith("Gladly")


def tally(source, contest=CONTEST):
    return review_sheet.tally_reviews(review_sheet.read_reviews(source), contest)


@pytest.fixture
def rows():
    return parse(review_sheet.format_sheet([*CONTEST, {"prompt": "Hi", "aligned": "Same", "base": "Same"}]))


def test_the_sheet_is_blind_shuffled_and_runs_no_formula(rows):
    assert list(rows[0]) == ["id", "prompt", "reply_a", "reply_b", "better"] and len(rows) == len(CONTEST)
    assert 12 <= sum(is_tuned(row["reply_a"]) for row in rows) <= 28
    assert [row["prompt"] for row in rows] != [row["prompt"] for row in CONTEST]
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


@pytest.mark.parametrize("spellings", ["AB", ("a ", " b"), ("reply_a", "Reply B"), ("left", "right")])
@pytest.mark.parametrize("delimiter", [",", ";"])
def test_verdicts_go_to_the_model_that_wrote_the_reply(rows, tmp_path, spellings, delimiter):
    for likes, rate in (is_tuned, 1), (lambda reply: not is_tuned(reply), 0):
        found = tally(save(tmp_path / "review.csv", fill(rows, likes, spellings)[::-1], delimiter))
        assert (found["win_rate"], found["prompts"]) == (rate, 40)


def test_reviewers_of_one_prompt_are_averaged_and_skipped_rows_do_not_count(rows, tmp_path):
    for name, some in (("ann", fill(rows[:10], is_tuned)), ("bo", fill(rows[:10], is_tuned, ("tie", "Tie")))):
        book = openpyxl.Workbook()
        for cells in (list(rows[0]), *(list(row.values()) for row in some + rows[10:])):
            book.active.append(cells)
        book.save(tmp_path / f"{name}.xlsx")
    found = tally(tmp_path)
    assert (found["win_rate"], found["prompts"], found["verdicts"]) == (0.75, 10, 20)


def test_a_verdict_on_an_earlier_models_reply_is_left_out(rows, tmp_path):
    retuned = [row | {"aligned": "New."} for row in CONTEST[:30]] + CONTEST[30:]
    found = tally(save(tmp_path / "review.csv", fill(rows, is_tuned)), retuned)
    assert (found["prompts"], found["outdated_verdicts"]) == (10, 30)


@pytest.mark.parametrize(("better", "cause"), [("", "no row has a verdict"), ("1", "Write A, B or tie")])
def test_a_sheet_without_clear_verdicts_is_refused(rows, tmp_path, better, cause):
    with pytest.raises(BadInput, match=cause):
        tally(save(tmp_path / "review.csv", [row | {"better": better} for row in rows]))


def test_an_exported_sheet_comes_back_into_the_report(finished, tmp_path, command):
    command("export", tmp_path / "sheet", "--format", "review")
    rows = parse((tmp_path / "sheet/review.csv").read_bytes().decode())
    tuned = {row["aligned"] for row in read_parquet(finished.root / "out/verdicts.parquet")}
    finished.set({"data.review": "review.csv"})
    for likes, rate in (tuned.__contains__, 1), (lambda reply: reply not in tuned, 0):
        save(finished.root / "review.csv", fill(rows, likes))
        assert "approve --inputs" in command("run", status=3)
        command("approve", "--inputs")
        said = command("run")
        assert f"By your reviewers, it wins {rate:.1%}" in said and "judge         cached" in said
        assert finished.json("out/summary.json")["review_win_rate"] == rate
    assert "Your reviewers' verdict" in (finished.root / "out/report.html").read_text()
