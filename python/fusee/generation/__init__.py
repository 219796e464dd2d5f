"""Text generation with transformers' models, which docs/generation.md describes."""

from fusee.generation._generator import Generator, GeneratorOutput, compile, load

__all__ = ["Generator", "GeneratorOutput", "compile", "load"]
