"""Requests that share a batch get what they would alone. None of this needs a cluster."""

import json
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers

import fusee
from fusee.ray._arrays import for_json
from fusee.ray._requests import Answerer, parse

W = torch.linspace(-1, 1, 16).reshape(4, 4)


@pytest.fixture
def calls(monkeypatch):
    """The rows of each call of a model."""
    rows, run = [], fusee._core.run_flat
    monkeypatch.setattr(
        fusee._core, "run_flat", lambda model, args: rows.append(len(args[0])) or run(model, args)
    )
    return rows


def answers(model, requests):
    answerer = Answerer(model, None)
    return answerer.answer([answerer.arguments(request) for request in requests])


def assert_each_as_alone(function, requests, model=None, atol=1e-5):
    model = model or fusee.compile(function, kwargs=requests[0], dynamic=True)
    for request, answer in zip(requests, answers(model, map(as_lists, requests)), strict=True):
        with torch.no_grad():
            alone = torch.utils._pytree.tree_leaves(function(**request))
        for actual, expected in zip(answer.values(), alone, strict=True):
            np.testing.assert_allclose(actual, expected.numpy(), rtol=0, atol=atol, strict=True)


def as_lists(request):
    return {key: x.tolist() if torch.is_tensor(x) else x for key, x in request.items()}


def positions(x):
    return torch.arange(x.shape[0])


APART = {
    "layers": lambda x: F.layer_norm(F.linear(x, W).relu(), (4,)).softmax(1),
    "merged with a later axis": lambda x: (x.reshape(-1, 4) @ W).reshape(-1, 12),
    "merged with an earlier axis": lambda x: x.transpose(0, 1).flatten(0, 1).exp().view(3, -1, 4),
    "several result rows for each": lambda x: x.flatten(0, 1).sin(),
    "attention": lambda x: F.scaled_dot_product_attention(x[:, None], x[:, None], x[:, None]),
    "convolution": lambda x: F.max_pool1d(F.conv1d(x, W[:2, :3, None]), 2),
    "a class token": lambda x: torch.cat(
        [W[0].expand(x.shape[0], 1, 4), F.pad(x, (0, 0, 1, 0))], 1
    ),
    "sorting": lambda x: x.sort(1).values.cumsum(2),
    "each row's own position": lambda x: x[positions(x), x[:, :, 0].argmax(1)],
    "a result without rows": lambda x: (x + 1, W * 2),
}
MIXED = {
    "mean": lambda x: x - x.mean(0),
    "only large values": lambda x: x / x.abs().max().clamp(min=2),
    "total": lambda x: (x, x.sum()),
    "running sum": lambda x: x.cumsum(0),
    "softmax": lambda x: x.softmax(0),
    "sort": lambda x: x.sort(0).values,
    "flip": lambda x: x.flip(0),
    "roll": lambda x: x.roll(1, 0),
    "first row": lambda x: x - x[:1],
    "number of rows": lambda x: x / x.shape[0],
    "position": lambda x: x + positions(x)[:, None, None],
    "position as a result": lambda x: positions(x),
    "position in a table": lambda x: x + torch.arange(40.0)[positions(x)][:, None, None],
    "another row's position": lambda x: x[positions(x) // 2],
    "position along another axis": lambda x: F.pad(x, (0, 9))[positions(x), 0, positions(x)],
    "every other element": lambda x: x.flatten()[positions(x) * 2],
    "pairs of rows": lambda x: (x.flatten(1) @ x.flatten(1).T).sum(1),
    "attention over rows": lambda x: F.scaled_dot_product_attention(*[x.transpose(0, 1)] * 3),
    "convolution over rows": lambda x: F.conv1d(
        x.permute(2, 1, 0), W[:2, :3, None].repeat(1, 1, 3), padding=1
    ),
    "norm over rows": lambda x: F.batch_norm(x, None, None, training=True),
    "a reshape that is no transpose": lambda x: x.reshape(3, -1, 4).transpose(0, 1) + x,
    "stacked": lambda x: torch.cat([x, -x]),
    "a branch on rows": lambda x: x + 1 if x.shape[0] > 2 else x - 1,
    "a branch on data": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
}


@pytest.mark.parametrize("function", APART.values(), ids=APART)
def test_requests_share_one_call_where_rows_stay_apart(function, calls):
    assert_each_as_alone(function, [{"x": torch.randn(rows, 3, 4)} for rows in (2, 1, 3, 1)])
    assert calls == [7]


@pytest.mark.parametrize("function", MIXED.values(), ids=MIXED)
def test_requests_run_alone_where_rows_could_mix(function, calls):
    assert_each_as_alone(function, [{"x": torch.randn(rows, 3, 4)} for rows in (2, 1, 2, 2)])
    assert calls == [2, 1, 2, 2]


def test_the_log_says_once_why_requests_run_alone(monkeypatch):
    lines = []
    monkeypatch.setattr("logging.Logger.warning", lambda _, text, *args: lines.append(text % args))
    assert_each_as_alone(MIXED["running sum"], [{"x": torch.randn(2, 3)}] * 4)
    (line,) = lines
    assert re.search(r"one at a time: scan \(.*test_requests.py:\d+", line)


@pytest.mark.parametrize("precision", ["exact", "int8"])
def test_a_transformer_shares_a_call_for_each_length(precision, calls):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=50, num_hidden_layers=1, **sizes)
    requests = [
        {"input_ids": torch.randint(50, shape), "attention_mask": torch.randint(2, shape)}
        for shape in [(2, 6), (1, 9), (1, 6), (1, 9), (1, 6)]
    ]
    module = transformers.BertModel(config).eval()
    model = fusee.compile(module, kwargs=requests[0], dynamic=True, precision=precision)
    assert_each_as_alone(module if precision == "exact" else model, requests, model)
    assert calls == [4, 2]


def test_requests_share_a_call_through_quantised_tables_and_activations(calls):
    import torch.ao.quantization.fx._decomposed  # Defines the operators.

    table, ops = torch.nn.Embedding(4096, 256), torch.ops.quantized_decomposed
    as_bytes = (0.05, 3, -128, 127, torch.int8)

    def rounded(x):
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(table(x), *as_bytes), *as_bytes)

    requests = [{"x": torch.randint(4096, (rows, 5))} for rows in (2, 1)]
    model = fusee.compile(rounded, kwargs=requests[0], dynamic=True, precision="int4")
    assert_each_as_alone(model, requests, model)
    assert calls == [3]


def test_requests_are_joined_only_if_their_other_arguments_are_equal(calls):
    requests = [{"x": torch.randn(2, 4), "scale": scale} for scale in (0.5, 2.0, 0.5, 2.0, 3.0)]
    assert_each_as_alone(lambda x, scale: x * scale, requests)
    assert calls == [4, 4, 2]


def test_an_input_that_is_broadcast_or_only_looks_like_rows_is_not_joined():
    def function(x, y):
        return x + y

    for shapes in ([(2, 2), (1, 2)], [(1, 2), (2, 2)], [(2, 2), (2,)], [(2, 1), (2,)]):
        requests = [{"x": torch.randn(shapes[0]), "y": torch.randn(shapes[1])} for _ in range(3)]
        assert_each_as_alone(function, requests)


def test_a_batch_past_the_models_range_is_halved(calls):
    rows = {"x": {0: torch.export.Dim("rows", min=1, max=4)}}
    model = fusee.compile(APART["layers"], (torch.ones(2, 4),), dynamic=rows)
    assert_each_as_alone(APART["layers"], [{"x": torch.randn(1, 4)} for _ in range(8)], model)
    assert calls == [4, 4]


def test_a_model_of_fixed_sizes_takes_one_request_at_a_time(calls):
    model = fusee.compile(APART["layers"], (torch.ones(2, 4),))
    *good, bad = answers(model, [{"x": np.ones((rows, 4))} for rows in (2, 2, 1)])
    assert [answer["output"].shape for answer in good] == [(2, 4)] * 2
    assert isinstance(bad, fusee.InputError)


def test_a_bad_request_fails_alone_though_the_model_writes_to_its_arguments():
    model = fusee.compile(lambda i: W[i.add_(1)], (torch.tensor([0, 1]),), dynamic=True)
    results = answers(model, [{"i": [i]} for i in (0, 1, 3, 2, -1)])
    assert isinstance(results.pop(2), fusee.InputError)
    assert [each["output"].tolist() for each in results] == W[[1, 2, 3, 0], None].tolist()


@pytest.fixture(scope="module")
def typed():
    example = (torch.ones(2, 2), torch.ones(2, dtype=torch.int32), torch.ones(2, dtype=torch.bool))
    return Answerer(
        fusee.compile(lambda x, n, on: (x * 1, n + 0, ~on), example, dynamic=True), None
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"{", "not valid JSON"),
        (b'"\xff"', "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b"[1]", "an object with the keys x, n, on"),
        (b'{"x": 1, "x": 2}', "'x' is given twice"),
        (b'{"x": [[NaN]]}', 'as the string "NaN"'),
        (b'{"x": [[1e999]]}', "1e999 is out of range"),
        (b'{"x": [[1]]}', "n is missing"),
        ({"y": 1}, "no input 'y'"),
        ({"x": [1]}, "has rank 2"),
        ({"x": [[1], 2]}, "x is ragged"),
        ({"x": [[1], [2, 3]]}, "lengths 1 and 2"),
        ({"x": [[None]]}, "x holds a null"),
        ({"x": [["1"]]}, "x holds a str"),
        ({"x": [[{}]]}, "x holds a dict"),
        ({"x": [[1e39]]}, "cannot hold"),
        ({"x": [[10**400]]}, "out of range for float32"),
        ({"x": json.loads("[" * 20 + "]" * 20)}, "past 16 levels"),
        ({"n": [1.5]}, "no exact integer"),
        ({"n": [2**31]}, "out of range for int32"),
        ({"on": [2]}, "out of range for bool"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(typed, text, cause):
    if isinstance(text, dict):
        text = json.dumps({"x": [[1]], "n": [1], "on": [True]} | text).encode()
    with pytest.raises(fusee.InputError, match=cause):
        typed.arguments(parse(text))


def test_values_cross_json_unchanged(typed):
    request = {"x": [["NaN", "-Infinity", 0.5, 3]], "n": [2**31 - 1, 2.0], "on": [True, 0]}
    (answer,) = typed.answer([typed.arguments(request)])
    assert json.dumps(list(map(for_json, answer.values())), allow_nan=False) == (
        '[[["NaN", "-Infinity", 0.5, 3.0]], [2147483647, 2], [false, true]]'
    )
