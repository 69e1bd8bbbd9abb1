"""Linear layers whose weights are laid out once for oneDNN, for inference on x86 CPUs.

By default torch multiplies float32 with MKL, which has half of oneDNN's speed on AMD's processors, and it
lays bfloat16 weights out anew for each call. The operators are those that `torch.compile` itself emits.
"""

from typing import Any

import torch


class PrepackedLinear(torch.nn.Module):
    """A linear layer for inputs of a known number of rows."""

    def __init__(self, layer: torch.nn.Linear, rows: int) -> None:
        """Copy the layer's weights into the layout that suits `rows` rows."""
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), rows)
        self._bias = layer.bias

    def forward(self, inputs: torch.Tensor) -> Any:
        """Apply the layer."""
        return torch.ops.mkldnn._linear_pointwise(inputs, self._weight, self._bias, "none", [], "")


def prepack_linear_layers(model: Any, rows: int) -> None:
    """Replace the model's linear layers by prepacked ones, if it is on a CPU that has them."""
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    if model.device.type != "cpu" or not is_x86 or not torch.backends.mkldnn.is_available():
        return
    # By name, so that each old layer is freed before the next is copied.
    for name in [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
        model.set_submodule(name, PrepackedLinear(model.get_submodule(name), rows))
