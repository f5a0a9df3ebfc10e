"""A user's own network in place of a model's ResNet."""

from typing import Any

import torch
from torch import Tensor, nn

from ..images import Preprocessing

_MOST_PIXELS_A_COLUMN = 16


class Backbone(nn.Module):
    """Holds `network` to its contract: images in, and a map (batch, channels, rows, columns) out.

    Of a list of maps, such as timm's `features_only` gives, the last counts.

    Attributes:
        shape: the map's (channels, rows, columns) at the narrowest width.
    """

    def __init__(self, network: nn.Module, preprocessing: Preprocessing) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise TypeError(f"backbone must be an nn.Module, but got {network!r}")
        self.network = network
        like = next(network.parameters(), torch.empty(0))
        images = like.new_zeros(2, preprocessing.channels, *preprocessing.image_size)
        features = self._probe(images)
        if not isinstance(features, Tensor) or features.dim() != 4 or len(features) != len(images):
            found = (
                f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else type(features).__name__
            )
            raise ValueError(
                f"a backbone must give a map (batch, channels, rows, columns), but this one gives {found}; "
                "leave out its pooling and classifier (in timm, pass features_only=True)"
            )
        if features.shape[3] * _MOST_PIXELS_A_COLUMN < images.shape[3]:
            raise ValueError(
                f"the backbone gives {features.shape[3]} columns for {images.shape[3]} pixels, too few to "
                f"read from; it needs one for every {_MOST_PIXELS_A_COLUMN} at least, and best for every 4 "
                "(in timm, choose an earlier stage with out_indices)"
            )
        self.shape = (features.shape[1], features.shape[2], features.shape[3])

    def _probe(self, images: Tensor) -> Any:
        modes = {part: part.training for part in self.modules()}
        try:
            with torch.no_grad():
                return self.eval()(images)
        except (RuntimeError, AssertionError) as error:
            raise ValueError(
                f"the backbone cannot take images of shape {tuple(images.shape)}; give the model the "
                f"channels and image_size that it expects ({error})"
            ) from error
        finally:
            for part, training in modes.items():
                part.training = training

    def forward(self, images: Tensor) -> Any:
        features = self.network(images)
        return features[-1] if isinstance(features, list | tuple) else features
