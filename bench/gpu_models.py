"""The networks of the GPU benchmark, with seeded weights, so that nothing is downloaded."""

from pathlib import Path
from typing import Any

import numpy as np

import zoo

NAMES = ["resnet50", "mobilenetv2", "bert-base", "vit-base"]
TOKENS = 128


def feeds(name: str, batch: int) -> zoo.Feeds:
    if name == "bert-base":
        return {"input_ids": zoo.tokens(batch, TOKENS)["input_ids"]}
    return {"pixel_values": zoo.normal(batch, 3, 224, 224)}


def settle_batch_norms(model: Any) -> Any:
    """Gives a fresh network the statistics of a trained one.

    Left alone, its activations fade to nothing. Only normalised, it is chaotic, and any rounding grows from
    layer to layer. So units are mostly active, and residual branches are small.
    """
    import torch

    def norms(module: Any) -> list[Any]:
        return [part for part in module.modules() if isinstance(part, torch.nn.BatchNorm2d)]

    with torch.no_grad():
        for norm in norms(model):
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1.0)
            norm.bias.uniform_(0.5, 1.5)
        for block in model.modules():
            if hasattr(block, "bn3") or getattr(block, "use_res_connect", False):
                last = block.bn3 if hasattr(block, "bn3") else norms(block)[-1]
                last.weight.mul_(0.2)
                last.bias.zero_()
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def build(name: str) -> Any:
    """A module from one tensor to one, the same in every process."""
    import torch

    torch.manual_seed(0)
    if name not in ("bert-base", "vit-base"):
        import torchvision

        return settle_batch_norms(torchvision.models.get_model(name.replace("netv2", "net_v2"))).eval()
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            if name == "bert-base":
                self.model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
            else:
                self.model = transformers.ViTModel(transformers.ViTConfig(), add_pooling_layer=False)

        def forward(self, x: Any) -> Any:
            return self.model(x).last_hidden_state

    return Encoder().eval()


def export(name: str, folder: Path) -> None:
    """Writes `folder/model.onnx`, with an open batch axis, and one sample as `inputs.npz`."""
    import torch

    if not (folder / "inputs.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        batch = {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},), "verbose": False}
        zoo.export(build(name), feeds(name, 2), folder / "model.onnx", **batch)
        np.savez(folder / "inputs.npz", allow_pickle=False, **feeds(name, 1))
