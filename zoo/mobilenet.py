"""MobileNetV3-Large, which `transformers` lacks, with seeded weights. The sizes are the paper's."""

from pathlib import Path

import torch
from torch import nn

from zoo.networks import randomize

# The kernel, the expanded and the output channels, squeeze-and-excite, the activation, the stride.
BLOCKS = (
    (3, 16, 16, False, nn.ReLU, 1),
    (3, 64, 24, False, nn.ReLU, 2),
    (3, 72, 24, False, nn.ReLU, 1),
    (5, 72, 40, True, nn.ReLU, 2),
    *[(5, 120, 40, True, nn.ReLU, 1)] * 2,
    (3, 240, 80, False, nn.Hardswish, 2),
    (3, 200, 80, False, nn.Hardswish, 1),
    *[(3, 184, 80, False, nn.Hardswish, 1)] * 2,
    (3, 480, 112, True, nn.Hardswish, 1),
    (3, 672, 112, True, nn.Hardswish, 1),
    (5, 672, 160, True, nn.Hardswish, 2),
    *[(5, 960, 160, True, nn.Hardswish, 1)] * 2,
)


def layer(
    inputs: int, outputs: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class SqueezeAndExcite(nn.Sequential):
    def __init__(self, channels: int) -> None:
        few = (channels + 31) // 32 * 8
        squeeze = (nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, few, 1), nn.ReLU())
        super().__init__(*squeeze, nn.Conv2d(few, channels, 1), nn.Hardsigmoid())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * super().forward(x)


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def build() -> nn.Module:
    inputs = 16
    network = nn.Sequential(layer(3, inputs, 3, 2), nn.Hardswish())
    for kernel, wide, outputs, excites, activation, stride in BLOCKS:
        steps = [layer(inputs, wide), activation()] if wide != inputs else []
        steps += [layer(wide, wide, kernel, stride, groups=wide), activation()]
        steps += [SqueezeAndExcite(wide)] if excites else []
        kind = Residual if stride == 1 and inputs == outputs else nn.Sequential
        network.append(kind(*steps, layer(wide, outputs)))
        inputs = outputs
    network.extend([layer(inputs, 960), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()])
    network.extend([nn.Linear(960, 1280), nn.Hardswish(), nn.Linear(1280, 1000)])
    randomize(network)
    return network.eval()


def export(path: Path) -> None:
    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(build(), example, path, input_names=["x"], dynamo=False)
