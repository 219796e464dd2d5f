"""A write that is refused at one leaf changes none."""

import operator

import numpy as np
import pytest
import torch
from torch.nn import functional

import fusee.tree.numpy as tnp
import fusee.tree.torch as ttorch
from fusee.tree import FastTreeValue, TreeValue, flatten_values


def ones(*shape, **options):
    return torch.ones(*shape or (3,), **options)


def inferred():
    with torch.inference_mode():
        return ones()


def pair(last):
    return ttorch.Tensor({"a": ones(), "x": {"b": last}})


def set_item(index, value):
    return lambda t: operator.setitem(t, index, value)


INDEX = torch.tensor([0, 2])
WRITES = {
    "operator": lambda t: operator.imul(t, 2),
    "method": lambda t: t.add_(pair(ones())),
    "function": lambda t: torch.neg_(t),
    "proxy": lambda t: t.torch.mul_(2),
    "copy": lambda t: t.copy_(torch.arange(3.0)),
    "slice": set_item(slice(None), torch.arange(3.0)),
    "out": lambda t: torch.add(pair(ones()), 1, out=t),
    "inplace": lambda t: functional.hardsigmoid(t, inplace=True),
    "random": lambda t: t.normal_(),
    "cumsum": lambda t: t.cumsum_(0),
    "general tree": lambda t: operator.imul(t.type(FastTreeValue), 2),
}
UNWRITABLE = {
    "needs a gradient": lambda: ones(requires_grad=True),
    "view of one that does": lambda: ones(6, requires_grad=True)[:3],
    "view that does": lambda: ones(6)[:3].requires_grad_(),
    "one of several views": lambda: (ones(2, 3, requires_grad=True) * 2).unbind()[0],
    "inference": inferred,
    "expanded": lambda: ones(1).expand(3),
}
REFUSED = {
    "cast": (ones().long(), lambda t: operator.imul(t, 0.5)),
    "cast of out": (ones().long(), lambda t: torch.mul(pair(ones()), 2, out=t)),
    "out of a product": (ones().long(), lambda t: torch.mv(ones(3, 3), pair(ones()), out=t)),
    "out of a constructor": (ones().long(), lambda t: ttorch.randn(t.shape, out=t)),
    "no kernel": (ones().bool(), lambda t: t.neg_()),
    "initialiser": (ones().long(), torch.nn.init.normal_),
    "dropout": (ones().long(), lambda t: functional.dropout(t, 0.9, inplace=True)),
    "overflow": (ones().byte(), lambda t: t.fill_(300)),
    "zero divisor": (ones().long(), lambda t: t.remainder_(pair(0 * ones().long()))),
    "row": (ones(2), set_item(2, 5)),
    "rows": (ones(2), set_item(INDEX, 5)),
    "mask": (ones(2), set_item(ones().bool(), 5)),
    "shape of rows": (ones(3, 3), set_item(INDEX, torch.zeros(2))),
    "dtype of rows": (ones().long(), set_item(INDEX, torch.zeros(2))),
    "list": (ones(3, 3), lambda t: t.index_put_((INDEX,), torch.zeros(2))),
    "index_fill": (ones(2), lambda t: t.index_fill_(0, INDEX, 5)),
    "scatter": (ones(2), lambda t: t.scatter_(0, INDEX, 5)),
    "axis": (ones(()), lambda t: t.unsqueeze_(1)),
    "gradient": (ones().long(), lambda t: t.requires_grad_()),
    "history": (ones().long(), lambda t: t.mul_(ones(requires_grad=True))),
}  # fmt: skip


def state_of(t):
    return [
        (x.tolist(), x.requires_grad, x.is_inference() or x._version) for x in flatten_values(t)
    ]


def assert_refused_whole(t, write):
    before = state_of(t)
    with pytest.raises((RuntimeError, IndexError)) as caught:
        write(t)
    assert "x.b" in f"{caught.value} {getattr(caught.value, '__notes__', '')}"
    assert state_of(t) == before


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("leaf", UNWRITABLE)
def test_a_leaf_that_cannot_be_written_to(write, leaf):
    assert_refused_whole(pair(UNWRITABLE[leaf]()), WRITES[write])


@pytest.mark.parametrize("name", REFUSED)
def test_a_write_that_does_not_suit_a_leaf(name):
    last, write = REFUSED[name]
    assert_refused_whole(pair(last.clone()), write)


def test_an_operand_that_overlaps_its_target():
    memory = torch.arange(4.0)
    other = pair(memory[:3])
    assert_refused_whole(pair(memory[1:]), lambda t: t.add_(other))


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.normal_(),
        lambda x: x.bernoulli_(ones() / 2),
        lambda x: x.random_(9),
        torch.nn.init.uniform_,
        lambda x: functional.dropout(x, inplace=True),
        lambda x: torch.rand(3, out=x),
        lambda x: x.add_(x).cumsum_(0),
        lambda x: x.index_add_(0, INDEX, x[:2] * 2),
        lambda x: operator.setitem(x, INDEX, x[1].clone() * 3),
        lambda x: x.resize_(2).unsqueeze_(0),
        lambda x: x.as_strided_((1,), (1,), 1).as_strided_((3,), (1,), 0),
        lambda x: operator.setitem(x, slice(None), x),
    ],
)
def test_a_rehearsal_changes_neither_results_nor_random_numbers(write):
    t, plain = pair(ones().double()), [ones(), ones().double()]
    torch.manual_seed(0)
    write(t)
    after = torch.rand(())
    torch.manual_seed(0)
    for leaf, expected in zip(flatten_values(t), plain, strict=True):
        write(expected)
        assert torch.equal(leaf, expected)
    assert torch.rand(()) == after


def test_a_write_that_needs_gradients_gives_them():
    weight = ones(requires_grad=True)
    t = pair(weight * 2)
    t *= weight
    t[INDEX] = weight[:2]
    t.sum().backward()
    assert weight.grad.tolist() == [2, 7, 0]


def test_a_function_is_applied_once_to_each_element():
    seen = []
    pair(ones()).apply_(lambda x: seen.append(x) or x)
    assert seen == [1] * 6


def read_only():
    return np.broadcast_to(np.ones(3), 3)


@pytest.mark.parametrize(
    ("last", "write"),
    [
        (np.ones(3, int), lambda t: operator.imul(t, 0.5)),
        (np.ones(2), lambda t: operator.iadd(t, np.ones(3))),
        (np.ones(3, int), lambda t: np.multiply(t, 0.5, out=t)),
        (np.ones(3, int), lambda t: np.modf(t + 0.5, out=(t, t))),
        (np.ones(3, int), lambda t: tnp.multiply(t, 0.5, t)),
        (np.ones(3, int), lambda t: np.copyto(t, 0.5)),
        (np.ones(2), lambda t: np.add.at(t, [0, 2], 1)),
        (np.ones(2), lambda t: np.put(t, 2, 5)),
        (np.ones(2), lambda t: np.cumsum(np.ones(3), out=t)),
        (np.ones(2), set_item(2, 5)),
        (np.ones(2), lambda t: operator.setitem(t.type(FastTreeValue), 2, 5)),
        (np.ones(3, np.uint8), set_item(0, -1)),
        (read_only(), lambda t: t.fill(0)),
        (read_only(), lambda t: t.np.fill(0)),
        (read_only(), lambda t: t.sort()),
    ],
)
def test_arrays(last, write):
    t = tnp.ndarray({"a": np.array([3.0, 2, 1]), "b": last})
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError)):
        write(t)
    assert (t.a.tolist(), t.b.all()) == ([3, 2, 1], True)


def test_arrays_are_written_to_once():
    t = tnp.array({"a": [3, 2], "b": [2.0, 1.0]})
    t += t
    np.add.at(t, [0, 0], 1)
    t.sort()
    assert t.tolist().json() == {"a": [4, 8], "b": [2, 6]}


def test_lists():
    t = FastTreeValue({"a": [1, 2], "b": [1]})
    for write in (set_item(1, 5), lambda t: operator.delitem(t, 1)):
        with pytest.raises(IndexError):
            write(t)
    with pytest.raises(TypeError):
        t += FastTreeValue({"a": [3], "b": 3})
    assert t.json() == {"a": [1, 2], "b": [1]}


def test_update():
    t = TreeValue({"a": 1, "b": 2})
    for entries in ({"a": 5, "new": 6, 7: 8}, {"a": 5, "cycle": t}):
        with pytest.raises((TypeError, ValueError)):
            t.update(entries)
        assert list(t.items()) == [("a", 1), ("b", 2)]
