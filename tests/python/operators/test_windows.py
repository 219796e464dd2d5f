"""Transposed convolution, pooling with indices and `Bilinear`, in each of their lowerings."""

import pytest
import torch
import torch.nn.functional as F
from agreement import compiled_and_checked
from torch import nn

TRANSPOSED = {
    "long window": (nn.ConvTranspose1d(1, 1, 64), (1, 1, 300)),
    "whole phases": (nn.ConvTranspose1d(2, 3, 16, 4, 6), (2, 2, 21)),
    "phases of two lengths": (nn.ConvTranspose2d(2, 3, (7, 5), (3, 2), (2, 1), 1), (2, 2, 11, 12)),
    "groups": (nn.ConvTranspose2d(4, 6, 7, 2, 3, 1, groups=2), (1, 4, 9, 10)),
    "depthwise": (nn.ConvTranspose2d(4, 4, 4, 2, 1, groups=4), (1, 4, 9, 10)),
    "dilated": (nn.ConvTranspose2d(2, 3, 5, (1, 2), 1, dilation=(2, 1)), (1, 2, 20, 20)),
    "volume": (nn.ConvTranspose3d(2, 2, 5, 2, 2), (1, 2, 6, 7, 8)),
    "window larger than the input": (nn.ConvTranspose2d(2, 3, 11, (1, 2), 1), (2, 2, 3, 2)),
    "dilated and strided": (nn.ConvTranspose1d(2, 3, 9, 4, 3, 2, dilation=6), (2, 2, 3)),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", TRANSPOSED)
def test_a_transposed_convolution_agrees(name, dynamic):
    layer, shape = TRANSPOSED[name]
    shapes = [shape, (*shape[:-1], shape[-1] + 5)] if dynamic else [shape]
    compiled_and_checked(layer.eval(), *[(torch.randn(it),) for it in shapes], dynamic=dynamic)


def test_an_infinity_reaches_only_the_results_that_a_transposed_convolution_adds_it_to():
    layer, x = nn.ConvTranspose1d(1, 2, 11, 2).eval(), torch.randn(1, 1, 40)
    model = compiled_and_checked(layer, (x,))
    x[0, 0, 20] = torch.inf
    assert (~model(x)[0, 0].isfinite()).nonzero().flatten().tolist() == list(range(40, 51))


POOLS = {
    "wide": lambda x: F.max_pool2d(x, 7, 1, 3, return_indices=True),
    "dilated": lambda x: F.max_pool2d(x, (3, 2), (2, 1), 1, 2, True, return_indices=True),
    "volume": lambda x: F.max_pool3d(x, 3, 2, 1, return_indices=True),
    "adaptive": lambda x: F.adaptive_max_pool2d(x, (4, 1), return_indices=True),
    "channels last": lambda x: F.max_pool2d(x.permute(0, 3, 1, 2), 3, return_indices=True),
}


@pytest.mark.parametrize("name", POOLS)
def test_pooling_locates_the_first_of_equal_maxima_or_the_last_nan(name):
    ties = torch.randint(3, (2, 5, 11, 9)).float()
    holes = ties.masked_fill(torch.rand_like(ties) < 0.1, torch.nan)
    compiled_and_checked(POOLS[name], (ties,), (holes,))


@pytest.mark.parametrize("sizes", [(9, 2), (2, 9)])
def test_bilinear_agrees_whichever_input_is_longer(sizes):
    compiled_and_checked(nn.Bilinear(*sizes, 4).eval(), tuple(torch.randn(3, 5, n) for n in sizes))
