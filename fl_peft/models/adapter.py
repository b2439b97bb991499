"""A parallel adapter (He et al., 2022): FF(x) + 0.1 up(dropout(ReLU(down(x))))."""

from torch import Tensor, nn

from fl_peft.config import Recipe
from fl_peft.models.backbone import Backbone
from fl_peft.models.layers import Dropout, Linear

_SCALE = 0.1


def apply(backbone: Backbone, recipe: Recipe) -> None:
    for layer in backbone.layers:
        block = layer.feed_forward
        block.body = Adapted(block.body, backbone.width, recipe.adapter_size)


class Adapted(nn.Module):
    def __init__(self, frozen: nn.Module, width: int, size: int) -> None:
        super().__init__()
        self.frozen = frozen
        self.down, self.dropout, self.up = Linear(width, size), Dropout(0.1), Linear(size, width)
        # Training starts from the pretrained function.
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)

    def forward(self, x: Tensor, lengths: list[int]) -> Tensor:
        return self.frozen(x, lengths).add(self.up(self.dropout(self.down(x).relu())), alpha=_SCALE)
