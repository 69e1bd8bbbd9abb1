"""Small tables, and sites that hold them."""

import csv
import random

import numpy as np
from helpers import NAME, Site

import hushtune
from hushtune.base.formats import read_arrays
from hushtune.base.settings import set_value, validate
from hushtune.engine.jobs import SiteJob
from hushtune.pipelines.tables.marginals.measurements import MeasurementSet
from hushtune.pipelines.tables.recipes.choice import choose_recipe
from hushtune.pipelines.tables.settings import Settings
from hushtune.privacy.events import AllowanceEvent
from hushtune.privacy.mechanisms.allowance import Allowance
from hushtune.privacy.noise import Noise
from hushtune.sites.links import InProcessLink
from hushtune.sites.roster import Sites
from hushtune.sites.site import Site as LocalSite

SCHEMA = {
    "age": {"type": "integer", "min": 20, "max": 79, "bins": 3},
    "ward": {"type": "category", "values": ["east", "west"], "missing": True},
    "coin": {"type": "category", "values": [0, 1]},
    "ill": {"type": "category", "values": ["no", "yes"]},
}
SMALL = {
    "data.name": NAME,
    "data.private": "private/rows.csv",
    "data.schema": SCHEMA,
    "data.target": "ill",
    "data.public_test": None,
    "federation.rounds": 3,
    "fit.steps": 500,
}
ACROSS_SITES = {"data.private": "private/sites", "marginals.method": "flaim"}


def stays(count, seed=0):
    """The old are ill, and nothing else is related."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        age = rng.randrange(20, 80)
        ill = (age >= 60) != (rng.random() < 0.1)
        ward = rng.choice(["east", "west", "west", ""])
        rows.append({"age": str(age), "ward": ward, "coin": rng.choice("01"), "ill": "yes" if ill else "no"})
    return rows


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def table_site(folder):
    site = Site(hushtune.init(folder / "workspace", pipeline="tables"), folder / "vault")
    site.set(SMALL)
    write_csv(site.root / "private/rows.csv", stays(3000))
    for number, name in enumerate(["north", "south", "west"], 1):
        write_csv(site.root / f"private/sites/{name}.csv", stays(1000, number))
    return site


def released(site):
    return MeasurementSet.from_arrays(read_arrays(site.root / "out/releases/marginals.safetensors"))


def seeded(seed=0):
    return Noise(np.random.default_rng(seed).bytes)


def allowance(multiplier=1.0, seed=0, threshold_delta=0.0):
    return Allowance(AllowanceEvent("test", multiplier, threshold_delta=threshold_delta), seeded(seed))


def settings_with(changes):
    params = {"privacy": {"epsilon": 1}}
    for key, value in (SMALL | changes).items():
        set_value(params, key, value)
    return validate(Settings, params)


def find_stage(settings, name):
    """Return the stage of that name, as the recipe that the settings select defines it."""
    return next(stage for stage in choose_recipe(settings).stages(settings) if stage.name == name)


class Sitting:
    """Sites in this process, on a link that can be made to fail."""

    def __init__(self, parts, changes=None):
        settings = settings_with(ACROSS_SITES | (changes or {}))
        self.settings, self.parts = settings.with_sorted_schema(settings.data.schema), parts
        self.stores = {name: {"secret": name.encode() * 32} for name in parts}
        self.is_lost = lambda name, request: False
        self.heard, self._starts = [], 0
        self.restart()

    def restart(self):
        self._starts += 1

        def worker(records):
            return find_stage(self.settings, "marginals").at_sites.worker(SiteJob(self.settings, records))

        self.sites = {
            name: LocalSite(rows.copy, worker, self.stores[name], noise=seeded([self._starts, number]))
            for number, (name, rows) in enumerate(self.parts.items())
        }

    def exchange(self, requests):
        """A lost reply was made and stored all the same."""
        replies = InProcessLink(self.sites).exchange(requests)
        replies = {name: reply for name, reply in replies.items() if not self.is_lost(name, requests[name])}
        self.heard += replies.items()
        return replies

    def begin(self, multiplier=1.0, **terms):
        snapshots = Sites(list(self.parts), InProcessLink(self.sites)).identify()
        return Sites(list(self.parts), self, "run").begin(snapshots, allowance(multiplier), **terms)
