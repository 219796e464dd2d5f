"""What a generator promises beside its tokens: errors, streaming, files, threads and cost."""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from tiny_generators import MAX_LENGTH, VOCABULARY, build, pair, prompt

import fusee
from fusee import FormatError, InputError, UnsupportedError

IDS = [[5, 6, 7]]


@pytest.fixture
def generator():
    return pair("llama")[1]


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"num_beams": 4}, UnsupportedError, "does not implement num_beams"),
        ({"max_new_token": 4}, UnsupportedError, "max_new_token"),
        ({"stop_strings": ["."]}, UnsupportedError, "stop_strings"),
        ({"logits_processor": [object()]}, UnsupportedError, "logits_processor"),
        ({"max_length": 10}, InputError, "Give generate max_new_tokens"),
        ({"max_new_tokens": MAX_LENGTH - 2}, InputError, f"max_length={MAX_LENGTH}"),
        ({"max_new_tokens": 0}, InputError, "at least 1"),
        ({"max_new_tokens": 2**63 - 1}, InputError, "at most"),
        ({"max_new_tokens": 2.5}, InputError, "must be an integer"),
        ({"do_sample": True, "temperature": 0}, InputError, "temperature must be above 0"),
        ({"do_sample": True, "top_p": 1.5}, InputError, "top_p"),
        ({"temperature": float("nan")}, InputError, "temperature"),
        ({"do_sample": True, "suppress_tokens": range(VOCABULARY)}, fusee.Error, "ban them all"),
        ({"forced_eos_token_id": 999, "max_new_tokens": 1}, InputError, "has 999"),
        ({"language": "en"}, InputError, "for Whisper"),
        ({"attention_mask": [[1, 1]]}, InputError, "attention_mask has shape"),
        ({"attention_mask": [[1, 2, 1]]}, InputError, "only 0 and 1"),
        ({"streamer": print}, InputError, "put and end"),
        ({"inputs": None}, InputError, "takes input_ids"),
        ({"inputs": [5, 6]}, InputError, r"shape \(2,\)"),
        ({"inputs": [[5], [6, 7]]}, InputError, "differ in length"),
        ({"inputs": np.zeros((1, 0), np.int64)}, InputError, "no size 0"),
        ({"inputs": [[0.5]]}, InputError, "float64"),
        ({"inputs": [[VOCABULARY]]}, InputError, str(VOCABULARY)),
        ({"inputs": [[5] * MAX_LENGTH]}, InputError, f"max_length={MAX_LENGTH}"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_call_is_refused_and_leaves_no_trace(generator, arguments, kind, words):
    before = generator.generate(IDS)
    with pytest.raises(kind, match=words):
        generator.generate(**{"inputs": IDS, **arguments})
    assert generator.generate(IDS, num_beams=1, logits_processor=[]).tolist() == before.tolist()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"language": "klingon"}, 'no language "klingon"'),
        ({"language": ["en", "fr"]}, "2 languages for a batch of 1"),
        ({"return_timestamps": True}, "does not implement return_timestamps"),
        ({"forced_decoder_ids": [[1, 91]]}, "Give language and task"),
        ({"forced_decoder_ids": None}, "Give language and task"),
        ({"max_new_tokens": 99, "min_new_tokens": 99}, "more than the model's 100 positions"),
        ({"do_sample": True}, "temperature"),
        ({"input_features": torch.zeros(1, 8, 48)}, r"\(1, 8, 48\)"),
    ],
)
def test_whisper_refuses_what_it_lacks(arguments, words):
    with pytest.raises(fusee.Error, match=words):
        pair("whisper")[1].generate(**{**prompt("whisper"), **arguments})


def test_a_sequence_may_fill_max_length_but_is_never_cut_short_by_it(generator):
    ids = [[5] * (MAX_LENGTH - 4)]
    assert generator.generate(ids, max_new_tokens=4, eos_token_id=None).shape == (1, MAX_LENGTH)
    with pytest.raises(InputError, match=f"not ended after {MAX_LENGTH} tokens"):
        generator.generate(ids, eos_token_id=None)


def test_a_setting_of_the_model_that_is_lacking_is_refused_until_turned_off():
    model = build("gpt2")
    model.generation_config.update(num_beams=4, length_penalty=2.0)
    generator = fusee.generation.compile(model, max_length=32)
    with pytest.raises(UnsupportedError, match="num_beams"):
        generator.generate(IDS)
    assert generator.generate(IDS, num_beams=1).tolist() == pair("gpt2")[1].generate(IDS).tolist()


def test_models_that_cannot_be_served_are_refused():
    with pytest.raises(InputError, match="Linear cannot generate"):
        fusee.generation.compile(torch.nn.Linear(2, 2), max_length=8)
    with pytest.raises(InputError, match="training mode"):
        fusee.generation.compile(build("gpt2").train(), max_length=8)
    with pytest.raises(InputError, match="max_length"):
        fusee.generation.compile(build("gpt2"), max_length=0)
    config = transformers.MambaConfig(vocab_size=9, hidden_size=8, num_hidden_layers=1)
    with pytest.raises(UnsupportedError, match="cache of keys and values"):
        fusee.generation.compile(transformers.MambaForCausalLM(config).eval(), max_length=8)


def test_a_model_that_attends_to_later_tokens_is_refused():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
    config = transformers.Gemma3TextConfig(vocab_size=9, use_bidirectional_attention=True, **sizes)
    with pytest.raises(UnsupportedError, match="causal attention"):
        fusee.generation.compile(transformers.Gemma3ForCausalLM(config).eval(), max_length=8)


def test_whispers_decoder_alone_is_a_plain_language_model():
    config = build("whisper").config
    config.encoder_layers = config.decoder_layers  # transformers sizes its cache by the former.
    model, ids = transformers.WhisperForCausalLM(config).eval(), torch.tensor(IDS)
    generator = fusee.generation.compile(model, max_length=np.int64(32))
    expected = model.generate(ids, max_new_tokens=8)
    assert generator.generate(ids, max_new_tokens=8).tolist() == expected.tolist()


class Recorder:
    def __init__(self, fail_at=None):
        self.calls, self.fail_at = [], fail_at

    def put(self, tokens):
        if len(self.calls) == self.fail_at:
            raise ZeroDivisionError
        self.calls.append(tokens.tolist())

    def end(self):
        self.calls.append("end")


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_streamer_hears_what_it_hears_from_transformers(name):
    heard = []
    for each in pair(name):
        heard.append(Recorder())
        each.generate(**prompt(name, 2), max_new_tokens=5, streamer=heard[-1])
    assert heard[0].calls == heard[1].calls


def test_a_streamers_error_ends_generation(generator):
    streamer = Recorder(fail_at=2)
    with pytest.raises(ZeroDivisionError):
        generator.generate(IDS, streamer=streamer)
    assert streamer.calls[2:] == ["end"]


@pytest.mark.parametrize("arguments", [{}, {"inputs": IDS, "generation_config": {}}])
def test_a_streamer_is_ended_after_a_bad_call(generator, arguments):
    streamer = Recorder()
    with pytest.raises(InputError):
        generator.generate(**arguments, streamer=streamer)
    assert streamer.calls == ["end"]


def test_sampling_follows_a_seed_or_else_torchs(generator):
    def sample(**seed):
        return generator.generate(IDS, do_sample=True, temperature=3.0, **seed).tolist()

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    torch.manual_seed(5)
    first, second = sample(), sample()
    torch.manual_seed(5)
    assert sample() == first != second


def test_threads_generate_at_once(generator):
    prompts = [prompt("llama", 1 + n % 2, 3 + n) for n in range(12)]

    def run(inputs):
        return generator.generate(**inputs, max_new_tokens=70).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(run, prompts)) == list(map(run, prompts))


def test_a_token_neither_copies_the_cache_nor_attends_to_all_of_it():
    generator = fusee.generation.compile(build("llama"), max_length=2**30)
    table = generator.profile(IDS)
    kernels = re.findall(r"scatter +(\w+(?: log)?) ", table)
    assert kernels == ["undo log", "scatter"] * 4, table
    assert "bool[1, 1, 1, 64]" in table or "bool[1, 64]" in table, table


@pytest.mark.parametrize("name", ["llama", "whisper"])
def test_a_saved_generator_runs_without_torch(name, tmp_path):
    generator = pair(name)[1]
    inputs = next(iter(prompt(name, 2).values()))
    generator.save(tmp_path / "saved.fusee")
    np.save(tmp_path / "inputs.npy", inputs.numpy())
    script = (
        "import sys, numpy, fusee.generation\n"
        "tokens = fusee.generation.load('saved.fusee').generate(numpy.load('inputs.npy'))\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)\n"
        "print(tokens.tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.strip() == str(generator.generate(inputs).tolist())


def test_a_file_holds_each_weight_once(tmp_path):
    import safetensors.numpy

    model, generator = pair("t5")
    generator.save(tmp_path / "t5.fusee")
    saved = safetensors.numpy.load_file(tmp_path / "t5.fusee").values()
    floats = sum(each.size for each in saved if each.dtype == np.float32)
    assert floats == sum(weight.numel() for weight in model.parameters())


def test_a_plain_model_is_no_generator(tmp_path):
    fusee.compile(torch.nn.ReLU().eval(), (torch.ones(1),)).save(tmp_path / "plain.fusee")
    with pytest.raises(FormatError, match="plain model"):
        fusee.generation.load(tmp_path / "plain.fusee")
