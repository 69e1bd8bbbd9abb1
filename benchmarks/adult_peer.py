"""dpmm's AIM, run by adult_speed.py in dpmm's own environment: python adult_peer.py JOB.json ROWS.npy

It replaces the coded rows in that file by synthetic ones, and prints the seconds that it took.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from dpmm.models.aim import AIMGM

job, path = json.loads(Path(sys.argv[1]).read_text()), sys.argv[2]
rows = pd.DataFrame(np.load(path).T, columns=list(job["domain"]))
start = time.perf_counter()
model = AIMGM(job["epsilon"], job["delta"], compress=False, domain=job["domain"], **job["options"])
model.generator.fit(rows, W=[(tuple(names), 1.0) for names in job["workload"]])
synthetic = model.generate(len(rows))
print(time.perf_counter() - start)
np.save(path, synthetic[list(rows)].to_numpy().T)
