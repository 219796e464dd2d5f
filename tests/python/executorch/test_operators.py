"""Each case becomes exactly one delegate, and gives eager's result."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn

from tests.python.executorch.lowering import Lowered

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def ids(*shape):
    return torch.randint(0, 5, shape)


def normalised_convolution():
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), norm, nn.ReLU6(inplace=True))


CASES = {
    "arithmetic": lambda: (lambda x, y: (x + y * 2 - 1) / (y.abs() + 1), randn(2, 3), randn(3)),
    "integers": lambda: (lambda x: (x // 2, x % 3, x > 2, x.sum(1)), ids(3, 4)),
    "activations": lambda: (
        lambda x: (F.gelu(x), F.silu(x), F.hardswish(x), F.glu(x)),
        randn(3, 4),
    ),
    "linear": lambda: (nn.Linear(6, 5), randn(2, 3, 6)),
    "convolution": lambda: (normalised_convolution(), randn(2, 3, 9, 9)),
    "transposed convolution": lambda: (nn.ConvTranspose3d(2, 3, 2, 2), randn(1, 2, 3, 3, 3)),
    "pooling": lambda: (
        lambda x: (*F.max_pool2d(x, 2, return_indices=True), F.adaptive_avg_pool2d(x, 3)),
        randn(1, 2, 8, 8),
    ),
    "norms": lambda: (nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(6)), randn(2, 4, 6)),
    "attention": lambda: (
        lambda x: F.scaled_dot_product_attention(x, x * 2, x + 1, is_causal=True),
        randn(1, 2, 5, 8),
    ),
    "recurrence": lambda: (nn.LSTM(4, 6, batch_first=True), randn(2, 3, 4)),
    "embedding": lambda: (nn.Embedding(5, 4), ids(2, 3)),
    "unread results": lambda: (nn.EmbeddingBag(5, 4), ids(6), torch.tensor([0, 2])),
    "views": lambda: (
        lambda x: torch.cat(x.permute(2, 0, 1).reshape(4, 6).split(2)[::-1], 1)[:, 1::2],
        randn(2, 3, 4),
    ),
    "indexing": lambda: (
        lambda x, i: (x[i], x.index_put((i[:1],), x[0] * 2), x.topk(2)[1]),
        randn(5, 3),
        ids(4),
    ),
    "resizing": lambda: (nn.Upsample(scale_factor=2, mode="bilinear"), randn(1, 2, 3, 3)),
    "outside the core operators": lambda: (lambda x: (x.median(), x.erfinv()), torch.rand(3, 5)),
    "no elements": lambda: (lambda x: (x + 1, x.sum(0)), randn(0, 3)),
    "branch": lambda: (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), randn(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_is_one_delegate(name):
    model, *args = CASES[name]()
    lowered = Lowered(model, *args)
    lowered.assert_one_delegate()
    lowered.assert_agrees_on(*args)


@pytest.mark.parametrize("name", ["linear", "convolution", "attention", "views"])
def test_a_decomposed_operator_is_one_delegate(name):
    model, *args = CASES[name]()
    lowered = Lowered(model, *args, older=True)
    lowered.assert_one_delegate()
    lowered.assert_agrees_on(*args)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_means_of_an_image_are_one_delegate(dtype):
    def means(x):
        along = [x.mean(axis, keepdim=keep) for axis in (1, 3, None) for keep in (False, True)]
        return x.mean(), *along, torch.mean(x.float(), dtype=dtype)

    image = torch.rand(1, 3, 224, 224).to(dtype)
    lowered = Lowered(means, image)
    lowered.assert_one_delegate()
    torch.testing.assert_close(tuple(lowered.method.execute([image])), means(image))
