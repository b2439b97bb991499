"""A frozen encoder, cut in two at its first trainable tensor."""

import hashlib
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fl_peft.models.blocks import Layer


class Backbone(nn.Module):
    """`features` is the part that can be cached and `forward` is the rest.

    Together they give the stock model's layer outputs in evaluation mode: there is no dropout,
    LayerDrop or SpecAugment in the frozen layers.
    """

    def __init__(
        self, front: nn.Module, layers: Iterable[Layer], final_norm: nn.Module, width: int
    ) -> None:
        """`front` turns one example into the [frames, width] input of the first layer."""
        super().__init__()
        self.front, self.final_norm, self.width = front, final_norm, width
        self.stack = nn.ModuleList(layers)
        self.requires_grad_(False).eval()
        self.fingerprint = _digest(self.state_dict().values())
        """Identifies the pretrained weights, on any machine."""

    @property
    def layers(self) -> list[Layer]:
        return cast(list[Layer], list(self.stack))

    def compute_in(self, dtype: torch.dtype) -> None:
        """Hold the frozen layers in `dtype`. The front runs once per clip and stays in float32."""
        for weight in (*self.stack.parameters(), *self.final_norm.parameters()):
            if not weight.requires_grad:
                weight.data = weight.data.to(dtype)

    @torch.no_grad()
    def features(self, example: NDArray[Any]) -> Tensor:
        """[frames, states, width]: finished layers' outputs, the last being what goes on."""
        frozen = next(weight for weight in self.stack.parameters() if not weight.requires_grad)
        x = self.front(example).to(frozen.dtype)
        return torch.stack(self._run([x], [len(x)], slice(self._frozen_blocks())), dim=1)

    def forward(self, features: Tensor, lengths: list[int]) -> list[Tensor]:
        """Every layer's output, from packed `features`."""
        return self._run(list(features.unbind(1)), lengths, slice(self._frozen_blocks(), None))

    def features_key(self, probe_size: int) -> str:
        """Changes whenever `features` does.

        Beside the weights it hashes the features of a fixed probe, which catches any difference
        in settings, code, libraries or arithmetic without a list of them to keep up.
        """
        probe = np.random.default_rng(0).uniform(-0.5, 0.5, probe_size).astype(np.float32)
        return f"{self.fingerprint[:16]}-{_digest([self.features(probe)])[:16]}"

    def _blocks(self) -> list[nn.Module]:
        return [block for layer in self.layers for block in (layer.attention, layer.feed_forward)]

    def _frozen_blocks(self) -> int:
        blocks = self._blocks()
        tuned = (i for i, b in enumerate(blocks) if any(p.requires_grad for p in b.parameters()))
        return next(tuned, len(blocks))

    def _run(self, states: list[Tensor], lengths: list[int], span: slice) -> list[Tensor]:
        *outputs, x = states
        blocks = self._blocks()
        for index in range(len(blocks))[span]:
            x = blocks[index](x, lengths)
            if index == len(blocks) - 1:
                x = self.final_norm(x)
            elif index % 2:
                outputs.append(x)
        return [*outputs, x]


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(f"{tuple(tensor.shape)}{tensor.dtype}".encode())
        digest.update(tensor.cpu().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()
