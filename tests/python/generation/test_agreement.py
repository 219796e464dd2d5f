"""Generators against transformers' `generate`."""

import pytest
import torch
import transformers
from tiny_generators import MAX_LENGTH, VOCABULARY, build, pair, prompt

import fusee

NAMES = ["gpt2", "llama", "qwen2", "gpt_neo", "t5", "whisper"]
DETAILED = {"return_dict_in_generate": True, "output_logits": True, "output_scores": True}


def assert_agrees(model, generator, **arguments):
    expected = model.generate(**arguments, **DETAILED)
    actual = generator.generate(**arguments, **DETAILED)
    assert actual.sequences.tolist() == expected.sequences.tolist()
    assert actual[0] is actual.sequences
    for name in ("logits", "scores", 1, 2):
        torch.testing.assert_close(actual[name], expected[name], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_greedy_search_agrees_past_the_first_window(name):
    arguments = {"max_new_tokens": 70, "min_new_tokens": 70}
    assert_agrees(*pair(name), **prompt(name), **arguments)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("batch", "length"), [(1, 1), (3, 9)])
def test_padded_batches_agree(name, batch, length):
    assert_agrees(*pair(name), **prompt(name, batch, length, padded=True), max_new_tokens=8)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_rows_stop_and_the_length_is_the_default(name):
    model, generator = pair(name)
    inputs = prompt(name, 3, 6)
    free = model.generate(**inputs)
    assert generator.generate(**inputs).tolist() == free.tolist()
    if name != "whisper":
        stops = {"eos_token_id": [2, *free[:, -5].tolist()]}
        stopped = generator.generate(**inputs, **stops)
        assert stopped.tolist() == model.generate(**inputs, **stops).tolist()
        assert stopped.shape[1] < free.shape[1]


@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 1.7},
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": list(range(3, 60)), "begin_suppress_tokens": list(range(60, 90))},
        {"bad_words_ids": [[2], [9], *([a, b] for a in range(40) for b in range(0, 97, 3))]},
        {"eos_token_id": list(range(2, 60)), "min_new_tokens": 4},
        {"eos_token_id": list(range(2, 60)), "min_length": 12, "pad_token_id": None},
        {"forced_bos_token_id": 7, "forced_eos_token_id": 2, "begin_suppress_tokens": [9]},
    ],
    ids=lambda settings: "-".join(settings),
)
@pytest.mark.parametrize("name", ["llama", "t5"])
def test_rules_agree(name, settings):
    assert_agrees(*pair(name), **prompt(name, 3, 7, padded=True), max_new_tokens=12, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.6, "top_k": 7},
        {"top_k": None, "top_p": 0.8},
        {"top_k": 0, "top_p": 0.0},
        {"temperature": 1.8, "top_k": 30, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.3},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_sampling_filters_agree(settings):
    model, generator = pair("llama")
    arguments = {**prompt("llama", 8), **settings, **DETAILED, "do_sample": True}
    expected = model.generate(**arguments, max_new_tokens=1)
    actual = generator.generate(**arguments, max_new_tokens=1)
    torch.testing.assert_close(actual.scores, expected.scores, rtol=1e-4, atol=1e-4)


def test_samples_follow_the_scores():
    _, generator = pair("llama")
    draws = 4000
    ids = prompt("llama", length=1)["input_ids"].repeat(draws, 1)
    settings = {"do_sample": True, "temperature": 2.0, "top_k": 8, "seed": 1}
    out = generator.generate(ids, max_new_tokens=1, **settings, **DETAILED)
    chances = out.scores[0][0].softmax(0)
    counts = torch.bincount(out.sequences[:, -1], minlength=VOCABULARY)
    assert ((counts - draws * chances).abs() <= 4 * (draws * chances).sqrt()).all()


def test_padding_is_found_without_a_mask():
    ids = prompt("llama", 3, 8, padded=True)["input_ids"]
    assert_agrees(*pair("llama"), input_ids=ids, max_new_tokens=5)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"language": "French"},
        {"language": ["de", "<|en|>", "french"], "task": "translate"},
        {"task": "translate"},
    ],
    ids=str,
)
def test_whisper_gives_the_transcript_alone(settings):
    model, generator = pair("whisper")
    arguments = {**prompt("whisper", 3), **settings}
    arguments["eos_token_id"] = int(model.generate(**arguments)[0, 4])
    assert generator.generate(**arguments).tolist() == model.generate(**arguments).tolist()


def test_whisper_keeps_its_own_language_unless_given_another():
    model = build("whisper")
    vars(model.generation_config).update(language="fr", task="translate")
    generator = fusee.generation.compile(model, max_length=MAX_LENGTH)
    for settings in ({"language": None, "task": None}, {"language": "de"}):
        assert_agrees(model, generator, **prompt("whisper", 2), **settings, max_new_tokens=3)


def test_whisper_takes_forced_ids_that_change_nothing():
    model, generator = pair("whisper")
    for settings in (
        {"generation_config": model.generation_config},
        {"forced_decoder_ids": None, "language": "de"},
    ):
        arguments = {**prompt("whisper", 2), **settings}
        assert generator.generate(**arguments).tolist() == model.generate(**arguments).tolist()


def test_the_models_own_settings_apply_and_arguments_come_first():
    model = build("gpt2")
    model.generation_config.update(repetition_penalty=1.5, max_length=14, suppress_tokens=[4, 5])
    generator = fusee.generation.compile(model, max_length=MAX_LENGTH)
    inputs = prompt("gpt2")
    assert_agrees(model, generator, **inputs)
    assert_agrees(model, generator, **inputs, repetition_penalty=1.0, max_new_tokens=20)
    config = transformers.GenerationConfig(max_new_tokens=6, no_repeat_ngram_size=1, **DETAILED)
    expected = model.generate(**inputs, generation_config=config).scores
    actual = generator.generate(**inputs, generation_config=config).scores
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


def test_the_cache_grows_as_it_fills():
    model = build("llama")
    generator = fusee.generation.compile(model, max_length=2**31)
    inputs = prompt("llama", 2, 253, padded=True)
    assert_agrees(model, generator, **inputs, max_new_tokens=8, min_new_tokens=8)
    # A cache for all of these would take a terabyte.
    endless = {"max_new_tokens": 2**31 - 253, "eos_token_id": range(VOCABULARY)}
    assert generator.generate(**inputs, **endless).shape == (2, 254)


def test_a_long_prompt_goes_in_pieces():
    model = build("qwen2")
    generator = fusee.generation.compile(model, max_length=1200)
    assert_agrees(model, generator, **prompt("qwen2", 2, 1100, padded=True), max_new_tokens=3)


@pytest.mark.parametrize(
    ("dtype", "precision", "least_cosine", "most_bytes"),
    [
        (torch.bfloat16, "exact", 0.999, 2.5),
        (torch.float32, "float16", 0.9999, 2.5),
        (torch.float32, "int8", 0.999, 1.7),
        (torch.float32, "int4", 0.95, 1.3),
    ],
)
def test_smaller_weights_stay_close(dtype, precision, least_cosine, most_bytes, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config).eval().to(dtype)
    fusee.generation.compile(model, 32, precision=precision).save(tmp_path / "small.fusee")
    assert (tmp_path / "small.fusee").stat().st_size < most_bytes * model.num_parameters()
    generator = fusee.generation.load(tmp_path / "small.fusee")
    out = generator.generate(**prompt("llama"), max_new_tokens=4, min_new_tokens=4, **DETAILED)
    expected = model.float()(out.sequences[:, :-1]).logits[0, -4:]
    assert torch.cosine_similarity(torch.cat(out.logits), expected).min() > least_cosine


def test_a_tolerance_is_measured_on_prompts(tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes)
    model, prompts = transformers.LlamaForCausalLM(config).eval(), [[[5, 9, 7]], [[8, 3, 4, 6]]]
    with pytest.raises(fusee.InputError, match="needs typical prompts"):
        fusee.generation.compile(model, 32, tolerance=1e-3)
    generator = fusee.generation.compile(model, 32, tolerance=1e-3, calibration=prompts)
    assert "int16" in generator.explain()
    out = generator.generate(**prompt("llama"), max_new_tokens=4, min_new_tokens=4, **DETAILED)
    expected = model(out.sequences[:, :-1]).logits[0, -4:]
    assert (torch.cat(out.logits) - expected).abs().max() < 1e-3 * expected.abs().max()
    generator.save(path := tmp_path / "m.fusee")
    assert "gemm int8" in fusee.generation.load(path, tolerance=0.3, calibration=prompts).explain()
    with pytest.raises(fusee.InputError, match="Give its input_ids"):
        fusee.generation.load(path, tolerance=0.3, calibration=[{"input_ids": prompts[0]}])
    with pytest.raises(fusee.InputError, match="batch 1: input_ids has dtype"):
        fusee.generation.load(path, precision="int8", calibration=[prompts[0], torch.ones(1, 2)])
