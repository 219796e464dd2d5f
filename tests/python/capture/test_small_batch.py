"""Capture learns layouts from two rows of a large batch, and they are eager's for all of it."""

import pytest
import torch
import torch.nn.functional as F

import fusee
from fusee._capture.shapes import small_batch

SHAPE = (5, 4, 6, 6)
CALLS = {
    "convolution": lambda x: F.conv2d(x, torch.ones(3, 4, 3, 3)),
    "unbatched_convolution": lambda x: F.conv2d(x[:, 0], torch.ones(3, 5, 3, 3)),
    "linear": lambda x: F.linear(x, torch.ones(3, 6)),
    "matmul": lambda x: x[0, 0] @ x,
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, x[:1]),
    "pool": lambda x: F.max_pool2d(x, 2),
    "norm_of_everything": lambda x: F.layer_norm(x, SHAPE),
    "padded_batch": lambda x: F.pad(x, [1] * 8),
    "padded_image": lambda x: F.pad(x, [1] * 4),
    "broadcast": lambda x: x[:1] * x[:, :1] + x[0],
    "in_place": lambda x: x.clone()[:, 1:].relu_(),
    "rows_inside": lambda x: x.transpose(0, 1).sin(),
    "contiguous": lambda x: x.contiguous(),
}


@pytest.fixture(autouse=True)
def _every_batch_is_large(monkeypatch):
    monkeypatch.setattr(small_batch, "_FEWEST_ELEMENTS", 1)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name", CALLS)
def test_sizes_and_strides_are_eagers(name, memory_format):
    def layout(x):
        y = CALLS[name](x)
        return *y.shape, *y.stride(), y.storage_offset()

    x = torch.randn(SHAPE).contiguous(memory_format=memory_format)
    assert fusee.compile(layout, (x,), check=False)(x) == layout(x)


def test_a_batch_of_two_does_not_pass_for_a_larger_one():
    with pytest.raises(fusee.Error, match=r"\(5\) must match .* \(2\)"):
        fusee.compile(torch.add, (torch.ones(5, 3), torch.ones(2, 3)))
