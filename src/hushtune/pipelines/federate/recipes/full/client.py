"""What the later stages add at a site. Under a budget it comes from the weights and the probes alone."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from hushtune.base.arrays import Arrays
from hushtune.base.files import remove, replace_path
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.pipelines.federate.recipes.full.examples import TRAINED_PARTS
from hushtune.pipelines.federate.recipes.full.learner import compute_contrastive_loss, compute_proximal_loss
from hushtune.pipelines.federate.recipes.full.models import FullModel
from hushtune.pipelines.federate.recipes.full.private import Client, SiteWorker
from hushtune.pipelines.federate.recipes.full.unprotected import build_lost_model_error
from hushtune.pipelines.federate.scores import score_model
from hushtune.pipelines.federate.settings import NOTICE
from hushtune.pipelines.federate.tokens import Example
from hushtune.privacy.mechanisms.gaussian import Gaussian

_PROBES_PER_STEP = 8
_PROBE_TOKENS = 32
_PROBES_AT_ONCE = 256


class TaskClient(Client):
    """A site's trainer in the `contrast` stage, where it learns its own task."""

    @property
    def supervised_task(self) -> str:
        """The task whose targets the site trains on."""
        return self.task

    @property
    def own_parts(self) -> tuple[str, ...]:
        """The parts that are not averaged with other sites': the head or decoder, and the projection."""
        return TRAINED_PARTS[self.task][1], "projection"

    def compute_public_loss(self, query: Arrays, step: int) -> torch.Tensor | None:
        """Return the contrastive loss on a few probes plus the proximal loss, or None without either."""
        rule, device = self.settings.contrast, self.network.device
        losses = []
        if rule.weight and "positive" in query:
            rows = [(step * _PROBES_PER_STEP + n) % len(self._probes) for n in range(_PROBES_PER_STEP)]
            positive = torch.tensor(query["positive"][..., rows, :], device=device)
            negatives = torch.tensor(query["negatives"][..., rows, :], device=device)
            views = self.network.compute_views([self._probes[row] for row in rows])
            losses.append(
                rule.weight * compute_contrastive_loss(views, positive, negatives, rule.temperature)
            )
        if rule.proximal:
            start = torch.tensor(query["encoder"], device=device)
            losses.append(rule.proximal * compute_proximal_loss(self.network.parts["encoder"], start))
        return torch.stack(losses).sum() if losses else None

    def build_extra_arrays(self) -> Arrays:
        """Return the site's views of the probes, and under a budget its head or decoder.

        That part goes out only under a budget, where it belongs to the release.
        """
        extras: Arrays = {}
        if self.settings.is_private:
            extras |= self.network.flatten_parts(TRAINED_PARTS[self.task][1:])
        if self.settings.contrast.weight:
            extras["views"] = self._compute_all_views()
        return extras

    def _compute_all_views(self) -> NDArray[np.float32]:
        """Return the site's present embedding of every probe, without gradients."""
        with torch.no_grad():
            views = [
                self.network.compute_views(self._probes[start : start + _PROBES_AT_ONCE])
                for start in range(0, len(self._probes), _PROBES_AT_ONCE)
            ]
        return torch.cat(views).cpu().numpy()

    @cached_property
    def _probes(self) -> list[Example]:
        """The public probe texts, tokenised and cut short."""
        return [
            Example(self.builder.add_special_tokens(self.builder.tokenize(text), _PROBE_TOKENS), [])
            for text in self.settings.data.probes or ()
        ]


class Evaluator(SiteWorker):
    """Saves and scores a site's model without a budget. The model and the test rows stay at the site."""

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        """Save the finished model in the site's vault, and return its score and folder, with no training."""
        order = array_to_json(query["order"])
        state = self.open_states(order["run"]).load(order["after"])
        if state is None:
            raise build_lost_model_error(self.checkpoints.parents[2])
        self.network.load_parts(query | state)
        model = FullModel.from_network(
            self.network, self.tokenizer, self.task, self.labels, self.settings.model, NOTICE
        )
        folder = self.checkpoints.parent / "model"
        staging = folder.with_name("new-model")
        remove(staging)
        model.save(staging)
        replace_path(staging, folder)
        score = score_model(model, self.tests or order["tests"])
        return {"facts": json_to_array(score | {"model": str(folder)})}
