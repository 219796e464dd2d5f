"""Branches and loops that sizes, run-time numbers or elements steer."""

import pytest
import torch
from agreement import assert_same_call, line_of, scripted_and_checked
from torch import Tensor, nn

import fusee


def vectors(*lengths):
    return [(torch.randn(length),) for length in lengths]


def test_a_branch_on_sizes_may_change_the_rank():
    def function(x):
        if x.size(0) % 2 == 0:
            return x.view(2, -1)
        return x * 2 if x.size(0) > 4 else x.sum()

    scripted_and_checked(function, *vectors(4, 1, 7, 6, 3, 0), dynamic=True)


def test_a_branch_on_elements_gives_tensors_and_numbers():
    def function(x):
        if x.sum() > 0 and x[0] > 0:
            y, count = x[:2] * 2, 1
        elif bool(x.max() > 0):
            return x.abs(), 7
        else:
            y, count = x - 1, 2
        return y * count, count

    calls = [(torch.tensor(x),) for x in ([1.0, 2, 3], [-1.0, 2, 3], [-1.0, -2, -3])]
    scripted_and_checked(function, *calls)


def test_a_branch_writes_to_state_only_when_it_is_taken():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))
            self.register_buffer("best", torch.zeros(2))
            self.misses = 0

        def forward(self, x):
            if x.sum() > self.best.sum():
                self.best = x.clone()
                self.total[0] += 1
            else:
                self.misses += 1
            return self.total + self.best, self.misses

    model, eager = fusee.compile(torch.jit.script(Model().eval()), torch.ones(2)), Model()
    for value in (1.0, 0.5, 3.0, 2.0):
        assert_same_call(model, eager, torch.full((2,), value))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)

    def forward(self, x):
        state: Tensor | None = None
        states: list[Tensor] = []
        for step in x.unbind(0):
            state = self.cell(step, state)
            states += [state]
        return torch.stack(states, dim=1), states[-1], len(states)


def test_a_loop_over_a_dynamic_size_builds_a_list():
    calls = [(torch.randn(steps, batch, 3),) for steps, batch in ((3, 2), (1, 1), (40, 5))]
    scripted_and_checked(Recurrent().eval(), *calls, dynamic=True)


def test_a_loop_writes_through_views_and_reads_its_own_list():
    def function(x):
        result = torch.zeros_like(x)
        sums = [x.new_zeros(())]
        for i in range(x.size(0) - 1, -1, -1):
            result[i] = x[: i + 1].sum() + sums[-1]
            sums.append(sums[-1] + x[i])
        return result, torch.stack(sums)

    scripted_and_checked(function, *vectors(3, 1, 9), dynamic=True)


def test_pieces_of_unequal_length_are_joined():
    def function(x, width: int):
        pieces = [x[:, at : at + width].softmax(1) for at in range(0, x.size(1), width)]
        return torch.cat(pieces, dim=1)

    calls = [(torch.randn(2, 7), 3), (torch.randn(3, 10), 4), (torch.randn(1, 2), 5)]
    scripted_and_checked(function, *calls, dynamic=True)


def test_a_while_loop_grows_a_tensor_until_it_breaks():
    def function(tokens, most: int):
        evens: list[int] = []
        while tokens.size(0) < most:
            last = int(tokens[-1])
            if last == 1:
                break
            following = last // 2 if last % 2 == 0 else 3 * last + 1
            tokens = torch.cat([tokens, torch.tensor([following])])
            if following % 2 == 1:
                continue
            evens.append(following)
        return tokens, torch.tensor(evens, dtype=torch.int64)

    calls = [(torch.tensor([start]), most) for start, most in ((6, 50), (27, 20), (1, 5), (9, 0))]
    scripted_and_checked(function, *calls)


def test_nested_loops_iterate_to_a_tolerance():
    def function(x, tolerance: float, repeats: int):
        steps = 0
        for _ in range(repeats):
            root = x
            while (root * root - x).abs().max() > tolerance:
                root = (root + x / root) / 2
                steps += 1
            x = root + 1
        return x, steps

    x = torch.tensor([2.0, 90.0])
    scripted_and_checked(function, (x, 1e-3, 2), (x * 3, 0.5, 4), (x, 1.0, 0))


def test_exceptions_are_raised_at_the_call_that_meets_them():
    def function(x, scale: float):
        assert x.size(0) > 1, "too short"
        if x.min() < 0:
            raise ValueError(f"negative input {x.min()}")
        assert scale != 0.0, "no scale"
        return x.sqrt() * scale

    model = scripted_and_checked(function, (torch.rand(3), 1.0), dynamic=True)
    for x, scale, message in [
        (torch.ones(1), 1.0, "too short"),
        (-torch.ones(2), 1.0, "ValueError: negative input"),
        (torch.ones(2), 0.0, "no scale"),
    ]:
        with pytest.raises(fusee.InputError, match=message):
            model(x, scale)
    assert_same_call(model, function, torch.rand(2), 3.0)
    with pytest.raises(fusee.Error, match="too short"):
        fusee.compile(torch.jit.script(function), (torch.ones(1), 1.0))


def test_what_cannot_be_merged_is_refused():
    def unlike_ranks(x):
        return x if x.sum() > 0 else x.sum()

    def rewrites_what_it_listed(x):
        total, totals = x.new_zeros(()), []
        while total < x.sum():
            total += 1
            totals.append(total)
        return torch.stack(totals)

    with pytest.raises(fusee.UnsupportedError, match=line_of(unlike_ranks, 1)):
        fusee.compile(torch.jit.script(unlike_ranks), torch.ones(2))
    with pytest.raises(fusee.UnsupportedError, match="writes to a tensor that is in a list"):
        fusee.compile(torch.jit.script(rewrites_what_it_listed), torch.ones(2))


def test_numbers_are_run_time_values():
    def function(x, count: int, scale: float, negate: bool, axis: int = 0, unused: float = 1.0):
        y = x.repeat(count, 1).sum(axis) * scale**2 + count // 2
        return -y if negate else y, scale * count, count > 2

    x = torch.randn(2, 3)
    calls = [(x, 2, 0.5, False), (x, 5, -1.5, True, 1), (x, 0, 0.0, True, -1, 2.0)]
    scripted_and_checked(function, *calls)


def test_a_number_that_an_operator_needs_fixed_is_checked():
    def function(x, epsilon: float, scale: float):
        return torch.layer_norm(x, [3], eps=epsilon) * scale

    model = scripted_and_checked(function, (torch.randn(3), 0.1, 2.0), (torch.randn(3), 0.1, 5.0))
    with pytest.raises(fusee.InputError, match="epsilon"):
        model(torch.randn(3), 0.2, 2.0)


def test_many_flags_all_vary():
    def function(x, a: bool, b: bool, c: bool, d: bool, e: bool, f: bool):
        for flag in (a, b, c, d, e, f):
            x = x * 2 + 1 if flag else x * 2
        return x, 1 if a else 2

    calls = [(torch.ones(2), *(bool(n >> bit & 1) for bit in range(6))) for n in (0, 63, 21, 46)]
    scripted_and_checked(function, *calls)


def test_the_number_of_pieces_and_of_listed_elements_varies():
    def function(x, counts):
        listed: list[int] = counts.tolist()
        parts = x.split(3)
        return torch.stack([part.sum() for part in parts]), parts[-1], sum([n * n for n in listed])

    calls = [(torch.randn(n), torch.arange(n)) for n in (7, 12, 2)]
    scripted_and_checked(function, *calls, dynamic=True)


def test_a_first_value_may_be_broadcast():
    def function(x, limit: float):
        total, doubled = torch.zeros(1), torch.ones(1)
        for row in x:
            total = total + row
        while doubled.sum() < limit:
            doubled = doubled * 2 + x[0].abs()
        return total, doubled

    calls = [(torch.randn(3, 2), 50.0), (torch.randn(5, 4), 0.0), (torch.randn(1, 3), 9.0)]
    scripted_and_checked(function, *calls, dynamic=True)


def test_an_optional_may_be_set_by_elements():
    def function(x):
        found: Tensor | None = None
        for row in x:
            if row.sum() > 0:
                found = row if found is None else found * row
        return x[0] * 0 if found is None else found

    calls = [(torch.randn(6, 2),), (-torch.rand(3, 2),), (torch.rand(4, 3),)]
    scripted_and_checked(function, *calls, dynamic=True)
