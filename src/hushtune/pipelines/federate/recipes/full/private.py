"""How a site's rows are used under the `full` recipe. It runs on the site's machine.

Under a budget the rows reach the weights only through `noisy_gradient`. Every array that is sent comes from
the weights: see `Client.train`, and `build_extra_arrays` in `client`. `__init__.py` has the claim.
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
from hushtune.pipelines.federate.recipes.full.examples import DENOISE, FILL, TRAINED_PARTS, ExampleBuilder
from hushtune.pipelines.federate.recipes.full.learner import Learner, set_gradients
from hushtune.pipelines.federate.recipes.full.network import Network
from hushtune.pipelines.federate.recipes.full.states import StateStore
from hushtune.pipelines.federate.recipes.full.unit_gradients import UnitGradients
from hushtune.pipelines.federate.records import parse_targets
from hushtune.pipelines.federate.settings import Settings, list_labels
from hushtune.pipelines.federate.tokens import Example
from hushtune.privacy.mechanisms.dp_sgd import noisy_gradient
from hushtune.privacy.mechanisms.gaussian import Gaussian
from hushtune.privacy.units import group_rows_by_unit, number_units
from hushtune.sites.messages import require_plain_name

_MOST_ROWS_PER_UNIT = 4


class Corpus:
    """The training rows, tokenised once, so that no row can raise an error when it is sampled."""

    def __init__(
        self,
        builder: ExampleBuilder,
        records: Sequence[Json],
        task: str | None,
        labels: list[str],
        unit_field: str,
    ) -> None:
        """Tokenise for a task, or with None for the warm-up. Rows that agree in `unit_field` are a unit."""
        self._builder = builder
        self._texts: list[list[int]] = []
        self._examples: list[list[Example]] = []
        if task is None:
            self._texts = [builder.tokenize(record["text"]) for record in records]
            self.rows = list(range(len(records)))
        else:
            self._examples = [builder.build_task_examples(task, record, labels) for record in records]
            self.rows = [row for row, examples in enumerate(self._examples) if examples]
        units = number_units(records[row].get(unit_field) for row in self.rows)
        self.units = [[self.rows[place] for place in places] for places in group_rows_by_unit(units)]

    def draw_example(self, objective: str, row: int, rng: np.random.Generator) -> Example:
        """Draw a training example for an objective from one row."""
        if objective == FILL:
            return self._builder.draw_masked_example(self._texts[row], rng)
        if objective == DENOISE:
            return self._builder.draw_denoising_example(self._texts[row], rng)
        return self._examples[row][rng.integers(len(self._examples[row]))]

    def select_batch(self, step: int, size: int, seed: int) -> list[int]:
        """Return the rows of a step without DP, taken in turn from epochs that are each shuffled anew."""
        count = len(self.rows)
        places = range(step * size, (step + 1) * size)
        return [self.rows[_shuffle_epoch(count, seed, place // count)[place % count]] for place in places]


@lru_cache(maxsize=16)
def _shuffle_epoch(count: int, seed: int, epoch: int) -> Integers:
    """Return the random order in which one epoch visits `count` rows."""
    return np.random.default_rng([seed, epoch]).permutation(count)


class SiteWorker:
    """What a site has in every stage: its rows, its labels and the pretrained network."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        settings = job.settings
        self.settings = settings
        self.name = job.site
        self.task = settings.sites[job.site]["task"]
        self.checkpoints = job.checkpoints
        self.records = [record for record in job.records if not record.get("is_test")]
        self.tests = [record for record in job.records if record.get("is_test")]
        self.labels = list_labels(settings.sites[job.site])
        if self.task == "classify" and not self.labels and not settings.is_private:
            self.labels = sorted({parse_targets(record)[0] for record in self.records})
            if len(self.labels) < 2:
                raise BadInput("Its training rows need two labels or more.")
        folder = job.models["model.name"]
        self.network = Network(folder, settings.public_seed, self.task, len(self.labels))
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        if len(self.tokenizer) > self.network.bert.config.vocab_size:
            raise BadInput("The tokenizer of model.name has tokens that the model lacks.")

    def open_states(self, run: str) -> StateStore:
        """Return the store of what the site keeps between the rounds of a run."""
        require_plain_name(run, "run")
        return StateStore(self.checkpoints / run)


class Client(SiteWorker):
    """A site's trainer. By itself it does the warm-up, on the objective that the coordinator names."""

    def __init__(self, job: SiteJob[Settings]) -> None:
        super().__init__(job)
        settings = job.settings
        self.builder = ExampleBuilder(self.tokenizer, settings.model)
        unit_field = settings.get_unit_field(job.site)
        self.corpus = Corpus(self.builder, self.records, self.supervised_task, self.labels, unit_field)
        # Under a budget, a refusal here would tell that no row is usable.
        if not self.corpus.rows and not settings.is_private:
            raise BadInput("It has no row to train on: none is left beside the test, with a usable target.")
        self._unit_gradients = UnitGradients(self.network) if settings.is_private else None
        self._initial_own_parts = self.network.flatten_parts(self.own_parts)

    @property
    def supervised_task(self) -> str | None:
        """The task whose targets the site trains on. The warm-up has none."""
        return None

    @property
    def objectives(self) -> tuple[str, ...]:
        """The objectives that the coordinator may name: the site's task, or else those of the warm-up."""
        return (self.supervised_task,) if self.supervised_task else (FILL, DENOISE)

    @property
    def own_parts(self) -> tuple[str, ...]:
        """The parts of the network that are not averaged with other sites'. The warm-up has none."""
        return ()

    def compute_public_loss(self, query: Arrays, step: int) -> torch.Tensor | None:
        """Return any further loss of a step, from the weights and public inputs and never from the rows."""
        return None

    def build_extra_arrays(self) -> Arrays:
        """Return what a reply holds besides the updates, from the weights and public inputs alone."""
        return {}

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        """Train for one round from the coordinator's weights, and return the updates.

        Args:
            query: The parts to start from, and an `order` with the objective, the round and the site's last
                state.
            steps: How many steps to take.
            mechanism: The noise of DP-SGD, or None without a budget.

        Returns:
            The change in each averaged part, any extra arrays, and `facts` with the name of the site's new
            state.

        Raises:
            Refused: If there is a budget and no mechanism, the objective is not this stage's, or the order's
                run or state has a malformed name.
        """
        if self.settings.is_private and mechanism is None:
            raise Refused("It was asked to train without noise.")
        order = array_to_json(query["order"])
        objective = order["objective"] or self.task
        # Another objective would fail only if a unit was sampled, and a failure is not charged for.
        if objective not in self.objectives:
            raise Refused("It was asked to train on an objective that this stage does not have.")
        states = self.open_states(order["run"])
        state = states.load(order["after"])
        # The decoder starts from the warm-up's, which the request brings, and then is the site's own.
        self.network.load_parts(self._initial_own_parts | query | (state or {}))
        self.network.zero_grad()

        learner = Learner(
            self.network, self.settings.train.learning_rate, order["rounds"] * steps, state or {}
        )
        for step in range(order["number"] * steps, (order["number"] + 1) * steps):
            if mechanism:
                self._set_noisy_gradient(objective, mechanism)
            else:
                self._set_plain_gradient(objective, step)
            public_loss = self.compute_public_loss(query, step)
            if public_loss is not None:
                public_loss.backward()
            learner.step(step)

        new_state = learner.export_state() | self.network.flatten_parts(self.own_parts)
        state_name = states.save(order["number"], new_state, order["after"])
        averaged = [part for part in TRAINED_PARTS[objective] if part not in self.own_parts]
        updates = {part: now - query[part] for part, now in self.network.flatten_parts(averaged).items()}
        # Under a budget the request brings the site's own part, so a lost state costs only the moments.
        facts = {"state": state_name, "restarted": int(state is None and not mechanism)}
        return updates | self.build_extra_arrays() | {"facts": json_to_array(facts)}

    def _set_plain_gradient(self, objective: str, step: int) -> None:
        """Give the weights the exact gradient of a step's batch. It is only for training without a budget."""
        seed = int(hash_json([self.settings.seed, self.name, self.supervised_task])[:12], 16)
        rng = np.random.default_rng([seed, step, 1])
        rows = self.corpus.select_batch(step, self.settings.train.batch, seed)
        examples = [self.corpus.draw_example(objective, row, rng) for row in rows]
        self.network.compute_losses(objective, examples).mean().backward()

    def _set_noisy_gradient(self, objective: str, mechanism: Gaussian) -> None:
        """Give the weights the gradient of one DP-SGD step: sampled and clipped by unit, with noise added."""

        def compute_unit_gradients(units: list[list[int]]) -> Iterator[Floats]:
            """Yield the exact gradient of each sampled unit, given the numbers of its rows."""
            assert self._unit_gradients is not None
            examples = [self._draw_unit_examples(objective, rows) for rows in units]
            return self._unit_gradients.compute(objective, examples)

        weights = self.network.get_weights(TRAINED_PARTS[objective])
        width = sum(weight.numel() for weight in weights)
        clip_norm = self.settings.privacy.clip
        total = noisy_gradient(mechanism, self.corpus.units, compute_unit_gradients, width, clip_norm)
        # The number of rows is private, so the divisor is a setting.
        set_gradients(weights, total / self.settings.train.batch)

    def _draw_unit_examples(self, objective: str, rows: list[int]) -> list[Example]:
        """Draw an example from each of a few random rows of one unit."""
        # Fresh for each unit: from one stream, a unit's masks would depend on who came before it.
        rng = np.random.default_rng()
        chosen = rng.permutation(rows)[:_MOST_ROWS_PER_UNIT]
        return [self.corpus.draw_example(objective, row, rng) for row in chosen]
