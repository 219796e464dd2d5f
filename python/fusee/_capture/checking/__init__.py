"""Compares a compiled model with plain eager, and finds where the two part."""
