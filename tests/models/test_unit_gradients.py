"""Per-unit DPO gradients in batches, as a GPU computes them."""

from pathlib import Path

import numpy as np
import torch

from hushtune.models import private_dpo

WORDS = ["the", "a", "you", "how", "to", "and", "it", "of"]


def test_a_units_gradient_does_not_depend_on_its_batch_mates(tiny_models, monkeypatch):
    # The learner batches on any device but the CPU. The model itself stays on the real device.
    monkeypatch.setattr(private_dpo, "best_device", lambda: torch.device("cuda"))
    learner = private_dpo.Learner(Path(tiny_models.chat), lora_rank=2, max_tokens=128, learning_rate=1e-3)
    learner.step(np.random.default_rng(0).normal(size=learner.size))
    units = [[{"prompt": "how", "chosen": "the " * 20, "rejected": f"it {word}"}] for word in WORDS]
    together = np.array(list(learner.unit_gradients(units)))
    assert len(np.unique(together, axis=0)) == len(units)
    for others in (slice(1, None), slice(None, None, -1), slice(-1, None)):
        assert np.array_equal(np.array(list(learner.unit_gradients(units[others]))), together[others])
