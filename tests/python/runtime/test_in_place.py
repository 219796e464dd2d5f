"""A write to a part of a buffer or an argument costs that part, and a failed call undoes it."""

import copy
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
    """A copy would make the pages of this mapping resident."""
    dynamic = {"cache": {3: torch.export.Dim("positions", min=16)}}
    model = fusee.compile(write, (randn(SHAPE), *row(3)), dynamic=dynamic)
    memory = mmap.mmap(-1, 3 * 4 * 2 * 2**18 * 16 * 4)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    cache = torch.frombuffer(memory, dtype=torch.float32).view(3, 4, 2, -1, 16)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    model(cache, *row(3))
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 5000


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
