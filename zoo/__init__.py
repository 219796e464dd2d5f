"""Compiles small copies of many `transformers` architectures and compares them with eager."""
