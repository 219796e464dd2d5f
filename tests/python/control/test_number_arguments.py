import numpy as np
import pytest
import torch
from agreement import assert_same_call, compiled_and_checked

import fusee

X = torch.arange(12.0).reshape(3, 4)


def test_numbers_vary_from_call_to_call():
    def function(x, n, scale, flag):
        y = x[:, :n] * (scale / 2 + 1) + n
        return (-y if flag is True else y), torch.full((n,), scale), x.long() * (n - 9), n + 1

    calls = [(X, 2, 0.5, False), (X, 3, -4.0, True), (X, 0, 1.0, False), (X, 9, 0.0, True)]
    compiled_and_checked(function, *calls)


def test_an_int_may_be_a_subscript():
    compiled_and_checked(lambda x, at: x[..., at], *[(X, at) for at in (1, 3, -1, 0)])


def test_an_int_may_be_negative_and_steer_the_code():
    def function(x, options):
        n = options["n"]
        return x + n if isinstance(n, int) and n > 3 else x * n

    compiled_and_checked(function, *[(X, {"n": n}) for n in (2, 5, -(2**40), 0)])


def test_a_float_may_come_as_any_real_number_or_0d_array():
    model = fusee.compile(lambda x, value: x * value, (X, 0.5))
    for value in (2, np.int8(2), np.array(2, np.uint16), np.float32(2), torch.tensor(2)):
        assert torch.equal(model(X, value), X * 2)
    with pytest.raises(fusee.InputError, match=r"value is of type str.*a float"):
        model(X, "2")


@pytest.mark.parametrize(
    "function", [lambda x, value: x.long() * value, lambda x, value: x + torch.full([4], value)]
)
def test_an_int_is_refused_where_it_would_change_a_type(function, tmp_path):
    model = compiled_and_checked(function, (X, 0.5), (X, 2.0))
    model.save(tmp_path / "model.fusee")
    for each in (model, fusee.load(tmp_path / "model.fusee")):
        assert torch.equal(each(X, np.float32(3)), function(X, 3.0))
        for value in (2, True, np.array(2)):
            with pytest.raises(fusee.InputError, match=r"^value .*Pass a float"):
                each(X, value)


@pytest.mark.parametrize("value", [2.0, True, 2**70, torch.tensor([1, 2])])
def test_an_int_takes_nothing_else(value):
    with pytest.raises(fusee.InputError, match=r"^n "):
        fusee.compile(lambda x, n: x * n, (X, 2))(X, value)


def test_a_condition_on_a_float_is_checked():
    def function(x, temperature):
        return x / temperature if temperature > 0 else x

    model = compiled_and_checked(function, (X, 0.7), (X, 2.0))
    with pytest.raises(fusee.InputError, match="temperature > 0"):
        model(X, 0.0)


def test_numbers_that_the_model_fixes_are_checked_while_others_vary():
    def function(x, dim, epsilon, gain):
        return torch.nn.functional.layer_norm(x, (4,), eps=epsilon).sum(dim) * gain

    model = compiled_and_checked(function, (X, 0, 1e-3, 2.0), (X, 0, 1e-3, 3.0))
    with pytest.raises(fusee.InputError, match="dim"):
        model(X, 1, 1e-3, 2.0)
    with pytest.raises(fusee.InputError, match="epsilon"):
        model(X, 0, 1e-2, 2.0)


def test_code_that_looks_at_a_numbers_class_sees_a_plain_number():
    compiled_and_checked(lambda x, n: x + n if type(n) is int else -x, (X, 2), (X, 3))


def test_code_that_gets_at_a_numbers_real_class_keeps_it_constant():
    model = compiled_and_checked(lambda x, n: x + n if n.__class__ is int else -x, (X, 2))
    with pytest.raises(fusee.InputError, match="compiled for 2"):
        model(X, 3)


def test_an_exported_programs_symbolic_int_is_an_input():
    class Model(torch.nn.Module):
        def forward(self, x, n):
            return x.repeat(n, 1) * n

    sizes = (None, torch.export.Dim.DYNAMIC)
    model = fusee.compile(torch.export.export(Model(), (X, 3), dynamic_shapes=sizes))
    for n in (3, 5):
        assert_same_call(model, Model(), X, n)
