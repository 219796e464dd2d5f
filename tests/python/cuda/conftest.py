import os

import pytest
import torch


@pytest.fixture(autouse=True)
def _exact_and_isolated():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_available():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            # A kernel's fault would fail every later test too. pytest-xdist starts another worker.
            os._exit(1)
