"""What a model's Python code changes, and whether a compiled model can do without it."""
