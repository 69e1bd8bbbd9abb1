"""When two texts count as the same. Every check that looks for private text elsewhere goes by this.

Case, spacing and Unicode's equivalent spellings make no difference. Hashes differ from process to process,
so they are never stored.
"""

import re
import string
import unicodedata
from functools import cache

from hushtune.base.arrays import Integers

# In characters. Texts that start alike for so long are the same: all of a longer one could take gigabytes.
_COMPARED = 200_000
_LENGTH_BITS = 0xFF

_ASCII_PUNCTUATION = str.maketrans(string.punctuation, " " * len(string.punctuation))
# Thai, Japanese and Chinese put no spaces between words, so each character stands for one.
_UNSPACED = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")


def hash_text(text: str) -> int:
    """Return a number that is equal for two texts just when they count as the same.

    Millions of texts would not fit in memory, and their hashes do. The last byte holds the text's length.
    """
    normalized = " ".join(_normalize(text).split())
    return hash(normalized) & ~_LENGTH_BITS | min(len(normalized), _LENGTH_BITS)


def unpack_lengths(hashes: Integers) -> list[int]:
    """Return the number of characters, up to 255, in each of the texts with these hashes."""
    return (hashes & _LENGTH_BITS).tolist()


def split_words(text: str) -> tuple[str, ...]:
    """Return a text's normalised words without punctuation, for finding one text quoted inside another."""
    text = _normalize(text)
    if not text.isascii():
        text = _UNSPACED.sub(r" \1 ", _compile_other_punctuation().sub(" ", text))
    return tuple(text.translate(_ASCII_PUNCTUATION).split())


def _normalize(text: str) -> str:
    """Return a text in one case and one Unicode form (NFKC), cut to the length that is compared."""
    if len(text) > _COMPARED:
        # Spacing is evened out first, so that it does not move the cut.
        text = " ".join(text.split(maxsplit=_COMPARED)[:_COMPARED])[:_COMPARED]
    return unicodedata.normalize("NFKC", text).casefold()


@cache
def _compile_other_punctuation() -> re.Pattern[str]:
    """Return a pattern for the punctuation and the invisible characters outside ASCII.

    `\\W` would also cut Indic words at their vowel signs.
    """
    characters = map(chr, range(128, 0x10000))
    marks = "".join(each for each in characters if unicodedata.category(each).startswith(("P", "Z", "Cf")))
    return re.compile(f"[{marks}]")
