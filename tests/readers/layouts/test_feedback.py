"""Thumbs, stars and the exports of the tools that collect them. Q is asked, and Yes beats No."""

import json
from collections import Counter

import pytest
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from savers import CONTAINERS, saved

import hushtune
from hushtune import BadInput
from hushtune.pipelines.preferences.units import number_record_units
from hushtune.readers.layouts.mapping import validate_columns
from hushtune.readers.layouts.pairs import read_protected_pairs
from hushtune.readers.layouts.records import ReadOptions

FIELDS = {"instruction": "Q", "response_1": "No", "response_2": "Yes"}


def read(tmp_path, rows, container="json", user=None, columns=None):
    path = saved(tmp_path, CONTAINERS[container](rows))
    return read_protected_pairs(path, user, ReadOptions(validate_columns(columns, "it")))


def chat(reply):
    return [{"role": "user", "content": "Q"}, {"role": "assistant", "content": reply}]


def task(data, *results, rater="u"):
    result = [
        {"type": kind, "from_name": name, "to_name": about, "value": {kind: value}}
        for kind, name, about, value in results
    ]
    annotation = {"completed_by": rater, "result": result}
    return {"id": 1, "data": {"prompt": "Q", **data}, "annotations": [annotation]}


def flat(question, *answers, status="submitted"):
    return {
        f"{question}.responses": list(answers),
        f"{question}.responses.users": list("uv"[: len(answers)]),
        f"{question}.responses.status": [status] * len(answers),
    }


def tree(**thumbs):
    turns = {"q": {"role": "user", "content": "Q", "parentId": None}}
    for name, text in (("a", "No"), ("b", "Yes")):
        turns[name] = {"role": "assistant", "content": text, "parentId": "q"}
        turns[name] |= {"annotation": {"rating": thumbs[name]}} if name in thumbs else {}
    return {"history": {"messages": turns}}


def feedback(message, rating, chat_id="c"):
    meta, snapshot = {"message_id": message, "chat_id": chat_id}, {"chat": {"chat": tree()}}
    return {"user_id": "u", "data": {"rating": rating}, "meta": meta, "snapshot": snapshot}


def rated(make, low, high):
    return [{"user_id": "u", **make("No", low)}, {"user_id": "u", **make("Yes", high)}]


ANSWERS = {"answer1": "No", "answer2": "Yes"}
ITEMS = [{"id": "x", "title": "Model 1", "body": "No"}, {"id": "y", "title": "Model 2", "body": "Yes"}]
FLAT_TASK = {"id": 1, "annotation_id": 1, "annotator": "u", "prompt": "Q"}
RANKS = [{"value": "response_1", "rank": 2}, {"value": "response_2", "rank": 1}]

EXPORTS = {
    "kto": rated(lambda text, label: {"prompt": "Q", "completion": text, "label": label}, False, True),
    "kto-conversational": rated(
        lambda t, label: {"prompt": chat(t)[:1], "completion": chat(t)[1:], "label": label}, 0, 1
    ),
    "kto-swift": rated(lambda text, label: {"messages": chat(text), "label": label}, False, True),
    "kto-llama-factory": rated(
        lambda text, tag: {"instruction": "Q", "output": text, "kto_tag": tag}, False, True
    ),
    "helpsteer": rated(
        lambda text, n: {"prompt": "Q", "response": text, "helpfulness": n, "verbosity": -n}, 1, 4
    ),
    "thumbs": rated(
        lambda text, thumb: {"Question": "Q", "Answer": text, "Feedback": thumb}, "👎", "Thumbs up"
    ),
    "webui-up": [feedback("b", 1)],
    "webui-down": [feedback("a", "-1")],
    "webui-chats": [
        {"user_id": "u", "title": "t", "chat": tree(a=-1, b=1)},
        {"user_id": "v", "title": "t", "chat": tree()},
    ],
    "argilla-flat": [
        FIELDS | flat("best", "response_2"),
        FIELDS | flat("best", "response_1", status="draft"),
    ],
    "argilla-ranking": [FIELDS | flat("order", ["response_2", "response_1"])],
    "argilla-ratings": [FIELDS | flat("rating_1", 2) | flat("rating_2", 5)],
    "argilla-one-reply": [
        {"prompt": "Q", "response": t} | flat("quality", n) for t, n in (("No", 1), ("Yes", 3))
    ],
    "argilla-nested": [{"fields": FIELDS, "responses": {"pick": [{"value": "response_2", "user_id": "u"}]}}],
    "argilla-1": [
        FIELDS | {"order": [{"user_id": "u", "value": RANKS, "status": "submitted"}]},
        FIELDS | {"order": []},
    ],
    "argilla-1-columns": [
        FIELDS
        | {
            "order-suggestion": None,
            "order": {
                "user_id": ["u"],
                "value": [{"rank": [2, 1], "value": ["response_1", "response_2"]}],
                "status": ["submitted"],
            },
        }
    ],
    "argilla-1-records": [
        {
            "fields": FIELDS,
            "responses": [{"user_id": "u", "status": "submitted", "values": {"q": {"value": RANKS}}}],
        }
    ],
    "ranker": [task({"texts": ITEMS}, ("ranker", "r", "list", {"r": ["y", "x"]}))],
    "ranker-flat": [FLAT_TASK | {"items": ITEMS, "rank": [{"ranker": {"rank": ["y", "x"]}}]}],
    "stars-by-text": [task(ANSWERS, ("rating", "p", "answer2", 4), ("rating", "q", "answer1", 2))],
    "stars-by-name": [
        task(ANSWERS, ("rating", "rating1", "t1", 2), ("rating", "rating2", "t2", 4)),
        task(ANSWERS, ("rating", "rating2", "t2", 1)),
    ],
    "stars-flat": [FLAT_TASK | ANSWERS | {"rating1": [{"rating": 2}], "rating2": [{"rating": 4}]}],
    "stars-one-reply": [
        task({"response": t}, ("rating", "r", "response", n)) for t, n in (("No", 1), ("Yes", 5))
    ],
    "stars-beside-a-choice": [
        task({"response": t}, ("rating", "r", "response", n), ("choices", "pii", "response", [pii]))
        for t, n, pii in (("No", 1, "Yes"), ("Yes", 5, "No"))
    ],
    "kto-beside-a-score": rated(
        lambda t, label: {"prompt": "Q", "completion": t, "label": label, "score": -label}, 0, 1
    ),
    "out-of": rated(
        lambda text, rating: {"prompt": "Q", "reply": text, "rating": rating}, "6/10", "4 out of 5"
    ),
    "thumbs-by-text": [
        task(ANSWERS, ("choices", "p", "answer1", ["Bad"]), ("choices", "q", "answer2", ["Good"]))
    ],
}


@pytest.mark.parametrize(
    ("name", "container"),
    [(n, c) for n in EXPORTS for c in ("json", "csv", "parquet") if (n, c) != ("argilla-1", "csv")],
)
def test_it_gives_its_pair_and_its_rater(tmp_path, name, container):
    user = "annotator" if name.startswith(("ranker", "stars", "thumbs-")) else "user_id"
    pair = {"prompt": "Q", "chosen": "Yes", "rejected": "No"}
    assert read(tmp_path, EXPORTS[name], container) == [pair]
    assert read(tmp_path, EXPORTS[name], container, user) == [pair | {"user": "u"}]


@pytest.mark.parametrize(
    "rows",
    [
        [FIELDS | flat("best", "response_2", "response_1")],
        [feedback("b", 1), feedback("a", -1)],
        [{"prompt": "Q", "response": text, "stars": n} for text, n in (("a", 1), ("b", 5), ("c", 5))],
    ],
    ids=["an Argilla record", "a chat", "a prompt"],
)
def test_what_is_one_record(tmp_path, rows):
    assert number_record_units(read(tmp_path, rows)).tolist() == [0, 0]


def test_a_reply_that_several_rated_has_their_mean(tmp_path):
    rows = [
        {"prompt": "Q", "response": text, "rating": n}
        for text, n in (("No", 5), ("Yes", 4), ("No", 1), ("?", None))
    ]
    assert read(tmp_path, rows) == [{"prompt": "Q", "chosen": "Yes", "rejected": "No"}]


RATING = st.fixed_dictionaries(
    {
        "prompt": st.sampled_from("PQ"),
        "response": st.sampled_from("abc"),
        "rating": st.integers(1, 3),
        "user_id": st.sampled_from("uvw"),
    }
)


@pytest.mark.parametrize(("user", "unit", "gone"), [("user_id", "user_id", "w"), (None, "prompt", "P")])
@given(rows=st.lists(RATING, max_size=12))
def test_a_unit_that_leaves_moves_only_its_own_pairs(tmp_path_factory, user, unit, gone, rows):
    def pairs(rows):
        found = read(tmp_path_factory.getbasetemp(), [*rows, *EXPORTS["helpsteer"]], "jsonl", user)
        return Counter(json.dumps(pair) for pair in found if pair.get("user", pair["prompt"]) != gone)

    assert pairs(rows) == pairs([row for row in rows[::-1] if row[unit] != gone])


@pytest.mark.parametrize("status", ["draft", "submitted"])
def test_another_raters_answer_in_argilla_moves_none_of_ones_own_pairs(tmp_path, status):
    others = flat("preference", "response_1", status=status) | {"preference.responses.users": ["v"]}
    pairs = read(tmp_path, [FIELDS | flat("which", "response_2") | others], user="annotator")
    assert [pair["chosen"] for pair in pairs if pair["user"] == "u"] == ["Yes"]


@pytest.mark.parametrize(
    "row", [FIELDS | flat("worse", "response_1"), {"prompt": "Q", "response": "No"} | flat("flagged", "yes")]
)
def test_a_question_that_may_ask_for_the_worse_is_no_verdict(tmp_path, row):
    with pytest.raises(BadInput, match="are not recognised"):
        read(tmp_path, [row])


def test_replies_to_different_inputs_are_not_paired(tmp_path):
    rows = [
        {"prompt": "Translate", "input": word, "output": word[::-1], "label": n}
        for n, word in enumerate(["cat", "dog"])
    ]
    with pytest.raises(BadInput, match="no pairs"):
        read(tmp_path, rows)


def test_two_raters_thumbs_make_no_pair_for_either(unopened):
    rows = [row | {"user_id": f"u{n}"} for n, row in enumerate(EXPORTS["kto"])]
    with pytest.raises(BadInput, match="both ratings must be one user's"):
        hushtune.check(write_jsonl(unopened.private, rows))
    unopened.set({"privacy.unit": "record"})
    assert "All the ratings for one prompt are one record" in hushtune.check(unopened.private)


@pytest.mark.parametrize(
    ("rows", "cause", "columns"),
    [
        (
            rated(lambda t, n: {"ask": "Q", "bot": t, "grade": n}, 1, 2),
            "reply: COLUMN, score: COLUMN",
            {"prompt": "ask", "reply": "bot", "score": "grade"},
        ),
        (
            rated(lambda t, n: {"prompt": "Q", "reply": t, "label": "tax", "n": n}, 1, 2),
            "score: COLUMN",
            {"score": "n"},
        ),
        (
            [FIELDS | flat("safer", "response_1") | flat("kinder", "response_2")],
            "winner: QUESTION",
            {"winner": "kinder"},
        ),
        (
            [
                {
                    "fields": {"q": "Q", "old": "No", "new": "Yes"},
                    "responses": {"pick": [{"value": "new", "user_id": "u"}]},
                }
            ],
            "first: FIELD",
            {"prompt": "fields.q", "first": "old", "second": "new", "winner": "responses.pick"},
        ),
    ],
)
def test_the_mapping_that_is_advised_works(tmp_path, rows, cause, columns):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, rows)
    assert read(tmp_path, rows, columns=columns) == [{"prompt": "Q", "chosen": "Yes", "rejected": "No"}]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([task({"items": ITEMS}, ("ranker", "r", "list", {"good": ["y"], "bad": ["x"]}))], "has buckets"),
        ([feedback("b", 1) | {"snapshot": None}], "needs a saved chat"),
        ([EXPORTS["argilla-nested"][0] | {"status": "pending"}], "flatten=True"),
        ([FIELDS | {"ranking": [2, 1]}], "by name or letter"),
    ],
)
def test_what_no_mapping_can_mend_is_advised_none(tmp_path, rows, cause):
    with pytest.raises(BadInput, match=cause) as error:
        read(tmp_path, rows)
    assert "data.columns" not in str(error.value)
