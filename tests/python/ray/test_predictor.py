"""The predictor on batches as Ray hands them over. None of this needs a cluster."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import fusee
from fusee.ray import Predictor
from fusee.ray._weights import placement

X = np.arange(15, dtype=np.float32).reshape(5, 3)


def scaled(x, weight, shift=1.0):
    return {"y": x * weight + shift, "sum": x.sum(1), "total": x.sum()}


@pytest.fixture(scope="module")
def model():
    return fusee.compile(scaled, (torch.ones(2, 3), torch.ones(3), 1.0), dynamic=True)


def predictor(model, **options):
    return Predictor(model, **{"constants": {"weight": [1, 2, 3]}, "outputs": "y"} | options)


def test_columns_are_renamed_chosen_and_kept(model):
    run = predictor(model, inputs={"x": "in"}, outputs={"out": "y", "sum": "sum"}, keep="name")
    names = np.array(list("abcde"), object)
    result = run({"in": X, "name": names, "other": X})
    assert list(result) == ["name", "out", "sum"]
    assert result["name"] is names
    np.testing.assert_array_equal(result["out"], X * [1, 2, 3] + 1)
    np.testing.assert_array_equal(result["sum"], X.sum(1))


def rows_as_objects(rows):
    column = np.empty(len(rows), object)
    column[:] = list(rows)
    return column


@pytest.mark.parametrize("column", [X.astype(np.float64), X.astype(int), rows_as_objects(X), X[:0]])
def test_a_column_gets_the_models_dtype(model, column):
    expected = (X * [1, 2, 3] + 1)[: len(column)].astype(np.float32)
    np.testing.assert_array_equal(predictor(model)({"x": column})["y"], expected, strict=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.complex64, torch.uint8])
def test_other_dtypes_are_taken(dtype):
    model = fusee.compile(lambda x: x + x, (torch.ones(2, 3, dtype=dtype),), dynamic=True)
    np.testing.assert_array_equal(Predictor(model)({"x": X})["output"], X * 2)


def test_a_model_that_writes_to_its_input_leaves_rays_column_alone():
    model = fusee.compile(lambda x: x.add_(1) * 2, (torch.ones(2, 3),), dynamic=True)
    column = X.copy()
    column.flags.writeable = False
    result = Predictor(model, keep="x")({"x": column})
    np.testing.assert_array_equal(result["output"], (X + 1) * 2)
    np.testing.assert_array_equal(result["x"], X)


def test_a_fixed_batch_size_runs_in_parts_and_pads_only_if_asked(tmp_path):
    fusee.compile(lambda x: x * 2, (torch.ones(2, 3),)).save(path := tmp_path / "fixed.fusee")
    np.testing.assert_array_equal(Predictor(path)({"x": X[:4]})["output"], X[:4] * 2)
    np.testing.assert_array_equal(Predictor(path, pad=True)({"x": X})["output"], X * 2)
    with pytest.raises(fusee.InputError, match=r"5 rows.*pad=True"):
        Predictor(path)({"x": X})


def test_nan_is_let_in_only_if_asked(model):
    batch = {"x": np.full((1, 3), np.nan)}
    with pytest.raises(fusee.InputError, match="a null or a NaN"):
        predictor(model)(batch)
    assert np.isnan(predictor(model, allow_nan=True)(batch)["y"]).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outputs": None}, "total is a single number"),
        ({"outputs": []}, "No result"),
        ({"inputs": {"z": "x"}}, "no input 'z'"),
        ({"inputs": {"weight": "w"}}, "both `inputs` and `constants`"),
        ({"keep": "y"}, "a kept column and a result"),
        ({"constants": {"weight": 1}}, "has rank 1"),
        ({"constants": {"weight": [1], "x": X}}, "No input"),
    ],
)
def test_bad_options_are_refused(model, options, cause):
    with pytest.raises(fusee.InputError, match=cause):
        predictor(model, **options)


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        ({"id": X}, "no column 'x'"),
        ({"x": X, "id": X[:2]}, "different numbers of rows"),
        ({"x": X, "id": X, "shift": X[:, 0]}, "one shift for a whole batch"),
        ({"x": rows_as_objects([X[0], X[0, :2]]), "id": X[:2]}, "ragged"),
        ({"x": rows_as_objects([X[0], None]), "id": X[:2]}, "holds a null"),
        ({"x": X.astype(str), "id": X}, "the model takes float32"),
        ([X], "batch_format"),
    ],
)
def test_bad_batches_are_refused(model, batch, cause):
    with pytest.raises(fusee.InputError, match=cause):
        predictor(model, keep="id")(batch)


def test_a_model_with_state_is_refused(monkeypatch):
    monkeypatch.delattr("ray.put")  # It would start a cluster.

    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(()))

        def forward(self, x):
            return x + self.seen.add_(1)

    model = fusee.compile(Counter().eval(), (torch.ones(2),))
    for make in (Predictor, Predictor.using, fusee.ray.application):
        with pytest.raises(fusee.UnsupportedError, match=r"has state \(seen\)"):
            make(model)


@pytest.mark.parametrize(
    ("assigned", "expected"),
    [
        ({}, ("cpu", 1)),
        ({"CPU": 0.25}, ("cpu", 1)),
        ({"CPU": 2.5}, ("cpu", 2)),
        ({"CPU": 1000}, ("cpu", 256)),
        ({"CPU": 1, "GPU": 0.5}, ("cuda", 1)),
    ],
)
def test_the_device_and_threads_follow_what_ray_assigned(assigned, expected):
    assert placement(assigned) == expected


def test_without_ray_the_import_says_what_to_install():
    code = "import sys; sys.modules['ray'] = None; import fusee; print('fine'); import fusee.ray"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == "fine\n"
    assert "ImportError: fusee.ray needs Ray: pip install 'fusee[ray]'" in done.stderr
