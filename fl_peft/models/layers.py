"""Trainable layers that keep float32 weights and compute in their input's type."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Dropout(nn.Dropout):
    """Dropout from 16 random bits a unit.

    torch's own draws a number per unit on one core, which on a CPU takes longer than the matrix
    products on either side.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x
        words = torch.empty(math.ceil(x.numel() / 4), dtype=torch.int64, device=x.device)
        draws = words.random_(-(2**63), None).view(torch.int16)[: x.numel()].view(x.shape)
        keep = draws >= round((self.p - 0.5) * 2**16)
        return x * keep.to(x.dtype) * (1 / (1 - self.p))
