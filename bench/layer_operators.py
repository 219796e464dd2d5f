"""The layers, transforms and solvers that `bench.operators` times."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


def _fixed(layer: nn.Module) -> nn.Module:
    return layer.eval().requires_grad_(False)


def layer_inputs() -> dict[str, torch.Tensor]:
    image, square = torch.randn(1, 64, 128, 128), torch.randn(1024, 1024)
    return {
        "image": image,
        "photo": torch.rand(1, 3, 592, 592),
        "volume": image.view(1, 32, 32, 32, 32),
        "sequence": image.view(128, 32, 256),
        "signals": image.view(16, -1),
        "grid": torch.rand(1, 128, 128, 2) * 2 - 1,
        "definite": square @ square.T / 1024 + torch.eye(1024),
        "matrices": image.view(-1, 16, 16) + 16 * torch.eye(16),
        "labels": torch.randint(1024, (1024,)),
    }


def layer_operators() -> dict[str, Callable[..., Any]]:
    """Each function's parameters name its inputs."""
    torch.manual_seed(0)
    conv1, conv3 = _fixed(nn.Conv1d(32, 32, 3)), _fixed(nn.Conv3d(32, 32, 3))
    transposed = _fixed(nn.ConvTranspose2d(64, 32, 4, 2, 1))
    lstm, gru = _fixed(nn.LSTM(256, 256)), _fixed(nn.GRU(256, 256))
    bags, window = _fixed(nn.EmbeddingBag(1024, 64)), torch.hann_window(400)
    return {
        "conv1d": lambda sequence: conv1(sequence),
        "conv3d": lambda volume: conv3(volume),
        "conv_transpose2d": lambda image: transposed(image),
        "max_pool2d": lambda image: F.max_pool2d(image, 3, 2, 1),
        "max_pool2d, indices": lambda image: F.max_pool2d(image, 2, return_indices=True),
        "avg_pool2d": lambda image: F.avg_pool2d(image, 2),
        "adaptive_avg_pool2d": lambda image: F.adaptive_avg_pool2d(image, 7),
        "resize, nearest": lambda image: F.interpolate(image, scale_factor=2),
        "resize, bilinear": lambda image: F.interpolate(image, scale_factor=2, mode="bilinear"),
        "resize, bicubic": lambda photo: F.interpolate(photo, 224, mode="bicubic"),
        "resize, antialiased": lambda photo: F.interpolate(
            photo, 224, mode="bilinear", antialias=True
        ),
        "grid_sample": lambda image, grid: F.grid_sample(image, grid, align_corners=False),
        "unfold": lambda image: F.unfold(image, 3, padding=1),
        "fold": lambda signals: F.fold(signals, 512, 2, stride=2),
        "pixel_shuffle": lambda image: F.pixel_shuffle(image, 2),
        "group_norm": lambda image: F.group_norm(image, 8),
        "instance_norm": lambda image: F.instance_norm(image),
        "cross_entropy": lambda x, labels: F.cross_entropy(x, labels),
        "embedding_bag": lambda index: bags(index.view(-1, 16)[:1024]),
        "lstm": lambda sequence: lstm(sequence),
        "gru": lambda sequence: gru(sequence),
        "einsum": lambda sequence: torch.einsum("ibd,jbd->bij", sequence, sequence),
        "cdist": lambda x, y: torch.cdist(x, y),
        "fft": lambda z: torch.fft.fft(z, norm="ortho"),
        "fft, one signal": lambda z: torch.fft.fft(z.flatten(), norm="ortho"),
        "rfft": lambda x: torch.fft.rfft(x, norm="ortho"),
        "rfft2": lambda x: torch.fft.rfft2(x, norm="ortho"),
        "stft": lambda signals: torch.stft(signals, 400, 160, window=window, return_complex=True),
        "solve": lambda definite, x: torch.linalg.solve(definite, x),
        "inv": lambda definite: torch.linalg.inv(definite),
        "inv, small matrices": lambda matrices: torch.linalg.inv(matrices),
        "slogdet": lambda definite: torch.linalg.slogdet(definite),
        "cholesky": lambda definite: torch.linalg.cholesky(definite),
    }
