"""Turns a PyTorch program into lists of ATen calls, and checks the result against eager.

docs/capture.md describes the design, and docs/architecture.md has a table of the folders.
"""

from fusee import _torch_private

_torch_private.require_all()
