"""Prompts for the user's domain: the topics release, picking from a pool, and writing from a description."""

import json

import numpy as np
import pytest
from helpers import PROMPTS, charged, computed, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from mock_judge import mock_judge
from privacy_helpers import a_user
from ruamel.yaml import YAML

import hushtune
from hushtune.engine.jobs import ReleaseJob
from hushtune.pipelines.preferences import budget
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.pipelines.preferences.settings import SMALL_CHAT_MODEL
from hushtune.pipelines.preferences.topics import private, selection
from hushtune.privacy.accounting import compute_epsilon

DISHES = ["rice", "pasta", "lentils", "fish", "eggs", "soup"]
COOKING = [f"How long should I cook {dish} for dinner?" for dish in DISHES]
OTHERS = [f"Who won the {year} {sport} final?" for year in range(1990, 2002) for sport in ("tennis", "chess")]


def prompts_in(site):
    return [
        json.loads(line)["prompt"]
        for line in (site.root / "out/prompts/prompts.jsonl").read_text().splitlines()
    ]


class Exact:
    event = budget.plan_events(trials.build_trial_settings({"topics.share": 0.1}))["topics"][0]

    def add_noise(self, total, l2_sensitivity):
        self.moved = total / l2_sensitivity
        return total


@given(users=st.lists(a_user(), min_size=2, max_size=4))
def test_no_unit_moves_the_topics_past_their_sensitivity(users):
    sums = []
    for some in (users, users[1:]):
        embedded = {
            "vectors": np.concatenate(some),
            "units": np.repeat(range(len(some)), list(map(len, some))),
        }
        private.release_mean_prompt(
            ReleaseJob(None, {"embed_prompts": embedded}, {"topics": (mechanism := Exact())})
        )
        sums.append(mechanism.moved)
    assert np.linalg.norm(sums[0] - sums[1]) <= 1 + 1e-9


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
def test_the_topics_take_their_share_of_the_same_epsilon(recipe):
    events = budget.plan_events(trials.build_trial_settings({"topics.share": 0.1, "reward.recipe": recipe}))
    assert 1.99 < compute_epsilon([event for some in events.values() for event in some], 1e-6) <= 2
    assert compute_epsilon(events["topics"], 1e-6) == pytest.approx(0.576, abs=0.001)


def test_noise_alone_picks_nothing():
    rng = np.random.default_rng(0)
    pool = rng.normal(size=(500, 100)) / 10
    released = {"total": 7 * rng.normal(size=100), "noisy_count": np.array([200.0]), "sigma": np.array([7.0])}
    assert selection.rank_by_topic(pool, released) is None
    released["total"] += 200 * pool[7]
    assert selection.rank_by_topic(pool, released)[0] == 7


def test_the_topics_pick_from_any_pool_for_one_charge(site, command, seeded_noise):
    asked = [f"How long should I {verb} {dish}?" for verb in ("boil", "fry", "bake") for dish in DISHES]
    rows = [
        {"user_id": n, "prompt": asked[n % len(asked)], "chosen": "Gladly!", "rejected": "No."}
        for n in range(600)
    ]
    write_jsonl(site.private, rows)
    write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": prompt} for prompt in OTHERS + COOKING])
    site.set({"topics.share": 0.3, "prompts.count": 6, "privacy.epsilon": 8})
    command("run", "--spend", "--until", "prompts")
    assert sorted(prompts_in(site)) == sorted(COOKING)

    write_jsonl(site.root / "data/prompts.jsonl", [{"prompt": prompt} for prompt in OTHERS[:9] + COOKING[:4]])
    site.set({"prompts.count": 4})
    command("approve", "--inputs")
    assert computed(command("run", "--until", "prompts")) == ["prompts"] and charged() == 8
    assert sorted(prompts_in(site)) == sorted(COOKING[:4])
    command("run", "--until", "pairs")
    hushtune.export(site.root.parent / "pairs")
    assert {r["stage"] for r in site.json("../pairs/privacy.json")["releases"]} == {
        "pca",
        "cluster",
        "reward",
        "topics",
    }


def test_a_workspace_that_has_paid_is_not_asked_for_topics_and_can_add_them(finished, command):
    params = YAML().load(finished.root / "params.yaml")
    del params["topics"]
    YAML().dump(params, finished.root / "params.yaml")
    hushtune.upgrade()
    assert hushtune.plan().epsilon == 0
    assert hushtune.plan(overrides={"topics.share": 0.1}).epsilon == pytest.approx(0.577, abs=0.001)


def test_a_local_model_writes_prompts_from_the_description_at_no_charge(site, command, no_noise):
    site.set({"data.about": "care of houseplants", "prompts.count": 4})
    command("approve", "--inputs")
    command("run", "--until", "prompts")
    written = prompts_in(site)
    assert len(set(written)) == 4 and not set(written) & set(PROMPTS)
    assert all(prompt.startswith(("How", "What", "Why", "Can", "Is it", "Where")) for prompt in written)


@pytest.mark.full
def test_a_real_model_keeps_to_the_description(site, command, no_noise):
    site.set({"data.about": "care of houseplants", "prompts.count": 8, "candidates.model": SMALL_CHAT_MODEL})
    command("approve", "--inputs")
    command("run", "--until", "prompts")
    assert "plant" in " ".join(prompts_in(site))


def test_a_served_model_writes_them_and_the_candidates_answer_them(site, command):
    with mock_judge() as server:
        server.answer = lambda asked: f'Here is one:\n"Why is fern {len(server.requests)} so pale? Thanks."'
        site.set({"candidates.backend": "compatible", "candidates.url": server.url, "compute.requests": 1})
        site.set({"data.about": "care of houseplants", "prompts.count": 5})
        command("approve", "--inputs")
        command("run", "--until", "candidates")
    assert all(prompt.startswith("Why is fern") and prompt.endswith("pale?") for prompt in prompts_in(site))
    assert "care of houseplants" in server.requests[0]["messages"][0]["content"]
    assert server.requests[-1]["messages"][0]["content"] in prompts_in(site)


def test_written_prompts_replace_the_samples_and_join_the_users_own(site, command):
    with mock_judge() as server:
        site.set({"candidates.backend": "compatible", "candidates.url": server.url, "compute.requests": 1})
        site.set({"data.about": "care of houseplants", "prompts.count": 9, "topics.share": None})
        # Too few to fill the count.
        server.answer = lambda asked: f"Why is fern {len(server.requests) % 3} so pale?"
        command("approve", "--inputs")
        command("run", "--until", "prompts")
        assert set(prompts_in(site)) & set(PROMPTS)
        site.set({"data.prompts": "data/sample_prompts.jsonl"})
        command("run", "--until", "prompts")
    assert len(prompts_in(site)) == 3 and all("fern" in prompt for prompt in prompts_in(site))
