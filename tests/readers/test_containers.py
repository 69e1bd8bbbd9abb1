"""However a file was saved, it reads as the clean file does, or is refused with the cause."""

import datetime
import gzip
import json
import subprocess
import sys
import tracemalloc
import zipfile

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from savers import CONTAINERS, delimited, grid, jsonl, saved, workbook

from hushtune import BadInput
from hushtune.base.formats import encode_parquet
from hushtune.readers import limits
from hushtune.readers.layouts.pairs import read_pairs, read_protected_pairs
from hushtune.readers.layouts.prompts import read_prompts
from hushtune.readers.layouts.records import ReadOptions
from hushtune.readers.rows import read_rows
from hushtune.readers.sources import resolve_source

ROWS = [
    {
        "prompt": "Où est le café, s\u2019il vous plaît?",
        "chosen": 'Say "hi";\nthen\tgo',
        "rejected": "42",
        "user_id": "7",
    },
    {"prompt": "Ist es „groß“?", "chosen": "NA", "rejected": "", "user_id": "007"},
]
PAIRS = [{"user" if name == "user_id" else name: value for name, value in row.items()} for row in ROWS]
HEADER, *BODY = GRID = grid(ROWS)
CSV = delimited(GRID, lineterminator="\n")
TITLED = [["Votes; week 3, final", "", "", ""], [], HEADER, BODY[0], ["", "", "", ""], [], BODY[1]]

AS_SAVED = {
    **{name: save(ROWS) for name, save in CONTAINERS.items()},
    "bom": f"\ufeff{CSV}",
    "crlf": CSV.replace("\n", "\r\n"),
    "old-mac": CSV.replace("\n", "\r"),
    "sep-line": f"sep=;\n{delimited(GRID, ';')}",
    "headers": delimited([[" Prompt", "CHOSEN ", "Rejected", "User ID"], *BODY]),
    "title": delimited(TITLED, ";"),
    "bracketed-title": f"[Confidential]\n{CSV}",
    "index-column": delimited([["", *HEADER], *([n, *row] for n, row in enumerate(BODY))]),
    "trailing-separator": delimited([[*row, ""] for row in GRID]),
    "joined": f"\ufeff{delimited(GRID[:2], quoting=1)}\ufeff{delimited([HEADER, BODY[1]], quoting=1)}",
    "joined-jsonl": f"\ufeff{jsonl(ROWS[:1])}\n{{}}\n\ufeff{jsonl(ROWS[1:])}",
    "indented-objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "wrapped": json.dumps({"version": 1, "data": ROWS}),
    "by-columns": json.dumps({name: [row[name] for row in ROWS] for name in HEADER}),
    "very-wide": delimited(
        [[*(f"feature number {n}" for n in range(20_000)), *HEADER], *([0] * 20_000 + row for row in BODY)]
    ),
    "xlsx-colour-far-right": workbook(
        GRID, change=lambda book: setattr(book.active["XFD2"], "style", "Note")
    ),
    "ids-as-floats": CSV.replace(",7\n", ",7.0\n"),
    "parquet-gz": gzip.compress(encode_parquet(ROWS)),
    "xlsx-title-and-notes": workbook([["Read me"], ["Nothing here"]], TITLED),
    "xlsx-numbers": workbook([HEADER, [*BODY[0][:2], 42, 7, "a note"], BODY[1]]),
    "xlsx-carriage-return": workbook([HEADER, [c.replace("\n", "_x000D_\n") for c in BODY[0]], BODY[1]]),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_it_reads_as_the_clean_file(tmp_path, name):
    assert read_pairs(saved(tmp_path, AS_SAVED[name]), "user_id") == PAIRS


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    def merge(book):
        for cells in ("A1:D1", "A3:A4", "D3:D4"):
            book.active.merge_cells(cells)

    pairs = read_pairs(saved(tmp_path, workbook([["Title"], *GRID, BODY[1]], change=merge)), "user_id")
    assert pairs == [PAIRS[0], PAIRS[1] | {"prompt": PAIRS[0]["prompt"], "user": "7"}, PAIRS[1]]


@pytest.mark.parametrize("container", ["jsonl", "csv.gz"])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Příliš žluťoučký"),
        ("cp1254", "Ağaç şurada"),
        ("utf-16", "Où"),
        ("utf-16-be", "Hi"),
        ("gbk", "天气"),
    ],
)
def test_another_encoding_must_be_named(tmp_path, container, encoding, text):
    rows = [{"prompt": text, "chosen": "a", "rejected": "b"}] * 2
    content = (
        jsonl(rows).encode(encoding)
        if container == "jsonl"
        else gzip.compress(delimited(grid(rows)).encode(encoding))
    )
    with pytest.raises(BadInput, match=r"data\.encoding or --encoding"):
        read_pairs(path := saved(tmp_path, content))
    assert read_pairs(resolve_source(path, encoding=encoding)) == rows


@pytest.mark.parametrize("name", ["klingon", "base64"])
def test_an_encoding_that_is_none(tmp_path, name):
    with pytest.raises(BadInput, match="names no encoding"):
        resolve_source(tmp_path, encoding=name)


REFUSED = {
    "shifted": (f"{CSV}a,b, and c,d,1\n", r"more or fewer cells.*line 5: 5 cells for 4"),
    "cut-short": (f"{CSV}a,b", r"more or fewer cells.*line 5"),
    "open-quote": (f'{CSV}a,"b,c,1\nd,e,f,2\n', r"never closed.*line 5"),
    "column-twice": ("prompt,chosen,Chosen,rejected\na,b,c,d\n", "same name"),
    "no-header": (delimited(BODY), "columns are not recognised"),
    "late-bad-byte": (CSV.encode() + b"a,b,c,1\n" * 9000 + b"a,\xe9,c,1\n", "not text in UTF-8"),
    "too-wide": (f"{CSV.splitlines()[0]}{',x' * 100_000}\n{',' * 100_003}1", "limit of 100,000 cells"),
    "rounded-id": (f"{CSV}a,b,c,1.23457E+11\n", r"rounded a user id.*line 5"),
    "broken-line": (f'{jsonl(ROWS)}{{"prompt": oops}}\n{jsonl(ROWS)}', r"not valid JSONL.*line 3"),
    "broken-first-line": (f"oops\n{jsonl(ROWS)}", r"not valid JSONL.*line 1"),
    "array-cut": (json.dumps(ROWS)[:-1], r"not valid JSONL.*line 1"),
    "xlsx-two-sheets": (workbook(GRID, GRID), r"several sheets.*'Sheet'"),
    "stray-quote": (
        'prompt\tchosen\trejected\n"To be\ta\tb\nQ\ta\tb\nAt 27"\ta\tb\n',
        r"may be text.*line 2",
    ),
    "record-like-a-header": ("Ask,Kept,Cut\nQuestion,Better,Worse\na,b,c\n", "'Ask', 'Kept', 'Cut'"),
    "columns-swapped": (f"{CSV}prompt,rejected,chosen,user_id\n", r"another order.*line 5"),
    "wrapped-lines": (jsonl([{"items": ROWS}] * 2), "not recognised"),
    "pandas-columns": (json.dumps({name: {"0": text} for name, text in ROWS[0].items()}), "orient"),
    "xlsx-formula": (workbook([HEADER, ["a", "=1+1", "c", 1]]), r"formula that has no value.*row 2"),
    "xlsx-date": (workbook([HEADER, ["a", datetime.date(2026, 1, 2), "c", 1]]), "a date"),
    "xlsx-full-cell": (workbook([HEADER, ["a", "b" * 40_000, "c", 1]]), "cut at Excel's"),
    "xlsx-cut": (workbook(GRID)[:-99], "damaged"),
    "xls": (b"\xd0\xcf\x11\xe0" + bytes(600), "old xls"),
    "lfs": ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, name):
    with pytest.raises(BadInput, match=REFUSED[name][1]):
        read_pairs(saved(tmp_path, REFUSED[name][0]), "user_id")


@pytest.mark.parametrize("row", ["{text}", "{text},pets", "{number},{text},pets", "{number};{text};"])
@pytest.mark.parametrize("last", [11, 900])
def test_a_stray_quote_in_an_unquoted_file_swallows_no_rows(tmp_path, row, last):
    texts = [f"Note {number}" for number in range(1001)]
    texts[10], texts[last] = '"Best screen ever', 'It measures 15"'
    header = row.format(number="id", text="text").replace(";text;", ";text;more")
    lines = [header, *(row.format(number=number, text=text) for number, text in enumerate(texts))]
    with pytest.raises(BadInput, match=r"may join several lines.*line 12"):
        list(read_rows(saved(tmp_path, "\n".join(lines))))


@pytest.mark.parametrize("text", ["Hello,\nwhere is my card?", "Hi, Bo\nIt is late", "Yes, a\nno, b\nc"])
def test_prose_that_spans_lines_is_one_cell(tmp_path, text):
    rows = read_rows(saved(tmp_path, delimited([["text", "label"], [text, "cards"]])))
    assert [row for _, row in rows] == [{"text": text, "label": "cards"}]


def test_a_file_that_doubles_its_quotes_has_no_stray_one(tmp_path):
    texts = ["Rank these\nArticle 15", 'Say "hi"']
    rows = read_rows(saved(tmp_path, delimited([["text"], *([text] for text in texts)])))
    assert [row["text"] for _, row in rows] == texts


def test_a_formula_gives_the_result_that_was_saved_with_it(tmp_path):
    with zipfile.ZipFile(saved(tmp_path, workbook([HEADER, BODY[0], ["a", "=1+1", "c", 1]]))) as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile(tmp_path / "new", "w") as new:
        for name, content in parts.items():
            new.writestr(
                name, content.replace(b"</f><v></v>", b"</f><v>2</v>").replace(b"<v />", b"<v>2</v>")
            )
    assert [pair["chosen"] for pair in read_pairs(tmp_path / "new")] == [ROWS[0]["chosen"], "2"]


def test_in_one_column_a_comma_is_text(tmp_path):
    prompts = read_prompts(saved(tmp_path, 'Questions\nPrompt\nWell, why?\n"Two\nlines"\n'))
    assert {*prompts.tuning, *prompts.judging} == {"Well, why?", "Two\nlines"}


@pytest.mark.parametrize("header", ["", "Prompt\n"])
def test_a_txt_file_has_a_prompt_a_line(tmp_path, header):
    lines = ["Well, why?", '"Why not?" he said', "Text", "Name one; then two"][:: 1 if not header else 3]
    prompts = read_prompts(saved(tmp_path, header + "\r\n\r\n".join(lines), "prompts.txt"))
    assert {*prompts.tuning, *prompts.judging} == set(lines)


def test_a_pipe_is_read(tmp_path):
    command = [sys.executable, "-m", "hushtune", "convert", "/dev/stdin"]
    done = subprocess.run(command, input=CSV.encode(), capture_output=True, cwd=tmp_path, check=True)
    assert [json.loads(line)["chosen"] for line in done.stdout.splitlines()] == [
        row["chosen"] for row in ROWS
    ]


# Workbooks cannot hold control characters, and take a leading = or # for a formula or an error.
TEXT = st.text(
    st.characters(exclude_categories=["Cc", "Cs", "Cn"]) | st.sampled_from('\n\r\t,;"\\ '), max_size=9
)
ROW = st.fixed_dictionaries(
    {"prompt": TEXT.map("?{}".format), "chosen": TEXT.map("+{}".format), "rejected": TEXT.map("-{}".format)}
)


@pytest.mark.parametrize("name", CONTAINERS)
@given(st.lists(ROW, min_size=1, max_size=3))
def test_any_script_gives_the_same_snapshot_in_any_container(tmp_path_factory, name, rows):
    expected = [{k: v.strip().replace("\r\n", "\n").replace("\r", "\n") for k, v in r.items()} for r in rows]
    # Lines that each look like a whole row are refused in TSV.
    assume(name != "tsv" or not any("\t" in text for row in rows for text in row.values()))
    path = saved(tmp_path_factory.getbasetemp(), CONTAINERS[name](rows))
    assert read_protected_pairs(path, None, ReadOptions()) == expected


@pytest.mark.parametrize("name", CONTAINERS)
@given(place=st.floats(0, 1), damage=st.binary(max_size=4), cut=st.booleans())
def test_damage_never_crashes_the_reader(tmp_path_factory, name, place, damage, cut):
    content = AS_SAVED[name]
    at = int(place * len(content))
    path = saved(
        tmp_path_factory.getbasetemp(), content[:at] + damage + (b"" if cut else content[at + len(damage) :])
    )
    try:
        assert all(isinstance(text, str) for pair in read_pairs(path) for text in pair.values())
    except BadInput as error:
        assert str(path) in str(error)


@pytest.mark.parametrize("name", ["jsonl", "csv", "csv.gz", "parquet"])
def test_reading_streams(tmp_path, name):
    path = saved(tmp_path, CONTAINERS[name]([{"prompt": f"{n} " * 2000, "chosen": "a"} for n in range(4000)]))
    tracemalloc.start()
    try:
        characters = sum(len(row["prompt"]) for _, row in read_rows(path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert characters > 30e6 and peak < characters / 4


@pytest.mark.parametrize("name", CONTAINERS)
def test_the_limit_on_a_record(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 5000)
    assert len(read_pairs(saved(tmp_path, CONTAINERS[name]([{**ROWS[0], "chosen": "a\n" * 1500}] * 9)))) == 9
    with pytest.raises(BadInput, match=r"too large.*5,000"):
        read_pairs(saved(tmp_path, CONTAINERS[name]([ROWS[0], {**ROWS[0], "chosen": "a\n" * 3000}])))


@pytest.mark.parametrize(
    ("depth", "fits"), [(limits.NESTING - 1, True), (limits.NESTING + 1, False), (10**5, False)]
)
def test_the_limit_on_nesting(tmp_path, depth, fits):
    path = saved(tmp_path, f'{json.dumps(ROWS[0])[:-1]}, "notes": {"[" * depth}{"]" * depth}}}')
    if fits:
        assert len(read_pairs(path)) == 1
    else:
        with pytest.raises(BadInput, match="nested too deep"):
            read_pairs(path)


def test_the_limit_on_a_json_document_does_not_hold_for_jsonl(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 100)
    assert len(read_pairs(saved(tmp_path, jsonl(ROWS)))) == 2
    with pytest.raises(BadInput, match="Save it as JSONL"):
        read_pairs(saved(tmp_path, json.dumps(ROWS)))


def test_a_bomb_is_refused_before_any_row(tmp_path):
    blank_lines = gzip.compress(b"\n" * 2**24)
    with pytest.raises(BadInput, match="200 times its size"):
        next(read_rows(saved(tmp_path, gzip.compress(CSV.encode()) + blank_lines * 4000)))


@pytest.mark.parametrize("name", ["xlsx", "parquet", "csv.gz"])
def test_the_limit_on_unpacked_size(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 20_000)
    with pytest.raises(BadInput, match="decompressed"):
        next(read_rows(saved(tmp_path, CONTAINERS[name]([{"prompt": "a" * 30_000}]))))
