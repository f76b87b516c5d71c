"""The networks of the model benchmark. Only ResNet-50 has trained weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Logits(nn.Module):
    def __init__(self, classifier: nn.Module) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, x: Tensor) -> Any:
        return self.classifier(x).logits


def resnet() -> nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    return _Logits(transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"))


class _Residual(nn.Module):
    def __init__(self, body: nn.Module, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.shortcut = body, shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Any:
        return self.shortcut(x) + self.body(x)


class _Attention(nn.Module):
    """One head, over all the pixels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, channels, eps=1e-6)
        self.project, self.mix = nn.Linear(channels, 3 * channels), nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Any:
        pixels = self.norm(x).flatten(2).transpose(1, 2).unsqueeze(1)
        query, key, value = self.project(pixels).chunk(3, -1)
        mixed = self.mix(functional.scaled_dot_product_attention(query, key, value))
        return x + mixed.squeeze(1).transpose(1, 2).reshape(x.shape)


def decoder() -> nn.Module:
    """The layers of Stable Diffusion's VAE decoder, which makes 8×8 pixels of each latent one."""

    def normed(inputs: int, outputs: int) -> nn.Module:
        norm = nn.GroupNorm(32, inputs, eps=1e-6)
        return nn.Sequential(norm, nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))

    def block(inputs: int, outputs: int) -> nn.Module:
        body = nn.Sequential(normed(inputs, outputs), normed(outputs, outputs))
        return _Residual(body, None if inputs == outputs else nn.Conv2d(inputs, outputs, 1))

    layers: list[nn.Module] = [nn.Conv2d(4, 4, 1), nn.Conv2d(4, 512, 3, padding=1)]
    layers += [block(512, 512), _Attention(512), block(512, 512)]
    for level, (inputs, outputs) in enumerate([(512, 512), (512, 512), (512, 256), (256, 128)]):
        layers += [block(inputs, outputs), block(outputs, outputs), block(outputs, outputs)]
        if level < 3:
            layers += [nn.Upsample(scale_factor=2), nn.Conv2d(outputs, outputs, 3, padding=1)]
    return nn.Sequential(*layers, normed(128, 3))


def mobile() -> nn.Module:
    """The inverted residual blocks of MobileNetV2, with SiLU."""

    def unit(inputs: int, outputs: int, taps: int, stride: int = 1, groups: int = 1) -> nn.Module:
        conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
        return nn.Sequential(conv, nn.BatchNorm2d(outputs, momentum=1))

    layers, inputs = [unit(3, 32, 3, 2), nn.SiLU(inplace=True)], 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, count, first_stride in stages:
        for stride in [first_stride, *[1] * (count - 1)]:
            wide = inputs if outputs == 16 else 6 * inputs
            body = [unit(inputs, wide, 1), nn.SiLU(inplace=True)] if wide > inputs else []
            body += [
                unit(wide, wide, 3, stride, wide),
                nn.SiLU(inplace=True),
                unit(wide, outputs, 1),
            ]
            keeps = (stride, inputs) == (1, outputs)
            layers.append(_Residual(nn.Sequential(*body)) if keeps else nn.Sequential(*body))
            inputs = outputs
    head = [nn.SiLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    model = nn.Sequential(*layers, unit(inputs, 1280, 1), *head)
    # One call gives the norms their statistics, so that signals keep their size.
    model(torch.randn(2, 3, 224, 224))
    return model


def build(name: str, shape: tuple[int, ...]) -> tuple[nn.Module, Tensor]:
    """A network and its input: the same in every process."""
    torch.manual_seed(0)
    with torch.no_grad():
        model = {"resnet": resnet, "decoder": decoder, "mobile": mobile}[name]()
    return model.eval().requires_grad_(False), torch.randn(shape)
