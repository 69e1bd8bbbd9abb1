"""A site's optimiser: the steps of one round, and the state that it keeps between rounds."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from hushtune.base.arrays import Arrays
from hushtune.pipelines.federate.recipes.full.network import Network, pieces

_WARM_UP, _DECAY = 0.1, 0.01
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Learner:
    def __init__(self, network: Network, learning_rate: float, all_steps: int, state: Arrays) -> None:
        """`state` is empty at the start of a stage."""
        self._rate, self._all_steps = learning_rate, all_steps
        self._weights = network.weights(network.parts)
        self._optimiser = torch.optim.AdamW(self._weights, weight_decay=_DECAY)
        for number, weight in enumerate(self._weights):
            if f"{number}.step" in state:
                step, *moments = (torch.tensor(state[f"{number}.{name}"]) for name in _MOMENTS)
                values = step.reshape(()), *(moment.to(weight) for moment in moments)
                self._optimiser.state[weight] = dict(zip(_MOMENTS, values, strict=True))

    def step(self, number: int) -> None:
        """Uses up the gradients that the weights hold."""
        rising = max(1, round(_WARM_UP * self._all_steps))
        falling = (self._all_steps - number) / max(1, self._all_steps - rising)
        self._optimiser.param_groups[0]["lr"] = self._rate * min(1, (number + 1) / rising, falling)
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0)
        self._optimiser.step()
        self._optimiser.zero_grad()

    def state(self) -> Arrays:
        return {
            f"{number}.{name}": value.cpu().numpy()
            for number, weight in enumerate(self._weights)
            for name, value in self._optimiser.state.get(weight, {}).items()
        }


def set_gradients(weights: Sequence[Tensor], gradient: object) -> None:
    for weight, part in zip(weights, pieces(gradient, weights), strict=True):
        weight.grad = part


def contrastive_loss(views: Tensor, positive: Tensor, negatives: Tensor, temperature: float) -> Tensor:
    """Draws each probe's view to that of the site's group, and from those of the other sites."""
    likeness = functional.cosine_similarity(views, torch.cat([positive[None], negatives]), dim=-1)
    return -(likeness / temperature).log_softmax(dim=0)[0].mean()


def proximal_loss(weights: Sequence[Tensor], start: Tensor) -> Tensor:
    return (torch.nn.utils.parameters_to_vector(weights) - start).square().sum() / 2
