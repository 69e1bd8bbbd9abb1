"""A site's optimiser, which carries its state from round to round, and the losses that use no rows."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from hushtune.base.arrays import Arrays
from hushtune.pipelines.federate.recipes.full.network import Network, split_vector

_RISING_SHARE = 0.1
_WEIGHT_DECAY = 0.01
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Learner:
    """AdamW with a learning rate that rises and then falls linearly over a whole stage."""

    def __init__(self, network: Network, learning_rate: float, all_steps: int, state: Arrays) -> None:
        """Resume from the last round's `export_state`. At the start of a stage, `state` is empty."""
        self._peak_rate = learning_rate
        self._all_steps = all_steps
        self._weights = network.get_weights(network.parts)
        self._optimiser = torch.optim.AdamW(self._weights, weight_decay=_WEIGHT_DECAY)
        for number, weight in enumerate(self._weights):
            if f"{number}.step" in state:
                step, *moments = (torch.tensor(state[f"{number}.{name}"]) for name in _MOMENTS)
                values = step.reshape(()), *(moment.to(weight) for moment in moments)
                self._optimiser.state[weight] = dict(zip(_MOMENTS, values, strict=True))

    def step(self, number: int) -> None:
        """Take the stage's step `number` along the gradients that the weights hold, and clear those."""
        rising_steps = max(1, round(_RISING_SHARE * self._all_steps))
        rising = (number + 1) / rising_steps
        falling = (self._all_steps - number) / max(1, self._all_steps - rising_steps)
        self._optimiser.param_groups[0]["lr"] = self._peak_rate * min(1, rising, falling)
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._optimiser.step()
        self._optimiser.zero_grad()

    def export_state(self) -> Arrays:
        """Return Adam's moments and step counts as arrays, from which the next round resumes."""
        return {
            f"{number}.{name}": value.cpu().numpy()
            for number, weight in enumerate(self._weights)
            for name, value in self._optimiser.state.get(weight, {}).items()
        }


def set_gradients(weights: Sequence[Tensor], gradient: object) -> None:
    """Give each weight its part of a flat gradient."""
    for weight, part in zip(weights, split_vector(gradient, weights), strict=True):
        weight.grad = part


def compute_contrastive_loss(
    views: Tensor, positive: Tensor, negatives: Tensor, temperature: float
) -> Tensor:
    """Return the loss that draws a site's view of each probe toward its group's, and from others'."""
    cosines = functional.cosine_similarity(views, torch.cat([positive[None], negatives]), dim=-1)
    return -(cosines / temperature).log_softmax(dim=0)[0].mean()


def compute_proximal_loss(weights: Sequence[Tensor], start: Tensor) -> Tensor:
    """Return FedProx's loss: half the squared distance of the weights from the flat vector `start`."""
    return (torch.nn.utils.parameters_to_vector(weights) - start).square().sum() / 2
