"""Fusee on a Ray cluster: a predictor for Ray Data, and a service for Ray Serve."""

try:
    from ray import put as _put  # noqa: F401  # A mere folder named ray would pass `import ray`.
except ImportError as error:
    raise ImportError(f"fusee.ray needs Ray: pip install 'fusee[ray]' ({error})") from error

from fusee.ray._predictor import Predictor
from fusee.ray._service import application, serve

__all__ = ["Predictor", "application", "serve"]
