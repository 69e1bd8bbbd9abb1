"""Each unit's gradient, from Opacus. The clipping and the noise are the caller's."""

import itertools
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import torch
from opacus import GradSampleModule

from hushtune.base.arrays import Floats
from hushtune.pipelines.federate.recipes.full.examples import TRAINED_PARTS
from hushtune.pipelines.federate.recipes.full.network import Network
from hushtune.pipelines.federate.tokens import Example

_ROWS_PER_PASS = 4
_LENGTH_STEP = 16


class UnitGradients:
    """Computes a network's gradient for each unit, so that no other unit affects even its rounding."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._hooks = GradSampleModule(network, loss_reduction="sum", strict=False)
        # They are off but for the rows, so that the probes take the plain way.
        self._hooks.disable_hooks()
        trained = [weight for weight in network.parameters() if weight.requires_grad]
        if not all(hasattr(weight, "_forward_counter") for weight in trained):
            raise RuntimeError("this Opacus does not count forward passes as `_reset_opacus` expects")

    def compute(self, objective: str, units: Sequence[Sequence[Example]]) -> Iterator[Floats]:
        """Yield each unit's mean gradient over its examples as a flat vector, in no set order."""
        by_shape = defaultdict(list)
        for examples in units:
            by_shape[self._choose_padding(examples)].append(examples)
        for shape, group in by_shape.items():
            all_examples = [example for examples in group for example in examples]
            gradients = self._compute_example_gradients(objective, all_examples, shape)
            for examples in group:
                own = list(itertools.islice(gradients, len(examples)))
                yield torch.stack(own).mean(dim=0).cpu().numpy()

    def _choose_padding(self, examples: Sequence[Example]) -> tuple[int, int]:
        """Return the lengths to which one unit's inputs and targets are padded.

        Rounding differs between batch shapes, so a unit's shape follows from its own longest example.
        """
        most = self._network.bert.config.max_position_embeddings
        input_steps = math.ceil(max(len(example.tokens) for example in examples) / _LENGTH_STEP)
        target_steps = math.ceil(max(len(example.targets) for example in examples) / _LENGTH_STEP)
        return min(most, input_steps * _LENGTH_STEP), min(most, target_steps * _LENGTH_STEP)

    def _compute_example_gradients(
        self, objective: str, examples: list[Example], shape: tuple[int, int]
    ) -> Iterator[torch.Tensor]:
        """Yield each example's flat gradient, from passes that all have the same number of rows."""
        weights = self._network.get_weights(TRAINED_PARTS[objective])
        for start in range(0, len(examples), _ROWS_PER_PASS):
            batch = examples[start : start + _ROWS_PER_PASS]
            filled = [batch[row % len(batch)] for row in range(_ROWS_PER_PASS)]
            self._hooks.enable_hooks()
            try:
                # torch remarks on hooks in a first layer whose input is frozen.
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    self._network.compute_losses(objective, filled, shape).sum().backward()
                parts = [weight.grad_sample.reshape(_ROWS_PER_PASS, -1) for weight in weights]
                gradients = torch.cat(parts, dim=1)
            finally:
                # The plain gradient has no noise, and must never reach the optimiser.
                self._hooks.disable_hooks()
                self._reset_opacus()
            yield from gradients[: len(batch)]

    def _reset_opacus(self) -> None:
        """Clear every gradient, and all that Opacus has kept of the last pass.

        Opacus keeps what a layer saw until its backward pass, which an unused layer or an error skips.
        """
        self._hooks.zero_grad(set_to_none=True)
        for module in self._network.modules():
            vars(module).pop("activations", None)
            vars(module).pop("max_batch_len", None)
        for weight in self._network.get_weights(self._network.parts):
            vars(weight).pop("_current_grad_sample", None)
            weight._forward_counter = 0
