import warnings

import pytest
import torch

import fusee


@pytest.fixture(autouse=True)
def _nothing_falls_back_unseen():
    torch.compiler.reset()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("error", "Fusee leaves")
        yield


@pytest.fixture
def models(monkeypatch):
    """Every model that the backend has compiled."""
    made, original = [], fusee.compile

    def compile_and_note(*args, **kwargs):
        made.append(original(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(fusee, "compile", compile_and_note)
    return made
