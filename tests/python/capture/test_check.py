"""`compile` compares what it has made with eager: it refuses a wrong model, and no right one."""

import pytest
import torch
import torch.nn.functional as F
from agreement import assert_same_call, compiled_and_checked, line_of
from torch import nn

import fusee

X = torch.randn(3, 4, generator=torch.Generator().manual_seed(1))


def is_compiled():
    return torch.compiler.is_compiling()


def test_a_departure_names_its_line_and_check_false_skips_it():
    def two_faced(x):
        y = x.sin()
        y = y * (3 if is_compiled() else 2)
        return y.cos()

    with pytest.raises(fusee.UnsupportedError, match=f"departs(.|\n)*{line_of(two_faced, 2)}"):
        fusee.compile(two_faced, (X,))
    assert torch.allclose(fusee.compile(two_faced, (X,), check=False)(X), (X.sin() * 3).cos())
    with pytest.raises(fusee.InputError, match="check must be True or False"):
        fusee.compile(two_faced, (X,), check="no")


def only_for_other_values(x):
    return x if is_compiled() or not x.any() else -x


def only_at_other_sizes(x):
    return x if is_compiled() or len(x) == 3 else -x


def only_in_another_variant(x):
    return x if len(x) < 10 or is_compiled() != (len(x) > 0) else -x


def only_in_a_write(x):
    x[0] += is_compiled()
    return torch.ones(1)


def only_in_a_small_result(x):
    return x * 1e6, x * (1e-6 if is_compiled() else 2e-6)


def only_in_the_type(x):
    return x.double() if is_compiled() else x


def only_in_the_nesting(x):
    return {"a": x} if is_compiled() else {"b": x}


def only_beside_a_draw(x):
    return torch.rand_like(x), x + is_compiled()


def only_beside_ties(x):
    return (x * 0).topk(2).indices, x.abs().sum() + is_compiled()


def only_in_one_index(x):
    return torch.arange(1000) + (torch.arange(1000) == 7) * is_compiled()


WRONG = [
    *(only_at_other_sizes, only_in_another_variant, only_in_a_write, only_in_a_small_result),
    *(only_in_the_type, only_in_the_nesting, only_beside_a_draw, only_beside_ties),
    only_in_one_index,
]


@pytest.mark.parametrize("function", WRONG)
def test_a_departure_is_found_wherever_it_hides(function):
    with pytest.raises(fusee.UnsupportedError, match="departs from eager"):
        fusee.compile(function, (X.clone(),), dynamic=True)


def test_an_example_of_zeros_hides_nothing():
    with pytest.raises(fusee.UnsupportedError, match="on other elements"):
        fusee.compile(only_for_other_values, (torch.zeros(3),))


def test_state_that_capture_cannot_see_shows_at_a_later_call(tmp_path):
    (tmp_path / "count").touch()

    def counting_in_a_file(x):
        if not is_compiled():
            with (tmp_path / "count").open("a") as file:
                file.write(".")
        return x * (1 + ((tmp_path / "count").stat().st_size == 2))

    with pytest.raises(fusee.UnsupportedError):
        fusee.compile(counting_in_a_file, (X,))


def test_a_lower_precision_is_checked_in_the_models_own():
    layer = nn.Linear(64, 640).eval()
    x = torch.randn(2, 64)
    assert 1e-3 < (fusee.compile(layer, (x,), precision="int4")(x) - layer(x)).abs().max() < 0.5
    with pytest.raises(fusee.UnsupportedError, match="departs"):
        fusee.compile(lambda x: layer(x) + is_compiled(), torch.randn(2, 64), precision="int8")


def chaotic(x):
    weight = X.t() @ X
    for _ in range(40):
        x = (x @ weight * 3).sin()
    return x


def cancelling(x):
    return ((x + 3000) ** 2).mean(-1) - (x + 3000).mean(-1) ** 2


def symmetric(x):
    return x.t() @ x + torch.eye(4)


RIGHT = {
    "chaotic": chaotic,
    "cancelling": cancelling,
    "nothing_but_rounding": lambda x: x.softmax(-1).sum(-1) - 1,
    "steps_at_a_boundary": lambda x: (x.softmax(-1).sum(-1) * 7).floor().long(),
    "near_ties": lambda x: (x.repeat(5, 9) * 3).softmax(-1).sum(-1).argmax(),
    "ties": lambda x: (x * 0).repeat(1, 20).topk(5),
    "gathered_by_ties": lambda x: x.repeat(1, 20).gather(1, (x * 0).repeat(1, 20).argsort(1)),
    "unsorted": lambda x: x.repeat(1, 9).cumsum(1).topk(7, sorted=False),
    "eigenvectors": lambda x: torch.linalg.eigh(symmetric(x)),
    "singular_vectors": lambda x: torch.linalg.svd(x),
    "qr": lambda x: torch.linalg.qr(x),
    "cholesky": lambda x: torch.linalg.cholesky(symmetric(x)),
    "failed_factorisation": lambda x: torch.linalg.cholesky_ex(x[:, :3] @ x[:, :3] - 1)[0],
    "unsorted_boundaries": lambda x: torch.bucketize(x, x.flatten()),
    "random": lambda x: x + torch.randn_like(x),
    "sampled": lambda x: torch.multinomial(x.softmax(-1), 1),
    "dropout": lambda x: F.dropout(x, 0.5, True),
    "random_size": lambda x: x[torch.rand_like(x) > 0.5],
    "random_number": lambda x: torch.randint(100, ()).item(),
    "uninitialised": lambda x: torch.empty_like(x),
    "repeated_index": lambda x: x[0].clone().index_put_((torch.zeros(4).long(),), x[1]),
    "not_a_number": lambda x: (x.log(), x / 0, x.log().max()),
    "half": lambda x: (x.half() @ x.half().t()).softmax(-1),
    "bfloat16": lambda x: (x.bfloat16() @ x.bfloat16().t()).cumsum(-1).exp(),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", RIGHT)
def test_what_pytorch_leaves_open_is_no_departure(name, dynamic):
    function = RIGHT[name]
    result = fusee.compile(function, (X,), dynamic=dynamic)(X)
    assert type(result) is type(function(X))


@pytest.mark.parametrize("filler", [float("nan"), 3e38, 1e-42, 7e22])
def test_an_examples_floats_need_mean_nothing(filler):
    network = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.GELU()).eval()
    for example in (
        torch.full((3, 4), filler),
        torch.empty(3, 4),
        torch.empty(3, 4, device="meta"),
    ):
        assert_same_call(fusee.compile(network, (example,), dynamic=True), network, X)


def test_an_examples_indices_need_mean_nothing():
    table = nn.Embedding(5, 2).eval()
    model = fusee.compile(table, (torch.tensor([94558123456, -7, 0]),), dynamic=True)
    assert_same_call(model, table, torch.tensor([4, 1]))


def test_made_up_elements_that_eager_refuses_are_no_departure():
    def function(matrix, probabilities, offsets):
        bags = F.embedding_bag(torch.arange(3), matrix, offsets)
        return torch.linalg.cholesky(matrix), F.binary_cross_entropy(*probabilities), bags

    example = symmetric(X), torch.rand(2, 5), torch.tensor([0, 2])
    compiled_and_checked(function, example, dynamic=True)


def test_a_loop_that_other_elements_keep_going_is_given_up(monkeypatch):
    monkeypatch.setattr("fusee._capture.checking.comparison._LEAST_SECONDS", 0.5)
    monkeypatch.setattr("fusee._capture.checking.comparison._TIME_FACTOR", 2)

    def function(x):
        return torch.while_loop(lambda y: y.sum() != 0, lambda y: (y - 1,), (x,))

    assert fusee.compile(function, (torch.tensor([3.0]),))(torch.tensor([5.0]))[0].item() == 0


def test_the_example_is_left_as_it_was():
    x = X.clone()
    fusee.compile(lambda x: x.add_(1), (x,))
    assert torch.equal(x, X)


def test_verify_makes_the_same_calls():
    for function in (only_at_other_sizes, only_in_another_variant):
        assert not fusee.verify(function, (X,), dynamic=True)
    assert not fusee.verify(only_for_other_values, (torch.zeros(3),))
