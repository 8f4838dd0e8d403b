"""The modules that a sentence-transformers model may apply after pooling."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ..errors import EncoderError
from .hub import loading_as
from .layout import read_json, write_json

_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU)}


class Normalize(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()

    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors.float(), dim=-1)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)


class Dense(nn.Module):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.config = config = read_json(folder / "config.json")
        activation = config.get("activation_function", "torch.nn.Tanh")
        kind = activation.rpartition(".")[2]
        if kind not in _ACTIVATIONS or not activation.startswith("torch."):
            raise EncoderError(
                f"{folder}: a Dense step's activation must be one of torch's "
                f"{', '.join(_ACTIVATIONS)}, not {activation}."
            )
        self.activation = _ACTIVATIONS[kind]()
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, config.get("bias", True))
        weights = folder / "model.safetensors"
        with loading_as("a Dense step", folder):
            self.load_state_dict(
                load_file(weights)
                if weights.exists()
                else torch.load(folder / "pytorch_model.bin", "cpu", weights_only=True)
            )

    def forward(self, vectors: Tensor) -> Tensor:
        projected: Tensor = self.activation(self.linear(vectors.to(self.linear.weight.dtype)))
        return projected.float()

    def save(self, folder: Path) -> None:
        write_json(folder / "config.json", self.config)
        save_file(self.state_dict(), folder / "model.safetensors")


HEADS: dict[str, type[Normalize | Dense]] = {"Normalize": Normalize, "Dense": Dense}
