"""Whisper's encoder (Radford et al., 2023), on a clip's own length instead of 30 s."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from fl_peft.errors import UserError
from fl_peft.models.backbone import Backbone
from fl_peft.models.blocks import Attention, FeedForward, Layer, Residual


class Front(nn.Module):
    """Log-mel spectrogram, two convolutions, and the position table cut to the clip."""

    def __init__(self, encoder: Any, extractor: Any) -> None:
        super().__init__()
        self.conv1, self.conv2 = encoder.conv1, encoder.conv2
        self.positions = encoder.embed_positions.weight
        self.extractor = extractor

    def forward(self, samples: NDArray[np.float32]) -> Tensor:
        mel = self.extractor(
            samples,
            sampling_rate=self.extractor.sampling_rate,
            padding="longest",
            return_tensors="pt",
        ).input_features
        x = F.gelu(self.conv2(F.gelu(self.conv1(mel.to(self.positions)))))[0].T
        if len(x) > len(self.positions):
            raise UserError(
                f"This backbone hears at most {len(self.positions) / 50:g} s. Lower --max_seconds."
            )
        return x + self.positions[: len(x)]


def build(model: Any, extractor: Any) -> Backbone:
    encoder = model.encoder
    layers = (
        Layer(
            Residual(Attention(layer.self_attn), layer.self_attn_layer_norm, norm_first=True),
            Residual(
                FeedForward(layer.fc1, layer.activation_fn, layer.fc2),
                layer.final_layer_norm,
                norm_first=True,
            ),
        )
        for layer in encoder.layers
    )
    return Backbone(Front(encoder, extractor), layers, encoder.layer_norm, model.config.d_model)
