"""Trees of tensors and of arrays, and PyTorch's own tools on them."""

import pickle

import numpy as np
import pytest
import torch
from torch.utils import _pytree

import fusee
import fusee.tree.numpy as tnp
import fusee.tree.torch as ttorch
from fusee.tree import flatten_values, jsonify
from fusee.tree.common import Object


def sample():
    return ttorch.tensor({"a": [1.0, -2.0], "x": {"c": [[3.0, 4.0], [5.0, 6.0]], "d": [0.0, 7.0]}})


def test_constructors_take_trees_of_values_or_shapes():
    assert ttorch.full({"a": (2,), "b": {"c": ()}}, 7).tolist() == Object(
        {"a": [7, 7], "b": {"c": 7}}
    )
    assert ttorch.randint(3, 4, {"a": (1,)}).a.tolist() == [3]
    assert type(ttorch.zeros(2, 3)) is type(ttorch.Tensor([1])) is torch.Tensor
    assert ttorch.zeros(sample().shape).shape == ttorch.Size(
        {"a": [2], "x": {"c": [2, 2], "d": [2]}}
    )


def test_leaves_keep_their_identity():
    leaf = torch.ones(2)
    t = ttorch.Tensor({"a": leaf, "b": leaf, "c": leaf})
    assert t.a is t.cpu().b is t.to(torch.float32).c is t.float().a is t.contiguous().a is leaf
    packed = t + 1
    assert packed.to(torch.float32).a is packed.a is packed["a"]


def test_functions_methods_and_modules_apply_leaf_by_leaf():
    t = sample()
    for found in (torch.sinh(t), ttorch.sinh(t), t.sinh(), ttorch.Tensor.sinh(t)):
        assert torch.equal(found.x.c, t.x.c.sinh())
    layer = torch.nn.Linear(2, 3)
    assert torch.equal(layer(t).x.d, layer(t.x.d))
    assert (torch.tensor([1.0, 2.0]) - t).a.tolist() == [0, 4]
    assert (np.float32(2) * t).a.tolist() == [2, -4]
    assert ttorch.where(t > 0, t, 0.0).a.tolist() == [1, 0]
    assert t.dtype.x.c is torch.float32
    assert t.size() == t.shape


def test_reductions_take_the_whole_tree_unless_given_a_dimension():
    t = sample()
    assert (t.sum(), torch.max(t), ttorch.min(t), t.numel()) == (24, 7, -2, 8)
    assert (t.mean(), bool(t.all()), bool(t.any())) == (3, False, True)
    assert t.sum(reduce=False).a == -1
    values, indices = t.max(dim=0)
    assert (values.x.c.tolist(), indices.a) == ([5, 6], 0)
    assert t.masked_select(t > 4).tolist() == [5, 6, 7]
    large = ttorch.ones({"a": (50_000,), "b": (3,)}, dtype=torch.int32).sum()
    assert (large, large.dtype) == (50_003, torch.int64)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_reductions_lose_no_integer_to_a_float_leaf(dtype):
    large = 2**24 + 1
    t = ttorch.Tensor({"n": torch.tensor([large, -large, 100_001]), "f": torch.ones(1).to(dtype)})
    assert (t.max().item(), t.min().item(), t.sum().item()) == (large, -large, 100_002)
    assert t.masked_select(t > 0).tolist() == [1, large, 100_001]
    exact = torch.tensor([large, -large, 100_001, 1], dtype=torch.float64)
    assert (t.mean().item(), t.std().float()) == (25_000.5, exact.std().float())
    assert t.sum().dtype is (torch.float32 if dtype is torch.float32 else torch.float64)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8])
def test_a_count_is_not_rounded_to_a_half_precision_leaf(dtype):
    t = ttorch.Tensor({"n": torch.ones(70_001, dtype=dtype), "f": torch.zeros(1).half()})
    assert t.sum().item() == 70_001


def test_a_sum_of_arrays_loses_no_integer():
    assert tnp.array({"n": [100_001], "f": np.ones(1, np.float16)}).sum() == 100_002
    assert int(tnp.array({"n": [2**60], "pixel": np.ones(1, np.uint8)}).sum()) == 2**60 + 1


def test_a_mask_is_not_dropped_from_a_leaf():
    for make in (tnp.ndarray, ttorch.Tensor):
        with pytest.raises(fusee.InputError, match="masked array"):
            make({"a": np.ma.array([1.0, -9999], mask=[0, 1])})


def test_key_order_changes_no_bit_of_a_reduction():
    data = {key: torch.randn(37) * 10**at for at, key in enumerate("abcde")}
    assert ttorch.Tensor(data).sum() == ttorch.Tensor(dict(reversed(data.items()))).sum()


def test_key_order_changes_no_bit_of_a_sum_of_arrays():
    data = {"a": [1.0], "b": [1e20], "c": [-1e20]}
    assert tnp.array(data).sum() == tnp.array(dict(reversed(data.items()))).sum()


def test_split_and_join_undo_each_other():
    t = sample()
    for pieces in (t.split(1), ttorch.split(t, [1, 1]), torch.chunk(t, 2)):
        assert type(pieces) is tuple
        assert ttorch.equal(torch.cat(pieces), t)
    assert ttorch.equal(ttorch.stack([t, t * 2], dim=-1)[..., 1], t * 2)


def test_indexing_reads_and_writes_all_leaves():
    t = sample()
    assert t[[0]].x.c.shape == (1, 2)
    t[0] = t[1]
    t[t > 6] = 9
    assert t.x.tolist().json() == {"c": [[5, 6], [5, 6]], "d": [9, 9]}


def test_in_place_methods_give_the_same_tree():
    t = before = sample()
    leaf = t.a
    t += 1
    assert t is before is t.mul_(2) is torch.abs_(t) is torch.nn.init.constant_(t, 3)
    assert t.a is leaf
    assert leaf.tolist() == [3, 3]


@pytest.mark.parametrize("write", [ttorch.Tensor.add_, ttorch.Tensor.__iadd__, ttorch.Tensor.copy_])
@pytest.mark.parametrize(
    "inner", [{"c": [1.0]}, {"c": [1.0], "d": {"e": [1.0]}}, {"c": [1.0], "d": [1.0] * 3}]
)
def test_a_mismatched_write_changes_no_leaf(write, inner):
    t = sample()
    with pytest.raises((KeyError, RuntimeError), match=r"differ at x\.d"):
        write(t, ttorch.tensor({"a": [1.0], "x": inner}))
    assert ttorch.equal(t, sample())


@pytest.mark.parametrize("write", ["add_", "multiply_", "clamp_min_"])
def test_a_mismatched_write_changes_no_parameter(write):
    t, other = sample().map(torch.nn.Parameter), sample() + 1
    other.x.d = torch.nn.Parameter(torch.ones(3))
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"differ at x\.d"):
        getattr(t, write)(other)
    assert ttorch.equal(t, sample())


def test_out_takes_a_tensor_for_each_leaf():
    t, out = sample(), sample()
    with pytest.raises(TypeError, match="whole tree"):
        torch.add(t, t, out=out.a)
    with pytest.raises(KeyError, match="differ at x"):
        torch.add(t, t, out=ttorch.Tensor({"a": out.a, "x": out.x.d}))
    assert ttorch.equal(out, t)
    assert torch.add(t, t, out=out) is out
    assert ttorch.equal(out, 2 * t)
    assert ttorch.add(t.a, 1, out=out.a) is out.a


def test_a_tree_is_not_written_to_one_tensor():
    with pytest.raises(TypeError, match="whole tree"):
        torch.zeros(2).add_(sample())


def test_gradients_reach_the_leaves():
    t = sample().requires_grad_()
    ttorch.stack([t * t, t]).sum().backward()
    assert ttorch.equal(t.grad, 2 * t + 1)


def test_a_packed_tree_pickles():
    t = pickle.loads(pickle.dumps(sample() + 1))
    assert type(t) is ttorch.Tensor
    assert t.a.tolist() == [2, -1]


def test_trees_are_pytrees_whatever_their_key_order():
    t = sample()
    other = ttorch.Tensor(dict(reversed(jsonify(t).items())))
    assert ttorch.equal(_pytree.tree_map(torch.add, t, other), t * 2)
    assert torch.vmap(lambda row: row.sum())(t).tolist() == [8, 16]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_stacks_trees(workers):
    data = [(sample() + at, at) for at in range(4)]
    batch, labels = next(iter(torch.utils.data.DataLoader(data, 4, num_workers=workers)))
    assert type(batch) is ttorch.Tensor
    assert batch.a[:, 0].tolist() == (labels + 1).tolist()


def test_tensordict_shares_the_leaves():
    t = sample()
    converted = t.to_tensordict(batch_size=[2])
    assert converted["x", "c"] is t.x.c
    for back in (ttorch.from_tensordict(converted), ttorch.Tensor(converted)):
        assert list(map(id, flatten_values(back))) == list(map(id, flatten_values(t)))


def test_arrays_follow_numpy():
    t = sample().numpy()
    assert type(t) is type(np.sqrt(abs(t))) is type(np.ones(2) + t) is tnp.ndarray
    assert (t.size, t.nbytes, t.sum(), tnp.all(t == t)) == (8, 32, 24, True)
    assert t.sum(axis=0).x.c.tolist() == [8, 10]
    assert np.concatenate(tnp.split(t, 2)).x.c.tolist() == t.x.c.tolist()
    assert ttorch.equal(t.tensor(), sample())
