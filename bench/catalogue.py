"""Which file defines which model, found without the seconds that importing PyTorch takes."""

import re
from pathlib import Path

GROUPS = ("workloads", "architectures", "applications", "libraries", "doubles")
# The libraries need a torchvision that was built for the installed PyTorch, and the doubles fewer
# peers, so they are asked for.
DEFAULT_GROUPS = GROUPS[:3]


def _text(group: str) -> str:
    return Path(__file__).with_name(f"{group}.py").read_text()


def models(group: str) -> list[str]:
    return re.findall(r"^def ([a-z]\w*)\(batch: int\)", _text(group), re.MULTILINE)


def group_of(model: str) -> str:
    return next((group for group in GROUPS if model in models(group)), GROUPS[0])


def sources(model: str) -> list[str]:
    """The text of the model's file, and of those that it builds on."""
    text = _text(group_of(model))
    return [*map(_text, re.findall(r"^from bench\.(\w+) import", text, re.MULTILINE)), text]


def packages(model: str) -> list[str]:
    """Those whose versions may change the model."""
    more = ["torchvision", "timm", "diffusers"] if group_of(model) == "libraries" else []
    return ["torch", "transformers", *more]
