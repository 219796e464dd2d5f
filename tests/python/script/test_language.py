"""What TorchScript's language has besides operators and control flow."""

import enum
import math
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees, assert_same_call, line_of, scripted_and_checked
from torch import Tensor, nn

import fusee


class Pair(NamedTuple):
    values: Tensor
    sizes: list[int]


class Mode(enum.Enum):
    SUM = 1
    MEAN = 2


class Tally:
    def __init__(self, start: Tensor):
        self.total = start

    def add(self, x: Tensor):
        self.total = self.total + x


def test_containers_nest_in_arguments_and_results():
    def function(parts: list[Tensor], named: dict[str, Tensor], bias: Tensor | None = None):
        parts = [part * 2 for part in parts]
        parts.insert(0, named["first"])
        last = parts.pop()
        results = {key + "!": value.sum() for key, value in named.items()}
        if bias is not None and "first" in named:
            results["biased"] = last + bias
        joined = torch.cat(parts[::-1] + [last])  # noqa: RUF005
        return results, Pair(joined, list(joined.shape)), None, "done"

    def args(n):
        return [torch.randn(n, 2), torch.randn(3, 2)], {"first": torch.randn(1, 2)}

    scripted_and_checked(function, args(2), args(5), dynamic=True)
    scripted_and_checked(function, (*args(2), torch.randn(2)))


def test_classes_enums_and_context_managers():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.mode = Mode.MEAN
            self.steps = [1, 2]

        def forward(self, x):
            tally = Tally(x)
            with torch.no_grad():
                for step in self.steps:
                    tally.add(x * step)
            if isinstance(x, Tensor) and self.mode == Mode.MEAN:
                return torch.jit.wait(torch.jit.fork(F.relu, tally.total)).mean(0)
            return tally.total.sum(0)

    scripted_and_checked(Model().eval(), (torch.randn(3, 2),))


def test_arithmetic_on_sizes_stays_dynamic():
    def function(x):
        n = x.size(0)
        half = x[: math.ceil(n / 2)] / math.sqrt(n) + math.log(n) + 2**3
        return half, x[int(n * 0.3) :], n**2 % 5, max(n, 4) / 8, torch.tensor([n, round(n / 2)])

    scripted_and_checked(function, *[(torch.randn(n),) for n in (4, 1, 5, 11)], dynamic=True)


def test_writes_reach_arguments_and_aliases():
    def function(x, unused):
        y = x[1:]
        y += 1
        x[0] = 5
        z = x * 2
        return x, y, z, z, z.unsqueeze_(0)

    model = fusee.compile(torch.jit.script(function), (torch.randn(3), torch.ones(1)), dynamic=True)
    x = torch.randn(5)
    twin = x.clone()
    assert_agrees(model(x, torch.ones(2)), function(twin, None))
    assert_agrees(x, twin)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.register_buffer("last", torch.zeros(2))
        self.calls = 0

    def forward(self, x):
        before = self.last
        self.total += x
        self.last = x * 2
        self.calls += 1
        return self.total / self.calls + before


@pytest.mark.parametrize("is_nested", [False, True])
def test_buffers_and_counters_are_state(is_nested):
    scripted, eager = torch.jit.script(Stateful().eval()), Stateful()
    model = fusee.compile(nn.Sequential(scripted).eval() if is_nested else scripted, torch.ones(2))
    for _ in range(3):
        assert_same_call(model, eager, torch.randn(2))
    model.reset()
    assert_same_call(model, Stateful(), torch.randn(2))
    assert scripted.calls == 0
    assert not scripted.total.any()


def test_methods_hooks_and_ignored_functions():
    def doubled(module, args: tuple[Tensor], result: Tensor) -> Tensor:
        return result * 2

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleDict({"a": nn.Linear(2, 2), "b": nn.Tanh()})

        @torch.jit.ignore
        def in_python(self, x: Tensor) -> Tensor:
            return sum(x**power for power in range(3))

        @torch.jit.export
        def encode(self, x):
            for layer in self.layers.values():
                x = layer(x)
            return x

        def forward(self, x):
            return self.in_python(self.encode(x))

    eager, x = Model().eval(), torch.randn(3, 2)
    eager.register_forward_hook(doubled)
    scripted_and_checked(eager, (x,))
    assert_same_call(fusee.compile(torch.jit.script(eager).encode, x), eager.encode, x)


def test_eager_code_may_call_a_script_with_dynamic_sizes():
    @torch.jit.script
    def positions(x):
        return torch.arange(x.size(-1), dtype=x.dtype)

    def function(x):
        return x + positions(x)

    model = fusee.compile(function, torch.randn(3), dynamic=True)
    assert_same_call(model, function, torch.randn(7))


def test_errors_name_the_line_of_the_script():
    def function(x):
        y = x + 1
        return F.linear(y, torch.ones(2, 5))

    with pytest.raises(fusee.Error, match=line_of(function, 2)):
        fusee.compile(torch.jit.script(function), torch.ones(3))
    with pytest.raises(fusee.InputError, match="Give an example"):
        fusee.compile(torch.jit.script(function), ())
