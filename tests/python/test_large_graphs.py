"""Models with long chains of calls. Those that go deep are compiled on a small stack."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fusee


def on_small_stack(work):
    before = threading.stack_size(256 * 1024)
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work).result()
    finally:
        threading.stack_size(before)


def check(model, *args, **options):
    actual = fusee.compile(model, args, **options)(*args)
    torch.testing.assert_close(actual, model(*args), rtol=0, atol=0)


def counts(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).view(shape)


def test_a_write_at_each_of_many_views_reaches_the_first():
    def model(x):
        view = whole = x.clone()
        for _ in range(500):
            view = view.t()[:, :1].unsqueeze(0)[0].add_(1)
        return whole

    on_small_stack(lambda: check(model, counts(2, 3)))


@pytest.mark.parametrize("seed", range(4))
def test_reads_and_writes_anywhere_in_a_deep_tree_of_views(seed):
    def model(x):
        pick = random.Random(seed)
        views, total = [x.clone()], torch.zeros(())
        for step in range(150):
            parent = pick.choice(views[-2:])
            kinds = [parent.t(), parent[None][0], parent[1:] if len(parent) > 2 else parent.t()]
            views.append(pick.choice(kinds))
            if pick.random() < 0.5:
                pick.choice(views[-pick.choice([1, 5, 100]) :]).add_(step % 3)
            if pick.random() < 0.2:
                total = total + pick.choice(views)[0, 0]
            if pick.random() < 0.05:
                views[-1].diagonal().neg_()
        return total, views[0], views[75].clone(), views[-1].clone()

    check(model, counts(24, 24))


@pytest.mark.parametrize("sign", [1, -1])
def test_deep_views_are_written_before_inside_and_after_a_branch(sign):
    def model(x, cond=torch.cond):
        view = whole = x.clone()
        for _ in range(21):
            view = view.t()
        view = view[1:].add_(1)
        seen = cond(x.sum() > 0, lambda: view.mul_(2).sum() + whole.sum(), lambda: whole.sum(), ())
        view.add_(3)
        return whole, seen

    x = sign * counts(2, 3)
    expected = model(x, lambda holds, then, otherwise, _: then() if holds else otherwise())
    torch.testing.assert_close(fusee.compile(model, (x,))(x), expected)


def test_many_loops_in_a_row_may_each_give_the_first_memory():
    def model(x):
        for step in range(100):
            (x,) = torch.while_loop(lambda x, n=step: x.min() < n, lambda x: (x + 1,), (x,))
        return x

    x = counts(3)
    assert on_small_stack(lambda: fusee.compile(model, (x,))(x)).tolist() == [99, 100, 101]


def test_one_branch_may_write_to_what_the_other_may_return():
    def model(x):
        y = x.clone()

        def maybe_y():
            return torch.cond(x[0] > 0, lambda: y, lambda: -y, ())

        return torch.cond(x[1] > 0, maybe_y, lambda: y.add_(1) * 2, ()) + 0

    compiled = fusee.compile(model, (torch.ones(2),))
    assert compiled(torch.tensor([-1.0, 2.0])).tolist() == [1, -2]
    assert compiled(torch.tensor([1.0, -2.0])).tolist() == [4, -2]


def test_python_reads_a_constant_at_each_step():
    def model(x):
        step = torch.zeros((), dtype=torch.int64)
        for _ in range(200):
            step = step + 1
            x = x + step.tolist() % 3
        return x

    check(model, counts(3))


def test_python_sees_a_write_to_a_constant_that_it_has_read():
    def model(x):
        base = torch.ones(2)
        view = base[:1]
        first = view.tolist()
        base.add_(x)
        return x * first[0] * view.tolist()[0]

    assert fusee.compile(model, (torch.ones(2),))(torch.tensor([2.0, 5.0])).tolist() == [6, 15]


def test_a_deep_view_is_viewed_as_the_tensor_that_it_comes_from():
    def model(x):
        view = whole = x.clone()
        for _ in range(20):
            view = view.t()
        view.t().add_(1)
        return view.expand_as(whole) * 2

    check(model, counts(2, 3))
