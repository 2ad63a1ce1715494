"""The networks of the models benchmark: well-known architectures in PyTorch, with seeded weights."""

import warnings
from pathlib import Path

import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, body: nn.Module, skip: nn.Module | None = None) -> None:
        super().__init__()
        self.body, self.skip = body, skip or nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x) + self.skip(x)


def conv(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    return layer


def classifier(channels: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def resnet18() -> nn.Module:
    layers, inputs = [conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // inputs
        body = nn.Sequential(conv(inputs, outputs, 3, stride), nn.ReLU(), conv(outputs, outputs, 3))
        layers += Residual(body, conv(inputs, outputs, 1, stride) if stride > 1 else None), nn.ReLU()
        inputs = outputs
    return nn.Sequential(*layers, classifier(inputs))


def mobilenet_v2() -> nn.Module:
    layers = [conv(3, 32, 3, 2), nn.ReLU6(), conv(32, 32, 3, groups=32), nn.ReLU6(), conv(32, 16, 1)]
    inputs = 16
    for outputs, count, first_stride in (
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ):
        for number in range(count):
            wide, stride = 6 * inputs, 1 if number else first_stride
            expand, depthwise = conv(inputs, wide, 1), conv(wide, wide, 3, stride, groups=wide)
            body = nn.Sequential(expand, nn.ReLU6(), depthwise, nn.ReLU6(), conv(wide, outputs, 1))
            layers.append(Residual(body) if number else body)
            inputs = outputs
    return nn.Sequential(*layers, conv(inputs, 1280, 1), nn.ReLU6(), classifier(1280))


class Level(nn.Module):
    """One resolution of a U-Net, with all the coarser ones inside it."""

    def __init__(self, inputs: int, channels: int, below: int) -> None:
        super().__init__()
        self.down, self.inner = self.pair(inputs, channels), None
        if below:
            up = nn.ConvTranspose2d(2 * channels, channels, 2, 2)
            self.inner = nn.Sequential(nn.MaxPool2d(2), Level(channels, 2 * channels, below - 1), up)
            self.merge = self.pair(2 * channels, channels)

    @staticmethod
    def pair(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(conv(inputs, outputs, 3), nn.ReLU(), conv(outputs, outputs, 3), nn.ReLU())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.down(x)
        return x if self.inner is None else self.merge(torch.cat([x, self.inner(x)], 1))


def unet() -> nn.Module:
    return nn.Sequential(Level(3, 16, 3), conv(16, 2, 1))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (
            it(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for it in (self.query, self.key, self.value)
        )
        weights = (q @ k.transpose(2, 3) * (self.query.out_features / self.heads) ** -0.5).softmax(-1)
        return self.output((weights @ v).transpose(1, 2).flatten(2))


def minilm_l6() -> nn.Module:
    layers = []
    for _ in range(6):
        dense = nn.Sequential(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
        layers += Residual(Attention(384, 12)), nn.LayerNorm(384), Residual(dense), nn.LayerNorm(384)
    return nn.Sequential(*layers)


#: Each network, and the shape of its input.
NETWORKS = {
    "minilm_l6": (minilm_l6, (1, 128, 384)),
    "mobilenet_v2": (mobilenet_v2, (1, 3, 224, 224)),
    "resnet18": (resnet18, (1, 3, 224, 224)),
    "unet": (unet, (1, 3, 128, 128)),
}


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    network, shape = NETWORKS[name]
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network().eval(), (torch.zeros(shape),), path, input_names=["x"], dynamo=False)
