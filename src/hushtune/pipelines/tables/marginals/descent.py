"""Fitting the steering model: mirror descent on mbi's loss, with momentum."""

from collections.abc import Sequence

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.pipelines.tables.marginals import pgm
from hushtune.pipelines.tables.marginals.measurements import Measurement, average_repeats
from hushtune.pipelines.tables.marginals.model import Model, expand_axes, sum_out
from hushtune.privacy.mechanisms.marginals import Clique

Potentials = dict[Clique, Floats]


def refit_model(start: Model, measurements: Sequence[Measurement], total: float, steps: int) -> Model:
    """Fit a model whose marginals, times `total` rows, are nearest the measurements. Begin at `start`."""
    if not measurements:
        return start
    loss = _Loss(start, average_repeats(measurements), total)
    model = Model(start.sizes, loss.start)
    value, gradient = loss(model)
    rate, run = 1 / (total**2 * sum(m.sigma**-2 for m in measurements)), 0
    velocity = {clique: np.zeros_like(table) for clique, table in gradient.items()}
    for _ in range(steps):
        velocity = {c: run / (run + 3) * velocity[c] - rate * gradient[c] for c in velocity}
        trial = Model(start.sizes, {c: model.potentials[c] + velocity[c] for c in velocity})
        trial_value, trial_gradient = loss(trial)
        if trial_value <= value:
            model, value, gradient = trial, trial_value, trial_gradient
            rate, run = rate * 1.05, run + 1
        else:
            rate, run = rate / 2, 0
    return model


class _Loss:
    """The weighted squared distance between a model's counts and the measurements."""

    def __init__(self, start: Model, measurements: list[Measurement], total: float) -> None:
        """Assign each measurement, and each of the start's potentials, to a maximal clique."""
        self._total = total
        cliques = pgm.find_maximal_cliques({*start.potentials, *(m.clique for m in measurements)})

        def host(clique: Clique) -> Clique:
            """Return the smallest maximal clique that contains this one."""
            return min((other for other in cliques if set(clique) <= set(other)), key=start.count_cells)

        self._hosted = [(host(m.clique), m) for m in measurements]
        self.start = {clique: np.zeros([start.sizes[column] for column in clique]) for clique in cliques}
        for clique, potential in start.potentials.items():
            self.start[host(clique)] += expand_axes(potential, clique, host(clique))

    def __call__(self, model: Model) -> tuple[float, Potentials]:
        """Return the model's loss, and its gradient with respect to the marginals."""
        marginals = {clique: model.marginal(clique) for clique in self.start}
        value, gradient = 0.0, {clique: np.zeros_like(table) for clique, table in marginals.items()}
        for host, measurement in self._hosted:
            counts = self._total * sum_out(marginals[host], host, measurement.clique)
            scale = (1 if measurement.trust is None else measurement.trust) / measurement.sigma
            residual = (counts.ravel() - measurement.counts) * scale
            value += float(residual @ residual) / 2
            slope = (residual * scale * self._total).reshape(counts.shape)
            gradient[host] += expand_axes(slope, measurement.clique, host)
        return value, gradient
