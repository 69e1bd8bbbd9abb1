"""Both sides of the release stages that speed.py compares, on made-up embeddings."""

import json
import threading
import time
import warnings
from pathlib import Path

import numpy as np

from hushtune.base.formats import map_arrays
from hushtune.pipelines.preferences.benchmark import trials
from hushtune.privacy.blocks import make_slices
from hushtune.privacy.noise import Noise

WIDTH, VOTES_PER_RATER = 1024, 20
CASES = (("paper", "record"), ("tuned", "record"), ("tuned", "user"))
OPACUS_STEPS = 10_000


def write_embeddings(path: Path, count: int) -> None:
    """As the vault stores them, and too many to hold. The raters are of two clusters."""
    rng, size = np.random.default_rng(0), count * WIDTH * 4
    entry = {"dtype": "F32", "shape": [count, WIDTH], "data_offsets": [0, size]}
    header, raters = json.dumps({"differences": entry}).encode().ljust(128), _raters(count)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for block in make_slices(count, 2**14):
            rows = (rng.random((len(raters[block]), WIDTH), np.float32) - 0.5) / 10
            rows[:, 0] += np.where(raters[block] % 5 < 3, 0.1, -0.1)
            rows.tofile(file)


def stages(path: Path, recipe: str, unit: str) -> tuple[float, int]:
    """Seconds for pca, cluster and reward with the real noise, and the most memory that they allocated."""
    settings = trials.build_trial_settings({"reward.recipe": recipe, "privacy.unit": unit})
    count = len(map_arrays(path)["differences"])
    units = _raters(count) if unit == "user" else np.arange(count)
    others = {
        "units": units,
        "angles": np.random.default_rng(0).uniform(-0.5, 0.5, count),
        "calibrating": units % 7 == 0,
        "lengths": np.ones((len(units), 2), np.int64),
    }
    # This finds the noise scales, which the peer is simply given, and loads the compiled loop.
    trials.draw_releases(
        settings, {name: rows[:100] for name, rows in (map_arrays(path) | others).items()}, Noise()
    )
    peak, done, start = [0], threading.Event(), time.perf_counter()
    threading.Thread(target=_watch_memory, args=(peak, done), daemon=True).start()
    trials.draw_releases(settings, map_arrays(path) | others, Noise())
    done.set()
    return time.perf_counter() - start, peak[0]


def opacus_loop(count: int) -> float:
    """Seconds for the paper's rewards alone: 5 clusters in 20 dimensions, at batch 4 for 4 epochs.

    Every step costs the same, so `OPACUS_STEPS` are timed and scaled up.
    """
    import torch
    from opacus import PrivacyEngine

    warnings.simplefilter("ignore")
    model = torch.nn.Linear(20, 1, bias=False)
    loader = torch.utils.data.DataLoader(
        torch.utils.data.TensorDataset(torch.randn(count // 5, 20)), batch_size=4
    )
    model, optimizer, loader = PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
        data_loader=loader,
        noise_multiplier=0.6,
        max_grad_norm=1.0,
    )
    batches, start = (batch for _ in range(4) for (batch,) in loader), time.perf_counter()
    for _, batch in zip(range(OPACUS_STEPS), batches, strict=False):
        optimizer.zero_grad()
        torch.nn.functional.softplus(-model(batch)).mean().backward()
        optimizer.step()
    return (time.perf_counter() - start) * count / OPACUS_STEPS


def _raters(count: int) -> np.ndarray:
    return np.random.default_rng(1).integers(count // VOTES_PER_RATER, size=count)


def _watch_memory(peak: list[int], done: threading.Event) -> None:
    """The whole process's, but not the file's pages, which the system can drop at any time."""
    while not done.wait(0.02):
        (line,) = (
            line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon")
        )
        peak[0] = max(peak[0], 1024 * int(line.split()[1]))
