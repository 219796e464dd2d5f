"""A write to a part of a buffer or an argument costs that part, and a failed call undoes it."""

import copy
import math
import mmap
import os
import pickle
import random
import resource
import threading
from functools import partial, reduce
from operator import itemgetter

import pytest
import torch
from agreement import assert_agrees
from torch import nn, randn, tensor

import fusee

SHAPE = (3, 4, 2, 500, 16)


def by_index(cache, x, at):
    cache[1, :, :, at] = x
    return cache[1, :, :, :8].sum()


def by_index_copy(cache, x, at):
    for layer in cache:
        layer.index_copy_(2, at, x)
    return cache[:, 0, 0, :8].sum()


def by_slices(cache, x, at):
    keys = cache[0]
    keys[:, :, 5:6] = x
    cache[2].transpose(1, 2)[:, 7] += x[:, :, 0]
    return keys[:, :, :8].sum()


def by_row_of_each_sequence(cache, x, at):
    rows = torch.arange(4)
    cache[0][rows, :, at + rows] = x[:, :, 0]
    return cache[0][rows, :, rows].sum()


def by_number(cache, x, at):
    start = at.item()
    cache[2, :, :, start : start + 1] = x
    return cache[2, :, :, :8].sum()


def by_a_number_for_each_layer(cache, x, at):
    total = 0
    for layer in range(len(cache)):
        keys = cache[layer]
        start = (at + layer).item()
        keys[:, :, start : start + 1] = x
        total = total + keys[:, :, :8].sum()
    return total


def after_reading_the_old_row(cache, x, at):
    old = cache[0, :, :, 3:4].clone()
    cache[0, :, :, 3:4] = x
    return old + cache[0, :, :, 2:3], old


def from_itself(cache, x, at):
    cache[0, :, :, 1:4] = cache[0, :, :, 0:3].clone()
    cache[0, :, :, 0:1] = x
    return cache[0, :, :, :8].sum()


WRITERS = [
    by_index,
    by_index_copy,
    by_slices,
    by_row_of_each_sequence,
    by_number,
    by_a_number_for_each_layer,
    after_reading_the_old_row,
    from_itself,
]


class Holder(nn.Module):
    def __init__(self, write, shape=SHAPE):
        super().__init__()
        self.write = write
        self.register_buffer("cache", randn(shape))

    def forward(self, *args):
        return self.write(self.cache, *args)


def row(at):
    return randn(4, 2, 1, 16), tensor([at])


def pages_touched(model, shape, dtype, *args):
    """In a call whose first argument is a fresh mapping, which a copy would make resident."""
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    first = torch.frombuffer(memory, dtype=dtype).view(shape)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    model(first, *args)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before


@pytest.mark.parametrize("write", WRITERS)
def test_state_is_written_in_place(write):
    eager = Holder(write).eval()
    model = fusee.compile(eager, row(3))
    for at in 3, 0, 3, 7:
        args = row(at)
        assert_agrees(model(*args), eager(*args))
    assert "undo log" in model.profile(*args)


@pytest.mark.parametrize("write", WRITERS)
def test_an_argument_is_written_in_place(write):
    ours = randn(SHAPE)
    theirs = ours.clone()
    model = fusee.compile(write, (ours, *row(3)))
    for at in 3, 0, 7:
        args = row(at)
        assert_agrees(model(ours, *args), write(theirs, *args))
        assert torch.equal(ours, theirs)


@pytest.mark.parametrize("write", WRITERS)
def test_the_rest_of_the_tensor_is_never_touched(write):
    dynamic = {"cache": {3: torch.export.Dim("positions", min=16)}}
    model = fusee.compile(write, (randn(SHAPE), *row(3)), dynamic=dynamic)
    assert pages_touched(model, (3, 4, 2, 2**18, 16), torch.float32, *row(3)) < 5000


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int32, torch.uint8])
def test_adding_to_rows_costs_those_rows_in_any_dtype(dtype):
    def add(table, x, at):
        return table[:, 1:].index_add_(0, at, x)[:4] + 1

    ours, x = torch.randint(9, (500, 17)).to(dtype), torch.randint(9, (3, 16)).to(dtype)
    theirs, at = ours.clone(), tensor([2, 499, 2])
    model = fusee.compile(add, (ours, x, at), dynamic=True)
    assert_agrees(model(ours, x, at), add(theirs, x, at))
    with pytest.raises(fusee.InputError, match="Index 500"):
        model(ours, x, tensor([2, 3, 500]))
    assert torch.equal(ours, theirs)
    assert pages_touched(model, (2**22, 17), dtype, x, at) < 5000


def test_a_write_does_not_reach_an_earlier_copy_that_repeats_it():
    def function(a, v):
        copies = a.repeat(3, 1)
        a[2:4] = v[:2]
        copies[0] = v * a[2]
        return copies

    a, v = randn(100), randn(100)
    assert_agrees(fusee.compile(function, (a, v), check=False)(a.clone(), v), function(a, v))


class Ring(nn.Module):
    def __init__(self, advance):
        super().__init__()
        self.advance = advance
        self.register_buffer("rows", torch.zeros(4, 8))
        self.register_buffer("position", tensor(0))

    def forward(self, x):
        self.rows[self.position % 4] = x
        total = self.rows[: self.position + 1].sum(0)
        self.advance(self)
        return total


@pytest.mark.parametrize(
    "advance",
    [lambda ring: ring.position.add_(1), lambda ring: setattr(ring, "position", ring.position + 1)],
)
def test_a_buffer_may_be_an_index_before_it_is_written(advance):
    eager = nn.Sequential(Ring(advance), Ring(advance)).eval()
    model = fusee.compile(eager, (randn(8),))
    for x in randn(6, 8):
        assert_agrees(model(x), eager(x))


def then_look_up(write):
    def function(cache, x, at, late):
        result = write(cache, x, at)
        cache[1, 0, 0, late] = 1.0
        return result, cache[2, 0, 0].flatten()[late]

    return function


@pytest.mark.parametrize("write", WRITERS)
def test_a_call_that_fails_after_a_write_changes_nothing(write):
    function = then_look_up(write)
    eager = Holder(function).eval()
    stateful = fusee.compile(eager, (*row(3), tensor([0])))
    stateless = fusee.compile(function, (randn(SHAPE), *row(3), tensor([0])))
    cache = eager.cache.clone()
    for call in stateful, lambda *args: stateless(cache, *args):
        with pytest.raises(fusee.InputError, match="Index 500"):
            call(*row(4), tensor([500]))
    stateless.profile(cache, *row(4), tensor([1]))
    assert torch.equal(cache, eager.cache)
    args = *row(5), tensor([1])
    assert_agrees(stateful(*args), eager(*args))


def test_a_scatter_that_fails_half_way_changes_nothing():
    model = fusee.compile(
        lambda x, at: x.index_add_(0, at, torch.ones(3))[0], (randn(999), tensor([0] * 3))
    )
    x = torch.zeros(999)
    with pytest.raises(fusee.InputError):
        model(x, tensor([4, 4, 999]))
    assert not x.any()


def test_copies_of_a_model_keep_their_own_state():
    def count(cache, at):
        cache[at] += 1
        return cache[at]

    eager = Holder(count, (1000,)).eval()
    eager.cache.zero_()
    at = tensor([2])
    model = fusee.compile(eager, (at,))
    model(at)
    others = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    assert [model(at).item() for _ in range(2)] == [2, 3]
    assert [other(at).item() for other in others] == [2, 2]
    assert model.fork()(at).item() == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_call_has_the_state_from_before_it_or_after():
    def count_twice(cache, x):
        cache[0] += 1
        slow = (x @ x).sum() * cache[0] * 0
        cache[1] += 1 + slow
        return cache[0] - cache[1]

    eager = Holder(count_twice, (1000,)).eval()
    eager.cache.zero_()
    x = randn(300, 300).numpy()
    model, stop = fusee.compile(eager, (torch.from_numpy(x),), threads=1), threading.Event()

    def keep_calling():
        while not stop.is_set():
            model(x)

    caller = threading.Thread(target=keep_calling)
    caller.start()
    try:
        for _ in range(10):
            if (child := os.fork()) == 0:
                os._exit(int(model(x) != 0))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        caller.join()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_loop_writes_in_place_and_is_undone():
    def fill(out, order):
        for step in range(order.shape[0]):
            if step % 3 != 2:
                out[order[step]] = out[0] + step
        return out[1].sum()

    model = fusee.compile(torch.jit.script(fill), (randn(40, 8), torch.arange(5)), dynamic=True)
    ours = randn(40, 8)
    theirs, order = ours.clone(), torch.randint(40, (300,))
    with pytest.raises(fusee.InputError):
        model(ours, torch.cat([order, tensor([40])]))
    assert torch.equal(ours, theirs)
    assert_agrees(model(ours, order), fill(theirs, order))
    assert torch.equal(ours, theirs)
    assert "undo log" in model.profile(ours, order)


def random_view(dice, shape):
    steps = []
    x = torch.empty(shape)
    for _ in range(dice.randrange(1, 4)):
        if x.ndim == 0:
            break
        axis, other = dice.randrange(x.ndim), dice.randrange(x.ndim)
        start = dice.randrange(x.shape[axis])
        part = slice(start, dice.randrange(start, x.shape[axis]) + 1, dice.choice([1, 1, 2]))
        steps.append(
            dice.choice(
                [
                    partial(torch.select, dim=axis, index=start),
                    itemgetter((slice(None),) * axis + (part,)),
                    itemgetter((slice(None),) * axis + (part,)),
                    partial(torch.transpose, dim0=axis, dim1=other),
                    torch.flatten if x.is_contiguous() else torch.Tensor.detach,
                ]
            )
        )
        x = steps[-1](x)
    return partial(reduce, lambda x, step: step(x), steps)


@pytest.mark.parametrize("seed", range(60))
def test_random_reads_and_writes_through_views_agree_with_eager(seed):
    dice, shape = random.Random(seed), (4, 5, 6)
    lines = [
        (dice.randrange(7), dice.randrange(3), random_view(dice, shape), random_view(dice, shape))
        for _ in range(dice.randrange(2, 9))
    ]

    def function(a, b, late):
        tensors, kept = [a, b, b * 2], []
        for kind, which, view, other in lines:
            part, source = view(tensors[which]), other(tensors[which - 1])
            if kind == 0:
                kept.append(part.clone())
            elif kind == 1:
                part += source.sum()
            elif kind == 2:
                part.copy_(view(tensors[which - 1]))
            elif kind == 3 and part.ndim:
                part[late] = source.amax()
            elif kind == 4 and part.ndim:
                part.copy_(part.flip(0))
            elif kind == 5:
                kept.append(part * (late[0] + 2).item())
            else:
                part.fill_(which)
        return *kept, tensors[2], a.flatten()[late]

    ours = randn(shape), randn(shape)
    theirs = [x.clone() for x in ours]
    model = fusee.compile(function, (*ours, tensor([0])), check=False)
    with pytest.raises(fusee.InputError):
        model(*ours, tensor([120]))
    assert_agrees(list(ours), theirs)
    assert_agrees(model(*ours, tensor([0])), function(*theirs, tensor([0])))
    assert_agrees(list(ours), theirs)
