"""Trees of any values: access, matching, and the functions of treevalue."""

import copy
import gc
import pickle
import subprocess
import sys
import weakref
import zlib

import pytest

from fusee import tree
from fusee.tree import FastTreeValue, TreeValue, func_treelize


def sample():
    return FastTreeValue({"a": 1, "x": {"c": 3, "d": 4}})


def chain(depth):
    return {"k": chain(depth - 1)} if depth else 1


def test_a_subtree_still_belongs_to_its_tree():
    t = sample()
    inner = t.x
    inner.e = 5
    del t["x"]["c"]
    assert type(inner) is FastTreeValue
    assert t.json() == {"a": 1, "x": {"d": 4, "e": 5}}


def test_a_tree_acts_as_a_dict():
    t = sample()
    assert (len(t), list(t), "x" in t, 1 in t) == (2, ["a", "x"], True, False)
    assert (t.get("q", 7), t.setdefault("b", 2), t.pop("a"), t.popitem()) == (7, 2, 1, ("b", 2))
    t.update({"m": 1}, n=2)
    assert list(reversed(t.keys())) == ["n", "m", "x"]
    assert t.unpack("m", "z", default=0) == (1, 0)
    assert t
    t.clear()
    assert not t


def test_many_keys_added_and_removed_one_at_a_time_stay_findable():
    t = TreeValue({})
    for at in range(500):
        t[f"k{at}"] = at
    for at in range(0, 500, 2):
        del t[f"k{at}"]
    assert tree.jsonify(t) == {f"k{at}": at for at in range(1, 500, 2)}


def test_a_key_hides_a_method_without_breaking_the_tree():
    t = FastTreeValue({"items": 1, "keys": {"map": 2, "_detach": 3}})
    assert t.items == 1
    assert tree.jsonify(pickle.loads(pickle.dumps(t + t))) == {
        "items": 2,
        "keys": {"map": 4, "_detach": 6},
    }


def test_bad_keys_are_refused():
    with pytest.raises(TypeError, match="strings, not 1"):
        TreeValue({"a": {1: 2}})
    with pytest.raises(KeyError, match="q"):
        sample()["q"]
    with pytest.raises(AttributeError, match="q"):
        TreeValue({}).q  # noqa: B018


def test_the_print_is_a_sorted_drawing():
    text = repr(FastTreeValue({"x": {"c": "3"}, "a": 1})).splitlines()
    assert text[1] == "├── 'a' --> 1"
    assert text[2].startswith("└── 'x' --> <FastTreeValue 0x")
    assert text[3] == "    └── 'c' --> '3'"


def test_operators_spread_and_ignore_key_order():
    other = FastTreeValue({"x": 10, "a": 20})
    assert (sample() + other).json() == {"a": 21, "x": {"c": 13, "d": 14}}
    assert 10 - sample() == FastTreeValue({"x": {"d": 6, "c": 7}, "a": 9})
    t = sample()
    inner = t.x
    t *= 2
    assert inner.c == 6


def test_a_mismatch_names_its_path_before_any_call():
    calls = []
    other = sample()
    other.x.e = 5
    with pytest.raises(KeyError, match=r"differ at x\.e: tree 1 has no such key"):
        func_treelize()(lambda a, b: calls.append(a))(sample(), other)
    assert not calls


def test_an_error_at_a_leaf_names_the_leaf():
    with pytest.raises(ZeroDivisionError) as caught:
        1 / (sample() - 4)
    assert caught.value.__notes__ == ["At the leaf x.d of the tree."]


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("inner", {"b": 12}),
        ("left", {"a": 1, "b": 12}),
        ("outer", {"a": 1, "b": 12, "c": {"d": 20}}),
    ],
)
def test_modes_choose_the_keys(mode, expected, delayed):
    add = func_treelize(mode, missing=lambda: 0, delayed=delayed)(lambda a, b: a + b)
    found = add(TreeValue({"a": 1, "b": 2}), b=TreeValue({"b": 10, "c": {"d": 20}}))
    assert tree.jsonify(found) == expected


def test_without_inherit_nothing_spreads():
    with pytest.raises(TypeError, match="argument 2 has a leaf"):
        func_treelize(inherit=False)(max)(sample(), 1)


def test_subside_and_rise_exchange_containers_and_trees():
    t = sample()
    low, high = func_treelize(subside=True, rise=True)(sorted)([t, t * -1])
    assert (low.x.c, high.x.c) == (-3, 3)
    sunk = tree.subside({"p": (t, 7)})
    assert sunk.a == {"p": (1, 7)}
    assert tree.rise(sunk)["p"][0] == t
    assert tree.rise(sunk, template={"p": object})["p"].a == (1, 7)
    with pytest.raises(ValueError, match="template"):
        tree.rise(sunk, template={"q": None})


def test_delayed_leaves_are_computed_once_and_only_when_read():
    seen = []
    t = sample().map(lambda leaf, path: seen.append(path) or leaf + 1, delayed=True)
    assert not seen
    assert (t.x.c, t.x.c, seen) == (4, 4, [("x", "c")])


def test_functions_over_one_tree():
    t = sample()
    assert t.filter(lambda leaf: leaf > 3).json() == {"x": {"d": 4}}
    assert t.mask(TreeValue({"a": True, "x": False})).json() == {"a": 1}
    assert t.reduce(lambda **children: sum(children.values())) == 8
    assert [path for path, _ in t.walk()] == [(), ("a",), ("x",), ("x", "c"), ("x", "d")]
    assert tree.unflatten(tree.flatten(t), FastTreeValue) == t
    assert tree.loads(tree.dumps(t, zlib), FastTreeValue) == t
    assert TreeValue({"a": tree.raw({"b": 1})}).a == {"b": 1}
    assert tree.generic_unflatten(*tree.generic_flatten([t, {"k": (1,)}])) == [t, {"k": (1,)}]


def test_constraints_follow_subtrees_and_name_the_failure():
    t = TreeValue(sample(), constraint=[int, {"x": {"d": tree.vcheck(lambda v: v > 0, "big")}}])
    t.validate()
    t.x.d = -1
    with pytest.raises(tree.ValidationError, match=r"big> at position \('d',\)"):
        t.x.validate()
    assert tree.to_constraint([int, object, bool]) == bool  # noqa: E721


def test_copies_have_their_own_nodes():
    t = FastTreeValue({"x": {"c": [1]}})
    shallow, deep = copy.copy(t), copy.deepcopy(t)
    t.x.d = 2
    assert shallow == deep == FastTreeValue({"x": {"c": [1]}})
    assert shallow.x.c is t.x.c is not deep.x.c


def test_cycles_and_deep_nesting_are_refused():
    t, looped = sample(), {}
    looped["self"] = looped
    with pytest.raises(ValueError, match="contain itself"):
        t.x.up = t
    assert t == sample()
    for data in (looped, chain(tree.MAX_DEPTH + 1)):
        with pytest.raises(ValueError, match="greatest depth, 64"):
            TreeValue(data)
    assert tree.flatten_values(FastTreeValue(chain(tree.MAX_DEPTH)) + 1) == [2]


def test_a_chain_grown_from_below_is_refused_by_walks_and_freed():
    root = tip = FastTreeValue({})
    for _ in range(100_000):
        tip.k = FastTreeValue({})
        tip = tip.k
    with pytest.raises(ValueError, match="greatest depth"):
        root + 1
    del root, tip


def test_a_cycle_through_a_leaf_is_collected():
    class Holder:
        pass

    holder = Holder()
    holder.tree = FastTreeValue({"x": {"holder": holder}})
    alive = weakref.ref(holder)
    del holder
    gc.collect()
    assert alive() is None


def test_a_function_may_change_the_tree_that_it_walks():
    t = FastTreeValue({"a": [1], "x": {"c": [2], "d": [3]}})
    inner = t.x

    def wreck(leaf):
        inner.clear()
        t.clear()
        t.update({f"k{at}": at for at in range(50)})
        return leaf[0]

    assert t.map(wreck).json() == {"a": 1, "x": {"c": 2, "d": 3}}


def test_a_delayed_leaf_that_changes_its_tree_stops_the_walk():
    t = FastTreeValue({"a": tree.delayed(lambda: t.clear()), "b": 2})
    with pytest.raises(RuntimeError, match="keys changed"):
        t + 1


def test_a_delayed_leaf_that_only_reads_its_tree_can_be_pickled():
    def read():
        with pytest.raises(KeyError):
            t + sample()
        return 1

    t = FastTreeValue({"b": 2})
    t.a = tree.delayed(read)
    t.c = 3
    assert pickle.loads(pickle.dumps(t)).json() == {"a": 1, "b": 2, "c": 3}


def test_trees_of_arrays_need_no_torch():
    program = (
        "import sys; sys.modules['torch'] = None; import fusee.tree.numpy as tnp;"
        "t = tnp.array({'a': [1, 2], 'b': {'c': [3]}}); print(tnp.stack([t, t + 1]).sum())"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "15\n", done.stderr
