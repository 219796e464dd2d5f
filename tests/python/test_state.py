import copy

import pytest
import torch
from agreement import assert_agrees, assert_same_call, line_of
from torch import nn

import fusee

DEVICES = ["cpu", "reference"]


class Ring(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.randn(3, 4))
        self.register_buffer("step", torch.tensor(1))

    def forward(self, x, index):
        earlier = self.rows[0]
        self.rows.index_copy_(0, self.step.view(1) % 3, x[None])
        self.rows.t()[1:3].mul_(0.5)
        self.step += 1
        return earlier, self.rows[index]


def assert_follows(model, eager, calls=4):
    for _ in range(calls):
        assert_same_call(model, eager, torch.randn(4), torch.tensor([2]))


@pytest.fixture(params=DEVICES)
def ring(request):
    module = Ring().eval()
    return fusee.compile(module, (torch.randn(4), torch.tensor([0])), device=request.param), module


def test_a_fork_starts_afresh_and_leaves_its_origin_alone(ring):
    model, module = ring
    eager = copy.deepcopy(module)
    assert_follows(model, eager)
    fork = model.fork()
    assert_follows(fork, module)
    fork.reset()
    assert_follows(model, eager)


def test_reset_restores_the_first_values_every_time(ring):
    model, module = ring
    for _ in range(3):
        assert_follows(model, copy.deepcopy(module), calls=2)
        model.reset()


def test_a_failed_call_and_a_profile_leave_the_state_as_it_was(ring):
    model, module = ring
    assert_follows(model, module, calls=1)
    with pytest.raises(fusee.InputError):
        model(torch.randn(4), torch.tensor([3]))
    model.profile(torch.randn(4), torch.tensor([0]))
    assert_follows(model, module)


@pytest.mark.parametrize("device", DEVICES)
def test_a_returned_buffer_is_a_copy(device):
    total = torch.zeros(2)
    model = fusee.compile(lambda x: total.add_(x), torch.ones(2), device=device)
    first = model(torch.ones(2))
    model(torch.ones(2)).fill_(100)
    assert (first.tolist(), model(torch.ones(2)).tolist()) == ([1, 1], [3, 3])


def through_views(x):
    column = x[:, 0]
    x.t()[1:].neg_()
    x.unsqueeze(0)[0, ::2, -1] = 7
    x.diagonal().add_(1)
    return column * 2


def through_eval_dropout(x):
    return nn.functional.dropout(x, training=False).add_(1)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("function", [through_views, through_eval_dropout])
def test_a_write_through_views_reaches_an_argument_of_any_layout(function, device, dynamic):
    model = fusee.compile(function, torch.randn(3, 4), device=device, dynamic=dynamic)
    for place in (lambda x: x[:3, :4], lambda x: x[:4, :3].t(), lambda x: x[1::2, ::2]):
        ours = torch.randn(6, 8)
        theirs = ours.clone()
        assert_agrees(model(place(ours)), function(place(theirs)))
        assert_agrees(ours, theirs)


@pytest.mark.parametrize(
    "function", [lambda x: x.contiguous().add_(1), lambda x: x.as_strided((2,), (1,))]
)
def test_an_arguments_strides_are_checked_where_they_matter(function, tmp_path):
    model = fusee.compile(function, torch.ones(2, 3))
    model.save(tmp_path / "model.fusee")
    x = torch.arange(6.0).view(2, 3)
    for each in (model, fusee.load(tmp_path / "model.fusee")):
        assert_agrees(each(x.clone()), function(x.clone()))
        with pytest.raises(fusee.InputError, match=r"x has strides \(1, 2\)"):
            each(x.view(3, 2).t())


def test_an_example_of_another_layout_holds_calls_to_that_layout(tmp_path):
    def function(x):
        y = x.contiguous()
        y += 1
        return x.sum()

    model = fusee.compile(function, torch.zeros(2, 3).t())
    model.save(tmp_path / "model.fusee")
    for each in (model, fusee.load(tmp_path / "model.fusee")):
        assert each(torch.zeros(2, 3).t()).item() == 0
        with pytest.raises(fusee.InputError, match=r"permute\(1, 0\) is contiguous"):
            each(torch.zeros(3, 2))


def test_strides_that_matter_in_an_example_with_gaps_are_refused():
    def function(x):
        return x.contiguous().add_(1)

    with pytest.raises(fusee.UnsupportedError, match=f"strides of x.*{line_of(function, 1)}"):
        fusee.compile(function, torch.ones(2, 6)[:, ::2])


def test_one_model_fills_a_preallocated_cache_in_prefill_and_in_decode():
    def step(x, mask, cache):
        fresh, total = x.shape[1], mask.shape[1]
        positions = torch.arange(total - fresh, total)
        seen = cache.index_copy_(1, positions, x).narrow(1, 0, total)
        allowed = (torch.arange(total) <= positions[:, None]) & mask[:, None]
        return nn.functional.scaled_dot_product_attention(x, seen, seen, allowed)[:, -1:]

    def arguments(fresh, total):
        return torch.randn(2, fresh, 4), torch.arange(total) >= torch.tensor([[0], [1]])

    ours, theirs = torch.zeros(2, 9, 4), torch.zeros(2, 9, 4)
    model = fusee.compile(step, (*arguments(2, 5), ours), dynamic=True)
    for sizes in [(4, 4), (1, 5), (1, 6), (3, 9)]:
        args = arguments(*sizes)
        assert_agrees((model(*args, ours), ours), (step(*args, theirs), theirs))
