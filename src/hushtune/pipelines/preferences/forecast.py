"""What so many raters or votes can buy, and how long a run takes. See docs/measurements.md."""

from pathlib import Path

from hushtune.engine.forecast import Duration, Forecast, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.preferences.inputs import read_public_prompts
from hushtune.pipelines.preferences.recipes.registry import choose_recipe
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.accounting import calibrate_whole_budget

# The units, over the noise, that give half of the lead: for one vote each on a subtle taste, and for several
# votes each on a plain one.
_HALF_SUBTLE, _HALF_PLAIN = 70, 4


def forecast_quality(settings: Settings, units: int) -> Forecast:
    """Predict how good a reward this many privacy units can give, from the settings alone."""
    signal = (
        units
        * (1 - (settings.data.holdout or 0))
        / calibrate_whole_budget(settings.privacy.epsilon, settings.privacy.delta)
    )
    low, high = signal / (signal + _HALF_SUBTLE), signal / (signal + _HALF_PLAIN)
    outlook = rate_outlook(signal, weak=10, useful=100, good=450)
    epsilon, figures = settings.privacy.epsilon, {"lead_kept": [low, high]}
    if outlook == "hopeless":
        text = "The reward is mostly noise, and the report cannot tell whether it works."
        return Forecast("preferences", units, epsilon, outlook, text, figures)
    text = (
        f"The reward gets {low:.0%} to {high:.0%} of the way from chance to what unlimited votes would give."
    )
    general = Forecast("preferences", units, epsilon, outlook, text, figures)
    return choose_recipe(settings).refine_forecast(settings, general)


def estimate_durations(settings: Settings, root: Path) -> dict[str, Duration]:
    """Estimate how long each slow stage takes, from the models' sizes and the number of public prompts."""
    options, given = settings.candidates, read_public_prompts(settings, root)
    pool = len(given.tuning) + len(given.judging)
    if settings.data.about:
        pool += settings.prompts.count
    taken = min(pool, settings.prompts.count) if settings.topics.share or settings.data.about else pool
    tuning = min(0.8 * taken, options.max_prompts or taken)
    judging = min(taken / 5, settings.judge.max_prompts or taken)
    # Seconds for a thousand short texts, and for a token of a reply.
    embed = hub.estimate_work_per_token(settings.embed.model, root) / 2
    tune = hub.estimate_work_per_token(settings.align.model, root) / 25_000
    write = hub.estimate_work_per_token(options.model, root) / 25_000 if options.backend == "local" else 0.002
    tokens = options.per_prompt * options.max_tokens
    rounds = Duration(settings.align.rounds * tune * (4_000 + 1.2 * tuning * tokens))
    writing_prompts = write * 15_000 if settings.data.about else 0.0
    picking_prompts = embed * pool / 1000 if pool > taken else 0.0
    return {
        "embed": Duration(10, 12 * embed),
        "embed_prompts": Duration(0, embed),
        "prompts": Duration(writing_prompts + picking_prompts),
        "candidates": Duration(write * tuning * tokens),
        "pairs": Duration(5 + embed * tuning * options.per_prompt / 250),
        "align": rounds,
        "control": rounds,
        "finetune": Duration(10, settings.finetune.epochs * tune * 1000 * settings.finetune.max_tokens),
        "judge": Duration(10 + 4 * tune * judging * settings.judge.max_tokens),
        "report": Duration(10 + 2_000 * tune),
    }
