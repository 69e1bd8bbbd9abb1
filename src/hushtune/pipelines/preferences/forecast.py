"""What so many raters or votes can buy, and how long a run takes. See docs/measurements.md."""

from pathlib import Path
from typing import TYPE_CHECKING

from hushtune.engine.forecast import Duration, Forecast, rate_outlook
from hushtune.models import hub
from hushtune.pipelines.preferences.contrasts.written import flatten_contrasts, read_written_contrasts
from hushtune.pipelines.preferences.feature_models import has_reader, name_encoder
from hushtune.pipelines.preferences.inputs import read_public_prompts
from hushtune.pipelines.preferences.recipes.registry import choose_recipe
from hushtune.pipelines.preferences.settings import Settings
from hushtune.privacy.accounting import calibrate_whole_budget
from hushtune.readers.layouts.prompts import count_held_out

if TYPE_CHECKING:
    from hushtune.models.reader_trial import ReaderCost

# The units, over the noise, that give half of the lead: for one vote each on a subtle taste, and for several
# votes each on a plain one.
_HALF_SUBTLE, _HALF_PLAIN = 70, 4
# The tokens that a reader reads for a typical private pair, for a public prompt, and for all the contrasts.
_PAIR_TOKENS, _PROMPT_TOKENS, _CONTRAST_TOKENS = 250, 25, 100_000
_TRIAL_CONTRASTS = 16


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
    tuning = min(taken - count_held_out(taken), options.max_prompts or taken)
    judging = min(count_held_out(taken), settings.judge.max_prompts or taken)
    # Seconds for a thousand short texts, and for a token of a reply.
    embed = hub.estimate_work_per_token(name_encoder(settings.embed, root), root) / 2
    tune = hub.estimate_work_per_token(settings.align.model, root) / 25_000
    write = hub.estimate_work_per_token(options.model, root) / 25_000 if options.backend == "local" else 0.002
    tokens = options.per_prompt * options.max_tokens
    cost = _measure_reader(settings, root)
    read = 1 / cost.tokens_per_second if cost else 0.0
    scoring = read * tuning * (_PROMPT_TOKENS + tokens)
    control = settings.align.rounds * tune * (4_000 + 1.2 * tuning * tokens)
    writing_prompts = write * 15_000 if settings.data.about else 0.0
    picking_prompts = embed * pool / 1000 if pool > taken else 0.0
    return {
        "embed": Duration(10 + read * _CONTRAST_TOKENS, 12 * embed + read * 1000 * _PAIR_TOKENS),
        "embed_prompts": Duration(0, embed),
        "prompts": Duration(writing_prompts + picking_prompts),
        "candidates": Duration(write * tuning * tokens),
        "pairs": Duration(5 + scoring + embed * tuning * options.per_prompt / 250),
        "align": Duration(control + (settings.align.rounds - 1) * scoring),
        "control": Duration(control),
        "finetune": Duration(10, settings.finetune.epochs * tune * 1000 * settings.finetune.max_tokens),
        "judge": Duration(10 + 4 * tune * judging * settings.judge.max_tokens),
        "report": Duration(10 + 2_000 * tune + read * _CONTRAST_TOKENS),
    }


def describe_reader_needs(settings: Settings, root: Path) -> list[str]:
    """Return a sentence on the reader's speed and memory on this machine, if there is a reader."""
    if not (cost := _measure_reader(settings, root)):
        return []
    return [
        f"In a short trial here, {settings.embed.model} read {cost.tokens_per_second:,.0f} tokens a second, "
        f"and it needs about {cost.memory / 1e9:.1f} GB of memory. The times above take that speed, and "
        f"{_PAIR_TOKENS} tokens for a record."
    ]


def _measure_reader(settings: Settings, root: Path) -> "ReaderCost | None":
    """Time the reader on a few public contrasts. Return None if `embed.model` is no reader."""
    if not has_reader(settings.embed, root):
        return None
    from hushtune.models.reader_trial import measure_reader

    folder = hub.fetch_config_folder(settings.embed.model, root)
    contrasts = read_written_contrasts()
    some = contrasts[:: len(contrasts) // _TRIAL_CONTRASTS]
    return measure_reader(
        folder, hub.is_classifier(folder), tuple(zip(*flatten_contrasts(some), strict=True))
    )
