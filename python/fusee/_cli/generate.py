"""`fusee generate`."""

import json
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from fusee import generation
from fusee._cli import array_files, destinations, sources
from fusee._core import Error, InputError
from fusee._progress import progress

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_MAX_LENGTH = 2048


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text)


def generate(
    source: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A saved generator, or a Hugging Face name or folder."
        ),
    ],
    prompt: Annotated[
        str,
        typer.Argument(
            metavar="PROMPT", help="Text, - for standard input, or Whisper's features as .npy."
        ),
    ],
    max_new_tokens: Annotated[
        int | None, _option("--max-new-tokens", "N", "Default: the model's own, or 20.")
    ] = None,
    temperature: Annotated[
        float | None, _option("--temperature", "T", "Sample at T, or for 0, search greedily.")
    ] = None,
    top_k: Annotated[int | None, _option("--top-k", "K", "Sample from the K likeliest.")] = None,
    top_p: Annotated[
        float | None, _option("--top-p", "P", "Sample from the likeliest that make up P.")
    ] = None,
    repetition_penalty: Annotated[
        float | None, _option("--repetition-penalty", "R", "Above 1, repeat less.")
    ] = None,
    seed: Annotated[int | None, _option("--seed", "N", "Make sampling repeatable.")] = None,
    language: Annotated[str | None, _option("--language", "NAME", "Whisper's.")] = None,
    more: Annotated[
        list[str] | None,
        _option("--set", "NAME=JSON", "Any other setting of generate. May be repeated."),
    ] = None,
    tokenizer: Annotated[
        str | None,
        _option("--tokenizer", "SOURCE", "A tokenizer.json, its folder, or a Hugging Face name."),
    ] = None,
    save: Annotated[
        Path | None, _option("--save", "FILE", "Keep the generator, to run without PyTorch.")
    ] = None,
    max_length: Annotated[
        int | None, _option("--max-length", "N", f"To compile for. Default: {_MAX_LENGTH}.")
    ] = None,
    precision: Annotated[str, _option("--precision", "NAME", "Such as int8.")] = "exact",
    threads: Annotated[
        int | None, _option("--threads", "N", "Default: the physical cores.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Generate text with a language model."""
    if find_spec("tokenizers") is None:
        raise Error("generate needs the tokenizers package: pip install 'fusee[generate]'.")
    given = {
        "max_new_tokens": max_new_tokens,
        "repetition_penalty": repetition_penalty,
        "seed": seed,
        "language": language,
        **_sampling(temperature, top_k, top_p),
    }
    settings = {name: value for name, value in given.items() if value is not None}
    settings.update(map(_setting, more or []))
    if save:
        destinations.check(save, *(Path(each) for each in (source, tokenizer, prompt) if each))
    if Path(source).is_file() or source.endswith(".fusee"):
        if max_length is not None:
            raise InputError(f"{source} is compiled already. Leave out --max-length.")
        generator = generation.load(source, precision=precision, threads=threads)
        words = _tokenizer(tokenizer) if tokenizer else _saved_tokenizer(generator, source)
    else:
        words = _tokenizer(tokenizer or source)
        with progress(f"Compiling {source}"):
            generator = _compiled(source, words, max_length, precision, threads)
    if save:
        generator.save(save)

    printer = _Printer(words, echo=not as_json)
    inputs = _inputs(generator, words, prompt)
    start = time.perf_counter()
    generator.generate(inputs, streamer=printer, **settings)
    if as_json:
        seconds = time.perf_counter() - start
        print(json.dumps({"text": printer.text, "tokens": printer.tokens, "seconds": seconds}))
    else:
        print(_shown(printer.text[printer.printed :]))


def _sampling(temperature: float | None, top_k: int | None, top_p: float | None) -> dict[str, Any]:
    if temperature == 0:
        return {"do_sample": False}
    if (temperature, top_k, top_p) == (None, None, None):
        return {}
    return {"do_sample": True, "temperature": temperature, "top_k": top_k, "top_p": top_p}


def _setting(word: str) -> tuple[str, Any]:
    name, equals, value = word.partition("=")
    if not equals or name in ("inputs", "streamer"):
        raise InputError(f"--set takes a setting as NAME=JSON, not {word}.")
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value


def _compiled(
    source: str, words: "Tokenizer", length: int | None, precision: str, threads: int | None
) -> generation.Generator:
    if find_spec("torch") is None:
        raise Error("Compiling needs PyTorch: pip install 'fusee[torch]' transformers.")
    return generation.compile(
        sources.pretrained(source).float(),
        _MAX_LENGTH if length is None else length,
        tokenizer=words,
        precision=precision,
        threads=threads,
    )


def _tokenizer(source: str) -> "Tokenizer":
    from tokenizers import Tokenizer

    path = Path(source)
    try:
        if path.exists() or path.suffix == ".json" or source.startswith((".", "/")):
            return Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
        return Tokenizer.from_pretrained(source)
    except Exception as error:  # The library raises nothing more exact.
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot open the tokenizer of {source}: {reason}") from None


def _saved_tokenizer(generator: generation.Generator, source: str) -> "Tokenizer":
    from tokenizers import Tokenizer

    try:
        return Tokenizer.from_str(generator.tokenizer_json or "")
    except Exception:
        raise InputError(
            f"{source} holds no usable tokenizer. Name one with --tokenizer."
        ) from None


def _inputs(generator: generation.Generator, words: "Tokenizer", prompt: str) -> Any:
    if not generator.takes_tokens:
        features = array_files.read(Path(prompt))
        if isinstance(features, dict) or (features.ndim == 3 and len(features) != 1):
            raise InputError(f"{prompt} must hold the features of one recording.")
        return features if features.ndim == 3 else features[None]
    words.no_padding()
    words.no_truncation()
    try:
        if prompt == "-":
            text = sys.stdin.buffer.read().decode("utf-8-sig")
        else:  # In an ASCII locale, Python escapes each other byte of an argument.
            text = prompt.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise InputError("The prompt is not valid UTF-8.") from None
    ids = words.encode(text).ids
    if not ids:
        raise InputError("The prompt is empty.")
    return np.array([ids], dtype=np.int64)


def _shown(text: str) -> str:
    """A model's words may not steer a terminal."""
    if not sys.stdout.isatty():
        return text
    return "".join(c if c.isprintable() or c.isspace() else repr(c)[1:-1] for c in text)


class _Printer:
    """A streamer for one sequence."""

    def __init__(self, words: "Tokenizer", echo: bool) -> None:
        self._words, self._echo = words, echo
        self.tokens: list[int] = []
        self.text = ""
        self.printed = 0

    def put(self, tokens: Any) -> None:
        if tokens.ndim == 2:  # The prompt.
            return
        self.tokens.append(int(tokens[0]))
        if self._echo:
            self.end()
            # A character may take several tokens, and is U+FFFD until the last has come.
            whole = self.text.rstrip("\ufffd")
            print(_shown(whole[self.printed :]), end="", flush=True)
            self.printed = max(self.printed, len(whole))

    def end(self) -> None:
        self.text = self._words.decode(self.tokens)
