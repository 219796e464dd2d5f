"""Runtimes that worker processes can import by name, and that start without PyTorch."""

import os

import numpy as np

from bench.case import Case
from bench.runtimes import Runtime

OUTPUT = np.float32([1, 2, 3])


class EmptyCase(Case):
    def build(self):
        return None, ()


class Correct(Runtime):
    name = "correct"
    settings = ""

    def compile(self, workload, folder, threads):
        return self.call

    def call(self):
        return OUTPUT


class Raising(Correct):
    name = "raising"

    def call(self):
        raise NotImplementedError("no such operator")


class Crashing(Correct):
    name = "crashing"

    def call(self):
        os._exit(3)


class RightOnlyOnce(Correct):
    name = "right-only-once"
    calls = 0

    def call(self):
        self.calls += 1
        return OUTPUT * self.calls
