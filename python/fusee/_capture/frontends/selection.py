"""Keeps the results that the `outputs` argument of `compile` names."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from fusee import _core


def _by_key(result: Any) -> Mapping[Any, Any] | None:
    if isinstance(result, Mapping):
        return result
    if isinstance(result, _core.TreeBase):
        return {key: result[key] for key in result}
    if isinstance(result, tuple) and (names := getattr(result, "__match_args__", None)):
        return dict(zip(names, result, strict=True))
    if isinstance(result, (tuple, list)):
        return dict(enumerate(result))
    return vars(result) if dataclasses.is_dataclass(result) else None


def select(result: Any, outputs: Any) -> Any:
    """One key or position gives that result alone; a list of them gives a container."""
    if outputs is None:
        return result
    entries = _by_key(result) or {0: result}
    keys = list(entries)

    def find(wanted: Any) -> Any:
        if isinstance(wanted, (str, int)) and wanted in entries:
            return wanted
        if isinstance(wanted, int) and -len(keys) <= wanted < len(keys):
            return keys[wanted]
        raise _core.InputError(f"outputs names {wanted!r}, but the model's results are {keys}.")

    if not isinstance(outputs, (tuple, list)):
        return entries[find(outputs)]
    chosen = [find(wanted) for wanted in outputs]
    kept = {key: entries[key] for key in chosen}
    if isinstance(result, Mapping) and dataclasses.is_dataclass(result):
        return type(result)(
            **{each.name: kept.get(each.name) for each in dataclasses.fields(result)}
        )
    if isinstance(result, Mapping) or dataclasses.is_dataclass(result):
        return kept
    if isinstance(result, _core.TreeBase):
        return _core.as_tree(type(result), _core.TreeStorage(kept))
    items = [entries[key] for key in chosen]
    return items if isinstance(result, list) else tuple(items)
