"""Flat data, large means, extreme scales and exact zeros, beside eager in float64."""

from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees, compiled_and_checked

import fusee

DEVICES = ["cpu", "reference"]
SHAPE = (2, 8, 24, 25)


def channels_last(x):
    return F.max_pool2d(x, 1)


def core_layer_norm(x):
    return torch.native_layer_norm(x, x.shape[2:], None, None, 1e-5)


NORMS = {
    "layer": lambda x: F.layer_norm(x, x.shape[2:]),
    "layer statistics": core_layer_norm,
    "group": lambda x: F.group_norm(x, 2),
    "group, channels last": lambda x: F.group_norm(channels_last(x), 2),
    "instance": F.instance_norm,
    "instance, channels last": lambda x: F.instance_norm(channels_last(x)),
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
    "rms": lambda x: F.rms_norm(x, x.shape[3:], eps=1e-6),
    "rms by hand": lambda x: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt(),
    "var_mean": lambda x: torch.var_mean(x, (0, 2, 3)),
    "std": lambda x: x.std(-1),
    "vector norm": lambda x: x.norm(dim=1),
    "normalize": F.normalize,
    "cosine_similarity": lambda x: F.cosine_similarity(x, x.flip(0)),
}


def as_float(results):
    return tuple(map(as_float, results)) if isinstance(results, tuple) else results.float()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", NORMS)
def test_a_large_mean_costs_a_norm_no_accuracy(name, device):
    function, noise = NORMS[name], torch.randn(SHAPE)
    model = fusee.compile(function, (noise,), device=device)
    for mean, spread in [(0.3, 0), (101325.3, 0), (101325.3, 0.05), (-3e7, 4), (1e3, 1)]:
        x = noise * spread + mean
        expected = function(x.double())
        if spread == 0 and name.startswith(("layer", "group", "instance", "batch")):
            first = model(x)
            assert not (first[0] if isinstance(first, tuple) else first).any()
        else:
            actual = model(x)
            assert_agrees(
                tuple(actual) if isinstance(actual, tuple) else actual, as_float(expected)
            )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64, torch.float64])
def test_std_neither_overflows_nor_underflows(dtype, device):
    def function(x):
        return torch.std_mean(x, -1)

    noise = torch.randn(3, 100, dtype=dtype) + 1
    model = fusee.compile(function, (noise,), device=device)
    flat, wide = torch.ones_like(noise), torch.promote_types(dtype, torch.float64)
    for x in (noise * 1e19, noise * 1e37, noise * 1e-25, flat * 3e38, flat * 101325.3):
        for actual, expected in zip(model(x), function(x.to(wide)), strict=True):
            torch.testing.assert_close(
                actual, expected.to(actual.dtype), atol=0, rtol=8 * torch.finfo(dtype).eps
            )


@pytest.mark.parametrize(("shape", "axis"), [((768, 64), 0), ((2, 96, 8, 8), 1), ((2, 16000), 1)])
def test_the_mean_of_flat_data_is_within_a_few_roundings(shape, axis):
    model = fusee.compile(lambda x: x.mean(axis), (torch.randn(shape),))
    for value in torch.linspace(0.3, 101325.3, 20):
        error = model(value.expand(shape).contiguous()) / value - 1
        assert error.abs().max() <= 4 * torch.finfo().eps


def test_a_convolution_counts_a_mask_exactly():
    ones, mask = torch.ones(16, 16, 3, 3), torch.ones(1, 16, 32, 32)
    mask[..., 9:22, 9:22] = 0

    def function(x):
        counts = F.conv2d(x, ones, padding=1)
        return counts == 0, counts.long(), (F.conv2d(x, ones * 2) * (1 / 288)).long()

    compiled_and_checked(function, (mask,))


@pytest.mark.parametrize("outlier", [1e9, -9999, inf, nan])
def test_an_outlier_stays_within_its_windows(outlier):
    conv, x = torch.nn.Conv2d(32, 32, 3, padding=1).eval(), torch.randn(1, 32, 32, 32)
    model = fusee.compile(conv, (x,))
    assert "winograd" in str(model.explain())
    outside = torch.ones(32, 32, dtype=torch.bool)
    outside[12:15, 12:15] = False
    expected = conv(x).detach()[..., outside]
    x[0, :, 13, 13] = outlier
    torch.testing.assert_close(model(x)[..., outside], expected)


@pytest.mark.parametrize("convolves", [False, True])
@pytest.mark.parametrize(
    ("data", "weights", "scales"),
    [
        (1e25, 1, [1e-30, 1e-16]),
        (1e30, 1e-35, [1e-10]),
        (1e-10, 1e36, [1e3]),
        (1e-30, 1, [9e3] * 11),
    ],
)
def test_a_scale_after_a_product_keeps_the_range_of_its_weights(data, weights, scales, convolves):
    w = torch.randn(8, 8, 1, 1) * weights

    def function(x):
        y = F.conv2d(x, w) if convolves else F.linear(x, w.flatten(1))
        for scale in scales:
            y = y * scale
        return y

    compiled_and_checked(function, (torch.randn(1, 8, 8, 8) * data,))


@pytest.mark.parametrize("precision", ["exact", "bfloat16", "float16", "int8", "int4"])
def test_an_ordinary_scale_is_folded(precision):
    layer = torch.nn.Linear(256, 256).eval()
    model = fusee.compile(lambda x: layer(x) * 0.3, (torch.randn(4, 256),), precision=precision)
    assert "+mul" not in str(model.explain())


@pytest.mark.parametrize(("data", "weights", "gates"), [(1e30, 1e-10, 1e-35), (1e-30, 1e10, 1e30)])
def test_a_gate_before_a_product_keeps_the_range_of_its_weights(data, weights, gates):
    w = torch.randn(4, 8, 1, 1) * weights
    args = torch.randn(1, 8, 8, 8) * data, torch.rand(1, 8, 1, 1) * gates
    compiled_and_checked(lambda x, gate: F.conv2d(x * gate, w), args)


ON_ANY_SIZE = {
    "logsumexp": lambda x: x.logsumexp(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "histc": lambda x: x.histc(3),
    "histogram": lambda x: tuple(x.histogram(3)),
}


@pytest.mark.parametrize("name", ON_ANY_SIZE)
def test_a_size_from_data_may_be_zero(name):
    x = torch.rand(9)
    compiled_and_checked(lambda x: ON_ANY_SIZE[name](x[x > 0]), (x,), (-x,))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_a_dynamic_size_does_not_change_a_resize_to_the_same_size(mode):
    def function(x):
        return F.interpolate(x, (6, 7), mode=mode)

    x = torch.randn(1, 2, 6, 7)
    fixed = fusee.compile(function, (x,))
    dynamic = compiled_and_checked(function, (torch.randn(1, 2, 9, 5),), dynamic=True)
    x[0, 0, 2, 3] = inf
    assert torch.equal(dynamic(x), fixed(x))


def test_a_dynamic_width_does_not_change_the_rounding_of_attention():
    args = tuple(torch.randn(3, 1, 2, 9, 24).mul(4).bfloat16())
    fixed = fusee.compile(F.scaled_dot_product_attention, args)
    dynamic = fusee.compile(F.scaled_dot_product_attention, args, dynamic=True)
    torch.testing.assert_close(dynamic(*args), fixed(*args))
