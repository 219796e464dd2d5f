"""Packed leaves change nothing: a program on trees against the same one on dicts of tensors."""

import contextlib
import functools
import operator
import pickle
import threading

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode

import fusee
import fusee.tree.torch as ttorch
from bench import soak
from fusee.tree import flatten_values, unflatten
from fusee.tree.torch._tensor import _EXACT
from fusee.tree.torch._transfer import moved

DTYPES = [torch.float32] * 4 + [torch.float64, torch.int64, torch.uint8, torch.bool, torch.bfloat16]
SHAPES = [(), (1,), (3,), (19,), (2, 3), (1, 3), (2, 1, 2), (0, 2), (3, 700)]
FORMS = {
    "plain": lambda x: x,
    "strided": lambda x: torch.stack([x, x], -1)[..., 0],
    "transposed": lambda x: x.transpose(0, -1).contiguous().transpose(0, -1),
    "negated": lambda x: x if x.dtype is torch.bool else x._neg_view(),
    "learnt": lambda x: x.requires_grad_(x.is_floating_point()),
}
# Each takes two trees, or two leaves.
STEPS = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "and_")},
    "scale": lambda a, b: a * 0.1,
    "shift": lambda a, b: 3 - a,
    "invert": lambda a, b: 2 / a,
    "by_0d": lambda a, b: a * torch.tensor(0.1, dtype=torch.float64),
    "alpha": lambda a, b: torch.add(a, b, alpha=2),
    "clamp": lambda a, b: a.clamp(min=0.5).sqrt(),
    "neg": lambda a, b: -a,
    "clone": lambda a, b: a.clone(),
    "float": lambda a, b: a.float(),
    "half": lambda a, b: a.to(torch.float16),
    "stack": lambda a, b: torch.stack([a, b]),
    "stack_last": lambda a, b: torch.stack((a, b, a), -1),
    "cat": lambda a, b: torch.cat([a, b]),
    "cat_last": lambda a, b: torch.cat([a, b], -1),
    "view": lambda a, b: a[None],
    "noise": lambda a, b: torch.rand_like(a.double()),
    "add_": lambda a, b: a.add_(1),
    "imul": operator.imul,
    "copy_": lambda a, b: a.copy_(b),
    "unsqueeze_": lambda a, b: a.unsqueeze_(0),
    "detach": lambda a, b: a.detach(),
}
MODES = [contextlib.nullcontext] * 4 + [torch.no_grad, torch.inference_mode]
leaf_kinds = st.tuples(
    st.sampled_from(DTYPES), st.sampled_from(SHAPES), st.sampled_from(["plain"] * 6 + [*FORMS])
)
steps = st.tuples(
    st.sampled_from(sorted(STEPS)), st.integers(0, 9), st.integers(0, 9), st.sampled_from(MODES)
)


def tree_of(leaves):
    paths = [(f"g{at // 3}", f"k{at}") for at in range(len(leaves))]
    return unflatten(zip(paths, leaves, strict=True), ttorch.Tensor)


def run(kinds, program, as_trees):
    """Every leaf of every value that the program makes, or None if a step fails."""
    torch.manual_seed(0)
    values = [
        [FORMS[form]((torch.rand(shape) * 9).to(dtype)) for dtype, shape, form in kinds]
        for _ in range(2)
    ]
    if as_trees:
        values = [*map(tree_of, values)]
    for name, first, second, mode in program:
        a, b = values[first % len(values)], values[second % len(values)]
        try:
            with mode():
                values.append(STEPS[name](a, b) if as_trees else [*map(STEPS[name], a, b)])
        except (RuntimeError, IndexError, TypeError):
            return None
    return [leaf for value in values for leaf in (flatten_values(value) if as_trees else value)]


def observed(leaves):
    """All that a program can see of its leaves, other than their values."""
    objects = [*map(id, leaves)]
    memories = [leaf.untyped_storage()._cdata for leaf in leaves]
    return [
        (
            (objects.index(id(x)), memories.index(memory), x._base is None),
            (x.dtype, x.shape, x.stride(), x.storage_offset(), x.is_neg()),
            (x.untyped_storage().nbytes(), x.untyped_storage().resizable()),
            (x.requires_grad, x.is_inference() or x._version, x.is_inference()),
        )
        for x, memory in zip(leaves, memories, strict=True)
    ]


@settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
@given(st.lists(leaf_kinds, min_size=3, max_size=9), st.lists(steps, min_size=1, max_size=5))
def test_random_programs_give_what_they_give_on_plain_tensors(kinds, program):
    expected, found = run(kinds, program, as_trees=False), run(kinds, program, as_trees=True)
    assert (expected is None) == (found is None)
    if expected is not None:
        assert observed(found) == observed(expected)
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
@pytest.mark.parametrize("name", sorted(name for name in _EXACT if hasattr(torch, name)))
def test_a_packed_function_gives_each_leafs_own_bits(name, dtype):
    special = torch.tensor([0.0, -0.0, float("inf"), float("nan"), 0.5, -2.5, 1e-40])
    leaves = [torch.cat([torch.randn(size) * 9, special]).to(dtype) for size in (0, 3, 30, 61)]
    for other in ((), (0,), (0.3,), (leaves,)):
        try:
            each = [[*(x.flip(0) if o is leaves else o for o in other)] for x in leaves]
            expected = [getattr(torch, name)(x, *o) for x, o in zip(leaves, each, strict=True)]
        except (TypeError, RuntimeError):
            continue
        arguments = [tree_of(leaves).flip(0) if o is leaves else o for o in other]
        found = flatten_values(getattr(ttorch, name)(tree_of(leaves), *arguments))
        assert repr([x.tolist() for x in found]) == repr([x.tolist() for x in expected])


def test_a_cast_to_a_dtype_that_fusee_lacks_goes_leaf_by_leaf():
    leaf = packed().to(torch.float8_e4m3fn).g1.k5
    assert (leaf.dtype, leaf.float().tolist()) == (torch.float8_e4m3fn, [6, 6])


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("join", [torch.stack, torch.cat])
def test_large_leaves_join_as_plain_tensors_do(two_threads, join, dim, mode):
    def leaves(mixed):
        return [
            *(form(torch.rand(3, 11_111)) for form in FORMS.values()),
            torch.rand(2, 1, 190, 191),
            torch.rand(1, 70_001, dtype=torch.float64),
            torch.rand(2, 20_000).to(mixed),
            torch.rand(2, 40_000) > 0.5,
            torch.rand(2, 2),
        ]

    columns = [leaves(torch.float32), leaves(torch.float64), leaves(torch.float32)]
    with mode():
        expected = [join(row, dim) for row in zip(*columns, strict=True)]
        found = flatten_values(join([*map(tree_of, columns)], dim))
    assert observed(found) == observed(expected)
    assert all(map(torch.equal, found, expected))


def test_large_leaves_that_do_not_join_are_named(two_threads):
    t, other = (tree_of([torch.ones(2, 20_000), torch.ones(2, size)]) for size in (20_000, 20_001))
    with pytest.raises(RuntimeError, match=r"At the leaf g0\.k1"):
        torch.cat([t, other])


def packed():
    return tree_of([torch.full((2,), float(at)) for at in range(6)]) + 1


def test_small_leaves_take_one_call_of_pytorch():
    t = packed()
    with torch.profiler.profile() as profile:
        result = (t * 2).abs()
    names = [event.name for event in profile.events() if event.cpu_parent is None]
    assert names == ["aten::mul", "aten::abs"]
    assert result.g1.k5.tolist() == [12, 12]


def test_small_leaves_reach_a_device_in_one_transfer_for_each_dtype():
    leaves = [*(torch.rand(2, at) for at in range(1, 5)), *torch.ones(3, dtype=torch.int8)]
    leaves += [torch.rand(9000), torch.ones(2, dtype=torch.float64, requires_grad=True)]
    with torch.profiler.profile() as profile:
        found = flatten_values(tree_of(leaves).to("meta"))
    assert [event.name for event in profile.events()].count("aten::_to_copy") == 4
    assert observed(found) == observed([leaf.to("meta") for leaf in leaves])
    # The meta device has no values.
    copies = flatten_values(moved(tree_of(leaves), torch.device("cpu")))
    torch.testing.assert_close(copies, leaves, rtol=0, atol=0)


def test_a_result_does_not_follow_later_writes_to_its_operands():
    t = packed()
    result = t + t
    t.g0.k0.zero_()
    assert result.g0.k0.tolist() == [2, 2]
    assert (t + t).g0.k0.tolist() == [0, 0]


def test_a_leaf_pickles_and_grows_as_any_tensor():
    leaf = packed().g0.k1
    assert abs(len(pickle.dumps(leaf)) - len(pickle.dumps(torch.ones(2)))) < 8
    assert leaf.resize_(1000)[:2].tolist() == [2, 2]


def test_modes_see_each_leafs_operator_and_not_its_unpacking():
    seen = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    t = packed()
    with Watching():
        t + t
    assert seen == [torch.ops.aten.add.Tensor] * 6
    t = packed()
    with torch.device("meta"):
        assert t.g0.k0.tolist() == [1, 1]


def test_tangents_survive():
    with forward_ad.dual_level():
        t = packed().map(lambda x: forward_ad.make_dual(x, torch.ones(2)))
        assert forward_ad.unpack_dual((t + t).g0.k0).tangent.tolist() == [2, 2]


def test_threads_that_unpack_one_tree_get_the_same_leaves():
    t = tree_of([torch.ones(2) for _ in range(300)]) + 1
    found = []
    threads = [threading.Thread(target=lambda: found.append(flatten_values(t))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(found) == 4
    assert len({tuple(map(id, leaves)) for leaves in found}) == 1


def _after_deleting(t):
    del t.many
    return t


def _after_reading(t):
    flatten_values(t.many)
    return t.info


KEEPING = {
    "subtree": lambda t: t.info,
    "popped": lambda t: t.pop("info"),
    "in another tree": lambda t: ttorch.Tensor({"x": torch.ones(1)}).setdefault("info", t.info),
    "deleted": _after_deleting,
    "read": _after_reading,
}


@pytest.mark.parametrize("keep", KEEPING)
@pytest.mark.parametrize("maker", ["arithmetic", "scalar", "stack", "compiled"])
def test_a_few_leaves_do_not_keep_a_large_result_alive(keep, maker):
    many = {f"k{at}": torch.ones(2048) for at in range(32)}
    info = {"reward": torch.tensor([3.0]), "inner": {"done": torch.tensor([5.0, 7.0])}}
    t = ttorch.Tensor({"many": many, "info": info})
    make = {
        "arithmetic": lambda: t + t,
        "scalar": lambda: t * 2,
        "stack": lambda: torch.cat([t * 2]),
    }.get(maker) or functools.partial(fusee.compile(lambda t: t * 2, (t,)), t)
    KEEPING[keep](make())
    before = soak._heap_in_use()
    kept = [KEEPING[keep](make()) for _ in range(50)]
    assert soak._heap_in_use() - before < 50 * 8192  # A whole result has 256 KiB.
    for each in kept:
        assert [x.tolist() for x in flatten_values(each + 0)] == [[6], [10, 14]]
