"""Fusee compiles a PyTorch model for inference, and runs it with PyTorch's results."""

from fusee import generation
from fusee._compile import compile
from fusee._core import Error, FormatError, InputError, Model, OutOfMemoryError, UnsupportedError
from fusee._load import load
from fusee._verify import verify

__all__ = [
    "Error",
    "FormatError",
    "InputError",
    "Model",
    "OutOfMemoryError",
    "UnsupportedError",
    "compile",
    "generation",
    "load",
    "verify",
]
