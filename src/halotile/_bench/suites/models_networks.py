"""The networks of the model benchmark. Those with no name of a repository have random weights."""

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

    def normed(in_channels: int, out_channels: int) -> nn.Module:
        norm = nn.GroupNorm(32, in_channels, eps=1e-6)
        return nn.Sequential(norm, nn.SiLU(), nn.Conv2d(in_channels, out_channels, 3, padding=1))

    def block(in_channels: int, out_channels: int) -> nn.Module:
        body = nn.Sequential(normed(in_channels, out_channels), normed(out_channels, out_channels))
        return _Residual(
            body, None if in_channels == out_channels else nn.Conv2d(in_channels, out_channels, 1)
        )

    layers: list[nn.Module] = [nn.Conv2d(4, 4, 1), nn.Conv2d(4, 512, 3, padding=1)]
    layers += [block(512, 512), _Attention(512), block(512, 512)]
    for level, (in_channels, out_channels) in enumerate(
        [(512, 512), (512, 512), (512, 256), (256, 128)]
    ):
        layers += [
            block(in_channels, out_channels),
            block(out_channels, out_channels),
            block(out_channels, out_channels),
        ]
        if level < 3:
            layers += [
                nn.Upsample(scale_factor=2),
                nn.Conv2d(out_channels, out_channels, 3, padding=1),
            ]
    return nn.Sequential(*layers, normed(128, 3))


def mobile() -> nn.Module:
    """The inverted residual blocks of MobileNetV2, with SiLU."""
    layers, in_channels = [_normed(3, 32, 3, 2), nn.SiLU(inplace=True)], 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for out_channels, count, first_stride in stages:
        for stride in [first_stride, *[1] * (count - 1)]:
            wide = in_channels if out_channels == 16 else 6 * in_channels
            body = (
                [_normed(in_channels, wide, 1), nn.SiLU(inplace=True)] if wide > in_channels else []
            )
            body += [
                _normed(wide, wide, 3, stride, wide),
                nn.SiLU(inplace=True),
                _normed(wide, out_channels, 1),
            ]
            keeps = (stride, in_channels) == (1, out_channels)
            layers.append(_Residual(nn.Sequential(*body)) if keeps else nn.Sequential(*body))
            in_channels = out_channels
    head = [nn.SiLU(inplace=True), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000)]
    return _with_statistics(
        nn.Sequential(*layers, _normed(in_channels, 1280, 1), *head), 2, 3, 224, 224
    )


def random_resnet() -> nn.Module:
    """The layers of ResNet-50, for a machine that cannot fetch its weights."""
    layers, in_channels = [_normed(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)], 64
    for width, count, first_stride in (64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2):
        for stride in [first_stride, *[1] * (count - 1)]:
            out_channels = 4 * width
            body = [_normed(in_channels, width, 1), nn.ReLU(inplace=True)]
            body += [_normed(width, width, 3, stride), nn.ReLU(inplace=True)]
            body.append(last := _normed(width, out_channels, 1))
            nn.init.constant_(last.get_parameter("1.weight"), 0.2)  # or rounding errors would grow
            shortcut = (
                None
                if in_channels == out_channels
                else _normed(in_channels, out_channels, 1, stride)
            )
            layers += [_Residual(nn.Sequential(*body), shortcut), nn.ReLU(inplace=True)]
            in_channels = out_channels
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(in_channels, 1000)]
    return _with_statistics(nn.Sequential(*layers, *head), 2, 3, 224, 224)


class _Level(nn.Module):
    """One of a 3-D U-Net's, and all those below it."""

    def __init__(self, in_channels: int, width: int, *lower: int) -> None:
        super().__init__()
        self.encode, self.below = self._twice(in_channels, width), None
        if lower:
            up = nn.ConvTranspose3d(lower[0], width, 2, 2)
            self.below = nn.Sequential(nn.MaxPool3d(2), _Level(width, *lower), up)
            self.decode = self._twice(2 * width, width)

    def forward(self, x: Tensor) -> Any:
        x = self.encode(x)
        return x if self.below is None else self.decode(torch.cat([x, self.below(x)], 1))

    @staticmethod
    def _twice(in_channels: int, out_channels: int) -> nn.Module:
        layers: list[nn.Module] = []
        for channels in (in_channels, out_channels):
            conv = nn.Conv3d(channels, out_channels, 3, padding=1, bias=False)
            layers += [conv, nn.BatchNorm3d(out_channels, momentum=1), nn.ReLU(inplace=True)]
        return nn.Sequential(*layers)


def unet() -> nn.Module:
    model = nn.Sequential(_Level(1, 32, 64, 128, 256), nn.Conv3d(32, 3, 1))
    return _with_statistics(model, 1, 1, 24, 24, 24)


class _NextToken(nn.Module):
    """The logits after one more token, when those of a prompt are in the cache."""

    def __init__(self, model: Any, cache: Any, prompt: Tensor) -> None:
        super().__init__()
        self.model, self.cache = model, cache
        model(prompt, None, None, cache)  # releases differ in the name of that argument

    def forward(self, token: Tensor) -> Any:
        logits = self.model(token, None, None, self.cache).logits
        self.cache.crop(-1)
        return logits.float()


def llama() -> nn.Module:
    import transformers

    transformers.logging.disable_progress_bar()
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    return _NextToken(model, transformers.DynamicCache(), torch.arange(1000, 1064)[None])


def _normed(
    in_channels: int, out_channels: int, taps: int, stride: int = 1, groups: int = 1
) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels, momentum=1))


def _with_statistics(model: nn.Module, *shape: int) -> nn.Module:
    """One call gives the norms theirs, so that signals keep their size."""
    model(torch.randn(shape))
    return model


_NETWORKS = {f.__name__: f for f in (resnet, random_resnet, decoder, mobile, unet, llama)}


def build(name: str, shape: tuple[int, ...]) -> tuple[nn.Module, Tensor]:
    """A network and its input: the same in every process."""
    torch.manual_seed(0)
    with torch.no_grad():
        model = _NETWORKS[name]()
    x = torch.randint(1000, 2000, shape) if name == "llama" else torch.randn(shape)
    return model.eval().requires_grad_(False), x
