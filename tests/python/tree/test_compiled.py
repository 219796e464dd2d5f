"""Models that take and return trees."""

import runpy
from pathlib import Path

import pytest
import torch

import fusee
import fusee.tree.numpy as tnp
import fusee.tree.torch as ttorch
from fusee.tree import jsonify
from fusee.tree.common import Object


def sample(rows=4):
    return ttorch.randn({"b": (rows, 2), "x": {"d": (rows, 3000), "c": (rows,)}, "a": (rows, 1)})


def step(t):
    return ((t * 2 + 1).abs() - t.mean()).tanh()


def assert_same(found, expected):
    assert type(found) is type(expected)
    torch.testing.assert_close(jsonify(found), jsonify(expected))


@pytest.fixture(scope="module")
def model():
    return fusee.compile(step, sample(), dynamic=True)


def test_a_model_takes_and_returns_trees_packed_or_not(model):
    t = sample(7)
    assert_same(model(t), step(t))
    assert_same(model(model(t + 1)), step(step(t + 1)))


def test_key_order_does_not_matter_and_a_dict_will_do(model):
    t = sample()
    reordered = dict(reversed(jsonify(t).items()))
    assert_same(model(ttorch.Tensor(reordered) + 0), step(t))
    assert_same(model(reordered), step(t))


def test_a_tree_that_does_not_fit_is_refused(model):
    t = sample() + 0
    t.x.e = t.x.pop("c")
    with pytest.raises(fusee.InputError, match=r"t\['x'\] has the keys"):
        model(t)
    with pytest.raises(fusee.InputError, match=r"t\['b'\].*float64"):
        model(sample().double())


def test_a_loaded_model_gives_trees_of_what_it_was_given(model, tmp_path):
    model.save(tmp_path / "step.fusee")
    loaded, t = fusee.load(tmp_path / "step.fusee"), sample()
    assert_same(loaded(t), step(t))
    arrays = loaded(t.numpy())
    assert type(arrays) is tnp.ndarray
    assert_same(arrays.tensor(), step(t))


def test_a_loaded_model_gives_shapes_as_a_tree_of_objects(tmp_path):
    t = sample()
    fusee.compile(lambda t: (t.shape, t + 1), (t,)).save(tmp_path / "shapes.fusee")
    shapes, _ = fusee.load(tmp_path / "shapes.fusee")(t)
    assert (type(shapes), tuple(shapes.x.d)) == (Object, (4, 3000))


def test_a_write_reaches_packed_leaves():
    def bump(t):
        return t.add_(1).sum()

    t = ttorch.zeros({"a": (2,), "b": (2,), "c": (2,)}) + 1
    assert fusee.compile(bump, (t.clone(),))(t) == 12
    assert t.c.tolist() == [2, 2]


@pytest.mark.parametrize("view", [lambda t: t, lambda t: t.transpose(0, -1), lambda t: t[1:]])
def test_a_returned_view_outlives_its_packed_argument(view):
    t = ttorch.randn({"a": (2, 3), "b": (3, 2), "c": (4,)})
    found = fusee.compile(view, (t,))(t + 1)
    overwriting = [t * 0 for _ in range(8)]
    assert_same(found, view(t + 1 + overwriting[0]))


def test_options_reach_into_trees():
    t = sample()
    sizes = ({"x": {"c": {0: torch.export.Dim.DYNAMIC}}},)
    model = fusee.compile(step, (t,), dynamic=sizes, outputs="x")
    t.x.c = torch.randn(9)
    assert_same(model(t), step(t).x)


def test_the_example_runs_its_policy(capsys):
    runpy.run_path(str(Path(__file__).parents[3] / "examples/tree_policy.py"), run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("5 observations: torque (5, 6)")
    assert float(last.split()[-1]) < 1e-5
