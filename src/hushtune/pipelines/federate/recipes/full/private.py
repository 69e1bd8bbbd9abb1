"""How a site's rows are used in training. It runs on the site's machine.

Under a budget the rows reach the weights only through `noisy_gradient`. All that is sent comes from the
weights: see `Client.train`, and `extras` in `client`. The claim assumes that a row's examples depend on that
row alone, and a unit's gradient on that unit alone: see `examples` and `unit_gradients`.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from transformers import AutoTokenizer

from hushtune.base.arrays import Arrays, Floats, Integers
from hushtune.base.errors import BadInput, Refused
from hushtune.base.files import Json, hash_json
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.engine.jobs import SiteJob
from hushtune.pipelines.federate.examples import DENOISE, FILL, TRAINED, Example, Framer
from hushtune.pipelines.federate.recipes.full import learner
from hushtune.pipelines.federate.recipes.full.network import Network
from hushtune.pipelines.federate.recipes.full.states import States
from hushtune.pipelines.federate.recipes.full.unit_gradients import UnitGradients
from hushtune.pipelines.federate.records import parse_targets
from hushtune.pipelines.federate.settings import Settings, labels_of
from hushtune.privacy.mechanisms.dp_sgd import noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.units import group_rows_by_unit, number_units

_USER_ROWS = 4


class Corpus:
    """The training rows, tokenised once, so that no row can raise an error when it is sampled."""

    def __init__(
        self, framer: Framer, records: Sequence[Json], task: str | None, labels: list[str], unit: str = "user"
    ) -> None:
        """Without `task`, for the warm-up. Rows that agree in the field `unit` are clipped together."""
        self._framer = framer
        self._texts = [] if task else [framer.tokens(record["text"]) for record in records]
        self._lessons = [framer.lessons(task, record, labels) for record in records] if task else []
        self.rows = [row for row in range(len(records)) if not task or self._lessons[row]]
        units = number_units(records[row].get(unit) for row in self.rows)
        self.units = [[self.rows[place] for place in places] for places in group_rows_by_unit(units)]

    def example(self, objective: str, row: int, rng: np.random.Generator) -> Example:
        if objective == FILL:
            return self._framer.filling(self._texts[row], rng)
        if objective == DENOISE:
            return self._framer.denoising(self._texts[row], rng)
        return self._lessons[row][rng.integers(len(self._lessons[row]))]

    def batch(self, step: int, size: int, seed: int) -> list[int]:
        """The rows of a step, in passes that are each shuffled anew."""
        count = len(self.rows)
        places = range(step * size, (step + 1) * size)
        return [self.rows[_order(count, seed, place // count)[place % count]] for place in places]


@lru_cache(maxsize=16)
def _order(count: int, seed: int, number: int) -> Integers:
    return np.random.default_rng([seed, number]).permutation(count)


class Member:
    """What a site has in every stage."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        settings, records, site, folder = job.settings, job.records, job.site, job.models["model.name"]
        self.home = job.checkpoints
        self.settings, self.name, self.task = settings, site, settings.sites[site]["task"]
        self.records = [record for record in records if not record.get("is_test")]
        self.tests = [record for record in records if record.get("is_test")]
        self.labels = labels_of(settings.sites[site])
        if self.task == "classify" and not (self.labels or settings.is_private):
            self.labels = sorted({parse_targets(record)[0] for record in self.records})
            if len(self.labels) < 2:
                raise BadInput("Its training rows need two labels or more.")
        self.network = Network(folder, settings.public_seed, self.task, len(self.labels))
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        if len(self.tokenizer) > self.network.bert.config.vocab_size:
            raise BadInput("The tokenizer of model.name has tokens that the model lacks.")

    def states(self, run: str) -> States:
        return States(self.home / run)


class Client(Member):
    """By itself it does the warm-up, on the objective that the coordinator names."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        super().__init__(job)
        settings, site = job.settings, job.site
        self.framer = Framer(self.tokenizer, settings.model)
        unit = "text" if settings.groups_passages(site) else "user"
        self.corpus = Corpus(self.framer, self.records, self.supervised(), self.labels, unit)
        if not (self.corpus.rows or settings.is_private):
            raise BadInput("It has no row to train on: none is left beside the test, with a usable target.")
        self._apart = UnitGradients(self.network) if settings.is_private else None
        self._fresh = self.network.vectors(self.own())

    def supervised(self) -> str | None:
        return None

    def own(self) -> tuple[str, ...]:
        """The parts that are not averaged."""
        return ()

    def public_loss(self, query: Arrays, step: int) -> torch.Tensor | None:
        """From the weights and public things, and never from the rows."""
        return None

    def extras(self) -> Arrays:
        return {}

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        if self.settings.is_private and mechanism is None:
            raise Refused("It was asked to train without noise.")
        order = array_to_json(query["order"])
        states, objective = self.states(order["run"]), order["objective"] or self.task
        state = states.load(order["after"])
        # The decoder starts from the warm-up's, which the request brings, and then is the site's own.
        self.network.load(self._fresh | query | (state or {}))
        self.network.zero_grad()
        rate = self.settings.train.learning_rate
        optimiser = learner.Learner(self.network, rate, order["rounds"] * steps, state or {})
        for step in range(order["number"] * steps, (order["number"] + 1) * steps):
            if mechanism:
                self._noisy_gradient(objective, mechanism)
            else:
                self._plain_gradient(objective, step)
            if (loss := self.public_loss(query, step)) is not None:
                loss.backward()
            optimiser.step(step)
        name = states.save(
            order["number"], optimiser.state() | self.network.vectors(self.own()), order["after"]
        )
        shared = self.network.vectors(part for part in TRAINED[objective] if part not in self.own())
        # Under a budget the request brings the site's own part, so a lost state costs only the moments.
        facts = json_to_array({"state": name, "restarted": int(state is None and not mechanism)})
        return {part: now - query[part] for part, now in shared.items()} | self.extras() | {"facts": facts}

    def _plain_gradient(self, objective: str, step: int) -> None:
        seed = int(hash_json([self.settings.seed, self.name, self.supervised()])[:12], 16)
        rng = np.random.default_rng([seed, step, 1])
        rows = self.corpus.batch(step, self.settings.train.batch, seed)
        examples = [self.corpus.example(objective, row, rng) for row in rows]
        self.network.losses(objective, examples).mean().backward()

    def _noisy_gradient(self, objective: str, mechanism: Gaussian) -> None:
        def examples_of(rows: list[int]) -> list[Example]:
            # Fresh for each unit: from one stream, a unit's masks would depend on who came before it.
            rng = np.random.default_rng()
            return [self.corpus.example(objective, row, rng) for row in rng.permutation(rows)[:_USER_ROWS]]

        def gradients_of(units: list[list[int]]) -> Iterator[Floats]:
            assert self._apart is not None
            return self._apart.of(objective, [examples_of(rows) for rows in units])

        weights, clip = self.network.weights(TRAINED[objective]), self.settings.privacy.clip
        total = noisy_gradient(
            mechanism, self.corpus.units, gradients_of, sum(w.numel() for w in weights), clip
        )
        # The number of rows is private, so the divisor is a setting.
        learner.set_gradients(weights, total / self.settings.train.batch)
