"""Keeps capture from disturbing PyTorch's default random generator, which all threads share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fusee import _progress


def is_only_thread() -> bool:
    """Whether whatever changes in the process from now on is this thread's doing."""
    return sum(each.name != _progress.THREAD_NAME for each in threading.enumerate()) == 1


@contextmanager
def stream_kept() -> Iterator[None]:
    """Takes back what is drawn meanwhile, unless that might make another thread draw it twice."""
    if not is_only_thread():
        yield
        return
    gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        yield
