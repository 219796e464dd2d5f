"""Times tree tensors beside DI-treetensor, TensorDict and optree."""
