"""Trees in an `if`, and the ways of comparing them."""

import operator

import numpy as np
import pytest
import torch

import fusee.tree.numpy as tnp
import fusee.tree.torch as ttorch
from fusee.tree import FastTreeValue, TreeValue, delayed, func_treelize

DATA = {"a": [1.0, 2.0], "x": {"b": [3.0]}}
COMPARISONS = [
    (ttorch.tensor, operator.eq),
    (ttorch.tensor, operator.ge),
    (ttorch.tensor, lambda a, b: ~(a != b)),
    (ttorch.tensor, lambda a, b: a.eq(b)),
    (ttorch.tensor, torch.isclose),
    (ttorch.tensor, torch.allclose),
    (ttorch.tensor, lambda a, b: a.allclose(b)),
    (ttorch.tensor, lambda a, b: a.equal(b)),
    (ttorch.tensor, func_treelize()(torch.equal)),
    (tnp.array, operator.eq),
    (tnp.array, np.isclose),
    (tnp.array, np.allclose),
    (tnp.array, np.array_equal),
    (tnp.array, np.array_equiv),
]


@pytest.mark.parametrize(("make", "compare"), COMPARISONS)
def test_a_comparison_is_what_all_its_elements_are(make, compare):
    a = make(DATA)
    assert compare(a, make(DATA))
    assert not compare(a, a + 5)
    with pytest.raises(ValueError, match=r"in x\.b\. Use \.all\(\) or \.any\(\)"):
        bool(compare(a, make(DATA | {"x": {"b": [4.0]}})))


@pytest.mark.parametrize("make", [ttorch.tensor, tnp.array])
def test_a_list_finds_only_an_equal_tree(make):
    a = make(DATA)
    assert a not in [a + 5, None]
    assert [a + 5, make(DATA)].index(a) == 1


def test_one_leaf_may_hold_both_truths():
    with pytest.raises(ValueError, match="both true and false"):
        bool(ttorch.tensor(DATA) > 1)


def test_a_leaf_with_no_elements_decides_nothing():
    t = ttorch.tensor({"none": [], "one": [1.0]})
    assert t == t
    assert not t == t + 1  # noqa: SIM201


def test_any_other_tree_is_true_unless_it_is_empty():
    assert ttorch.zeros({"a": (2,)})
    assert ttorch.tensor({"done": [False], "reward": [0.0]})
    assert TreeValue({"n": 0, "unread": delayed(pytest.fail)})
    assert not TreeValue({})


def test_a_tree_of_booleans_is_still_a_mapping():
    t = FastTreeValue({"a": True, "b": False})
    assert t.popitem() == ("b", False)
    assert ttorch.tensor({"a": [True, False]}).dtype.a is torch.bool


@pytest.mark.parametrize("make", [ttorch.tensor, tnp.array])
@pytest.mark.parametrize("check", [np.testing.assert_array_equal, np.testing.assert_allclose])
def test_numpys_assertions_do_not_compare_just_the_keys(make, check):
    with pytest.raises(TypeError, match="not one array"):
        check(make(DATA), make(DATA) + 5)
