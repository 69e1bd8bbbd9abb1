"""Writes the simulated sites beside this file. Run it from anywhere: python data/make_sample_sites.py

A sample's budget accepts only the digests in `hushtune.pipelines.federate.pipeline`. After a change here, add
the new digests there and keep the old ones.
"""

import json
import random
from pathlib import Path

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
# For each topic: a sentence, the question that its last slot answers, that slot's words, and a summary.
DOMAINS = {
    "clinic": {
        "appointments": (
            "The patient is booked in on {day} to see the {}.",
            "Who will see the patient?",
            ["nurse", "surgeon", "dentist", "midwife"],
            "Visit to the {} on {day}.",
        ),
        "billing": (
            "On {day} the patient was sent a bill for the {}.",
            "What is the bill for?",
            ["scan", "blood test", "operation", "vaccine"],
            "Bill for the {} on {day}.",
        ),
        "prescriptions": (
            "The doctor prescribed more {} for the patient on {day}.",
            "What did the doctor prescribe?",
            ["insulin", "tablets", "antibiotics", "cream"],
            "More {} from {day}.",
        ),
    },
    "ferry": {
        "cargo": (
            "At the quay on {day} the crew loaded the ferry with {}.",
            "What did the crew load?",
            ["timber", "sheep", "coal", "mail"],
            "Cargo of {} on {day}.",
        ),
        "repairs": (
            "The engineer of the ferry had to mend the {} on {day}.",
            "What did the engineer mend?",
            ["pump", "ramp", "radar", "anchor"],
            "Repair of the {} on {day}.",
        ),
        "weather": (
            "The ferry stayed in the harbour on {day} because of {}.",
            "Why did the ferry stay?",
            ["fog", "ice", "wind", "high waves"],
            "Delay by {} on {day}.",
        ),
    },
}
ASIDES = {
    "clinic": ["The clinic was busy.", "The patient feels well.", "The ward has the notes."],
    "ferry": ["The tide was low.", "The captain signed the log.", "The deck is clean."],
}
TASKS = {
    "topics": ("text", "label"),
    "answers": ("text", "question", "answer"),
    "summaries": ("text", "summary"),
}


def row(domain: str, rng: random.Random) -> dict[str, str]:
    label, (sentence, question, words, summary) = rng.choice(list(DOMAINS[domain].items()))
    word, day = rng.choice(words), rng.choice(DAYS)
    sentences = [sentence.format(word, day=day), rng.choice(ASIDES[domain])]
    rng.shuffle(sentences)
    outputs = {"label": label, "question": question, "answer": word, "summary": summary.format(word, day=day)}
    return {"text": " ".join(sentences), **outputs}


def files() -> dict[str, str]:
    rng, written = random.Random(0), {}
    for domain in DOMAINS:
        for task, fields in TASKS.items():
            for end, count in (("", 160), ("-test", 40)):
                rows = (row(domain, rng) for _ in range(count))
                lines = (json.dumps({field: each[field] for field in fields}) for each in rows)
                written[f"sample_sites/{domain}-{task}{end}.jsonl"] = "".join(f"{line}\n" for line in lines)
    return written


if __name__ == "__main__":
    (Path(__file__).parent / "sample_sites").mkdir(exist_ok=True)
    for name, content in files().items():
        (Path(__file__).parent / name).write_text(content)
