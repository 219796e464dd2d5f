from functools import partial

import pytest
import torch
from agreement import assert_agrees, assert_same_call
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop

import fusee

backends = pytest.mark.parametrize("device", ["cpu", "reference"])


class Flow:
    """PyTorch's operators. Eager compiles them, which is slow, so `Plain` gives the answers."""

    cond, while_loop, scan, map = map(staticmethod, (torch.cond, while_loop, scan, map_rows))


class Plain:
    @staticmethod
    def cond(pred, then, otherwise, operands=()):
        return (then if pred else otherwise)(*operands)

    @staticmethod
    def while_loop(test, body, items):
        while test(*items):
            items = body(*items)
        return items

    @staticmethod
    def scan(combine, carry, rows):
        outputs = []
        for row in rows:
            carry, output = combine(carry, row)
            outputs.append(output)
        return carry, torch.stack(outputs)

    @staticmethod
    def map(function, rows, *more):
        return torch.stack([function(row, *more) for row in rows])


def nested_branches(flow, x):
    def inner(t):
        return flow.cond(t.amax() > 1, lambda: t * 2, lambda: t + x)

    return flow.cond(x.sum() > 0, lambda t: {"y": inner(t)}, lambda t: {"y": -t}, (x,))


def branches_of_other_sizes(flow, x):
    return flow.cond(x.sum().item() > 0.5, lambda: x[:, 1:] * 2, lambda: torch.cat([x, x])) + 1


def checks_hold_in_their_branch_alone(flow, x):
    chosen = x[x > 0]
    largest = flow.cond(chosen.numel() > 0, lambda: chosen.amax(), lambda: x.new_zeros(()))
    return largest, chosen * 2


def branch_on_a_size(flow, x):
    return flow.cond(x.shape[0] > 3, lambda: x[3] * 2, lambda: x[0] + 1)


def loop_on_data(flow, x):
    def body(rounds, t):
        return rounds + 1, flow.cond(rounds % 2 == 0, lambda: t / 2, lambda: t / 3)

    return flow.while_loop(lambda _, t: t.amax() > 0.1, body, (torch.tensor(0), x))


def loop_that_grows_and_swaps(flow, x):
    def body(n, a, b, rows):
        return n + 1, b.clone(), a + b, torch.cat([rows, a[None] * n])

    limit = (x[0] > 0).sum()
    return flow.while_loop(
        lambda n, *_: limit > n, body, (0, x[0], x[1], x.new_zeros(0, x.shape[1]))
    )


def writes_in_blocks(flow, x):
    total = torch.zeros_like(x)

    def body(i):
        flow.cond(x[0, i] > 0, lambda: total[0].add_(1).sum(), lambda: total.mul_(2).sum())
        return (i + 1,)

    flow.while_loop(lambda i: i < 3, body, (torch.tensor(0),))
    return total


def scan_and_map(flow, x):
    last, rows = flow.scan(lambda h, row: ((h + row).tanh(), h * row), x[0] * 0, x)
    return last, flow.map(lambda row, bias: row.cumsum(0) + bias, rows, last)


PROGRAMS = [
    nested_branches,
    branches_of_other_sizes,
    checks_hold_in_their_branch_alone,
    branch_on_a_size,
    loop_on_data,
    loop_that_grows_and_swaps,
    writes_in_blocks,
    scan_and_map,
]


def samples(*shape):
    return [torch.randn(shape), -torch.rand(shape), torch.rand(shape), torch.rand(shape) + 1]


@pytest.mark.parametrize(("device", "dynamic"), [("reference", False), ("cpu", True)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_each_call_takes_its_own_course(program, device, dynamic):
    inputs = samples(3, 4) + (samples(6, 5) if dynamic else [])
    model = fusee.compile(partial(program, Flow), inputs[:1], device=device, dynamic=dynamic)
    for x in inputs:
        assert_same_call(model, partial(program, Plain), x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.quick, self.deep = (nn.Linear(16, 16) for _ in range(3))
        self.flow = Flow

    def forward(self, x):
        flow = self.flow
        h, rows = flow.scan(lambda h, row: (self.cell(h + row).tanh(), h + 1), x[0] * 0, x)
        rows = flow.map(lambda row: row * 2, rows)
        (h,) = flow.while_loop(lambda t: t.norm() > 0.5, lambda t: (t / 2,), (h,))
        return h, flow.cond(x.sum() > 0, lambda t: self.quick(t), lambda t: self.deep(t), (rows,))


def test_an_exported_program_runs_its_subgraphs_at_any_length():
    module = Recurrent().eval()
    sizes = ({0: torch.export.Dim.DYNAMIC},)
    with torch.no_grad():
        model = fusee.compile(
            torch.export.export(module, (torch.randn(3, 16),), dynamic_shapes=sizes)
        )
    module.flow = Plain
    for x in samples(3, 16) + samples(7, 16):
        assert_same_call(model, module, x)


def test_reports_show_the_blocks_and_their_packed_products():
    model = fusee.compile(Recurrent().eval(), (torch.randn(3, 16),))
    steps = [line.split()[1] for line in model.explain().splitlines() if " runtime" in line]
    assert steps == ["loop", "while", "end"] * 3 + ["if", "else", "end"]
    assert "reference" not in model.explain()
    profile = model.profile(torch.rand(3, 16))
    assert "quick" in profile
    assert "deep" not in profile


@backends
def test_a_branch_may_write_to_state(device):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("hits", torch.zeros(()))

        def forward(self, x):
            return torch.cond(x > 0, lambda: self.hits.add_(1) * 1, lambda: -self.hits)

    model = fusee.compile(Counter().eval(), (torch.tensor(1),), device=device)
    assert [model(torch.tensor(x)).item() for x in (1, 1, 0, 1)] == [1, 2, -2, 3]


def test_a_result_that_a_branch_hands_through_is_the_callers_own():
    model = fusee.compile(lambda x: torch.cond(x[0] > 0, lambda: x, lambda: -x), (torch.ones(2),))
    x = torch.ones(2)
    model(x).zero_()
    assert_agrees(x, torch.ones(2))


def test_a_write_that_may_reach_another_tensor_is_refused():
    def unclear(x):
        base = x * 2
        torch.cond(x.sum() > 0, lambda: base, lambda: -x).add_(1)
        return base

    with pytest.raises(fusee.UnsupportedError, match="may or may not share memory"):
        fusee.compile(unclear, (torch.ones(2),))


def test_branches_of_other_types_are_refused():
    with pytest.raises(fusee.UnsupportedError, match=r"float32.*in one branch.*int64"):
        fusee.compile(lambda x: torch.cond(x > 0, lambda: -x, x.long), (torch.ones(1),))
