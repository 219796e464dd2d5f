"""From the words `[NAME=]VALUE` on the command line to arrays."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fusee._cli import array_files
from fusee._cli.array_files import Array
from fusee._conversion import converted, numpy_dtype
from fusee._core import InputError

Port = dict[str, Any]

_DTYPE = r"bool|u?int(?:8|16|32|64)|b?float16|float(?:32|64)|complex(?:64|128)"
_TYPE = re.compile(rf"({_DTYPE})\[\s*((?:[0-9]+\s*,\s*)*(?:[0-9]+)?)\s*\]")
_TRUTHS = {"true": True, "false": False}


@dataclass(frozen=True)
class Type:
    """An array of which only the dtype and shape are given."""

    dtype: str
    shape: tuple[int, ...]

    def sample(self) -> Array:
        """Integers are zero, which is an index into anything."""
        dtype = numpy_dtype(self.dtype)
        try:
            if dtype.kind in "fc":
                return np.random.default_rng(0).random(self.shape, np.float32).astype(dtype)
            return np.full(self.shape, dtype.kind == "b", dtype)
        except ValueError as error:
            raise InputError(f"There can be no array of shape {self.shape}: {error}") from None


Value = Array | Type | bool | int | float


def parse(words: Sequence[str]) -> tuple[list[Value], dict[str, Value]]:
    """The values that have no name, in order, and those that have one."""
    positional: list[Value] = []
    named: dict[str, Value] = {}
    for word in words:
        for name, value in _entries(word):
            if name is None:
                positional.append(value)
            elif name in named:
                raise InputError(f"The input {name} is given twice.")
            else:
                named[name] = value
    return positional, named


def paths_in(words: Sequence[str]) -> list[Path]:
    """Where each input is read from, if it is a file."""
    return [_path(_split(word)[1]) for word in words]


def _split(word: str) -> tuple[str, str]:
    name, equals, text = word.partition("=")
    return ("", word) if not equals or Path(word).exists() else (name, text)


def _path(text: str) -> Path:
    # A shell does not expand the tilde in `x=~/a.npy`.
    return Path(text).expanduser() if text.startswith("~/") else Path(text)


def _entries(word: str) -> list[tuple[str | None, Value]]:
    name, text = _split(word)
    value = _value(text)
    if not isinstance(value, dict):
        return [(name or None, value)]
    if name and (name in value or len(value) == 1):
        return [(name, value[name] if name in value else next(iter(value.values())))]
    if name:
        raise InputError(f"{text} has no array named {name}; it has {', '.join(value) or 'none'}.")
    # These are the names that `np.savez` gives to arrays that have none.
    if set(value) == set(in_order := [f"arr_{at}" for at in range(len(value))]):
        return [(None, value[key]) for key in in_order]
    return list(value.items())


def _value(text: str) -> Value | dict[str, Array]:
    path = _path(text)
    if not text:
        raise InputError("An input has no value.")
    if not path.exists():
        if match := _TYPE.fullmatch(text):
            return Type(match[1], tuple(map(int, re.findall("[0-9]+", match[2]))))
        if text.lower() in _TRUTHS:
            return _TRUTHS[text.lower()]
        for kind in (int, float):
            try:
                return kind(text)
            except ValueError:
                continue
        if text.endswith("]"):
            raise InputError(f"{text} is no file, and no type such as float32[1,3,224,224].")
    return array_files.read(path)


def for_model(ports: Sequence[Port], words: Sequence[str], *, make_up: bool) -> tuple[Array, ...]:
    """An array for each of a model's inputs. With `make_up`, elements need not be given."""
    positional, named = parse(words)
    names = [port["name"] for port in ports]
    listed = f"The model takes {', '.join(names) or 'nothing'}."
    if len(names) == len(named) == 1 and not positional and "=" not in words[0]:
        named = {names[0]: named.popitem()[1]}
    if unknown := [name for name in named if name not in names]:
        raise InputError(f"There is no input named {', '.join(unknown)}. {listed}")
    if len(positional) + len(named) > len(names):
        raise InputError(f"Too many inputs: {len(positional) + len(named)} came. {listed}")

    arrays = []
    for port in ports:
        name = port["name"]
        if name in named or positional:
            value = named[name] if name in named else positional.pop(0)
        elif isinstance(port.get("default"), int | float):
            value = port["default"]
        elif not make_up:
            raise InputError(f"The input {name} is missing. {listed}")
        elif all(isinstance(size, int) for size in port["shape"]):
            value = Type(port["dtype"], tuple(port["shape"]))
        else:
            sizes = ",".join(str(s) if isinstance(s, int) else "1" for s in port["shape"])
            example = f"{name}={port['dtype']}[{sizes}]"
            raise InputError(f"The size of {name} can vary. Give a file, or a type: '{example}'.")
        if isinstance(value, Type):
            if not make_up:
                raise InputError(f"The input {name} needs a file or a number, not just a type.")
            value = value.sample()
        arrays.append(converted(np.asarray(value), port["dtype"], name))
    return tuple(arrays)
