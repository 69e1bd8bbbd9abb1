"""The datastore on a real corpus: python benchmarks/silo.py DATA CORPUS WORK [PART ...]

It runs the real pipeline in the folder WORK, with a vault of its own there, so a rerun encodes nothing again.
"""

import argparse
import json
import os
import random
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import hushtune
from hushtune.base.formats import encode_jsonl_lines
from hushtune.engine import restricted
from hushtune.engine.settings import Embed
from hushtune.engine.workspace import Workspace
from hushtune.models import hub
from hushtune.models.embedding import Embedder
from hushtune.pipelines.datastore import scoring
from hushtune.pipelines.datastore.catalogue import Entry
from hushtune.pipelines.datastore.encoding import load_language_model
from hushtune.pipelines.datastore.passages import Passage, Passages
from hushtune.pipelines.datastore.search import Searcher
from hushtune.pipelines.datastore.settings import Context, Index
from hushtune.pipelines.datastore.store import Store, open_store
from hushtune.pipelines.datastore.tuning import read_knn_params
from hushtune.readers.rows import read_rows

# How many documents are for validation, and how many for the test.
CORPORA = {"medical_abstracts": (40, 60), "state_of_the_union": (4, 3)}
SETTINGS = {
    "data.name": "corpus",
    "data.private": "private/stored.jsonl",
    "data.validation": "private/validation.jsonl",
    "data.public_test": "private/test.jsonl",
}


class NoPassages(Passages):
    def find_best(self, query: str) -> None:
        return None


class DensePassages(Passages):
    """The same passages, by the cosine of the default embedder."""

    def __init__(self, store: Store, entries: list[Entry], words: int) -> None:
        super().__init__(store, entries, words)
        self._all = [Passage(entry, store.read_text(entry)[span]) for entry, span in self._places]
        self._embedder = Embedder(hub.fetch(Embed().model, Path()), Embed().max_tokens)
        self._vectors = self._embedder.embed([""] * len(self._all), [each.text for each in self._all])

    def find_best(self, query: str) -> Passage | None:
        likeness = self._vectors @ self._embedder.embed([""], [query])[0]
        return self._all[likeness.argmax()] if super().find_best(query) else None


class Study:
    def __init__(self, data: Path, corpus: str, work: Path) -> None:
        os.environ["HUSHTUNE_HOME"] = str(work / "vault")
        self.root = work / "workspace"
        if not self.root.exists():
            (hushtune.init(self.root, pipeline="datastore") / "private").mkdir()
        # The abstracts repeat some texts under several labels.
        rows = read_rows(data / f"corpora/{corpus}.jsonl.gz")
        texts = list(dict.fromkeys(row["text"].strip() for _, row in rows))
        random.Random(0).shuffle(texts)
        tuning, testing = CORPORA[corpus]
        self.validation, self.test = texts[:tuning], texts[tuning : tuning + testing]
        self.stored = texts[tuning + testing :]
        self.write("validation", self.validation)
        self.write("test", self.test)
        self.workspace = Workspace.load(self.root, SETTINGS)

    def write(self, name: str, texts: list[str]) -> None:
        rows = ({"id": f"{name}-{number}", "text": text} for number, text in enumerate(texts))
        (self.root / f"private/{name}.jsonl").write_text("".join(encode_jsonl_lines(rows)))

    @contextmanager
    def store(self) -> Iterator[Store]:
        with open_store(restricted.workspace_data_folder(self.workspace)) as store:
            yield store

    def perplexities(self, texts: list[str], *rules: Index, tokens: int | None = None) -> str:
        with self.store() as store:
            language = load_language_model(store, self.workspace.settings, self.root)
            searchers = [Searcher(store, store.list_searchable(), rule) for rule in rules]
            logs = [
                scoring.score_with_knn(
                    language, language.tokenize(t)[:tokens], searchers, read_knn_params(store)
                )
                for t in texts
            ]
        return ", ".join(
            f"{scoring.compute_perplexity(own[row] for own in logs):.2f}" for row in range(1 + len(rules))
        )

    def build(self) -> None:
        """A quarter first, and then the rest: the peak memory of each."""
        for texts in (self.stored[: len(self.stored) // 4], self.stored):
            self.write("stored", texts)
            command = [
                "hushtune",
                "run",
                "--until",
                "index",
                *(f"--set={k}={v}" for k, v in SETTINGS.items()),
            ]
            with subprocess.Popen(command, cwd=self.root, stdout=subprocess.DEVNULL) as process:
                _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            print(
                f"built with {len(texts)} documents: {usage.ru_maxrss / 2**20:.2f} GB at the peak", flush=True
            )

    def report(self) -> None:
        hushtune.run(self.root, overrides=SETTINGS)
        print(json.loads((self.root / "restricted/metrics.json").read_text()))

    def exact(self) -> None:
        found = self.perplexities(self.test, Index(), Index(exact_up_to=None))
        print(f"perplexity alone, with IVF-PQ, with exact search: {found}")

    def speed(self) -> None:
        with self.store() as store:
            language, knn_params = (
                load_language_model(store, self.workspace.settings, self.root),
                read_knn_params(store),
            )
            searcher = Searcher(store, store.list_searchable(), Index())
        texts = [language.tokenize(text)[:1024] for text in self.validation[:8]]

        def seconds(*searchers: Searcher) -> float:
            return _timed(
                lambda: [scoring.score_with_knn(language, tokens, searchers, knn_params) for tokens in texts]
            )

        seconds(searcher)
        bare, mixed = (
            median(runs) for runs in zip(*((seconds(), seconds(searcher)) for _ in range(3)), strict=True)
        )
        count = sum(map(len, texts))
        print(f"tokens a second: {count / bare:.0f} bare, {count / mixed:.0f} with kNN: {bare / mixed:.2f}")

    def dense(self) -> None:
        """Retrieval in context, by BM25 and by embeddings. It needs no keys, so it may run by itself."""
        self.write("stored", self.stored)
        hushtune.run(self.root, overrides=SETTINGS, until="train")
        with self.store() as store:
            language, rule = load_language_model(store, self.workspace.settings, self.root), Context()
            texts = [language.tokenize(text) for text in self.test]
            for kind in (NoPassages, Passages, DensePassages):
                passages = kind(store, store.list_searchable(), rule.words)
                logs = (scoring.score_in_context(language, tokens, passages, rule.stride) for tokens in texts)
                print(f"{kind.__name__}: perplexity {scoring.compute_perplexity(logs):.2f}", flush=True)

    def optout(self) -> None:
        """Stored documents are scored before and after their removal. It changes the store, so it is last."""
        leaving = self.stored[: len(self.validation)]
        print(f"before, alone and with kNN: {self.perplexities(leaving, Index(), tokens=2048)}")
        ids = [f"stored-{number}" for number in range(len(leaving))]
        took = _timed(lambda: hushtune.remove_documents(ids, self.root, overrides=SETTINGS))
        hushtune.run(self.root, overrides=SETTINGS, until="tune")
        print(f"after a removal of {took:.1f} s: {self.perplexities(leaving, Index(), tokens=2048)}")


def _timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parts = ["build", "report", "exact", "speed", "dense", "optout"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(parts)}; default: all")
    arguments = parser.parse_args()
    study = Study(arguments.data, arguments.corpus, arguments.work.resolve())
    for part in arguments.parts or parts:
        getattr(study, part)()


if __name__ == "__main__":
    main()
