"""What so many raters or votes can buy, and how long a run takes. See docs/measurements.md."""

from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast, calibrate_whole_budget, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.inputs import read_public_prompts
from hushtune.pipelines.preferences.recipes.tuned.clusters import fewest_raters
from hushtune.pipelines.preferences.settings import Settings

# The units, over the noise, that give half of the lead: for one vote each on a subtle taste, and for several
# votes each on a plain one.
_HALF_SUBTLE, _HALF_PLAIN = 70, 4
# Of the default embedder's features.
_WIDTH = 403


def forecast_quality(settings: Settings, units: int) -> Forecast:
    signal = units * (1 - (settings.data.holdout or 0)) / calibrate_whole_budget(settings.privacy)
    low, high = (signal / (signal + half) for half in (_HALF_SUBTLE, _HALF_PLAIN))
    outlook = rate_outlook(signal, weak=10, useful=100, good=450)
    text = (
        f"The reward gets {low:.0%} to {high:.0%} of the way from chance to what unlimited votes would give."
    )
    if outlook == "hopeless":
        text = "The reward is mostly noise, and the report cannot tell whether it works."
    elif settings.reward.recipe == "paper":
        outlook, text = "untested", "The paper recipe was at chance on real votes, at any size and epsilon."
    elif settings.clusters_raters:
        sigma = budget.plan_events(settings)["pca"][-1].noise_multiplier
        can_cluster = units >= 1.6 * fewest_raters(sigma, _WIDTH)
        text += " Opposed tastes can be told apart." if can_cluster else " Expect one shared taste."
    return Forecast("preferences", units, settings.privacy.epsilon, outlook, text, {"lead_kept": [low, high]})


def estimate_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    options, given = settings.candidates, read_public_prompts(settings, root)
    count = len(given.tuning) + len(given.judging) + settings.prompts.count * bool(settings.data.about)
    taken = min(count, settings.prompts.count) if settings.topics.share or settings.data.about else count
    tuning, judging = (
        min(0.8 * taken, options.max_prompts or taken),
        min(taken / 5, settings.judge.max_prompts or taken),
    )
    # Seconds for a thousand short texts, and for a token of a reply.
    embed = hub.estimate_work_per_token(settings.embed.model, root) / 2
    tune = hub.estimate_work_per_token(settings.align.model, root) / 25_000
    write = hub.estimate_work_per_token(options.model, root) / 25_000 if options.backend == "local" else 0.002
    tokens = options.per_prompt * options.max_tokens
    rounds = Duration(settings.align.rounds * tune * (4_000 + 1.2 * tuning * tokens))
    return {
        "embed": Duration(10, 12 * embed),
        "embed_prompts": Duration(0, embed),
        "prompts": Duration(
            write * 15_000 * bool(settings.data.about) + embed * count / 1000 * (count > taken)
        ),
        "candidates": Duration(write * tuning * tokens),
        "pairs": Duration(5 + embed * tuning * options.per_prompt / 250),
        "align": rounds,
        "control": rounds,
        "finetune": Duration(10, settings.finetune.epochs * tune * 1000 * settings.finetune.max_tokens),
        "judge": Duration(10 + 4 * tune * judging * settings.judge.max_tokens),
        "report": Duration(10 + 2_000 * tune),
    }
