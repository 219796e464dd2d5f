"""Which of NVIDIA's wheels the plug-in asks for when it is installed."""

import importlib.util
from pathlib import Path

import pytest

PROVIDER = Path(__file__).parents[3] / "plugins/cuda/cmake/nvidia_wheels.py"

LIBRARIES = {
    12: ["nvidia-cuda-nvrtc-cu12", "nvidia-cublas-cu12"],
    13: ["nvidia-cuda-nvrtc", "nvidia-cublas"],
}


@pytest.mark.parametrize(
    ("driver", "installed", "named", "libraries", "cudnn"),
    [
        (0, None, "", 13, 13),
        (12, None, "", 12, 12),
        (13, None, "", 13, 13),
        (13, 12, "", 12, 12),
        (12, 13, "", 12, 13),
        (12, None, "13", 13, 13),
    ],
)
def test_the_wheels_suit_the_driver_and_overwrite_no_cudnn(
    monkeypatch, driver, installed, named, libraries, cudnn
):
    spec = importlib.util.spec_from_file_location(PROVIDER.stem, PROVIDER)
    provider = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(provider)
    monkeypatch.setattr(provider, "_driver_release", lambda: driver)
    monkeypatch.setattr(provider, "_is_installed", lambda it: it == f"nvidia-cudnn-cu{installed}")
    monkeypatch.setenv("FUSEE_CUDA_MAJOR", named)
    names = [it.split(">")[0] for it in provider.dynamic_metadata({}, {})["dependencies"]]
    assert names == [*LIBRARIES[libraries], f"nvidia-cudnn-cu{cudnn}"]
