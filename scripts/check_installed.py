"""Checks that the installed package is whole, uses nothing from a checkout, and runs a model."""

import sys
from pathlib import Path

import fusee
import torch
from torch import nn

package = Path(fusee.__file__).parent
assert package.is_relative_to(sys.prefix), f"fusee was imported from {package}"
mapped = Path("/proc/self/maps").read_text()
assert str(package.resolve() / "lib/libfusee.so") in mapped, "the wheel's library is not in use"
assert (package / "py.typed").exists(), "py.typed is missing"
assert list(package.glob("_core*.pyi")), "the extension's stubs are missing"

module = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4)).eval()
example = torch.randn(3, 8)
torch.testing.assert_close(fusee.compile(module, (example,))(example), module(example))
print(f"The package in {package} works.")
