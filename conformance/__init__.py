"""Runs PyTorch's own database of operators and sample inputs through Fusee."""
