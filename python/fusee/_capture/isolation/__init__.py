"""Runs a model's code in a child process, so that nothing that it does reaches the caller's."""
