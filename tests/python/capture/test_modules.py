import functools

import pytest
import torch
from agreement import assert_agrees, assert_same_call, compiled_and_checked, line_of
from torch import nn

import fusee

X = torch.arange(8.0).reshape(2, 4)


def global_state():
    return (
        torch.is_grad_enabled(),
        torch.compiler.is_compiling(),
        torch.compiler.is_exporting(),
        torch.backends.mkldnn.enabled,
        torch.get_rng_state().tolist(),
        len(nn.modules.module._global_forward_pre_hooks),
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        str(torch._C._dispatch_tls_local_exclude_set()),
        "len" in globals(),
    )


def test_functions_may_close_over_modules_and_tensors():
    layer, shift = nn.Linear(4, 3).eval(), torch.randn(3)
    compiled_and_checked(lambda x: layer(x) + shift, (X,))
    compiled_and_checked(layer.forward, (X,))
    compiled_and_checked(functools.partial(torch.nn.functional.linear, weight=layer.weight), (X,))
    compiled_and_checked(torch.relu, (X - 3,))


def test_one_tensor_given_for_two_arguments_stays_two_inputs():
    compiled_and_checked(lambda a, b: a - 2 * b, (X, X), (X, X + 1))


def test_weights_are_a_snapshot():
    layer = nn.Linear(4, 3).eval()
    model, expected = fusee.compile(layer, (X,)), layer(X).detach()
    layer.weight.data.mul_(2)
    assert_agrees(model(X), expected)
    assert_same_call(fusee.compile(layer, (X,)), layer, X)


def test_a_lazily_negated_weight_keeps_its_sign():
    weight = torch.randn(4, dtype=torch.complex64).conj().imag
    compiled_and_checked(lambda x: x * weight, (X,))


def test_tied_weights_are_one_tensor():
    count = torch.zeros(4)
    alias = count.detach()

    def step(x):
        count.add_(1)
        return x + alias

    model = fusee.compile(step, (X,))
    assert_agrees([model(X), model(X)], [X + 1, X + 2])
    assert count.tolist() == [0] * 4


def test_a_write_to_part_of_another_weight_is_refused():
    whole = torch.zeros(2, 4)
    row = whole[0]
    with pytest.raises(fusee.UnsupportedError, match="shares memory"):
        fusee.compile(lambda x: row.add_(1) + whole + x, (X,))


class Accumulator(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.register_buffer("total", torch.ones(2, 4))
        self.update = update

    def forward(self, x):
        self.update(self, x)
        return self.total * 2


@pytest.mark.parametrize(
    "update",
    [
        lambda self, x: self.total.add_(x),
        lambda self, x: self.total.data.add_(x),
        lambda self, x: setattr(self, "total", self.total + x),
        lambda self, x: setattr(self.total, "data", self.total + x),
    ],
    ids=["in_place", "through_data", "assigned", "data_assigned"],
)
def test_an_updated_buffer_is_the_models_state_and_not_the_modules(update):
    module = Accumulator(update).eval()
    buffer = module.total
    model = fusee.compile(module, (X,))
    assert module.total is buffer
    assert_agrees(buffer, torch.ones(2, 4))
    for _ in range(3):
        assert_same_call(model, module, X)
    assert_agrees(model.fork()(X), (X + 1) * 2)
    model.reset()
    assert_agrees(model(X), (X + 1) * 2)


def test_a_tensor_made_in_forward_is_not_state():
    compiled_and_checked(lambda x: torch.tensor([1.0, 2, 3, 4]).add_(x[0]), (X,), (X,), (X,))


class Remembering(nn.Module):
    def __init__(self, fails=False):
        super().__init__()
        self.table, self.seen, self.fails = None, [], fails

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(4.0)
        self.last = x
        self.seen.append(len(x))
        if self.fails:
            raise KeyError("out of order")
        return x + self.table


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_module_and_torch_are_left_as_they_were(dynamic):
    module, before = Remembering().eval(), global_state()
    model = fusee.compile(module, (X,), dynamic=dynamic)
    assert (module.table, module.seen, hasattr(module, "last")) == (None, [], False)
    assert global_state() == before
    assert_same_call(model, module, X)


def test_a_failure_names_its_line_and_leaves_everything_as_it_was():
    module, before = Remembering(fails=True).eval(), global_state()
    with pytest.raises(fusee.Error, match=f"{line_of(Remembering.forward, 6)}.*out of order"):
        fusee.compile(module, (X,), dynamic=True)
    assert (module.table, module.seen, hasattr(module, "last")) == (None, [], False)
    assert global_state() == before


def test_an_attribute_that_holds_a_size_is_no_state():
    class Windowed(nn.Module):
        def forward(self, x):
            doubled = x.view(-1, x.shape[1]) * 2
            self.window = int(x.shape[1])
            return doubled / self.window

    compiled_and_checked(Windowed().eval(), (X,), (X[:1],), dynamic=True)


def test_python_may_read_elements_that_never_change():
    flag, sizes = torch.tensor(True), torch.tensor([1, 3])

    def steered(x):
        return x.split(sizes.tolist(), dim=1)[1] * float(sizes.sum()) if flag else x

    compiled_and_checked(steered, (X,))


def test_python_may_not_read_state():
    count = torch.zeros(())

    def steered(x):
        y = x * 2 if count > 1 else x
        count.add_(1)
        return y

    with pytest.raises(fusee.UnsupportedError, match=line_of(steered, 1)):
        fusee.compile(steered, (X,))


def test_a_branch_on_an_inputs_elements_names_its_line():
    def branching(x):
        if x.sum() > 0:
            return x
        return -x

    with pytest.raises(fusee.UnsupportedError, match=f"elements.*{line_of(branching, 1)}"):
        fusee.compile(branching, (X,))


def test_what_eager_refuses_is_refused_in_its_words():
    with pytest.raises(fusee.Error, match="cannot be multiplied"):
        fusee.compile(nn.Linear(5, 2).eval(), (X,))


def test_assigning_data_gives_a_tensor_other_memory():
    def reassigning(x):
        y, source = x * 2, x[0] + 1
        earlier = y.view(-1)
        y.data = source
        source.mul_(3)
        return y, earlier

    compiled_and_checked(reassigning, (X,))


def test_python_that_runs_on_each_element_is_refused():
    with pytest.raises(fusee.UnsupportedError, match="calls apply_"):
        fusee.compile(lambda x: x.clone().apply_(abs), (X,))


def test_a_tensor_may_be_made_from_a_list_of_tensors():
    def gathering(x):
        return torch.tensor([[x.sum(), 2], [x.argmax(), x[0, 0]]]), x.new_tensor([x.argmin()])

    compiled_and_checked(gathering, (X,), (1 - X,))
