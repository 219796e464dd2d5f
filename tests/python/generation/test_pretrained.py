"""Greedy tokens of pretrained models. `make test-pretrained` adds the larger ones."""

import numpy as np
import pytest
import torch
import transformers

import fusee

larger = pytest.mark.pretrained


def assert_same_tokens(kind, name, *calls):
    model = kind.from_pretrained(name, dtype=torch.float32).eval()
    generator = fusee.generation.compile(model, max_length=256)
    for arguments in calls:
        assert generator.generate(**arguments).tolist() == model.generate(**arguments).tolist()


@pytest.mark.parametrize(
    "name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"], ids=["gpt2", "llama"]
)
@larger
def test_decoders(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    texts = ["A fusee is a cone in a clock that", "Once upon a time"]
    one = {**tokenizer(texts[:1], return_tensors="pt"), "max_new_tokens": 70}
    both = {**tokenizer(texts, padding=True, return_tensors="pt"), "max_new_tokens": 16}
    both["repetition_penalty"] = 1.3
    assert_same_tokens(transformers.AutoModelForCausalLM, name, one, both)


@larger
def test_t5():
    name = "google-t5/t5-small"
    texts = ["translate English to German: The clock is old.", "summarize: " + "It rains. " * 9]
    batch = transformers.AutoTokenizer.from_pretrained(name)(
        texts, padding=True, return_tensors="pt"
    )
    assert_same_tokens(transformers.AutoModelForSeq2SeqLM, name, {**batch, "max_new_tokens": 30})


def test_whisper():
    name = "openai/whisper-tiny"
    # A gliding, pulsing buzz, in which the model hears words.
    time = np.arange(3 * 16000) / 16000
    phase = 2 * np.pi * (120 * time + 8 * np.sin(5 * time))
    sound = sum(np.sin(n * phase) / n for n in range(1, 25)) * np.sin(9 * time) ** 2 / 4
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    features = {**extractor(sound, sampling_rate=16000, return_tensors="pt"), "max_new_tokens": 12}
    kind = transformers.AutoModelForSpeechSeq2Seq
    assert_same_tokens(kind, name, features, {**features, "language": "french"})
