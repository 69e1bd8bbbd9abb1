"""Whether a public input quotes private texts: whole, inside other words, or in part.

Texts are compared as words, so case, spacing and punctuation make no difference. The public side is indexed,
and the private side is streamed past it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from hushtune.base.files import Json
from hushtune.engine.preflight.similarity import PROBE_LENGTH, is_beyond_chance
from hushtune.engine.same_text import split_words
from hushtune.readers.record_texts import iter_texts

Words = tuple[str, ...]

# The words in an n-gram, and so in the shortest excerpt that is found.
_NGRAM = 6
# An n-gram in more private texts than this is a stock phrase or a template, and tells of no one.
_MOST_SOURCES = 5
# Three words that so many public texts have are part of a template.
_TEMPLATE_TEXTS = 5
# A template that this share of the public texts has, and many private ones, adds nothing to a quote's length.
_SHARED_TEMPLATE_SHARE = 0.1
# The share of a public text's own words that must come from one private text.
_SHORT_TEXT_SHARE, _EXCERPT_SHARE = 0.5, 0.8


def holds_private_text(
    public_records: Iterable[Json], private_records: Iterable[Json], one_is_enough: bool
) -> bool:
    """Return whether the public records quote more private text than unrelated files share by chance.

    The private records are read once, and are not kept. `one_is_enough` is for texts that get published: one
    long quote is then too much. Leave it off for a test set, in which near copies are to be expected.
    """
    index = _PublicIndex(text for record in public_records for is_own, text in iter_texts(record) if is_own)
    private_texts: set[int] = set()
    for record in private_records:
        for is_own, text in iter_texts(record):
            words = split_words(text)
            index.compare(words)
            # A probe is the start of a text, and may end inside a word.
            if len(text) > PROBE_LENGTH:
                index.look_for_copy(split_words(text[:PROBE_LENGTH]))
            # Only the size of the smaller side matters.
            if is_own and words and len(private_texts) < len(index.texts):
                private_texts.add(hash(words))
    quotes = index.list_quotes()
    # A test set comes from the private texts' own population, so near copies count only if most are such.
    if not one_is_enough and len(quotes) <= max(2, min(len(index.texts), len(private_texts)) / 2):
        quotes = index.copies
    lengths = [index.measure_quote(quote) for quote in quotes]
    return is_beyond_chance(lengths, len(index.texts), len(private_texts), one_is_enough)


class _PublicIndex:
    """The public texts, and what the private texts seen so far have in common with them."""

    def __init__(self, texts: Iterable[str]) -> None:
        # Each text's words, with its length as it was written.
        self.texts = {split_words(text): len(" ".join(text.split())) for text in texts}
        self.texts.pop((), None)
        # Those that are, word for word, a private text.
        self.copies: set[Words] = set()
        self._trigram_counts = Counter(gram for words in self.texts for gram in set(_ngrams(words, 3)))
        # The public texts that have an n-gram, and those that are mostly a shorter run of words.
        self._texts_with: dict[Words, list[Words]] = defaultdict(list)
        self._texts_around: dict[Words, list[Words]] = defaultdict(list)
        for words in self.texts:
            for ngram in set(_ngrams(words, _NGRAM)):
                self._texts_with[ngram].append(words)
            for span in self._iter_short_spans(words):
                self._texts_around[span].append(words)
        self._rare_ngrams = set(self._texts_with)
        # For each rare n-gram, the hashes of the private texts that have it.
        self._sources: dict[Words, set[int]] = defaultdict(set)
        self._looked_for: set[Words] = set()
        self._quotes: dict[Words, Words] = {}

    def compare(self, private: Words) -> None:
        """Note what one private text has in common with the public ones."""
        self.look_for_copy(private)
        self._look_inside_texts(private)
        for ngram in self._rare_ngrams.intersection(_ngrams(private, _NGRAM)):
            self._sources[ngram].add(hash(private))
            if len(self._sources[ngram]) > _MOST_SOURCES:
                self._rare_ngrams.remove(ngram)
                del self._sources[ngram]

    def look_for_copy(self, private: Words) -> None:
        """Note the public text that is this private one word for word, if there is one."""
        if private in self.texts:
            self.copies.add(private)
            self._keep_longest_quote(private, private)

    def _look_inside_texts(self, private: Words) -> None:
        """Note each public text that holds all of the private one."""
        if len(private) < _NGRAM:
            for public in self._texts_around.pop(private, ()):
                self._keep_longest_quote(public, private)
        elif self._has_each_ngram(private) and private not in self._looked_for:
            self._looked_for.add(private)
            spelt = _join_words(private)
            # A text that holds it has each of its n-grams, so the rarest one leaves the fewest to search.
            for public in min((self._texts_with[each] for each in _ngrams(private, _NGRAM)), key=len):
                if spelt in _join_words(public):
                    self._keep_longest_quote(public, private)

    def list_quotes(self) -> set[Words]:
        """Return each public text's longest quote of a private one. One that recurs counts once."""
        for public in self.texts:
            if excerpt := self._find_excerpt(public):
                self._keep_longest_quote(public, excerpt)
        return set(self._quotes.values())

    def measure_quote(self, quote: Words) -> int:
        """Count a quote's characters, without those of a template that both sides use widely."""
        widely = max(_TEMPLATE_TEXTS, _SHARED_TEMPLATE_SHARE * len(self.texts))
        in_template: set[int] = set()
        for start, ngram in enumerate(_ngrams(quote, _NGRAM)):
            if ngram not in self._rare_ngrams and len(self._texts_with.get(ngram, ())) >= widely:
                in_template.update(range(start, start + _NGRAM))
        if not in_template and quote in self.texts:
            return self.texts[quote]
        return len(" ".join(word for place, word in enumerate(quote) if place not in in_template))

    def _has_each_ngram(self, private: Words) -> bool:
        """Return whether each n-gram of a private text occurs in some public text."""
        # Nearly every text fails at its first n-gram, which is quicker to look up alone.
        return private[:_NGRAM] in self._texts_with and all(
            ngram in self._texts_with for ngram in _ngrams(private, _NGRAM)
        )

    def _keep_longest_quote(self, public: Words, quote: Words) -> None:
        """Record a quote as the one of this public text, unless it has a longer one."""
        self._quotes[public] = max(self._quotes.get(public, ()), quote, key=len)

    def _find_excerpt(self, public: Words) -> Words:
        """Return the words of a public text that one private text has too, if they are most of its own."""
        places_by_source: dict[int, set[int]] = defaultdict(set)
        for start, ngram in enumerate(_ngrams(public, _NGRAM)):
            for source in self._sources.get(ngram, ()):
                places_by_source[source].update(range(start, start + _NGRAM))
        if not places_by_source:
            return ()
        own = self._find_own_places(public)
        quoted = max((places & own for places in places_by_source.values()), key=len)
        if len(quoted) < _EXCERPT_SHARE * len(own):
            return ()
        return tuple(public[place] for place in sorted(quoted))

    def _iter_short_spans(self, public: Words) -> Iterator[Words]:
        """Yield each run of words that is too short for an n-gram, and yet is most of the public text."""
        own = self._find_own_places(public)
        needed = math.ceil(_SHORT_TEXT_SHARE * len(own))
        for size in range(needed, _NGRAM):
            for start, span in enumerate(_ngrams(public, size)):
                if len(own.intersection(range(start, start + size))) >= needed:
                    yield span

    def _find_own_places(self, public: Words) -> set[int]:
        """Return the places of a text's words that belong to no template, or all if it has no others."""
        places = set(range(len(public)))
        for start, trigram in enumerate(_ngrams(public, 3)):
            if self._trigram_counts[trigram] >= _TEMPLATE_TEXTS:
                places.difference_update(range(start, start + 3))
        return places or set(range(len(public)))


def _ngrams(words: Words, size: int) -> Iterator[Words]:
    """Yield each run of `size` consecutive words."""
    return zip(*(words[start:] for start in range(size)), strict=False)


def _join_words(words: Words) -> str:
    """Join the words, with a space at each end so that a search finds only whole words."""
    return f" {' '.join(words)} "
