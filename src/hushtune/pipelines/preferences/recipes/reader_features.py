"""A reader's states as features: centred and scaled by public replies, with a score for junk.

The scaling is fitted on the contrasts that ship with the package, so no private text moves another's row. The
pca release carries it, and whoever scores with the reward need not read the contrasts again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushtune.base.arrays import Arrays, Flags
from hushtune.models import hub
from hushtune.pipelines.preferences.contrasts.junk import make_junk_contrasts
from hushtune.pipelines.preferences.contrasts.written import flatten_contrasts, read_written_contrasts
from hushtune.pipelines.preferences.embedding import PUBLIC
from hushtune.pipelines.preferences.feature_models import FeatureModels

Rows = NDArray[Any]
"""In float32, as the vault stores features."""

# The typical length of a public contrast's difference in each part of a row. A reward model's score is given
# so much that few votes suffice to learn how far to trust it.
_STATE_WEIGHT, _SCORE_WEIGHT = 1.0, 1.4
_JUNK_RIDGE = 5.0


class Scaling(NamedTuple):
    """What turns a reader's states into features."""

    centre: Rows
    scales: Rows
    junk_weights: Rows
    """On the scaled states. Junk raises the score that they give by about 1."""

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Scaling":
        """Return the scaling that an embed stage or a pca release holds."""
        return cls(*(arrays[f"{PUBLIC}reader_{name}"] for name in cls._fields))

    def to_arrays(self) -> Arrays:
        """Return the scaling under the names that the vault and the pca release have for it."""
        return {f"{PUBLIC}reader_{name}": values for name, values in self._asdict().items()}

    def apply(self, states: Rows) -> Rows:
        """Return a row of features for each row of states: the scaled states, and then the junk score."""
        scaled = (states - self.centre) * self.scales
        # Not `@`: BLAS rounds a row differently according to how many rows come with it.
        return np.column_stack([scaled, (scaled * self.junk_weights).sum(axis=1)])


def select_scaling(embedded: Arrays) -> Arrays:
    """Return the reader's scaling among the embed stage's arrays, or nothing if there is no reader.

    It comes from public text alone, so a release may carry it with no noise.
    """
    has_scaling = f"{PUBLIC}reader_centre" in embedded
    return Scaling.from_arrays(embedded).to_arrays() if has_scaling else {}


class ReaderFeatures:
    """Reads replies with `embed.model`, and scales its states."""

    def __init__(self, models: FeatureModels, released: Arrays | None) -> None:
        """Load the reader, with the scaling of the `released` pca, or else one that is fitted now."""
        from hushtune.models.embedding import Embedder
        from hushtune.models.reader import Reader

        assert models.reader is not None
        self._reader = Embedder(models.reader, models.reader_tokens, Reader)
        if released is not None:
            self.scaling = Scaling.from_arrays(released)
            return
        written, junk = read_written_contrasts(), make_junk_contrasts()
        replies, variants = np.split(self._reader.read(*flatten_contrasts([*written, *junk])), 2)
        is_junk = np.arange(len(replies)) >= len(written)
        scores = replies.shape[1] - self._reader.hidden_size if hub.is_classifier(models.reader) else 0
        self.scaling = fit_scaling(replies, variants, is_junk, scores, self._reader.hidden_size)
        self.contrasts = self.scaling.apply(replies) - self.scaling.apply(variants)
        """After a fit, each good reply's features minus its variant's: the written ones, then the junk."""

    def compute(self, prompts: Sequence[str], replies: Sequence[str]) -> Rows:
        """Return a row of features for each reply to its prompt."""
        return self.scaling.apply(self._reader.read(prompts, replies))


def fit_scaling(replies: Rows, variants: Rows, is_junk: Flags, scores: int, state_width: int) -> Scaling:
    """Fit the scaling to the states of public contrasts: of each good reply, and of its variant.

    A row has `scores` logits, and then states of `state_width` each. Every column gets the same spread within
    its part, since a few of a language model's are hundreds of times wider than the rest.
    """
    both = np.concatenate([replies, variants])
    centre, spreads = both.mean(axis=0), both.std(axis=0)
    scales = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 1e-6 * spreads.max())
    parts = [(slice(0, scores), _SCORE_WEIGHT)] if scores else []
    parts += [(slice(at, at + state_width), _STATE_WEIGHT) for at in range(scores, len(centre), state_width)]
    for part, weight in parts:
        typical_square = np.square((replies - variants)[:, part] * scales[part]).sum(axis=1).mean()
        scales[part] *= weight / max(np.sqrt(typical_square), 1e-12)
    good, varied = (replies - centre) * scales, (variants - centre) * scales
    return Scaling(centre, scales, _fit_junk_weights(good, varied, is_junk))


def _fit_junk_weights(good: Rows, varied: Rows, is_junk: Flags) -> Rows:
    """Return weights that score junk 1 higher than other replies, by ridge regression.

    The written variants count as no junk, so the score ignores length, tone and layout. It is fitted both to
    single replies and to differences, in which a reply's subject cancels.
    """
    from sklearn.linear_model import Ridge

    distinct = np.unique(good, axis=0)
    singles, labels = np.concatenate([distinct, varied]), np.concatenate([np.zeros(len(distinct)), is_junk])
    rows = np.concatenate([singles - singles.mean(axis=0), varied - good])
    targets = np.concatenate([labels - labels.mean(), is_junk])
    return np.asarray(Ridge(_JUNK_RIDGE, fit_intercept=False).fit(rows, targets).coef_, np.float32)
