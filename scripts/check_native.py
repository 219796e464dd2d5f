"""Checks an installed library: builds the C++ and C examples against it, out of tree, and trades
saved files between them and Python.

Usage: check_native.py FOLDER [SCRATCH], where FOLDER holds fuseeConfig.cmake. What is built and
saved stays in SCRATCH, if that is given.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

import fusee

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
LARGEST_LIBRARY = 8_000_000


def run(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def check_library(library: Path, scratch: Path) -> None:
    run("strip", "-o", scratch / "stripped.so", library)
    size = (scratch / "stripped.so").stat().st_size
    assert size < LARGEST_LIBRARY, f"the stripped library has {size} bytes"
    names = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    strays = [name for name in names if not re.match(r"_Z(T[ISV])?NK?5fusee|fusee_|FUSEE", name)]
    assert not strays, f"the library exports {strays[:5]}"
    needed = run("readelf", "--dynamic", library)
    assert not re.search(r"NEEDED.*(python|torch)", needed), needed
    print(f"The stripped library has {size / 1e6:.1f} MB.")


def check_examples(package: Path, scratch: Path) -> None:
    for language in ("cpp", "c"):
        folder = scratch / language
        run("cmake", "-S", EXAMPLES / language, "-B", folder, f"-Dfusee_DIR={package}")
        run("cmake", "--build", folder, "-j", 2)

    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.GELU()).eval()
    from_python = scratch / "from_python.fusee"
    fusee.compile(module, (torch.ones(1, 3),), dynamic=True).save(from_python)
    expected = module(torch.ones(2, 3)).detach().numpy().ravel()
    for language in ("cpp", "c"):
        name, *numbers = run(scratch / language / "run_file", from_python).split()
        assert name == "output:"
        np.testing.assert_allclose([float(number) for number in numbers], expected, atol=1e-5)

    from_cpp = scratch / "from_cpp.fusee"
    assert run(scratch / "cpp" / "build_graph", from_cpp).split() == ["-1", "0", "3", "4", "6", "8"]
    result = fusee.load(from_cpp)(np.full((1, 3), 2.6, np.float32), like=np.zeros(4, np.int32))
    assert result["y"].tolist() == [[5, 5, 5]]
    check_generator(scratch / "cpp" / "generate", scratch / "generator.fusee")
    print("The C++ and C examples build and run.")


def check_generator(program: Path, file: Path) -> None:
    sizes = {"vocab_size": 50, "n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.3}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval()
    fusee.generation.compile(model, max_length=16).save(file)
    expected = model.generate(torch.tensor([[3, 4, 5]]), max_new_tokens=8)[0, 3:].tolist()
    assert list(map(int, run(program, file, 8, 3, 4, 5).split())) == expected


if __name__ == "__main__":
    package = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(sys.argv[2] if len(sys.argv) > 2 else temporary).resolve()
        check_library(package.parent.parent / "libfusee.so", scratch)
        check_examples(package, scratch)
