"""In an unattended run one unit's fault leaves its row out, and only a fault of the whole file fails."""

import csv
import gzip
import io
import json
import random
import re
import struct
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from savers import CONTAINERS, delimited, grid, jsonl, saved, workbook

from hushtune import BadInput
from hushtune.pipelines.federate.records import read_records
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.text.records import read_texts
from hushtune.pipelines.text.settings import Data
from hushtune.readers import limits, quoting
from hushtune.readers.faults import FAULTY_UNITS_OF_A_BROKEN_FILE, NoRecords, skipping_faulty_rows
from hushtune.readers.layouts import sides
from hushtune.readers.layouts.pairs import read_protected_pairs
from hushtune.readers.layouts.records import ReadOptions
from hushtune.readers.sources import resolve_source
from hushtune.readers.users import parse_user_id

PLAIN = ["Why", "café au lait", "42 things", "so it goes"]
AWKWARD = [*PLAIN, 'say "hi"', "one, two", "Dear Al,\n\nthanks", "a\tb; c"]
LIMIT = 5000


@pytest.fixture(autouse=True)
def small_limit(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", LIMIT)


def pairs(path, user="user", columns=None):
    return read_protected_pairs(path, user, ReadOptions(columns))


def annotation(rater, side):
    return {
        "completed_by": rater,
        "result": [{"type": "pairwise", "from_name": "pw", "value": {"selected": side}}],
    }


class Kind(NamedTuple):
    read: Callable
    rows: Callable
    """One unit's rows, from its id and a text."""
    faults: tuple = ()
    """Changes that spoil a row, beside those that spoil any."""
    is_flat: bool = True


def stay(user, text):
    return [{"ward": text, "nights": str(len(text)), "user": user}]


KINDS = {
    "sides": Kind(
        pairs,
        lambda user, text: [{"prompt": text, "chosen": f"Yes {text}", "rejected": "No", "user": user}],
        ({"chosen": "<|im_start|>" * LIMIT},),
    ),
    "side-by-side": Kind(
        pairs,
        lambda user, text: [{"user": user, "winner": "a", "image": "", "prompt": "Q", "a": "Yes", "b": text}],
        ({"winner": "neither, really"}, {"image": "cat.png"}),
    ),
    "rated": Kind(
        pairs,
        lambda user, text: [
            {"prompt": "Q", "response": f"{text} {n}", "user": user, "rating": n} for n in "15"
        ],
        ({"rating": "1,200"}, {"rating": "so so"}),
    ),
    "ranked": Kind(
        pairs,
        lambda user, text: [
            {"prompt": "Q", "responses": [text, "b", "c"], "scores": [3, 2, 1], "user": user}
        ],
        ({"scores": [1]},),
        is_flat=False,
    ),
    "label-studio": Kind(
        lambda path: pairs(path, "annotator"),
        lambda user, text: [
            {"data": {"prompt": "Q", "a": text, "b": "No"}, "annotations": [annotation(user, "left")]}
        ],
        is_flat=False,
    ),
    "table": Kind(lambda path: read_table(path, None, "user", ["user"], notes_types=True), stay),
    "table-with-schema": Kind(lambda path: read_table(path, ["nights", "ward"], "user"), stay),
    "text": Kind(
        lambda path: read_texts(path, Data.model_construct(labels={"a": {}}), "user"),
        lambda user, text: [{"user": user, "label": "a", "text": text}],
        ({"text": " "}, {"label": ""}),
    ),
    "federate": Kind(
        lambda path: read_records(path, {"task": "answer"}, "user"),
        lambda user, text: [{"context": f"{text} fog", "question": "What?", "answer": "fog", "user": user}],
        ({"answer": "rain"},),
    ),
}
FLAT = [name for name, kind in KINDS.items() if kind.is_flat]


def skipping(read, path, id_column="user"):
    """Returns the records, and the warnings that the block gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with skipping_faulty_rows(read_id=partial(parse_user_id, column=id_column)):
            try:
                records = read(path)
            except NoRecords:
                records = []
    return records, [str(each.message) for each in caught if each.category is UserWarning]


def sound_rows(kind, rng, units, texts=(*AWKWARD, ",odd", "\nlate")):
    return [row for number in range(units) for row in kind.rows(f"u{number}", rng.choice(texts))]


def inserted(items, new, place):
    return [*items[:place], *new, *items[place:]]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("name", KINDS)
def test_a_unit_with_a_faulty_value_changes_nothing(tmp_path, name, container):
    kind, rng = KINDS[name], random.Random(f"{name} {container}")

    def save(rows):
        return saved(tmp_path, CONTAINERS[container](rows))

    faulty_units = [kind.rows("", "x"), kind.rows(" ", "x"), kind.rows("odd", "x" * (LIMIT + 1))]
    faulty_units += [[row | change for row in kind.rows("odd", "x")] for change in kind.faults]
    if kind.is_flat and container in ("csv", "tsv", "csv.gz", "xlsx"):
        faulty_units.append(kind.rows("1.23E+11", "x"))
    for faulty in faulty_units:
        rows = sound_rows(kind, rng, rng.randrange(1, 5))
        expected = kind.read(save(rows))
        assert skipping(kind.read, save(rows)) == (expected, [])
        path = save(inserted(rows, faulty, rng.randint(0, len(rows))))
        with pytest.raises(BadInput):
            kind.read(path)
        records, told = skipping(kind.read, path)
        assert records == expected and len(told) == 1
        assert skipping(kind.read, save(faulty))[0] == []


def faulty_json_lines(row, rng):
    line = json.dumps(row, ensure_ascii=False).encode()
    yield from (line[:end] for end in (1, 2, rng.randrange(3, len(line) - 1), len(line) - 1))
    yield from (line.replace(b"caf", b"\xff"), line.replace(b"caf", b"\0"), line + b" and more")
    yield from (b'{"a": ' + b"[" * depth + b"]" * depth + b"}" for depth in (300, 2000))
    yield json.dumps(row | {"user": ["a"], "annotations": 1}).encode()
    yield from (b"not JSON", b"7", b"null", b'{"user": {"0": 1}}')


@pytest.mark.parametrize("file", ["rows.jsonl", "rows.json", "rows"])
@pytest.mark.parametrize("name", KINDS)
def test_a_faulty_json_line_changes_nothing(tmp_path, name, file):
    kind, rng = KINDS[name], random.Random(name)
    faulty = list(faulty_json_lines(kind.rows("odd", "café")[0], rng))
    if file == "rows.jsonl":
        faulty += [b"[1, 2", b"[1, 2]", b"prompt,chosen,rejected,user,text,context,ward"]
    for units in (1, 2, 4):
        lines = jsonl(sound_rows(kind, rng, units)).encode().splitlines()
        expected = kind.read(saved(tmp_path, b"\n".join(lines), file))
        for line in faulty:
            for place in {0, 1, len(lines)}:
                path = saved(tmp_path, b"\n".join(inserted(lines, [line], place)), file)
                records, told = skipping(kind.read, path)
                assert records == expected and len(told) == 1, (line[:80], place)
    for line in faulty if file == "rows.jsonl" else faulty[:4]:
        assert skipping(kind.read, saved(tmp_path, line, file))[0] == [], line[:80]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("name", FLAT)
def test_a_faulty_csv_line_changes_nothing(tmp_path, name, separator):
    kind, rng = KINDS[name], random.Random(name + separator)
    _, cells = grid(kind.rows("odd", "TEXT")[:1])
    line = separator.join(cells)
    faulty = [
        *(separator.join(some) for some in (cells[:-1], [*cells, "more"])),
        *(separator.join([text, *cells[1:]]) for text in ('"open', '"a" b')),
        *(separator.join([*cells[:-1], text]) for text in ('"open', '"a" b')),
        *(line.replace("TEXT", text) for text in ("\udcff", "x" * (LIMIT + 1))),
        *("{", '{"a": 1}', '"'),
    ]
    for texts in (PLAIN, AWKWARD, AWKWARD):
        lines = [delimited([row], separator) for row in grid(sound_rows(kind, rng, 4, texts))]
        expected = kind.read(saved(tmp_path, "".join(lines)))
        for bad in faulty:
            for place in range(1, len(lines) + 1):
                content = "".join(inserted(lines, [f"{bad}\n"], place))
                records, told = skipping(kind.read, saved(tmp_path, content.encode(errors="surrogateescape")))
                assert records == expected and len(told) == 1, (bad[:80], content[:400])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("container", ["csv", "jsonl"])
@pytest.mark.parametrize("units", [0, 2])
def test_a_last_row_may_be_cut_at_any_byte(tmp_path, container, units, encoding):
    rows = sound_rows(KINDS["sides"], random.Random(0), units)
    last = {"prompt": "Où,\n\nwell, yes, no, maybe", "chosen": 'é "x"', "rejected": "No", "user": "7"}
    whole = CONTAINERS[container]([*rows, last]).decode()
    last_text = jsonl([last]) if container == "jsonl" else delimited([last.values()])
    before = whole.removesuffix(last_text).encode(encoding)
    expected = [{**row, "prompt": row["prompt"].strip()} for row in rows]
    for end in range(len(before), len(whole.rstrip().encode(encoding))):
        path = resolve_source(saved(tmp_path, whole.encode(encoding)[:end]), encoding=encoding)
        assert skipping(pairs, path)[0] == expected, end


HEADER, ANN, BO = "prompt,chosen,rejected,user\n", "Q,Yes,No,ann\n", "Q,Yes,No,bo\n"


def users_in(tmp_path, content, read=pairs):
    return [record["user"] for record in skipping(read, saved(tmp_path, content))[0]]


@pytest.mark.parametrize("forged", [3, LIMIT])
@pytest.mark.parametrize("other", [BO, 'Q,"say ""hi""",No,bo\n'])
def test_rows_that_are_typed_into_a_cell_never_become_records(tmp_path, other, forged):
    typed = delimited([["Q,a,b,fake\n" * forged + "end", "Yes", "No", "eve"]])
    assert users_in(tmp_path, HEADER + ANN + typed + other) == ["ann", "bo"]


@pytest.mark.parametrize("separator", ",;\t")
def test_whatever_raters_type_each_row_of_a_well_written_file_reads_as_it_does_alone(tmp_path, separator):
    rng = random.Random(separator)
    pieces = [
        '"',
        "\n",
        "\r",
        "\0",
        " ",
        "{",
        "[",
        '{"a": 1}',
        "user",
        separator,
        separator.join("abcd") + "\n",
    ]

    def read(rows):
        return skipping(pairs, saved(tmp_path, delimited([HEADER.strip().split(","), *rows], separator)))[0]

    for _ in range(150):
        rows = [["".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(4)] for _ in range(3)]
        assert read(rows) == [record for row in rows for record in read([row])], rows


def test_a_cell_that_looks_like_rows_is_kept_if_its_own_row_or_the_header_is_quoted(tmp_path):
    row = ["Q,a,b,c\nQ,a,b,c\nend", "Yes", "No", "eve"]
    assert users_in(tmp_path, delimited([HEADER.strip().split(","), row], quoting=csv.QUOTE_ALL)) == ["eve"]
    assert users_in(tmp_path, HEADER + delimited([[row[0], 'say "hi"', *row[2:]]])) == ["eve"]


def test_a_stray_quote_swallows_no_rows_however_many_follow(tmp_path):
    assert users_in(tmp_path, f'{HEADER}"Q,Yes,No,eve\n{BO * LIMIT}') == ["bo"] * LIMIT


def test_in_one_column_a_stray_quote_and_an_unfinished_text_each_cost_one_row(tmp_path):
    def texts(content):
        records, _ = skipping(lambda path: read_texts(path, Data.model_construct()), saved(tmp_path, content))
        return [record["text"] for record in records]

    assert texts('text\na\n"stray\nb\nc\n') == ["a", "b", "c"]
    assert texts('text\na\n"Dear Al\nI write\nto sa') == ["a"]


@pytest.mark.parametrize("separator", ",\t")
def test_rows_end_where_the_csv_module_ends_them(separator):
    rng = random.Random(0)
    for _ in range(3000):
        lines = "".join(rng.choices(['"', '"', separator, " ", "a", "\n"], k=10)).splitlines(keepends=True)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator == ",", strict=True)
        try:
            is_sound = next(reader) is not None
        except csv.Error:
            is_sound = False
        assert quoting.RowLines(iter(lines), separator, 0).take_row() == (lines[: reader.line_num], is_sound)


def test_one_raters_annotation_leaves_the_others_on_the_same_task(tmp_path):
    stars = {"type": "rating", "from_name": "r", "to_name": "response", "value": {"rating": 3}}
    twice = annotation("eve", "left")["result"] * 2
    odd = [
        annotation("", "left"),
        annotation("eve", "up"),
        *({"completed_by": "eve", "result": r} for r in (twice, [stars], 7)),
    ]
    for one in odd:
        for place in range(3):
            annotations = inserted([annotation("ann", "left"), annotation("bo", "right")], [one], place)
            task = {
                "data": {"prompt": "Q", "a": "Yes", "b": "No", "response": "R"},
                "annotations": annotations,
            }
            assert users_in(tmp_path, jsonl([task]), KINDS["label-studio"].read) == ["ann", "bo"]
    answers = {"best.responses": ["a", "what", "b"], "best.responses.users": ["ann", "eve", "bo"]}
    argilla = jsonl([{"prompt": "Q", "a": "Yes", "b": "No", **answers}])
    assert users_in(tmp_path, argilla, lambda path: pairs(path, "user_id")) == ["ann", "bo"]


def shared_row(tool, remark):
    """Returns a row with the votes of ann and eve, and the column of their ids. Eve's has the remark."""
    fields = {"prompt": "Q", "a": "Yes", "b": "No"}
    if tool == "label-studio":
        annotations = [annotation("ann", "left"), annotation("eve", "left")]
        annotations[1]["result"][0]["value"]["remark"] = remark
        return {"data": fields, "annotations": annotations}, "annotator"
    if tool == "argilla":
        return fields | {"best.responses": ["a", remark], "best.responses.users": ["ann", "eve"]}, "user_id"
    replies = [{"role": "assistant", "text": f"Reply {n}", "rank": n} for n in (0, 1)]
    late = {"role": "prompter", "text": remark, "user": "eve", "replies": [dict(each) for each in replies]}
    replies[0]["replies"] = [late]
    root = {"role": "prompter", "text": "Q", "user": "ann", "replies": replies}
    return {"message_tree_id": "t", "prompt": root}, "user"


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("tool", ["label-studio", "argilla", "tree"])
def test_a_rater_who_takes_a_shared_row_over_the_size_limit_removes_no_other(tmp_path, tool, container):
    row, column = shared_row(tool, "x" * 5 * LIMIT)
    content = CONTAINERS[container]([row, row])
    assert users_in(tmp_path, content, lambda path: pairs(path, column)) == ["ann", "ann"]
    assert skipping(lambda path: pairs(path, None), saved(tmp_path, content))[0] == []
    with pytest.raises(BadInput, match="too large"):
        pairs(saved(tmp_path, content), column)


def save_as_pandas_does(rows):
    """Returns CSV in which nested values are Python's literals."""
    return delimited([list(rows[0]), *(map(str, row.values()) for row in rows)]).encode()


TEXT_CONTAINERS = {name: CONTAINERS[name] for name in ("jsonl", "json", "csv")} | {
    "pandas": save_as_pandas_does
}


@pytest.mark.parametrize("container", TEXT_CONTAINERS)
@pytest.mark.parametrize("spoiled", [b"Remark", b"eve"])
@pytest.mark.parametrize("tool", ["label-studio", "argilla", "tree"])
def test_a_raters_bytes_that_do_not_decode_remove_no_other_rater(tmp_path, tool, spoiled, container):
    row, column = shared_row(tool, "a" if (tool, spoiled) == ("argilla", b"eve") else "Remark")
    content = TEXT_CONTAINERS[container]([row, row]).replace(spoiled, spoiled + b"\xe9")
    assert users_in(tmp_path, content, lambda path: pairs(path, column)) == ["ann", "ann"]
    assert skipping(lambda path: pairs(path, None), saved(tmp_path, content))[0] == []


@pytest.mark.parametrize("tool", ["label-studio", "argilla", "tree"])
def test_a_remark_too_long_for_pythons_parser_removes_no_other_rater(tmp_path, tool):
    row, column = shared_row(tool, "x" * 2_000_001)
    assert users_in(tmp_path, save_as_pandas_does([row]), lambda path: pairs(path, column)) == ["ann"]


@pytest.mark.parametrize("container", ["jsonl", "json", "csv"])
@pytest.mark.parametrize(
    "value",
    ["[" * 300 + "]" * 300, "[" * 50_000 + "]" * 50_000, "9" * 4500],
    ids=["deep", "deeper", "number"],
)
def test_a_raters_deep_value_or_long_number_removes_no_other_rater(tmp_path, container, value):
    row, column = shared_row("label-studio", "VALUE")
    content = CONTAINERS[container]([row, row])
    content = re.sub(rb'"+VALUE"+', value.encode(), content)
    assert users_in(tmp_path, content, lambda path: pairs(path, column)).count("ann") == 2


@pytest.mark.parametrize("messages", [150, 600])
def test_one_authors_endless_thread_removes_no_other_author(tmp_path, messages):
    row, _ = shared_row("tree", "More")
    row["prompt"]["replies"][0]["replies"] = ["THREAD"]
    thread = '{"role": "prompter", "text": "More", "user": "eve", "replies": [' * messages + "]}" * messages
    assert users_in(tmp_path, jsonl([row]).replace('"THREAD"', thread)) == ["ann"]


def test_a_header_need_not_name_a_verdict_and_a_rater_that_lie_inside_a_column(tmp_path):
    row = {
        "prompt": "Q",
        "a": "Yes",
        "b": "No",
        "pick": [{"user_id": "ann", "value": "a", "status": "submitted"}],
    }
    assert users_in(tmp_path, CONTAINERS["parquet"]([row]), lambda path: pairs(path, "user_id")) == ["ann"]


def test_a_faulty_message_tree_leaves_the_other_trees(tmp_path):
    def tree(name):
        shared = {"message_tree_id": name, "role": "assistant", "parent_id": "q"}
        question = shared | {"message_id": "q", "parent_id": None, "role": "prompter", "text": name}
        return [question, *(shared | {"message_id": str(n), "text": str(n), "rank": n} for n in (0, 1))]

    path = saved(tmp_path, jsonl([*tree("twice"), *tree("sound"), *tree("twice")]))
    assert [pair["prompt"] for pair in skipping(lambda path: pairs(path, None), path)[0]] == ["sound"]


def as_tree(messages):
    nodes = {message["message_id"]: message | {"replies": []} for message in messages}
    for node in nodes.values():
        if node["parent_id"]:
            nodes[node["parent_id"]]["replies"].append(node)
    return [{"message_tree_id": "t", "prompt": nodes["q"]}]


@pytest.mark.parametrize("layout", [list, as_tree])
@pytest.mark.parametrize("intruder", [{"rank": 0}, {"role": "nobody"}, {"user": ["eve"]}])
def test_a_second_author_in_a_message_tree_leaves_the_first_ones_pairs(tmp_path, layout, intruder):
    reply = {"message_tree_id": "t", "role": "assistant", "parent_id": "q"}
    own = [
        reply | {"message_id": "q", "parent_id": None, "role": "prompter", "text": "Q", "user": "ann"},
        *(reply | {"message_id": f"r{n}", "text": f"Reply {n}", "rank": n} for n in (1, 2)),
    ]
    other = reply | {"message_id": "e", "text": "Mine", "user": "eve"} | intruder
    alone, shared = (
        skipping(pairs, saved(tmp_path, jsonl(layout(rows))))[0] for rows in (own, [*own, other])
    )
    assert alone == shared and [pair["user"] for pair in alone] == ["ann"]


def seeded_tree(*authors):
    """A prompt by nobody, and two ranked replies by each author."""
    reply = {"message_tree_id": "t", "role": "assistant", "parent_id": "q"}
    return [
        reply | {"message_id": "q", "parent_id": None, "role": "prompter", "text": "Q"},
        *(
            reply | {"message_id": f"{user}{n}", "text": f"{user} {n}", "rank": n, "user": user}
            for user in authors
            for n in (0, 1)
        ),
    ]


@pytest.mark.parametrize("layout", [list, as_tree])
def test_each_author_under_a_prompt_by_nobody_gets_their_own_pairs(tmp_path, layout):
    assert users_in(tmp_path, jsonl(layout(seeded_tree("ann", "bo")))) == ["ann", "bo"]


def test_a_fault_below_a_second_author_leaves_the_first_ones_pairs(tmp_path):
    asked = {
        "message_tree_id": "t",
        "message_id": "e",
        "parent_id": "ann0",
        "role": "prompter",
        "text": "And?",
    }
    answer = asked | {"message_id": "r", "parent_id": "e", "role": "assistant"}
    assert users_in(tmp_path, jsonl([*seeded_tree("ann"), asked | {"user": "eve"}, answer, answer])) == [
        "ann"
    ]


def test_one_authors_faulty_trees_do_not_pass_for_a_broken_file(tmp_path):
    messages = [message | {"rank": "first"} for message in seeded_tree("ann")]
    assert users_in(tmp_path, jsonl(as_tree(messages) * 100)) == []


def test_a_broken_file_fails_in_the_same_words_whichever_fault_comes_first(tmp_path):
    nameless = [{"prompt": "Q", "a": "x", "b": "y", "winner": "a"}] * FAULTY_UNITS_OF_A_BROKEN_FILE
    said = set()
    for rows in (nameless, [nameless[0] | {"winner": "?!", "user": "eve"}, *nameless]):
        with pytest.raises(BadInput) as raised:
            users_in(tmp_path, jsonl(rows))
        said.add(raised.value.cause)
    assert len(said) == 1


def test_one_value_spoils_no_other_row_of_a_json_document_or_an_arrow_file(tmp_path):
    rows = [{"prompt": "Q", "chosen": "Yes", "rejected": "No", "user": user} for user in ("ann", "eve")]
    long_number = json.dumps([rows[0], rows[1] | {"n": "N"}]).replace('"N"', "9" * 4500)
    assert "ann" in users_in(tmp_path, long_number)
    table = pa.Table.from_pylist(rows)
    with pa.ipc.new_file(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    assert users_in(tmp_path, sink.getvalue().replace(b"anneve", b"ann\xffve")) == ["ann"]


@pytest.mark.parametrize("wrap", [lambda text: text, lambda text: [{"role": "assistant", "content": text}]])
@pytest.mark.parametrize("is_dictionary", [False, True])
def test_text_that_is_not_utf8_spoils_no_other_row_of_an_arrow_file(tmp_path, wrap, is_dictionary):
    rows = [
        {"prompt": f"{user}?", "chosen": wrap(f"Yes {user}"), "rejected": wrap("No"), "user": user}
        for user in ("ann", "eve")
    ]
    table = pa.Table.from_pylist(rows)
    if is_dictionary:
        table = table.set_column(0, "prompt", table["prompt"].dictionary_encode())
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    spoilt = b"eve?" if is_dictionary else b"Yes eve"
    assert users_in(tmp_path, sink.getvalue().replace(spoilt, b"\xff" + spoilt[1:])) == ["ann"]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([0, 86_400], pa.int32()).view(pa.time32("s")),
        pa.array([0, 5], pa.int64()).view(pa.date64()),
        pa.array([1, 999], pa.decimal128(3, 0)).view(pa.decimal128(1, 0)),
    ],
    ids=["time", "date", "decimal"],
)
def test_a_value_out_of_range_spoils_no_other_row_of_an_arrow_file(tmp_path, column):
    rows = [{"prompt": "Q", "chosen": "Yes", "rejected": "No", "user": user} for user in ("ann", "eve")]
    table = pa.Table.from_pylist(rows).append_column("unused", column)
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    assert "ann" in users_in(tmp_path, sink.getvalue())


def as_arrow(table):
    with pa.ipc.new_stream(sink := io.BytesIO(), table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def votes_of(users):
    return pa.Table.from_pylist(
        [{"prompt": "Q", "chosen": "Yes", "rejected": "No", "user": u} for u in users]
    )


@pytest.mark.parametrize("note", [b"eve", b"\xffve"])
def test_a_bad_value_hides_no_damage_of_an_arrow_file(tmp_path, note):
    table = votes_of(["ann", "cy", "bo"]).add_column(0, "note", pa.array(["one", "eve", "two"]))
    content = as_arrow(table.set_column(1, "prompt", pa.array(["Ann's", "Cyril's", "Bo's"])))
    damaged = content.replace(struct.pack("<4i", 0, 5, 12, 16), struct.pack("<4i", 0, 16, 12, 16))
    with pytest.raises(BadInput, match="damaged"):
        users_in(tmp_path, damaged.replace(b"eve", note))


def in_lists(values):
    return pa.LargeListArray.from_arrays(
        range(len(values) + 1), pa.StructArray.from_arrays([values], ["text"])
    )


SHARED_STORAGE = {
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
    "views": lambda texts: pa.array(texts, pa.string_view()),
    "dictionary-of-views": lambda texts: pa.DictionaryArray.from_arrays(
        pa.array(range(len(texts)), pa.uint32()), pa.array(texts, pa.string_view())
    ),
    "nested-views": lambda texts: in_lists(pa.array(texts, pa.string_view())),
}


@pytest.mark.parametrize("storage", SHARED_STORAGE)
def test_an_arrow_row_is_not_measured_by_the_texts_of_other_rows(tmp_path, monkeypatch, storage):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 500_000)
    users = [f"u{number}" for number in range(641)]
    notes = SHARED_STORAGE[storage]([f"{user} wrote".ljust(100) for user in users])
    content = as_arrow(votes_of(users).append_column("note", notes))
    assert len(pairs(saved(tmp_path, content))) == len(users)
    assert users_in(tmp_path, content.replace(b"u70 wrote", b"u70 \xffrote")) == users[:70] + users[71:]


@pytest.mark.parametrize("depth", [300, 5000])
def test_a_deep_value_spoils_no_other_row_of_a_json_document(tmp_path, depth):
    rows = [
        {"prompt": 'Q "[', "chosen": "Yes", "rejected": "No", "user": user} for user in ("ann", "eve", "bo")
    ]
    rows[1]["unused"] = "DEEP"
    assert users_in(tmp_path, json.dumps(rows).replace('"DEEP"', "[" * depth + "]" * depth)) == ["ann", "bo"]


def test_no_json_row_decides_whether_the_others_can_be_read(tmp_path):
    row = {"prompt": "Q", "chosen": "Yes", "rejected": "No", "user": "ann"}
    unjudged = {"prompt": "Q", "response_a": "x", "response_b": "y", "user": "eve"}
    assert users_in(tmp_path, jsonl([row, unjudged])) == ["ann"]
    assert users_in(tmp_path, jsonl([row]), lambda path: pairs(path, columns={"system": "role"})) == ["ann"]
    table = saved(tmp_path, jsonl([{"a": 1}]))
    assert skipping(lambda path: read_table(path, ["a", "b"]), table)[0] == [{"a": "1", "b": ""}]


@pytest.mark.parametrize(
    "odd", [{"b": 1, "a": 1}, {"a": 1}, {"a": 1, "b": 1, "Ann Lee": 1}, {"a": [1], "b": 1}]
)
def test_a_json_row_with_other_keys_changes_no_other(tmp_path, odd):
    rows = [{"a": 1, "b": 2, "user": user} for user in ("ann", "bo")]
    for place in range(3):
        path = saved(tmp_path, jsonl(inserted(rows, [odd | {"user": "eve"}] * 30, place)))
        records, _ = skipping(lambda path: read_table(path, None, "user", ["user"]), path)
        others = [record for record in records if record[""] != "eve"]
        assert others == [{"a": "1", "b": "2", "": user} for user in ("ann", "bo")]


@pytest.mark.parametrize(
    ("user", "line", "is_kept"),
    [
        ("id", "Total,,30", False),
        ("id", "North total,,30", False),
        ("id", ",,30", False),
        ("id", "7,Total,30", True),
        ("id", "mean girl,east,30", True),
        (None, "Total:,,30", False),
        (None, "7,Total,30", True),
    ],
)
def test_a_row_of_totals_is_told_by_itself_wherever_it_stands(tmp_path, user, line, is_kept):
    lines = [f"{number},east,2" for number in range(15)]
    for place in (0, 7, 15):
        path = saved(tmp_path, "\n".join(["id,ward,nights", *inserted(lines, [line], place)]))
        assert len(skipping(lambda path: read_table(path, None, user), path)[0]) == 15 + is_kept


def test_a_value_that_does_not_decode_costs_its_row_in_a_document_and_in_parquet(tmp_path):
    rows = [{"prompt": "Q", "chosen": text, "rejected": "No", "user": text} for text in ("ann", "eve", "bo")]
    assert users_in(tmp_path, json.dumps(rows).encode().replace(b"eve", b"\xff")) == ["ann", "bo"]
    table = pa.Table.from_pylist(rows)
    for column in (
        pa.array([b"a", b"\xff", b"b"]).view(pa.string()),
        pa.array([0, 2**60, 0], pa.timestamp("ms")),
    ):
        pq.write_table(table.append_column("note", column), content := io.BytesIO())
        assert users_in(tmp_path, content.getvalue()) == ["ann", "bo"]


def test_a_formula_that_a_rater_typed_costs_its_row(tmp_path):
    cells = [HEADER.strip().split(","), ["Q", "=oops(", "No", "eve"], ["Q", "Yes", "No", "bo"]]
    assert users_in(tmp_path, workbook(cells)) == ["bo"]


def test_an_unexpected_error_costs_its_row_and_is_not_quoted(tmp_path, monkeypatch):
    read_vote = sides.read_vote
    monkeypatch.setattr(sides, "read_vote", lambda row, layout: {"bo": read_vote(row, layout)}[row["user"]])
    records, (told,) = skipping(pairs, path := saved(tmp_path, HEADER + ANN + BO))
    assert len(records) == 1 and "KeyError" in told and "'ann'" not in told
    with pytest.raises(KeyError):
        pairs(path)


@pytest.mark.parametrize("container", ["csv", "xlsx", "parquet", "arrow"])
@pytest.mark.parametrize("name", FLAT)
def test_a_header_that_lacks_a_needed_column_fails_with_any_number_of_rows(tmp_path, name, container):
    kind = KINDS[name]
    row = kind.rows("ann", "x")[0]
    for column in ["user"] if name == "table" else row.keys() - {"image", "prompt"}:
        rest = {key: value for key, value in row.items() if key != column}
        empty = io.BytesIO()
        pq.write_table(pa.Table.from_pylist([rest]).slice(0, 0), empty)
        for content in (CONTAINERS[container]([rest]), delimited([rest]), empty.getvalue()):
            with pytest.raises(BadInput, match=r"no column|not recognised"):
                skipping(kind.read, saved(tmp_path, content))


ROWS = sound_rows(KINDS["sides"], random.Random(0), 3)
BROKEN_FILES = {
    **{name: CONTAINERS[name](ROWS)[:-20] for name in ("json", "parquet", "xlsx", "csv.gz")},
    "wrapped": json.dumps({"version": 1, "data": ROWS})[:-20],
    "list-by-line": "[\n" + ",\n".join(map(json.dumps, ROWS)),
    "pandas-columns": json.dumps({name: {"0": value} for name, value in ROWS[0].items()}),
    "utf-16-csv": (HEADER + ANN).encode("utf-16"),
    "utf-16-jsonl": jsonl(ROWS).encode("utf-16"),
    "cp1252-header": f"année,{HEADER}1,{ANN}".encode("cp1252"),
    "user-twice": f"user,{HEADER}x,{ANN}",
    "joined-in-another-order": f"{HEADER}{ANN}{','.join(HEADER.strip().split(',')[::-1])}\n{ANN}",
    "binary": gzip.compress(random.Random(0).randbytes(300)),
    "zstd": b"\x28\xb5\x2f\xfd",
}


@pytest.mark.parametrize("name", [*BROKEN_FILES, "missing"])
def test_a_fault_of_the_whole_file_fails(tmp_path, name):
    path = saved(tmp_path, BROKEN_FILES[name]) if name in BROKEN_FILES else tmp_path / name
    with pytest.raises(BadInput):
        skipping(pairs, path)


@pytest.mark.parametrize("name", KINDS)
def test_many_faulty_rows_fail_only_if_none_is_sound(tmp_path, name):
    kind = KINDS[name]
    faulty = '{"cut\n' * FAULTY_UNITS_OF_A_BROKEN_FILE
    assert skipping(kind.read, saved(tmp_path, faulty.partition("\n")[2]))[0] == []
    assert skipping(kind.read, saved(tmp_path, faulty + jsonl(kind.rows("ann", "x"))))[0]
    with pytest.raises(BadInput, match="no sound one"):
        skipping(kind.read, saved(tmp_path, faulty))


def test_a_tie_is_a_sound_row_only_if_it_has_an_id(tmp_path):
    vote = {"prompt": "Q", "response_a": "x", "response_b": "y"}
    nameless = [vote | {"winner": "a"}] * FAULTY_UNITS_OF_A_BROKEN_FILE
    assert users_in(tmp_path, jsonl([*nameless, vote | {"winner": "tie", "user": "ann"}])) == []
    with pytest.raises(BadInput, match="no sound one"):
        users_in(tmp_path, jsonl([*nameless, vote | {"winner": "tie"}]))
    assert users_in(tmp_path, jsonl([vote | {"user": "ann"}] * 100)) == []
    with pytest.raises(BadInput, match="no sound one"):
        users_in(tmp_path, jsonl([vote | {"user": n} for n in range(FAULTY_UNITS_OF_A_BROKEN_FILE)]))


def unknown_verdicts(rater):
    return [{"data": {"prompt": "Q", "a": "x", "b": "y"}, "annotations": [annotation(rater, "middle")]}]


@pytest.mark.parametrize(
    ("name", "id_column", "faulty_rows"),
    [
        ("side-by-side", "user", lambda user: [KINDS["side-by-side"].rows(user, "x")[0] | {"winner": "?!"}]),
        ("label-studio", "annotator", unknown_verdicts),
        ("table", "user", lambda user: stay(user, ["a list"])),
        ("text", "user", lambda user: KINDS["text"].rows(user, " ")),
    ],
)
def test_no_number_of_faulty_rows_by_one_user_passes_for_a_broken_file(
    tmp_path, name, id_column, faulty_rows
):
    def read(users):
        rows = [row for user in users for row in faulty_rows(user)]
        return skipping(KINDS[name].read, saved(tmp_path, jsonl(rows)), id_column)[0]

    assert read(["ann"] * 100) == []
    with pytest.raises(BadInput):
        read([f"u{number}" for number in range(FAULTY_UNITS_OF_A_BROKEN_FILE)])


def test_one_warning_counts_the_rows_and_places_the_first_and_then_reading_is_strict_again(tmp_path):
    path = saved(tmp_path, HEADER + ANN + "Q,Yes\n" * 9)
    _, (told,) = skipping(pairs, path)
    assert "left out: 9." in told and "line 3:" in told and "line 11:" not in told
    with pytest.raises(BadInput, match="line 3"):
        pairs(path)
