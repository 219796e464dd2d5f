"""The versions of `transformers` that work, and an attention for it that makes no variants."""

import inspect
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from fusee import _core

# The first version that works, and the first that is not known to.
_VERSIONS = ((5, 0), (6, 0))

_UNDERSTOOD = {
    "module",
    "query",
    "key",
    "value",
    "attention_mask",
    "dropout",
    "scaling",
    "is_causal",
}


# These compare a padding mask's length with the keys'. Callers make the two equal, so a variant
# for a mask that is too long or too short would be compiled and never used.
MASK_LENGTH_CHECKS = {"prepare_padding_mask", "_ignore_causal_mask_sdpa"}


def require_known_version(modules: Iterable[torch.nn.Module]) -> None:
    library: Any = sys.modules.get("transformers")
    classes = {kind for module in modules for kind in type(module).__mro__} if library else ()
    if not any(kind.__module__.startswith("transformers.") for kind in classes):
        return
    first, end = _VERSIONS
    if not first <= tuple(map(int, re.findall(r"\d+", library.__version__)[:2])) < end:
        wanted = f"transformers>={first[0]}.{first[1]},<{end[0]}"
        raise _core.UnsupportedError(
            f"Fusee cannot capture the models of transformers {library.__version__}. "
            f"Install a version that works: pip install '{wanted}'."
        )


def _without_branches(stock: Any) -> Any:
    """The stock function asks whether there is one query, and repeats grouped keys and values."""
    signature = inspect.signature(stock)
    add_bias: Any = stock.__globals__.get("create_position_bias_mask")
    special = {*signature.parameters, "softcap"} - _UNDERSTOOD - {add_bias and "position_bias"}

    def attend(*args: Any, **kwargs: Any) -> Any:
        given = {**dict(zip(signature.parameters, args, strict=False)), **kwargs}
        module, query, key = given["module"], given["query"], given["key"]
        mask, is_causal = given["attention_mask"], given.get("is_causal")
        if is_causal is None:
            is_causal = getattr(module, "is_causal", True)
        if any(given.get(name) is not None for name in special) or (mask is None and is_causal):
            return stock(*args, **kwargs)
        if add_bias and given.get("position_bias") is not None:
            mask = add_bias(given["position_bias"], mask, False, query, key)
        result = torch.nn.functional.scaled_dot_product_attention(
            query,
            key,
            given["value"],
            attn_mask=mask,
            dropout_p=given.get("dropout", 0.0),
            scale=given.get("scaling"),
            enable_gqa=getattr(module, "num_key_value_groups", 1) > 1,
        )
        return result.transpose(1, 2).contiguous(), None

    return attend


@contextmanager
def branch_free_attention() -> Iterator[None]:
    registry: Any = getattr(
        sys.modules.get("transformers.modeling_utils"), "ALL_ATTENTION_FUNCTIONS", {}
    )
    stock = registry.get("sdpa")
    if not getattr(stock, "__module__", "").startswith("transformers.") or "sdpa" in getattr(
        registry, "_local_mapping", {"sdpa"}
    ):
        yield
        return
    registry["sdpa"] = _without_branches(stock)
    try:
        yield
    finally:
        del registry["sdpa"]
