import collections
import dataclasses

import pytest
import torch
from agreement import assert_agrees, assert_same_call, compiled_and_checked

import fusee

Pair = collections.namedtuple("Pair", "low high")
X, Y = torch.arange(3.0), torch.full((3,), 10.0)


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    corner: torch.Tensor
    name: str


def scaled(x, y, gain=2.0, bias=None, *, mode="sum"):
    return (x - y) * gain


@pytest.mark.parametrize(
    ("args", "kwargs"), [((X, Y), {}), ((X,), {"y": Y}), ((), {"y": Y, "x": X})]
)
def test_an_argument_may_come_by_position_or_by_name(args, kwargs):
    model = fusee.compile(scaled, args, kwargs)
    for result in (model(X, Y), model(X, y=Y), model(y=Y, x=X), model(X, Y, 2.0, None, mode="sum")):
        assert_agrees(result, scaled(X, Y))


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {"gain": 3.0}, r"y is missing.*\(x, y, gain\)"),
        ((X, Y, 3.0, None, "sum"), {}, "Too many"),
        ((X, Y, 3.0), {"x": X}, "x came both"),
        ((X, Y, 3.0), {"z": X}, "no argument named 'z'"),
        ((X, Y, None), {}, "gain is of type NoneType, but the model was compiled for a float"),
        ((X, Y, 3.0, X), {}, "bias is a tensor, but the model was compiled for None"),
        ((X, Y, 3.0), {"mode": "max"}, "mode is 'max'"),
    ],
)
def test_a_call_that_differs_from_the_example_is_refused(args, kwargs, message):
    model = fusee.compile(scaled, (X, Y, 3.0))
    with pytest.raises(fusee.InputError, match=message):
        model(*args, **kwargs)


def test_variadic_parameters_keep_their_order_and_names():
    def spread(*items, **named):
        return items[0] - 2 * items[1] + named["a"] * named["b"].flip(0)

    model = fusee.compile(spread, (X, Y), {"a": X, "b": Y})
    assert_same_call(model, spread, Y, X, b=X, a=Y)
    with pytest.raises(fusee.InputError, match=r"items\[1\] is missing"):
        model(X, a=X, b=Y)


def nested(extra):
    low, high = extra["range"]
    return {"rows": [low - high, (extra["box"].corner,)], 7: Pair(high, None), "box": Box(low, "b")}


def test_nesting_and_classes_are_kept_and_key_order_does_not_matter():
    model = fusee.compile(nested, ({"range": Pair(X, Y), "box": Box(X + 1, "a")},))
    result = model({"box": Box(Y + 1, "a"), "range": [Y, X]})
    box = result.pop("box")
    assert (type(box), box.name, box.corner.tolist()) == (Box, "b", Y.tolist())
    assert_agrees(result, {"rows": [Y - X, (Y + 1,)], 7: Pair(X, None)})


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"range": [X, Y]}, r"extra has the keys \['range'\]"),
        ({"range": [X], "box": Box(X, "a")}, r"extra\['range'\] has 1 items"),
        ({"range": X, "box": Box(X, "a")}, r"extra\['range'\] is a tensor"),
        ({"range": [X, Y], "box": Box(X, "z")}, r"extra\['box'\].name is 'z'"),
        ({"range": [X, Y[:2]], "box": Box(X, "a")}, r"extra\['range'\]\[1\] has shape"),
        ([X], "extra is .* a dictionary"),
    ],
)
def test_an_error_gives_the_path_into_an_argument(extra, message):
    model = fusee.compile(nested, ({"range": [X, Y], "box": Box(X, "a")},))
    with pytest.raises(fusee.InputError, match=message):
        model(extra)


def test_torchs_named_results_and_sizes_come_back_as_they_are():
    compiled_and_checked(
        lambda x: (x.max(dim=0), x.shape, x.shape[0] / 2, "done"),
        (torch.randn(3, 2),),
        (torch.randn(5, 4),),
        dynamic=True,
    )


def test_a_model_may_have_no_arguments_or_no_results():
    compiled_and_checked(lambda: torch.arange(3), ())
    compiled_and_checked(lambda x: None, (X,))


def test_an_argument_that_contains_itself_is_refused():
    loop = [X]
    loop.append(loop)
    with pytest.raises(fusee.UnsupportedError, match="items contains itself"):
        fusee.compile(lambda items: items[0], (loop,))


def test_every_error_is_a_fusee_error():
    for kind in (fusee.InputError, fusee.UnsupportedError, fusee.FormatError):
        assert issubclass(kind, fusee.Error)
        assert kind.__module__ == "fusee"
