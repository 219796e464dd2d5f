"""Large intermediate values are computed a tile at a time."""

import random
import re

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees, assert_same_call
from torch import nn, randn

import fusee

UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}


def arena_bytes(model):
    number, unit = re.search(r"arena ([\d.]+) (\w+)", model.explain()).groups()
    return float(number) * UNITS[unit]


def attention(q, **options):
    return F.scaled_dot_product_attention(q, -q, q * 2, **options)


def masked_twice(q):
    at = torch.arange(q.shape[2]) + (q[0, 0, 0, 0] > 99)
    near = (at[:, None] - at).abs() < 50
    return attention(attention(q, attn_mask=near), attn_mask=near)


def double(*shape):
    return randn(*shape, dtype=torch.float64)


# Each has a value of 60 MB or more, if that is made whole.
CASES = {
    "cdist": lambda: (lambda a, b: torch.cdist(a, b, p=1), randn(2, 301, 97), randn(1, 299, 97)),
    "cdist_max": lambda: (lambda a: torch.cdist(a, a, p=float("inf")), randn(333, 150)),
    "pdist": lambda: (F.pdist, randn(401, 200)),
    "bilinear": lambda: (nn.Bilinear(128, 16, 250).eval(), randn(601, 128), randn(601, 16)),
    "conv_transpose": lambda: (nn.ConvTranspose1d(1, 1, 1024).eval(), randn(1, 1, 16000)),
    "conv_transpose_dilated": lambda: (
        nn.ConvTranspose1d(2, 2, 511, 3, 5, 2, dilation=2).eval(),
        randn(1, 2, 16000),
    ),
    "conv_transpose_2d": lambda: (
        nn.ConvTranspose2d(4, 2, (15, 21), (2, 3), (1, 0), (1, 0), 2, dilation=(3, 2)).eval(),
        randn(1, 4, 150, 160),
    ),
    "bits": lambda: (lambda a, b: torch.nextafter(a[:, None], b).amax(1), randn(4001), randn(4003)),
    "pool_indices": lambda: (
        lambda x: F.max_pool2d(x, 15, 1, 7, return_indices=True),
        randn(1, 3, 150, 150),
    ),
    "bag_max": lambda: (
        nn.EmbeddingBag(999, 64, mode="max").eval(),
        torch.randint(999, (500, 512)),
    ),
    "bicubic": lambda: (
        lambda x, grid: F.grid_sample(x, grid, "bicubic", align_corners=False),
        randn(1, 3, 64, 64),
        randn(1, 600, 601, 2),
    ),
    "float64_attention": lambda: (attention, double(1, 1, 3001, 8)),
    "float64_causal": lambda: (lambda q: attention(q, is_causal=True), double(2, 3, 1100, 8)),
    "written_attention": lambda: (lambda q: (q @ q.mT).softmax(-1) @ q, randn(2, 2, 2001, 16)),
    "shared_mask": lambda: (masked_twice, randn(1, 1, 8001, 4)),
    "nearest": lambda: (
        lambda a, b: ((a[:, None] - b) ** 2).sum(-1).topk(3, largest=False).values,
        randn(1000, 16),
        randn(1001, 16),
    ),
    "total": lambda: (lambda a, b: (a[:, None] - b).abs().sum(), randn(4001), randn(4003)),
}


@pytest.mark.parametrize("name", CASES)
def test_a_broadcast_that_is_reduced_takes_little_memory(name):
    function, *args = CASES[name]()
    model = fusee.compile(function, tuple(args), check=False)
    assert_same_call(model, function, *args)
    assert arena_bytes(model) < 24 * 2**20


def test_tiles_give_the_same_bits_on_any_number_of_threads():
    function, *args = CASES["total"]()
    results = [fusee.compile(function, tuple(args), threads=n)(*args) for n in (1, 2, 200)]
    assert results[0] == results[1] == results[2]


def test_a_model_with_dynamic_sizes_is_tiled_once_they_are_large():
    def function(a, b):
        return torch.cdist(a, b, p=1)

    model = fusee.compile(function, (randn(4, 3), randn(5, 3)), dynamic=True)
    for rows, expected in (5, False), (777, True):
        args = randn(rows, 33), randn(rows + 2, 33)
        assert_same_call(model, function, *args)
        assert ("tiled" in model.profile(*args)) == expected


def test_a_bad_index_in_any_tile_is_refused():
    table, ids = randn(50, 64), torch.randint(50, (3000, 16))
    model = fusee.compile(lambda table, ids: table[ids].sum(1), (table, ids))
    assert "tiled" in model.explain()
    ids[-1, -1] = 50
    with pytest.raises(fusee.InputError, match="Index 50"):
        model(table, ids)


def random_step(dice, x):
    """A function that suits a tensor of this shape."""
    axis, other = dice.randrange(x.ndim), dice.randrange(x.ndim)
    size = x.shape[axis]
    picks = torch.randint(size, (size,))
    row = randn([n if dice.random() < 0.5 else 1 for n in x.shape], dtype=x.dtype)
    factor = next((n for n in (2, 3, 5, 7) if size % n == 0), 1)
    split = (factor, -1) if dice.random() < 0.5 else (-1, factor)
    weight = randn(x.shape[-1], 3, dtype=x.dtype) / x.shape[-1] ** 0.5
    steps = [
        lambda x: torch.tanh(x + row),
        lambda x: x.transpose(axis, other),
        lambda x: x.unflatten(axis, split),
        lambda x: x.flatten(min(axis, other), max(axis, other)),
        lambda x: x.softmax(axis) * size,
        lambda x: x - x.amax(axis, keepdim=True) + 1,
        lambda x: x.cumsum(axis) / size,
        lambda x: x.flip(axis) - x / 2,
        lambda x: x.index_select(axis, picks),
        lambda x: torch.cat([x.narrow(axis, 0, 1), x], axis),
        lambda x: F.pad(x, (1, 0)),
        lambda x: F.layer_norm(x, x.shape[-1:], eps=1.0),
        lambda x: x.sort(axis).values,
        lambda x: (x @ weight) @ weight.T if x.shape[-1] > 3 else x,
        lambda x: x.double().sin().to(x.dtype),
        lambda x: (x * 1j + 1).abs(),
    ]
    return dice.choice(steps)


@pytest.mark.parametrize("seed", range(24))
def test_random_chains_on_large_tensors_agree_with_eager(seed):
    dice = random.Random(seed)
    torch.manual_seed(seed)
    shape = [dice.choice([1, 2, 6, 15, 31, 70]) for _ in range(dice.randrange(1, 4))]
    shape.insert(dice.randrange(len(shape) + 1), 1_200_000 // torch.Size(shape).numel() + 1)
    a = randn(shape)
    b = randn([n if dice.random() < 0.5 else 1 for n in shape])
    steps, x = [], a * b
    for _ in range(dice.randrange(1, 6)):
        steps.append(random_step(dice, x))
        x = steps[-1](x)
    axes = [axis for axis in range(x.ndim) if dice.random() < 0.5] or [0]
    end = dice.choice([lambda x: x.abs().mean(axes), lambda x: x.amax(axes), lambda x: x * 2])

    def function(a, b):
        x = a * b
        for step in steps:
            x = step(x)
        return end(x)

    model = fusee.compile(function, (a, b), check=False, threads=dice.choice([1, 2, 64]))
    assert_agrees(model(a, b), function(a, b))
