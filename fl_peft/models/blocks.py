"""Transformer blocks on packed clips, built from a stock model's own modules.

A packed batch is one [frames, width] tensor with the clips end to end, and the list of their
lengths. Only attention looks across frames, and it takes one clip at a time, so nothing is padded
and no clip can affect another.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn


class Residual(nn.Module):
    """x + body(norm(x)), or norm(x + body(x)) in models that normalise afterwards."""

    def __init__(self, body: nn.Module, norm: nn.Module, norm_first: bool) -> None:
        super().__init__()
        self.body, self.norm, self.norm_first = body, norm, norm_first

    def forward(self, x: Tensor, lengths: list[int]) -> Tensor:
        if self.norm_first:
            return x + self.body(self.norm(x), lengths)
        return self.norm(x + self.body(x, lengths))


class Attention(nn.Module):
    """Self-attention within each clip. `bias` gives each clip's term to add to its scores."""

    def __init__(self, stock: Any, bias: nn.Module | None = None) -> None:
        super().__init__()
        self.heads, width = stock.num_heads, stock.embed_dim
        parts = [(stock.q_proj, stock.scaling), (stock.k_proj, 1), (stock.v_proj, 1)]
        self.qkv = nn.Linear(width, 3 * width, device="meta")
        self.qkv.weight = nn.Parameter(torch.cat([scale * p.weight for p, scale in parts]))
        self.qkv.bias = nn.Parameter(
            torch.cat([torch.zeros(width) if p.bias is None else s * p.bias for p, s in parts])
        )
        self.out: nn.Module = stock.out_proj
        self.bias = bias

    def forward(self, x: Tensor, lengths: list[int]) -> Tensor:
        biases = self.bias(x, lengths) if self.bias else [None] * len(lengths)
        clips = []
        for clip, bias in zip(self.qkv(x).split(lengths), biases, strict=True):
            q, k, v = clip.unflatten(1, (3, self.heads, -1)).permute(1, 2, 0, 3).contiguous()
            # On clips of seconds, two plain products take half the time of torch's fused CPU
            # kernel, forward and backward, in bfloat16.
            scores = torch.bmm(q, k.mT) if bias is None else torch.baddbmm(bias, q, k.mT)
            clips.append(torch.bmm(scores.softmax(-1), v).transpose(0, 1))
        return self.out(torch.cat(clips).flatten(1))


class FeedForward(nn.Module):
    def __init__(self, fc1: nn.Module, activation: Callable[[Tensor], Tensor], fc2: nn.Module):
        super().__init__()
        self.fc1, self.activation, self.fc2 = fc1, activation, fc2

    def forward(self, x: Tensor, lengths: list[int]) -> Tensor:
        return self.fc2(self.activation(self.fc1(x)))


class Layer(nn.Module):
    """The two blocks of a transformer layer. Tuning methods wrap or replace them."""

    def __init__(self, attention: Residual, feed_forward: Residual) -> None:
        super().__init__()
        self.attention: nn.Module = attention
        self.feed_forward = feed_forward
