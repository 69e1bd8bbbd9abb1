import gzip
import json

import pytest
from helpers import votes, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from hushtune import BadInput
from hushtune.base.formats import encode_parquet
from hushtune.readers.layouts.pairs import read_pairs
from hushtune.readers.layouts.prompts import read_prompts

PAIR = {"prompt": "Café?", "chosen": "Oui\u2028bien", "rejected": "Non"}
LINE = json.dumps(PAIR, ensure_ascii=False)


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


@pytest.mark.parametrize(
    "content",
    [
        f"{LINE}\n{LINE}".encode(),
        f"\ufeff{LINE}\r\n\r\n{LINE}\r\n".encode(),
        json.dumps([PAIR, PAIR], indent=2).encode(),
        gzip.compress(f"{LINE}\n{LINE}\n".encode()),
        encode_parquet([PAIR, PAIR]),
    ],
    ids=["jsonl", "bom-crlf", "json", "gzip", "parquet"],
)
def test_the_content_tells_the_format(tmp_path, content):
    (tmp_path / "file.txt").write_bytes(content)
    assert read_pairs(tmp_path / "file.txt") == [PAIR, PAIR]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "\n\nHuman: Hi\n\nAssistant:", "chosen": " Yes", "rejected": " Yet"},
        {"chosen": "\n\nHuman: Hi\n\nAssistant: Yes", "rejected": "\n\nHuman: Hi\n\nAssistant: Yet"},
        {"prompt": [user("Hi")], "chosen": [assistant("Yes")], "rejected": [assistant("Yet")]},
        {"chosen": [user("Hi"), assistant("Yes")], "rejected": [user("Hi"), assistant("Yet")]},
        {
            "prompt": "Hi",
            "chosen": [user("Hi"), assistant("Yes")],
            "rejected": [user("Hi"), assistant("Yet")],
        },
    ],
)
def test_layouts_give_the_same_pair(tmp_path, row):
    assert read_pairs(write_jsonl(tmp_path / "f", [row])) == [
        {"prompt": "Hi", "chosen": "Yes", "rejected": "Yet"}
    ]


def test_transcripts_are_cut_at_the_last_shared_turn(tmp_path):
    start = "\n\nHuman: A\n\nAssistant: B\n\nHuman: C\n\nAssistant:"
    row = {"chosen": f"{start} D\n\nHuman: E\n\nAssistant: F", "rejected": start}
    assert read_pairs(write_jsonl(tmp_path / "f", [row])) == [
        {
            "prompt": "Human: A\n\nAssistant: B\n\nHuman: C",
            "chosen": "D\n\nHuman: E\n\nAssistant: F",
            "rejected": "",
        }
    ]


def test_one_user_is_not_split_by_the_ids_type(tmp_path):
    path = write_jsonl(tmp_path / "f", [{**PAIR, "id": value} for value in (7, 7.0, "7", " 7 ")])
    assert {pair["user"] for pair in read_pairs(path, "id")} == {"7"}


@pytest.mark.parametrize("value", [None, "", " ", True, float("nan"), 1.5, [1]])
def test_a_missing_id_is_an_error(tmp_path, value):
    with pytest.raises(BadInput, match=r"no user id.*line 2"):
        read_pairs(write_jsonl(tmp_path / "f", [{**PAIR, "id": 1}, {**PAIR, "id": value}]), "id")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no pairs"),
        (gzip.compress(LINE.encode())[:-9], "gzip"),
        (encode_parquet([PAIR])[:-9], "Parquet data is damaged"),
        (b'{"prompt": "p", "chosen"', "not valid JSONL"),
        (b"[" * 100_000, "too deep"),
        (b'{"chosen": "a", "rejected": "b"}', "no prompt"),
        (b'{"prompt": "p", "chosen": 1, "rejected": "b"}', "not text"),
    ],
    ids=range(7),
)
def test_unreadable(tmp_path, content, cause):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(BadInput, match=cause):
        read_pairs(tmp_path / "f")


TEXT = st.text(st.characters(), max_size=5) | st.sampled_from(["\ud800", "\n\nAssistant:", "user"])
VALUE = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"role": inner, "content": inner}),
)


@given(st.fixed_dictionaries({}, optional=dict.fromkeys(PAIR, VALUE | TEXT)))
def test_any_row_is_stored_whole_or_refused_clearly(tmp_path_factory, row):
    path = write_jsonl(tmp_path_factory.getbasetemp() / "row.jsonl", [row])
    try:
        pairs = read_pairs(path)
    except BadInput as error:
        is_filled = any(str(v or "").strip() or v in ([], 0) for v in row.values())
        # An object of nothing but lists may be a table by columns.
        is_table = all(isinstance(value, list) for value in row.values())
        assert is_table or ("line 1" if is_filled else "no pairs") in str(error)
    else:
        path.write_bytes(encode_parquet(pairs))
        assert len(read_pairs(path)) == 1


def test_the_judges_prompts_are_held_out_whatever_the_order(tmp_path):
    rows = [{"prompt": f"Question {number % 20}"} for number in range(30)]
    prompts = read_prompts(write_jsonl(tmp_path / "a", rows))
    assert (len(prompts.tuning), len(prompts.judging)) == (16, 4)
    assert not set(prompts.tuning) & set(prompts.judging)
    assert read_prompts(write_jsonl(tmp_path / "b", rows[::-1])) == prompts


def test_check_and_convert(tmp_path, command):
    rows = [{**votes(1)[0], "prompt": "\x1b[2J[red]"}, *votes(5)]
    path = write_jsonl(tmp_path / "f", rows)
    printed = command("check", path)
    assert all(part in printed for part in ("DO NOT SHARE", "6 pairs", "3 users", r"\x1b[2J[red]"))
    converted = [json.loads(line) for line in command("convert", path).splitlines()]
    assert converted == [{field: row[field] for field in PAIR} for row in rows]


def test_arrays_that_are_written_in_blocks_read_back_as_the_library_reads_them(tmp_path):
    import numpy as np

    from hushtune.base.formats import decode_arrays, map_arrays, write_arrays

    rows = np.arange(12, dtype=np.float32).reshape(3, 4)
    arrays = {"flags": rows[0] > 1, "turned": rows.T, "none": rows[:0], "units": np.arange(3)}
    with (tmp_path / "arrays").open("wb") as file:
        write_arrays(
            file, [{n: a[part] for n, a in arrays.items()} for part in (slice(2), slice(2, 9))], tmp_path
        )
    for read in (decode_arrays((tmp_path / "arrays").read_bytes()), map_arrays(tmp_path / "arrays")):
        assert all(np.array_equal(read[n], a) and read[n].dtype == a.dtype for n, a in arrays.items())


@pytest.mark.parametrize(("count", "held_out"), [(2, 1), (74, 14), (75, 30), (150, 30), (250, 50)])
def test_enough_prompts_for_a_verdict_are_held_out_where_the_file_allows(tmp_path, count, held_out):
    prompts = read_prompts(write_jsonl(tmp_path / "a", [{"prompt": f"Why {n}?"} for n in range(count)]))
    assert len(prompts.judging) == held_out and len({*prompts.tuning, *prompts.judging}) == count
