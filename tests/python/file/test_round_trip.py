import collections
import dataclasses
import enum
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from file import parts
from torch import nn

import fusee


@pytest.fixture
def reloaded(tmp_path):
    def reload(model, **options):
        model.save(tmp_path / "model.fusee")
        return fusee.load(tmp_path / "model.fusee", **options)

    return reload


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5000, 64)
        self.head = nn.Linear(64, 5000, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.embedding(tokens).tanh())


def test_a_transformer_keeps_its_names_sizes_and_bits(reloaded):
    config = transformers.BertConfig(
        vocab_size=600, hidden_size=32, num_hidden_layers=1, num_attention_heads=2,
        intermediate_size=600,
    )  # fmt: skip
    tokens = torch.randint(0, 600, (2, 7))
    example = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    model = fusee.compile(transformers.BertModel(config).eval(), (), example, dynamic=True)
    loaded = reloaded(model)
    for shape in [(1, 1), (3, 11)]:
        tokens = torch.randint(0, 600, shape)
        expected = model(tokens, attention_mask=torch.ones_like(tokens))
        out = loaded(tokens, attention_mask=torch.ones_like(tokens), token_type_ids=None)
        assert list(out) == list(expected)
        assert torch.equal(out.last_hidden_state, expected.last_hidden_state)
        assert torch.equal(out["pooler_output"], expected.pooler_output)
        assert out[0] is out.last_hidden_state


def test_tied_weights_are_stored_once_in_a_file_that_safetensors_opens(tmp_path):
    module = Tied().eval()
    fusee.compile(module, (torch.tensor([1]),)).save(tmp_path / "tied.fusee")
    (weight,) = safetensors.torch.load_file(tmp_path / "tied.fusee").values()
    assert torch.equal(weight, module.head.weight)
    content = (tmp_path / "tied.fusee").read_bytes()
    assert b"test_round_trip.py:" in content
    assert b"/test_round_trip.py" not in content
    assert parts.join(*parts.split(content)) == content


def test_a_loaded_model_saves_the_same_bytes(reloaded, tmp_path):
    reloaded(fusee.compile(Tied().eval(), (torch.tensor([1]),))).save(path=str(tmp_path / "again"))
    assert (tmp_path / "again").read_bytes() == (tmp_path / "model.fusee").read_bytes()


def test_loading_and_running_import_only_numpy(tmp_path):
    fusee.compile(lambda x: {"y": x * 2}, (torch.ones(2),)).save(tmp_path / "a.fusee")
    fusee.compile(lambda: torch.arange(3), ()).save(tmp_path / "b.fusee")
    script = """
import sys, numpy
before = set(sys.modules)
import fusee
print(fusee.load("a.fusee")(numpy.float32([1, 2]))["y"], fusee.load("b.fusee")())
print({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names - before)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed == "[2. 4.] [0 1 2]\n{'fusee'}\n"


def test_the_initial_state_is_saved_and_not_the_current(reloaded):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.full((20000,), 10.0))

        def forward(self, x):
            return self.total.add_(x)[0] * 1

    model = fusee.compile(Total().eval(), (torch.tensor(1.0),))
    model(torch.tensor(5.0))
    loaded = reloaded(model)
    assert [loaded(np.float32(1)), loaded(np.float32(2))] == [11, 13]
    loaded.reset()
    assert loaded(np.float32(3)) == 13


Pair = collections.namedtuple("Pair", "low high")


class Mode(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclasses.dataclass
class Layer:
    keys: torch.Tensor
    dtype: torch.dtype


def test_nesting_keys_and_constants_survive(reloaded):
    def nested(batch, /, *, scale=2.0, mode=Mode.FAST, limit=float("-inf")):
        x = batch[0] + batch["0"] + batch["a", 1][1]
        return [Pair(x, x * scale), x.max(0)], {3: x, "none": None, 'é"\n': (limit, "it's")}

    x = torch.arange(2.0)
    batch = {0: x, "0": x * 10, ("a", 1): [None, x * 100]}
    loaded = reloaded(fusee.compile(nested, (batch,), {"scale": 3.0}))
    (pair, largest), rest = loaded(batch, scale=3.0, mode=Mode.FAST)
    assert (pair.low.tolist(), pair[1].tolist(), largest.indices) == ([0, 111], [0, 333], 1)
    assert list(rest) == [3, "none", 'é"\n']
    assert (rest["none"], rest['é"\n']) == (None, (float("-inf"), "it's"))
    with pytest.raises(fusee.InputError, match="mode"):
        loaded(batch, scale=3.0, mode=Mode.SLOW)
    with pytest.raises(fusee.InputError, match="no argument named 'batch'"):
        loaded(batch=batch, scale=3.0)


def test_keys_that_are_no_literals_are_matched_by_name_or_refused(reloaded):
    batch = {Mode.SLOW: torch.ones(1), Mode.FAST: torch.zeros(1)}
    loaded = reloaded(fusee.compile(lambda d: d[Mode.FAST] - d[Mode.SLOW], (batch,)))
    assert loaded(dict(reversed(batch.items()))) == -1
    alike = fusee.compile(lambda x: {object(): x, object(): -x}, (torch.ones(1),))
    with pytest.raises(fusee.UnsupportedError, match="two keys"):
        reloaded(alike)


def test_numpy_numbers_stay_numbers(reloaded):
    numbers = [
        np.float32(0.1),
        np.float64("-inf"),
        np.uint64(2**63),
        np.complex64(1 + 2j),
        np.True_,
    ]
    _, out = reloaded(fusee.compile(lambda x: (x, numbers), (torch.ones(1),)))(torch.ones(1))
    assert [(type(n), n) for n in out] == [(type(n), n) for n in numbers]


def test_any_byte_but_zero_is_a_true_bool(reloaded):
    flags = np.uint8([2, 0, 255, 1] * 10).view(bool)
    weights = [torch.from_numpy(flags), torch.from_numpy(flags[:4])]
    loaded = reloaded(fusee.compile(lambda x: [x.float(), *weights], (torch.ones(40) > 0,)))
    assert [out.sum() for out in loaded(flags)] == [30, 30, 3]


def test_an_object_comes_back_as_a_dict_that_can_be_passed_in_again(reloaded):
    layer = Layer(torch.ones(2), torch.float32)
    loaded = reloaded(fusee.compile(lambda old: Layer(old.keys * 2, old.dtype), (layer,)))
    out = pickle.loads(pickle.dumps(loaded(loaded(layer))))
    assert isinstance(out, dict)
    assert (out.keys.tolist(), out["dtype"]) == ([4, 4], "torch.float32")


def test_a_default_that_the_example_overrode_is_not_taken_for_it(reloaded):
    def apply(x, function=torch.sin):
        return function(x)

    loaded = reloaded(fusee.compile(apply, (torch.zeros(1), torch.cos)))
    for arguments in [(), (torch.sin,)]:
        with pytest.raises(fusee.InputError, match="function"):
            loaded(torch.zeros(1), *arguments)


def test_number_arguments_keep_their_defaults(reloaded):
    def scaled(x, factor=2.0):
        return x * factor

    loaded = reloaded(fusee.compile(scaled, (torch.ones(1), 3.0), dynamic=True))
    assert [loaded(np.ones(1, np.float32), *factor)[0] for factor in [(), (5.0,)]] == [2, 5]


def test_every_dtype_keeps_its_bits(reloaded, tmp_path):
    names = "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32"
    dtypes = [getattr(torch, name) for name in f"{names} float64 complex64 complex128".split()]
    noise = torch.randint(0, 256, (16 * 21,), dtype=torch.uint8)
    weights = [noise[:21] > 99] + [noise[: 21 * d.itemsize].view(d).clone() for d in dtypes[1:]]
    weights.append(torch.tensor([0x7FC01234, -(2**31)], dtype=torch.int32).view(torch.float32))
    loaded = reloaded(fusee.compile(lambda x: [x, *weights], (torch.ones(1),)))
    for out, weight in zip(loaded(torch.ones(1))[1:], weights, strict=True):
        assert out.dtype == weight.dtype
        assert torch.equal(out.view(torch.uint8), weight.view(torch.uint8))
    assert loaded(np.ones(1, np.float32))[-2].dtype == np.complex128
    header, _ = parts.split((tmp_path / "model.fusee").read_bytes())
    entries = json.loads(header["__metadata__"]["program"])["weights"]
    stored = {entry["dtype"]: header[entry["tensor"]] for entry in entries}
    assert (stored["complex128"]["dtype"], stored["complex128"]["shape"]) == ("F64", [21, 2])
    assert len(safetensors.torch.load_file(tmp_path / "model.fusee")) == len(weights)


def test_numpy_has_float32_in_the_place_of_bfloat16(reloaded):
    loaded = reloaded(fusee.compile(lambda x: x * 2, (torch.ones(2, dtype=torch.bfloat16),)))
    out = loaded(np.float32([1.001, 3.14159]))
    assert (out.dtype, out.tolist()) == (np.float32, [2, 6.28125])


def test_load_takes_a_device_and_a_thread_count(reloaded):
    model = fusee.compile(torch.neg, (torch.ones(1),))
    assert "reference\nthreads: 3" in reloaded(model, device="reference", threads=3).explain()
    with pytest.raises(fusee.InputError, match="threads"):
        reloaded(model, threads=0)
    with pytest.raises(fusee.UnsupportedError, match="no device"):
        reloaded(model, device="abacus")


@pytest.mark.large
def test_weights_past_4_gib(tmp_path):
    rows = 2**20 + 2**12
    table, last = torch.empty(rows, 1024), torch.arange(2**16).to(torch.int16)
    picked = torch.tensor([0, 2**19 + 1, 2**20, rows - 1])
    table[picked] = torch.randn(4, 1024)
    fusee.compile(lambda i: (table[i], last[i % 2**16]), (picked,)).save(tmp_path / "large.fusee")
    try:
        assert (tmp_path / "large.fusee").stat().st_size > 2**32
        found, beyond = fusee.load(tmp_path / "large.fusee")(picked)
    finally:
        (tmp_path / "large.fusee").unlink()
    assert torch.equal(found, table[picked])
    assert torch.equal(beyond, last[picked % 2**16])
