"""The forecast against real releases on 100 to 5,000 units, at the default epsilon.

    python benchmarks/forecast.py DATA CACHE [--plot docs/images/forecast.png]

CACHE keeps the embeddings and each pipeline's results. Preferences are tested on the fifth that is set aside.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

import adult
import numpy as np
from splits import conversations, debates, fetch_quick_models

from hushtune.base.cache import Cache
from hushtune.base.formats import array_to_json, encode_arrays, read_arrays
from hushtune.base.settings import validate
from hushtune.engine.jobs import ReleaseJob, draw_without_storing
from hushtune.models import hub
from hushtune.pipelines.preferences import forecast as for_preferences
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.benchmark.sweep import compute_benchmark_features
from hushtune.pipelines.tables.cells.reading import read_table
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet
from hushtune.pipelines.tables.recipes.aim import private as table_releases
from hushtune.pipelines.tables.recipes.aim.recipe import AIM
from hushtune.pipelines.text.generators import LocalGenerator
from hushtune.pipelines.text.points import QuantizedEmbedder
from hushtune.pipelines.text.recipes.wasp import forecast as for_text
from hushtune.pipelines.text.recipes.wasp import private as text_releases
from hushtune.pipelines.text.recipes.wasp.evolution import run_voting_rounds
from hushtune.pipelines.text.records import read_texts
from hushtune.pipelines.text.settings import Data
from hushtune.pipelines.text.settings import Settings as TextSettings
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.noise import Noise

SIZES, DRAWS = (100, 300, 1000, 3000, 5000), 10
SETS = {
    "HH helpful": (conversations, "hh_helpful.jsonl.gz"),
    "HH harmless": (conversations, "hh_harmless.jsonl.gz"),
    "UKP votes": (debates, "ukp_votes.parquet"),
}


def preference_settings(unit: str = "record") -> object:
    return trials.build_trial_settings({"privacy.unit": unit, "topics.share": 0.1})


def lead(settings: object, features: dict, rows: np.ndarray, aside: np.ndarray, noisy: bool = True) -> float:
    some = {name: values[rows | aside] for name, values in features.items()}
    return trials.score_held_out(settings, some, aside[rows | aside], noisy)[:, 0].mean() - 0.5


def preferences(data: Path, cache: Path) -> dict:
    """The lead over chance, as a share of that from all the votes without noise."""
    found = {}
    for name, (read, file) in SETS.items():
        votes = read(data / "preferences" / file)
        if not (path := cache / f"tuned {name}.safetensors").exists():
            path.write_bytes(
                encode_arrays(compute_benchmark_features("tuned", votes.pairs, fetch_quick_models()))
            )
        features, settings, rng = read_arrays(path), preference_settings(votes.unit), np.random.default_rng(0)
        units, whole = (
            np.unique(features["units"][~votes.aside]),
            lead(settings, features, ~votes.aside, votes.aside, False),
        )
        sizes = sorted({min(size, len(units)) for size in SIZES})
        samples = [
            [np.isin(features["units"], rng.permutation(units)[:size]) for _ in range(DRAWS)]
            for size in sizes
        ]
        found[name] = (
            sizes,
            [
                np.mean([lead(settings, features, rows & ~votes.aside, votes.aside) for rows in some]) / whole
                for some in samples
            ],
        )
    return found


def table_settings(schema: bool) -> object:
    changes = {"privacy.epsilon": 2, "marginals.workload": None}
    return adult.settings_with(changes if schema else changes | {"data.schema": None}, 0)


def tables(data: Path, cache: Path) -> dict:
    """The error in the shares of categories above 5%, and the share of the commonest value that was lost."""
    whole, errors, lost = read_table(data / "tables/adult_train.csv.gz", list(adult.SCHEMA)), [], []
    names = [name for name, column in adult.SCHEMA.items() if column.type == "category"]
    for size in SIZES:
        rows = random.Random(size + 1).sample(whole, size)
        made = adult.synthetic(
            MeasurementSet.from_arrays(adult.central(table_settings(True), rows)), 0, 20_000
        )
        real, ours = (Counter((name, row[name]) for row in some for name in names) for some in (rows, made))
        errors.append(
            np.sqrt(
                np.mean(
                    [
                        (n / size - ours[value] / len(made)) ** 2
                        for value, n in real.items()
                        if n > size / 20 and value[1] != "?"
                    ]
                )
            )
        )
        job = ReleaseJob(table_settings(False), {}, {}, rows)
        schema = array_to_json(adult.released("schema", table_releases.release_schema, job)["schema"])
        lost.append(
            max(n for (name, text), n in real.items() if text not in schema[name].get("values", ())) / size
        )
    return {"error": (SIZES, errors), "lost": (SIZES, lost)}


def text_settings(labels: list[str]) -> TextSettings:
    data = {
        "name": "banking",
        "private": "none",
        "labels": labels,
        "about": "a customer's question to a bank",
    }
    params = {
        "recipe": "wasp",
        "data": data,
        "privacy": {"epsilon": 4},
        "generators": ["google/flan-t5-small"],
        "generate": {"max_tokens": 20},
    }
    return validate(TextSettings, params | {"prompts": {"shown": 2, "per_label": 2}})


def text(data: Path, cache: Path) -> dict:
    """The last round's exact votes over their noise, for the 40 commonest intents of Banking77."""
    texts = read_texts(
        data / "text/banking77_train.jsonl.gz", Data(name="banking", private="none", labels=["any"])
    )
    settings = text_settings([name for name, _ in Counter(text["label"] for text in texts).most_common(40)])
    place, ratios = QuantizedEmbedder(settings, hub.fetch(settings.embed.model, Path())).embed_records, []
    writers = [
        LocalGenerator(each.model, hub.fetch(each.model, Path()), Cache(cache))
        for each in settings.generators
    ]
    for size in SIZES[::2]:
        voters = place(random.Random(size).sample([t for t in texts if t["label"] in settings.labels], size))
        voting = text_releases.CentralVoters(
            voters,
            settings.votes,
            Allowance(text_releases.calibrate_release_events(settings)["votes"][0], Noise()),
        )
        rounds = run_voting_rounds(settings, writers, place, voting, draw_without_storing)
        pool = place([text for played in rounds for text in played.texts])
        near = text_releases.tally_votes(voters, pool, settings.votes).total[: len(pool.labels)]
        ratios.append(np.sqrt(np.mean(near**2)) / rounds[-1].tally.sigma)
    return {"Banking77": (SIZES[::2], ratios)}


def plot(found: dict, path: Path) -> None:
    from matplotlib.figure import Figure

    figure, sizes = Figure(figsize=(9, 6.2), layout="constrained"), np.geomspace(80, 6000).round()
    (reward, votes), (error, lost) = figure.subplots(2, 2)

    def curve(forecast: object, settings: object, name: str) -> np.ndarray:
        return np.array([forecast(settings, size).figures[name] for size in sizes])

    grey = {"color": "#999", "label": "forecast"}
    reward.fill_between(
        sizes,
        *100 * curve(for_preferences.forecast_quality, preference_settings(), "lead_kept").T,
        alpha=0.3,
        **grey,
    )
    votes.plot(sizes, curve(for_text.forecast, text_settings(["any"]), "signal_to_noise"), **grey)
    error.plot(sizes, 100 * curve(AIM.forecast, table_settings(True), "share_error"), **grey)
    lost.plot(
        sizes,
        np.minimum(100 * curve(AIM.forecast, table_settings(False), "fewest_rows") / sizes, 100),
        **grey,
    )
    panels = (
        (reward, found["preferences"], 100, "preferences, ε 2: the reward's lead kept, %"),
        (votes, found["text"], 1, "text, ε 4: the votes over their noise"),
        (error, {"Adult": found["tables"]["error"]}, 100, "tables, ε 2: the error in a share, points"),
        (lost, {"Adult": found["tables"]["lost"]}, 100, "tables with no schema: the largest value lost, %"),
    )
    for axes, runs, scale, title in panels:
        for name, (units, values) in runs.items():
            axes.plot(units, scale * np.array(values), "o", label=name)
        axes.set(xscale="log", yscale="linear" if axes is reward else "log", xlabel="units")
        axes.set_title(title, fontsize=10)
        axes.set_xticks(SIZES[:-1], [f"{size:,}" for size in SIZES[:-1]])
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend(frameon=False, fontsize=9)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--plot", type=Path)
    arguments, results = parser.parse_args(), {}
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for measure in (tables, text, preferences):
        if not (kept := arguments.cache / f"forecast-{measure.__name__}.json").exists():
            kept.write_text(json.dumps(measure(arguments.data, arguments.cache)))
        results[measure.__name__] = json.loads(kept.read_text())
        print(measure.__name__, results[measure.__name__], flush=True)
    if arguments.plot:
        plot(results, arguments.plot)
