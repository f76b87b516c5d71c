"""Label a photograph with ResNet-50, on NumPy and halotile alone.

The weights are microsoft/resnet-50, from the Hugging Face Hub. It needs the packages
huggingface_hub, safetensors, pillow and, for the default photograph, scikit-image.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import halotile

MODEL = "microsoft/resnet-50"
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours


class ResNet:
    def __init__(self) -> None:
        config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text("utf-8"))
        self.labels = config["id2label"]
        self.tensors = load_file(hf_hub_download(MODEL, "model.safetensors"))
        self.stem = self.layer("resnet.embedder.embedder", stride=2)
        self.blocks = [
            self.block(f"resnet.encoder.stages.{stage}.layers.{n}", 2 if stage and not n else 1)
            for stage, depth in enumerate(config["depths"])
            for n in range(depth)
        ]

    def layer(self, name: str, stride: int = 1, activation: str | None = "relu") -> halotile.Conv2d:
        """A convolution with its batch norm folded in."""
        gain, shift, mean, variance = (
            self.tensors[f"{name}.normalization.{part}"]
            for part in ("weight", "bias", "running_mean", "running_var")
        )
        scale, weight = gain / np.sqrt(variance + 1e-5), self.tensors[f"{name}.convolution.weight"]
        return halotile.Conv2d(
            weight * scale[:, None, None, None],
            shift - mean * scale,
            stride=stride,
            padding=weight.shape[-1] // 2,
            layout="NHWC",
            activation=activation,
        )

    def block(self, name: str, stride: int) -> tuple[halotile.Conv2d | None, ...]:
        projects = f"{name}.shortcut.convolution.weight" in self.tensors
        return (
            self.layer(f"{name}.layer.0"),
            self.layer(f"{name}.layer.1", stride),
            self.layer(f"{name}.layer.2", activation=None),
            self.layer(f"{name}.shortcut", stride, None) if projects else None,
        )

    def logits(self, image: np.ndarray) -> np.ndarray:
        x = max_pool(self.stem(image))
        for narrow, middle, widen, shortcut in self.blocks:
            y = widen(middle(narrow(x)))
            y += shortcut(x) if shortcut else x
            x = np.maximum(y, 0, out=y)
        matrix, bias = (self.tensors[f"classifier.1.{part}"] for part in ("weight", "bias"))
        return halotile.matvec(matrix, x.mean(axis=(0, 1))) + bias


def max_pool(x: np.ndarray) -> np.ndarray:
    """3×3, stride 2. Zeros serve as padding, since `x` has been through a ReLU."""
    x = np.pad(x, [(1, 1), (1, 1), (0, 0)])
    x = np.maximum(np.maximum(x[:-2:2], x[1:-1:2]), x[2::2])
    return np.maximum(np.maximum(x[:, :-2:2], x[:, 1:-1:2]), x[:, 2::2])


def prepare(photograph: Image.Image) -> np.ndarray:
    """The middle 224×224 of it, once its shorter side is 256."""
    upright = ImageOps.exif_transpose(photograph).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (256, 256)))[16:-16, 16:-16]
    return ((pixels / 255 - MEAN) / DEVIATION).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", nargs="?", help="default: scikit-image's chelsea")
    if path := parser.parse_args().photograph:
        try:
            image = prepare(Image.open(path))
        except OSError as error:
            parser.error(str(error))
    else:
        from skimage import data

        image = prepare(Image.fromarray(data.chelsea()))
    network = ResNet()
    logits = network.logits(image)
    odds = np.exp(logits - logits.max())
    for label in np.argsort(-odds)[:3]:
        print(f"{odds[label] / odds.sum():6.1%}  {network.labels[str(label)]}")


if __name__ == "__main__":
    main()
