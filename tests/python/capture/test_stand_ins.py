"""A model cannot tell stand-ins from the tensors and numbers that they stand for."""

import copy

import numpy as np
import pytest
import torch
from agreement import assert_agrees, assert_same_call, compiled_and_checked, line_of
from torch import nn

import fusee

X = torch.arange(6.0).view(2, 3)

BY_CLASS = {
    "type_of_tensor": lambda x: x + 1 if type(x) is torch.Tensor else x,
    "type_name": lambda x: x * len(type(x).__name__ + x.__class__.__name__ + x.type()),
    "type_of_size": lambda x: x + 1 if type(x.shape[0]) is int else x,
    "table_of_types": lambda x: x * {torch.Tensor: 2, int: 3}[type(x)],
    "instance": lambda x: x + isinstance(len(x), int) + isinstance(len(x) / 2, float),
    "copies": lambda x: copy.deepcopy(x).add_(1) + copy.copy(x),
    "numpy_scalar": lambda x: x / np.sqrt(x.shape[0]) + np.ceil(len(x) / 2),
    "numpy_product": lambda x: x.view(np.prod(x.shape)),
    "plain_subclass": lambda x: x.as_subclass(torch.Tensor) + 1,
    "printed": lambda x: print(x, x.shape, f"{len(x):3d}") or x + 1,
}
BY_VALUE = {
    "str": lambda x: x * len(str(x.shape[0] * 4)),
    "format": lambda x: x * {"2": 5, "3": 7}[f"{x.shape[0]}"],
    "percent": lambda x: x * float("%d" % len(x)),  # noqa: UP031
    "shape_as_text": lambda x: x + 1 if str(x.shape) == "torch.Size([2, 3])" else x,
    "key": lambda x: x * {2: 5, 3: 7}[x.shape[0]],
    "numpy_array": lambda x: x + torch.from_numpy(np.arange(len(x), dtype=np.float32))[:, None],
    "numpy_shape": lambda x: torch.from_numpy(np.array(x.shape) // 2),
    "numpy_dtype": lambda x: x * (np.array(x.shape).dtype == np.int64),
    "numpy_log": lambda x: x * np.log(len(x)),
}


@pytest.mark.parametrize("name", BY_CLASS)
def test_classes_are_eagers_and_sizes_still_vary(name):
    compiled_and_checked(BY_CLASS[name], (X,), (torch.randn(5, 3),), dynamic=True, check=False)


@pytest.mark.parametrize("name", BY_VALUE)
def test_a_size_that_is_turned_into_text_or_an_array_is_right_or_fixed(name):
    function, other = BY_VALUE[name], torch.randn(3, 3)
    model = compiled_and_checked(function, (X,), dynamic=True, check=False)
    try:
        result = model(other)
    except fusee.InputError:
        return
    assert_agrees(result, function(other))


def test_the_text_of_a_number_argument_is_its_value():
    model = compiled_and_checked(lambda x, n: x * len(str(n)), (X, 10), check=False)
    with pytest.raises(fusee.InputError):
        model(X, 7)


def test_text_from_an_inputs_elements_is_refused():
    with pytest.raises(fusee.UnsupportedError, match="elements"):
        fusee.compile(lambda x: x * len(str(x)), (X,), check=False)


def test_a_message_that_waits_in_a_variable_fixes_no_size():
    def function(x):
        message = f"{x.shape} is no matrix"
        message += f": {x}"
        if x.ndim != 2:
            raise ValueError(message)
        return x + 1

    compiled_and_checked(function, (X,), (torch.randn(5, 3),), dynamic=True)


def test_a_model_that_asks_for_an_arguments_subclass_or_attribute_is_refused():
    class Mask(torch.Tensor):
        pass

    scaled = X.clone()
    scaled.scale = 3
    for function, example in (
        (lambda x: x * isinstance(x + 1, (int, Mask)), X),
        (lambda x: x * (type(x) is Mask), X),
        (lambda x: x * isinstance(x, nn.Parameter), nn.Parameter(X)),
        (lambda x: x * getattr(x, "scale", 1), scaled),
        (lambda x: x * x.scale, scaled),
    ):
        with pytest.raises(fusee.UnsupportedError, match=line_of(function, 0)):
            fusee.compile(function, (example,))


@pytest.mark.parametrize("example", [1, 3])
@pytest.mark.parametrize("inverse", [lambda n: 1 / n, lambda n: n**-1])
def test_a_division_by_zero_that_is_caught_is_a_branch(inverse, example):
    def function(x):
        try:
            return x * inverse(len(x) - 1)
        except ZeroDivisionError:
            return x

    calls = ((torch.randn(n, 2),) for n in (example, 1, 2, 5))
    compiled_and_checked(function, *calls, dynamic=True, check=False)


def test_a_size_error_is_caught_beyond_an_inner_with_or_finally():
    def function(x):
        try:
            with torch.no_grad():
                return x.view(2, -1).sum(0)
        except RuntimeError:
            return x

    compiled_and_checked(function, *((torch.randn(n),) for n in (4, 3, 8, 7)), dynamic=True)


def test_a_size_from_constant_elements_is_a_plain_number():
    steps = torch.tensor([9, 7, 5, 3])

    def function(x):
        found = (steps == 5).nonzero()
        return x * found[1 if len(found) > 1 else 0].item() + sum(steps[steps > 4].tolist())

    compiled_and_checked(function, (X,), (torch.randn(5, 3),), dynamic=True)


def test_a_distribution_validates_its_arguments_at_each_call():
    def function(x, scale):
        normal = torch.distributions.Normal(x, scale, validate_args=True)
        return normal.log_prob(x * 2), torch.distributions.Categorical(logits=x).entropy()

    other = torch.randn(5, 3)
    model = compiled_and_checked(function, (X, X + 1), (other, other.exp()), dynamic=True)
    with pytest.raises(fusee.InputError):
        model(X, -X)


def written_later(x):
    array = np.zeros(3, np.float32)
    tensor = torch.from_numpy(array)
    first = x + tensor
    array[1] = 7
    return first, x + tensor


def written_through_numpy(x):
    tensor = torch.zeros(3)
    tensor.numpy()[1] = 7
    return x + tensor


def written_through_the_tensor(x):
    array = np.zeros(3, np.float32)
    torch.from_numpy(array).add_(2)
    return x + float(array[0])


def written_after_numpy(x):
    tensor = torch.zeros(3)
    array = tensor.numpy()
    tensor += 2
    return x + float(array[0])


def round_trip(x):
    return x + torch.as_tensor(np.cumsum(torch.arange(3.0).numpy()))


def input_written_into_an_array(x):
    array = np.zeros((2, 3), np.float32)
    torch.from_numpy(array).copy_(x)
    return x + float(array[0, 1])


@pytest.mark.parametrize("function", [written_later, written_through_numpy, round_trip])
def test_a_write_through_numpy_reaches_the_tensor(function):
    compiled_and_checked(function, (X,), (-X,), check=False)


@pytest.mark.parametrize(
    "function", [written_through_the_tensor, written_after_numpy, input_written_into_an_array]
)
def test_reading_an_array_after_a_write_to_its_tensor_is_refused(function):
    with pytest.raises(
        fusee.UnsupportedError, match=line_of(function, 3 + (function is written_after_numpy))
    ):
        fusee.compile(function, (X,))


def test_a_comparison_follows_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        compiled_and_checked(lambda n: (n < 16777217.0, n / 3), (torch.tensor([16777216]),))
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("norm", [None, nn.LayerNorm(8)])
def test_a_padded_encoder_gives_what_eagers_fast_path_gives(norm, dynamic):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder, x = nn.TransformerEncoder(layer, 2, norm).eval(), torch.randn(2, 5, 8)
    masks = [[[0, 0, 0, 1, 1], [0] * 5], [[0] * 5] * 2, [[0, 1, 0, 0, 1], [0] * 5]]
    masks = torch.tensor([*masks, [[0, 0, 1, 1, 1], [0, 0, 0, 1, 1]]]).bool()
    given = {"src_key_padding_mask": masks[1]}
    model = fusee.compile(encoder, (x,), given, dynamic=dynamic, check=False)
    for mask in masks:
        assert_same_call(model, encoder, x, src_key_padding_mask=mask)
    assert fusee.verify(encoder, (x,), {"src_key_padding_mask": masks[0]})
