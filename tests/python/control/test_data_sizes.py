import pytest
import torch
import torch.nn.functional as F
from agreement import assert_same_call, compiled_and_checked, line_of

import fusee

backends = pytest.mark.parametrize("device", ["cpu", "reference"])


def signed(*shape):
    """Tensors of which some, none and all of the elements are positive."""
    return [(torch.randn(shape),), (-torch.rand(shape),), (torch.rand(shape) + 1,)]


def positions(x):
    return (
        x.relu().nonzero(),
        torch.where(x > 0),
        torch.argwhere(x[0] > 0),
        x[0, 0].relu().nonzero(),
    )


def padded_positions(x):
    return torch.nonzero_static(x > 0, size=9)


def mask_reads(x):
    return x[x > 0], x[x[:, 0] > 0], x[:, x[0] > 0], x.masked_select(x[0] > 0)


def mask_beside_integers(x):
    return x[x[:, 0] > 0, 1], x[None][torch.tensor([0]), x > 0], x[x.sum() > 0]


def mask_writes(x):
    y, z = x * 2, x * 3
    y[x > 0] = 7
    z[x[:, 0] > 0] = x[x[:, 0] > 0] * 10
    z[:, x[0] > 0] += 1
    return y, z, x.index_put((x > 0,), torch.tensor(2.0), accumulate=True)


def layers_after_a_mask(x):
    rows = x[x[:, 0] > 0]
    hidden = F.layer_norm(F.linear(rows, x).relu(), (len(x),)).softmax(-1)
    return torch.cat([hidden, hidden * 2]).reshape(-1), rows.sum(0), rows.shape[0], rows[1:].t()


def distinct(x):
    keys = (x * 2).long()
    flags = {"return_inverse": True, "return_counts": True}
    return (
        keys.unique(),
        torch.unique(x.round(), **flags),
        torch.unique(keys[:, :2], dim=0, **flags),
        torch.unique_consecutive(keys, **flags),
        torch.unique_consecutive(keys, dim=-1, **flags),
        x[x > 0].round().unique(),
    )


def counts(x):
    keys = (x[0].relu() * 2).long()
    return (
        x.repeat_interleave(keys, dim=1),
        torch.repeat_interleave(keys),
        keys.bincount(),
        keys.bincount(x[1], minlength=3),
        F.one_hot(keys),
    )


def items(x):
    count = (x[0] > 0).sum()
    n = count.item()
    numbers = n + 1, x.max().item() * 2, (x.sum() > 0).item(), (x[:2, 0] > 0).long().tolist()
    return (
        x * n + x.min().item(),
        x[:, :n],
        x[:, :count],
        torch.zeros(n),
        torch.arange(count),
        numbers,
    )


def comparisons(x):
    return torch.equal(x, x.abs()), x.allclose(x.relu(), atol=0.1), x.equal(x[0])


def narrowed(x):
    n = (x[0, 1:] > 0).sum()
    return x.narrow(1, n, 1), x.narrow(1, 0, n.item()), x[:, n], x[:, n.item()]


@backends
@pytest.mark.parametrize(
    "function",
    [
        positions,
        padded_positions,
        mask_reads,
        mask_beside_integers,
        mask_writes,
        layers_after_a_mask,
        distinct,
        counts,
        items,
        comparisons,
        narrowed,
    ],
)
def test_sizes_follow_each_calls_data(function, device):
    compiled_and_checked(function, *signed(4, 19), device=device)


@pytest.mark.parametrize("function", [positions, mask_reads, mask_writes, counts])
def test_sizes_from_data_mix_with_dynamic_ones(function):
    compiled_and_checked(function, *signed(4, 5), *signed(3, 300), dynamic=True)


def test_an_exported_program_keeps_its_checks_on_data():
    class Model(torch.nn.Module):
        def forward(self, x):
            chosen = x[x > 0]
            torch._check(chosen.shape[0] >= 2)
            return chosen[:2] * 2

    model = fusee.compile(torch.export.export(Model(), (torch.randn(9),)))
    assert_same_call(model, Model(), torch.arange(9.0) - 5)
    with pytest.raises(fusee.InputError, match="depends on the data, is 1"):
        model(torch.arange(9.0) - 7)


def test_a_size_that_does_not_fit_names_its_line_and_leaves_the_model_usable():
    def largest(x):
        return x[x > 0].amax()

    model = fusee.compile(largest, (torch.randn(5),))
    with pytest.raises(fusee.InputError, match=line_of(largest, 1)):
        model(-torch.ones(5))
    assert_same_call(model, largest, torch.rand(5))


@pytest.mark.parametrize(
    "function",
    [torch.repeat_interleave, torch.bincount, F.one_hot, lambda x: torch.zeros(x.min().item())],
)
def test_negative_counts_are_refused(function):
    model = fusee.compile(lambda x: function(x), (torch.tensor([1, 2]),))
    with pytest.raises(fusee.InputError):
        model(torch.tensor([-1, 3]))


@backends
def test_an_assertion_is_kept_though_nothing_reads_it(device):
    def guarded(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x + 1

    model = compiled_and_checked(guarded, (torch.ones(3),), device=device)
    with pytest.raises(fusee.InputError, match=f"x must be positive.*{line_of(guarded, 1)}"):
        model(torch.zeros(3))


def test_a_squeeze_whose_rank_would_depend_on_data_is_checked():
    model = compiled_and_checked(
        lambda x: x.nonzero().squeeze(), (torch.ones(3),), (torch.zeros(3),)
    )
    with pytest.raises(fusee.InputError, match="depends on the data, is 1"):
        model(torch.tensor([0.0, 1.0, 0.0]))


def test_pythons_if_on_data_names_its_line_and_the_remedy():
    def branchy(x):
        return x if x.sum() > 0 else -x

    with pytest.raises(fusee.UnsupportedError, match=f"{line_of(branchy, 1)}.*torch.cond"):
        fusee.compile(branchy, (torch.ones(3),))
