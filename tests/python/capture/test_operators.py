import pytest
import torch
import torch.nn.functional as F
from agreement import assert_agrees, compiled_and_checked, line_of

import fusee

X = torch.randn(3, 4)


@torch.library.custom_op("fusee_tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x + 1


opaque.register_fake(torch.empty_like)
LIBRARY = torch.library.Library("fusee_tests", "FRAGMENT")
LIBRARY.define("composite(Tensor x) -> Tensor")
LIBRARY.impl("composite", lambda x: x.tanh() * 3, "CompositeImplicitAutograd")


def test_one_error_lists_every_unsupported_operator_with_its_line():
    def rare(x):
        y = opaque(x)
        return torch.linalg.eigvals(y[:, :3])

    with pytest.raises(fusee.UnsupportedError) as caught:
        fusee.compile(rare, (X,))
    _, first, second = str(caught.value).splitlines()
    assert "fusee_tests.opaque" in first
    assert line_of(rare, 1) in first
    assert "linalg_eigvals" in second
    assert line_of(rare, 2) in second


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        torch.ops.fusee_tests.composite,
        lambda x: F.cosine_similarity(x, x.flip(0)),
        lambda x: F.huber_loss(x, x * 3),
        lambda x: torch.rot90(x),
        lambda x: torch.heaviside(x, x),
        lambda x: x.clone().heaviside_(x),
    ],
    ids=["custom", "composite", "core_table", "rot90", "wider_table", "in_place"],
)
def test_an_operator_without_a_lowering_is_decomposed(function, dynamic):
    calls = [(X,), (torch.randn(5, 2),)] if dynamic else [(X,)]
    compiled_and_checked(function, *calls, dynamic=dynamic)


def test_grad_modes_inside_the_model_change_nothing():
    weight = torch.randn(4, 4, requires_grad=True)

    def modes(x):
        with torch.enable_grad():
            x = x @ weight.t()
        with torch.inference_mode():
            x = x + weight[0]
        with torch.autocast("cpu", enabled=False):
            return x @ weight

    compiled_and_checked(modes, (X,))
    with torch.inference_mode():
        compiled_and_checked(modes, (X,))


def test_an_enabled_autocast_casts():
    def mixed(x):
        with torch.autocast("cpu", torch.bfloat16):
            return x @ x.t()

    compiled_and_checked(mixed, (torch.tensor([[1.001, 2.0], [3.0, 4.003]]),))


def test_a_view_changed_in_place_is_followed():
    def reshaping(x):
        y = x * 2
        y.unsqueeze_(0).transpose_(1, 2)
        y[0, 1] = 7
        return y

    compiled_and_checked(reshaping, (X,))


def test_an_operator_that_zeros_do_not_suit_is_captured():
    compiled_and_checked(lambda a, b: a // b, (torch.tensor([7, -7]), torch.tensor([2, 2])))


def test_another_default_type_is_kept():
    torch.set_default_dtype(torch.float64)
    try:
        model = fusee.compile(lambda x: x + torch.ones(4) / 3, (X,))
    finally:
        torch.set_default_dtype(torch.float32)
    assert_agrees(model(X), X + torch.ones(4, dtype=torch.float64) / 3)


def test_a_control_flow_operator_that_fusee_lacks_is_refused_by_name():
    def function(x):
        return torch.ops.higher_order.associative_scan(torch.add, [x], ())

    with pytest.raises(fusee.UnsupportedError, match="associative_scan"):
        fusee.compile(function, (X,))
