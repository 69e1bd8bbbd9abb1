"""Writes the simulated documents beside this file. To run it: python data/make_sample_documents.py"""

import json
import random
from pathlib import Path

SLOTS = {
    "boat": ["Grey Petrel", "Sandpiper", "North Wren", "Kittiwake", "Red Tern"],
    "port": ["Ashquay", "Brindle Point", "Coldharbour Steps", "Dunlin Bay", "Eelmouth"],
    "part": ["bilge pump", "bow thruster", "stern ramp", "fuel filter", "anchor winch", "radar mast"],
    "day": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"],
    "wind": ["north", "south-west", "east", "north-west"],
    "number": ["two", "three", "four", "six", "nine", "twelve"],
}
SOURCES = {
    ("notices", "CC0-1.0"): [
        "The crossing to {port} is closed on {day} for dredging.",
        "A new buoy marks the shoal off {port}.",
        "Expect a strong wind from the {wind} for {number} hours.",
        "Boats must keep to {number} knots inside the harbour wall.",
        "The light at {port} is out of order until {day}.",
    ],
    ("manuals", "MIT"): [
        "Switch off the {part} before you open its cover.",
        "Grease the {part} every {number} weeks.",
        "On the {boat} the spare fuses are under the chart table.",
        "If the alarm sounds twice, reset the {part} from the bridge.",
        "Write each test in the blue book.",
    ],
    ("guide", "CC-BY-4.0"): [
        "The walk from {port} to the lighthouse takes {number} hours.",
        "Seals rest on the rocks when the wind is from the {wind}.",
        "The market at {port} opens on {day} morning.",
        "Sit on the upper deck of the {boat} for the best view.",
        "Bicycles travel free outside the summer.",
    ],
    ("incidents", "all rights reserved"): [
        "The {boat} lost power near {port} because the {part} had seized.",
        "The crew moved {number} passengers to the forward saloon.",
        "The insurer was told on {day}, and has not yet replied.",
        "The inspector found salt water in the {part}.",
        "The {boat} returned to service after {number} days.",
    ],
}


def files() -> dict[str, str]:
    rng, rows = random.Random(0), []
    for (source, licence), sentences in SOURCES.items():
        for number in range(1, 21):
            drawn = (
                s.format(**{n: rng.choice(v) for n, v in SLOTS.items()}) for s in rng.sample(sentences, 3)
            )
            rows.append(
                {"id": f"{source}-{number}", "text": " ".join(drawn), "source": source, "licence": licence}
            )
    return {"sample_documents.jsonl": "".join(f"{json.dumps(row)}\n" for row in rows)}


if __name__ == "__main__":
    for name, text in files().items():
        Path(__file__).with_name(name).write_text(text)
