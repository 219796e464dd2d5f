"""Turns a PyTorch program into lists of ATen calls. Only this package imports torch."""
