import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees


def sharing(tensors):
    return [[torch._C._is_alias_of(a, b) for a in tensors] for b in tensors]


def placement(x):
    strides = [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]
    return strides, x.storage_offset()


def assert_like_eager(function, make_args, dynamic):
    """Compares elements, strides, offsets, identity and shared memory, of arguments and results."""
    model = torch.compile(function, backend="fusee", dynamic=dynamic)
    for size in (4, 6) if dynamic else (4,):
        found = []
        for each in (model, function):
            torch.manual_seed(size)
            args = make_args(size)
            found.append([*args, *each(*args)])
        assert_agrees(*found)
        for describe in (
            sharing,
            lambda tensors: [[a is b for a in tensors] for b in tensors],
            lambda tensors: list(map(placement, tensors)),
        ):
            assert describe(found[0]) == describe(found[1])


def views_of_an_input(x):
    return x.t(), x[1:, ::2], x.view(-1), x.unsqueeze(0).expand(2, -1, -1), x.detach(), x + 1


def views_of_a_result(x):
    y = x * 2
    return y, y[1], *y.split([1, 4], dim=1), y.t().reshape(-1), y.float(), F.dropout(y, 0.5, False)


def writes(x):
    row = x[1]
    x[:, :2].mul_(3)
    y = (x + 1).relu_()
    y[0] = row
    return x.add_(1), row, y, y.t()


def layouts(x):
    y = x.t() + 1
    return y, y.contiguous(), x.t().clone(), torch.ones_like(y), y.max(dim=0).values


def changed_layout(x):
    y = x + 1
    early = y[0]
    y.t_().unsqueeze_(0)
    return early, y, y * 2, y.as_strided((2, 2), (1, 2))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function", [views_of_an_input, views_of_a_result, writes, layouts, changed_layout]
)
def test_results_share_memory_and_have_strides_as_in_eager(function, dynamic):
    assert_like_eager(function, lambda n: [torch.randn(n, 5)], dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_channels_last_image_gives_a_channels_last_result(dynamic):
    def make_args(n):
        image = torch.randn(2, 3, n + 3, n + 4).contiguous(memory_format=torch.channels_last)
        return image, torch.randn(5, 3, 3, 3)

    assert_like_eager(lambda x, w: [F.conv2d(x, w).relu()], make_args, dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_copy_of_an_input_with_gaps_is_not_taken_for_a_view(dynamic):
    def function(x):
        return x.contiguous().add_(1), x.reshape(-1).mul_(2), x[0].neg_()

    assert_like_eager(function, lambda n: [torch.randn(n, 9)[:, 2:7]], dynamic)


def test_autograd_notices_a_write_to_a_tensor_that_it_saved():
    weight, x = torch.ones(3, requires_grad=True), torch.ones(3)
    with torch.enable_grad():
        loss = (weight * x).sum()
    torch.compile(lambda x: x.mul_(2), backend="fusee")(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_empty_result_can_be_grown_through_out():
    out = torch.compile(lambda x: x.new_empty(0), backend="fusee")(torch.ones(2))
    assert torch.add(torch.ones(3), 1, out=out).tolist() == [2, 2, 2]
