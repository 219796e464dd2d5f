"""The sizes, strides and types of the tensors that a model makes, and what it assumes of them."""
