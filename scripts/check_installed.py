"""Checks that the installed package is whole, uses nothing from a checkout, and runs a model."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import fusee

package = Path(fusee.__file__).parent
assert package.is_relative_to(sys.prefix), f"fusee was imported from {package}"
mapped = Path("/proc/self/maps").read_text()
assert str(package.resolve() / "lib/libfusee.so") in mapped, "the wheel's library is not in use"
assert (package / "py.typed").exists(), "py.typed is missing"
assert list(package.glob("_core*.pyi")), "the extension's stubs are missing"

module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)).eval()
example = torch.randn(3, 8)
with tempfile.TemporaryDirectory() as folder:
    path = Path(folder) / "model.fusee"
    fusee.compile(module, (example,)).save(path)
    torch.testing.assert_close(fusee.load(path)(example), module(example))
    subprocess.run([Path(sys.executable).with_name("fusee"), "inspect", path], check=True)
print(f"The package in {package} works.")
