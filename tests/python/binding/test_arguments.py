import collections
import dataclasses
import types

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
    for kind in (
        fusee.InputError,
        fusee.UnsupportedError,
        fusee.FormatError,
        fusee.OutOfMemoryError,
    ):
        assert issubclass(kind, fusee.Error)
        assert kind.__module__ == "fusee"


def side_by_side(features):
    return torch.cat(list(features.values()))


def overwritten(features):
    result = torch.zeros(3)
    for each in features.values():
        result[:] = each
    return result


@pytest.mark.parametrize("function", [side_by_side, overwritten])
@pytest.mark.parametrize("dynamic", [False, True])
def test_key_order_is_checked_where_it_matters(function, dynamic, tmp_path):
    model = compiled_and_checked(function, ({"a": X, "b": Y},), dynamic=dynamic)
    model.save(tmp_path / "model.fusee")
    for each in (model, fusee.load(tmp_path / "model.fusee")):
        assert_same_call(each, function, {"a": Y, "b": X})
        with pytest.raises(fusee.InputError, match=r"keys in the order \['b', 'a'\]"):
            each({"b": Y, "a": X})


def test_going_through_a_dictionary_need_not_fix_its_order():
    def doubled(features):
        return {key: each.clone().mul_(2) for key, each in features.items()}

    result = fusee.compile(doubled, ({"a": X, "b": Y},))({"b": X, "a": Y})
    assert_agrees(result, {"a": 2 * Y, "b": 2 * X})


def test_a_model_that_depends_on_the_order_of_keywords_holds_calls_to_it(tmp_path):
    def function(**named):
        return side_by_side(named)

    model = fusee.compile(function, (), {"a": X, "b": Y})
    model.save(tmp_path / "model.fusee")
    for each in (model, fusee.load(tmp_path / "model.fusee")):
        assert_same_call(each, function, a=Y, b=X)
        with pytest.raises(fusee.InputError, match="order"):
            each(b=Y, a=X)
    assert_agrees(fusee.compile(lambda **x: x["a"] - x["b"], (), {"a": X, "b": Y})(b=X, a=Y), Y - X)


class Slotted:
    __slots__ = ("unset", "x")

    def __init__(self, x):
        self.x = x


@pytest.mark.parametrize("kind", [types.SimpleNamespace, Slotted])
def test_tensors_in_any_plain_object_are_inputs_and_results(kind):
    batch = kind(x=X)
    model = fusee.compile(lambda batch: kind(x=batch.x + 1), (batch,))
    batch.x = Y
    result = model(batch)
    assert type(result) is kind
    assert_agrees(result.x, Y + 1)


def test_tensors_in_other_containers_are_refused():
    with pytest.raises(fusee.UnsupportedError, match=r"frames is a .*deque that holds tensors"):
        fusee.compile(lambda frames: frames[0], (collections.deque([X]),))
    with pytest.raises(fusee.UnsupportedError, match="result is a generator that holds tensors"):
        fusee.compile(lambda x: (x + step for step in range(2)), (X,))


def test_a_change_to_a_constant_argument_is_noticed():
    flags = {"double"}
    model = fusee.compile(lambda x, flags: x * 2 if "double" in flags else x, (X, flags))
    assert_agrees(model(X, flags), X * 2)
    flags.clear()
    with pytest.raises(fusee.InputError, match="flags is set"):
        model(X, flags)
