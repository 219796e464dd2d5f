"""A call gives what eager gives for its arguments as they are: containers, widths and classes."""

import collections
import types

import pytest
import torch
from agreement import assert_agrees, assert_same_call
from torch import nn

import fusee

X, Y = torch.arange(3.0), torch.tensor([5.0, -1, 2])


def add_key(d):
    d["y"] = d["x"] * 2
    return d["x"] + 1


def replace_and_remove(d):
    d["x"] = d.pop("old") + d["x"]


def append_and_return(items):
    items.append(items[0] + 1)
    return items


def rotate(items):
    items.insert(0, items.pop())
    return len(items)


def set_attributes(state):
    state.h, state.name = state.h.tanh(), "warm"
    state.layers[1]["k"] = torch.cat([state.layers[1]["k"], state.h])
    return state.h


def space():
    return types.SimpleNamespace(h=X + 0, layers=[{"k": Y + 0}, {"k": Y + 1}])


CHANGING = {
    add_key: lambda: {"x": X + 0},
    replace_and_remove: lambda: collections.OrderedDict(x=X + 0, old=Y + 0),
    append_and_return: lambda: [X + 0],
    rotate: lambda: [X + 0, Y + 0, X * Y],
    set_attributes: space,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("function", CHANGING)
def test_a_change_to_a_container_reaches_the_callers(function, dynamic):
    example, ours, theirs = (CHANGING[function]() for _ in range(3))
    model = fusee.compile(function, (example,), dynamic=dynamic)
    assert_agrees(example, theirs)
    actual, expected = model(ours), function(theirs)
    assert_agrees((actual, ours), (expected, theirs))
    assert (actual is ours) == (expected is theirs)


def test_what_a_call_leaves_in_a_container_stays_the_same_object():
    state = space()
    layers, untouched = state.layers, state.layers[0]["k"]
    result = fusee.compile(set_attributes, (space(),))(state)
    assert state.layers is layers
    assert state.layers[0]["k"] is untouched
    assert state.h is result


@pytest.mark.parametrize("function", [add_key, append_and_return, rotate])
def test_a_saved_model_changes_containers_too(function, tmp_path):
    ours, theirs = CHANGING[function](), CHANGING[function]()
    fusee.compile(function, (ours,)).save(tmp_path / "model.fusee")
    actual, expected = fusee.load(tmp_path / "model.fusee")(ours), function(theirs)
    assert_agrees((actual, ours), (expected, theirs))


def test_a_change_to_a_set_is_refused():
    with pytest.raises(fusee.UnsupportedError, match="changes seen, a set"):
        fusee.compile(lambda x, seen: seen.add(1) or x, (X, set()))


def test_the_order_of_keys_is_tried_in_every_variant():
    def function(d, joins):
        return torch.cat(list(d.values())) if joins else d["a"] + d["b"]

    model = fusee.compile(function, ({"a": X, "b": Y}, False))
    with pytest.raises(fusee.InputError, match="keys in the order"):
        model({"b": Y, "a": X}, True)


WIDTHS = {
    "limit": lambda n: n / torch.iinfo(n.dtype).max,
    "overflow": lambda n: (n * 4).float(),
    "result": lambda n: n.flip(0),
    "like": lambda n: torch.zeros_like(n),
    "moved": lambda n: (n.to("cpu"), n.new_ones(2), torch.ones(2).to(n)),
    "bytes": lambda n: n.view(torch.uint8).sum(),
    "branch": lambda n: n.float() if n.dtype == torch.int64 else -n.float(),
    "sum": lambda n: n.sum(),
}


@pytest.mark.parametrize("name", WIDTHS)
def test_int32_for_int64_gives_what_eager_gives_for_int32(name, tmp_path):
    model = fusee.compile(WIDTHS[name], (torch.tensor([2, 3]),), dynamic=True)
    model.save(tmp_path / "model.fusee")
    for each in (model, fusee.load(tmp_path / "model.fusee")):
        for dtype in (torch.int32, torch.int64):
            assert_same_call(each, WIDTHS[name], torch.tensor([2**30, -5, 1], dtype=dtype))


def test_ids_and_masks_of_int32_need_no_variant():
    table = nn.Embedding(9, 2).eval()

    def function(ids, mask):
        return (table(ids) * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    ids, mask = torch.tensor([[1, 8, 0]]), torch.tensor([[1, 1, 0]])
    model = fusee.compile(function, (ids, mask))
    assert "variant" not in model.explain()
    assert_same_call(model, function, ids.int(), mask.int())


class Labelled(torch.Tensor):
    label = "image"


class Scaling(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, kinds, args=(), kwargs=None):
        result = super().__torch_function__(function, kinds, args, kwargs or {})
        return result.as_subclass(torch.Tensor) * 100 if function is torch.abs else result


def test_a_subclass_that_changes_operators_is_refused_in_the_example_and_at_a_call():
    with pytest.raises(fusee.UnsupportedError, match="Scaling, whose own __torch_function__"):
        fusee.compile(torch.abs, (Y.as_subclass(Scaling),))
    with pytest.raises(fusee.InputError, match="Scaling, whose own __torch_function__"):
        fusee.compile(torch.abs, (Y,))(Y.as_subclass(Scaling))


@pytest.mark.parametrize("make", [nn.Parameter, lambda x: x.as_subclass(Labelled)])
def test_a_subclass_that_only_labels_is_taken(make):
    assert_agrees(fusee.compile(torch.abs, (make(Y),))(make(-X)), X)


def test_a_view_whose_failure_is_caught_holds_calls_to_the_examples_layout():
    def function(x):
        try:
            return x.view(-1).sum()
        except RuntimeError:
            return -x.sum()

    model = fusee.compile(function, (torch.ones(2, 3),))
    with pytest.raises(fusee.InputError, match="strides"):
        model(torch.ones(3, 2).t())
