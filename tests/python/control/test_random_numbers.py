import pytest
import torch
import torch.nn.functional as F

import fusee

COUNT = 20000
WEIGHTS = torch.tensor([0.1, 0.0, 2.0, 0.9])

DRAWS = {
    "rand": lambda x: torch.rand(COUNT),
    "rand_half": lambda x: torch.rand(COUNT, dtype=torch.bfloat16),
    "randn_like": lambda x: torch.randn_like(x, dtype=torch.float64),
    "randint": lambda x: torch.randint(-3, 9, (COUNT,)),
    "randint_wide": lambda x: torch.randint(-(2**62), 2**62, (COUNT,)),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "random_": lambda x: x.to(torch.uint8).random_(),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "normal_": lambda x: x.clone().normal_(1, 3),
    "normal": lambda x: torch.normal(x, x * 2),
    "bernoulli": lambda x: torch.bernoulli(x),
    "bernoulli_": lambda x: x.bool().bernoulli_(0.2),
    "exponential_": lambda x: x.clone().exponential_(3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "log_normal_": lambda x: x.clone().log_normal_(0.5, 0.25),
    "randperm": lambda x: torch.randperm(COUNT).diff(),
    "multinomial": lambda x: torch.multinomial(WEIGHTS.expand(COUNT, 4), 1),
    "multinomial_second": lambda x: torch.multinomial(WEIGHTS.expand(COUNT, 4), 2)[:, 1],
    "multinomial_replaced": lambda x: torch.multinomial(WEIGHTS, COUNT, replacement=True),
    "dropout": lambda x: F.dropout(x, 0.25).round(decimals=3),
    "dropout1d": lambda x: F.dropout1d(x.view(1, -1, 1), 0.25).round(decimals=3),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x.view(-1, 1) * WEIGHTS)[:, 0],
    "two_draws_differ": lambda x: torch.rand_like(x) - torch.rand_like(x),
    "neighbours_differ": lambda x: torch.randn(COUNT + 1).diff(),
}


def distance(a, b):
    """The largest gap between two samples' distribution functions."""
    a, b = (each.flatten().double().sort().values for each in (a, b))
    both = torch.cat([a, b])
    gaps = torch.searchsorted(a, both, right=True) - torch.searchsorted(b, both, right=True)
    return gaps.abs().max().item() / COUNT


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("name", DRAWS)
def test_draws_have_eagers_distribution(name, device):
    x = torch.full((COUNT,), 0.3)
    actual, expected = fusee.compile(DRAWS[name], (x,), device=device)(x), DRAWS[name](x)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    # Samples of one distribution are this far apart once in 100,000 times.
    assert distance(actual, expected) < 0.025


def noise(x):
    return x + torch.rand_like(x)


def test_calls_differ_until_torch_is_seeded_again():
    x = torch.zeros(50)
    model = fusee.compile(noise, (x,))
    torch.manual_seed(5)
    first, second = model(x), model(x)
    torch.manual_seed(5)
    assert torch.equal(model(x), first)
    assert (first != second).all()


def test_a_models_own_seed_gives_the_same_numbers_on_any_backend_and_thread_count():
    x = torch.zeros(100_000)
    results = []
    for options in ({"threads": 1}, {"threads": 3}, {"device": "reference"}):
        model = fusee.compile(noise, (x,), **options)
        model.seed(7)
        results.append(torch.stack([model(x), model(x)]))
    assert torch.equal(results[0], results[1])
    assert torch.equal(results[0], results[2])
    assert not torch.equal(*results[0])


def test_each_round_of_a_loop_draws_anew():
    x = torch.zeros(8, 3)
    rows = fusee.compile(lambda x: torch._higher_order_ops.map(noise, x), (x,))(x)
    assert rows.unique().numel() == x.numel()


@pytest.mark.parametrize("draw", [torch.bernoulli, lambda p: torch.multinomial(p, 1)])
@pytest.mark.parametrize("bad", [-0.5, float("nan")])
def test_an_invalid_probability_is_refused(draw, bad):
    model = fusee.compile(lambda p: draw(p), (torch.rand(2),))
    with pytest.raises(fusee.InputError, match="probability"):
        model(torch.tensor([0.5, bad]))
