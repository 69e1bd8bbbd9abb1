"""Each unit's gradient, from Opacus. The clipping and the noise are the caller's."""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from opacus import GradSampleModule

from hushtune.base.arrays import Floats
from hushtune.pipelines.federate.examples import TRAINED, Example
from hushtune.pipelines.federate.recipes.full.network import Network

_ROWS, _LENGTH_STEP = 4, 16


class UnitGradients:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._hooks = GradSampleModule(network, loss_reduction="sum", strict=False)
        # They are off but for the rows, so that the probes take the plain way.
        self._hooks.disable_hooks()
        if not all(hasattr(w, "_forward_counter") for w in network.parameters() if w.requires_grad):
            raise RuntimeError("this Opacus does not count forward passes as `_forget` expects")

    def of(self, objective: str, units: Sequence[Sequence[Example]]) -> Iterator[Floats]:
        """The mean over each unit's examples, in no set order.

        Rounding differs between batch shapes, so a unit's shape follows from its own longest example.
        """
        by_shape, most = defaultdict(list), self._network.bert.config.max_position_embeddings
        for own in units:
            lengths = (max(len(e.tokens) for e in own), max(len(e.targets) for e in own))
            by_shape[tuple(min(most, math.ceil(n / _LENGTH_STEP) * _LENGTH_STEP) for n in lengths)].append(
                own
            )
        for (length, output), group in by_shape.items():
            gradients = self._each(objective, [example for own in group for example in own], (length, output))
            for own in group:
                yield torch.stack(list(itertools.islice(gradients, len(own)))).mean(dim=0).cpu().numpy()

    def _each(
        self, objective: str, examples: list[Example], shape: tuple[int, int]
    ) -> Iterator[torch.Tensor]:
        weights = self._network.weights(TRAINED[objective])
        for start in range(0, len(examples), _ROWS):
            some = examples[start : start + _ROWS]
            self._hooks.enable_hooks()
            try:
                filled = [some[row % len(some)] for row in range(_ROWS)]
                # torch remarks on hooks in a first layer whose input is frozen.
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    self._network.losses(objective, filled, shape).sum().backward()
                gradients = torch.cat([weight.grad_sample.reshape(_ROWS, -1) for weight in weights], dim=1)
            finally:
                # The plain gradient has no noise, and must never reach the optimiser.
                self._hooks.disable_hooks()
                self._forget()
            yield from gradients[: len(some)]

    def _forget(self) -> None:
        """Opacus keeps what a layer saw until its backward pass, which an unused layer or an error skips."""
        self._hooks.zero_grad(set_to_none=True)
        for module in self._network.modules():
            vars(module).pop("activations", None)
            vars(module).pop("max_batch_len", None)
        for weight in self._network.weights(self._network.parts):
            vars(weight).pop("_current_grad_sample", None)
            weight._forward_counter = 0
