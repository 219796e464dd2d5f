"""Models for volumes, video frames and sound, whose layers are unlike an image classifier's."""

import itertools
from collections.abc import Callable

import torch
import transformers as hf
from torch import nn

from bench.workloads import FirstOutput, Workload


class VolumeUNet(nn.Module):
    """A U-Net as medical imaging uses it: strided convolutions, instance norm and leaky ReLU."""

    def __init__(self, widths: list[int], classes: int) -> None:
        super().__init__()
        narrow, wide = widths[-2::-1], widths[:0:-1]
        strides = [1] + [2] * len(narrow)
        self.down = nn.ModuleList(map(self.block, [1, *widths[:-1]], widths, strides))
        self.enlarge = nn.ModuleList(
            nn.ConvTranspose3d(before, after, 2, stride=2)
            for before, after in zip(wide, narrow, strict=True)
        )
        self.up = nn.ModuleList(map(self.block, wide, narrow))
        self.head = nn.Conv3d(widths[0], classes, 1)

    @staticmethod
    def block(before: int, after: int, stride: int = 1) -> nn.Module:
        layers: list[nn.Module] = []
        for channels, step in ((before, stride), (after, 1)):
            layers.append(nn.Conv3d(channels, after, 3, stride=step, padding=1))
            layers += [nn.InstanceNorm3d(after, affine=True), nn.LeakyReLU()]
        return nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped = []
        for block in self.down:
            x = block(x)
            skipped.append(x)
        for enlarge, block, skip in zip(self.enlarge, self.up, skipped[-2::-1], strict=True):
            x = block(torch.cat([enlarge(x), skip], 1))
        logits: torch.Tensor = self.head(x)
        return logits


def unet_3d(batch: int) -> Workload:
    return VolumeUNet([16, 32, 64], classes=3), (torch.randn(batch, 1, 32, 48, 48),)


def super_resolution(batch: int) -> Workload:
    """Doubles a 360 x 640 frame, with FSRCNN's narrow middle and a pixel shuffle."""
    layers: list[nn.Module] = []
    for before, after, window in [(3, 32, 5), (32, 12, 1), (12, 12, 3), (12, 12, 3), (12, 32, 1)]:
        layers += [nn.Conv2d(before, after, window, padding=window // 2), nn.PReLU(after)]
    model = nn.Sequential(*layers, nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2))
    return model, (torch.rand(batch, 3, 360, 640),)


class Denoiser(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise(widths):
            layers += [nn.Conv2d(before, after, 3, padding=1), nn.ReLU()]
        self.noise = nn.Sequential(*layers[:-1])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        clean: torch.Tensor = x - self.noise(x)
        return clean


def denoiser(batch: int) -> Workload:
    return Denoiser([3, 8, 8, 16, 16, 8, 3]), (torch.rand(batch, 3, 360, 640),)


class Recogniser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(80, 256, num_layers=2, batch_first=True)
        self.head = nn.Linear(256, 32)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.gru(frames)[0])
        return logits


def gru(batch: int) -> Workload:
    """Two layers that read 100 frames of a spectrogram."""
    return Recogniser(), (torch.randn(batch, 100, 80),)


def vocoder(batch: int) -> Workload:
    """HiFi-GAN at the size of its V2, on 100 frames: dilated and transposed convolutions."""
    config = hf.SpeechT5HifiGanConfig(
        upsample_initial_channel=128,
        upsample_rates=[8, 8, 2, 2],
        upsample_kernel_sizes=[16, 16, 4, 4],
        normalize_before=False,
    )
    model = hf.SpeechT5HifiGan(config)
    # The library's small initial weights would let the signal fade away.
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d):
            layer.reset_parameters()
    return model, (torch.randn(batch, 100, 80),)


def regnet_y(batch: int) -> Workload:
    """RegNetY-800MF, whose 3 x 3 convolutions have groups of 16 channels."""
    config = hf.RegNetConfig(
        hidden_sizes=[64, 128, 320, 768], depths=[1, 3, 8, 2], groups_width=16, num_labels=1000
    )
    model = with_statistics(hf.RegNetForImageClassification(config), torch.randn(2, 3, 224, 224))
    return FirstOutput(model), (torch.randn(batch, 3, 224, 224),)


def with_statistics(model: nn.Module, sample: torch.Tensor) -> nn.Module:
    """Gives batch norms real scales and statistics, without which activations fade or explode."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            # A scale of zero, with which some libraries start, would let a block be dropped.
            nn.init.uniform_(layer.weight, 0.4, 0.8)
            nn.init.normal_(layer.bias, std=0.2)
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(sample)
    return model


APPLICATIONS: dict[str, Callable[[int], Workload]] = {
    make.__name__: make for make in (unet_3d, super_resolution, denoiser, gru, vocoder, regnet_y)
}


def build(name: str, batch: int = 1) -> Workload:
    torch.manual_seed(0)
    module, inputs = APPLICATIONS[name](batch)
    return module.eval().requires_grad_(False), inputs
