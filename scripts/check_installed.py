"""Uses an installed Fusee that has one extra, or none, and nothing from a checkout.

Usage: check_installed.py EXTRA. The check of `torch` leaves a model in the current folder for the
others. That of `generate` needs the generator that check_native.py leaves there.
"""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import fusee

MARKS = {"torch": "torch", "generate": "tokenizers", "ray": "ray"}


def command(*words: str) -> Any:
    program = Path(sys.executable).with_name("fusee")
    return json.loads(subprocess.check_output([program, *words, "--json"]))


def check_result(result: Any) -> None:
    np.testing.assert_allclose(result, np.load("y.npy"), atol=1e-5)


def with_torch() -> None:
    import torch
    from torch import nn

    module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)).eval()
    x = torch.randn(3, 8)
    with torch.no_grad():
        np.save("x.npy", x.numpy())
        np.save("y.npy", module(x).numpy())
        check_result(torch.compile(module, backend="fusee")(x))
    model = fusee.compile(module, (x,), dynamic=True)
    check_result(model(x))
    model.save("model.fusee")


def with_none() -> None:
    package = Path(fusee.__file__).parent
    assert (package / "py.typed").exists(), "py.typed is missing"
    assert list(package.glob("_core*.pyi")), "the extension's stubs are missing"
    check_result(fusee.load("model.fusee")(np.load("x.npy")))
    check_result(command("run", "model.fusee", "x.npy")["outputs"][0]["values"])


def with_generate() -> None:
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(50)}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save("tokenizer.json")
    tokens = fusee.generation.load("generator.fusee").generate([[3, 4, 5]], max_new_tokens=8)
    options = ["--tokenizer", "tokenizer.json", "--max-new-tokens", "8"]
    text = command("generate", "generator.fusee", "w3 w4 w5", *options)["text"]
    assert text.split() == [f"w{n}" for n in tokens[0, 3:]], text


def with_ray() -> None:
    """With no cluster, which takes long to start. tests/python/ray has one."""
    import ray.data  # noqa: F401

    from fusee.ray import Predictor

    check_result(Predictor("model.fusee")({"input": np.load("x.npy")})["output"])


def main(extra: str) -> None:
    package = Path(fusee.__file__).parent
    assert package.is_relative_to(sys.prefix), f"fusee was imported from {package}"
    mapped = Path("/proc/self/maps").read_text()
    assert str(package.resolve() / "lib/libfusee.so") in mapped, "the wheel's library is not in use"
    present = {name for name, mark in MARKS.items() if find_spec(mark)}
    assert present == {extra} - {"none"}, f"the environment has the extras {present}"

    {"none": with_none, "torch": with_torch, "generate": with_generate, "ray": with_ray}[extra]()
    print(f"The package works with the extra: {extra}.")


if __name__ == "__main__":
    main(sys.argv[1])
