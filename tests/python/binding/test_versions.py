"""A write to an argument counts for autograd, as one of PyTorch's own does."""

import pytest
import torch

import fusee
import fusee.tree.torch as ttorch


def scale(x, by):
    return x.mul_(by) + 1


@pytest.mark.parametrize("way", ["compiled", "loaded", "torch.compile"])
def test_a_gradient_that_needs_the_old_elements_is_refused(way, tmp_path):
    model = fusee.compile(scale, (torch.ones(2), torch.ones(2)))
    if way == "loaded":
        model.save(tmp_path / "m.fusee")
        model = fusee.load(tmp_path / "m.fusee")
    elif way == "torch.compile":
        model = torch.compile(scale, backend="fusee")
    weight, x, by = torch.ones(2, requires_grad=True), torch.ones(2), torch.full((2,), 10.0)
    of_x, of_by = (weight * x).sum(), (weight * by).sum()
    model(x[:], by)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        of_x.backward()
    of_by.backward()
    assert weight.grad.tolist() == [10, 10]


def test_the_leaves_of_a_tree_count_writes():
    t = ttorch.ones({"a": (2,), "x": {"b": (2,), "c": (2,)}}) + 1
    fusee.compile(lambda t: t.x.mul_(2).sum(), (t.clone(),))(t)
    assert (t.a._version, t.x.b._version, t.x.c._version) == (0, 1, 1)


def test_only_a_call_that_writes_counts():
    def model(x, index):
        return x.add_(1)[index] if x.shape[0] > 2 else x[index]

    index = torch.tensor([0])
    compiled = fusee.compile(model, (torch.ones(4), index), dynamic=True)
    short, long = torch.ones(2), torch.ones(3)
    compiled(short, index)
    compiled.profile(long, index)
    with pytest.raises(fusee.InputError):
        compiled(long, index + 9)
    assert (short._version, long._version) == (0, 0)
    compiled(long, index)
    assert long._version == 1


def test_an_inference_tensor_has_no_version():
    model = fusee.compile(scale, (torch.ones(2), 2.0))
    with torch.inference_mode():
        x = torch.ones(2)
        model(x, 3.0)
    assert x.tolist() == [3, 3]
