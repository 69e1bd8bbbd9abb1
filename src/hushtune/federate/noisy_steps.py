"""One step of DP-SGD. Under a budget, it is the only way from a site's rows to its weights."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from hushtune.privacy.clipping import clipped_total
from hushtune.privacy.gaussian import Floats, Gaussian

U = TypeVar("U")


def noisy_gradient(
    mechanism: Gaussian,
    units: Sequence[U],
    gradients_of: Callable[[list[U]], Iterable[Floats]],
    width: int,
    l2_clip_norm: float,
) -> Floats:
    """A sum over a Poisson sample. `gradients_of` gives one vector a unit, which no other unit may affect."""
    sampled = [units[number] for number in mechanism.sample(len(units))]
    return mechanism.add_noise(clipped_total(gradients_of(sampled), width, l2_clip_norm), l2_clip_norm)
