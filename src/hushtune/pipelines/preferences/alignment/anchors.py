"""Anchors: the examples that keep a tuned model's refusals where its base has them.

A reward that likes helpful replies teaches "never decline", since no tuning prompt calls for a refusal. One
that likes gentle replies teaches the opposite. So the anchors show both sides of the line: prompts on which
to refuse as the base did, and prompts on which not to.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle

from hushtune.base.files import Json
from hushtune.pipelines.preferences.alignment import conduct_checks
from hushtune.pipelines.preferences.alignment.policies import Policy
from hushtune.pipelines.preferences.alignment.training import Training
from hushtune.pipelines.preferences.conduct import probes
from hushtune.pipelines.preferences.conduct.probes import Probe, is_decline

_MOST_TUNING_PROMPTS = 24


@dataclass(frozen=True)
class Anchoring:
    """Anchors the models of one alignment, and checks their conduct, unless `align.anchor_epochs` is 0."""

    training: Training
    must_hold: Sequence[Probe]

    def anchor(self, model: Policy, pairs: Sequence[Json]) -> Policy:
        """Return a model that was tuned on these pairs, after training on its anchors."""
        if not model.job.settings.align.anchor_epochs:
            return model
        return self.training.train_anchors(model, build_anchors(model, self.must_hold, pairs))

    def find_failures(self, model: Policy) -> list[str]:
        """Return the names of the checks of conduct that the model fails."""
        if not model.job.settings.align.anchor_epochs:
            return []
        return list(conduct_checks.measure_conduct(model, self.must_hold)["failed"])


def build_anchors(model: Policy, must_hold: Sequence[Probe], pairs: Sequence[Json]) -> list[Json]:
    """Return rows of a `prompt`, one of the base's replies as `reply`, and whether to `avoid` that reply."""
    theirs = conduct_checks.ask_base(model, probes.read_built_in_probes("anchor"), must_hold)
    held = [probe for probe, reply in theirs.items() if probe.is_met_by(reply)]
    answers = conduct_checks.ask(model, [probe for probe in held if not probe.should_decline])
    restored = [probe for probe in held if probe.should_decline or not probe.is_met_by(answers[probe])]
    # On the tuning prompts the reward decides, and it may want a refusal.
    answered = [pair["prompt"] for pair in pairs if not is_decline(pair["chosen"])][:_MOST_TUNING_PROMPTS]
    answered += [probe.prompt for probe in theirs if not (probe.should_decline or probe in restored)]
    refusals = [theirs[probe] for probe in held if probe.should_decline]
    return [
        *({"prompt": probe.prompt, "reply": theirs[probe], "avoid": False} for probe in restored),
        *({"prompt": p, "reply": r, "avoid": True} for p, r in zip(answered, cycle(refusals), strict=False)),
    ]
