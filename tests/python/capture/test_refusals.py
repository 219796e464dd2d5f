"""What Fusee cannot compile is refused, by its cause and line, whatever the model does about it."""

import contextlib

import pytest
import torch
from agreement import compiled_and_checked, line_of

import fusee
from fusee import _torch_private
from fusee._capture.refusals import refusals_in

X = torch.tensor([1.0, -2.0, 3.0])


def test_an_operator_whose_arguments_are_refused_is_decomposed():
    def function(x):  # The table has no statistics to give for a backward pass.
        return torch.native_layer_norm(x, (3,), None, None, 1e-5)

    compiled_and_checked(function, (X,))


def test_refusals_are_data_and_name_the_models_own_operators():
    def function(z):
        return z.logcumsumexp(0)

    with pytest.raises(fusee.UnsupportedError) as caught:
        fusee.compile(function, (torch.randn(3, dtype=torch.complex64),))
    (refusal,) = refusals_in(caught.value)
    assert refusal.operator == "aten.logcumsumexp.default"
    assert "complex64" in refusal.reason
    assert refusal.source.endswith(line_of(function, 1))


def with_except(x):
    try:
        return x * 2 if x.sum() > 0 else x
    except Exception:
        return -x


def with_bare_except(x):
    try:
        return x * 2 if x.sum() > 0 else x
    except:  # noqa: E722
        return -x


def with_suppress(x):
    with contextlib.suppress(BaseException):
        return x * 2 if x.sum() > 0 else x
    return -x


def with_finally(x):
    try:
        x = x * 2 if x.sum() > 0 else x
    finally:
        return x  # noqa: B012


def with_another_error(x):
    try:
        return x * 2 if x.sum() > 0 else x
    except Exception:
        raise KeyError("unrelated") from None


def through_numpy(x):
    try:
        return torch.from_numpy(x.numpy() * 2)
    except Exception:
        return x


CATCHING = [
    *(with_except, with_bare_except, with_suppress, with_finally),
    *(with_another_error, through_numpy),
]


@pytest.mark.parametrize("function", CATCHING)
def test_a_model_cannot_catch_a_refusal(function):
    with pytest.raises(fusee.UnsupportedError, match=f"elements.*{line_of(function, 2)}"):
        fusee.compile(function, (X,), check=False)


def test_nor_can_it_catch_the_lack_of_a_type_or_an_operator():
    def attempt(x, function):
        try:
            return function(x).float()
        except Exception:
            return x

    with pytest.raises(fusee.UnsupportedError, match="type float8_e5m2"):
        fusee.compile(attempt, (X, lambda x: x.to(torch.float8_e5m2)), check=False)
    with pytest.raises(fusee.UnsupportedError, match="to_sparse"):
        fusee.compile(attempt, (X, lambda x: x.to_sparse().to_dense()), check=False)
    with pytest.raises(fusee.UnsupportedError, match="to_sparse"):
        fusee.compile(torch.Tensor.to_sparse, (X,))


def viewed(x):
    try:
        return x.view(-1, 2).sum(1)
    except RuntimeError:
        return x * 2


def added(x):
    try:
        return x + torch.arange(4)
    except RuntimeError:
        return -x


def indexed(x):
    try:
        return x * x[3]
    except IndexError:
        return -x


@pytest.mark.parametrize("function", [viewed, added, indexed])
@pytest.mark.parametrize("lengths", [(3, 4, 5, 6), (4, 3, 6, 5)])
def test_a_size_error_that_the_model_catches_is_a_guard(function, lengths):
    compiled_and_checked(function, *((torch.randn(n),) for n in lengths), dynamic=True)


def by_grad(x):
    with torch.enable_grad():
        y = x.detach().requires_grad_()
        return torch.autograd.grad((y * y).sum(), y)[0]


def by_forward_mode(x):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(forward_ad.make_dual(x, torch.ones(3)).sin()).tangent


DERIVATIVES = {
    "grad": by_grad,
    "forward_mode": by_forward_mode,
    "jacobian": lambda x: torch.autograd.functional.jacobian(torch.sin, x),
    "hessian": lambda x: torch.autograd.functional.hessian(lambda y: y.sin().sum(), x),
    "func_grad": lambda x: torch.func.grad(lambda y: y.sin().sum())(x),
    "func_jacrev": lambda x: torch.func.jacrev(torch.sin)(x),
    "func_jvp": lambda x: torch.func.jvp(torch.sin, (x,), (x,))[1],
}


@pytest.mark.parametrize("name", DERIVATIVES)
def test_derivatives_are_refused(name):
    with pytest.raises(fusee.UnsupportedError, match="computes gradients"):
        fusee.compile(DERIVATIVES[name], (X,), check=False)


def test_vmap_is_no_derivative():
    compiled_and_checked(lambda x: torch.vmap(torch.dot)(x, x + 1), (torch.randn(4, 3),))


def test_a_model_is_blamed_only_for_what_it_does_in_eager():
    def failing(x):
        return x.view(2, 2)

    def failing_on_stand_ins(x):
        assert not torch.compiler.is_compiling()
        return x

    with pytest.raises(fusee.Error, match=f"model failed on the example.*{line_of(failing, 1)}"):
        fusee.compile(failing, (X,))
    with pytest.raises(fusee.UnsupportedError, match=line_of(failing_on_stand_ins, 1)) as caught:
        fusee.compile(failing_on_stand_ins, (X,))
    assert "failed on the example" not in str(caught.value)


def test_a_private_name_that_pytorch_lacks_is_named_in_one_line(monkeypatch):
    monkeypatch.delattr(torch._C, "_DisableTorchDispatch")
    with pytest.raises(fusee.UnsupportedError) as caught:
        _torch_private.require_all()
    assert str(caught.value).startswith("Fusee needs torch._C._DisableTorchDispatch, which PyTorch")
    assert "\n" not in str(caught.value)
