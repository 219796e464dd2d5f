"""Which file defines which model, found without the seconds that importing PyTorch takes."""

import re
from pathlib import Path

GROUPS = ("workloads", "architectures")


def _text(group: str) -> str:
    return Path(__file__).with_name(f"{group}.py").read_text()


def models(group: str) -> list[str]:
    return re.findall(r"^def ([a-z]\w*)\(batch: int\)", _text(group), re.MULTILINE)


def group_of(model: str) -> str:
    return next((group for group in GROUPS if model in models(group)), GROUPS[0])


def sources(model: str) -> list[str]:
    """The text of the model's file, and of the one that it builds on."""
    return list(map(_text, dict.fromkeys([GROUPS[0], group_of(model)])))
