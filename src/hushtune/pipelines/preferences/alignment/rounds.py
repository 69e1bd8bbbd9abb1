"""Alignment in rounds: the model writes candidates, a reward labels them, and DPO takes a measured step.

A step's length is set by the drift that it causes, and not by the learning rate. The model is then
anchored. The step is kept only if its replies to prompts that it is not tuned on pass the guards and the
checks of conduct, and have not become worse.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.models.replies import GreedyFirst
from hushtune.pipelines.preferences.agreement import Scorer, margins_to_points
from hushtune.pipelines.preferences.alignment import guards
from hushtune.pipelines.preferences.alignment.anchors import Anchoring
from hushtune.pipelines.preferences.alignment.candidates import to_candidate_rows
from hushtune.pipelines.preferences.alignment.pairs import pair_best_with_worst
from hushtune.pipelines.preferences.alignment.policies import Policy
from hushtune.pipelines.preferences.alignment.training import Training

# A round's drift from the round before, as a share of `align.max_drift`, and the least that is worth a round.
_STEP, _LEAST_STEP = 0.2, 0.02
_LARGEST_SCALE, _FITS, _FITTED_REPLIES = 32.0, 3, 6
_SHARE_OF_PROMPTS = 0.4
_MOST_HELD_OUT = 40
# Under the limit that the report applies, since these prompts are few.
_MOST_MORE_REPEATS = 0.03
# So many repeats cost a candidate one standard deviation of the scores.
_REPEATS_PER_DEVIATION = 0.1


@dataclass
class Rounds:
    """Rounds of DPO, each scaled to a set drift and validated on held-out prompts. `log` has every check."""

    training: Training
    anchoring: Anchoring
    score: Scorer
    start: Policy
    """The base model, or the one that SFT made. Drift and the guards are measured against it."""
    held_out: list[str]
    log: list[Json] = field(default_factory=list)

    def train(self, pairs: list[Json], prompts: list[str]) -> Policy:
        """Run the rounds of DPO, and return the last model that passed its checks.

        The first round trains on `pairs`, and each later one on candidates for some of `prompts`.
        """
        model, settings = self.start, self.start.job.settings.align
        for number in range(1, settings.rounds + 1):
            if self._choose_step_share() < _LEAST_STEP:
                break
            if number > 1:
                pairs = self._label_own_candidates(model, _pick_round_prompts(prompts, number), number)
            if not pairs:
                break
            trained = self.training.train_dpo(model, pairs, number)
            if settings.max_drift is None:
                model = trained
                continue
            model, checks = self._try_update(model, trained, pairs, settings.max_drift)
            self.log += [{"round": number, "pairs": len(pairs), **check} for check in checks]
            if "drift" in checks[-1]["failed"]:
                break
        return model

    def _choose_step_share(self) -> float:
        """Return the drift that the next round may add, as a share of `align.max_drift`.

        At worst, the roots of two steps' drifts add up.
        """
        kept = [check for check in self.log if not check["failed"]]
        limit = self.start.job.settings.align.max_drift
        used = max(kept[-1]["drift"], 0) / limit if kept and limit else 0.0
        return min(_STEP, (1 - math.sqrt(used)) ** 2)

    def _label_own_candidates(self, model: Policy, prompts: list[str], number: int) -> list[Json]:
        """Have the model write candidates for the prompts, and pair them by reward, penalising repetition."""
        settings = model.job.settings
        options = settings.candidates
        # Greedy replies loop where sampled ones do not, and only a candidate can be trained against.
        sampling = GreedyFirst(
            options.max_tokens, options.per_prompt, options.temperature, settings.seed + number
        )
        rows = to_candidate_rows(model.generate_candidates(prompts, sampling))
        replies = [reply for row in rows for reply in row["replies"]]
        repeated_prompts = [row["prompt"] for row in rows for _ in row["replies"]]
        scores = self.score(repeated_prompts, replies).reshape(len(rows), -1)
        repeats = np.reshape([guards.measure_repetition(reply) for reply in replies], scores.shape)
        scores = scores - math.sqrt(scores.var(axis=1).mean()) * repeats / _REPEATS_PER_DEVIATION
        return mark_cut_off_replies([pair for pair in map(pair_best_with_worst, rows, scores) if pair], rows)

    def _try_update(
        self, before: Policy, trained: Policy, pairs: list[Json], max_drift: float
    ) -> tuple[Policy, list[Json]]:
        """Try a round's update scaled to its target drift, and then half of it, until one passes the checks.

        It returns the model to go on from, which is `before` if both fail, and the check of each try.
        """
        whole, checks = self._fit_scale(before, trained, self._choose_step_share() * max_drift), []
        for factor in (whole, whole / 2):
            model = self.anchoring.anchor(self.training.scale_update(before, trained, factor), pairs)
            checks.append({"stretch": factor, **self._validate(model, before, max_drift)})
            if not checks[-1]["failed"]:
                return model, checks
        return before, checks

    def _fit_scale(self, before: Policy, trained: Policy, target: float) -> float:
        """Find the factor on the update that gives the target drift. Drift grows about as its square."""
        replies, factor = guards.take_first(self._answer_held_out(before), _FITTED_REPLIES), 1.0
        for _ in range(_FITS):
            scaled = self.training.scale_update(before, trained, factor)
            drift = scaled.measure_drift_from(before, replies)["kl"]
            last, factor = factor, min(factor * math.sqrt(target / max(drift, 1e-9)), _LARGEST_SCALE)
            if 0.5 < factor / last < 2:
                break
        return factor

    def _validate(self, model: Policy, before: Policy, max_drift: float) -> Json:
        """Return the model's figures on the held-out prompts, with the names of the checks that it fails."""
        figures = guards.measure_guards(
            model, self.start, self._answer_held_out(model), self._answer_held_out(self.start)
        )
        new, old, first = self._score_held_out([model, before, self.start])
        failed = guards.find_failed_guards(figures, _MOST_MORE_REPEATS)
        # Written so that a drift of NaN fails too.
        if not figures["drift"] <= max_drift:
            failed.append("drift")
        if _is_clearly_lower(new - old):
            failed.append("reward")
        # It takes longer than all the other checks, so it is left out once one of those has failed.
        failed = failed or self.anchoring.find_failures(model)
        return {
            "win_rate": float(margins_to_points(new - first).mean()),
            "gain": float((new - first).mean()),
            **figures,
            "failed": failed,
        }

    def _answer_held_out(self, model: Policy) -> dict[str, str]:
        """Return the model's greedy reply to each held-out prompt."""
        return model.generate_greedily(self.held_out, model.job.settings.candidates.max_tokens)

    def _score_held_out(self, models: list[Policy]) -> Floats:
        """Return the rewards of the models' replies to the held-out prompts, a row for each model."""
        replies = [reply for model in models for reply in self._answer_held_out(model).values()]
        return self.score(self.held_out * len(models), replies).reshape(len(models), -1)


def split_prompts(prompts: list[str]) -> tuple[list[str], list[str]]:
    """Split the prompts into those to tune on and those to validate on. A lone prompt has to be both."""
    count = min(max(1, len(prompts) // 5), _MOST_HELD_OUT)
    return prompts[:-count] or prompts, prompts[-count:]


def mark_cut_off_replies(pairs: list[Json], candidates: list[Json]) -> list[Json]:
    """Return the pairs with `cut_off`: whether the chosen and the rejected reply hit the token limit."""
    cut_off = {row["prompt"]: dict(zip(row["replies"], row["cut_off"], strict=True)) for row in candidates}
    return [
        pair | {"cut_off": [cut_off[pair["prompt"]][pair[side]] for side in ("chosen", "rejected")]}
        for pair in pairs
    ]


def _pick_round_prompts(prompts: list[str], number: int) -> list[str]:
    """Return the share of the prompts that the round with this `number` uses. Rounds take them in turn."""
    count = math.ceil(_SHARE_OF_PROMPTS * len(prompts))
    return [prompts[n % len(prompts)] for n in range((number - 2) * count, (number - 1) * count)]


def _is_clearly_lower(gains: Floats) -> bool:
    """Return whether the mean gain is more than two standard errors below zero."""
    return len(gains) > 1 and bool(gains.mean() + 2 * gains.std(ddof=1) / math.sqrt(len(gains)) < 0)
