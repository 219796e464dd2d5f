import warnings

import pytest
import torch
from agreement import assert_agrees, compiled_and_checked
from torch import nn

import fusee

X = torch.randn(2, 4)


def three(x):
    return {"double": x * 2, "sine": x.sin(), "rare": torch.linalg.eigvals(x[:, :2])}


@pytest.mark.parametrize("device", ["cpu", "reference", torch.device("cpu")])
@pytest.mark.parametrize("threads", [None, 1, 3])
def test_each_device_and_thread_count_agrees_with_eager(device, threads):
    module = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8)).eval()
    compiled_and_checked(module, (X,), device=device, threads=threads)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "tpu.*cpu"),
        ({"precision": "int3"}, "int3.*exact"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"dynamic": "yes"}, "dynamic must be"),
        ({"dynamic": {"x": {0: "batch"}}}, "give a torch.export.Dim"),
        ({"dynamic": {"x": 0}}, "Give a dict from axes"),
        ({"outputs": "cosine"}, "cosine.*double"),
        ({"outputs": [3]}, "3.*double"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(fusee.Error, match=message):
        fusee.compile(three, (X,), **options)


@pytest.mark.parametrize(
    ("module", "args", "message"),
    [
        (42, (X,), "not int"),
        (nn.ReLU, (X,), "ReLU is a class"),
        (nn.Linear(4, 3).state_dict(), (X,), "Load these weights"),
        (three, (), r"Give an example .* \(x\)"),
        (three, {"x": X}, "Pass it as kwargs"),
        (three, (X, X), r"does not fit the model \(x\)"),
        (three, (X.to_sparse(),), "x is not a dense tensor"),
        (nn.LazyLinear(3).eval(), (X,), "no weights yet"),
        (nn.Linear(4, 3, device="meta").eval(), (X,), "meta"),
    ],
)
def test_a_bad_model_or_example_is_named(module, args, message):
    with pytest.raises(fusee.Error, match=message):
        fusee.compile(module, args)


def test_a_compiled_model_is_not_compiled_again():
    model = fusee.compile(torch.sin, (X,))
    for function in (model, lambda x: model(x + 1)):
        with pytest.raises(fusee.Error, match="a compiled model cannot be captured"):
            fusee.compile(function, (X,))


def test_results_that_outputs_leaves_out_are_never_computed():
    assert_agrees(fusee.compile(three, (X,), outputs="sine")(X), X.sin())
    assert_agrees(fusee.compile(three, (X,), outputs=-3)(X), X * 2)
    model = fusee.compile(three, (X,), outputs=["sine", 0])
    assert_agrees(model(X), {"sine": X.sin(), "double": X * 2})
    model = fusee.compile(lambda x: tuple(three(x).values()), (X,), outputs=[1])
    assert_agrees(model(X), (X.sin(),))


def test_training_mode_gets_a_warning_that_names_the_module():
    module = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval()
    with warnings.catch_warnings(action="error"):
        fusee.compile(module, (X,))
    module[1].train()
    with pytest.warns(UserWarning, match=r"1 is in training mode.*\.eval\(\)") as caught:
        fusee.compile(module, (X,))
    assert caught[0].filename == __file__


def test_reports_name_the_arguments_and_the_modules():
    module = nn.Sequential()
    module.add_module("projection", nn.Linear(4, 32))
    model = fusee.compile(module.eval(), (X,))
    assert "input" in model.explain()
    assert "projection" in model.profile(input=X)
    with pytest.raises(fusee.InputError, match="input"):
        model.profile(X.t())
