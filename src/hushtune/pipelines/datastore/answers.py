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
from hushtune.pipelines.datastore.encoding import load_language_model
from hushtune.pipelines.datastore.knn import KnnParams
from hushtune.pipelines.datastore.language_model import LanguageModel
from hushtune.pipelines.datastore.passages import Passage, Passages
from hushtune.pipelines.datastore.results import Answer, Credit
from hushtune.pipelines.datastore.search import Neighbours, Searcher
from hushtune.pipelines.datastore.settings import Settings
from hushtune.pipelines.datastore.store import Store
from hushtune.pipelines.datastore.tuning import read_knn_params

_MOST_CREDITS, _LEAST_SHARE, _PASSAGE_TOKENS = 5, 0.01, 48

Contributions = dict[int, float]
"""For one token: each key's place, and its part in the token's probability."""


@dataclass(frozen=True)
class Predictor:
    """A language model that predicts with kNN, with a passage in front of its prompt, or alone."""

    lm: LanguageModel
    knn: tuple[Searcher, KnnParams] | None = None
    passage: Passage | None = None

    def generate(self, prompt: str, max_tokens: int, temperature: float, seed: int) -> Answer:
        """Continue the prompt, and return the new text with the documents that it came from."""
        lm, steps = self.lm, []
        if max_tokens > lm.context_length - 8:
            raise BadInput(
                f"--max-tokens leaves no room for the prompt in the model's {lm.context_length} tokens."
            )
        start = scoring.prepend_passage(lm, self.passage, lm.tokenize(prompt), lm.context_length - max_tokens)

        def mix_in_neighbours(tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            """Return the next token's log-probabilities, with the store's nearest keys mixed in."""
            assert self.knn
            searcher, params = self.knn
            neighbours = searcher.find_nearest(lm.get_last_states(1), params.k)
            shares = params.compute_shares(neighbours)[0]
            probabilities = scores[0].cpu().double().softmax(0).numpy()
            probabilities *= 1 - shares.sum()
            np.add.at(probabilities, neighbours.values[0], shares)
            steps.append((neighbours, probabilities[neighbours.values]))
            return torch.from_numpy(probabilities).log().float().to(scores)[None]

        sampling = {"temperature": temperature, "top_k": 0, "top_p": 1.0} if temperature else {}
        torch.manual_seed(seed)
        tokens = torch.tensor([start], device=lm.model.device)
        output = lm.model.generate(
            input_ids=tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=max_tokens,
            logits_processor=LogitsProcessorList([mix_in_neighbours] if self.knn else []),
            pad_token_id=lm.tokenizer.pad_token_id,
            do_sample=temperature > 0,
            num_beams=1,
            repetition_penalty=1.0,
            **sampling,
        )[0, len(start) :].tolist()
        contributions = [
            self._attribute_tokens(*step, [token])[0] for step, token in zip(steps, output, strict=False)
        ]
        return Answer(lm.detokenize(output), self._rank_credits(contributions))

    def classify(self, prompt: str, labels: Mapping[str, Sequence[str]], neutral: str | None) -> Answer:
        """Return the label that best follows the prompt, with each label's probability and the credits.

        A label scores the mean probability of its words after the prompt. With `neutral`, each is first
        divided by its probability after that text (domain-conditional PMI), which discounts a word that is
        common anyway.
        """
        scores, contributions = [], []
        for words in labels.values():
            found = [self._score_word(prompt, word) for word in words]
            priors = [self._score_word(neutral, word)[0] if neutral else 0.0 for word in words]
            log_probs = np.array([log for log, _ in found]) - priors
            scores.append(logsumexp(log_probs) - np.log(len(words)))
            contributions.append(found[int(log_probs.argmax())][1])
        best = int(np.argmax(scores))
        probabilities = dict(zip(labels, softmax(scores).tolist(), strict=True))
        return Answer(list(labels)[best], self._rank_credits(contributions[best]), probabilities)

    def _score_word(self, prompt: str, word: str) -> tuple[float, list[Contributions]]:
        """Return the log-probability that the word follows the prompt, and each key's part in its tokens."""
        lm, text = self.lm, prompt.rstrip(" ")
        # Tokenized together, since some tokenizers mark the start of a text with a space of their own.
        tokens = lm.tokenize(text + ("" if text.endswith("\n") else " ") + word)
        new = max(1, len(tokens) - len(lm.tokenize(text.rstrip())))
        if new > lm.context_length // 2:
            raise BadInput("A label's word is too long for the model.")
        log_probs, states = lm.score(
            scoring.prepend_passage(lm, self.passage, tokens, lm.context_length), new
        )
        if not self.knn:
            return float(log_probs.sum()), []
        searcher, params = self.knn
        neighbours = searcher.find_nearest(states, params.k)
        log_probs = params.interpolate(log_probs, neighbours, tokens[-new:])
        contributions = self._attribute_tokens(neighbours, np.exp(log_probs)[:, None], tokens[-new:])
        return float(log_probs.sum()), contributions

    def _attribute_tokens(
        self, neighbours: Neighbours, probabilities: np.ndarray, tokens: list[int]
    ) -> list[Contributions]:
        """Return for each token the share of its probability that each neighbour with that token gave."""
        assert self.knn
        _, params = self.knn
        parts = params.compute_shares(neighbours) / np.maximum(probabilities, 1e-300)
        return [
            dict(zip(places[values == token].tolist(), part[values == token].tolist(), strict=True))
            for places, values, part, token in zip(
                neighbours.places, neighbours.values, parts, tokens, strict=True
            )
        ]

    def _rank_credits(self, contributions: list[Contributions]) -> list[Credit]:
        """Return credits for the documents that contributed most to an output's tokens."""
        if self.passage:
            entry = self.passage.entry
            return [Credit(entry.id, entry.source, entry.licence, self.passage.text, None)]
        if not self.knn:
            return []
        searcher, _ = self.knn
        # By document, and then by a token's offset in it.
        shares: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for by_place in contributions:
            numbers, offsets = searcher.locate(np.array(list(by_place), np.int64))
            for number, offset, part in zip(
                numbers.tolist(), offsets.tolist(), by_place.values(), strict=True
            ):
                shares[number][offset] += part / len(contributions)
        totals = {number: sum(by_offset.values()) for number, by_offset in shares.items()}
        ranked = sorted(totals, key=lambda number: (-totals[number], number))[:_MOST_CREDITS]
        shown = ranked[:1] + [number for number in ranked[1:] if totals[number] >= _LEAST_SHARE]
        return [
            _build_credit(self.lm, searcher, number, shares[number]) for number in shown if totals[number]
        ]


PredictorFactory = Callable[[str], Predictor]
"""Returns the predictor for a prompt."""


def load_predictors(store: Store, settings: Settings, root: Path, method: str) -> PredictorFactory:
    """Load the model and the index that `method` needs, and return a function from prompt to predictor."""
    lm = load_language_model(store, settings, root)
    if method == "context":
        passages = Passages(store, store.list_searchable(), settings.context.words)
        return lambda prompt: Predictor(lm, passage=passages.find_best(prompt))
    knn = None
    if method == "knn":
        knn = Searcher(store, store.list_searchable(), settings.index), read_knn_params(store)
    return lambda prompt: Predictor(lm, knn)


def _build_credit(
    lm: LanguageModel, searcher: Searcher, number: int, shares_by_offset: dict[int, float]
) -> Credit:
    """Return a document's credit: its share, and the passage around the tokens that gave the most."""
    entry, half = searcher.entries[number], _PASSAGE_TOKENS // 2
    offsets, parts = np.array(list(shares_by_offset)), np.array(list(shares_by_offset.values()))
    middle = int(max(offsets, key=lambda offset: parts @ np.maximum(half - abs(offsets - offset), 0)))
    passage = lm.detokenize(searcher.read_tokens(number)[max(0, middle - half) : middle + half].tolist())
    return Credit(entry.id, entry.source, entry.licence, passage.strip(), float(parts.sum()))
