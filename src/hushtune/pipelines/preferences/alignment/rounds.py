"""Alignment in rounds: the model writes candidates, a reward labels them, and DPO takes a measured step.

A step's length is set by the drift that it causes, and not by the learning rate. It is kept only if the
model's replies to prompts that it is not tuned on pass the guards, and have not become worse.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from hushtune.base.arrays import Floats
from hushtune.base.files import Json
from hushtune.models.replies import GreedyFirst
from hushtune.pipelines.preferences.agreement import Scorer, margins_to_points
from hushtune.pipelines.preferences.alignment import guards
from hushtune.pipelines.preferences.alignment.candidates import rows_of
from hushtune.pipelines.preferences.alignment.pairs import pair_best_with_worst
from hushtune.pipelines.preferences.alignment.policies import Policy
from hushtune.pipelines.preferences.alignment.training import Training

# A round's drift from the round before, as a share of `align.max_drift`, and the least that is worth a round.
_STEP, _LEAST_STEP = 0.2, 0.02
_LONGEST_STRETCH, _FITS, _FITTED_REPLIES = 32.0, 3, 6
_SHARE_OF_PROMPTS = 0.4
_MOST_HELD_OUT = 40
# Under the limit that the report applies, since these prompts are few.
_MOST_MORE_REPEATS = 0.03
# So many repeats cost a candidate one standard deviation of the scores.
_REPEATS_PER_DEVIATION = 0.1


@dataclass
class Rounds:
    training: Training
    score: Scorer
    start: Policy
    """The base model, or the one that SFT made. Drift and the guards are measured against it."""
    held_out: list[str]
    log: list[Json] = field(default_factory=list)

    def run(self, pairs: list[Json], prompts: list[str]) -> Policy:
        """The first round trains on `pairs`, and each later one on candidates for some of `prompts`."""
        model, settings = self.start, self.start.job.settings.align
        for number in range(1, settings.rounds + 1):
            if self._next_step() < _LEAST_STEP:
                break
            if number > 1:
                pairs = self._pairs_from(model, _turn_of(prompts, number), number)
            if not pairs:
                break
            trained = self.training.train_dpo(model, pairs, number)
            if settings.max_drift is None:
                model = trained
                continue
            model, checks = self._step(model, trained, settings.max_drift)
            self.log += [{"round": number, "pairs": len(pairs), **check} for check in checks]
            if "drift" in checks[-1]["failed"]:
                break
        return model

    def _next_step(self) -> float:
        """As a share of the limit. At worst, the roots of two steps' drifts add up."""
        kept = [check for check in self.log if not check["failed"]]
        limit = self.start.job.settings.align.max_drift
        used = max(kept[-1]["drift"], 0) / limit if kept and limit else 0.0
        return min(_STEP, (1 - math.sqrt(used)) ** 2)

    def _pairs_from(self, model: Policy, prompts: list[str], number: int) -> list[Json]:
        settings = model.job.settings
        options = settings.candidates
        # Greedy replies loop where sampled ones do not, and only a candidate can be trained against.
        sampling = GreedyFirst(
            options.max_tokens, options.per_prompt, options.temperature, settings.seed + number
        )
        rows = rows_of(model.drafts(prompts, sampling))
        replies = [reply for row in rows for reply in row["replies"]]
        scores = self.score([row["prompt"] for row in rows for _ in row["replies"]], replies).reshape(
            len(rows), -1
        )
        repeats = np.reshape([guards.measure_repetition(reply) for reply in replies], scores.shape)
        scores = scores - math.sqrt(scores.var(axis=1).mean()) * repeats / _REPEATS_PER_DEVIATION
        return with_ends([pair for pair in map(pair_best_with_worst, rows, scores) if pair], rows)

    def _step(self, before: Policy, trained: Policy, max_drift: float) -> tuple[Policy, list[Json]]:
        """The model to go on from, and the check of each step that was tried: a whole one, then a half."""
        stretch, checks = self._fitted(before, trained, self._next_step() * max_drift), []
        for factor in (stretch, stretch / 2):
            model = self.training.stretched(before, trained, factor)
            checks.append({"stretch": factor, **self._check(model, before, max_drift)})
            if not checks[-1]["failed"]:
                return model, checks
        return before, checks

    def _fitted(self, before: Policy, trained: Policy, target: float) -> float:
        """The factor on the update that gives the target drift. Drift grows about as its square."""
        replies, factor = guards.a_few(self._replies(before), _FITTED_REPLIES), 1.0
        for _ in range(_FITS):
            drift = self.training.stretched(before, trained, factor).drift_from(before, replies)["kl"]
            last, factor = factor, min(factor * math.sqrt(target / max(drift, 1e-9)), _LONGEST_STRETCH)
            if 0.5 < factor / last < 2:
                break
        return factor

    def _check(self, model: Policy, before: Policy, max_drift: float) -> Json:
        figures = guards.measure_guards(model, self.start, self._replies(model), self._replies(self.start))
        new, old, first = self._scores([model, before, self.start])
        failed = guards.find_failed_guards(figures, _MOST_MORE_REPEATS)
        failed += ["drift"] * (not figures["drift"] <= max_drift) + ["reward"] * _is_clearly_lower(new - old)
        return {
            "win_rate": float(margins_to_points(new - first).mean()),
            "gain": float((new - first).mean()),
            **figures,
            "failed": failed,
        }

    def _replies(self, model: Policy) -> dict[str, str]:
        return model.replies(self.held_out, model.job.settings.candidates.max_tokens)

    def _scores(self, models: list[Policy]) -> Floats:
        """A row for each model. One call loads the embedder once."""
        replies = [reply for model in models for reply in self._replies(model).values()]
        return self.score(self.held_out * len(models), replies).reshape(len(models), -1)


def split(prompts: list[str]) -> tuple[list[str], list[str]]:
    """Those to tune on, and those to check on. A lone prompt has to be both."""
    count = min(max(1, len(prompts) // 5), _MOST_HELD_OUT)
    return prompts[:-count] or prompts, prompts[-count:]


def with_ends(pairs: list[Json], candidates: list[Json]) -> list[Json]:
    """Each pair gets `cut_off`: whether its chosen and its rejected reply hit the token limit."""
    cut_off = {row["prompt"]: dict(zip(row["replies"], row["cut_off"], strict=True)) for row in candidates}
    return [
        pair | {"cut_off": [cut_off[pair["prompt"]][pair[side]] for side in ("chosen", "rejected")]}
        for pair in pairs
    ]


def _turn_of(prompts: list[str], number: int) -> list[str]:
    count = math.ceil(_SHARE_OF_PROMPTS * len(prompts))
    return [prompts[n % len(prompts)] for n in range((number - 2) * count, (number - 1) * count)]


def _is_clearly_lower(gains: Floats) -> bool:
    return len(gains) > 1 and bool(gains.mean() + 2 * gains.std(ddof=1) / math.sqrt(len(gains)) < 0)
