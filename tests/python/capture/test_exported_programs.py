import io

import pytest
import torch
from agreement import assert_same_call, line_of
from torch import nn, randn
from torch.export import Dim, export

import fusee


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 3)
        self.register_buffer("total", torch.ones(3), persistent=False)

    def forward(self, x, gain, *, extra):
        y = self.layer(x) * gain + extra["shift"] + torch.tensor([1.0, 2.0, 3.0])
        self.total.add_(y.sum(0))
        return {"y": y, "total": self.total * 1, "none": None}


def reloaded(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return torch.export.load(file)


@pytest.mark.parametrize(
    "change",
    [lambda p: p, reloaded, lambda p: p.run_decompositions()],
    ids=["plain", "saved", "core"],
)
def test_names_nesting_sizes_and_state_are_kept(change):
    module, extra = Stateful().eval(), {"shift": randn(3)}
    shapes = {"x": {0: Dim("batch")}, "gain": None, "extra": {"shift": None}}
    model = fusee.compile(
        change(export(module, (randn(2, 4), 2.0), {"extra": extra}, dynamic_shapes=shapes))
    )
    assert_same_call(model, module, randn(5, 4), 2.0, extra=extra)
    assert_same_call(model, module, extra=extra, gain=2.0, x=randn(1, 4))
    with pytest.raises(fusee.InputError, match=r"gain is 3\.0"):
        model(randn(2, 4), 3.0, extra=extra)


@pytest.mark.parametrize("change", [lambda p: p, reloaded], ids=["plain", "saved"])
@pytest.mark.parametrize("strict", [False, True])
def test_a_guard_that_is_not_in_the_graph_is_enforced(change, strict):
    module = Wrapped(lambda x: x * 2 if x.shape[0] % 2 else x - 1)
    program = export(module, (randn(4),), dynamic_shapes=({0: Dim.AUTO},), strict=strict)
    model = fusee.compile(change(program))
    assert_same_call(model, module, randn(6))
    with pytest.raises(fusee.InputError):
        model(randn(5))


def test_the_assumption_that_a_size_is_at_least_two_is_enforced():
    module = Wrapped(lambda x: x * 2 if x.shape[0] > 1 else x - 1)
    model = fusee.compile(export(module, (randn(4),), dynamic_shapes=({0: Dim.AUTO},)))
    assert_same_call(model, module, randn(2))
    with pytest.raises(fusee.InputError):
        model(randn(1))


def test_declared_ranges_and_multiples_are_enforced():
    module = Wrapped(lambda x: x.view(-1, 2).sum(1))
    model = fusee.compile(
        export(module, (randn(8),), dynamic_shapes=({0: 2 * Dim("n", min=3, max=6)},))
    )
    assert_same_call(model, module, randn(12))
    for size in (4, 7, 14):
        with pytest.raises(fusee.InputError):
            model(randn(size))


def test_grad_mode_and_autocast_regions_are_inlined():
    def regions(x):
        with torch.no_grad():
            x = x + 1
        with torch.autocast("cpu", enabled=False):
            exact = x @ x
        with torch.autocast("cpu", torch.bfloat16):
            return exact, x @ x

    x = torch.tensor([[1.001, 2.0], [3.0, 4.003]])
    assert_same_call(fusee.compile(export(Wrapped(regions), (x,))), regions, x)


def test_an_unsupported_operator_is_given_its_line_in_the_model():
    class Rare(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvals(x)

    with pytest.raises(fusee.UnsupportedError, match=f"eigvals.*{line_of(Rare.forward, 1)}"):
        fusee.compile(export(Rare(), (randn(2, 2),)))
