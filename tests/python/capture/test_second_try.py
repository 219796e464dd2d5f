import pytest
import torch
from agreement import compiled_and_checked

import fusee
from fusee import _core


def test_an_operator_whose_arguments_are_refused_is_decomposed(monkeypatch):
    lower = _core.compile

    def refuse_once(*_):
        monkeypatch.setattr(_core, "compile", lower)
        raise fusee.UnsupportedError("These operators:\n  aten.silu: such arguments (model.py:1)")

    monkeypatch.setattr(_core, "compile", refuse_once)
    model = compiled_and_checked(torch.nn.SiLU().eval(), (torch.randn(9),))
    assert "silu" not in model.explain()


def test_the_first_refusal_stands_if_the_decomposition_fails_too():
    with pytest.raises(fusee.UnsupportedError, match=r"aten\.logcumsumexp: .*complex64"):
        fusee.compile(lambda z: z.logcumsumexp(0), (torch.randn(3, dtype=torch.complex64),))
