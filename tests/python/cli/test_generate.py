import io
import json

import numpy as np
import pytest
import torch
from tiny_generators import VOCABULARY, pair, prompt
from tokenizers import Tokenizer, models, pre_tokenizers

from fusee._cli import main


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny GPT-2 whose token n is the word "wn"."""
    path = tmp_path_factory.mktemp("gpt2")
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, unk_token="w3"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(path / "tokenizer.json"))
    model, generator = pair("gpt2")
    model.save_pretrained(path)
    generator.save(path / "bare.fusee")
    return path


def test_a_folder_is_compiled_and_its_file_needs_nothing_else(folder, capsys):
    tokens = pair("gpt2")[0].generate(torch.tensor([[5, 6]]), max_new_tokens=6)[0, 2:].tolist()
    text = " ".join(f"w{n}" for n in tokens)
    saved = str(folder / "whole.fusee")
    assert main(["generate", str(folder), "w5 w6", "--max-new-tokens", "6", "--save", saved]) == 0
    assert capsys.readouterr().out == text + "\n"
    assert main(["generate", saved, "w5 w6", "--set", "max_new_tokens=6", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["text"], report["tokens"]) == (text, tokens)


def test_sampling_options_reach_the_generator(folder, capsys):
    options = ["--temperature", "2", "--top-k", "9", "--seed", "4", "--tokenizer", str(folder)]
    assert main(["generate", str(folder / "bare.fusee"), "w5", *options, "--json"]) == 0
    expected = pair("gpt2")[1].generate([[5]], do_sample=True, temperature=2.0, top_k=9, seed=4)
    assert json.loads(capsys.readouterr().out)["tokens"] == expected[0, 1:].tolist()


@pytest.mark.parametrize("given", ["-", "\xe95", "\udcc3\udca95"])
def test_a_prompt_is_utf8_in_an_ascii_locale_too(folder, monkeypatch, given):
    words = Tokenizer(models.WordLevel({f"\xe9{n}": n for n in range(VOCABULARY)}, "\xe93"))
    words.save(str(folder / "accents.json"))
    printed = io.BytesIO()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\ufeff\xe95".encode()), "ascii"))
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(printed, "ascii"))
    options = ["--tokenizer", str(folder / "accents.json")]
    assert main(["generate", str(folder / "bare.fusee"), given, *options]) == 0
    expected = pair("gpt2")[1].generate([[5]])[0, 1:]
    assert printed.getvalue().decode().split() == [f"\\xe9{n}" for n in expected]


def test_whisper_takes_a_file_of_features(folder, capsys):
    generator, features = pair("whisper")[1], prompt("whisper")["input_features"]
    generator.save(folder / "whisper.fusee")
    np.save(folder / "features.npy", features[0].numpy())
    files = [str(folder / "whisper.fusee"), str(folder / "features.npy")]
    assert main(["generate", *files, "--language", "fr", "--tokenizer", str(folder)]) == 0
    expected = generator.generate(features, language="fr")[0].tolist()
    assert capsys.readouterr().out.split()[: len(expected)] == [f"w{n}" for n in expected]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["w5"], "Name one with --tokenizer"),
        (["w5", "--tokenizer", "./absent.json"], "Cannot open the tokenizer"),
        (["", "--tokenizer", "."], "prompt is empty"),
        (["w5", "--tokenizer", ".", "--set", "num_beams=2"], "does not implement num_beams"),
        (["w5", "--tokenizer", ".", "--max-new-tokens", "999"], "max_length=160"),
        (["w5", "--tokenizer", ".", "--set", "self=2"], "does not implement self"),
        (["w5", "--max-length", "9"], "compiled already"),
        (["w5", "--save", "absent/new.fusee"], "there is no folder absent"),
    ],
)
def test_a_mistake_is_one_line(folder, capsys, monkeypatch, words, message):
    monkeypatch.chdir(folder)
    assert main(["generate", "bare.fusee", *words]) == 1
    captured = capsys.readouterr()
    assert message in captured.err
    assert (captured.out, captured.err.count("\n")) == ("", 1)
