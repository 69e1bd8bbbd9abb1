"""Every check that looks for private text elsewhere agrees on when two texts are the same."""

import numpy as np
import pytest

from hushtune.engine.preflight.quotes import holds_private_text
from hushtune.engine.preflight.similarity import hash_texts, shares_texts
from hushtune.engine.same_text import hash_text, split_words, unpack_lengths

TEXT = "My name is Zxqv Plume, and my first biopsy of 3 March came back positive. What do I tell my sons?"
SPELLINGS = [
    TEXT.upper(),
    f" {TEXT}\n".replace(" ", "\t "),
    TEXT.replace("fi", "\N{LATIN SMALL LIGATURE FI}"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_case_spacing_and_unicode_forms_hide_no_text(spelling):
    ours, theirs = [{"text": spelling}, {"text": "Another one"}], [{"text": TEXT}]
    assert hash_text(spelling) == hash_text(TEXT)
    assert shares_texts(hash_texts(ours).own, hash_texts(theirs), one_is_enough=True)
    assert holds_private_text(ours, theirs, one_is_enough=True)


def test_only_quotes_ignore_punctuation():
    other = TEXT.replace(",", "\N{HORIZONTAL ELLIPSIS}")
    assert hash_text(other) != hash_text(TEXT)
    assert split_words(other) == split_words(TEXT)


def test_spacing_does_not_move_the_cut_of_a_very_long_text():
    words = [f"word{number}" for number in range(50_000)]
    assert hash_text("  ".join(words)) == hash_text(" ".join(words))
    assert hash_text(" ".join(words[1:])) != hash_text(" ".join(words))


def test_a_hash_holds_its_texts_length():
    assert unpack_lengths(np.array([hash_text(text) for text in ("", " a  b ", "x" * 999)])) == [0, 3, 255]
