"""Each layout, written small. Unless a test says otherwise, Q is asked and Yes beats No."""

import json

import pandas as pd
import pytest
from helpers import write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from savers import CONTAINERS, saved

from hushtune import BadInput
from hushtune.pipelines.preferences.units import hash_units, number_record_units
from hushtune.readers.layouts.mapping import ROLES, validate_columns
from hushtune.readers.layouts.pairs import read_pairs, read_protected_pairs
from hushtune.readers.layouts.prompts import iter_prompts
from hushtune.readers.layouts.records import ReadOptions


def chat(*texts, roles=("user", "assistant"), keys=("role", "content")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


def sharegpt(*texts):
    return chat(*texts, roles=("human", "gpt"), keys=("from", "value"))


def answer(text):
    return [{"role": "assistant", "content": text}]


def annotation(side, rater=1, **more):
    result = [{"type": "pairwise", "from_name": "pw", "value": {"selected": side}}]
    return {"completed_by": rater, "result": result, "was_cancelled": False, **more}


def message(name, parent, text, role="assistant", rank=None, **more):
    return {
        "message_id": name,
        "parent_id": parent,
        "text": text,
        "role": role,
        "rank": rank,
        "message_tree_id": "t",
        "deleted": False,
        **more,
    }


def read(tmp_path, *rows, columns=None, user=None):
    pairs = read_protected_pairs(
        write_jsonl(tmp_path / "f", rows), user, ReadOptions(validate_columns(columns, "it"))
    )
    return sorted(
        (pair["prompt"], pair["chosen"], pair["rejected"], *([pair["user"]] if user else []))
        for pair in pairs
    )


AB = {"prompt": "Q", "response_a": "No", "response_b": "Yes"}
LIST = {"prompt": "Q", "responses": ["No", "Yes"]}
TASK = {"id": 1, "data": {"prompt": "Q", "answer1": "No", "answer2": "Yes"}}
ARENA = {"prompt": '["Q"]', "response_a": '["No"]', "response_b": '["Yes"]'}
RANKED = [message("b", "a", "No", rank=1), message("c", "a", "Yes", rank=0)]
SYSTEM = [{"role": "system", "content": "S"}]

LAYOUTS = {
    "synonyms": {"Question": "Q", "Chosen Response": "Yes", "Rejected Response": "No"},
    "accepted": {"input": "Q", "accepted": "Yes", "rejected": "No"},
    "winner-loser": {"query": "Q", "winner": "Yes", "loser": "No"},
    "hh": {"chosen": "\n\nHuman: Q\n\nAssistant: Yes", "rejected": "\n\nHuman: Q\n\nAssistant: No"},
    "hh-trimmed-with-prompt": {
        "prompt": "Q",
        "chosen": "Human: Q\n\nAssistant: Yes",
        "rejected": "Human: Q\n\nAssistant: No",
    },
    "trl-implicit": {"chosen": chat("Q", "Yes"), "rejected": chat("Q", "No")},
    "trl-explicit": {"prompt": chat("Q"), "chosen": answer("Yes"), "rejected": answer("No")},
    "parts": {"prompt": chat([{"type": "text", "text": "Q"}]), "chosen": "Yes", "rejected": "No"},
    "sharegpt": {
        "conversations": sharegpt("Q"),
        "chosen": sharegpt("", "Yes")[1],
        "rejected": sharegpt("", "No")[1],
    },
    "llama-factory": {"instruction": "Q", "input": "", "chosen": "Yes", "rejected": "No", "history": []},
    "openai": {
        "input": {"messages": chat("Q")},
        "preferred_output": answer("Yes"),
        "non_preferred_output": answer("No"),
    },
    "pku": {
        "prompt": "Q",
        "response_0": "No",
        "response_1": "Yes",
        "better_response_id": 1,
        "safer_response_id": 0,
    },
    "alpaca-farm": {"instruction": "Q", "output_1": "Yes", "output_2": "No", "preference": 1},
    "arena-flags": {**ARENA, "winner_model_a": 0, "winner_model_b": 1, "winner_tie": 0},
    "arena-chats": {
        "conversation_a": chat("Q", "No"),
        "conversation_b": chat("Q", "Yes"),
        "winner": "model_b",
    },
    "winner-letter": {**AB, "winner": "B"},
    "winner-column": {**AB, "winner": "Response B"},
    "winner-model": {**AB, "model_a": "small", "model_b": "large", "winner": "large"},
    "winner-text": {**AB, "winner": "Yes"},
    "labels-as-sides": {**AB, "chosen": "B", "rejected": "A"},
    "scores": {**AB, "score_a": 9, "score_b": 10},
    "decimal-commas": {**AB, "rating_a": "4,25", "rating_b": "4,5"},
    "rank-columns": {**AB, "rank_a": 2, "rank_b": 1},
    "label-studio": {**TASK, "annotations": [annotation("right"), annotation("left", was_cancelled=True)]},
    "label-studio-min": {**TASK["data"], "comparison": [{"selected": "right"}], "annotator": 1},
    "hh-beside-other-columns": {
        "context": "forum",
        "chosen": "\n\nHuman: Q\n\nAssistant: Yes",
        "rejected": "\n\nHuman: Q\n\nAssistant: No",
    },
    "models-as-sides": {**AB, "model_a": "small", "model_b": "large", "chosen": "large", "rejected": "small"},
    "llama-factory-list": {"instruction": "Q", "output": ["Yes", "No"]},
    "list-letters": {**LIST, "ranking": ["B", "A"]},
    "list-shown-in-order": {
        "prompt": "Q",
        "responses": [{"text": "No", "score": 1}, {"text": "Yes", "score": 9}],
        "order": [0, 1],
    },
    "list-scores": {**LIST, "scores": [-2.5, -1]},
    "list-ranks": {**LIST, "ranks": [2, 1]},
    "list-ranking": {**LIST, "ranking": [1, 0]},
    "list-best-first": {"prompt": "Q", "ranked_responses": ["Yes", "No"]},
    "nectar": {
        "prompt": "\n\nHuman: Q\n\nAssistant: ",
        "answers": [{"answer": "No", "rank": 2}, {"answer": "Yes", "rank": 1}],
    },
    "stack-exchange": {
        "qid": 1,
        "question": "Q",
        "answers": [{"text": "No", "pm_score": -1}, {"text": "Yes", "pm_score": 3}],
    },
    "stack-exchange-paired": {"qid": 1, "question": "Q", "response_j": "Yes", "response_k": "No"},
    "llama-factory-messages": {
        f"{side}_messages": chat([{"type": "text", "value": "Q"}], [{"type": "text", "value": reply}])
        for side, reply in (("chosen", "Yes"), ("rejected", "No"))
    },
    "swift": {"messages": chat("Q", "Yes"), "rejected_response": "No"},
    "swift-messages": {"messages": chat("Q", "Yes"), "rejected_messages": chat("Q", "No")},
    "swift-query": {"query": "Q", "response": "Yes", "rejected_response": "No"},
    "messages-as-text": {"chosen": json.dumps(chat("Q", "Yes")), "rejected": json.dumps(chat("Q", "No"))},
    "beside-a-tools-names": {**AB, "winner": "B", "chat": 1, "title": "t", "model-suggestion": "A"},
    "ranked-letters": {**AB, "ranked_responses": ["B", "A"]},
    "ranked-columns": {"prompt": "Q", "old": "No", "new": "Yes", "ranked": ["new", "old"]},
    "list-ranked-letters": {**LIST, "ranked_responses": ["B", "A"]},
    "helpsteer3": {"context": "Q", "response1": "Yes", "response2": "No", "overall_preference": -3},
    "helpsteer2": {
        "prompt": "Q",
        "response_1": "No",
        "response_2": "Yes",
        "preference_strength": 1,
        "preference_statement": "",
    },
    "alpaca-eval": {"instruction": "Q", "output_1": "No", "output_2": "Yes", "preference": 1.93},
    "arena-hard": {**AB, "verdict": "[[B>>A]]"},
    "winner-graded": {**AB, "winner": "Response B is significantly better"},
    "stars": {**AB, "stars_a": "★★☆", "stars_b": "3 stars"},
    "oasst-tree": {"message_tree_id": "t", "prompt": message("a", None, "Q", "prompter", replies=RANKED)},
}


@pytest.mark.parametrize("container", ["jsonl", "csv", "xlsx", "parquet"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_it_is_recognised_in_any_container(tmp_path, name, container):
    path = saved(tmp_path, CONTAINERS[container]([LAYOUTS[name]]))
    assert read_pairs(path) == [{"prompt": "Q", "chosen": "Yes", "rejected": "No"}]
    assert list(iter_prompts(path, None)) == ["forum" if name == "hh-beside-other-columns" else "Q"]


@pytest.mark.parametrize("name", ["trl-implicit", "sharegpt", "list-scores", "list-best-first", "nectar"])
def test_lists_as_pandas_writes_them(tmp_path, name):
    # Through Parquet the lists become NumPy arrays, which print with no commas.
    pd.read_parquet(saved(tmp_path, CONTAINERS["parquet"]([LAYOUTS[name]]))).to_csv(tmp_path / "arrays")
    pd.DataFrame([LAYOUTS[name]]).to_csv(tmp_path / "lists")
    expected = [{"prompt": "Q", "chosen": "Yes", "rejected": "No"}]
    assert read_pairs(tmp_path / "arrays") == read_pairs(tmp_path / "lists") == expected


def test_a_reply_that_is_json_stays_text(tmp_path):
    row = {"prompt": '["a", "b"]', "chosen": '{"role": "admin"}', "rejected": "[1, 2]"}
    assert read_pairs(saved(tmp_path, CONTAINERS["csv"]([row]))) == [row]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": SYSTEM + chat("A", "B", "Q"), "chosen": "Yes", "rejected": "No"},
        {"system": "S", "conversations": sharegpt("A", "B", "Q"), "chosen": "Yes", "rejected": "No"},
        {"system": "S", "instruction": "Q", "history": [["A", "B"]], "chosen": "Yes", "rejected": "No"},
        {"system": "S", "chosen": chat("A", "B", "Q", "Yes"), "rejected": chat("A", "B", "Q", "No")},
        {
            "system": "S",
            "history": chat("A", "B"),
            "prompt": SYSTEM + chat("A", "B", "Q"),
            "chosen": "Yes",
            "rejected": "No",
        },
    ],
)
def test_the_system_prompt_and_earlier_turns_are_kept_once(tmp_path, row):
    assert read(tmp_path, row) == [("System: S\n\nHuman: A\n\nAssistant: B\n\nHuman: Q", "Yes", "No")]


def test_arena_keeps_the_later_turns_in_each_reply(tmp_path):
    row = {
        "prompt": '["Q", "R"]',
        "response_a": '["A", "B"]',
        "response_b": '["C", null]',
        "winner": "model_a",
    }
    assert read(tmp_path, row) == [("Q", "A\n\nHuman: R\n\nAssistant: B", "C\n\nHuman: R\n\nAssistant:")]


def test_tldr(tmp_path):
    row = {"info": {"title": "T", "post": "P", "article": None}, "choice": 1, "worker": "w"}
    row["summaries"] = [{"text": " No", "policy": "ref"}, {"text": " Yes", "policy": "sup"}]
    assert read(tmp_path, row, user="worker") == [("T\n\nP\n\nSummarize the text above.", "Yes", "No", "w")]


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"instruction": "Add.", "input": "1 2", "output": "3", "text": "Below is"}, "Add.\n\n1 2"),
        ({"document": "D", "summary": "S", "id": "1"}, "D\n\nSummarize the text above."),
        ({"conversations": sharegpt("Q", "A")}, "Q"),
    ],
    ids=["alpaca", "xsum", "sharegpt"],
)
def test_public_prompts(tmp_path, row, prompt):
    assert list(iter_prompts(write_jsonl(tmp_path / "f", [row]), None)) == [prompt]


@pytest.mark.parametrize(
    "row",
    [
        {**AB, "winner": "tie (bothbad)"},
        {**AB, "winner": ""},
        {**AB, "score_a": 3, "score_b": "3.0"},
        {**AB, "score_a": 3, "score_b": None},
        {**ARENA, "winner_model_a": 0, "winner_model_b": 0, "winner_tie": 1},
        {**TASK, "annotations": []},
        {**AB, "winner": "Both are bad"},
        {**LIST, "ratings": None},
        AB,
        {**dict.fromkeys(AB, ""), "id": "Total", "score_a": 31, "score_b": 45},
    ],
)
def test_a_tie_or_no_verdict_gives_no_pair(tmp_path, row):
    assert read(tmp_path, row, LAYOUTS["scores"]) == [("Q", "Yes", "No")]


@pytest.mark.parametrize(
    ("row", "cause", "columns"),
    [
        ({**AB, "winner": 1}, "does not clearly name", {"first_wins": 0, "second_wins": 1}),
        (
            {"prompt": "Q", "output_1": "Yes", "output_2": "No", "label": 0},
            "first_wins",
            {"first_wins": 0, "second_wins": 1},
        ),
        ({"prompt": "Q", "responses": ["Yes", "No"]}, "no scores or ranks", {"ranked": "responses"}),
        (
            {"ask": "Q", "kept": "Yes", "cut": "No"},
            r"'ask', 'kept', 'cut'.*data.columns: \{prompt",
            {"prompt": "ask", "chosen": "kept", "rejected": "cut"},
        ),
        ({"a": {"b": "Q"}, "chosen": "Yes", "rejected": "No"}, "no prompt", {"prompt": "a.b"}),
        (
            {"prompt": "Q", "x": "No", "y": "Yes", "pick": "y"},
            "not recognised",
            {"first": "x", "second": "y", "winner": "pick"},
        ),
        (
            {**AB, "chosen": "1", "rejected": "0"},
            "labels of replies",
            {"winner": "chosen", "first_wins": 0, "second_wins": 1},
        ),
        (
            {**AB, "winner": "old<new"},
            "does not clearly name",
            {"first_wins": ["old>new", "old>>new"], "second_wins": ["old<<new", "old<new"]},
        ),
        ({**AB, "winner": 6}, "for a scale", {"first_wins": "<4", "second_wins": ">4", "tie": 4}),
        ({**AB, "winner": "B", "image": "avatar.png"}, "an image", {"media": None}),
        ({**AB, "winner": "B", "history": [{"edited": 3}]}, "history: null", {"history": None}),
        ({**AB, "u": 1, "v": 2}, "not recognised", {"first_score": "u", "second_score": "v"}),
        (
            {"data": {"prompt": "Q", "old": "No", "new": "Yes"}, "annotations": [annotation("right")]},
            "first: FIELD",
            {"first": "old", "second": "new"},
        ),
    ],
)
def test_what_is_unclear_is_refused_until_it_is_mapped(tmp_path, row, cause, columns):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, row)
    assert read(tmp_path, row, columns=columns) == [("Q", "Yes", "No")]


def test_a_ranking_that_has_two_readings_needs_a_mapping(tmp_path):
    row = {"prompt": "Q", "responses": ["a", "b", "c"], "ranking": [2, 0, 1]}
    with pytest.raises(BadInput, match="ranks: COLUMN"):
        read(tmp_path, row)
    sides = {
        role: ["".join(p[1:]) for p in read(tmp_path, row, columns={role: "ranking"})]
        for role in ("ranks", "order")
    }
    assert sides == {"ranks": ["ba", "bc", "ca"], "order": ["ab", "ca", "cb"]}


def test_a_mapping_overrides_and_a_misspelt_one_is_not_ignored(tmp_path):
    assert read(tmp_path, LAYOUTS["pku"], columns={"winner": "safer_response_id"}) == [("Q", "No", "Yes")]
    with pytest.raises(BadInput, match="lacks the column 'safer'"):
        read(tmp_path, LAYOUTS["pku"], columns={"winner": "safer"})
    with pytest.raises(BadInput, match="no row has the column 'persona'"):
        read(tmp_path, LAYOUTS["pku"], columns={"system": "persona"})


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"choosen": "a"}, "no role"),
        ({"first": "a"}, "both"),
        ({"chosen": "a", "rejected": "a"}, "same"),
        ({"chosen": "a", "winner": "b"}, "mixes"),
        ("a", "for each role"),
    ],
)
def test_a_mapping_that_cannot_be_right(columns, cause):
    with pytest.raises(BadInput, match=cause):
        validate_columns(columns, "data.columns")


MESSAGES = [
    message("a", None, "Q", "prompter", user_id="u"),
    *RANKED,
    message("d", "a", "Spam", rank=2, deleted=True),
    message("e", "c", "R", "prompter", user_id="v"),
    message("f", "e", "Fine", rank=0),
    message("g", "e", "Poor", rank=1),
    message("h", "e", "Unranked"),
]


@pytest.mark.parametrize("container", ["jsonl", "csv", "parquet"])
def test_a_tree_is_one_record_wherever_its_messages_lie(tmp_path, container):
    saved(tmp_path, CONTAINERS[container](MESSAGES[::2]), "shards/0")
    saved(tmp_path, CONTAINERS[container](MESSAGES[1::2]), "shards/1")
    pairs = read_protected_pairs(tmp_path / "shards", None, ReadOptions())
    assert sorted((pair["prompt"], pair["chosen"], pair["rejected"]) for pair in pairs) == [
        ("Human: Q\n\nAssistant: Yes\n\nHuman: R", "Fine", "Poor"),
        ("Q", "Yes", "No"),
    ]
    assert number_record_units(pairs).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("rows", "user", "cause"),
    [
        (MESSAGES, "user_id", "several authors"),
        (MESSAGES[1:], None, "no pairs"),
        (MESSAGES * 2, None, "twice"),
    ],
)
def test_a_tree_that_is_no_unit(tmp_path, rows, user, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, *rows, user=user)


def test_what_follows_a_message_that_was_filtered_out_gives_no_pair(tmp_path):
    rootless = [row | {"message_tree_id": "other"} for row in MESSAGES[1:]]
    assert read(tmp_path, *MESSAGES[:4], *MESSAGES[5:], *rootless) == [("Q", "Yes", "No")]


def test_label_studio_has_a_user_for_each_annotation(tmp_path):
    task = {**TASK, "annotations": [annotation("right", 3), annotation("left", {"id": 4, "email": "e"})]}
    assert read(tmp_path, task, user="completed_by") == [("Q", "No", "Yes", "4"), ("Q", "Yes", "No", "3")]


@pytest.mark.parametrize("container", ["json", "csv"])
def test_a_label_studio_task_is_one_record_in_its_flat_exports_too(tmp_path, container):
    sides = ["left", "right", "left"]
    task = {**TASK, "annotations": list(map(annotation, sides))}
    flat = [{**TASK["data"], "id": 1, "annotation_id": n, "pw": side} for n, side in enumerate(sides)]
    nested = read_protected_pairs(write_jsonl(tmp_path / "f", [task]), None, ReadOptions())
    assert read_protected_pairs(saved(tmp_path, CONTAINERS[container](flat)), None, ReadOptions()) == nested
    assert number_record_units(nested).tolist() == [0, 0, 0]
    same_id = saved(tmp_path, CONTAINERS[container]([*flat, flat[0] | {"prompt": "Another project's"}]))
    assert number_record_units(read_protected_pairs(same_id, None, ReadOptions())).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "history",
    ['[["A", "B"]]', "[('A', 'B')]", "[array(['A', 'B'], dtype=object)]", "Human: A\n\nAssistant: B"],
)
def test_a_history_in_any_spelling(tmp_path, history):
    row = {"prompt": "Q", "chosen": "Yes", "rejected": "No", "history": history}
    assert read(tmp_path, row) == [("Human: A\n\nAssistant: B\n\nHuman: Q", "Yes", "No")]


def test_a_long_ranking_grows_in_proportion(tmp_path):
    pairs = read(tmp_path, {"prompt": "Q", "ranked": [f"{n:03}" for n in range(500)]})
    assert len(pairs) < 15 * 500 and all(chosen < rejected for _, chosen, rejected in pairs)


RANKING = st.builds(
    lambda scores, prompt: {"prompt": prompt, "responses": list("abc"[: len(scores)]), "scores": scores},
    st.lists(st.integers(0, 2), min_size=2, max_size=3),
    st.sampled_from("PQ"),
)


def units_in(path):
    pairs = sorted(read_protected_pairs(path, None, ReadOptions()), key=json.dumps)
    rows = list(
        zip(number_record_units(pairs).tolist(), hash_units(pairs, "holdout").tolist(), pairs, strict=True)
    )
    units = [
        [(lot, pair) for unit, lot, pair in rows if unit == number] for number in {row[0] for row in rows}
    ]
    assert all(len({lot for lot, _ in unit}) == 1 for unit in units)
    return sorted(map(json.dumps, units))


@given(st.lists(RANKING, max_size=4), RANKING, st.integers(0, 4))
def test_one_more_record_is_one_more_unit_and_changes_no_other(tmp_path_factory, rows, extra, place):
    path, rows = tmp_path_factory.getbasetemp() / "ranked", [LAYOUTS["list-scores"], *rows]
    before = units_in(write_jsonl(path, rows))
    after = units_in(write_jsonl(path, [*rows[:place], extra, *rows[place:]]))
    for unit in before:
        after.remove(unit)
    assert len(after) == (len(set(extra["scores"])) > 1)


ODD = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-1, 3)
    | st.floats()
    | st.sampled_from(["", "a", "user", "[", '["x"]']),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["role", "content", "text", "rank", "replies", "result", "messages", "selected"]),
            inner,
            max_size=3,
        )
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("container", ["jsonl", "csv"])
@settings(max_examples=20)
@given(st.data())
def test_any_value_in_any_layout_is_read_or_refused_clearly(tmp_path_factory, container, data):
    tldr = {"info": {"post": "P"}, "summaries": [{"text": "a"}, {"text": "b"}], "choice": 0}
    rows = [
        {**row, data.draw(st.sampled_from([*row, *ROLES[:4]])): data.draw(ODD)}
        for row in (*LAYOUTS.values(), tldr, MESSAGES[0])
    ]
    for row in rows:
        path = saved(tmp_path_factory.getbasetemp(), CONTAINERS[container]([row]))
        for read_texts in (
            lambda path: [t for p in read_pairs(path) for t in p.values()],
            lambda path: list(iter_prompts(path, None)),
        ):
            try:
                assert all(isinstance(text, str) for text in read_texts(path))
            except BadInput as error:
                assert str(path) in str(error)
