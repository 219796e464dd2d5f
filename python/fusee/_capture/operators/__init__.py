"""Operators that are recorded as others, where the compiler's table lacks them."""
