"""TRL's DPO loss, with each prompt read once for both of its replies."""

from typing import Any

import torch
from torch.func import functional_call
from torch.nn.functional import cross_entropy, logsigmoid
from torch.nn.utils.rnn import pad_sequence
from trl import DPOTrainer  # type: ignore[attr-defined]

from hushtune.models.chat import build_branching_mask

_PADDING, _PROMPT, _CHOSEN, _REJECTED = range(4)


class SharedPromptTrainer(DPOTrainer):
    """A DPO trainer that reads a pair as one row: the prompt, then both replies, which cannot see each other.

    It needs a model that takes any attention mask, and the default loss.
    """

    def __init__(self, model: Any, **options: Any) -> None:
        """Set up TRL's trainer, and copy the adapter's present weights as the reference."""
        super().__init__(model, **options)
        self._policy = model
        # Copied before a checkpoint is loaded, so that a resumed run has the same reference. Whether TRL
        # keeps a copy of its own, and where, changes with its version.
        self._reference_weights = {
            name: weight.detach().clone() for name, weight in model.named_parameters() if weight.requires_grad
        }

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """Return the mean DPO loss of a batch of pairs."""
        packed = _pack_pairs(
            inputs["input_ids"], inputs["attention_mask"].bool(), inputs["completion_mask"].bool()
        )
        with torch.no_grad():
            reference = _compute_margins(self._run_reference, *packed)
        return -logsigmoid(self.beta * (_compute_margins(model, *packed) - reference)).mean()

    def _run_reference(self, **inputs: Any) -> Any:
        """Run the model with the adapter's weights as they were when training began."""
        return functional_call(self._policy, self._reference_weights, kwargs=inputs)


def _pack_pairs(ids: torch.Tensor, is_real: torch.Tensor, is_reply: torch.Tensor) -> list[torch.Tensor]:
    """Repack TRL's batch, of chosen rows and then rejected rows, into one row for each pair.

    It returns four tensors: each token, its position, its part (prompt, chosen, rejected or padding), and the
    token that follows it. The prompt's last token stands at the head of both replies, since it predicts the
    first token of each.
    """
    rows = []
    for chosen, rejected in zip(*torch.arange(len(ids)).chunk(2), strict=True):
        shared = int((is_real[chosen] & ~is_reply[chosen]).sum()) - 1
        spans = [(chosen, _PROMPT, 0, shared)]
        spans += [
            (row, part, shared, int(is_real[row].sum()) - 1)
            for row, part in ((chosen, _CHOSEN), (rejected, _REJECTED))
        ]
        pieces = []
        for row, part, start, end in spans:
            places = torch.arange(start, end, device=ids.device)
            pieces.append(
                torch.stack(
                    [ids[row, places], places, torch.full_like(places, part), ids[row, places + 1]], 1
                )
            )
        rows.append(torch.cat(pieces))
    return list(pad_sequence(rows, batch_first=True, padding_value=_PADDING).unbind(2))


def _compute_margins(
    model: Any, ids: torch.Tensor, positions: torch.Tensor, parts: torch.Tensor, targets: torch.Tensor
) -> torch.Tensor:
    """Return for each packed pair the chosen reply's log-likelihood minus the rejected one's."""
    kept = (parts >= _CHOSEN).any(dim=0).nonzero()[:, 0]
    inputs = {
        "input_ids": ids,
        "position_ids": positions,
        "attention_mask": build_branching_mask(parts, _PROMPT),
    }
    logits = model(**inputs, use_cache=False, logits_to_keep=kept).logits
    losses = cross_entropy(logits.flatten(0, 1).float(), targets[:, kept].flatten(), reduction="none")
    signs = (parts == _REJECTED).float() - (parts == _CHOSEN).float()
    return (losses.view(len(ids), -1) * signs[:, kept]).sum(dim=1)
