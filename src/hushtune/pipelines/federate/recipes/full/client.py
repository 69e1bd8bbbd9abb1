"""What the later stages add at a site. Under a budget it comes from the weights and the probes alone."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from hushtune.base.arrays import Arrays
from hushtune.base.files import remove, replace_path
from hushtune.base.formats import array_to_json, json_to_array
from hushtune.pipelines.federate.examples import TRAINED, Example
from hushtune.pipelines.federate.recipes.full import learner
from hushtune.pipelines.federate.recipes.full.models import SiteModel
from hushtune.pipelines.federate.recipes.full.private import Client, Member
from hushtune.pipelines.federate.recipes.full.unprotected import lost
from hushtune.pipelines.federate.scores import scored
from hushtune.pipelines.federate.settings import NOTICE
from hushtune.privacy.mechanisms.gaussian import Gaussian

_PROBES_A_STEP, _PROBE_TOKENS, _PROBES_AT_ONCE = 8, 32, 256


class Contrasting(Client):
    def supervised(self) -> str:
        return self.task

    def own(self) -> tuple[str, ...]:
        return TRAINED[self.task][1], "projection"

    def public_loss(self, query: Arrays, step: int) -> torch.Tensor | None:
        rule, device, losses = self.settings.contrast, self.network.device, []
        if rule.weight and "positive" in query:
            rows = [(step * _PROBES_A_STEP + n) % len(self._probes) for n in range(_PROBES_A_STEP)]
            near, far = (
                torch.tensor(query[name][..., rows, :], device=device) for name in ("positive", "negatives")
            )
            views = self.network.views([self._probes[row] for row in rows])
            losses.append(rule.weight * learner.contrastive_loss(views, near, far, rule.temperature))
        if rule.proximal:
            start = torch.tensor(query["encoder"], device=device)
            losses.append(rule.proximal * learner.proximal_loss(self.network.parts["encoder"], start))
        return torch.stack(losses).sum() if losses else None

    def extras(self) -> Arrays:
        """Its head or decoder goes out only under a budget, where it is part of the release."""
        own = self.network.vectors(TRAINED[self.task][1:]) if self.settings.is_private else {}
        return own | ({"views": self._views()} if self.settings.contrast.weight else {})

    def _views(self) -> NDArray[np.float32]:
        with torch.no_grad():
            starts = range(0, len(self._probes), _PROBES_AT_ONCE)
            views = [self.network.views(self._probes[n : n + _PROBES_AT_ONCE]) for n in starts]
        return torch.cat(views).cpu().numpy()

    @cached_property
    def _probes(self) -> list[Example]:
        texts = self.settings.data.probes or ()
        return [Example(self.framer.framed(self.framer.tokens(text), _PROBE_TOKENS), []) for text in texts]


class Evaluator(Member):
    """Runs on the site's machine. The model and the test rows stay there, and the score leaves."""

    def train(self, query: Arrays, steps: int, mechanism: Gaussian | None) -> Arrays:
        order, folder = array_to_json(query["order"]), self.home.parent / "model"
        if (state := self.states(order["run"]).load(order["after"])) is None:
            raise lost(self.home.parents[2])
        self.network.load(query | state)
        model = SiteModel.of(
            self.network, self.tokenizer, self.task, self.labels, self.settings.model, NOTICE
        )
        remove(new := folder.with_name("new-model"))
        model.save(new)
        replace_path(new, folder)
        return {"facts": json_to_array(scored(model, self.tests or order["tests"]) | {"model": str(folder)})}
