import pytest
import torch
from agreement import assert_agrees, assert_same_call, line_of
from torch import nn


@torch.library.custom_op("fusee_hosting::halves", mutates_args=())
def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.from_numpy(x.numpy() / 2), torch.from_numpy(x.numpy().sum(0))


@halves.register_fake
def _(x):
    return torch.empty_like(x), x.new_empty(x.shape[1:])


@torch.library.custom_op("fusee_hosting::double_", mutates_args=["x"])
def double_(x: torch.Tensor) -> None:
    x.numpy()[...] *= 2


def compiled(function, **settings):
    return torch.compile(function, backend="fusee", **settings)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_custom_operator_is_left_to_pytorch_and_the_rest_is_not(models, dynamic):
    def function(x):
        half, total = halves(x.sin() + 1)
        return (half * total).view(x.shape[0] * 3).cos()

    model = compiled(function, dynamic=dynamic, fullgraph=True)
    with pytest.warns(UserWarning, match="Fusee leaves") as caught:
        assert_same_call(model, function, torch.randn(4, 3))
    (warning,) = caught
    _, row = str(warning.message).splitlines()
    assert "fusee_hosting.halves" in row
    assert line_of(function, 1) in row
    assert_same_call(model, function, torch.randn(7 if dynamic else 4, 3))
    assert len(models) == 2


def test_a_write_by_pytorch_through_a_view_is_seen_by_the_next_region():
    def function(x):
        y = x + 1
        double_(y[1])
        y[0] -= 1
        return y * 3

    with pytest.warns(UserWarning, match="double_"):
        assert_same_call(compiled(function), function, torch.randn(3, 2))


def test_tensors_on_another_device_are_left_to_pytorch(models):
    def function(x, elsewhere):
        return x.exp(), elsewhere + 1

    with pytest.warns(UserWarning, match="add at .*: a tensor is on meta"):
        here, there = compiled(function)(torch.zeros(2), torch.empty(3, device="meta"))
    assert here.tolist() == [1, 1]
    assert there.is_meta
    assert len(models) == 1


def test_a_type_that_fusee_lacks_is_left_to_pytorch():
    def function(x):
        return (x * 2).to(torch.float8_e4m3fn).float() + 1

    with pytest.warns(UserWarning, match="Fusee leaves"):
        assert_same_call(compiled(function), function, torch.randn(5))


def test_gradients_are_pytorchs_and_inference_is_still_fusees(models):
    module, x = nn.Linear(3, 2), torch.randn(4, 3)
    model = compiled(lambda x: module(x).tanh().sum())
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="gradients are needed"):
            actual = torch.autograd.grad(model(x), module.weight)
        assert_agrees(actual, torch.autograd.grad(module(x).tanh().sum(), module.weight))
    assert not models
    assert not model(x).requires_grad
    assert len(models) == 1


def test_a_part_under_no_grad_is_compiled_beside_one_that_needs_gradients(models):
    def function(x):
        with torch.no_grad():
            scale = x.abs().amax()
        return (x / scale).sum()

    x = torch.tensor([1.0, -4.0], requires_grad=True)
    with torch.enable_grad(), pytest.warns(UserWarning, match="gradients are needed"):
        compiled(function)(x).backward()
    assert x.grad.tolist() == [0.25, 0.25]
    assert len(models) == 1


def test_function_transforms_are_left_to_pytorch():
    def function(x):
        return torch.vmap(torch.func.grad(lambda row: row.sin().sum()))(x + 1) * 2

    with pytest.warns(UserWarning, match="torch.func"):
        assert_same_call(compiled(function), function, torch.randn(3, 2))


def test_overlapping_arguments_that_are_written_give_eagers_result():
    def function(a, b):
        a.add_(1)
        return a * b

    model = compiled(function)
    assert model(torch.ones(3), torch.ones(3)).tolist() == [2, 2, 2]
    x = torch.ones(4)
    with pytest.warns(UserWarning, match="shares memory"):
        assert model(x[:3], x[1:]).tolist() == [4, 4, 2]
    assert x.tolist() == [2, 2, 2, 1]


def test_a_bad_index_raises_eagers_error_and_the_model_still_works():
    model, x = compiled(lambda x, index: x[index] + 1), torch.arange(3)
    with pytest.raises(IndexError, match="out of bounds"):
        model(x, torch.tensor([3]))
    assert model(x, torch.tensor([2])).tolist() == [3]
