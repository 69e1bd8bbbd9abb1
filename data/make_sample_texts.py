"""Writes the simulated messages beside this file. Run it from anywhere: python data/make_sample_texts.py

A sample's budget accepts only the digests in `hushtune.pipelines.text.pipeline`. After a change here, add the
new digests there and keep the old ones.
"""

import json
import random
from pathlib import Path

OPENINGS = ["", "", "", "Hello, ", "Hi, ", "Sorry to bother you, but ", "Good morning, "]
SLOTS = {
    "day": ["Monday", "Tuesday", "Friday", "next week", "tomorrow", "the weekend"],
    "who": ["the doctor", "the nurse", "my GP", "a specialist"],
    "drug": ["inhaler", "tablets", "insulin", "blood pressure pills", "antibiotics", "eye drops"],
    "test": ["blood test", "scan", "X-ray", "urine sample", "biopsy", "swab"],
    "sum": ["$40", "$85", "$120", "$300"],
}
MESSAGES = {
    "appointments": [
        "can I see {who} before {day}?",
        "I need to move my visit with {who} to {day}.",
        "is there a free slot with {who} this month?",
        "please cancel my appointment, I cannot come until {day}.",
        "what time am I booked in with {who}?",
    ],
    "prescriptions": [
        "I have run out of my {drug}, can I get a refill?",
        "could you send my {drug} to the pharmacy by {day}?",
        "how often should I take the {drug}?",
        "my prescription for {drug} has expired.",
        "can {who} change the dose of my {drug}?",
    ],
    "test_results": [
        "has my {test} come back yet?",
        "I cannot find the results of my {test} online.",
        "can {who} explain what my {test} showed?",
        "will the lab have finished my {test} by {day}?",
        "was my {test} normal?",
    ],
    "billing": [
        "why was I charged {sum} for seeing {who}?",
        "does my insurance cover the {test}?",
        "can I pay the {sum} bill in parts?",
        "I paid {sum} twice, and I would like a refund.",
        "please send me an invoice for the {sum}.",
    ],
}


def message(rng: random.Random) -> dict[str, str]:
    label = rng.choices(list(MESSAGES), [4, 3, 2, 2])[0]
    text = rng.choice(OPENINGS) + rng.choice(MESSAGES[label])
    text = text.format(**{slot: rng.choice(words) for slot, words in SLOTS.items()})
    return {"text": text[0].upper() + text[1:], "label": label}


def files() -> dict[str, str]:
    rng = random.Random(0)
    private = [{**message(rng), "user_id": f"patient-{rng.randrange(500):03}"} for _ in range(800)]
    tables = {"sample_texts.jsonl": private, "sample_texts_test.jsonl": [message(rng) for _ in range(200)]}
    return {name: "".join(f"{json.dumps(row)}\n" for row in rows) for name, rows in tables.items()}


if __name__ == "__main__":
    for name, content in files().items():
        Path(__file__).with_name(name).write_text(content)
