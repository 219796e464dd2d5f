"""Runs TorchScript graphs as Python, so that they are captured as any other model is."""
