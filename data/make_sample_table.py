"""Writes the simulated table beside this file. Run it from anywhere: python data/make_sample_table.py

A sample's budget accepts only the digests in `hushtune.pipelines.tables.pipeline`. After a change here, add
the new digest there and keep the old ones.
"""

import datetime
import math
import random
from pathlib import Path

HEADER = "age,sex,smoker,bmi,ward,admitted,nights,readmitted"
NIGHTS = {"cardiology": 5, "maternity": 2, "oncology": 8, "respiratory": 6, "surgery": 3}


def stay(rng: random.Random) -> str:
    age, sex = int(rng.triangular(18, 98, 68)), rng.choice(["female", "male"])
    smoker = rng.choices(["never", "former", "current"], [50, age / 2, 25 if sex == "male" else 15])[0]
    bmi = min(max(rng.gauss(24 + age / 20, 4.5), 15), 49.9)
    weights = [
        age * bmi / 700,
        8 * (sex == "female" and age < 45),
        age / 40,
        4 if smoker == "current" else 1,
        3,
    ]
    ward = rng.choices(list(NIGHTS), weights)[0]
    nights = min(int(rng.gammavariate(2, NIGHTS[ward] / 2)), 30)
    risk = -5.2 + 0.045 * age + 0.13 * nights + 1.2 * (smoker == "current") + 1.1 * (ward == "oncology")
    readmitted = "yes" if rng.random() < 1 / (1 + math.exp(-risk)) else "no"
    told = [smoker if rng.random() > 0.06 else "", f"{bmi:.1f}" if rng.random() > 0.12 else ""]
    return ",".join(map(str, [age, sex, *told, ward, day(rng, ward), nights, readmitted]))


def day(rng: random.Random, ward: str) -> datetime.date:
    """The respiratory ward fills in winter."""
    while True:
        drawn = datetime.date(2023, 1, 1) + datetime.timedelta(rng.randrange(731))
        if ward != "respiratory" or drawn.month not in range(4, 10) or rng.random() < 0.3:
            return drawn


def files() -> dict[str, str]:
    rng = random.Random(0)
    sizes = {"sample_table.csv": 6000, "sample_table_test.csv": 1500}
    return {name: "\n".join([HEADER, *(stay(rng) for _ in range(size)), ""]) for name, size in sizes.items()}


if __name__ == "__main__":
    for name, text in files().items():
        (Path(__file__).parent / name).write_text(text)
