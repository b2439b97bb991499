"""The paper's head: a learnt mix of the layers, three kernel-1 convolutions, a mean and an MLP."""

import torch
from torch import Tensor, nn

from fl_peft.models.layers import Dropout, Linear

_CHANNELS = 256


class Head(nn.Module):
    def __init__(self, layers: int, width: int, classes: int) -> None:
        super().__init__()
        self.mix = nn.Parameter(torch.zeros(layers))
        self.per_frame = nn.Sequential(
            *(Linear(width, _CHANNELS), nn.ReLU(), Dropout(0.1)),
            *(Linear(_CHANNELS, _CHANNELS), nn.ReLU(), Dropout(0.1)),
        )
        # The third convolution is linear, so it gives the same after the mean as before it.
        self.per_clip = nn.Sequential(
            Linear(_CHANNELS, _CHANNELS),
            *(Linear(_CHANNELS, _CHANNELS), nn.ReLU(), Linear(_CHANNELS, classes)),
        )

    def forward(self, outputs: list[Tensor], lengths: list[int]) -> Tensor:
        shares = self.mix.softmax(0)
        mixed = outputs[0] * shares[0]
        for output, share in zip(outputs[1:], shares[1:], strict=True):
            mixed = mixed + output * share
        frames = self.per_frame(mixed).float()
        counts = torch.tensor(lengths, device=frames.device)
        averaging = torch.diag(1 / counts).repeat_interleave(counts, 1, output_size=len(frames))
        return self.per_clip(averaging @ frames)
