"""Generating and classifying through the store, with credit to the documents behind the output."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.special import logsumexp, softmax
from transformers import LogitsProcessorList

from hushtune.base.errors import BadInput
from hushtune.pipelines.datastore import scoring
from hushtune.pipelines.datastore.encoding import language_of
from hushtune.pipelines.datastore.knn import Mix
from hushtune.pipelines.datastore.language import Language
from hushtune.pipelines.datastore.passages import Passage, Passages
from hushtune.pipelines.datastore.results import Answer, Credit
from hushtune.pipelines.datastore.search import Neighbours, Searcher
from hushtune.pipelines.datastore.settings import Settings
from hushtune.pipelines.datastore.store import Store
from hushtune.pipelines.datastore.tuning import mix_of

_MOST_CREDITS, _LEAST_SHARE, _PASSAGE_TOKENS = 5, 0.01, 48

Debts = dict[int, float]
"""For one token: each key's place, and its part in the token's probability."""


@dataclass(frozen=True)
class Reader:
    """A model with kNN, with a passage in front of its prompt, or alone."""

    language: Language
    knn: tuple[Searcher, Mix] | None = None
    passage: Passage | None = None

    def generated(self, prompt: str, max_tokens: int, temperature: float, seed: int) -> Answer:
        language, steps = self.language, []
        if max_tokens > language.room - 8:
            raise BadInput(
                f"--max-tokens leaves no room for the prompt in the model's {language.room} tokens."
            )
        start = scoring.behind(language, self.passage, language.tokens(prompt), language.room - max_tokens)

        def mixed(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            assert self.knn
            near = self.knn[0].nearest(language.latest(1), self.knn[1].k)
            shares, chances = self.knn[1].shares(near)[0], scores[0].cpu().double().softmax(0).numpy()
            chances *= 1 - shares.sum()
            np.add.at(chances, near.values[0], shares)
            steps.append((near, chances[near.values]))
            return torch.from_numpy(chances).log().float().to(scores)[None]

        torch.manual_seed(seed)
        tokens = torch.tensor([start], device=language.model.device)
        output = language.model.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=max_tokens,
            logits_processor=LogitsProcessorList([mixed] if self.knn else []),
            pad_token_id=language.tokenizer.pad_token_id,
            do_sample=temperature > 0,
            num_beams=1,
            repetition_penalty=1.0,
            **({"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}),
        )[0, len(start) :].tolist()
        debts = [self._debts(*step, [token])[0] for step, token in zip(steps, output, strict=False)]
        return Answer(language.text(output), self._credits(debts))

    def classify(self, prompt: str, labels: Mapping[str, Sequence[str]], neutral: str | None) -> Answer:
        """A label scores the mean probability of its words after the prompt. With `neutral`, each is first
        divided by its probability after that text (domain-conditional PMI), which takes out a word's fame."""
        scores, debts = [], []
        for words in labels.values():
            found = [self._followed(prompt, word) for word in words]
            priors = [self._followed(neutral, word)[0] if neutral else 0.0 for word in words]
            logs = np.array([log for log, _ in found]) - priors
            scores.append(logsumexp(logs) - np.log(len(words)))
            debts.append(found[int(logs.argmax())][1])
        best = int(np.argmax(scores))
        chances = dict(zip(labels, softmax(scores).tolist(), strict=True))
        return Answer(list(labels)[best], self._credits(debts[best]), chances)

    def _followed(self, prompt: str, word: str) -> tuple[float, list[Debts]]:
        language, text = self.language, prompt.rstrip(" ")
        # Tokenized together, since some tokenizers mark the start of a text with a space of their own.
        tokens = language.tokens(text + ("" if text.endswith("\n") else " ") + word)
        new = max(1, len(tokens) - len(language.tokens(text.rstrip())))
        if new > language.room // 2:
            raise BadInput("A label's word is too long for the model.")
        logs, states = language.scored(scoring.behind(language, self.passage, tokens, language.room), new)
        if not self.knn:
            return float(logs.sum()), []
        near = self.knn[0].nearest(states, self.knn[1].k)
        logs = self.knn[1].mixed(logs, near, tokens[-new:])
        return float(logs.sum()), self._debts(near, np.exp(logs)[:, None], tokens[-new:])

    def _debts(self, near: Neighbours, chances: np.ndarray, tokens: list[int]) -> list[Debts]:
        assert self.knn
        parts = self.knn[1].shares(near) / np.maximum(chances, 1e-300)
        return [
            dict(zip(places[values == token].tolist(), part[values == token].tolist(), strict=True))
            for places, values, part, token in zip(near.places, near.values, parts, tokens, strict=True)
        ]

    def _credits(self, debts: list[Debts]) -> list[Credit]:
        if self.passage:
            entry = self.passage.entry
            return [Credit(entry.id, entry.source, entry.licence, self.passage.text, None)]
        if not self.knn:
            return []
        owed: dict[int, Debts] = defaultdict(lambda: defaultdict(float))
        for debt in debts:
            numbers, offsets = self.knn[0].located(np.array(list(debt), np.int64))
            for number, offset, part in zip(numbers.tolist(), offsets.tolist(), debt.values(), strict=True):
                owed[number][offset] += part / len(debts)
        ranked = sorted(owed, key=lambda number: (-sum(owed[number].values()), number))[:_MOST_CREDITS]
        shown = ranked[:1] + [number for number in ranked[1:] if sum(owed[number].values()) >= _LEAST_SHARE]
        return [_credit(self.language, self.knn[0], n, owed[n]) for n in shown if any(owed[n].values())]


Readers = Callable[[str], Reader]
"""From a prompt to its reader."""


def readers_of(store: Store, settings: Settings, root: Path, method: str) -> Readers:
    language = language_of(store, settings, root)
    if method == "context":
        passages = Passages(store, store.stored(), settings.context.words)
        return lambda prompt: Reader(language, passage=passages.best(prompt))
    knn = (Searcher(store, store.stored(), settings.index), mix_of(store)) if method == "knn" else None
    return lambda prompt: Reader(language, knn)


def _credit(language: Language, searcher: Searcher, number: int, owed: Debts) -> Credit:
    """The passage lies around the tokens that gave the most."""
    entry, half = searcher.entries[number], _PASSAGE_TOKENS // 2
    offsets, parts = np.array(list(owed)), np.array(list(owed.values()))
    middle = int(max(offsets, key=lambda offset: parts @ np.maximum(half - abs(offsets - offset), 0)))
    passage = language.text(searcher.tokens(number)[max(0, middle - half) : middle + half].tolist())
    return Credit(entry.id, entry.source, entry.licence, passage.strip(), float(parts.sum()))
