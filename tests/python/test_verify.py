import copy

import numpy as np
import pytest
import torch
from agreement import assert_agrees, line_of
from torch import nn
from torch._decomp import register_decomposition

import fusee


@torch.library.custom_op("fusee_verify::squash", mutates_args=())
def squash(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(-1, 1)


squash.register_fake(torch.empty_like)


@register_decomposition(torch.ops.fusee_verify.squash.default)
def _forgets_the_lower_bound(x):
    return x.clamp(max=1)


class Head(nn.Module):
    def forward(self, x):
        x = x * 3
        return squash(x) + 1


class Network(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh())
        self.head = head
        self.register_buffer("seen", torch.zeros(6))

    def forward(self, x, *, gain=1.0):
        x.mul_(gain)
        y = self.body(x)
        self.seen += y.sum(0)
        return {"y": self.head(y + self.seen), "count": len(x)}


@pytest.mark.parametrize("options", [{}, {"dynamic": True, "device": "reference", "outputs": "y"}])
def test_a_sound_model_agrees(options):
    verdict = fusee.verify(Network(nn.GELU()).eval(), torch.randn(5, 4), {"gain": 2.0}, **options)
    assert verdict
    assert verdict.error < 1e-5
    assert str(verdict).startswith("Fusee agrees with eager")


def test_the_first_operator_that_departs_is_named_with_its_line_and_module():
    verdict = fusee.verify(Network(Head()).eval(), (torch.randn(5, 4),))
    assert not verdict
    assert verdict.operator == "fusee_verify.squash.default"
    assert verdict.source.endswith(line_of(Head.forward, 2))
    assert verdict.module == "head"
    for part in ("result['y'] differs", verdict.operator, verdict.source, "in head"):
        assert part in repr(verdict)


@pytest.mark.parametrize("head", [Head(), nn.GELU()])
def test_the_module_the_arguments_and_the_generator_are_left_as_they_were(head):
    module, x = Network(head).eval(), torch.randn(5, 4)

    def everything():
        return copy.deepcopy((module.state_dict(), x, torch.get_rng_state(), module.seen._version))

    before = everything()
    fusee.verify(module, (x,), {"gain": 2.0})
    assert_agrees(everything(), before)


def test_a_departure_in_a_written_argument_is_found():
    def function(x):
        x.copy_(squash(x))

    assert fusee.verify(function, np.array([0.5, 3.0], np.float32))
    verdict = fusee.verify(function, np.array([0.5, -3.0], np.float32))
    assert verdict.difference == (
        "x, after the call, differs in 1 of 2 elements; at [1] it is -3, not -1"
    )
    assert verdict.operator == "fusee_verify.squash.default"


def test_a_departure_in_state_shows_at_the_second_call():
    class Delay(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("last", torch.zeros(2))

        def forward(self, x):
            result, self.last = self.last * 2, squash(x)
            return result

    module = Delay().eval()
    verdict = fusee.verify(module, torch.tensor([-5.0, 0.5]))
    assert verdict.difference.startswith("at the second call")
    assert verdict.operator == "fusee_verify.squash.default"
    assert module.last.tolist() == [0, 0]


def test_no_operator_is_blamed_for_python_that_acts_otherwise_when_compiled():
    verdict = fusee.verify(lambda x: x + 1 if torch.compiler.is_compiling() else x, torch.ones(2))
    assert not verdict
    assert not verdict.operator
    assert "takes another path" in str(verdict)


def test_the_tolerance_is_a_share_of_the_largest_element_and_nan_matches_nan_alone():
    x = torch.tensor([-1.01, 1.0, float("nan")])
    assert not fusee.verify(lambda x: squash(x), x)
    assert fusee.verify(lambda x: squash(x), x, tolerance=0.02).error == pytest.approx(0.01)
    assert not fusee.verify(lambda x: (squash(x) + 1).sqrt(), x, tolerance=1e6)
    with pytest.raises(fusee.InputError, match="tolerance"):
        fusee.verify(torch.sin, x, tolerance=-1)


def test_an_exported_program_brings_its_own_example():
    program = torch.export.export(Head().eval(), (torch.tensor([-2.0, 0.1]),))
    assert fusee.verify(program).operator == "fusee_verify.squash.default"


def test_a_branch_that_calls_a_module_is_verified():
    layer = nn.Linear(2, 2).eval()

    def function(x):
        return torch.cond(x.sum() > 0, lambda y: layer(y), torch.cos, (x,))

    assert fusee.verify(function, torch.ones(2))
